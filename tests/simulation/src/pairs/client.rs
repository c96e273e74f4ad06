//! The one client of a spell. It does not wait for one commit before it asks for the next.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

use highbar_kernel::ecb::{Duration, WaitList, WallTime, wait_for};
use highbar_kernel::message::group;
use highbar_kernel::qmgr::{
    self, Definition, GroupTag, Handle, Kind, Lease, OpenOptions, PutOptions, Qmgr, Reason, Ticket,
    Unit, Value, attribute,
};
use highbar_kernel::system::System;
use highbar_sim::{MILLISECOND_NS, Random, Simulator};

use super::Layout;
use super::contents::{
    self, Change, Contents, Message, QUEUES, SPELL, STREAMED, TIMED_QUEUES, VERSION,
};
use super::history::{History, StateId};
use crate::{Body, Tally};

/// Six of these are more than the log holds.
const FLOOD_MESSAGE_BYTES: u64 = 200 << 10;
const FLOOD_MESSAGES: usize = 6;
const BACKLOG_MESSAGE_BYTES: u64 = 40 << 10;
const BACKLOG_MESSAGES: usize = 24;
/// After a refusal, the next spell starts no sooner.
const REST_NS: u64 = 20 * MILLISECOND_NS;
/// A message's group is its ID modulo this.
const GROUPS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// This many steps of any kind.
    Work(u64),
    /// This many persistent messages, to the first queue.
    Put(u64),
    /// Up to this many, from the first queue.
    Get(u64),
    /// Passes more than the log holds through the third queue.
    Flood,
    /// Leaves many runs on the first queue, which make a deep index in a miniature volume.
    Backlog,
    Checkpoint,
}

#[derive(Clone, Copy)]
enum Step {
    Put,
    Get,
    BackOut,
    Unit,
    PutTimed,
    GetTimed,
    ShareGroups,
    AwaitTickets,
    Pause,
    Checkpoint,
    Alter,
    Clear,
    Delete,
}

const STEPS: &[(Step, u64)] = &[
    (Step::Put, 30),
    (Step::Get, 18),
    (Step::BackOut, 2),
    (Step::Unit, 10),
    (Step::PutTimed, 10),
    (Step::GetTimed, 6),
    (Step::ShareGroups, 3),
    (Step::AwaitTickets, 15),
    (Step::Pause, 15),
    (Step::Checkpoint, 3),
    (Step::Alter, 3),
    (Step::Clear, 1),
    (Step::Delete, 1),
];

/// What all the clients of a seed share.
pub struct Books {
    pub layout: Layout,
    pub history: RefCell<History>,
    pub tally: RefCell<Tally>,
    last_number: Cell<u32>,
    /// For each message of [`TIMED_QUEUES`], when it may first be got from each.
    times: RefCell<BTreeMap<u32, [WallTime; 2]>>,
}

impl Books {
    pub fn new(layout: Layout) -> Rc<Self> {
        let (tally, last_number, times) = Default::default();
        Rc::new(Self { layout, history: History::new().into(), tally, last_number, times })
    }

    pub fn count(&self, what: &'static str) {
        self.tally.borrow_mut().add(what, 1);
    }

    fn new_number(&self) -> u32 {
        self.last_number.update(|number| number + 1);
        self.last_number.get()
    }
}

/// Where one machine's clients take their orders. One that is begun ends with its spell.
#[derive(Default)]
pub struct Inbox {
    orders: RefCell<VecDeque<Order>>,
    client: WaitList,
    /// While the client waits for an order, the state that it has had confirmed.
    pub resting_at: Cell<Option<StateId>>,
}

impl Inbox {
    pub fn order(&self, order: Order) {
        self.orders.borrow_mut().push_back(order);
        self.resting_at.set(None);
        self.client.wake_all();
    }

    pub fn cancel_orders(&self) {
        self.orders.borrow_mut().clear();
    }
}

type Unconfirmed = Rc<RefCell<VecDeque<(Ticket, StateId)>>>;

