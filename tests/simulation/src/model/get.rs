//! What consumers tell the model, and the checks for loss, duplicates, order and content.

use std::collections::{BTreeSet, VecDeque};

use highbar_client::message;
use highbar_hal::Clock;
use highbar_kernel::qmgr::IdHash;
use highbar_sim::{MILLISECOND_NS, Random};

use super::{ConsumerId, Fate, Id, Message, Model, NEVER, Tick};
use crate::Body;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Any,
    Correlation(u8),
    MessageId(IdHash),
}

/// Who asked for a message, and when.
#[derive(Clone, Copy, Debug)]
pub struct Getter {
    pub queue: usize,
    pub asked: Tick,
    /// It is itself one of the queue's hidden getters.
    pub hidden: bool,
    pub wanted: Wanted,
    /// `None` for a browser, and for an ECB that ignores groups and priorities.
    pub consumer: Option<ConsumerId>,
}

impl Getter {
    pub fn new(queue: usize) -> Self {
        Self { queue, asked: 0, hidden: false, wanted: Wanted::Any, consumer: None }
    }

    pub(super) fn wants(self, message: &Message) -> bool {
        match self.wanted {
            Wanted::Any => true,
            Wanted::Correlation(number) => message.draft.correlation == Some(number),
            Wanted::MessageId(hash) => message.message_id == hash,
        }
    }
}

/// One pass of a browse cursor.
pub struct Browse {
    started: Tick,
    /// What was available at the start, in order.
    expected: VecDeque<Id>,
    seen: BTreeSet<Id>,
}

impl Message {
    pub(super) fn surely_precedes(&self, other: &Self) -> bool {
        let same_connection = self.connection.is_some() && self.connection == other.connection;
        let earlier =
            self.placed < other.offered || (same_connection && self.offered < other.offered);
        let earlier = earlier && self.joined < other.offered;
        self.place > other.place || (self.place == other.place && earlier)
    }
}

impl Model {
    /// From now on the getter may hold leases that the model knows nothing of.
    pub fn hide_getter(&mut self, queue: usize) {
        self.queues[queue].hidden_getters += 1;
    }

    pub fn reveal_getter(&mut self, queue: usize) {
        self.queues[queue].last_hidden = self.tick();
        self.queues[queue].hidden_getters -= 1;
    }

    /// Whether the model knows of every lease that there has been since the getter asked.
    pub(super) fn sees_all(&self, getter: Getter) -> bool {
        let queue = &self.queues[getter.queue];
        queue.hidden_getters == u32::from(getter.hidden)
            && queue.last_hidden < getter.asked
            && self.rests_end(getter.queue) < getter.asked
    }

    /// Usually that of a message that may be on the queue, and otherwise of one that has gone.
    pub fn pick_message_id(&self, queue: usize, random: &mut Random) -> IdHash {
        let any = Id(random.index(self.messages.len().max(1)) as u32);
        let live = self.queues[queue].live.range(any..).next().filter(|_| random.percent(90));
        live.map_or(any.hash(), |id| self.message(*id).message_id)
    }

    /// Checks every byte of a message from this queue. `tag` names one that is too short to name
    /// itself. `None` for a stray.
    pub fn identify(&self, queue: usize, bytes: &[u8], tag: Option<Id>) -> Option<Id> {
        let data = if self.plan.amqp { message::body(bytes).ok() } else { Some(bytes.into()) };
        let data = data.unwrap_or_else(|| panic!("content: a message is not well formed"));
        let id = tag.or(Body::claimed_by(&data).map(|body| Id(body.id)));
        let id = id.filter(|id| (id.0 as usize) < self.messages.len());
        let id = id.unwrap_or_else(|| panic!("content: a message was never put"));
        assert!(*data == self.body(id).bytes(), "content: {id:?} is not as it was put");
        let id = self.offspring(id).chain([id]).find(|id| self.draft_of(*id).queue == queue);
        let id = id.unwrap_or_else(|| panic!("content: queue {queue} has another's message"));
        (!matches!(self.message(id).gone, Some((_, Fate::Stray)))).then_some(id)
    }

