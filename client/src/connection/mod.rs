//! The blocking client.

mod steps;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use highbar_amqp::client::{Access, Opening};
use highbar_amqp::extension::ADMIN_ADDRESS;
use highbar_amqp::{Encode, Properties, Section, Sections, Value};

use crate::protocol::{Event, LinkId, Protocol, Settings, TransactionId};
use crate::stream::Stream;
use crate::wire::KeptWire;
use crate::{Delivery, DeliveryId, Error, Options, Outcome, Refusal, Settlement, Url};

/// How long any one answer from the server may take.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// Sends are gathered until there is this much to write, or until a call must wait.
const BATCH_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender(LinkId);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receiver(LinkId);

/// How long a new connection may take.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub dial: Duration,
    pub answer: Duration,
}

/// What has been heard about a link and not yet handed to the application.
#[derive(Default)]
struct Inbox {
    attached: bool,
    detached: Option<Option<Refusal>>,
    drained: bool,
    in_flight: usize,
    outcomes: VecDeque<(DeliveryId, Outcome)>,
    messages: VecDeque<Delivery>,
}

/// Dropping a connection cuts it. Only [`Connection::close`] makes sure of settlements.
pub struct Connection {
    url: Url,
    wire: KeptWire,
    timeout: Duration,
    opened: bool,
    ended: Option<Error>,
    inboxes: BTreeMap<LinkId, Inbox>,
    coordinator: Option<LinkId>,
    transaction: Option<TransactionId>,
    admin: Option<(Sender, Receiver)>,
    commands_sent: u64,
}

impl Connection {
    /// For `amqps`, it trusts the system's authorities. [`Self::connect`] offers more.
    pub fn open(url: &Url) -> Result<Self, Error> {
        Self::connect(&Options::new(vec![url.clone()]))
    }

    /// Takes only the scheme, host and port from `url`.
    pub fn open_with(url: &Url, settings: Settings, timeout: Duration) -> Result<Self, Error> {
        let patience = Patience { dial: timeout, answer: timeout };
        Self::start(url, &Options { timeout, ..Options::new(Vec::new()) }, settings, patience)
    }

    pub(crate) fn start(
        url: &Url,
        options: &Options,
        settings: Settings,
        patience: Patience,
    ) -> Result<Self, Error> {
        let mut connection = Self {
            url: url.clone(),
            wire: KeptWire::new(Stream::connect(url, options, patience.dial)?, settings)?,
            timeout: patience.answer,
            opened: false,
            ended: None,
            inboxes: BTreeMap::new(),
            coordinator: None,
            transaction: None,
            admin: None,
            commands_sent: 0,
        };
        connection.wait("the server to answer", None, |this| this.opened.then_some(()))?;
        connection.timeout = options.timeout;
        Ok(connection)
    }

    /// The server's container ID, which for Highbar is the queue manager's name.
    pub fn queue_manager(&self) -> String {
        self.wire.lock().protocol.peer.container_id.clone()
    }

    /// What the server calls its software, if it says.
    pub fn product(&self) -> String {
        self.wire.lock().protocol.peer.product.clone()
    }

    /// The address that answered.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Whether it is to an HA standby or a DR secondary. See [`Options::accepts_standby`].
    pub fn is_standby(&self) -> bool {
        self.wire.lock().protocol.peer.is_standby
    }