pub struct Client {
    books: Rc<Books>,
    machine: usize,
    simulator: Rc<Simulator>,
    system: System,
    qmgr: Qmgr,
    random: Random,
    state: StateId,
    has_signed: bool,
    last_ticket: Ticket,
    unconfirmed: Unconfirmed,
}

impl Client {
    pub fn new(
        books: Rc<Books>,
        machine: usize,
        simulator: Rc<Simulator>,
        system: System,
        random: Random,
    ) -> Self {
        let (qmgr, (state, has_signed, last_ticket, unconfirmed)) =
            (system.qmgr.clone(), Default::default());
        Self {
            books,
            machine,
            simulator,
            system,
            qmgr,
            random,
            state,
            has_signed,
            last_ticket,
            unconfirmed,
        }
    }

    /// Tells the history of each ticket at the first moment that a client could learn of it.
    pub async fn run(self, inbox: Rc<Inbox>) {
        let (books, system, simulator, unconfirmed) = (
            self.books.clone(),
            self.system.clone(),
            self.simulator.clone(),
            self.unconfirmed.clone(),
        );
        let confirm = |waker: &Waker| {
            let is_done = |(ticket, _): &mut (Ticket, StateId)| {
                system.qmgr.poll_ticket(*ticket, waker) == Poll::Ready(Ok(()))
            };
            while let Some((_, state)) = unconfirmed.borrow_mut().pop_front_if(is_done) {
                simulator.trace(format_args!("model: {state:?} is confirmed"));
                books.history.borrow_mut().claim(state);
                books.count("commits confirmed");
            }
        };
        let mut spell = pin!(self.serve(&inbox));
        poll_fn(|context| {
            let progress = spell.as_mut().poll(context);
            confirm(context.waker());
            if progress.is_ready() { progress } else { system.poll_stopping(context.waker()) }
        })
        .await;
        inbox.resting_at.set(None);
    }

    async fn serve(mut self, inbox: &Inbox) {
        let Err(reason) = self.take_orders(inbox).await;
        self.simulator.trace(format_args!("client: {reason}"));
        let is_damage = reason == Reason::ObjectDamaged && !self.simulator.harms().is_empty();
        let is_end = matches!(reason, Reason::Standby | Reason::Quiescing | Reason::VolumeFailed);
        assert!(is_damage || is_end, "refusal: {reason}");
        _ = self.await_tickets().await;
        self.system.ecbs.sleep_for(Duration::from_nanos(REST_NS)).await;
    }

    async fn take_orders(&mut self, inbox: &Inbox) -> Result<std::convert::Infallible, Reason> {
        let found = Contents::browse(&self.qmgr).await?;
        (_, self.state) = self.books.history.borrow().identify(&found, self.machine);
        self.simulator.trace(format_args!("model: a spell starts at {:?}", self.state));
        self.books.count("spells");
        if self.qmgr.delayed_on(TIMED_QUEUES[0]) > 0 {
            self.books.count("spells that found messages delayed");
        }
        loop {
            if inbox.orders.borrow().is_empty() {
                self.await_tickets().await?;
            }
            let next_order = || {
                let order = inbox.orders.borrow_mut().pop_front();
                inbox.resting_at.set(order.is_none().then_some(self.state));
                order
            };
            let order = inbox.client.until(next_order).await;
            self.obey(order).await?;
        }
    }

    async fn obey(&mut self, order: Order) -> Result<(), Reason> {
        if !std::mem::replace(&mut self.has_signed, true) {
            self.define(SPELL).await?;
        }
        let count = match order {
            Order::Work(count) | Order::Put(count) | Order::Get(count) => count,
            Order::Flood => return self.flood().await,
            Order::Backlog => return self.backlog().await,
            Order::Checkpoint => return self.qmgr.checkpoint().await,
        };
        for _ in 0..count {
            let (queue, step) = match order {
                Order::Put(_) => (0, Step::Put),
                Order::Get(_) => (0, Step::Get),
                _ => (self.random.index(SPELL), self.random.weighted(STEPS)),
            };
            self.take(queue, step, matches!(order, Order::Work(_))).await?;
        }
        Ok(())
    }

