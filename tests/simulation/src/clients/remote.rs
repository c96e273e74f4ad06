//! A client that speaks AMQP over the simulated network, one connection after another.

use std::collections::BTreeMap;
use std::rc::Rc;

use highbar_client::protocol::{Event, LinkId, TransactionId};
use highbar_client::{Access, Delivery, DeliveryId, Error, Opening, Outcome, Settlement};
use highbar_sim::{MILLISECOND_NS, Random, SECOND_NS};

use super::Taker::{Anyone, Consumer, Producer};
use super::wire::{Broken, Wire, pause};
use super::{Doing, Role, Row, habits};
use crate::model::{Browse, Getter, Id, UnitId, UnitOfWork, Wanted, label};
use crate::plan::CORRELATIONS;
use crate::world::World;

/// A message that is cleared or found damaged on its way is aborted, and uses credit unseen.
const ABORTS_MAX: u32 = 100;

#[derive(Clone, Copy)]
enum Step {
    Put,
    Get,
    Settle,
    Browse,
    Begin,
    Commit,
    BackOut,
    AwaitOutcomes,
    Pause,
    Stall,
    Close,
    Vanish,
}

const STEPS: &[Row<Step>] = &[
    ("AMQP put", 30, Producer, Step::Put),
    ("AMQP get", 20, Consumer, Step::Get),
    ("AMQP settle", 20, Consumer, Step::Settle),
    ("AMQP browse", 1, Anyone, Step::Browse),
    ("AMQP declare", 5, Anyone, Step::Begin),
    ("AMQP commit", 10, Anyone, Step::Commit),
    ("AMQP roll back", 2, Anyone, Step::BackOut),
    ("AMQP await outcomes", 9, Anyone, Step::AwaitOutcomes),
    ("AMQP pause", 4, Anyone, Step::Pause),
    ("AMQP stall", 1, Anyone, Step::Stall),
    ("AMQP close", 4, Anyone, Step::Close),
    ("AMQP vanish", 2, Anyone, Step::Vanish),
];

/// What the outcome of a delivery of ours will mean.
enum Awaited {
    Put(Id),
    /// Only the outcome of its commit counts.
    PutInUnit,
    Declare,
    Commit(UnitId, UnitOfWork),
    BackOut(UnitOfWork),
}

/// A receiver or a browser, and its latest grant of credit.
struct Receiver {
    link: LinkId,
    getter: Getter,
    browse: Option<Browse>,
    received: u32,
    drained: bool,
}

/// One connection.
struct Visit<'a> {
    world: &'a World,
    random: &'a mut Random,
    wire: Wire,
    id: u64,
    senders: BTreeMap<usize, LinkId>,
    coordinator: Option<LinkId>,
    /// At most one that is not a browser.
    receivers: Vec<Receiver>,
    unit: Option<(TransactionId, UnitOfWork)>,
    awaited: BTreeMap<DeliveryId, Awaited>,
    held: Vec<(DeliveryId, Id)>,
    /// Only a clean close confirms these.
    accepted: Vec<Id>,
    is_open: bool,
}

pub(super) async fn run(
    world: Rc<World>,
    doing: Doing,
    role: Role,
    steps: u64,
    mut random: Random,
) {
    let (habits, mut steps) = (habits(STEPS, role, &mut random), 0..steps);
    while !steps.is_empty()
        && let Some(wire) = Wire::connect(&world, &mut random)
    {
        let mut visit = Visit::new(&world, &mut random, wire);
        let talk = async {
            steps.next();
            visit.until(|visit| visit.is_open).await?;
            for _ in steps.by_ref() {
                let (name, step) = visit.random.weighted(&habits);
                doing.set(Some(name));
                visit.take(step).await?;
            }
            visit.take(Step::Close).await
        };
        _ = talk.await;
        doing.set(Some("AMQP hang up"));
        visit.end().await;
    }
    doing.set(None);
}