    /// Where the server says to go if it fails, with this connection's scheme and credentials.
    pub fn failover_urls(&self) -> Vec<Url> {
        let (wire, Url { credentials, uses_tls, .. }) = (self.wire.lock(), &self.url);
        let url = |(host, port): &(String, u16)| {
            let url = Url::of(host, Some(*port), *uses_tls).ok()?;
            Some(Url { credentials: credentials.clone(), ..url })
        };
        wire.protocol.peer.failover_servers.iter().filter_map(url).collect()
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    pub fn sender(&mut self, queue: &str) -> Result<Sender, Error> {
        self.attach(|protocol| protocol.attach_sender(queue)).map(Sender)
    }

    pub fn receiver(&mut self, queue: &str) -> Result<Receiver, Error> {
        self.attach(|protocol| protocol.attach_receiver(queue)).map(Receiver)
    }

    /// A receiver that leaves the messages on the queue. Accept them all the same.
    pub fn browser(&mut self, queue: &str) -> Result<Receiver, Error> {
        self.selecting(queue, true, "")
    }

    /// A receiver or browser of the messages that pass a JMS selector.
    pub fn selecting(
        &mut self,
        queue: &str,
        browses: bool,
        selector: &str,
    ) -> Result<Receiver, Error> {
        let access = if browses { Access::Browse } else { Access::Get };
        let opening = Opening { selector: selector.into(), ..Opening::new(queue, access) };
        self.attach(|protocol| protocol.attach_queue(&opening)).map(Receiver)
    }

    /// Sends without waiting for the outcome; waits only for credit. Collect outcomes with
    /// [`Self::outcome`].
    pub fn send(&mut self, Sender(link): Sender, message: &[u8]) -> Result<DeliveryId, Error> {
        let transaction = self.transaction.clone();
        self.transfer(link, |protocol| protocol.send(link, message, transaction.as_ref()))
    }

    /// Waits for the next outcome. `None` if every message sent has been reported.
    pub fn outcome(&mut self, sender: Sender) -> Result<Option<(DeliveryId, Outcome)>, Error> {
        let Sender(link) = sender;
        if self.inbox(link).in_flight == 0 {
            return Ok(None);
        }
        let outcome =
            self.wait("an outcome", Some(link), |this| this.inbox(link).outcomes.pop_front())?;
        self.inbox(link).in_flight -= 1;
        Ok(Some(outcome))
    }

    /// Sends one message and waits until it is accepted.
    pub fn put(&mut self, sender: Sender, message: &[u8]) -> Result<(), Error> {
        let delivery = self.send(sender, message)?;
        self.outcome_of(sender.0, delivery)?.into_result()
    }

    /// Sets how many more messages may arrive for [`Self::receive`].
    pub fn grant(&mut self, Receiver(link): Receiver, credit: u32) {
        self.wire.lock().protocol.grant(link, credit, false);
    }

    pub fn credit(&self, Receiver(link): Receiver) -> u32 {
        self.wire.lock().protocol.credit(link)
    }

    /// The next message under the credit granted, or `None` if none comes within `wait`.
    pub fn receive(
        &mut self,
        Receiver(link): Receiver,
        wait: Duration,
    ) -> Result<Option<Delivery>, Error> {
        self.wait_for(wait, Some(link), |this| this.inbox(link).messages.pop_front())
    }

    /// Returns the messages that have already arrived and up to `count` more, and leaves no
    /// credit. It returns fewer only if the queue has no more.
    pub fn fetch(&mut self, receiver: Receiver, count: u32) -> Result<Vec<Delivery>, Error> {
        let after = self.timeout;
        self.begin_fetch(receiver, count)?;
        self.end_fetch(receiver, after)?.ok_or(Error::TimedOut { waiting_for: "a drain", after })
    }

    /// The first half of [`Self::fetch`], for a caller that has other things to do meanwhile.
    pub fn begin_fetch(&mut self, Receiver(link): Receiver, count: u32) -> Result<(), Error> {
        self.inbox(link).drained = false;
        if count == 0 {
            return Err(Error::Usage("a fetch must be for at least one message"));
        }
        self.wire.lock().protocol.grant(link, count, true);
        Ok(())
    }

    /// `None` if the fetch has not ended within `wait`. It goes on, and may be waited for again.
    pub fn end_fetch(
        &mut self,
        Receiver(link): Receiver,
        wait: Duration,
    ) -> Result<Option<Vec<Delivery>>, Error> {
        self.wait_for(wait, Some(link), |this| {
            let inbox = this.inbox(link);
            inbox.drained.then(|| inbox.messages.drain(..).collect())
        })
    }

    pub fn accept(&mut self, delivery: DeliveryId) {
        self.settle(delivery, Settlement::Accept);
    }

    pub fn settle(&mut self, delivery: DeliveryId, settlement: Settlement) {
        self.wire.lock().protocol.settle(delivery, settlement, self.transaction.as_ref());
    }

    /// Writes out the sends and settlements that have been gathered.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.wait("the server to read", None, |this| this.wire.lock().write().then_some(()))
    }