    async fn take(&mut self, queue: usize, step: Step, may_fleet: bool) -> Result<(), Reason> {
        self.ensure(queue).await?;
        let (qmgr, name) = (self.qmgr.clone(), QUEUES[queue]);
        match step {
            Step::Put => {
                let length = self.length();
                self.put(queue, length, may_fleet, None).await?;
            }
            Step::Get => self.get(queue).await?,
            Step::BackOut => {
                self.lease(queue).await?.into_iter().for_each(|it| qmgr.back_out(it.0))
            }
            Step::Unit => self.unit(queue).await?,
            Step::PutTimed => self.put_timed().await?,
            Step::GetTimed => self.get_timed().await?,
            Step::ShareGroups => self.share_groups(queue).await?,
            Step::AwaitTickets => self.await_tickets().await?,
            Step::Pause => {
                let pause_ns = self.random.skewed(10_000..=self.books.layout.detection_ns() / 2);
                self.system.ecbs.sleep_for(Duration::from_nanos(pause_ns)).await;
            }
            Step::Checkpoint => qmgr.checkpoint().await?,
            Step::Alter => self.define(queue).await?,
            Step::Clear => self.command(queue, Change::Clear, qmgr.clear(name)).await?,
            Step::Delete => self.command(queue, Change::Delete, qmgr.delete(name, true)).await?,
        }
        Ok(())
    }

    fn length(&mut self) -> u64 {
        let most = self.random.weighted(&[(200, 10), (3000, 10), (30_000, 1)]);
        self.random.within(Body::NAMED_BYTES_MIN as u64..=most)
    }

    fn offer(&mut self, changes: &[(usize, Change)]) {
        self.state = self.books.history.borrow_mut().offer(self.machine, self.state, changes);
        self.simulator.trace(format_args!("model: {:?} is {changes:?}", self.state));
    }

    fn expect(&mut self, ticket: Ticket, changes: &[(usize, Change)]) {
        self.last_ticket = ticket;
        if !changes.is_empty() {
            self.offer(changes);
            self.unconfirmed.borrow_mut().push_back((ticket, self.state));
        }
    }

    async fn await_tickets(&self) -> Result<(), Reason> {
        self.qmgr.wait_for_ticket(self.last_ticket).await
    }

    async fn command(
        &mut self,
        queue: usize,
        change: Change,
        command: impl Future<Output = Result<(), Reason>>,
    ) -> Result<(), Reason> {
        self.offer(&[(queue, change)]);
        command.await?;
        self.unconfirmed.borrow_mut().push_back((self.last_ticket, self.state));
        Ok(())
    }

    async fn ensure(&mut self, queue: usize) -> Result<(), Reason> {
        let is_defined = self.books.history.borrow().contents(self.state).0[queue].is_some();
        if is_defined { Ok(()) } else { self.define(queue).await }
    }

    async fn define(&mut self, queue: usize) -> Result<(), Reason> {
        let (qmgr, version) = (self.qmgr.clone(), self.books.new_number());
        let is_64_bit = !self.random.percent(self.books.layout.below_bar_percent);
        let mut definition = Definition::new(Kind::LocalQueue, QUEUES[queue]);
        definition.attributes.insert(VERSION, Value::Number(version.into()));
        definition.attributes.insert(attribute::BIT64, Value::Number(is_64_bit.into()));
        if queue == STREAMED[0] {
            definition =
                definition.with(attribute::STREAMQ, Value::Text(QUEUES[STREAMED[1]].into()));
            definition = definition.with(attribute::STRMQOS, Value::Number(1));
        }
        self.command(queue, Change::Define { version }, qmgr.define(definition)).await
    }

