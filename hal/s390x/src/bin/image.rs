//! The boot image: the queue manager on the bare machine.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::format;
use alloc::string::String;

use highbar_hal::Console;
use highbar_kernel::ipl::{self, Exit, IplOptions};
use highbar_kernel::stream::Entrance;
use highbar_s390x::parameters::Parameters;
use highbar_s390x::{machine, wait_code};
use highbar_tls::Tls;

fn options(parameters: Parameters) -> Result<IplOptions, String> {
    let Tls { acceptor, connector } = Tls::of(&parameters.files)?;
    Ok(IplOptions {
        entrance: Entrance::new(acceptor, &parameters.files).with_connector(connector),
        startup_commands: parameters.startup_commands,
        ..IplOptions::decode(&parameters.options)
            .map_err(|error| format!("the options are from another version of Highbar: {error}"))?
    })
}

#[unsafe(no_mangle)]
extern "C" fn image_main() -> ! {
    // SAFETY: the entry code calls this function once, and it starts here.
    let (machine, parameters) = unsafe { machine::start() };
    let options = options(parameters).unwrap_or_else(|cause| {
        machine.write_line(&format!("CIPL0009E IPL failed: {cause}"));
        machine.stop(wait_code::FAILED)
    });
    machine.stop(match ipl::run(machine.clone(), options) {
        Exit::Stopped => wait_code::STOPPED,
        Exit::Failed(_) => wait_code::FAILED,
    })
}