    /// A get or a browse has found the message.
    pub(super) fn observe(&mut self, getter: Getter, id: Id) {
        let message = self.message(id);
        assert!(getter.wants(message), "content: {id:?} is not what was selected");
        assert!(message.offered != NEVER, "atomicity: {id:?} is delivered before its commit");
        match message.gone {
            Some((when, fate @ Fate::Removed)) if when < getter.asked => {
                panic!("duplicate: {id:?} is delivered, though it {}", fate.name())
            }
            Some((when, fate)) if when < getter.asked => {
                panic!("phantom: {id:?} is delivered, though it {}", fate.name())
            }
            _ => {}
        }
        assert!(message.locked > getter.asked, "duplicate: {id:?} is leased twice at once");
        let waited_ms = (self.clock - getter.asked) / MILLISECOND_NS + 2;
        let expired = message.latest_expiry_ms < self.simulator.wall_ms() - waited_ms;
        assert!(!expired, "expiry: {id:?} is delivered after it has expired");
        assert!(self.may_be_due(message), "early: {id:?} is delivered before it is due");
        assert!(!self.rests(message, getter), "early: {id:?} is delivered in its pause");

        if message.is_unborn() {
            self.learn_of_move(id, getter.asked);
        }
        self.learn_from_presence(id, getter.asked);
        self.confirm(id);
        self.change(id, "is seen", |message, now| {
            message.joined = message.joined.min(now);
            message.doubt.take_if(|doubt| *doubt < getter.asked);
        });
    }

    /// The caller now has a claim, which it must release or remove. An ECB's claim is a lease.
    pub fn deliver(&mut self, getter: Getter, id: Id, is_lease: bool) {
        self.tick();
        self.observe(getter, id);
        self.check_right(getter, id, is_lease);
        self.count_delivery(id);
        self.change(id, "is delivered", |message, now| {
            if is_lease || message.locked == NEVER {
                message.holder = getter.consumer;
            }
            message.claims += 1;
            message.locked = if is_lease { now } else { message.locked };
        });
        self.check_none_passed_over(getter, Some(id));
        self.check_turn(getter, id);
    }

    fn count_delivery(&mut self, id: Id) {
        let message = &self.messages[id.0 as usize];
        let is_older = message.offered < self.last_outage;
        let is_copy = message.original != id && !message.is_dead_letter;
        let is_capped = message.life_ms != message.draft.time_to_live_ms;
        for (what, is_so) in [
            ("delayed messages got", message.has_waited),
            ("delayed messages got after an outage", message.has_waited && is_older),
            ("messages got after a pause", !message.rest.is_empty()),
            ("messages got under CAPEXPRY", is_capped),
            ("stream copies got", is_copy),
            ("stream copies got after an outage", is_copy && is_older),
        ] {
            if is_so {
                self.tally.add(what, 1);
            }
        }
    }

    /// A get has waited, or found nothing.
    pub fn find_nothing(&mut self, getter: Getter) {
        self.tick();
        if !self.sees_all(getter) {
            return;
        }
        let wants_all = getter.wanted == Wanted::Any;
        if getter.asked > self.last_outage && wants_all && !self.excuses.is_harmed() {
            let open = self.open_groups(getter, None);
            let would_show =
                |message: &Message| message.joined < getter.asked && open.have(message);
            self.learn_from_absence(getter, would_show);
            for id in self.live(getter.queue) {
                let message = self.message(id);
                let unconfirmed = !message.arrived
                    && message.offered < self.last_outage
                    && message.doubt.is_none_or(|doubt| doubt == self.last_outage);
                let doubted = message.doubt == Some(self.last_outage) && message.arrived;
                let settled =
                    message.claims == 0 && !self.may_have_expired(message) && would_show(message);
                if settled && (doubted || (unconfirmed && !self.is_in_unit(id))) {
                    if message.doubt.is_none() {
                        self.back_out_partner(id);
                    }
                    self.end(id, Fate::MissingAfterIpl);
                }
            }
        }
        self.check_none_passed_over(getter, None);
    }

