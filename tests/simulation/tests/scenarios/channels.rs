//! Sender channels between simulated machines that lose their power and their network.

use std::collections::BTreeMap;
use std::task::Poll;

use highbar_client::amqp::{Front, Header};
use highbar_client::message;
use highbar_kernel::admin;
use highbar_kernel::channels;
use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::ipl::IplOptions;
use highbar_kernel::message::routing;
use highbar_kernel::qmgr::{self, Got, OpenOptions, PutOptions, Qmgr, Reason, Unit};
use highbar_kernel::session::LocalSession;
use highbar_kernel::system::System;
use highbar_sim::{MILLISECOND_NS, Outage, Random, Route};
use highbar_simulation::{Body, Cluster, Job, ipl_options};

const SENDER: usize = 0;
const FAR: usize = 1;
const SPARE: usize = 2;
/// The far ends have no queue C, which is addressed as a reply's is, and so makes dead letters.
const QUEUES: [&str; 3] = ["A", "B", "C"];
const SEEDS: u64 = 12;

#[derive(Clone, Copy, Debug)]
struct Event {
    body: Body,
    queue: &'static str,
    priority: u8,
    persistent: bool,
}

type Commit = Job<Result<(), Reason>>;

struct Network {
    cluster: Cluster,
    random: Random,
    persistent: bool,
    events: Vec<Event>,
    /// Each unit of work, with the IDs of its messages.
    units: Vec<(Commit, std::ops::Range<usize>)>,
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("HIGHBAR_SEEDS").map_or(SEEDS, |count| count.parse().unwrap())
}

impl Network {
    fn new(seed: u64, sender_settings: &str) -> Self {
        let mut random = Random::new(seed);
        let cluster = Cluster::new(random.fork(), 3);
        let mut network =
            Self { cluster, random, persistent: true, events: Vec::new(), units: Vec::new() };
        for (machine, extra) in [(SENDER, sender_settings), (FAR, ""), (SPARE, "")] {
            let settings = format!("QMNAME=QM{machine} MQM=2M LOG=2M {extra}");
            network.cluster.configure(machine, &settings).unwrap();
            network.revive(machine);
        }
        let batch = network.random.skewed(1..=100);
        for far in [FAR, SPARE] {
            let address = network.cluster.simulator(far).address(0, 5672).ip();
            network.script(far, "DEF QL(A);DEF QL(B.BASE);DEF QA(B) TARGET(B.BASE)");
            network.script(far, "DEF QL(DEAD);ALTER QMGR DEADQ(DEAD)");
            network.script(
                SENDER,
                &format!(
                    "DEF QL(QM{far}) USAGE(XMITQ);DEF CHL(TO{far}) CHLTYPE(SDR) XMITQ(QM{far}) \
                     CONNAME('{address}') BATCHSZ({batch}) HBINT(1);START CHL(TO{far})"
                ),
            );
        }
        for queue in &QUEUES[..2] {
            network.script(SENDER, &format!("DEF QR({queue}) RNAME({queue}) RQMNAME(QM1)"));
        }
        network
    }

    fn revive(&mut self, machine: usize) {
        if !self.cluster.is_running(machine) {
            let listen = self.cluster.simulator(machine).address(0, 5672);
            let options = IplOptions { listen, allow_anonymous_remote: true, ..ipl_options() };
            self.cluster.start(machine, options);
            self.cluster.run_until("IPL", |it| it.system(machine));
        }
    }

    #[track_caller]
    fn script(&mut self, machine: usize, commands: &str) {
        self.revive(machine);
        for command in commands.split(';').map(String::from) {
            let work = async move |system| admin::execute(&system, &command).await;
            let reply = self.cluster.perform(machine, "a command", work).unwrap();
            assert!(reply.is_ok(), "{commands}: {reply:?}");
        }
    }

