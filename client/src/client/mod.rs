//! Queues, puts, gets and units of work, over a connection that can be replaced.

mod put;
mod reconnect;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::protocol::{LinkId, NewSearch};
use crate::{Access, Connection, DeliveryId, Error, Opening, Options, Search, Settlement, message};
use put::Series;

/// A client whose calls each wait for their result, and which replaces a lost connection if
/// [`Options::reconnect_for`] is set. It then tries every address in turn, and:
///
/// | What | After the reconnection |
/// |---|---|
/// | Open queues | Are open again. A temporary one is made again under its name, empty |
/// | A unit of work | Is rolled back. Calls inside it fail with [`Error::RolledBack`] until [`Self::commit`], which fails so too, or [`Self::back_out`] |
/// | A commit with no reply | Fails with [`Error::InDoubt`] |
/// | A put with no reply | Is sent again, and the server drops it if it has it already. If another queue manager answers, it fails with [`Error::InDoubt`] |
/// | A get that was waiting | Goes on waiting |
/// | A message got but not settled | Is back on its queue; settling it fails with [`Error::RolledBack`] |
/// | An accept with no reply | Fails with [`Error::InDoubt`]: the message may come again |
/// | A browse | Starts again at the head of the queue |
/// | A command with no reply | Fails with [`Error::InDoubt`] |
///
/// A call waits for as long as the server shows signs of life, as a busy one slows its producers.
pub struct Client {
    options: Options,
    connection: Connection,
    /// Why there will be no more connections.
    broken: Option<Error>,
    reconnections: u64,
    connected_at: Instant,
    /// When a connection was first lost, if none has worked since.
    outage_began: Option<Instant>,
    unit_is_lost: bool,
    queues: BTreeMap<Queue, Opened>,
    queues_opened: u64,
    series: Series,
}

/// A queue that a [`Client`] has open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue(u64);

/// Whether a put or an accept waits for [`Client::commit`]. The first that does begins the unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Inside,
    Outside,
}

/// Unless it was browsed, it is locked until it is accepted or settled.
#[derive(Debug)]
pub struct Received {
    /// Every section, as it was sent. See [`crate::message`].
    pub message: Vec<u8>,
    /// The delivery, and which connection it came by.
    lock: Option<(DeliveryId, u64)>,
}

impl Received {
    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }
}

struct Opened {
    /// As it was asked for.
    opening: Opening,
    name: String,
    link: Option<LinkId>,
    /// It is a temporary queue that went with a lost connection.
    must_be_made: bool,
    /// Whether the server looks for duplicates among its puts.
    is_numbered: bool,
    /// The last get's own selector, which the link still has.
    selector: String,
}

impl Client {
    /// Tries each address once.
    pub fn connect(mut options: Options) -> Result<Self, Error> {
        let connection = reconnect::connect(&options)?;
        if options.keeps_queue_manager {
            options.queue_manager = Some(connection.queue_manager());
        }
        Ok(Self {
            connection,
            options,
            broken: None,
            reconnections: 0,
            connected_at: Instant::now(),
            outage_began: None,
            unit_is_lost: false,
            queues: BTreeMap::new(),
            queues_opened: 0,
            series: Series::new(),
        })
    }

    /// The name of the queue manager that it is connected to.
    pub fn queue_manager(&self) -> String {
        self.connection.queue_manager()
    }

    /// Whether there is another address to go to: one of its own, or one that the server gave.
    pub fn has_other_address(&self) -> bool {
        self.options.urls.len() > 1 || !self.connection.failover_urls().is_empty()
    }

    /// Sets [`Options::reconnect_for`]. Only queues that are opened afterwards number their puts.
    pub fn reconnect_for(&mut self, limit: Duration) {
        self.options.reconnect_for = Some(limit);
    }

    /// The longest message, all sections counted, that the server takes on this queue.
    pub fn message_bytes_max(&self, queue: Queue) -> Option<u64> {
        self.connection.message_bytes_max(self.queues.get(&queue)?.link?)
    }

    /// How many times the connection has been replaced.
    pub fn reconnections(&self) -> u64 {
        self.reconnections
    }

    /// Why every call now fails, if the connection is lost for good.
    pub fn broken(&self) -> Option<&Error> {
        self.broken.as_ref()
    }

    pub fn open(&mut self, queue: &str, access: Access) -> Result<Queue, Error> {
        self.open_with(Opening::new(queue, access))
    }

    pub fn open_with(&mut self, opening: Opening) -> Result<Queue, Error> {
        if opening.access == Access::Put && !opening.selector.is_empty() {
            return Err(Error::Usage("a selector is for gets, not for puts"));
        }
        let mut opened = Opened {
            name: opening.queue.clone(),
            must_be_made: false,
            opening,
            link: None,
            is_numbered: false,
            selector: String::new(),
        };
        let opening = opened.opening.clone();
        self.persist(|this| this.attach_as(&mut opened, opening.clone()))?;
        self.queues_opened += 1;
        self.queues.insert(Queue(self.queues_opened), opened);
        Ok(Queue(self.queues_opened))
    }

    /// For a model, the name of the queue that was made from it.
    pub fn name(&self, queue: Queue) -> Option<&str> {
        self.queues.get(&queue).map(|opened| &*opened.name)
    }

