//! What the peer may be told only once the recovery log has caught up.
//!
//! Replies go out in order, and each waits for every ticket that the session has drawn before
//! it. So no frame ever implies that something is safe before it is.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_amqp::{
    Accepted, Close, Declared, DeliveryState, Detach, Disposition, End, Error, Modified, Outcome,
    Reader, Rejected, Released, Role, TransactionalState, Value, extension,
};
use highbar_broker::session::{Refusal, TransactionId};
use highbar_queues::{Qmgr, Reason, Ticket};

use super::output::Output;

/// An empty queue keeps room for this many.
const IDLE_CAPACITY: usize = 4;
/// Of a description and an `info` together, so that any frame with an error fits the smallest size.
const ERROR_BYTES_MAX: usize = 384;

#[derive(Clone, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Rejected(Option<Box<Refusal>>),
    Released,
    Modified,
    Declared(TransactionId),
}

/// A disposition for a range of deliveries.
pub struct Settlement {
    pub channel: u16,
    pub role: Role,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub verdict: Verdict,
    pub transaction: Option<TransactionId>,
}

pub enum Ending {
    Link { channel: u16, handle: u32, closed: bool },
    LinkGroup { channel: u16 },
    Connection,
}

enum Reply {
    Settlement(Settlement),
    Ending(Ending, Option<Box<Refusal>>),
}

#[derive(Default)]
pub struct Replies {
    queue: VecDeque<(Ticket, Reply)>,
    endings: usize,
    /// The first delivery of a sender channel's open batch.
    pub batch_start: Option<u32>,
}

impl Replies {
    /// `after` is the session's latest ticket, here and below.
    pub fn settle(&mut self, after: Ticket, settlement: Settlement) {
        // Joining a range that has an earlier ticket would hold that range back.
        if let Some((ticket, Reply::Settlement(earlier))) = self.queue.back_mut()
            && *ticket == after
            && earlier.absorb(&settlement)
        {
            return;
        }
        self.queue.push_back((after, Reply::Settlement(settlement)));
    }

    pub fn end(&mut self, after: Ticket, ending: Ending, refusal: Option<Refusal>) {
        self.endings += 1;
        self.queue.push_back((after, Reply::Ending(ending, refusal.map(Box::new))));
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// While this holds no input is taken, so a handle or channel cannot be used again early.
    pub fn has_ending(&self) -> bool {
        self.endings > 0
    }

    /// Writes the replies that are due, until the output holds `answer_bytes_max` of answers.
    /// An error means that the volume has failed, and that the rest are in doubt.
    pub fn write_due(
        &mut self,
        qmgr: &Qmgr,
        output: &mut Output,
        answer_bytes_max: usize,
        waker: &Waker,
    ) -> Result<(), Reason> {
        let (mut range, mut outcome) = (None::<Settlement>, Ok(()));
        while output.answer_bytes() < answer_bytes_max
            && let Some((ticket, _)) = self.queue.front()
            && let Poll::Ready(flushed) = qmgr.poll_ticket(*ticket, waker)
        {
            outcome = flushed;
            let Some((_, reply)) = self.queue.pop_front_if(|_| outcome.is_ok()) else { break };
            if let (Some(range), Reply::Settlement(next)) = (&mut range, &reply)
                && range.absorb(next)
            {
                continue;
            }
            range.take().inspect(|range| range.write(output));
            match reply {
                Reply::Settlement(next) => range = Some(next),
                Reply::Ending(ending, refusal) => {
                    self.endings -= 1;
                    ending.write(refusal.as_deref(), output);
                }
            }
        }
        range.inspect(|range| range.write(output));
        if self.queue.is_empty() {
            self.queue.shrink_to(IDLE_CAPACITY);
        }
        outcome
    }
}

impl Settlement {
    fn absorb(&mut self, next: &Self) -> bool {
        let kind = |it: &Self| (it.channel, it.role, it.settled, it.transaction);
        let follows = self.last.checked_add(1) == Some(next.first) && next.first <= next.last;
        let joins = follows && kind(self) == kind(next) && self.verdict == next.verdict;
        if joins {
            self.last = next.last;
        }
        joins
    }

    fn write(&self, output: &mut Output) {
        let mut info = Vec::new();
        let state = match &self.verdict {
            Verdict::Declared(id) => DeliveryState::Declared(Declared { txn_id: id.bytes() }),
            Verdict::Accepted => self.state(Outcome::Accepted(Accepted {})),
            Verdict::Released => self.state(Outcome::Released(Released {})),
            Verdict::Modified => self.state(Outcome::Modified(Modified::default())),
            Verdict::Rejected(refusal) => {
                let error = refusal.as_deref().map(|it| error_of(it, &mut info));
                self.state(Outcome::Rejected(Rejected { error }))
            }
        };
        let disposition = Disposition {
            role: self.role,
            first: self.first,
            last: Some(self.last),
            settled: self.settled,
            state: Some(state),
            batchable: false,
        };
        output.frame(self.channel, &disposition);
    }

    fn state<'a>(&'a self, outcome: Outcome<'a>) -> DeliveryState<'a> {
        self.transaction.as_ref().map_or(outcome.into(), |id| {
            let state = TransactionalState { txn_id: id.bytes(), outcome: Some(outcome) };
            DeliveryState::Transactional(state)
        })
    }
}

impl Ending {
    fn write(&self, refusal: Option<&Refusal>, output: &mut Output) {
        let mut info = Vec::new();
        let error = refusal.map(|it| error_of(it, &mut info));
        match *self {
            Self::Link { channel, handle, closed } => {
                output.frame(channel, &Detach { handle, closed, error });
            }
            Self::LinkGroup { channel } => output.frame(channel, &End { error }),
            Self::Connection => output.frame(0, &Close { error }),
        }
    }
}

/// `info` is where its map is encoded.
fn error_of<'a>(refusal: &'a Refusal, info: &'a mut Vec<u8>) -> Error<'a> {
    let Refusal { condition, description, reason, lacks_setid, message_tag } = refusal;
    *info = extension::map(&[
        ("delivery-tag", message_tag.as_deref().map(Value::Binary)),
        (extension::REASON, reason.map(Value::Uint)),
        (extension::LACKS_SETID, lacks_setid.then_some(Value::Boolean(true))),
    ]);
    let description = &description[..description.floor_char_boundary(ERROR_BYTES_MAX - info.len())];
    Error { info: Reader::new(info).read().ok(), ..Error::new(condition, description) }
}
