//! A local queue: the only kind of object that has messages, getters and counts.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::ops::{Deref, Range};

use highbar_runtime::ecb::{Instant, WallTime};
use highbar_store::layout::LaneId;
use highbar_store::layout::page::MessageHeader;

use super::activity::Activity;
use super::attribute::backout_pause;
use super::counts::{GetDiagnostics, QueueCounts};
use super::cursor::{Place, Releases};
use super::getters::Getters;
use super::groups::Groups;
use super::lanes::Lanes;
use super::object::Object;
use super::packed::Unpacked;
use super::returns::Returns;
use super::taker::Taker;
use super::takers::Takers;
use super::thresholds::{DepthAlarm, Triggering};
use super::width::Width;
use crate::lane::Lane;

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

/// It is kept while the queue sleeps, so whatever few queues need is boxed.
pub struct Queue {
    pub(super) object: Object,
    pub width: Width,
    /// Whether its one input handle, if it has one, keeps others out.
    pub input_is_exclusive: bool,
    pub releases: Releases,
    pub returns: Returns,
    /// While it has any, or what they took is still out.
    pub takers: Option<Box<Takers>>,
    pub triggering: Triggering,
    pub depth_alarm: DepthAlarm,
    pub lanes: Unpacked<Lanes>,
    /// Getters that wait for an arrival or an unsweep.
    pub getters: Getters,
    pub counts: Unpacked<QueueCounts>,
    pub intake: Intake,
    pub diagnostics: GetDiagnostics,
    /// Since the last tick of the monitor.
    pub got_bytes: u64,
    /// How many messages had been got at that tick.
    gets_seen: u64,
    /// Its puts, gets and depth when trends were last noted.
    pub trend_seen: Option<[u64; 3]>,
    pub activity: Activity,
}

impl Deref for Queue {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

impl Queue {
    pub fn new(object: Object, width: Width) -> Self {
        Self {
            width,
            object,
            input_is_exclusive: false,
            releases: Releases::default(),
            returns: Returns::default(),
            takers: None,
            triggering: Triggering::default(),
            depth_alarm: DepthAlarm::Quiet,
            lanes: Unpacked::default(),
            getters: Getters::default(),
            counts: Unpacked::default(),
            intake: Intake::default(),
            diagnostics: GetDiagnostics::default(),
            got_bytes: 0,
            gets_seen: 0,
            trend_seen: None,
            activity: Activity::default(),
        }
    }

    /// What it counts as among the lanes that are awake.
    pub fn weight(&self) -> usize {
        self.lanes.count().max(1)
    }

    /// When a search for expired messages may next find one.
    pub fn next_expiry(&self) -> WallTime {
        self.lanes.values().map(Lane::next_expiry).min().unwrap_or(WallTime::NEVER)
    }

    /// Those that getters see.
    pub fn ready_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().filter(|(id, _)| !id.is_waiting()).map(|(_, lane)| lane)
    }

