//! A put: which queue the message is for, whether it may go there, and its place in a unit of work.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::condition;
use highbar_queues::{Body, PutOptions, Reason, Staged, Unit};

use super::limits::REQUEST_BYTES_MAX;
use super::outlet::Target;
use super::{NumberedUnit, Outlet, Refusal, Session, TransactionId, numbered, receiver};
use crate::message::arrival::{self, Arrival, Number, Source};
use crate::message::{FRONT_BYTES_MAX, Front, Header, Scanner, copy, group, routing};
use crate::registry::OpenQueue;
use crate::security::{Authority, ObjectType};
use crate::services::transmission::Tag;

/// What a put is committed with.
#[derive(Clone, Copy)]
pub enum Syncpoint {
    None,
    Transaction(TransactionId),
    /// Of a sender channel.
    Batch(Tag),
}

/// What has come so far of a message that comes in several parts.
#[derive(Default)]
pub struct Parts {
    scanner: Scanner,
    staged: Staged,
    /// Known once the message's properties have arrived.
    arrival: Option<Arrival>,
    /// What has arrived until then, or all of a message that is not for a queue.
    bytes: Vec<u8>,
    /// Its first sections as they are stored, if its queue has a STREAMQ.
    front: Option<Vec<u8>>,
    held: Option<Box<NumberedUnit>>,
}

/// With what to store in place of the bytes that it was read from.
type Known<'a> = (Arrival, Cow<'a, [u8]>);

impl Parts {
    /// What it holds outside MQM.
    pub fn buffer_bytes(&self) -> usize {
        size_of::<Self>()
            + self.scanner.allocated_bytes()
            + self.bytes.capacity()
            + self.front.as_ref().map_or(0, Vec::capacity)
    }

    /// All that [`Session::gather`] was given.
    pub fn request(&mut self) -> Result<&[u8], Refusal> {
        self.scanner.finish().map(|_| &self.bytes[..]).map_err(Refusal::malformed_message)
    }
}

impl Session {
    #[inline]
    pub fn check_message(&mut self, message: &[u8]) -> Result<Header, Refusal> {
        self.scanner.check(message).map_err(Refusal::malformed_message)
    }

    /// A message that is numbered or copied waits in `held` while its commit is `Pending`.
    #[inline]
    pub fn put(
        &mut self,
        outlet: &mut Outlet,
        message: &[u8],
        syncpoint: Syncpoint,
        held: &mut Option<Box<NumberedUnit>>,
    ) -> Poll<Result<(), Refusal>> {
        let header = self.check_message(message)?;
        let (arrival, stored) = ready!(self.examine(message, true, outlet))?.unwrap_or_default();
        let put = (&arrival.put_options(header, &self.scanner), Body::Bytes(&stored));
        let front = outlet.current().queue.is_streamed().then(|| copy::front_of(&stored, true));
        self.store(outlet.current(), (put, front), arrival.number, syncpoint, held)
    }

    /// Takes the next part of a message for a queue.
    pub fn stage(
        &mut self,
        outlet: &mut Outlet,
        parts: &mut Parts,
        part: &[u8],
        more: bool,
    ) -> Poll<Result<(), Refusal>> {
        let held_bytes = parts.bytes.len();
        let (arrival, stored) = match parts.arrival {
            Some(arrival) => (arrival, Cow::Borrowed(part)),
            None => {
                if held_bytes > 0 {
                    parts.bytes.extend_from_slice(part);
                }
                let start = if held_bytes > 0 { &parts.bytes } else { part };
                let Poll::Ready(known) = self.examine(start, !more, outlet)? else {
                    parts.bytes.truncate(held_bytes);
                    return Poll::Pending;
                };
                let Some(known) = known else {
                    parts.bytes.truncate(held_bytes);
                    return Poll::Ready(self.keep(parts, part));
                };
                known
            }
        };
        if parts.arrival.is_none() && outlet.current().queue.is_streamed() {
            parts.front = Some(copy::front_of(&stored, !more).into());
        }
        let staged = self.system.qmgr.stage(&mut parts.staged, &stored, &self.waker);
        // If it must wait, the same part is offered again.
        parts.bytes.truncate(held_bytes);
        ready!(staged)?;
        (parts.arrival, parts.bytes) = (Some(arrival), Vec::new());
        Poll::Ready(parts.scanner.feed(part).map_err(Refusal::malformed_message))
    }

