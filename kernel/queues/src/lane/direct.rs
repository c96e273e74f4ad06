//! A lane's side of direct filing: pages that are made, and written, before their puts are logged.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_store::layout::LaneKey;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::log::FiledPuts;
use highbar_store::layout::page::MessageHeader;

use super::Lane;
use super::run::{Phase, Run};

/// Packs one batch's puts to one lane.
pub struct DirectPacker {
    /// Only a place to build pages in.
    scratch: Lane,
    first: u64,
    last_stamp: u64,
    latest_expiry_ms: u64,
}

impl DirectPacker {
    pub fn new(key: LaneKey, first: u64, origin: u64, ipl_tag: u32) -> Self {
        let scratch = Lane { end: first, ipl_tag, ..Lane::new(key, origin) };
        Self { scratch, first, last_stamp: 0, latest_expiry_ms: 0 }
    }

    pub fn add<'a>(
        &mut self,
        header: &MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        new_frame: impl FnMut() -> Frame,
    ) {
        self.last_stamp = header.stamp.get();
        self.latest_expiry_ms = self.latest_expiry_ms.max(header.expiry_ms.get());
        self.scratch.append(header, body, new_frame);
    }

    pub fn take_pages(&mut self) -> impl Iterator<Item = Frame> {
        self.scratch.close_page();
        self.scratch.runs.values_mut().flat_map(Run::take_pages)
    }

    pub fn numbers(&self) -> Range<u64> {
        self.first..self.scratch.end
    }

    pub fn latest_expiry_ms(&self) -> u64 {
        self.latest_expiry_ms
    }

    pub fn puts(&self) -> FiledPuts {
        FiledPuts {
            body_bytes: self.scratch.body_bytes.into(),
            last_stamp: self.last_stamp.into(),
            earliest_expiry_ms: self.scratch.expiry_check_ms.into(),
        }
    }
}

impl Lane {
    /// A run without pages is left unread, and must be checkpointed before any get.
    pub fn append_filed(
        &mut self,
        messages: u64,
        puts: &FiledPuts,
        runs: impl Iterator<Item = (IndexEntry, Option<Vec<Frame>>)>,
    ) {
        self.close_page();
        for (entry, pages) in runs {
            let mut run = Run::loading(&entry);
            run.direct = Some(Box::new(entry));
            if let Some(pages) = pages {
                run.loaded(pages, 0);
            }
            self.resident_entries += run.entries();
            self.unfiled_entries += run.entries();
            self.runs.insert(run.start, run);
        }
        self.count_many(messages, puts.body_bytes.get(), puts.earliest_expiry_ms.get());
    }

    /// Call when the index has taken in the runs from `filed_end` to `cut_end`.
    pub(super) fn forget_direct_runs(&mut self) {
        let is_unread = |run: &mut Run| run.direct.take().is_some() && run.phase == Phase::Loading;
        self.runs.extract_if(self.filed_end..self.cut_end, |_, run| is_unread(run)).for_each(drop);
    }
}
