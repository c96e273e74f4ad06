//! Highbar on bare-metal z/Architecture.
//!
//! `machine` holds every privileged instruction and builds only for that target. The other
//! modules are plain logic, so their tests run on the host.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod ccw;
pub mod dump_format;
pub mod facilities;
pub mod heap;
pub mod line_mode;
#[cfg(target_os = "none")]
pub mod machine;
pub mod parameters;
pub mod relayed;
pub mod storage;
pub mod tcp;
pub mod tod;
pub mod translation;
pub mod virtio;

/// The address in the disabled-wait PSW that ends a run.
pub mod wait_code {
    /// The one code that QEMU takes for an orderly shutdown.
    pub const STOPPED: u64 = 0xfff;
    /// The cause is on the console.
    pub const FAILED: u64 = 0xbad0;
    /// A dump is on the console.
    pub const CRASHED: u64 = 0xdead0;
    /// Plus the number of a facility that the CPU lacks.
    pub const MISSING_FACILITY: u64 = 0xfac00;
}