    /// Once the last part has been staged.
    pub fn put_parts(
        &mut self,
        outlet: &Outlet,
        parts: &mut Parts,
        syncpoint: Syncpoint,
    ) -> Poll<Result<(), Refusal>> {
        let header = parts.scanner.finish().map_err(Refusal::malformed_message)?;
        let arrival = parts.arrival.unwrap_or_default();
        let put = (&arrival.put_options(header, &parts.scanner), Body::Staged(&mut parts.staged));
        self.store(
            outlet.current(),
            (put, parts.front.as_deref()),
            arrival.number,
            syncpoint,
            &mut parts.held,
        )
    }

    /// Takes the next part of a message that is not for a queue.
    pub fn gather(&mut self, parts: &mut Parts, part: &[u8]) -> Result<(), Refusal> {
        if parts.bytes.len() + part.len() > REQUEST_BYTES_MAX {
            let cause =
                format_args!("a command or request may take at most {REQUEST_BYTES_MAX} bytes");
            return Err(Refusal::new(condition::MESSAGE_SIZE_EXCEEDED, cause));
        }
        self.keep(parts, part)
    }

    fn keep(&mut self, parts: &mut Parts, part: &[u8]) -> Result<(), Refusal> {
        self.charge_buffer(part.len())?;
        parts.bytes.extend_from_slice(part);
        parts.scanner.feed(part).map_err(Refusal::malformed_message)
    }

    pub fn charge_buffer(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.shares.buffer_bytes.room().max(self.shares.batch_bytes() / 4) {
            return Err(Refusal::over_limit("connections have used up their buffers: try again"));
        }
        self.shares.buffer_bytes.add(bytes);
        Ok(())
    }

