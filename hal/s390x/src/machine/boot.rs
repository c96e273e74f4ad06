//! From the first instruction to a working [`Machine`].

use alloc::rc::Rc;
use core::arch::global_asm;
use core::fmt::Display;
use core::{ptr, slice};

use highbar_hal::tls_file;

use super::cpu::{self, prefix, psw};
use super::{Machine, dump, interruption, machine_check, protection, sclp};
use crate::heap::Heap;
use crate::parameters::{self, Parameters};
use crate::storage::{self, FreeStorage};
use crate::wait_code;

const CR0_LOW_ADDRESS_PROTECTION: u64 = 1 << (63 - 35);
const CR0_CLOCK_COMPARATOR: u64 = 1 << (63 - 52);
const CR0_SERVICE_SIGNAL: u64 = 1 << (63 - 54);
const CR0: u64 = CR0_LOW_ADDRESS_PROTECTION | CR0_CLOCK_COMPARATOR | CR0_SERVICE_SIGNAL;
const CR6_EVERY_IO_SUBCLASS: u64 = 0xff << (63 - 39);
/// Room for the translation tables, the devices' rings and a few clients.
const HEAP_BYTES_MIN: u64 = 32 << 20;

#[global_allocator]
static HEAP: Heap = Heap::empty();

#[used]
#[unsafe(link_section = ".parameter_format")]
static PARAMETER_FORMAT: [u8; 8] = parameters::FORMAT;

global_asm!(
    ".section .text.entry,\"ax\"",
    ".globl _start",
    "_start:",
    // An IPL from disk starts in ESA/390 mode, so ask for z/Architecture first.
    "   lhi   %r1,1",
    "   lhi   %r0,0",
    "   sigp  %r1,%r0,0x12",
    "   sam64",
    "   brasl %r14,require_facilities",
    "   larl  %r15,__stack_top",
    "   aghi  %r15,-160",
    "   larl  %r2,__bss_start",
    "   lghi  %r3,0",
    "   larl  %r4,__bss_end",
    "   sgr   %r4,%r2",
    "   brasl %r14,memset",
    "   brasl %r14,image_main",
);

unsafe extern "C" {
    static __parameters: u8;
}

/// Sets up the machine, or says why not and stops it. An image's `image_main` starts with this.
///
/// # Safety
///
/// Call it once, before anything else.
pub unsafe fn start() -> (Rc<Machine>, Parameters) {
    // SAFETY: nothing else has run, so protection is still off.
    unsafe { install_handlers() };
    sclp::enable_events();

    let storage_bytes = sclp::storage_bytes().unwrap_or_else(|| fail("storage size is unknown"));
    let heap = storage::heap_range(storage_bytes);
    if heap.end - heap.start < HEAP_BYTES_MIN {
        fail(format_args!(
            "{} MB of storage leaves too little above the 2 GB bar; give the machine 3 GB or more",
            storage_bytes >> 20
        ));
    }
    let heap_start = ptr::with_exposed_provenance_mut(heap.start as usize);
    // SAFETY: the range exists, is above the image, and `FreeStorage` leaves it out.
    unsafe { HEAP.init(heap_start, (heap.end - heap.start) as usize) };
    protection::enable(storage_bytes, CR0);

    let address = (&raw const __parameters).addr();
    let area = ptr::with_exposed_provenance(address);
    // SAFETY: storage reaches the bar, and nothing writes this part of it.
    let area = unsafe { slice::from_raw_parts(area, parameters::BYTES_MAX) };
    let parameters = Parameters::decode(area).unwrap_or_else(|| {
        fail("there are no IPL parameters; use highbar ipl or highbar disk make")
    });

    let free = FreeStorage::new((address + parameters::BYTES_MAX) as u64, storage_bytes);
    sclp::say(format_args!(
        "CIPL0001I z/Architecture, {} MB of storage, heap at {:#x}",
        storage_bytes >> 20,
        heap.start
    ));
    let uses_tls =
        tls_file::NEEDING_ENTROPY.iter().any(|name| parameters.files.contains_key(*name));
    if uses_tls && !super::entropy::seed_generator() {
        fail(
            "TLS is refused, as there is no source of entropy: this CPU has no true random \
             number generator (PRNO), and no virtio entropy device answers",
        );
    }
    let machine = Machine::new(free, &parameters).unwrap_or_else(|cause| fail(cause));
    (Rc::new(machine), parameters)
}

fn fail(cause: impl Display) -> ! {
    sclp::say(format_args!("CIPL0009E IPL failed: {cause}"));
    cpu::disabled_wait(wait_code::FAILED)
}

/// # Safety
///
/// Low-address protection must be off. This turns it on.
unsafe fn install_handlers() {
    let handlers: [(usize, u64, unsafe extern "C" fn()); 6] = [
        (prefix::EXTERNAL_NEW_PSW, psw::RUNNING, interruption::on_external_interruption),
        (prefix::IO_NEW_PSW, psw::RUNNING, interruption::on_io_interruption),
        (prefix::RESTART_NEW_PSW, psw::ADDRESSING_64, dump::on_restart),
        (prefix::SUPERVISOR_CALL_NEW_PSW, psw::ADDRESSING_64, dump::on_supervisor_call),
        (prefix::PROGRAM_NEW_PSW, psw::ADDRESSING_64, dump::on_program_check),
        (prefix::MACHINE_CHECK_NEW_PSW, psw::ADDRESSING_64, machine_check::on_any_machine_check),
    ];
    for (address, mask, handler) in handlers {
        let new_psw = ptr::with_exposed_provenance_mut::<[u64; 2]>(address);
        // SAFETY: the architecture sets these 16 bytes aside for a PSW.
        unsafe { new_psw.write_volatile([mask, handler as usize as u64]) };
    }
    cpu::set_clock_comparator(u64::MAX);
    protection::suspend();
    // SAFETY: every interruption now has a handler, and nothing else stores below address 512.
    unsafe {
        cpu::load_control::<0>(CR0);
        cpu::load_control::<6>(CR6_EVERY_IO_SUBCLASS);
    }
    // Enables machine checks, which would otherwise stop the CPU without a word.
    interruption::take(0);
}
