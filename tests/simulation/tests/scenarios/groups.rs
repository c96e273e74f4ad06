//! Message groups, a single active consumer and consumer priorities, as AMQP clients meet them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::task::Poll;

use highbar_client::protocol::{Event, LinkId, NewSearch, Outcome, Protocol, Settings, SignIn};
use highbar_client::{Access, DeliveryId, Opening, Settlement};
use highbar_kernel::admin;
use highbar_kernel::ecb::wait_for;
use highbar_kernel::message::{PRIORITY_IF_ABSENT, Properties, compose};
use highbar_kernel::qmgr::{
    Body, Claim, Got, GroupTag, Handle, IdHash, Lease, OpenOptions, PutOptions, Qmgr, Selection,
};
use highbar_kernel::session::LocalSession;
use highbar_sim::{ClientSocket, MILLISECOND_NS, Outage, Random, WireTraits};

use crate::site::{Site, options};

const ENOUGH_MS: u64 = 200;

/// Its body ends with its ID.
fn message(id: u32, group: Option<&str>, sequence: Option<u32>, length: usize) -> Vec<u8> {
    let properties = Properties { group_id: group, group_sequence: sequence, ..Default::default() };
    compose(true, properties, &[], &[&vec![0; length][..], &id.to_be_bytes()].concat())
}

/// With `is_old` they are stored as release 0.1.0 stored them, with no group in the header.
fn store(site: &Site, messages: Vec<Vec<u8>>, is_old: bool) {
    site.run(async move |system| {
        let (mut session, qmgr) = (LocalSession::own(&system), &system.qmgr);
        let mut outlet = session.open("A", OpenOptions::OUTPUT).unwrap().unwrap().into();
        let (handle, mut ticket) = (qmgr.open("A", OpenOptions::OUTPUT).unwrap(), <_>::default());
        let old = PutOptions { protocol_priority: PRIORITY_IF_ABSENT, ..options(true) };
        for bytes in &messages {
            if is_old {
                let put = wait_for(|it| qmgr.put(&handle, &old, Body::Bytes(bytes), it));
                ticket = put.await.unwrap();
            } else {
                wait_for(|waker| session.poll_put(&mut outlet, bytes, waker)).await.unwrap();
            }
        }
        session.commit().await.unwrap();
        qmgr.wait_for_ticket(ticket).await.unwrap();
    });
}

struct Client {
    protocol: Protocol,
    socket: ClientSocket,
    link: Option<LinkId>,
    events: Vec<Event>,
    /// In the order in which they came.
    held: Vec<(u32, DeliveryId)>,
}

impl Client {
    /// Returns whether anything came.
    fn exchange(&mut self) -> bool {
        let (mut buffer, mut has_heard) = ([0; 4096], false);
        while let Ok(count) = self.socket.receive(&mut buffer) {
            self.protocol.receive(&buffer[..count], 0).unwrap();
            has_heard = true;
        }
        while let Some(event) = self.protocol.next_event() {
            match event {
                Event::Message { delivery, .. } => {
                    let id = u32::from_be_bytes(*delivery.message.last_chunk().unwrap());
                    self.held.push((id, delivery.id));
                }
                other => self.events.push(other),
            }
        }
        while let output @ [_, ..] = self.protocol.output()
            && let Ok(count) = self.socket.send(output)
        {
            self.protocol.wrote(count, 0);
        }
        has_heard
    }
}

/// Clients of queue A, by their numbers. Each step runs until the queue manager has answered.
struct Scene {
    site: Site,
    clients: Vec<Client>,
}

impl Scene {
    fn new(attributes: &str) -> Self {
        Self::seeded(0, attributes)
    }

    fn seeded(seed: u64, attributes: &str) -> Self {
        let site = Site::seeded(seed, "MQM=8M");
        site.command(&format!("ALTER QLOCAL(A) DESCR('groups') {attributes}"));
        Self { site, clients: Vec::new() }
    }

    /// Until nothing has come for so long.
    fn wait(&mut self, quiet_ms: u64) {
        let (Self { site, clients }, quiet_ns) = (self, quiet_ms * MILLISECOND_NS);
        let simulator = &site.rig.simulator;
        let mut end_ns = simulator.now_ns() + quiet_ns;
        let ended = site.rig.run_until("quiet", || {
            for client in &mut *clients {
                if client.exchange() {
                    end_ns = simulator.now_ns() + quiet_ns;
                }
            }
            simulator.wake_at(end_ns);
            (simulator.now_ns() >= end_ns).then_some(())
        });
        ended.unwrap();
    }

