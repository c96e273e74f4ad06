//! I/O and external interruptions.

use core::arch::global_asm;

use super::cpu::{self, prefix, psw};

const NONE: u64 = 0;
const EXTERNAL: u64 = 1;
const IO: u64 = 2;

const CLOCK_COMPARATOR: u16 = 0x1004;
const SERVICE_SIGNAL: u16 = 0x2401;

// Interruptions are enabled only inside this leaf function, so their handlers have nothing to
// save: each returns to the function's caller, disabled again by its new PSW.
global_asm!(
    ".section .text.interruption,\"ax\"",
    ".globl enable_with_mask, on_external_interruption, on_io_interruption",
    ".balign 8",
    "enable_with_mask:",
    "   larl  %r3,0f",
    "   stmg  %r2,%r3,16(%r15)",
    "   lpswe 16(%r15)",
    "0: stnsm 16(%r15),0xfc",
    "   lghi  %r2,{none}",
    "   br    %r14",
    "on_external_interruption:",
    "   lghi  %r2,{external}",
    "   br    %r14",
    "on_io_interruption:",
    "   lghi  %r2,{io}",
    "   br    %r14",
    none = const NONE,
    external = const EXTERNAL,
    io = const IO,
);

unsafe extern "C" {
    fn enable_with_mask(psw_mask: u64) -> u64;
    pub fn on_external_interruption();
    pub fn on_io_interruption();
}

pub enum Interruption {
    Io {
        subchannel: u32,
    },
    ServiceSignal {
        parameter: u32,
    },
    /// The clock comparator, or something that we did not ask for.
    Other,
}

/// Takes one pending interruption of the kinds that `mask` enables. If `mask` includes
/// [`psw::WAIT`], the CPU sleeps until there is one.
pub fn take(mask: u64) -> Option<Interruption> {
    assert_eq!(mask & !(psw::IO | psw::EXTERNAL | psw::WAIT), 0);
    // SAFETY: start-up has pointed the new PSWs at the handlers above, which keep to the calling
    // convention, and the mask changes nothing but what may interrupt.
    match unsafe { enable_with_mask(psw::RUNNING | mask) } {
        NONE => None,
        IO => {
            let subchannel = u32::from_be_bytes(cpu::read_prefix(prefix::SUBCHANNEL));
            Some(Interruption::Io { subchannel })
        }
        _ => Some(match u16::from_be_bytes(cpu::read_prefix(prefix::EXTERNAL_CODE)) {
            SERVICE_SIGNAL => {
                let parameter = u32::from_be_bytes(cpu::read_prefix(prefix::EXTERNAL_PARAMETER));
                Interruption::ServiceSignal { parameter }
            }
            CLOCK_COMPARATOR => {
                // The condition lasts until the comparator is ahead of the clock again.
                cpu::set_clock_comparator(u64::MAX);
                Interruption::Other
            }
            _ => Interruption::Other,
        }),
    }
}