impl<'a> Visit<'a> {
    fn new(world: &'a World, random: &'a mut Random, wire: Wire) -> Self {
        Self {
            id: world.model().tick(),
            world,
            random,
            wire,
            senders: BTreeMap::new(),
            coordinator: None,
            receivers: Vec::new(),
            unit: None,
            awaited: BTreeMap::new(),
            held: Vec::new(),
            accepted: Vec::new(),
            is_open: false,
        }
    }

    async fn take(&mut self, step: Step) -> Result<(), Broken> {
        let queue = self.random.index(self.world.plan.queues.len());
        let later_ns = self.world.simulator.now_ns() + self.random.skewed(50_000..=8 * SECOND_NS);
        match step {
            Step::Put => self.put_some(queue).await?,
            Step::Get => self.get_some(queue).await?,
            Step::Settle => self.settle_some(),
            Step::Browse => self.browse(queue).await?,
            Step::Begin => self.declare().await?,
            Step::Commit => self.discharge(false).await?,
            Step::BackOut => self.discharge(true).await?,
            Step::AwaitOutcomes => self.until(|visit| visit.awaited.is_empty()).await?,
            Step::Pause => self.until_or_at(later_ns, |_| false).await?,
            Step::Stall => pause(&self.world.simulator, later_ns).await,
            Step::Close => {
                self.wire.protocol.close();
                self.until(|_| false).await?;
            }
            Step::Vanish => return Err(Broken),
        }
        Ok(())
    }