    pub fn waiting_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().filter(|(id, _)| id.is_waiting()).map(|(_, lane)| lane)
    }

    pub fn depth(&self) -> u64 {
        self.ready_lanes().map(Lane::depth).sum()
    }

    pub fn delayed_messages(&self) -> u64 {
        self.waiting_lanes().map(Lane::depth).sum()
    }

    /// The depth and the delayed messages, which is what MAXDEPTH limits.
    pub fn held_messages(&self) -> u64 {
        self.lanes.values().map(Lane::depth).sum()
    }

    /// Of the messages that have at least this priority.
    pub fn depth_from(&self, least_priority: u8) -> u64 {
        let lanes = self.ready_lanes().filter(|it| it.key().lane.priority() >= least_priority);
        lanes.map(Lane::depth).sum()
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

    /// Returns the message's backout count, and whether a consumer may have seen it without giving
    /// it an outcome. If it `locks`, no other getter can have it.
    #[inline]
    pub fn offer(&mut self, place: Place, locks: bool) -> (u32, bool) {
        let lane = self.lanes.get_mut(&place.lane).expect("lanes last as long as their queue");
        if locks {
            lane.reader.lease(place.number);
            self.counts.leased_messages += 1;
        }
        let is_doubtful = lane.offers.is_inherited(place.number) || self.returns.is_doubtful(place);
        (lane.reader.backout_count(place.number), is_doubtful)
    }

    /// Wakes those who wait for the IDs of these new messages.
    #[inline]
    pub fn wake_seekers(&self, lane: LaneId, numbers: Range<u64>) {
        if !self.getters.has_seekers() || lane.is_waiting() {
            return;
        }
        for number in numbers {
            match self.lanes.get(&lane).and_then(|lane| lane.header_at(number)) {
                Some(header) => self.getters.wake_seekers_of(&header),
                None => return self.getters.wake_every_seeker(),
            }
        }
    }

    /// Gives a message its place again.
    pub fn give_back(&mut self, Place { lane, number }: Place, header: &MessageHeader) {
        self.lanes.get_mut(&lane).into_iter().for_each(|lane| lane.release(number));
        self.activity.changes += 1;
        self.releases.note(lane, number, header);
        self.getters.wake_in_rotation();
        self.getters.wake_seekers_of(header);
        self.tell_groups(|groups| groups.note_return(Place { lane, number }, header));
    }

    /// Also wakes the getters if the change calls for that.
    #[inline]
    pub fn tell_takers(&mut self, change: impl FnOnce(&mut Takers)) {
        let Some(takers) = &mut self.takers else { return };
        change(takers);
        if takers.take_news(self.counts.leased_messages) {
            self.getters.wake_all();
        }
        if takers.is_spent() {
            self.takers = None;
        }
    }

    #[inline]
    pub fn tell_groups(&mut self, change: impl FnOnce(&mut Groups)) {
        self.tell_takers(|takers| {
            if let Some(groups) = &mut takers.groups {
                change(groups);
            }
        });
    }

    #[inline]
    pub fn note_taken(&mut self, taker: &Rc<Taker>, place: Place, header: &MessageHeader) {
        if header.group.bucket().is_some() && self.settings.keeps_groups {
            self.tell_takers(|takers| takers.groups().take(taker, place, header));
        }
    }

    pub fn takers_need_ticks(&self) -> bool {
        self.takers.as_ref().is_some_and(|takers| takers.need_ticks())
    }

    /// After a taker has come or gone, or the definition has changed.
    pub fn review_takers(&mut self) {
        let Some(takers) = &mut self.takers else { return };
        if takers.review(&self.object.settings) {
            self.getters.wake_all();
        }
        self.tell_takers(|_| {});
    }

    pub fn end_rests_due_by(&mut self, time: Instant) {
        while let Some((place, header)) = self.returns.end_rest_due_by(time) {
            self.counts.resting_messages -= 1;
            self.give_back(place, &header);
        }
    }

    /// At each tick of the monitor.
    pub fn tick(&mut self, now: Instant, wall: WallTime) {
        let (got_bytes, counts) = (core::mem::take(&mut self.got_bytes), &mut *self.counts);
        counts.get_bytes_per_s = counts.get_bytes_per_s.midpoint(got_bytes);
        // A browse, or a delivery that is handed back, is no sign that the queue is moving.
        let gets = counts.gets.messages();
        if core::mem::replace(&mut self.gets_seen, gets) != gets {
            counts.last_get = Some(wall);
        }
        self.returns.recent_offers /= 2;
        self.tell_takers(Takers::tick);
        self.lanes.values_mut().for_each(|lane| lane.pages.trim());
        // With no consumer to spare, nothing need be kept from browsers and commands.
        let ends_all = self.counts.input_handles == 0
            && self.counts.resting_messages > 0
            && backout_pause(&self.definition, 1).is_none();
        self.end_rests_due_by(if ends_all { Instant::NEVER } else { now });
    }
}