    /// Starts a unit of work, which takes in every send and settlement until it ends.
    pub fn begin(&mut self) -> Result<(), Error> {
        if self.transaction.is_some() {
            return Err(Error::Usage("a unit of work has already begun"));
        }
        let link = match self.coordinator.filter(|link| self.is_attached(*link)) {
            Some(link) => link,
            None => self.attach(Protocol::attach_coordinator)?,
        };
        self.coordinator = Some(link);
        let delivery = self.transfer(link, |protocol| protocol.declare(link))?;
        match self.outcome_of(link, delivery)? {
            Outcome::Declared(transaction) => self.transaction = Some(transaction),
            Outcome::Rejected(refusal) => return Err(Error::Refused(refusal)),
            _ => return Err(Error::Protocol("it did not answer a declare".into())),
        }
        Ok(())
    }

    /// After [`Error::Refused`] the unit is backed out. After any other error it is in doubt.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.discharge(false)
    }

    pub fn back_out(&mut self) -> Result<(), Error> {
        self.discharge(true)
    }

    fn discharge(&mut self, fail: bool) -> Result<(), Error> {
        let unit = self.coordinator.zip(self.transaction.take());
        let (link, transaction) = unit.ok_or(Error::Usage("no unit of work has begun"))?;
        let delivery =
            self.transfer(link, |protocol| protocol.discharge(link, &transaction, fail))?;
        self.outcome_of(link, delivery)?.into_result()
    }

    /// Runs one MQSC or ZMQSC command, and returns the queue manager's reply, which is JSON.
    pub fn command(&mut self, command: &str) -> Result<String, Error> {
        let (Sender(sender), Receiver(receiver)) = self.admin_links()?;
        self.commands_sent += 1;
        let message_id = Value::Ulong(self.commands_sent);
        let mut request = Properties { message_id, ..Properties::default() }.to_bytes();
        Section::encode_value(&command, &mut request);
        self.grant(Receiver(receiver), 1);
        let delivery = self.transfer(sender, |protocol| protocol.send(sender, &request, None))?;
        self.outcome_of(sender, delivery)?.into_result()?;
        loop {
            let next = |this: &mut Self| this.inbox(receiver).messages.pop_front();
            let reply = self.wait("the command's reply", Some(receiver), next)?;
            self.wire.lock().protocol.settle(reply.id, Settlement::Accept, None);
            let sections = Sections::new(&reply.message);
            if sections.clone().properties()?.correlation_id == message_id {
                return Ok(sections.value::<&str>()?.into());
            }
            // That was the reply to a command that timed out.
            self.grant(Receiver(receiver), 1);
        }
    }

    fn admin_links(&mut self) -> Result<(Sender, Receiver), Error> {
        if let Some(links) = self.admin {
            return Ok(links);
        }
        let receiver = self.receiver(ADMIN_ADDRESS)?;
        let sender = self.sender(ADMIN_ADDRESS)?;
        Ok(*self.admin.insert((sender, receiver)))
    }

    pub fn close_sender(&mut self, Sender(link): Sender) -> Result<(), Error> {
        self.detach(link)
    }

    /// Returns once the messages accepted on it are gone for good. The rest go back.
    pub fn close_receiver(&mut self, Receiver(link): Receiver) -> Result<(), Error> {
        self.detach(link)
    }

    /// Returns once the server has acted on everything sent. An open unit of work is backed out.
    pub fn close(mut self) -> Result<(), Error> {
        self.wire.lock().protocol.close();
        match self.wait("the server to close", None, |_| None::<()>) {
            Err(Error::Closed(None)) => Ok(()),
            other => other,
        }
    }

    fn attach(
        &mut self,
        attach: impl FnOnce(&mut Protocol) -> Result<LinkId, Error>,
    ) -> Result<LinkId, Error> {
        self.ended.clone().map_or(Ok(()), Err)?;
        let link = attach(&mut self.wire.lock().protocol)?;
        self.inboxes.insert(link, Inbox::default());
        let attached =
            self.wait("a link", Some(link), |this| this.inbox(link).attached.then_some(link));
        attached.inspect_err(|_| drop(self.inboxes.remove(&link)))
    }

    fn detach(&mut self, link: LinkId) -> Result<(), Error> {
        self.wire.lock().protocol.detach(link);
        let refusal = self.wait("a detach", None, |this| this.inbox(link).detached.clone())?;
        self.inbox(link).messages = VecDeque::new();
        if self.inbox(link).in_flight == 0 {
            self.inboxes.remove(&link);
        }
        refusal.map_or(Ok(()), |refusal| Err(Error::Refused(refusal)))
    }

    fn transfer(
        &mut self,
        link: LinkId,
        send: impl FnOnce(&mut Protocol) -> Result<DeliveryId, Error>,
    ) -> Result<DeliveryId, Error> {
        self.ended.clone().map_or(Ok(()), Err)?;
        if self.wire.lock().protocol.output_bytes() >= BATCH_BYTES {
            self.flush()?;
        }
        self.wait("credit", Some(link), |this| {
            this.wire.lock().protocol.can_send(link).then_some(())
        })?;
        let delivery = send(&mut self.wire.lock().protocol)?;
        self.inbox(link).in_flight += 1;
        Ok(delivery)
    }

    pub(crate) fn outcome_of(
        &mut self,
        link: LinkId,
        delivery: DeliveryId,
    ) -> Result<Outcome, Error> {
        self.wait("an outcome", Some(link), |this| {
            let inbox = this.inbox(link);
            let index = inbox.outcomes.iter().rposition(|(id, _)| *id == delivery)?;
            inbox.in_flight -= 1;
            inbox.outcomes.remove(index).map(|(_, outcome)| outcome)
        })
    }

    /// A link that has none was closed.
    fn inbox(&mut self, link: LinkId) -> &mut Inbox {
        let closed = || Inbox { detached: Some(None), ..Inbox::default() };
        self.inboxes.entry(link).or_insert_with(closed)
    }

    fn wait<T>(
        &mut self,
        waiting_for: &'static str,
        link: Option<LinkId>,
        ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, Error> {
        let after = self.timeout;
        self.wait_for(after, link, ready)?.ok_or(Error::TimedOut { waiting_for, after })
    }

    /// Exchanges bytes, at least once if need be, until `ready` gives something, `limit` passes,
    /// or `link` or the connection ends.
    fn wait_for<T>(
        &mut self,
        limit: Duration,
        link: Option<LinkId>,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let mut started: Option<Instant> = None;
        loop {
            if let Some(result) = ready(self) {
                return Ok(Some(result));
            }
            if let Some(refusal) = link.and_then(|link| self.inbox(link).detached.clone()) {
                return Err(refusal.map_or(Error::Usage("the link is closed"), Error::Refused));
            }
            self.ended.clone().map_or(Ok(()), Err)?;
            let left = started.map_or(Some(limit), |started| limit.checked_sub(started.elapsed()));
            let Some(left) = left else { return Ok(None) };
            started.get_or_insert_with(Instant::now);
            self.exchange(left);
        }
    }

    /// Returns whether anything came.
    fn exchange(&mut self, wait: Duration) -> bool {
        let mut wire = self.wire.lock();
        let heard = wire.exchange(wait).unwrap_or_else(|error| {
            self.ended = Some(error);
            false
        });
        while let Some(event) = wire.protocol.next_event() {
            let inboxes = &mut self.inboxes;
            match event {
                Event::Opened => self.opened = true,
                Event::Attached(link) => inboxes.entry(link).or_default().attached = true,
                Event::Drained(link) => inboxes.entry(link).or_default().drained = true,
                Event::Detached { link, refusal } => {
                    inboxes.entry(link).or_default().detached = Some(refusal);
                }
                Event::Outcome { link, delivery, outcome } => {
                    inboxes.entry(link).or_default().outcomes.push_back((delivery, outcome));
                }
                Event::Message { link, delivery } => {
                    inboxes.entry(link).or_default().messages.push_back(delivery);
                }
                Event::Closed(refusal) => {
                    wire.write();
                    self.ended = Some(Error::Closed(refusal));
                }
            }
        }
        heard
    }
}
