//! Pages that are made apart from their lane: for direct filing, and from messages in SWBs.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_runtime::ecb::WallTime;
use highbar_store::RunImage;
use highbar_store::layout::LaneKey;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::log::FiledPuts;
use highbar_store::layout::page::{MESSAGES_PER_PAGE_MAX, MessageHeader, PAGE_FILL_BYTES};
use zerocopy::FromZeros;

use super::run::Runs;
use super::swb_messages::{Stretch, SwbMessage};
use super::writer::PageWriter;

/// Packs one batch's puts to one lane, so that they can be written before they are logged.
pub struct DirectPacker {
    writer: PageWriter,
    runs: Runs,
    pub numbers: Range<u64>,
    pub puts: FiledPuts,
    pub latest_expiry: WallTime,
    pub has_ids: bool,
}

impl DirectPacker {
    pub fn new(key: LaneKey, first: u64, origin: u64, ipl_tag: u32) -> Self {
        let writer = PageWriter::new(key, origin, ipl_tag);
        let puts =
            FiledPuts { earliest_expiry_ms: WallTime::NEVER.into(), ..FiledPuts::new_zeroed() };
        Self {
            writer,
            runs: Runs::new(),
            numbers: first..first,
            puts,
            latest_expiry: WallTime::PAST,
            has_ids: false,
        }
    }

    pub fn add<'a>(
        &mut self,
        header: &MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        new_frame: impl FnMut() -> Frame,
    ) {
        self.writer.append(&mut self.runs, (self.numbers.end, header), body, 0, new_frame);
        self.numbers.end += 1;
        self.has_ids |= header.has_ids();
        self.puts.body_bytes += u64::from(header.body_bytes.get());
        self.puts.last_stamp = header.stamp;
        self.puts.earliest_expiry_ms = self.puts.earliest_expiry_ms.min(header.expiry_ms);
        self.latest_expiry = self.latest_expiry.max(header.expiry());
    }

    pub fn take_pages(&mut self) -> impl Iterator<Item = Frame> {
        self.writer.close(&mut self.runs, true);
        self.runs.values_mut().flat_map(|run| run.take_pages())
    }
}

/// Lays messages from SWBs out for a filing, one run at a time as they are asked for.
pub fn pack_swbs(
    mut writer: PageWriter,
    stretches: Vec<Stretch>,
) -> impl Iterator<Item = RunImage> {
    let mut stretches = VecDeque::from(stretches);
    let next_run = move || {
        let runs = pack_run(&mut writer, stretches.front_mut()?);
        stretches.pop_front_if(|stretch| stretch.is_empty());
        Some(runs)
    };
    core::iter::from_fn(next_run).flatten()
}

/// Packs messages until the next would not fit, so that a run can be unswept by itself.
fn pack_run(writer: &mut PageWriter, stretch: &mut Stretch) -> Vec<RunImage> {
    let (mut runs, mut fillers) = (Runs::new(), Vec::new());
    let mut end = stretch.front().map_or(0, |(number, _)| *number);
    while let Some((number, message)) =
        stretch.pop_front_if(|(number, message)| takes(&runs, *number - end, message))
    {
        // A page's numbers have no gaps, and a filler costs less than a new page.
        fillers.push(end..number);
        for number in end..number {
            let filler = (number, &MessageHeader::filler());
            writer.append(&mut runs, filler, core::iter::empty(), 0, Frame::on_heap);
        }
        let body = message.body_from(0);
        writer.append(&mut runs, (number, &message.header), body, 0, Frame::on_heap);
        end = number + 1;
    }
    writer.close(&mut runs, true);
    for run in runs.values_mut() {
        fillers.iter().for_each(|numbers| run.mark_removed(numbers));
    }
    runs.values().map(|run| run.image()).collect()
}

fn takes(runs: &Runs, fillers: u64, message: &SwbMessage) -> bool {
    let Some((_, run)) = runs.last_key_value() else { return true };
    let bytes = message.header.stored_bytes()
        + fillers.min(MESSAGES_PER_PAGE_MAX) as usize * size_of::<MessageHeader>();
    let pages = run.entries() + bytes.saturating_sub(run.room_in_page()).div_ceil(PAGE_FILL_BYTES);
    let small_gap = fillers < MESSAGES_PER_PAGE_MAX;
    small_gap
        && runs.len() == 1
        && pages < RUN_PAGES_MAX
        && run.has_room_for_page_after(fillers + 1)
}