    /// Its messages that are not settled go back.
    pub fn close_queue(&mut self, queue: Queue) -> Result<(), Error> {
        let Some(link) = self.queues.remove(&queue).ok_or(CLOSED)?.link else { return Ok(()) };
        match self.attempt(|this| this.connection.close_link(link)) {
            Err(Error::Refused(_)) | Ok(_) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The next message, or `None` if there is none within the wait.
    pub fn get(&mut self, queue: Queue, search: Search<'_>) -> Result<Option<Received>, Error> {
        self.find(queue, search, false)
    }

    /// The message that was last browsed, or `None` if it has gone or the connection was replaced.
    pub fn browse_again(&mut self, queue: Queue) -> Result<Option<Received>, Error> {
        if self.queues.get(&queue).ok_or(CLOSED)?.opening.access != Access::Browse {
            return Err(Error::Usage("the queue is not open for browsing"));
        }
        self.find(queue, Search::default(), true)
    }

    fn find(
        &mut self,
        queue: Queue,
        search: Search<'_>,
        repeats: bool,
    ) -> Result<Option<Received>, Error> {
        let started = Instant::now();
        self.persist(|this| {
            let link = this.link(queue)?;
            let opened = this.queues.get_mut(&queue).ok_or(CLOSED)?;
            let selector = (opened.selector != search.selector).then(|| {
                match (&*opened.opening.selector, search.selector) {
                    (only, "") | ("", only) => only.into(),
                    (standing, added) => format!("({standing}) AND ({added})"),
                }
            });
            let new =
                NewSearch { selector: selector.as_deref(), rewinds: search.from_start, repeats };
            let wait = search.wait.saturating_sub(started.elapsed());
            let delivery = this.connection.take_one(link, new, wait);
            // A link that outlasts a refusal has the new selector too.
            if matches!(delivery, Ok(_) | Err(Error::Refused(_))) {
                search.selector.clone_into(&mut opened.selector);
            }
            let Some(delivery) = delivery? else { return Ok(None) };
            let mut lock = Some((delivery.id, this.reconnections));
            if opened.opening.access == Access::Browse {
                this.connection.settle_in(Unit::Outside, delivery.id, Settlement::Accept, false)?;
                lock = None;
            }
            Ok(Some(Received { message: delivery.message, lock }))
        })
    }

    /// Removes a message from its queue. Outside a unit of work, a persistent one is gone for good
    /// when this returns.
    pub fn accept(&mut self, received: &Received, unit: Unit) -> Result<(), Error> {
        self.conclude(received, Settlement::Accept, unit)
    }

    /// Any outcome, at once.
    pub fn settle(&mut self, received: &Received, settlement: Settlement) -> Result<(), Error> {
        self.conclude(received, settlement, Unit::Outside)
    }

    fn conclude(
        &mut self,
        received: &Received,
        settlement: Settlement,
        unit: Unit,
    ) -> Result<(), Error> {
        let Some((id, connection)) = received.lock else {
            let unlocked =
                Error::Usage("a message that was only browsed cannot be taken or failed");
            return if settlement == Settlement::Release { Ok(()) } else { Err(unlocked) };
        };
        let removes = matches!(settlement, Settlement::Accept | Settlement::Reject);
        let is_current = connection == self.reconnections
            && self.attempt(|this| this.connection.catch_up())?.is_some();
        if is_current && unit == Unit::Inside && self.unit_is_lost {
            self.settle(received, Settlement::Release)?;
        }
        self.unit_is_lost |= !is_current && unit == Unit::Inside;
        self.check(unit)?;
        if !is_current {
            return if removes { Err(Error::RolledBack) } else { Ok(()) };
        }
        let is_final = removes && unit == Unit::Outside;
        let confirmed = is_final && message::header(&received.message).is_ok_and(|it| it.durable);
        let settle = |this: &mut Self| this.connection.settle_in(unit, id, settlement, confirmed);
        if is_final {
            return self.once("the removal of the message", settle);
        }
        match self.attempt(settle) {
            Ok(None) => self.unit_is_lost |= unit == Unit::Inside,
            // No unit could begin, and nobody else can give the message back.
            Err(error @ Error::Refused(_)) => {
                return self.settle(received, Settlement::Release).and(Err(error));
            }
            other => _ = other?,
        }
        self.check(unit)
    }

    /// After [`Error::Refused`] or [`Error::RolledBack`], nothing of the unit has happened.
    pub fn commit(&mut self) -> Result<(), Error> {
        if self.connection.is_in_unit() {
            self.attempt(|this| this.connection.catch_up())?;
        }
        let usable = self.check(Unit::Inside);
        self.unit_is_lost = false;
        usable?;
        match self.connection.is_in_unit() {
            true => self.once("the commit", |this| this.connection.commit()),
            false => Ok(()),
        }
    }

    pub fn back_out(&mut self) -> Result<(), Error> {
        self.attempt(|this| match this.connection.is_in_unit() {
            true => this.connection.back_out(),
            false => Ok(()),
        })?;
        self.unit_is_lost = false;
        Ok(())
    }

    /// Fails if a call in `unit` cannot succeed.
    pub fn check(&self, unit: Unit) -> Result<(), Error> {
        match &self.broken {
            Some(error) => Err(error.clone()),
            None if unit == Unit::Inside && self.unit_is_lost => Err(Error::RolledBack),
            None => Ok(()),
        }
    }

    /// Runs one MQSC or ZMQSC command, and returns the reply, which is JSON.
    pub fn command(&mut self, command: &str) -> Result<String, Error> {
        self.persist(|this| this.connection.catch_up())?;
        self.once("the command", |this| this.connection.command(command))
    }

    /// As [`Self::command`], for one that may be repeated if its reply is lost.
    pub fn query(&mut self, command: &str) -> Result<String, Error> {
        self.persist(|this| this.connection.command(command))
    }

    /// An open unit of work is backed out.
    pub fn close(self) -> Result<(), Error> {
        self.broken.map_or_else(|| self.connection.close(), Err)
    }
}

const CLOSED: Error = Error::Usage("the queue is not open");