    fn attach(&mut self, opening: &Opening) -> usize {
        let traits = WireTraits { latency_ns: 1000, ..WireTraits::default() };
        let socket = self.site.rig.simulator.connect(traits).unwrap();
        let settings =
            Settings { sign_in: SignIn::NoSasl, idle_time_out_ms: 0, ..Settings::default() };
        let (protocol, (link, events, held)) = (Protocol::new(settings, 0), Default::default());
        self.clients.push(Client { protocol, socket, link, events, held });
        self.wait(1);
        let number = self.clients.len() - 1;
        let client = &mut self.clients[number];
        client.link = Some(client.protocol.attach_queue(opening).unwrap());
        self.wait(1);
        number
    }

    fn consumer(&mut self, address: &str, selector: &str, credit: u32) -> usize {
        let opening = Opening { selector: selector.into(), ..Opening::new(address, Access::Get) };
        let number = self.attach(&opening);
        self.grant(number, credit);
        number
    }

    fn grant(&mut self, number: usize, credit: u32) {
        let client = &mut self.clients[number];
        client.protocol.grant(client.link.unwrap(), credit, false);
        self.wait(ENOUGH_MS);
    }

    /// As an MQGET that does not wait.
    fn get(&mut self, number: usize) -> Vec<u32> {
        let client = &mut self.clients[number];
        client.protocol.search(client.link.unwrap(), NewSearch::default(), true).unwrap();
        self.wait(ENOUGH_MS);
        self.held(number)
    }

    fn put(&mut self, ids: Range<u32>, group: &str) {
        let group = Some(group).filter(|group| !group.is_empty());
        store(&self.site, ids.map(|id| message(id, group, None, 0)).collect(), false);
        self.wait(ENOUGH_MS);
    }

    fn held(&self, number: usize) -> Vec<u32> {
        self.clients[number].held.iter().map(|(id, _)| *id).collect()
    }

    /// Gives one outcome to all that it holds, and returns those.
    fn settle(&mut self, number: usize, settlement: Settlement) -> Vec<u32> {
        let (ids, client) = (self.held(number), &mut self.clients[number]);
        client.held.drain(..).for_each(|(_, id)| client.protocol.settle(id, settlement, None));
        self.wait(ENOUGH_MS);
        ids
    }

    fn accept(&mut self, number: usize) -> Vec<u32> {
        self.settle(number, Settlement::Accept)
    }

    fn detach(&mut self, number: usize) {
        let client = &mut self.clients[number];
        client.protocol.detach(client.link.take().unwrap());
        client.held.clear();
        self.wait(ENOUGH_MS);
    }

    /// Accepts in a transaction all that it holds, and detaches. Returns what ends the transaction.
    fn leave_work_open(&mut self, number: usize) -> impl FnOnce(&mut Self, bool) + use<> {
        let coordinator = self.clients[number].protocol.attach_coordinator().unwrap();
        self.wait(1);
        self.clients[number].protocol.declare(coordinator).unwrap();
        self.wait(ENOUGH_MS);
        let client = &mut self.clients[number];
        let Some(Event::Outcome { outcome: Outcome::Declared(work), .. }) = client.events.pop()
        else {
            panic!("no transaction began")
        };
        for (_, id) in client.held.drain(..) {
            client.protocol.settle(id, Settlement::Accept, Some(&work));
        }
        self.detach(number);
        move |scene, fails| {
            scene.clients[number].protocol.discharge(coordinator, &work, fails).unwrap();
            scene.wait(ENOUGH_MS);
        }
    }

    fn column(&self, command: &'static str, keyword: &str) -> Vec<String> {
        let reply = self.site.run(async move |system| admin::execute(&system, command).await);
        reply.objects.iter().filter_map(|it| Some(it.get(keyword)?.to_string())).collect()
    }

    fn handles(&self, keyword: &str) -> Vec<String> {
        self.column("DISPLAY QSTATUS(A) TYPE(HANDLE) ALL", keyword)
    }

    fn cut_power(&mut self) {
        self.clients.clear();
        self.site.restart(Outage::PowerCut);
    }
}