    async fn until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), Broken> {
        self.until_or_at(u64::MAX, done).await
    }

    async fn until_or_at(
        &mut self,
        end_ns: u64,
        done: impl Fn(&Self) -> bool,
    ) -> Result<(), Broken> {
        loop {
            let exchanged = self.wire.exchange();
            while let Some(event) = self.wire.protocol.next_event() {
                self.hear(event)?;
            }
            exchanged?;
            if done(self) || self.world.simulator.now_ns() >= end_ns {
                return Ok(());
            }
            self.wire.next_turn(end_ns).await;
        }
    }

    fn hear(&mut self, event: Event) -> Result<(), Broken> {
        let is_receiver = |link| self.receivers.iter().position(|it| it.link == link);
        match event {
            Event::Opened => self.is_open = true,
            Event::Attached(_) | Event::Detached { refusal: None, .. } => {}
            Event::Outcome { delivery, outcome, .. } => self.hear_outcome(delivery, outcome),
            Event::Message { link, delivery } => {
                if let Some(index) = is_receiver(link) {
                    self.hear_message(index, &delivery);
                }
            }
            Event::Drained(link) => is_receiver(link).into_iter().for_each(|index| {
                self.receivers[index].drained = true;
            }),
            Event::Closed(None) => {
                self.accepted.drain(..).for_each(|id| self.world.model().confirm_removal(id));
                self.world.count("connections closed cleanly");
                return Err(Broken);
            }
            Event::Detached { refusal: Some(refusal), .. } | Event::Closed(Some(refusal)) => {
                self.wire.judge(&refusal);
                return Err(Broken);
            }
        }
        Ok(())
    }

    fn hear_outcome(&mut self, delivery: DeliveryId, outcome: Outcome) {
        if let Outcome::Rejected(refusal) = &outcome {
            self.wire.judge(refusal);
        }
        let model = &mut self.world.model();
        match (self.awaited.remove(&delivery).expect("protocol: a second outcome"), outcome) {
            (Awaited::Put(id), Outcome::Accepted) => model.confirm(id),
            (Awaited::Put(id), Outcome::Rejected(_)) => model.refuse(id),
            (Awaited::PutInUnit, Outcome::Accepted | Outcome::Rejected(_)) => {}
            (Awaited::Declare, Outcome::Declared(id)) => {
                self.unit = Some((id, UnitOfWork::default()))
            }
            (Awaited::Commit(unit, work), Outcome::Accepted) => {
                self.world.count("units committed over AMQP");
                model.confirm_unit(unit, &work);
            }
            (Awaited::Commit(unit, work), Outcome::Rejected(_)) => model.refuse_unit(unit, &work),
            (Awaited::BackOut(work), Outcome::Accepted) => model.back_out_unit(&work),
            (_, outcome) => panic!("protocol: {outcome:?} is no answer to what was sent"),
        }
    }

    fn hear_message(&mut self, index: usize, delivery: &Delivery) {
        let (receiver, model) = (&mut self.receivers[index], &mut self.world.model());
        receiver.received += 1;
        let Some(id) = model.identify(receiver.getter.queue, &delivery.message, None) else {
            if receiver.browse.is_none() {
                self.wire.protocol.settle(delivery.id, Settlement::Accept, None);
            }
            return;
        };
        match &mut receiver.browse {
            Some(browse) => model.browse(browse, receiver.getter, Some(id)),
            None => {
                model.deliver(receiver.getter, id, false);
                self.world.count("messages got over AMQP");
                self.held.push((delivery.id, id));
            }
        }
    }

    async fn put_some(&mut self, queue: usize) -> Result<(), Broken> {
        let name = &self.world.plan.queues[queue].name;
        let attach = || self.wire.protocol.attach_sender(name).expect("the connection is open");
        let link = *self.senders.entry(queue).or_insert_with(attach);
        for _ in 0..self.random.skewed(1..=60) {
            self.until(|visit| visit.wire.protocol.can_send(link)).await?;
            let Some(id) = self.world.draft(queue, self.random) else { break };
            let (model, transaction) =
                (&mut self.world.model(), self.unit.as_ref().map(|it| &it.0));
            let delivery = match self.wire.protocol.send(link, &model.bytes(id), transaction) {
                Err(Error::Refused(_)) => continue,
                sent => sent.expect("the link has credit"),
            };
            self.world.count("messages put over AMQP");
            if let Some((_, work)) = &mut self.unit {
                work.puts.push(id);
                self.awaited.insert(delivery, Awaited::PutInUnit);
            } else {
                model.offer(id, Some(self.id));
                self.awaited.insert(delivery, Awaited::Put(id));
            }
        }
        Ok(())
    }

    fn attach_receiver(&mut self, queue: usize, browses: bool) -> usize {
        let (name, model) = (&self.world.plan.queues[queue].name, &mut self.world.model());
        let (mut opening, mut getter) = (Opening::new(name, Access::Browse), Getter::new(queue));
        let browse = browses.then(|| model.begin_browse(queue));
        if !browses {
            let priority = self.world.plan.consumer_priority(self.random);
            opening = Opening::new(&format!("{name}?consumer-priority={priority}"), Access::Get);
            model.hide_getter(queue);
            (getter.hidden, getter.consumer) = (true, Some(model.attach(queue, priority)));
            if self.random.percent(15) {
                let number = self.random.below(CORRELATIONS.into()) as u8;
                opening.selector = format!("JMSCorrelationID = '{}'", label(number));
                getter.wanted = Wanted::Correlation(number);
            }
        }
        let link = self.wire.protocol.attach_queue(&opening).expect("the connection is open");
        self.receivers.push(Receiver { link, getter, browse, received: 0, drained: false });
        self.receivers.len() - 1
    }

    async fn get_some(&mut self, queue: usize) -> Result<(), Broken> {
        let attached = self.receivers.iter().position(|receiver| receiver.browse.is_none());
        let index = attached.unwrap_or_else(|| self.attach_receiver(queue, false));
        if self.use_credit(index).await? {
            self.world.model().find_nothing(self.receivers[index].getter);
        }
        Ok(())
    }

    async fn browse(&mut self, queue: usize) -> Result<(), Broken> {
        let index = self.attach_receiver(queue, true);
        let ended = self.use_credit(index).await?;
        let Receiver { link, getter, browse, .. } = self.receivers.remove(index);
        if let Some(mut browse) = browse.filter(|_| ended) {
            self.world.model().browse(&mut browse, getter, None);
        }
        self.wire.protocol.detach(link);
        Ok(())
    }

    /// Grants credit and sees it used up. Returns whether the queue surely ran out first.
    async fn use_credit(&mut self, index: usize) -> Result<bool, Broken> {
        let receiver = &mut self.receivers[index];
        (receiver.received, receiver.drained) = (0, false);
        receiver.getter.asked = self.world.model().tick();
        let (link, mut credit) = (receiver.link, self.random.skewed(1..=300) as u32);
        if self.random.percent(50) {
            self.wire.protocol.grant(link, credit, true);
        } else {
            self.wire.protocol.grant(link, credit, false);
            let end_ns =
                self.world.simulator.now_ns() + self.random.skewed(1..=500) * MILLISECOND_NS;
            self.until_or_at(end_ns, |visit| visit.receivers[index].received == credit).await?;
            credit += 1;
            self.wire.protocol.grant(link, self.wire.protocol.credit(link) + 1, true);
        }
        self.until(|visit| visit.receivers[index].drained).await?;
        let (plan, received) = (&self.world.plan, self.receivers[index].received);
        assert!(received <= credit, "protocol: more messages than credit");
        // A browser's message can also be got by someone else.
        let may_abort = plan.administered || plan.damaging || !self.receivers[index].getter.hidden;
        Ok(received + if may_abort { ABORTS_MAX } else { 0 } < credit)
    }

    fn settle_some(&mut self) {
        let accepted_percent = self.random.pick(&[100, 100, 80, 30]);
        let in_order = self.random.percent(50);
        let model = &mut self.world.model();
        for _ in 0..self.random.within(0..=self.held.len() as u64) {
            let index = if in_order { 0 } else { self.random.index(self.held.len()) };
            let (delivery, id) = self.held.remove(index);
            if !self.random.percent(accepted_percent) {
                let settlement = self.random.pick(&[Settlement::Release, Settlement::BackOut]);
                self.wire.protocol.settle(delivery, settlement, None);
                model.release(id);
            } else if let Some((transaction, work)) = &mut self.unit {
                self.wire.protocol.settle(delivery, Settlement::Accept, Some(transaction));
                work.gets.push(id);
            } else {
                self.wire.protocol.settle(delivery, Settlement::Accept, None);
                model.begin_removal(id);
                self.accepted.push(id);
            }
        }
    }

    async fn coordinator(&mut self) -> Result<LinkId, Broken> {
        let attach = || self.wire.protocol.attach_coordinator().expect("the connection is open");
        let link = *self.coordinator.get_or_insert_with(attach);
        self.until(|visit| visit.wire.protocol.can_send(link)).await.map(|()| link)
    }

    async fn declare(&mut self) -> Result<(), Broken> {
        if self.unit.is_none() {
            let link = self.coordinator().await?;
            let delivery = self.wire.protocol.declare(link).expect("the link has credit");
            self.awaited.insert(delivery, Awaited::Declare);
        }
        self.until(|visit| visit.unit.is_some()).await
    }

    async fn discharge(&mut self, fail: bool) -> Result<(), Broken> {
        let link = self.coordinator().await?;
        let Some((transaction, work)) = self.unit.take() else { return Ok(()) };
        let delivery = self.wire.protocol.discharge(link, &transaction, fail);
        let awaited = match fail {
            true => Awaited::BackOut(work),
            false => {
                Awaited::Commit(self.world.model().offer_unit(work.clone(), Some(self.id)), work)
            }
        };
        self.awaited.insert(delivery.expect("the link has credit"), awaited);
        Ok(())
    }

    /// Once the server has let the connection go, it has given back all that it was not to keep.
    async fn end(self) {
        self.wire.hang_up().await;
        let model = &mut self.world.model();
        self.held.iter().for_each(|(_, id)| model.release(*id));
        self.accepted.iter().for_each(|id| model.give_up_removal(*id));
        self.unit.iter().for_each(|(_, work)| model.back_out_unit(work));
        for awaited in self.awaited.values() {
            if let Awaited::BackOut(work) = awaited {
                model.back_out_unit(work);
            }
        }
        for Getter { queue, consumer, .. } in self.receivers.iter().map(|receiver| receiver.getter)
        {
            if let Some(consumer) = consumer {
                model.reveal_getter(queue);
                model.lose_link(queue);
                model.detach(queue, consumer);
            }
        }
    }
}