    /// In a unit of work, it returns the changes that the commit will make.
    async fn put(
        &mut self,
        queue: usize,
        length: u64,
        may_fleet: bool,
        unit: Option<&mut Unit>,
    ) -> Result<Vec<(usize, Change)>, Reason> {
        if queue == STREAMED[0] {
            self.ensure(STREAMED[1]).await?;
        }
        let (id, priority) = (self.books.new_number(), self.random.pick(&[4, 4, 4, 7]));
        let is_fleeting = may_fleet && self.random.percent(self.books.layout.fleeting_percent);
        let expires = is_fleeting && self.random.percent(50);
        let options = PutOptions {
            persistent: Some(expires || !is_fleeting),
            priority: Some(if may_fleet { priority } else { 4 }),
            time_to_live: expires.then(|| Duration::from_millis(self.random.skewed(1..=2000))),
            group: GroupTag::of(&[(id % GROUPS) as u8], false),
            ..PutOptions::default()
        };
        let message =
            Message { id, priority: options.priority.unwrap_or(0), length: length as u32 };
        let mut changes = Vec::from_iter((!is_fleeting).then_some((queue, Change::Put(message))));
        let bytes = Body { id, length: length as usize }.bytes();
        let body = || qmgr::Body::Bytes(&bytes);
        let (qmgr, handle) = (&self.qmgr, self.qmgr.open(QUEUES[queue], OpenOptions::OUTPUT)?);
        let copy = qmgr.stream_copy(&handle, |_| (Vec::new(), 0));
        // A copy does not expire.
        if copy.is_some() && options.persistent == Some(true) {
            changes.push((STREAMED[1], Change::Put(message)));
            self.books.count("stream copies");
        }
        let put_in = async |unit: &mut Unit| {
            let copy = copy.as_ref();
            wait_for(|it| qmgr.put_with_copy(unit, &handle, &options, (body(), copy), it)).await
        };
        let ticket = match unit {
            Some(unit) => return put_in(unit).await.map(|()| changes),
            None if copy.is_some() => {
                let mut unit = Unit::default();
                put_in(&mut unit).await?;
                wait_for(|waker| qmgr.commit(&mut unit, waker)).await?
            }
            None => wait_for(|waker| qmgr.put(&handle, &options, body(), waker)).await?,
        };
        self.expect(ticket, &changes);
        Ok(Vec::new())
    }

    async fn open_timed(&self, index: usize, options: OpenOptions) -> Result<Handle, Reason> {
        let [later, expired] = TIMED_QUEUES.map(|name| Definition::new(Kind::LocalQueue, name));
        let later = later.with(attribute::EXPIRYQ, Value::Text(expired.name.clone()));
        for definition in [expired, later] {
            if self.qmgr.queue_status(&definition.name).is_none() {
                self.qmgr.define(definition).await?;
            }
        }
        self.qmgr.open(TIMED_QUEUES[index], options)
    }

    async fn put_timed(&mut self) -> Result<(), Reason> {
        let handle = self.open_timed(0, OpenOptions::OUTPUT).await?;
        let (id, length, now) = (self.books.new_number(), self.length(), self.system.ecbs.wall());
        let [delay, life] = [70, 40].map(|percent| {
            let time = Duration::from_millis(self.random.skewed(10..=10_000));
            self.random.percent(percent).then_some(time)
        });
        let (due, expiry) = (now + delay.unwrap_or_default(), life.map(|life| now + life));
        self.books.times.borrow_mut().insert(id, [due, expiry.unwrap_or(WallTime::NEVER)]);
        let options = PutOptions {
            persistent: Some(true),
            due: Some(due),
            time_to_live: life,
            ..PutOptions::default()
        };
        let bytes = Body { id, length: length as usize }.bytes();
        let put =
            wait_for(|waker| self.qmgr.put(&handle, &options, qmgr::Body::Bytes(&bytes), waker));
        let ticket = put.await?;
        self.expect(ticket, &[(0, Change::PutTimed { length: length as u32 })]);
        Ok(())
    }

    async fn get_timed(&mut self) -> Result<(), Reason> {
        let index = self.random.index(TIMED_QUEUES.len());
        let handle = self.open_timed(index, OpenOptions::INPUT).await?;
        let Some(lease) = contents::next(&self.qmgr, &handle).await? else { return Ok(()) };
        let Message { id, length, .. } = contents::read_any(&self.qmgr, &lease).await?;
        let is_early = self.system.ecbs.wall() < self.books.times.borrow()[&id][index];
        assert!(!is_early, "early: message {id} comes from {} too soon", TIMED_QUEUES[index]);
        self.books.count(["delayed messages got", "expired messages got"][index]);
        let ticket = self.qmgr.remove(lease);
        self.expect(ticket, &[(0, Change::RemoveTimed { length })]);
        Ok(())
    }