#[test]
fn a_group_stays_with_its_consumer_while_other_messages_go_by_and_then_passes_on() {
    let mut scene = Scene::new("");
    let first = scene.consumer("A", "", 1);
    scene.put(0..4, "x");
    assert_eq!(scene.accept(first), [0]);
    let second = scene.consumer("A", "", 100);
    scene.put(4..6, "y");
    scene.put(6..8, "");
    assert_eq!(scene.accept(second), [4, 5, 6, 7]);
    assert_eq!([scene.handles("GROUPS"), scene.handles("GRPMSGS")], [["1", "1"], ["3", "0"]]);
    let browser = scene.attach(&Opening::new("A", Access::Browse));
    scene.grant(browser, 100);
    assert_eq!(scene.held(browser), [1, 2, 3]);
    scene.grant(first, 1);
    scene.detach(first);
    assert_eq!(scene.held(second), [1, 2, 3]);
}

#[test]
fn a_closed_group_is_free_once_it_is_settled_and_msggroup_turns_groups_off() {
    let mut scene = Scene::new("");
    let first = scene.consumer("A", "", 1);
    store(&scene.site, vec![message(0, Some("x"), Some(u32::MAX), 0)], false);
    let second = scene.consumer("A", "", 1);
    scene.put(1..3, "x");
    assert!(scene.held(second).is_empty());
    assert_eq!((scene.accept(first), scene.held(second)), (vec![0], vec![1]));
    scene.grant(first, 1);
    assert!(scene.held(first).is_empty());
    scene.site.command("ALTER QLOCAL(A) MSGGROUP(DISABLED)");
    scene.wait(ENOUGH_MS);
    assert_eq!(scene.held(first), [2]);
}

#[test]
fn a_group_or_a_queue_passes_on_only_when_the_last_consumers_transaction_has_ended() {
    for (attributes, group) in [("", "x"), ("ACTCONS(SINGLE)", "")] {
        for (fails, expected) in [(true, &[0, 1, 2][..]), (false, &[2])] {
            let mut scene = Scene::new(attributes);
            let first = scene.consumer("A", "", 2);
            scene.put(0..3, group);
            let end_work = scene.leave_work_open(first);
            let second = scene.consumer("A", "", 100);
            assert!(scene.held(second).is_empty());
            end_work(&mut scene, fails);
            assert_eq!(scene.held(second), expected);
        }
    }
}

#[test]
fn a_resting_message_holds_up_its_own_group_and_no_other() {
    for selector in ["", "JMSXGroupID IS NOT NULL"] {
        let mut scene = Scene::new("");
        let only = scene.consumer("A", selector, 0);
        scene.put(0..2, "x");
        scene.put(2..3, "y");
        for _ in 0..10 {
            scene.grant(only, 1);
            scene.wait(700);
            assert_eq!(scene.settle(only, Settlement::BackOut), [0]);
        }
        scene.grant(only, 100);
        assert_eq!(scene.accept(only), [2]);
        scene.wait(3000);
        assert_eq!(scene.accept(only), [0, 1]);
    }
}

#[test]
fn what_one_consumer_of_a_group_declines_or_does_not_select_goes_to_another() {
    let mut scene = Scene::new("");
    let picky = scene.consumer("A", "JMSXGroupSeq = 1", 100);
    store(&scene.site, [1, 2].map(|id| message(id, Some("x"), Some(id), 0)).into(), false);
    let plain = scene.consumer("A", "", 100);
    assert!(scene.held(plain).is_empty());
    assert_eq!(scene.accept(picky), [1]);
    let last = scene.consumer("A", "", 100);
    assert!(scene.held(last).is_empty());
    assert_eq!((scene.settle(plain, Settlement::Decline), scene.held(last)), (vec![2], vec![2]));
}

#[test]
fn getters_of_single_messages_keep_no_group_and_are_not_kept_from_one_for_ever() {
    let mut scene = Scene::new("");
    let [one, other] = [(); 2].map(|()| scene.consumer("A", "", 0));
    scene.put(0..4, "x");
    assert_eq!((scene.get(one), scene.get(other)), (vec![0], vec![]));
    scene.accept(one);
    assert_eq!(scene.get(other), [1]);
    scene.accept(other);
    let sleeper = scene.consumer("A", "", 1);
    assert_eq!((scene.accept(sleeper), scene.get(one)), (vec![2], vec![]));
    scene.wait(11_000);
    assert_eq!(scene.get(one), [3]);
}

