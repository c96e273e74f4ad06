//! Laying messages from SWBs out as runs, one run at a time, for a filing.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;

use highbar_hal::Frame;
use highbar_store::RunImage;
use highbar_store::layout::LaneKey;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::page::{MESSAGES_PER_PAGE_MAX, MessageHeader, PAGE_FILL_BYTES};

use super::Lane;
use super::below::SwbMessage;

/// Messages in order, with no number between them that the index holds.
pub type Stretch = VecDeque<(u64, Rc<SwbMessage>)>;

pub struct Packer {
    /// Only a place to build runs in.
    scratch: Lane,
    stretches: VecDeque<Stretch>,
    finished: VecDeque<RunImage>,
}

impl Packer {
    pub fn new(key: LaneKey, origin: u64, stretches: Vec<Stretch>) -> Self {
        let stretches = stretches.into_iter().filter(|stretch| !stretch.is_empty()).collect();
        Self { scratch: Lane::new(key, origin), stretches, finished: VecDeque::new() }
    }

    /// Packs messages until the next would not fit, so that a run can be unswept by itself.
    fn pack_run(&mut self, stretch: &mut Stretch) {
        let lane = &mut self.scratch;
        lane.end = stretch.front().map_or(0, |(number, _)| *number);
        let mut fillers = Vec::new();
        while let Some((number, message)) =
            stretch.pop_front_if(|(number, message)| takes(lane, *number, message))
        {
            // A page's numbers have no gaps, and a filler costs less than a new page.
            fillers.push(lane.end..number);
            while lane.end < number {
                lane.append(&MessageHeader::filler(), core::iter::empty(), Frame::on_heap);
            }
            lane.append(&message.header, message.body_from(0), Frame::on_heap);
        }
        lane.close_page();
        for (_, mut run) in core::mem::take(&mut lane.runs) {
            fillers.iter().for_each(|numbers| run.mark_removed(numbers));
            self.finished.push_back(run.image());
        }
    }
}

fn takes(lane: &Lane, number: u64, message: &SwbMessage) -> bool {
    let Some((_, run)) = lane.runs.last_key_value() else { return true };
    let fillers = number - lane.end;
    let bytes = message.header.stored_bytes()
        + fillers.min(MESSAGES_PER_PAGE_MAX) as usize * size_of::<MessageHeader>();
    let pages = run.entries() + bytes.saturating_sub(run.room_in_page()).div_ceil(PAGE_FILL_BYTES);
    let small_gap = fillers < MESSAGES_PER_PAGE_MAX;
    small_gap
        && lane.runs.len() == 1
        && pages < RUN_PAGES_MAX
        && run.has_room_for_page_after(fillers + 1)
}

impl Iterator for Packer {
    type Item = RunImage;

    fn next(&mut self) -> Option<RunImage> {
        if self.finished.is_empty() {
            let mut stretch = self.stretches.pop_front()?;
            self.pack_run(&mut stretch);
            if !stretch.is_empty() {
                self.stretches.push_front(stretch);
            }
        }
        self.finished.pop_front()
    }
}