    /// Starts a unit of work, once the one before has ended.
    fn produce(&mut self) {
        if self.units.last().is_some_and(|(job, _)| !job.has_ended()) {
            return;
        }
        let (first, random) = (self.events.len(), &mut self.random);
        for id in first..first + random.skewed(1..=60) as usize {
            let length = if random.percent(1) { 70_000 } else { random.skewed(4..=2000) as usize };
            let queue = random.weighted(&[("A", 60), ("B", 38), ("C", 2)]);
            let priority = random.weighted(&[(4, 6), (0, 1), (9, 1)]);
            self.events.push(Event {
                body: Body { id: id as u32, length },
                queue,
                priority,
                persistent: self.persistent,
            });
        }
        let events = self.events[first..].to_vec();
        let job =
            self.cluster.spawn(SENDER, "a unit", async move |it| put(&it.qmgr, &events).await);
        self.units.push((job, first..self.events.len()));
    }

    fn misbehave(&mut self) {
        let (machine, Self { cluster, random, .. }) = (self.random.index(2), &mut *self);
        match random.below(17) {
            0..=2 => cluster.stop(machine, Outage::PowerCut),
            3 => cluster.stop(machine, Outage::Kill),
            4 => cluster.lan.break_connections(SENDER, FAR, 100, random),
            5 => cluster.lan.set_routes(SENDER, FAR, Route::Cut),
            6 => {
                let delay_ns = random.skewed(1..=3000) * MILLISECOND_NS;
                cluster.lan.set_route(machine, 1 - machine, 0, Route::Slow { delay_ns });
            }
            7 => self.script(FAR, "ALTER QL(A) PUT(DISABLED)"),
            8 => self.script(SENDER, "STOP CHL(TO1) MODE(FORCE);START CHL(TO1)"),
            9 => cluster.run_for(2500 * MILLISECOND_NS),
            10 => self.script(FAR, "ALTER QA(B) TARGET(MISSING) FORCE"),
            _ => self.mend(),
        }
    }

    fn mend(&mut self) {
        self.cluster.lan.heal();
        self.script(FAR, "ALTER QL(A) PUT(ENABLED);ALTER QA(B) TARGET(B.BASE) FORCE");
        self.script(SENDER, "RESET CHL(TO1)");
    }

    fn churn(&mut self, rounds: usize) {
        for _ in 0..rounds {
            for _ in 0..3 {
                self.produce();
                self.cluster.run_for(self.random.skewed(50..=20_000) * 1000);
            }
            self.misbehave();
        }
    }

    /// Where each message has arrived, in the order of each queue.
    fn arrivals(&mut self) -> Vec<(usize, Event)> {
        self.mend();
        let last = self.units.last().map(|(job, _)| job);
        self.cluster.run_until("the transmission queues to empty", |it| {
            let qmgr = it.system(SENDER)?.qmgr;
            let is_empty = |name| qmgr.queue_status(name).unwrap().depth == 0;
            (last.is_none_or(Job::has_ended) && is_empty("QM1") && is_empty("QM2")).then_some(())
        });
        let mut arrivals = Vec::new();
        for machine in [FAR, SPARE] {
            for (queue, meant_for) in [("A", "A"), ("B", "B"), ("DEAD", "C")] {
                let work = async move |it: System| drain(&it.qmgr, queue).await;
                for (priority, data) in self.cluster.perform(machine, "a drain", work).unwrap() {
                    let event = self.events[Body::claimed_by(&data).unwrap().id as usize];
                    assert_eq!((event.queue, event.priority), (meant_for, priority));
                    assert!(data == event.body.bytes(), "{event:?} has changed");
                    arrivals.push((machine, event));
                }
            }
        }
        arrivals
    }

    /// How often each confirmed message is among the arrivals, and how often any other is.
    fn counts(&self, arrivals: &[(usize, Event)]) -> (Vec<usize>, Vec<usize>) {
        let mut counts = vec![0; self.events.len()];
        arrivals.iter().for_each(|(_, event)| counts[event.body.id as usize] += 1);
        let (mut confirmed, mut others) = (Vec::new(), Vec::new());
        for (job, ids) in &self.units {
            let list = if job.take() == Some(Ok(())) { &mut confirmed } else { &mut others };
            list.extend(&counts[ids.clone()]);
        }
        (confirmed, others)
    }