#[test]
fn others_go_10_000_swept_messages_past_a_hung_consumer_and_then_the_doctor_names_it() {
    let mut scene = Scene::new("");
    let group = |id| Some(if id == 10_001 || id == 10_003 { "y" } else { "x" });
    store(&scene.site, (0..10_004).map(|id| message(id, group(id), None, 1000)).collect(), false);
    scene.site.checkpoint();
    scene.cut_power();
    let [hung, other] = [1, 100].map(|credit| scene.consumer("A", "", credit));
    scene.wait(3000);
    assert_eq!((scene.held(hung), scene.accept(other)), (vec![0], vec![10_001]));
    assert_eq!(scene.column("DISPLAY DOCTOR", "FINDING"), ["GROUP"]);
    let advice = format!("STOP CONN({})", scene.handles("CONN")[hung]);
    assert!(scene.column("DISPLAY DOCTOR", "ADVICE")[0].contains(&advice));
    scene.wait(10_000);
    assert!(scene.held(other).is_empty());
    scene.accept(hung);
    assert_eq!(scene.held(other), Vec::from_iter(1..100));
    scene.grant(other, 20_000);
    assert_eq!(scene.accept(other), Vec::from_iter((1..10_004).filter(|id| *id != 10_001)));
    assert!(scene.column("DISPLAY DOCTOR", "FINDING").is_empty());
}

#[test]
fn the_standby_of_the_highest_priority_takes_over_in_order() {
    let mut scene = Scene::new("ACTCONS(SINGLE)");
    let [active, low, high] = [("A", 2), ("A", 100), ("A?consumer-priority=5", 3)]
        .map(|(at, n)| scene.consumer(at, "", n));
    scene.put(0..5, "");
    assert_eq!(scene.handles("CONSUMER"), ["ACTIVE", "STANDBY", "STANDBY"]);
    assert_eq!([active, low, high].map(|it| scene.held(it).len()), [2, 0, 0]);
    scene.detach(active);
    assert_eq!(scene.handles("CONSUMER"), ["STANDBY", "ACTIVE"]);
    assert_eq!((scene.held(high), scene.held(low)), (vec![0, 1, 2], vec![]));
    scene.site.command("ALTER QLOCAL(A) ACTCONS(ALL)");
    scene.wait(ENOUGH_MS);
    assert_eq!(scene.held(low), [3, 4]);
}

#[test]
fn a_lower_priority_gets_only_what_the_higher_have_no_credit_or_use_for() {
    for (selector, group) in [("", ""), ("JMSXGroupID IS NULL", ""), ("", "x")] {
        let mut scene = Scene::new("");
        let low = scene.consumer("A?consumer-priority=-1", selector, 100);
        scene.consumer("A?consumer-priority=9", "JMSType = 'none'", 100);
        let high = scene.consumer("A", selector, 4);
        assert_eq!(scene.handles("CONSPRTY"), ["-1", "9", "0"]);
        scene.put(0..1, group);
        (1..3).for_each(|id| scene.put(id..id + 1, ""));
        scene.put(3..6, "");
        assert_eq!((scene.held(high), scene.held(low)), (vec![0, 1, 2, 3], vec![4, 5]));
    }
}

#[test]
fn a_higher_priority_that_selects_by_id_holds_up_no_message_without_that_id() {
    for width in ["64BIT(NO)", "64BIT(YES)"] {
        let mut scene = Scene::new(width);
        let high = scene.consumer("A?consumer-priority=5", "JMSCorrelationID = 'x'", 100);
        let low = scene.consumer("A", "", 100);
        scene.put(0..2, "");
        scene.put(2..3, "x");
        assert_eq!((scene.held(high), scene.held(low)), (vec![], vec![0, 1, 2]));
    }
}

#[test]
fn an_idle_consumer_loses_its_group_to_one_that_drains_and_gets_nothing() {
    let mut scene = Scene::new("");
    let [idle, other] = [(); 2].map(|()| scene.consumer("A", "", 0));
    scene.put(0..2, "x");
    let fetch = |scene: &mut Scene, number: usize| {
        let client = &mut scene.clients[number];
        client.protocol.grant(client.link.unwrap(), 1, true);
        scene.wait(ENOUGH_MS);
        scene.accept(number)
    };
    assert_eq!((fetch(&mut scene, idle), fetch(&mut scene, other)), (vec![0], vec![]));
    scene.wait(11_000);
    assert_eq!(fetch(&mut scene, other), [1]);
}

