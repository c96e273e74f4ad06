//! A defined object and, if it is a local queue, its lanes.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::definition::Definition;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneId, ObjectId};

use super::attribute::Settings;
use super::counts::{GetDiagnostics, QueueCounts};
use super::cursor::{Place, Releases};
use super::returns::Returns;
use super::thresholds::{DepthAlarm, Triggering};
use crate::lane::Lane;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Defined,
    /// Its deletion is being logged, so nobody may open it.
    Deleting,
    /// It has no name. It stays until checkpoints have freed its records.
    Deleted,
}

/// What a queue with a limit remembers.
#[derive(Default)]
pub struct Intake {
    /// Its uncommitted puts when the last was admitted, that one included, and their bytes.
    puts: u64,
    bytes: u64,
    pub is_reported_full: bool,
}

impl Intake {
    pub fn admit(&mut self, earlier_puts: u64, body_bytes: u64) {
        (self.puts, self.bytes) = (earlier_puts + 1, self.bytes_of(earlier_puts) + body_bytes);
    }

    /// Exact if the messages are of one length, and once all are committed.
    pub fn bytes_of(&self, puts: u64) -> u64 {
        self.bytes.div_ceil(self.puts.max(1)).saturating_mul(puts)
    }
}

pub struct Object {
    pub id: ObjectId,
    /// Of its QCCR.
    pub ordinal: usize,
    pub name: Rc<str>,
    pub definition: Definition,
    pub settings: Settings,
    pub life: Life,
    /// Whether the next checkpoint must visit it.
    pub changed: bool,
    /// Its SWBs are being checkpointed, and puts and gets must wait.
    pub held: bool,
    /// Some of its messages are still in the other kind of memory.
    pub migrating: bool,
    /// Whether its one input handle, if it has one, keeps others out.
    pub input_is_exclusive: bool,
    pub releases: Releases,
    pub returns: Returns,
    pub triggering: Triggering,
    pub depth_alarm: DepthAlarm,
    pub lanes: BTreeMap<LaneId, Lane>,
    /// Getters that wait for an arrival or an unsweep.
    pub getters: WaitList,
    pub counts: QueueCounts,
    pub intake: Intake,
    pub diagnostics: GetDiagnostics,
    /// Since the last tick of the monitor.
    pub got_bytes: u64,
    /// How many messages had been got at that tick.
    gets_seen: u64,
}

impl Object {
    pub fn new(id: ObjectId, ordinal: usize, definition: Definition) -> Self {
        Self {
            id,
            ordinal,
            name: definition.name.as_str().into(),
            settings: Settings::of(&definition),
            definition,
            life: Life::Defined,
            changed: false,
            held: false,
            migrating: false,
            input_is_exclusive: false,
            releases: Releases::default(),
            returns: Returns::default(),
            triggering: Triggering::default(),
            depth_alarm: DepthAlarm::Quiet,
            lanes: BTreeMap::new(),
            getters: WaitList::default(),
            counts: QueueCounts::default(),
            intake: Intake::default(),
            diagnostics: GetDiagnostics::default(),
            got_bytes: 0,
            gets_seen: 0,
        }
    }

    pub fn depth(&self) -> u64 {
        self.lanes.values().map(Lane::depth).sum()
    }

    /// Of the messages that have at least this priority.
    pub fn depth_from(&self, least_priority: u8) -> u64 {
        let lanes = self.lanes.iter().filter(|(id, _)| id.priority() >= least_priority);
        lanes.map(|(_, lane)| lane.depth()).sum()
    }

    pub fn body_bytes(&self) -> u64 {
        self.lanes.values().map(Lane::body_bytes).sum()
    }

    pub fn resident_entries(&self) -> usize {
        self.lanes.values().map(|lane| lane.pages.resident_entries()).sum()
    }

    /// Those of them that are not in the pool yet.
    pub fn unfiled_entries(&self) -> usize {
        self.lanes.values().map(|lane| lane.pages.unfiled_entries()).sum()
    }

    /// A getter that has only just started counts at once.
    pub fn get_bytes_per_s(&self) -> u64 {
        self.counts.get_bytes_per_s.max(self.got_bytes)
    }

    pub fn has_readers(&self) -> bool {
        self.counts.input_handles + self.counts.browse_handles > 0
    }

    pub fn is_in_use(&self) -> bool {
        let counts = &self.counts;
        self.has_readers() || counts.output_handles + counts.uncommitted_puts > 0
    }

    /// Whether a consumer may have seen the message without giving it an outcome.
    #[inline]
    pub fn is_doubtful(&self, lane: LaneId, number: u64) -> bool {
        self.lanes.get(&lane).is_some_and(|lane| lane.offers.is_inherited(number))
            || self.returns.is_doubtful(Place { lane, number })
    }

    /// Gives a message its place again.
    pub fn give_back(&mut self, Place { lane, number }: Place, header: &MessageHeader) {
        self.lanes.entry(lane).and_modify(|lane| lane.release(number));
        self.releases.note(lane, number, header);
        self.getters.wake_in_rotation();
    }

    pub fn end_rests_due_by(&mut self, time_ns: u64) {
        while let Some((place, header)) = self.returns.end_rest_due_by(time_ns) {
            self.counts.resting_messages -= 1;
            self.give_back(place, &header);
        }
    }

    /// At each tick of the monitor.
    pub fn tick(&mut self, now_ns: u64, now_ms: u64) {
        let (got_bytes, counts) = (core::mem::take(&mut self.got_bytes), &mut self.counts);
        counts.get_bytes_per_s = counts.get_bytes_per_s.midpoint(got_bytes);
        // A browse, or a delivery that is handed back, is no sign that the queue is moving.
        let gets = counts.gets.messages();
        if core::mem::replace(&mut self.gets_seen, gets) != gets {
            counts.last_get_ms = Some(now_ms);
        }
        self.returns.recent_offers /= 2;
        // With no consumer to spare, nothing need be kept from browsers and commands.
        self.end_rests_due_by(if self.counts.input_handles > 0 { now_ns } else { u64::MAX });
    }
}
