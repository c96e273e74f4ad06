//! Reading one message from the pool, and no more of its run than that takes.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use zerocopy::FromBytes;

use super::hunt::Hunt;
use crate::layout::index::IndexEntry;
use crate::layout::page::{MESSAGE_HEADER_BYTES, MessageHeader, Page};
use crate::layout::{PAYLOAD_BYTES, Position};
use crate::{Indexes, Pin, Tree, heap_frames};

fn measure(position: Position) -> u128 {
    u128::from(position.number) << 32 | u128::from(position.offset)
}

impl Indexes {
    /// The message as it is stored, as far as the index has it, and about `bytes_max` at most.
    /// `None` after any trouble: a read of the whole run knows what to do about that.
    pub async fn fetch(
        &self,
        tree: &Tree,
        root: IndexEntry,
        (number, bytes_max): (u64, usize),
        pin: &Pin<'_>,
    ) -> Option<Vec<u8>> {
        let (mut bytes, mut wanted) = (Vec::new(), MESSAGE_HEADER_BYTES);
        let reached = |bytes: &[u8]| Position { number, offset: bytes.len() as u32 };
        let add = |bytes: &mut Vec<u8>, page: &Frame| {
            let piece = Page(page).bytes_from(reached(bytes));
            (!piece.is_empty()).then(|| bytes.extend_from_slice(piece))
        };
        while bytes.len() < wanted && reached(&bytes) < root.end.get() {
            let run = *self.runs_from(tree, root, reached(&bytes), pin).await.ok()?.first()?;
            let (first, page) = self.page_at(tree, &run, reached(&bytes)).await?;
            add(&mut bytes, &page)?;
            wanted = MessageHeader::read_from_prefix(&bytes).ok()?.0.stored_bytes().min(bytes_max);
            let more = wanted.saturating_sub(bytes.len()).div_ceil(PAYLOAD_BYTES) as u64;
            let rest = first + 1..(first + 1 + more).min(run.record_count.get().into());
            if !rest.is_empty() {
                for page in self.read_pages(tree, &run, rest).await? {
                    add(&mut bytes, &page)?;
                }
            }
        }
        bytes.shrink_to_fit();
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    /// Also returns its place in the run.
    async fn page_at(&self, tree: &Tree, run: &IndexEntry, at: Position) -> Option<(u64, Frame)> {
        let all = measure(run.start.get())..measure(run.end.get());
        let mut hunt = Hunt::new(run.record_count.get().into(), all, measure(at));
        loop {
            let page = self.read_pages(tree, run, hunt.page..hunt.page + 1).await?.pop()?;
            let found = measure(Page(&page).start())..measure(Page(&page).end());
            if found.contains(&measure(at)) {
                return Some((hunt.page, page));
            }
            hunt.go_on(found).then_some(())?;
        }
    }

    /// Each page vouches for its own bytes and positions.
    async fn read_pages(
        &self,
        tree: &Tree,
        run: &IndexEntry,
        pages: Range<u64>,
    ) -> Option<Vec<Frame>> {
        let first = self.volume.geometry.pool_record(run.address.ordinal() + pages.start);
        let frames = self.volume.read(first, heap_frames(pages.count())).await.ok()?;
        let origin = self.volume.origin(tree.term());
        let is_whole = |frame: &Frame| {
            Page::check(frame, origin, tree.key, run.ipl_tag.get())
                .is_ok_and(|page| run.start.get() <= page.start() && page.end() <= run.end.get())
        };
        frames.iter().all(is_whole).then_some(frames)
    }
}
