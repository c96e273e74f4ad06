//! The volume, as an array of 4 KB records.
//!
//! Requests own their buffers, because dropping a future does not stop a channel program.
//! Requests in flight together may complete, and reach the medium, in any order.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::{Deref, Range};

use crate::{Event, Frame};

pub const FRAMES_PER_REQUEST_MAX: usize = 256;
/// Records from here on are those of the log file that is attached. No volume is this long, and in
/// decimal a record's place in the file can be read off its number.
pub const LOG_FILE_FIRST_RECORD: u64 = 1_000_000_000_000;

/// Names a request in its [`crate::Event::DiskDone`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DiskTag(pub u64);

pub trait Disk {
    /// Tries to make sure that no write to the first `records` records can fail for lack of
    /// space. Returns how many leading records have that promise, which may be more or fewer.
    fn provision(&self, records: u64) -> u64;

    /// Says that [`Self::provision`] will soon be asked for this many, and returns at once.
    fn provision_ahead(&self, _records: u64) {}

    /// Starts a request. There is no limit on how many are outstanding: the core bounds that.
    fn submit(&self, tag: DiskTag, request: DiskRequest);

    /// Says that clients wait for the write or flush that has just been submitted.
    fn hasten(&self, _tag: DiskTag) {}

    /// Of the file system that holds the volume. `None` if the volume is a whole device.
    fn disk_use(&self) -> Option<DiskUse> {
        None
    }

    /// `None` if the machine has no files.
    fn log_files(&self) -> Option<&dyn LogFiles> {
        None
    }

    /// `None` if the volume keeps all the room that it has ever had.
    fn holes(&self) -> Option<&dyn Holes> {
        None
    }

    /// `None` on every real machine. The volume does not record them, so they must never change.
    fn proportions(&self) -> Option<Proportions> {
        None
    }
}

/// The simulator shrinks these, so that a few megabytes are arranged as terabytes would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proportions {
    /// The fan-out of an index and of a table of QCCRs, and the most QCCRs in a record.
    pub node_entries: usize,
    /// How many pool records one directory page covers.
    pub group_records: u64,
    /// How many nodes of a cleared lane one filing frees, so that no checkpoint takes long.
    pub pruned_nodes: usize,
    /// With more directory pages than this in memory, a checkpoint drops those that it can.
    pub cached_pages: usize,
    /// How many keys a page of an ID index holds.
    pub id_page_keys: usize,
    /// With more lanes than this awake, puts and gets wait for queues to be put to sleep.
    pub awake_lanes: usize,
    /// The most pages of delayed messages that are sorted at a time.
    pub sorted_pages: usize,
    /// How many messages of one queue are set aside for their groups' owners before groups lag.
    pub set_aside_messages: usize,
    /// A new volume's fixed file has four records for each, which QCCRs use before the pool.
    pub fixed_qccrs: u32,
    /// The file system gets back the pool records that have been needed neither for so long nor
    /// for so many checkpoint intervals, except for about `spare_records`.
    pub idle_ms: u64,
    pub idle_checkpoints: u32,
    pub spare_records: u64,
}

/// A volume that can give the room of some records back to its file system.
pub trait Holes {
    /// From now on [`Disk::provision`] passes over the first `records`, as far as the volume is that
    /// long. The caller claims those that it will write.
    fn keep_holes_in(&self, records: u64);

    /// Makes the promise of [`Disk::provision`] for some of those, and keeps any earlier discard off
    /// them all. Returns where the part that has the promise ends. It may block.
    fn claim(&self, records: Range<u64>) -> u64;

    /// Returns at once. From then on they read as anything, and must be claimed before a write.
    fn discard(&self, records: Range<u64>);

    fn is_discarding(&self) -> bool;

    /// Gives up all that lies beyond the first `records`. It may block.
    fn truncate(&self, records: u64);

    /// How many records' room the volume takes.
    fn allocated_records(&self) -> u64;
}

/// As `df` counts it: the total leaves out what only the superuser may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskUse {
    pub used_bytes: u64,
    pub total_bytes: u64,
}

/// Files for a log that is kept apart from its volume. One at a time is attached, at
/// [`LOG_FILE_FIRST_RECORD`], and a flush covers it too. These calls block, so they are for an IPL
/// or a tool, while no request for such a file is in flight.
pub trait LogFiles {
    /// Returns how many records it has. It never makes a file.
    fn attach(&self, path: &str) -> Result<u64, DiskError>;

    /// Makes a file, and its folder if need be, durably and with all its space. Then attaches it.
    fn create(&self, path: &str, records: u64) -> Result<(), DiskError>;

    /// Detaches it first, if it is attached.
    fn remove(&self, path: &str) -> Result<(), DiskError>;
}

pub enum DiskRequest {
    /// Fills `frames` from adjacent records. Records never written read as anything.
    Read { record: u64, frames: Vec<Frame> },
    /// Writes adjacent records. They may be lost or torn until a later flush has completed.
    Write { record: u64, frames: SharedFrames },
    /// A write that completes only once it is itself durable. Clients wait for these, so they
    /// go ahead of other requests. It promises nothing about other writes.
    WriteDurably { record: u64, frames: SharedFrames },
    /// Makes durable every write that completed before this was submitted.
    Flush,
}

impl DiskRequest {
    /// The event that reports its end.
    pub fn done(self, tag: DiskTag, outcome: Result<(), DiskError>) -> Event {
        let frames = if let Self::Read { frames, .. } = self { frames } else { Vec::new() };
        Event::DiskDone { tag, result: outcome.map(|()| frames) }
    }
}

/// Frames that the core may go on reading while a device does, and that nobody can change.
#[derive(Clone)]
pub struct SharedFrames {
    frames: Rc<Vec<Frame>>,
    range: Range<usize>,
}

impl SharedFrames {
    pub fn new(frames: Rc<Vec<Frame>>) -> Self {
        Self { range: 0..frames.len(), frames }
    }

    /// All the frames, if nothing else shares them. A device lets go of a request's frames before
    /// it reports the request's end.
    pub fn into_frames(self) -> Option<Vec<Frame>> {
        Rc::into_inner(self.frames)
    }

    /// Part of these frames. Panics if `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end);
        assert!(range.end <= self.range.len());
        let start = self.range.start;
        Self { frames: self.frames.clone(), range: start + range.start..start + range.end }
    }
}

impl From<Vec<Frame>> for SharedFrames {
    fn from(frames: Vec<Frame>) -> Self {
        Self::new(Rc::new(frames))
    }
}

impl Deref for SharedFrames {
    type Target = [Frame];

    fn deref(&self) -> &[Frame] {
        &self.frames[self.range.clone()]
    }
}

/// The device's or host's own account of a failure, for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DiskError(pub String);