    /// Chooses the queue, and judges the message by its start. `None` if that takes more of it.
    #[inline]
    fn examine<'a>(
        &mut self,
        start: &'a [u8],
        is_whole: bool,
        outlet: &mut Outlet,
    ) -> Poll<Result<Option<Known<'a>>, Refusal>> {
        let malformed = Refusal::malformed_message;
        let Some(front) = Front::of(start, is_whole).map_err(malformed)? else {
            return wait_for_more(start, "before its application properties");
        };
        let (mut source, mut number) = (Source::Application, None);
        let Target { queue, series } = if let Outlet::Relay { is_channel: true, .. } = outlet {
            let route = receiver::route(&front, self)?;
            source = Source::Channel { goes_further: route.goes_further };
            ready!(outlet.choose_by_name(&route.queue, self))?
        } else {
            ready!(outlet.choose(&front, self))?
        };
        if series.is_some() {
            number = match arrival::number(&front, start, is_whole).map_err(malformed)? {
                None => {
                    return wait_for_more(start, "before its body, if a property holds its number");
                }
                Some(Number::Missing) => return Poll::Ready(Err(numbered::number_missing())),
                known => known,
            };
        }
        let (is_channel, ecbs) = (source != Source::Application, &self.system.ecbs);
        if is_channel && queue.destination().is_some() && !routing::is_dead(&front) {
            receiver::check_hops(&front)?;
        }
        // Any client can say that it is a channel.
        self.check_user(&front, queue)?;
        // A channel's message has been confirmed already, perhaps by a release that had no limit.
        if !is_channel && !group::is_allowed(&front) {
            let most = group::ID_BYTES_MAX;
            let cause = format_args!("a group-id must be a string of at most {most} bytes");
            return Poll::Ready(Err(Refusal::new(condition::INVALID_FIELD, cause)));
        }
        let due = arrival::due_time(&front, source, ecbs).map_err(not_a_time)?;
        let mut known = Arrival::of((&front, start), (source, number), queue, ecbs);
        known.0.due = due;
        Poll::Ready(Ok(Some(known)))
    }

    /// Consumers take `user-id` for proof of who sent a message.
    #[inline]
    fn check_user(&self, front: &Front<'_>, queue: &OpenQueue) -> Result<(), Refusal> {
        let Some(claimed) = front.user_id.filter(|id| !id.is_empty()) else { return Ok(()) };
        let Self { caller, applicant, system, .. } = self;
        let mut own = [&caller.user].into_iter().chain(&applicant.logged_in_as);
        if own.any(|name| name.as_bytes() == claimed) || system.security.is_administrator(caller) {
            return Ok(());
        }
        let held = |name: &str| system.security.authority(caller, ObjectType::Queue, name);
        let names = system.qmgr.guarded_names(queue.name());
        // An address that no longer leads anywhere needs the authority itself.
        let names = if names.is_empty() { [queue.name().into()].into() } else { names };
        let mut names = names.iter().filter(|name| !held(name).contains(Authority::SETALL));
        let allowed = names.try_for_each(|name| {
            system.security.check(caller, ObjectType::Queue, name, Authority::SETID)
        });
        let refusal = |denial| Refusal { lacks_setid: true, ..Refusal::from(denial) };
        allowed.map_err(|denial| refusal(denial).and("the message's user-id is another user's"))
    }

    #[inline]
    fn store(
        &mut self,
        Target { queue, series }: &Target,
        ((options, body), front): ((&PutOptions, Body<'_>), Option<&[u8]>),
        number: Option<u64>,
        syncpoint: Syncpoint,
        held: &mut Option<Box<NumberedUnit>>,
    ) -> Poll<Result<(), Refusal>> {
        let bytes = body.len();
        if bytes > options.envelope_bytes as usize + self.message_bytes_max as usize {
            return Poll::Ready(Err(Reason::MessageTooBigForChannel.into()));
        }
        let number =
            series.as_ref().zip(number).filter(|_| !matches!(syncpoint, Syncpoint::Batch(_)));
        if let Some(number) = number
            && self.is_duplicate(queue, number)?
        {
            return Poll::Ready(Ok(()));
        }
        let Self { system, shares, waker, now, .. } = self;
        let put_in = |unit: &mut Unit, body| {
            let copy =
                front.and_then(|it| copy::for_stream(&system.qmgr, queue, it, system.ecbs.wall()));
            let put = system.qmgr.put_with_copy(unit, queue, options, (body, copy.as_ref()), waker);
            put.map_ok(|()| queue.count_put(bytes, *now))
        };
        let ticket = match (syncpoint, number) {
            (Syncpoint::None, None) if front.is_none() && held.is_none() => {
                let options = PutOptions { after: Some(self.ticket), ..*options };
                let ticket = ready!(system.qmgr.put(queue, &options, body, waker))?;
                queue.count_put(bytes, *now);
                Some(ticket)
            }
            (Syncpoint::None, _) => {
                let work = held.get_or_insert_default();
                if work.unit.is_empty() {
                    ready!(work.add(&system.qmgr, number, |unit| put_in(unit, body)))?;
                }
                let NumberedUnit { unit, claims } = &mut **work;
                Some(ready!(shares.duplicates.commit(&system.qmgr, unit, claims, waker))?)
            }
            (Syncpoint::Transaction(id), _) => {
                ready!(
                    self.transactions
                        .work(id)?
                        .add(&system.qmgr, number, |unit| put_in(unit, body))
                )?;
                None
            }
            (Syncpoint::Batch(tag), _) => {
                let receiver = self.receiver.as_mut().expect("it lasts as long as its outlet");
                let ticket = ready!(receiver.add(tag, |unit| put_in(unit, body), (system, waker)))?;
                ticket.inspect(|_| self.conn.count_commit())
            }
        };
        self.draw(ticket.unwrap_or_default());
        Poll::Ready(Ok(()))
    }
}

fn not_a_time(key: &str) -> Refusal {
    let cause = format_args!("{key} must be whole milliseconds, and end before the year 10000");
    Refusal::new(condition::INVALID_FIELD, cause)
}

fn wait_for_more<T>(start: &[u8], part: &str) -> Poll<Result<Option<T>, Refusal>> {
    let cause = format_args!("a message may have at most {FRONT_BYTES_MAX} bytes {part}");
    let may_grow = start.len() < FRONT_BYTES_MAX;
    Poll::Ready(if may_grow { Ok(None) } else { Err(Refusal::over_limit(cause)) })
}