#[test]
fn a_consumer_that_declines_a_message_goes_back_for_the_groups_that_it_had_passed() {
    let mut scene = Scene::new("");
    let first = scene.consumer("A", "JMSType IS NULL", 1);
    scene.put(0..2, "x");
    assert_eq!(scene.accept(first), [0]);
    let second = scene.consumer("A", "JMSType IS NULL", 100);
    scene.put(2..3, "");
    assert_eq!(scene.settle(second, Settlement::Decline), [2]);
    scene.put(3..4, "x");
    assert_eq!(scene.held(second), [1, 3]);
}

/// A consumer with a selector, whose judging of a message takes as long as a scenario likes.
struct Searcher(Qmgr, Handle);

impl Searcher {
    fn new(qmgr: &Qmgr, selector: &[u8]) -> Self {
        let mut handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
        handle.select(Selection::default());
        let taker = qmgr.enrol(&mut handle, 0, |_, _| GroupTag::NONE);
        taker.set_claim(Claim::Selected(IdHash::of(selector)));
        Self(qmgr.clone(), handle)
    }

    async fn offer(&self) -> Option<Lease> {
        wait_for(|waker| match self.0.get(&self.1, waker).unwrap() {
            Got::Message(lease) => Poll::Ready(Some(lease)),
            Got::Empty => Poll::Ready(None),
            Got::NotYet => Poll::Pending,
        })
        .await
    }

    async fn lock(&self, lease: &mut Lease) -> bool {
        wait_for(|waker| self.0.lock_for(self.1.taker().unwrap(), lease, waker)).await
    }

    async fn take(&self) -> Lease {
        let mut lease = self.offer().await.unwrap();
        assert!(self.lock(&mut lease).await);
        lease
    }

    /// Returns how many it was offered.
    async fn refuse_all(&self) -> usize {
        let mut count = 0;
        while self.offer().await.is_some() {
            count += 1;
        }
        count
    }
}

#[test]
fn a_message_that_is_being_judged_does_not_overtake_one_that_comes_back() {
    let mut scene = Scene::new("");
    scene.put(0..2, "x");
    scene.site.run(async |system| {
        let searcher = Searcher::new(&system.qmgr, b"all");
        let (first, mut second) = (searcher.take().await, searcher.offer().await.unwrap());
        let places = [first.place(), second.place()];
        drop(first);
        assert!(!searcher.lock(&mut second).await);
        let again = [searcher.take().await, searcher.take().await];
        assert_eq!(again.each_ref().map(Lease::place), places);
    });
}

#[test]
fn a_search_goes_back_only_for_the_group_that_has_become_free() {
    let mut scene = Scene::new("");
    for (id, group) in (0..).zip(["x", "y", "x", "y"]) {
        scene.put(id..id + 1, group);
    }
    scene.put(4..50, "");
    scene.site.run(async |system| {
        let [one, other] = [b"a", b"b"].map(|selector| Searcher::new(&system.qmgr, selector));
        let held = [one.take().await, one.take().await];
        assert_eq!(other.refuse_all().await, 46);
        for lease in held.into_iter().rev() {
            system.qmgr.wait_for_ticket(system.qmgr.remove(lease)).await.unwrap();
            assert_eq!(other.refuse_all().await, 1);
        }
    });
}

/// What consumers may rely on, whatever they and the machine do.
#[derive(Default)]
struct Model {
    /// Of each message that has not been accepted.
    groups: BTreeMap<u32, Option<u64>>,
    /// Which client has each message that is out.
    holders: BTreeMap<u32, usize>,
    /// The client that keeps each group, while it is attached.
    keepers: BTreeMap<u64, usize>,
    /// The clients that keep their groups.
    plain: BTreeSet<usize>,
}

impl Model {
    fn check_arrivals(&mut self, scene: &Scene) {
        for client in 0..scene.clients.len() {
            for id in scene.held(client) {
                if self.holders.get(&id) != Some(&client) {
                    self.check_arrival(client, id);
                }
            }
        }
    }

