//! Laying messages out in pages, and pages in runs.

use alloc::boxed::Box;

use highbar_hal::Frame;
use highbar_store::layout::page::{MESSAGE_HEADER_BYTES, MessageHeader};
use highbar_store::layout::{LaneKey, Position};
use zerocopy::IntoBytes;

use super::run::{Run, Runs};

pub struct PageWriter {
    pub key: LaneKey,
    pub origin: u64,
    /// It is 0 except for pages that are filed directly.
    ipl_tag: u32,
    /// Whether the last run's last page can still be written.
    pub is_open: bool,
    /// A shallow queue spends a run on each message, and need not allocate for the next.
    pub spare: Option<Box<Run>>,
}

impl PageWriter {
    pub fn new(key: LaneKey, origin: u64, ipl_tag: u32) -> Self {
        Self { key, origin, ipl_tag, is_open: false, spare: None }
    }

    /// Returns how many pages it added: at most one more than the message's size in whole pages.
    /// It seals each page that it leaves, once it has added `lazy_pages`.
    pub fn append<'a>(
        &mut self,
        runs: &mut Runs,
        (number, header): (u64, &MessageHeader),
        body: impl Iterator<Item = &'a [u8]>,
        lazy_pages: usize,
        mut new_frame: impl FnMut() -> Frame,
    ) -> usize {
        let (mut position, mut added) = (Position::start_of(number), 0);
        let mut write = |mut bytes: &[u8], unbroken_bytes: usize| {
            while !bytes.is_empty() {
                let open_run = runs.last_key_value().map(|(_, run)| run).filter(|_| self.is_open);
                if open_run.is_none_or(|run| run.room_in_page() < unbroken_bytes) {
                    let extends = open_run.is_some_and(|run| run.has_room_for_page_after(0));
                    self.close(runs, added >= lazy_pages);
                    if !extends {
                        let spare = self.spare.take();
                        let mut run = spare.unwrap_or_else(|| Box::new(Run::new(position)));
                        run.begin_at(position);
                        runs.insert(position, run);
                    }
                    last_run(runs).add_page(self.key, self.ipl_tag, new_frame());
                    (self.is_open, added) = (true, added + 1);
                }
                let run = last_run(runs);
                let (part, rest) = bytes.split_at(bytes.len().min(run.room_in_page()));
                run.write(header, part);
                (position, bytes) = (run.end, rest);
            }
        };
        write(header.as_bytes(), MESSAGE_HEADER_BYTES);
        body.for_each(|bytes| write(bytes, 1));
        added
    }

    /// The next message starts a run.
    pub fn close(&mut self, runs: &mut Runs, seals: bool) {
        if core::mem::take(&mut self.is_open) && seals {
            last_run(runs).seal_pages(self.origin);
        }
    }
}

fn last_run(runs: &mut Runs) -> &mut Run {
    runs.last_entry().expect("a page is open").into_mut()
}