    fn assert_exactly_once(&self, arrivals: &[(usize, Event)], seed: u64) {
        let (confirmed, others) = self.counts(arrivals);
        assert!(confirmed.iter().all(|count| *count == 1), "seed {seed}: {confirmed:?}");
        assert!(others.iter().all(|count| *count <= 1), "seed {seed}: {others:?}");
    }

    fn resolutions(&self) -> usize {
        let console = self.cluster.simulator(SENDER).console();
        console.iter().filter(|line| line.contains("in doubt") && !line.contains(" 0 had")).count()
    }
}

async fn put(qmgr: &Qmgr, events: &[Event]) -> Result<(), Reason> {
    let mut unit = Unit::default();
    for &Event { body, queue, priority, persistent } in events {
        let to =
            qmgr.open(if queue == QUEUES[2] { "C@QM1" } else { queue }, OpenOptions::OUTPUT)?;
        let header = Header { durable: persistent, priority: Some(priority), ..Header::default() };
        let bare = message::data(header, &body.bytes());
        let front = Front::of(&bare, true).unwrap().unwrap();
        let bytes =
            routing::bound_for(&to, Default::default(), (&front, &bare), Default::default());
        let options = PutOptions {
            persistent: Some(persistent),
            priority: Some(priority),
            ..Default::default()
        };
        wait_for(|waker| qmgr.put_in(&mut unit, &to, &options, qmgr::Body::Bytes(&bytes), waker))
            .await?;
    }
    qmgr.wait_for_ticket(wait_for(|waker| qmgr.commit(&mut unit, waker)).await?).await
}

async fn drain(qmgr: &Qmgr, queue: &str) -> Vec<(u8, Vec<u8>)> {
    let (from, mut messages) = (qmgr.open(queue, OpenOptions::BROWSE).unwrap(), Vec::new());
    let next = |waker: &_| match qmgr.get(&from, waker).unwrap() {
        Got::Message(lease) => Poll::Ready(Some(lease)),
        Got::Empty => Poll::Ready(None),
        Got::NotYet => Poll::Pending,
    };
    while let Some(lease) = wait_for(next).await {
        let mut bytes = Vec::new();
        while let offset = bytes.len() as u32
            && offset < lease.length()
        {
            wait_for(|waker| qmgr.read(&lease, offset, 1 << 20, &mut bytes, waker)).await.unwrap();
        }
        messages.push((lease.priority(), message::body(&bytes).unwrap().into()));
    }
    messages
}

#[test]
fn each_message_arrives_once_and_in_order_whatever_fails() {
    let mut resolutions = 0;
    for seed in seeds() {
        let mut network = Network::new(seed, "");
        network.churn(30);
        let arrivals = network.arrivals();
        network.assert_exactly_once(&arrivals, seed);
        let mut last_ids = BTreeMap::new();
        for (_, Event { body, queue, priority, .. }) in arrivals {
            let last = last_ids.insert((queue, priority), body.id);
            assert!(last < Some(body.id), "seed {seed}: {} came after {last:?}", body.id);
        }
        resolutions += network.resolutions();
    }
    assert!(resolutions > 0, "no failure fell between a commit and its outcome");
}

#[test]
fn nonpersistent_messages_in_doubt_at_a_clean_stop_arrive_once() {
    let mut resolutions = 0;
    for seed in seeds().take(4) {
        let mut network = Network { persistent: false, ..Network::new(seed, "") };
        network.produce();
        network.cluster.run_for(2000 * MILLISECOND_NS);
        // They arrive, and no outcome comes back.
        network.cluster.lan.set_route(FAR, SENDER, 0, Route::Cut);
        network.produce();
        network.cluster.run_for(100 * MILLISECOND_NS);
        network.cluster.simulator(SENDER).raise(highbar_hal::Event::StopRequested);
        network.cluster.run_until("the stop", |it| (!it.is_running(SENDER)).then_some(()));
        let arrivals = network.arrivals();
        network.assert_exactly_once(&arrivals, seed);
        resolutions += network.resolutions();
    }
    assert!(resolutions > 0, "nothing was in doubt at a stop");
}