    fn check_arrival(&mut self, client: usize, id: u32) {
        let group = *self.groups.get(&id).expect("a message came again once it was accepted");
        assert_eq!(self.holders.insert(id, client), None, "{id} is with two consumers");
        let Some(group) = group else { return };
        for (other, _) in self.groups.iter().filter(|(_, its)| **its == Some(group)) {
            match self.holders.get(other) {
                Some(holder) => assert_eq!(*holder, client, "{id} and {other} are apart"),
                None => assert!(*other > id, "{id} has overtaken {other}"),
            }
        }
        assert!(self.keepers.get(&group).is_none_or(|it| *it == client), "{id} has strayed");
        if self.plain.contains(&client) {
            self.keepers.insert(group, client);
        }
    }

    fn forget(&mut self, is_gone: impl Fn(usize) -> bool) {
        self.holders.retain(|_, client| !is_gone(*client));
        self.keepers.retain(|_, client| !is_gone(*client));
        self.plain.retain(|client| !is_gone(*client));
    }

    fn settle(&mut self, scene: &mut Scene, client: usize, settlement: Settlement) {
        for id in scene.settle(client, settlement) {
            self.holders.remove(&id);
            if settlement == Settlement::Accept {
                self.groups.remove(&id);
            }
        }
    }
}

fn play(seed: u64) {
    let mut random = Random::new(seed);
    let width = random.pick(&["64BIT(YES)", "64BIT(YES)", "64BIT(NO)", "ACTCONS(SINGLE)"]);
    let (mut scene, mut model, mut next_id) = (Scene::seeded(seed, width), Model::default(), 0);
    let group_count = random.within(1..=8);
    for _ in 0..80 {
        let attached = (0..scene.clients.len()).filter(|it| scene.clients[*it].link.is_some());
        let attached = Vec::from_iter(attached);
        let client = (!attached.is_empty()).then(|| random.pick(&attached));
        match (random.below(20), client) {
            (0..=3, _) => {
                let mut messages = Vec::new();
                for _ in 0..random.within(1..=12) {
                    let group = random.percent(85).then(|| random.below(group_count));
                    let (name, length) = (group.map(|it| it.to_string()), random.skewed(0..=9000));
                    messages.push(message(next_id, name.as_deref(), None, length as usize));
                    model.groups.insert(next_id, group);
                    next_id += 1;
                }
                store(&scene.site, messages, random.percent(30));
                scene.wait(ENOUGH_MS);
            }
            (4..=6, _) | (_, None) => {
                let selector = random.pick(&["", "", "", "JMSType IS NULL", "absent IS NULL"]);
                let address = random.pick(&["A", "A", "A?consumer-priority=1"]);
                let client = scene.consumer(address, selector, random.below(6) as u32);
                model.plain.extend(selector.is_empty().then_some(client));
            }
            (7..=10, Some(client)) => scene.grant(client, random.below(10) as u32),
            (11..=14, Some(client)) => model.settle(&mut scene, client, Settlement::Accept),
            (15..=16, Some(client)) => {
                let settlement = random.pick(&[Settlement::Release, Settlement::BackOut]);
                model.settle(&mut scene, client, settlement);
            }
            (17..=18, Some(client)) => {
                model.forget(|it| it == client);
                scene.detach(client);
            }
            _ => {
                if random.percent(50) {
                    scene.site.checkpoint();
                }
                model.forget(|_| true);
                scene.cut_power();
            }
        }
        model.check_arrivals(&scene);
    }
    // Those that are still attached must be able to empty the queue between them.
    scene.consumer("A", "", 0);
    for round in 0.. {
        if model.groups.is_empty() {
            break;
        }
        assert!(round < 40, "nobody gets {:?}", model.groups);
        for client in 0..scene.clients.len() {
            if scene.clients[client].link.is_some() {
                scene.grant(client, 1000);
                model.check_arrivals(&scene);
                model.settle(&mut scene, client, Settlement::Accept);
                model.check_arrivals(&scene);
            }
        }
    }
    assert_eq!(scene.site.qmgr.queue_status("A").unwrap().depth, 0);
}

#[test]
fn groups_keep_their_order_and_their_consumers_through_failures_and_power_cuts() {
    for seed in 0..std::env::var("HIGHBAR_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        play(seed);
    }
}