    fn check_none_passed_over(&mut self, getter: Getter, chosen: Option<Id>) {
        // An ID index leaves out what was found damaged when it was built, so a search does not
        // meet that again. A plain get must still account for it.
        let name = &self.queues[getter.queue].plan.name;
        let may_miss = getter.wanted != Wanted::Any && self.excuses.has_old_report(name);
        if may_miss || !self.sees_all(getter) {
            return;
        }
        let chosen_message = chosen.map(|id| self.message(id));
        let open = self.open_groups(getter, chosen);
        let available = self.queues[getter.queue].available.iter();
        let ahead = available.map(|(.., id)| (*id, self.message(*id))).take_while(|(_, it)| {
            chosen_message.is_none_or(|chosen| {
                it.place > chosen.place || (it.place == chosen.place && it.offered < chosen.offered)
            })
        });
        let passed = ahead.filter(|(_, it)| {
            getter.wants(it)
                && open.have(it)
                && it.available < getter.asked
                && chosen_message.is_none_or(|it2| it.surely_precedes(it2))
        });
        for id in passed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.account_for(id, chosen);
        }
    }

    /// A getter should have had `missing`, and had `instead`.
    pub(super) fn account_for(&mut self, missing: Id, instead: Option<Id>) {
        let message = self.message(missing);
        if self.may_have_expired(message) {
            return self.change(missing, "may have expired", |_, _| {});
        }
        let (body, queue) = (self.body(missing), &self.queues[message.draft.queue].plan.name);
        if self.excuses.cover(body, queue) {
            self.tally.add("messages lost to damage", 1);
            return self.change(missing, "is lost to damage", |message, _| message.damaged = true);
        }
        match instead {
            Some(instead) => {
                panic!("loss or order: {instead:?} came from {queue} before {missing:?}")
            }
            None => panic!("loss: {queue} gave nothing, and should hold {missing:?}"),
        }
    }

    pub fn begin_browse(&mut self, queue: usize) -> Browse {
        let expected = self.queues[queue].available.iter().map(|(.., id)| *id).collect();
        Browse { started: self.tick(), expected, seen: BTreeSet::new() }
    }

    /// `None` is the end of the queue.
    pub fn browse(&mut self, browse: &mut Browse, getter: Getter, found: Option<Id>) {
        self.tick();
        if let Some(id) = found {
            self.observe(getter, id);
            assert!(browse.seen.insert(id), "duplicate: one browse shows {id:?} twice");
        }
        let sees_all = self.sees_all(Getter { asked: browse.started, ..getter });
        while let Some(&next) = browse.expected.front().filter(|_| sees_all) {
            let message = self.message(next);
            if !browse.seen.contains(&next) && message.available < browse.started {
                if found.is_some_and(|found| !message.surely_precedes(self.message(found))) {
                    break;
                }
                self.account_for(next, found);
            }
            browse.expected.pop_front();
        }
    }

    /// Panics unless the message may really be gone from under its reader.
    pub fn lose_lease(&mut self, id: Id, damaged: bool) {
        let message = self.message(id);
        let (body, queue) = (self.body(id), &self.queues[message.draft.queue].plan.name);
        let explained = !self.is_safe(message) || (damaged && self.excuses.cover(body, queue));
        assert!(explained, "loss: {id:?} vanished while it was leased");
        self.change(id, "cannot be read", |message, _| message.damaged |= damaged);
    }

    pub fn check_backout_count(&self, id: Id, count: u32) {
        let message = self.message(id);
        // A connection that ends may back out messages that its client never saw.
        let possible =
            message.backouts_min..=if self.plan.amqp { u32::MAX } else { message.backouts_max };
        assert!(possible.contains(&count), "backout count: {id:?} has {count}, not {possible:?}");
    }

    /// Ends a claim, and leaves the message on its queue.
    pub fn release(&mut self, id: Id) {
        self.change(id, "is released", |message, _| {
            (message.claims, message.locked) = (message.claims - 1, NEVER);
        });
        self.note_return(id);
    }

    /// Before the release of a lease that showed `count`.
    pub fn count_backout(&mut self, id: Id, count: u32) {
        self.change(id, "is backed out", |message, _| {
            (message.backouts_min, message.backouts_max) = (count + 1, message.backouts_max + 1);
        });
        self.begin_pause(id, count + 1);
    }

    /// The claim stays until the removal is confirmed or given up.
    pub fn begin_removal(&mut self, id: Id) {
        self.change(id, "is being removed", |message, _| {
            (message.doubt, message.locked) = (Some(NEVER), NEVER);
        });
    }

    /// Its connection is over, and the server has acted on all that it ever will.
    pub fn give_up_removal(&mut self, id: Id) {
        self.change(id, "may be removed", |message, _| message.claims -= 1);
    }

    pub fn confirm_removal(&mut self, id: Id) {
        let twice = matches!(self.message(id).gone, Some((_, Fate::Removed)));
        assert!(!twice, "duplicate: two removals of {id:?} are confirmed");
        self.end_offspring(id, Fate::Removed);
        self.change(id, Fate::Removed.name(), |message, now| {
            message.gone = Some((message.gone.map_or(now, |(when, _)| when), Fate::Removed));
        });
    }
}
