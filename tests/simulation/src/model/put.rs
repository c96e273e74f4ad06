//! What producers tell the model.

use highbar_client::amqp::{Encode, Header, Properties, Reader, Section, Symbol, Value};
use highbar_hal::Clock;
use highbar_kernel::message::hash;
use highbar_kernel::qmgr::IdHash;

use super::{Fate, Id, Message, Model, NEVER};
use crate::Body;

#[derive(Clone, Copy, Debug, Default)]
pub struct Draft {
    pub queue: usize,
    pub data_bytes: usize,
    pub persistent: bool,
    pub priority: u8,
    pub time_to_live_ms: Option<u64>,
    /// By the wall clock.
    pub due_ms: Option<u64>,
    /// These two stand for IDs, which [`label`] spells.
    pub correlation: Option<u8>,
    pub group: Option<u8>,
}

pub fn label(number: u8) -> &'static str {
    &"abcdefgh"[usize::from(number)..][..1]
}

impl Id {
    /// Of the message ID that it is put with.
    pub fn hash(self) -> IdHash {
        hash(Value::Ulong(self.0.into()))
    }
}

impl Model {
    pub fn draft(&mut self, draft: Draft) -> Id {
        let id = self.add_message(draft, Id(self.messages.len() as u32), false);
        self.draft_offspring(id);
        id
    }

    pub(super) fn add_message(&mut self, draft: Draft, original: Id, is_dead_letter: bool) -> Id {
        let id = Id(self.messages.len() as u32);
        self.simulator.trace(format_args!("model: {id:?} is {draft:?}, from {original:?}"));
        let queue = &self.queues[draft.queue].plan;
        let life_ms = draft.time_to_live_ms.into_iter().chain(queue.life_ms_max).min();
        self.messages.push(Message {
            draft,
            original,
            message_id: original.hash(),
            is_dead_letter,
            copy: None,
            dead_letter: None,
            place: if queue.fifo { queue.default_priority } else { draft.priority },
            life_ms,
            earliest_expiry_ms: life_ms.map_or(u64::MAX, |ms| self.simulator.wall_ms() + ms),
            latest_expiry_ms: u64::MAX,
            offered: NEVER,
            placed: NEVER,
            joined: if is_dead_letter || draft.due_ms.is_some() { NEVER } else { 0 },
            has_waited: false,
            connection: None,
            arrived: false,
            claims: 0,
            holder: None,
            locked: NEVER,
            doubt: None,
            damaged: false,
            gone: None,
            available: NEVER,
            rest: 0..0,
            backouts_min: 0,
            backouts_max: 0,
            returns: 0,
        });
        id
    }

    pub fn draft_of(&self, id: Id) -> Draft {
        self.message(id).draft
    }

    pub fn body(&self, id: Id) -> Body {
        Body { id: self.message(id).original.0, length: self.draft_of(id).data_bytes }
    }

    /// The message as it is put.
    pub fn bytes(&self, id: Id) -> Vec<u8> {
        let (draft, data) = (self.draft_of(id), self.body(id).bytes());
        if !self.plan.amqp {
            return data;
        }
        let header = Header {
            durable: draft.persistent,
            priority: Some(draft.priority),
            ttl_ms: draft.time_to_live_ms.map(|ms| ms as u32),
            ..Header::default()
        };
        let mut bytes = header.to_bytes();
        if let Some(due_ms) = draft.due_ms {
            let map = [(Symbol("x-opt-delivery-time"), Value::Ulong(due_ms))].to_bytes();
            let map = Reader::new(&map).read().expect("it was just written");
            Section::MessageAnnotations(map).encode(&mut bytes);
        }
        let properties = Properties {
            message_id: Value::Ulong(id.0.into()),
            correlation_id: draft.correlation.map(label).map_or(Value::Null, Value::String),
            group_id: draft.group.map(label),
            ..Properties::default()
        };
        properties.encode(&mut bytes);
        Section::Data(&data).encode(&mut bytes);
        bytes
    }

    /// From now on it may be on its queue. An ECB's put has its place at once; one on a
    /// connection gets it later.
    pub fn offer(&mut self, id: Id, connection: Option<u64>) {
        let queue = self.draft_of(id).queue;
        self.queues[queue].live.insert(id);
        let doubt = self.queues[queue].purging.map(|_| NEVER);
        self.change(id, "is offered", |message, now| {
            (message.offered, message.connection, message.doubt) = (now, connection, doubt);
            message.placed = if connection.is_some() || message.is_unborn() { NEVER } else { now };
        });
        self.offspring(id).for_each(|it| self.offer(it, connection));
    }

    pub fn confirm(&mut self, id: Id) {
        self.tick();
        let (message, now_ms) = (self.message(id), self.simulator.wall_ms());
        let (this_life, is_news) = (message.offered > self.last_outage, !message.arrived);
        let waits = !self.may_be_due(message);
        self.change(id, "is confirmed", |message, now| {
            (message.arrived, message.placed) = (true, message.placed.min(now));
            message.has_waited |= waits;
            if let Some(ms) = message.life_ms.filter(|_| this_life) {
                message.latest_expiry_ms = message.latest_expiry_ms.min(now_ms + ms);
            }
        });
        if is_news {
            self.confirm_partner(id);
        }
    }

    pub fn refuse(&mut self, id: Id) {
        assert!(!self.message(id).arrived, "phantom: {id:?} was delivered, and then refused");
        self.end(id, Fate::Refused);
    }
}
