//! Uncommitted bytes in short-term records. Only memory knows of them, so a crash frees them.

use alloc::vec;
use alloc::vec::Vec;

use highbar_hal::{FRAMES_PER_REQUEST_MAX, Frame, SharedFrames};

use super::volume::Writes;
use super::{Damage, Fault, Patience, Place, Store, heap_frames};
use crate::layout::geometry::{Extent, Term};
use crate::layout::{self, Flaw, HEADER_BYTES, PAYLOAD_BYTES, RecordId};
use crate::memory::Chain;

/// Adjacent records, all full but the last.
#[derive(Clone, Copy)]
pub struct Spill {
    first: u64,
    bytes: usize,
    /// Of their checksums, so that a lost or misdirected write is found out.
    digest: u64,
}

impl Spill {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn records(&self) -> usize {
        self.bytes.div_ceil(PAYLOAD_BYTES)
    }

    pub fn extent(&self) -> Extent {
        self.first..self.first + self.records() as u64
    }
}

fn digest_with(digest: u64, checksum: u64) -> u64 {
    layout::checksum([digest, checksum].map(u64::to_be_bytes).as_flattened())
}

/// Spills whose writes overlap. None may be read or freed until it is finished.
pub struct Spilling<'a> {
    store: &'a Store,
    writes: Writes<'a>,
}

impl<'a> Spilling<'a> {
    pub fn new(store: &'a Store) -> Self {
        assert!(store.roots_agree.get(), "the older root may reach records that count as free");
        Self { store, writes: Writes::new(&store.volume, store.writes_in_flight_max) }
    }

    /// Between one and `wanted` records, for [`Self::seal`]. The pool must have room.
    pub async fn allocate(&self, wanted: usize) -> Result<Extent, Fault> {
        self.store.pool.allocate(Term::Short, wanted.min(FRAMES_PER_REQUEST_MAX) as u64).await
    }

    /// Takes as much of the start of `chain` as fits in `extent`, and frees what is left of that.
    pub fn seal(&self, extent: Extent, chain: &mut Chain) -> Option<(Spill, Vec<Frame>)> {
        let (mut frames, bytes) = chain.take_frames((extent.end - extent.start) as usize);
        let mut spill = Spill { first: extent.start, bytes, digest: 0 };
        let unused = spill.extent().end..extent.end;
        if !unused.is_empty() {
            self.store.pool.retire(vec![unused]);
        }
        let origin = self.store.volume.origin(Term::Short);
        for (index, frame) in frames.iter_mut().enumerate() {
            frame[..HEADER_BYTES].fill(0);
            frame[HEADER_BYTES + (bytes - index * PAYLOAD_BYTES).min(PAYLOAD_BYTES)..].fill(0);
            spill.digest = digest_with(spill.digest, layout::seal(frame, RecordId::SPILL, origin));
        }
        (bytes > 0).then_some((spill, frames))
    }

    pub async fn write(&mut self, spill: Spill, frames: Vec<Frame>) -> Result<(), Fault> {
        let record = self.store.volume.geometry.pool_record(spill.first);
        self.writes.start(record, SharedFrames::from(frames)).await
    }

    /// Does not flush: no IPL will want them.
    pub async fn finish(mut self) -> Result<(), Fault> {
        self.writes.wait_until_at_most(0, 0).await
    }
}

impl Store {
    /// The frames are on the heap.
    pub async fn read_spill(&self, spill: Spill) -> Result<Vec<Frame>, Damage> {
        let (volume, _pin) = (&self.volume, self.pool.pin());
        let first = volume.geometry.pool_record(spill.first);
        let damage = |record, flaw| Damage { record, place: Place::Spill, flaw };
        let frames = match volume.read(first, heap_frames(spill.records())).await {
            Ok(frames) => frames,
            Err(_) => {
                volume.count(|counts| counts.failed_reads += 1);
                let (mut frames, mut retries) = (Vec::new(), Patience::Brief.into());
                for record in (first..).take(spill.records()) {
                    let read = volume.read_into(record, Frame::on_heap, &mut retries).await;
                    frames.push(read.map_err(|flaw| damage(record, flaw))?);
                }
                frames
            }
        };
        let mut digest = 0;
        for (record, frame) in (first..).zip(&frames) {
            let checked = layout::check(frame, RecordId::SPILL, volume.origin(Term::Short));
            digest = digest_with(digest, checked.map_err(|flaw| damage(record, flaw))?);
        }
        if digest == spill.digest { Ok(frames) } else { Err(damage(first, Flaw::Stranger)) }
    }

    pub fn free_spills(&self, spills: &[Spill]) {
        if !spills.is_empty() {
            self.pool.retire(spills.iter().map(Spill::extent).collect());
        }
    }
}