    /// Each of several consumers takes one message, which must be the first of a group of its own.
    async fn share_groups(&mut self, queue: usize) -> Result<(), Reason> {
        self.await_tickets().await?;
        let ids = self.books.history.borrow().contents(self.state).ids(queue);
        let (mut consumers, mut groups) = (Vec::new(), Vec::new());
        for _ in 0..=GROUPS {
            let mut handle = self.qmgr.open(QUEUES[queue], OpenOptions::INPUT)?;
            self.qmgr.enrol(&mut handle, 0, group::read);
            let Some(lease) = contents::next(&self.qmgr, &handle).await? else { break };
            if let Some(Message { id, .. }) = contents::read(&self.qmgr, &lease).await? {
                let first = ids.iter().find(|it| *it % GROUPS == id % GROUPS);
                assert!(!groups.contains(&(id % GROUPS)), "group: that of {id} has two consumers");
                assert!(first == Some(&id), "group: message {id} comes before {first:?}");
                groups.push(id % GROUPS);
            }
            consumers.push((handle, lease));
        }
        if groups.len() > 1 {
            self.books.count("groups shared out");
        }
        Ok(())
    }

    /// The next message, and the change that its removal would be.
    async fn lease(
        &mut self,
        queue: usize,
    ) -> Result<Option<(Lease, Option<(usize, Change)>)>, Reason> {
        let handle = self.qmgr.open(QUEUES[queue], OpenOptions::INPUT)?;
        let Some(lease) = contents::next(&self.qmgr, &handle).await? else { return Ok(None) };
        let message = contents::read(&self.qmgr, &lease).await?;
        if let Some(Message { id, .. }) = message {
            let ids = self.books.history.borrow().contents(self.state).ids(queue);
            assert!(ids.contains(&id), "duplicate: message {id} is got, though it is gone");
        }
        Ok(Some((lease, message.map(|Message { id, .. }| (queue, Change::Remove { id })))))
    }

    async fn get(&mut self, queue: usize) -> Result<(), Reason> {
        if let Some((lease, change)) = self.lease(queue).await? {
            let ticket = self.qmgr.remove(lease);
            self.expect(ticket, change.as_slice());
        }
        Ok(())
    }

    async fn unit(&mut self, from: usize) -> Result<(), Reason> {
        let to = self.random.index(SPELL);
        self.ensure(to).await?;
        let (mut unit, mut changes) = (Unit::default(), Vec::new());
        for _ in 0..self.random.within(1..=3) {
            if let Some((lease, change)) = self.lease(from).await? {
                unit.add_get(lease)?;
                changes.extend(change);
            }
            let length = self.length();
            changes.extend(self.put(to, length, true, Some(&mut unit)).await?);
        }
        if self.random.percent(85) {
            let ticket = wait_for(|waker| self.qmgr.commit(&mut unit, waker)).await?;
            self.expect(ticket, &changes);
            self.books.count("units committed");
        }
        Ok(())
    }

    async fn backlog(&mut self) -> Result<(), Reason> {
        self.ensure(0).await?;
        for _ in 0..BACKLOG_MESSAGES {
            self.put(0, BACKLOG_MESSAGE_BYTES, false, None).await?;
            self.qmgr.checkpoint().await?;
        }
        Ok(())
    }

    /// Most of the messages are removed unread, which keeps the seed cheap.
    async fn flood(&mut self) -> Result<(), Reason> {
        let (qmgr, queue) = (self.qmgr.clone(), SPELL - 1);
        self.ensure(queue).await?;
        for _ in 0..FLOOD_MESSAGES {
            self.put(queue, FLOOD_MESSAGE_BYTES, false, None).await?;
        }
        self.books.count("floods");
        if self.random.percent(90) {
            self.command(queue, Change::Clear, qmgr.clear(QUEUES[queue])).await?;
        }
        Ok(())
    }
}