#[test]
fn a_swing_neither_loses_nor_doubles_what_is_in_doubt() {
    let mut swung = 0;
    for seed in seeds() {
        let mut network = Network::new(seed, "");
        for to in ["QM2", "' '", "QM2"] {
            network.churn(6);
            network.script(SENDER, &format!("SWING QL(QM1) TOQLOCAL({to})"));
        }
        network.churn(6);
        let arrivals = network.arrivals();
        network.assert_exactly_once(&arrivals, seed);
        swung += arrivals.iter().filter(|(machine, _)| *machine == SPARE).count();
    }
    assert!(swung > 0);
}

#[test]
fn what_is_in_doubt_is_not_sent_to_another_queue_manager_of_the_same_name() {
    let mut waits = 0;
    for seed in seeds().take_while(|seed| seed * 2 < seeds().end) {
        let mut network = Network::new(seed, "");
        network.cluster.stop(SPARE, Outage::Kill);
        network.cluster.configure(SPARE, "QMNAME=QM1").unwrap();
        network.revive(SPARE);
        let [far, twin] =
            [FAR, SPARE].map(|it| network.cluster.simulator(it).address(0, 5672).ip());
        network.script(SENDER, &format!("ALTER CHL(TO1) CHLTYPE(SDR) CONNAME('{far},{twin}')"));
        for _ in 0..8 {
            network.churn(1);
            network.mend();
            network.produce();
            network.cluster.run_for(network.random.skewed(50..=20_000) * 1000);
            network.cluster.stop(FAR, Outage::Kill);
            network.cluster.run_for(1500 * MILLISECOND_NS);
            // Back to the first address, if the twin was taken because nothing was in doubt.
            network.mend();
            network.script(SENDER, "STOP CHL(TO1);START CHL(TO1)");
        }
        let arrivals = network.arrivals();
        network.assert_exactly_once(&arrivals, seed);
        let console = network.cluster.simulator(SENDER).console();
        waits += console.iter().filter(|line| line.contains("this is another QM1")).count();
    }
    assert!(waits > 0, "the twin never answered while messages were in doubt");
}

#[test]
fn a_sender_whose_volume_is_put_back_to_an_earlier_day_loses_nothing() {
    for seed in seeds().take_while(|seed| seed * 2 < seeds().end) {
        let mut network = Network::new(seed, "");
        network.churn(5);
        network.cluster.stop(SENDER, Outage::PowerCut);
        let copy = network.cluster.simulator(SENDER).medium().clone();
        network.churn(5);
        network.arrivals();
        network.cluster.stop(SENDER, Outage::PowerCut);
        network.cluster.simulator(SENDER).replace_medium(copy);
        // New messages take the numbers of those that the far end remembers.
        network.cluster.stop(FAR, Outage::Kill);
        network.revive(SENDER);
        for _ in 0..10 {
            network.produce();
            network.cluster.run_for(50 * MILLISECOND_NS);
        }
        let arrivals = network.arrivals();
        let (confirmed, _) = network.counts(&arrivals);
        assert!(!confirmed.is_empty() && !confirmed.contains(&0), "seed {seed}: {confirmed:?}");
    }
}

#[test]
fn a_channel_is_started_on_a_full_volume_and_drains_it() {
    let mut network = Network::new(1, "VOLUME=16M MAXQ=32");
    network.script(SENDER, "STOP CHL(TO1)");
    let fill = async |it: System| {
        let mut count = 0;
        for length in [100_000, 3000, 8] {
            let event =
                Event { body: Body { id: 0, length }, queue: "A", priority: 4, persistent: true };
            while put(&it.qmgr, &[event])
                .await
                .inspect_err(|it| assert_eq!(it.code(), 2192))
                .is_ok()
            {
                count += 1;
            }
        }
        count
    };
    let count = network.cluster.perform(SENDER, "filling", fill).unwrap();
    network.script(SENDER, "START CHL(TO1)");
    network.cluster.run_until("the queue to empty", |it| {
        channels::status(&it.system(SENDER)?, "TO1").filter(|status| status.depth == 0)
    });
    let far = network.cluster.system(FAR).unwrap();
    assert_eq!(far.qmgr.queue_status("A").unwrap().depth, count);
}

