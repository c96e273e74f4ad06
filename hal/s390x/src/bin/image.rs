//! The boot image: the queue manager on the bare machine.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::format;

use highbar_hal::Console;
use highbar_kernel::ipl::{self, Exit, IplOptions};
use highbar_kernel::stream::Entrance;
use highbar_s390x::{machine, wait_code};
use highbar_tls::Tls;

#[unsafe(no_mangle)]
extern "C" fn image_main() -> ! {
    // SAFETY: the entry code calls this function once, and it starts here.
    let (machine, parameters) = unsafe { machine::start() };
    let tls = Tls::of(&parameters.files).unwrap_or_else(|cause| {
        machine.write_line(&format!("CIPL0009E IPL failed: {cause}"));
        machine.stop(wait_code::FAILED)
    });
    let options = IplOptions {
        entrance: Entrance::new(tls.acceptor, &parameters.files).with_connector(tls.connector),
        listen: parameters.listen,
        replication: Default::default(),
        startup_commands: parameters.startup_commands,
        allow_anonymous_remote: parameters.allow_anonymous_remote,
    };
    machine.stop(match ipl::run(machine.clone(), options) {
        Exit::Stopped => wait_code::STOPPED,
        Exit::Failed(_) => wait_code::FAILED,
    })
}
