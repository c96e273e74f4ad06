//! What the Highbar core needs from a machine.
//!
//! The core runs on one thread and blocks in exactly one place, [`Processor::wait`]. Every other
//! call returns at once; what takes time is reported later as an [`Event`].
#![no_std]

extern crate alloc;

pub mod console;
mod disk;
mod free_set;
pub mod lines;
mod memory;
mod network;
pub mod relay;
mod tls;
mod utc;

use alloc::string::String;
use alloc::vec::Vec;

pub use console::Console;
pub use disk::{
    Disk, DiskError, DiskRequest, DiskTag, DiskUse, FRAMES_PER_REQUEST_MAX, Holes,
    LOG_FILE_FIRST_RECORD, LogFiles, Proportions, SharedFrames,
};
pub use memory::{
    Arena, Block, FRAME_BYTES, Frame, Memory, MemoryShortage, Region, SWB_BYTES, Swb, Zone,
};
pub use network::{Account, Endpoint, NetError, Network, SocketId};
pub use tls::{TlsAcceptor, TlsBuffers, TlsConnector, TlsFacts, TlsSession, tls_file};
pub use utc::Utc;

pub const MILLISECOND_NS: u64 = 1_000_000;
pub const SECOND_NS: u64 = 1000 * MILLISECOND_NS;

/// A whole machine. Anything that has all the parts is one.
pub trait Platform: Clock + Console + Disk + Memory + Network + Processor {}

impl<T: Clock + Console + Disk + Memory + Network + Processor> Platform for T {}

pub trait Clock {
    /// Never goes back; its origin means nothing.
    fn monotonic_ns(&self) -> u64;

    /// Milliseconds since 1970 in UTC. An operator may set it back.
    fn wall_ms(&self) -> u64;
}

pub trait Processor {
    /// Appends what has happened to `events`. If nothing has, sleeps until something does or
    /// [`Clock::monotonic_ns`] reaches `deadline_ns`. A deadline in the past only polls.
    /// It may return early with nothing.
    fn wait(&self, deadline_ns: u64, events: &mut Vec<Event>);

    /// A number that no earlier call on any machine is likely to have returned. Not a secret.
    fn nonce(&self) -> u64;
}

pub enum Event {
    /// A disk request has ended. A read gets its frames back; for others there are none.
    DiskDone { tag: DiskTag, result: Result<Vec<Frame>, DiskError> },
    /// A call on this socket that gave [`NetError::WouldBlock`] may now do better.
    SocketReady(SocketId),
    /// The operator entered a line.
    ConsoleLine(String),
    /// The machine asks for a clean stop: SIGTERM, or the service processor's quiesce signal.
    StopRequested,
}
