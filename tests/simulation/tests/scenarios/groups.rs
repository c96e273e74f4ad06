//! Message groups, a single active consumer and consumer priorities, as AMQP clients meet them.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;

use highbar_client::amqp::{Encode, Header};
use highbar_client::{Access, Opening, Settlement};
use highbar_kernel::ecb::wait_for;
use highbar_kernel::message::{Properties, Value, compose};
use highbar_kernel::qmgr::{
    Claim, Got, GroupTag, Handle, IdHash, Lease, OpenOptions, Qmgr, Selection,
};
use highbar_sim::Random;

use crate::scene::{ENOUGH_MS, Scene, message, store};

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
fn others_go_past_any_number_of_a_hung_consumers_swept_messages_and_it_keeps_its_group() {
    let mut scene = Scene::new("");
    let group = |id| Some(if id % 4000 == 3999 { "y" } else { "x" });
    store(&scene.site, (0..12_000).map(|id| message(id, group(id), None, 1000)).collect(), false);
    scene.site.checkpoint();
    scene.cut_power();
    let pool_records = scene.site.qmgr.queue_status("A").unwrap().pool_records;
    let [hung, other] = [1, 100].map(|credit| scene.consumer("A", "", credit));
    assert_eq!((scene.accept(hung), scene.accept(other)), (vec![0], vec![3999, 7999, 11_999]));
    scene.wait(12_000);
    assert_eq!(
        (scene.held(other), scene.handles("GRPMSGS")),
        (vec![], vec!["11996".into(), "0".into()])
    );
    let advice = format!("STOP CONN({})", scene.handles("CONN")[hung]);
    assert!(
        scene.column("DISPLAY DOCTOR STALLED(10) WHERE(FINDING EQ GROUP)", "ADVICE")[0]
            .contains(&advice)
    );
    assert_eq!(scene.waits(), ["GET GROUP"]);
    scene.grant(hung, 5);
    assert_eq!(scene.accept(hung), [1, 2, 3, 4, 5]);
    scene.detach(hung);
    scene.grant(other, 20_000);
    assert_eq!(scene.accept(other), Vec::from_iter((6..12_000).filter(|id| id % 4000 != 3999)));
    assert!(scene.column("DISPLAY DOCTOR", "FINDING").is_empty());
    let records_read = scene.site.qmgr.status().io.records_read;
    assert!(records_read < 3 * pool_records, "{records_read} of {pool_records}");
}

#[test]
fn a_slow_consumer_and_a_quick_one_do_not_throw_away_each_others_reads() {
    let mut scene = Scene::seeded(0, "", 50);
    let group = |id| Some(if id % 2 == 0 { "x" } else { "y" });
    store(&scene.site, (0..6000).map(|id| message(id, group(id), None, 4000)).collect(), false);
    scene.site.checkpoint();
    scene.cut_power();
    let pool_records = scene.site.qmgr.queue_status("A").unwrap().pool_records;
    let [slow, quick] = [(); 2].map(|()| scene.consumer("A", "", 1));
    for _ in 0..20 {
        for (client, credit) in [(slow, 30), (quick, 150)] {
            scene.accept(client);
            scene.grant(client, credit);
        }
    }
    assert_eq!(scene.held(quick).last(), Some(&5999));
    let records_read = scene.site.qmgr.status().io.records_read;
    assert!(records_read < 3 * pool_records, "{records_read} of {pool_records}");
}

#[test]
fn several_hung_consumers_and_a_resting_group_hold_up_nobody_else() {
    let mut scene = Scene::seeded(0, "BODELAY(30000)", 4);
    let group = |id: u32| Some(["a", "b", "c", "d"][id as usize % 4]);
    store(&scene.site, (0..400).map(|id| message(id, group(id), None, 0)).collect(), false);
    let [one, two, busy] = [(); 3].map(|()| scene.consumer("A", "", 1));
    assert_eq!(scene.settle(busy, Settlement::BackOut), [2]);
    for (client, first) in [(busy, 3), (two, 1), (one, 0)] {
        scene.grant(client, 1000);
        assert_eq!(scene.accept(client), Vec::from_iter((first..400).step_by(4)));
    }
    scene.wait(31_000);
    assert_eq!(scene.accept(busy), Vec::from_iter((2..400).step_by(4)));
    assert_eq!(scene.handles("GRPMSGS"), ["0"; 3]);
}

#[test]
fn a_group_that_lags_gives_way_to_higher_priorities_and_ends_with_a_clear() {
    let mut scene = Scene::seeded(0, "", 2);
    scene.put(0..20, "x");
    let [slow, _other] = [1, 100].map(|credit| scene.consumer("A", "", credit));
    let urgent = |id, group| {
        let header = Header { priority: Some(9), ..Default::default() };
        let (usual, mut bytes) = (message(id, group, None, 0), header.to_bytes());
        bytes.extend(&usual[Header::of(&usual).unwrap().1..]);
        bytes
    };
    store(&scene.site, vec![urgent(20, Some("x"))], false);
    scene.grant(slow, 3);
    assert_eq!(scene.accept(slow), [0, 20, 1, 2]);
    scene.site.command("CLEAR QLOCAL(A)");
    assert_eq!(scene.handles("GRPMSGS"), ["0"; 2]);
}

#[test]
fn a_getter_with_a_selector_is_not_kept_waiting_by_an_idle_owner() {
    let mut scene = Scene::new("");
    let idle = scene.consumer("A", "", 1);
    scene.put(0..2, "x");
    let reply = Properties {
        group_id: Some("x"),
        correlation_id: Value::String("r"),
        ..Default::default()
    };
    store(&scene.site, vec![compose(true, reply, &[], &2_u32.to_be_bytes())], false);
    assert_eq!(scene.accept(idle), [0]);
    let by_id = scene.consumer("A", "JMSCorrelationID = 'r'", 1);
    assert_eq!(scene.accept(by_id), [2]);
    scene.put(3..4, "x");
    scene.grant(idle, 1);
    assert_eq!(scene.accept(idle), [1]);
    let picky = scene.consumer("A", "JMSType IS NULL", 0);
    assert!(scene.fetch(picky).is_empty());
    scene.wait(11_000);
    assert_eq!(scene.fetch(picky), [3]);
    scene.put(4..5, "x");
    scene.wait(61_000);
    assert!(scene.column("DISPLAY DOCTOR WHERE(FINDING EQ GROUP)", "TEXT").is_empty());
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
    assert_eq!((scene.fetch(idle), scene.fetch(other)), (vec![0], vec![]));
    scene.wait(11_000);
    assert_eq!(scene.fetch(other), [1]);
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

#[test]
fn a_group_that_is_spread_over_a_backlog_is_walked_once_however_often_it_is_freed() {
    let scene = Scene::new("");
    let group = |id| (id % 10 == 0).then_some("x");
    store(&scene.site, (0..500).map(|id| message(id, group(id), None, 0)).collect(), false);
    scene.site.run(async |system| {
        let [one, other] = [b"a", b"b"].map(|selector| Searcher::new(&system.qmgr, selector));
        let mut held = one.take().await;
        assert_eq!(other.refuse_all().await, 450);
        for _ in 1..40 {
            system.qmgr.remove(held);
            for _ in 0..9 {
                one.offer().await.unwrap();
            }
            held = one.take().await;
            assert_eq!(other.refuse_all().await, 0);
        }
        system.qmgr.remove(held);
        assert_eq!(other.refuse_all().await, 10);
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
    let mut scene = Scene::seeded(seed, width, random.pick(&[1, 2, 5, 10_000]));
    let (mut model, mut next_id) = (Model::default(), 0);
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