#[test]
fn a_delayed_message_waits_on_the_transmission_queue_and_then_arrives_once() {
    let mut network = Network::new(0, "");
    let put = async |System { qmgr, ecbs, .. }| {
        let due_after = |seconds| Some(ecbs.wall() + Duration::from_secs(seconds));
        for (id, name, due) in
            [(0, "A", due_after(120)), (1, "A@QM1", due_after(60)), (2, "A", None)]
        {
            let to = qmgr.open(name, OpenOptions::OUTPUT).unwrap();
            let header = Header { durable: true, ..Header::default() };
            let bare = message::data(header, &Body { id, length: 100 }.bytes());
            let front = Front::of(&bare, true).unwrap().unwrap();
            let bytes = routing::bound_for(&to, Default::default(), (&front, &bare), ecbs.wall());
            let how = PutOptions { persistent: Some(true), due, ..Default::default() };
            wait_for(|waker| qmgr.put(&to, &how, qmgr::Body::Bytes(&bytes), waker)).await.unwrap();
        }
        qmgr.wait_for_commits().await.unwrap();
    };
    network.cluster.perform(SENDER, "the puts", put).unwrap();
    for (seconds, delayed, expected) in [(50, 2, &[2][..]), (60, 1, &[2, 1]), (60, 0, &[2, 1, 0])] {
        network.cluster.run_for(seconds * 1000 * MILLISECOND_NS);
        let waiting = network.cluster.system(SENDER).unwrap().qmgr.queue_status("QM1").unwrap();
        assert_eq!((waiting.depth, waiting.delayed_messages), (0, delayed));
        let work = async |it: System| drain(&it.qmgr, "A").await;
        let arrivals = network.cluster.perform(FAR, "a look", work).unwrap();
        let ids = arrivals.iter().map(|(_, data)| Body::claimed_by(data).unwrap().id);
        assert_eq!(Vec::from_iter(ids), expected);
        network.cluster.stop(SENDER, Outage::PowerCut);
        network.revive(SENDER);
    }
}

#[test]
fn what_a_channel_brings_is_streamed_once_and_a_stream_queue_may_be_remote() {
    for seed in seeds().take(3) {
        let mut network = Network::new(seed, "");
        network.script(FAR, "DEF QL(COPIES);ALTER QL(A) STREAMQ(COPIES) STRMQOS(MUSTDUP)");
        network.script(SPARE, "DEF QL(AUDIT)");
        network
            .script(SENDER, "DEF QR(AUDIT) RNAME(AUDIT) RQMNAME(QM2);DEF QL(OWN) STREAMQ(AUDIT)");
        let put = async |system: System| {
            let mut session = LocalSession::own(&system);
            let mut queue = session.open("OWN", OpenOptions::OUTPUT).unwrap().unwrap().into();
            let message = message::data(Header { durable: true, ..Header::default() }, b"own");
            wait_for(|waker| session.poll_put(&mut queue, &message, waker)).await.unwrap();
            session.commit().await.unwrap();
        };
        network.cluster.perform(SENDER, "a put", put).unwrap();
        network.churn(10);
        network.arrivals();
        let [originals, copies, audit] =
            [(FAR, "A"), (FAR, "COPIES"), (SPARE, "AUDIT")].map(|(machine, queue)| {
                let work = async move |it: System| drain(&it.qmgr, queue).await;
                network.cluster.perform(machine, "a drain", work).unwrap()
            });
        assert!(!copies.is_empty() && copies == originals, "seed {seed}");
        assert_eq!(Vec::from_iter(audit.into_iter().map(|(_, body)| body)), [b"own"]);
    }
}
