//! What producers tell the model.

use highbar_client::amqp::Header;
use highbar_client::message;
use highbar_hal::Clock;

use super::{Fate, Id, Message, Model, NEVER};
use crate::Body;

#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub queue: usize,
    pub data_bytes: usize,
    pub persistent: bool,
    pub priority: u8,
    pub time_to_live_ms: Option<u64>,
    /// Stands for a correlation ID.
    pub group: Option<u8>,
}

impl Model {
    pub fn draft(&mut self, draft: Draft) -> Id {
        let id = Id(self.messages.len() as u32);
        self.simulator.trace(format_args!("model: {id:?} is {draft:?}"));
        let queue = &self.queues[draft.queue].plan;
        let expiry_ms = draft.time_to_live_ms.map(|ms| self.simulator.wall_ms() + ms);
        self.messages.push(Message {
            draft,
            place: if queue.fifo { queue.default_priority } else { draft.priority },
            earliest_expiry_ms: expiry_ms.unwrap_or(u64::MAX),
            latest_expiry_ms: u64::MAX,
            offered: NEVER,
            placed: NEVER,
            connection: None,
            arrived: false,
            claims: 0,
            locked: NEVER,
            doubt: None,
            damaged: false,
            gone: None,
            available: NEVER,
            backouts_min: 0,
            backouts_max: 0,
            returns: 0,
        });
        id
    }

    pub fn draft_of(&self, id: Id) -> Draft {
        self.message(id).draft
    }

    pub(super) fn body(&self, id: Id) -> Body {
        Body { id: id.0, length: self.draft_of(id).data_bytes }
    }

    /// The message as it is put.
    pub fn bytes(&self, id: Id) -> Vec<u8> {
        let (draft, data) = (self.draft_of(id), self.body(id).bytes());
        if !self.amqp {
            return data;
        }
        let header = Header {
            durable: draft.persistent,
            priority: Some(draft.priority),
            ttl_ms: draft.time_to_live_ms.map(|ms| ms as u32),
            ..Header::default()
        };
        message::data(header, &data)
    }

    /// From now on it may be on its queue. An ECB's put has its place at once; one on a
    /// connection gets it later.
    pub fn offer(&mut self, id: Id, connection: Option<u64>) {
        let queue = self.draft_of(id).queue;
        self.queues[queue].live.insert(id);
        let doubt = self.queues[queue].purging.map(|_| NEVER);
        self.change(id, "is offered", |message, now| {
            (message.offered, message.connection, message.doubt) = (now, connection, doubt);
            message.placed = if connection.is_some() { NEVER } else { now };
        });
    }

    pub fn confirm(&mut self, id: Id) {
        let now_ms = self.simulator.wall_ms();
        let this_life = self.message(id).offered > self.last_outage;
        self.change(id, "is confirmed", |message, now| {
            (message.arrived, message.placed) = (true, message.placed.min(now));
            if let Some(ms) = message.draft.time_to_live_ms.filter(|_| this_life) {
                message.latest_expiry_ms = message.latest_expiry_ms.min(now_ms + ms);
            }
        });
    }

    pub fn refuse(&mut self, id: Id) {
        assert!(!self.message(id).arrived, "phantom: {id:?} was delivered, and then refused");
        self.end(id, Fate::Refused);
    }
}
