use highbar_kernel::admin;
use highbar_kernel::ecb::wait_for;
use highbar_kernel::qmgr::{Body, Definition, Kind, OpenOptions, Unit};
use highbar_kernel::replica::{Command, HaRole, Mode, State};
use highbar_sim::{Mishap, Outage, Route, SECOND_NS};
use highbar_simulation::pairs::{Layout, Order, Weather};

use super::*;
use crate::site::options;

const AUTOMATIC: [Mode; 2] = [Mode::Pair, Mode::Witness];

#[test]
fn the_standby_takes_over_from_a_power_cut_with_all_that_was_confirmed() {
    for mode in AUTOMATIC {
        let mut estate = pair(mode);
        let confirmed = work(&mut estate, 0, Order::Work(100));
        estate.cluster.stop(0, Outage::PowerCut);
        let limit_ns = 2 * estate.layout.detection_ns();
        assert!(estate.run_while_not(limit_ns, |it| it.is_serving(1)));
        assert_eq!(estate.browse(1), Some(confirmed));
        let confirmed = work(&mut estate, 1, Order::Put(5));
        assert_settles_with(&mut estate, &confirmed);
    }
}

#[test]
fn twenty_failovers_under_load_lose_and_double_nothing() {
    let mut estate = pair(Mode::Witness);
    for round in 0..20 {
        let active = estate.settle();
        estate.order(active, Order::Work(1000));
        estate.run_for(round * SECOND_NS / 200);
        estate.cluster.stop(active, Outage::PowerCut);
        await_serving(&mut estate, 1 - active);
    }
    estate.settle();
    assert!(estate.finish().tally.get("units committed") >= 20);
}

#[test]
fn a_process_that_restarts_at_once_keeps_its_place() {
    for mode in AUTOMATIC {
        let mut estate = pair(mode);
        estate.start(0);
        estate.await_that("a machine to serve", |it| !it.serving().is_empty());
        assert_eq!(estate.settle(), 0);
    }
}

#[test]
fn a_clean_stop_hands_over_before_anything_is_detected() {
    for mode in AUTOMATIC {
        let mut estate = estate_of(Layout { detection_ms: 10_000, ..Layout::new(mode, [2, 0]) });
        estate.ask_to_stop(0);
        assert!(estate.run_while_not(5 * SECOND_NS, |it| it.is_serving(1)));
    }
}

#[test]
fn one_link_of_two_is_enough() {
    for (mode, link) in [(Mode::Pair, 0), (Mode::Pair, 1), (Mode::Witness, 0)] {
        let mut estate = pair(mode);
        estate.cluster.lan.set_route(0, 1, link, Route::Cut);
        estate.cluster.lan.set_route(1, 0, link, Route::Cut);
        work(&mut estate, 0, Order::Put(5));
        wait_long(&mut estate);
        assert_eq!(estate.serving(), [0]);
        let status = ha(&estate, 0);
        assert_eq!(status.replication.state, State::Normal);
        assert_eq!([status.links[link].1, status.links[1 - link].1], [false, true]);
    }
}

#[test]
fn a_split_pair_says_so_and_keeps_both_sides_until_a_winner_is_named() {
    for winner in [0, 1] {
        let mut estate = pair(Mode::Pair);
        cut(&estate, 0, 1);
        let sides = [0, 1].map(|node| work(&mut estate, node, Order::Put(5)));
        estate.heal();
        for _ in 0..2 {
            wait_long(&mut estate);
            for node in [0, 1] {
                assert!(is_split(&ha(&estate, node).replication.state), "{:?}", ha(&estate, node));
                assert_eq!(estate.volume_contents(node), sides[node]);
            }
            [0, 1].into_iter().for_each(|node| estate.start(node));
        }
        wait_long(&mut estate);
        obey(&mut estate, winner, Command::MakeHaPrimary);
        wait_long(&mut estate);
        assert_eq!(estate.serving(), [winner]);
        assert_settles_with(&mut estate, &sides[winner]);
    }
}

#[test]
fn a_side_that_did_nothing_in_a_split_just_follows() {
    for busy in [0, 1] {
        let mut estate = pair(Mode::Pair);
        cut(&estate, 0, 1);
        wait_long(&mut estate);
        let confirmed = work(&mut estate, busy, Order::Put(5));
        estate.heal();
        wait_long(&mut estate);
        assert_eq!(ha(&estate, busy).replication.state, State::Normal);
        assert_settles_with(&mut estate, &confirmed);
    }
}

#[test]
fn a_machine_that_restarts_into_a_split_can_still_win_it() {
    for has_rival_worked in [false, true] {
        let mut estate = pair(Mode::Pair);
        cut(&estate, 0, 1);
        let confirmed = work(&mut estate, 0, Order::Put(5));
        await_serving(&mut estate, 1);
        if has_rival_worked {
            work(&mut estate, 1, Order::Put(5));
        }
        estate.cluster.stop(0, Outage::PowerCut);
        estate.heal();
        wait_long(&mut estate);
        if has_rival_worked {
            obey(&mut estate, 0, Command::MakeHaPrimary);
        }
        assert_eq!(estate.serving(), [0]);
        assert_settles_with(&mut estate, &confirmed);
    }
}

#[test]
fn with_a_witness_only_one_side_of_a_cut_confirms() {
    for is_isolated in [false, true] {
        let mut estate = pair(Mode::Witness);
        cut(&estate, 0, 1);
        if is_isolated {
            cut(&estate, 0, 2);
        }
        [0, 1].into_iter().for_each(|node| estate.order(node, Order::Put(5)));
        wait_long(&mut estate);
        let confirmed = [0, 1].map(|node| estate.confirmed(node));
        let ([Some(confirmed), None] | [None, Some(confirmed)]) = confirmed else {
            panic!("not exactly one side has confirmed: {confirmed:?}");
        };
        assert!(!is_isolated || estate.is_serving(1));
        assert_settles_with(&mut estate, &confirmed);
    }
}

#[test]
fn an_active_that_was_paused_confirms_nothing_behind_its_successor() {
    let mut estate = pair(Mode::Witness);
    estate.cluster.simulator(0).pause(10 * estate.layout.detection_ns());
    estate.order(0, Order::Put(5));
    let confirmed = work(&mut estate, 1, Order::Put(5));
    wait_long(&mut estate);
    assert_eq!((estate.serving(), estate.confirmed(0)), (vec![1], None));
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_standby_that_has_missed_work_never_takes_over_from_a_witnessed_partner() {
    let mut estate = pair(Mode::Witness);
    estate.cluster.stop(1, Outage::PowerCut);
    let confirmed = work(&mut estate, 0, Order::Put(5));
    estate.cluster.stop(0, Outage::PowerCut);
    estate.start(1);
    wait_long(&mut estate);
    assert!(estate.serving().is_empty());
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_healthy_pair_does_not_need_its_witness() {
    let mut estate = pair(Mode::Witness);
    estate.cluster.stop(2, Outage::PowerCut);
    wait_long(&mut estate);
    work(&mut estate, 0, Order::Put(5));

    estate.cluster.stop(1, Outage::PowerCut);
    estate.order(0, Order::Put(1));
    wait_long(&mut estate);
    assert_eq!((estate.confirmed(0), ha(&estate, 0).witness_answers), (None, Some(false)));
    estate.start(2);
    estate.await_that("the put", |it| it.confirmed(0).is_some());
}

#[test]
fn a_swap_whose_reply_is_lost_still_counts() {
    let mut estate = pair(Mode::Witness);
    estate.set_weather(Weather { unanswered_percent: 60, ..Weather::default() });
    estate.cluster.stop(0, Outage::PowerCut);
    let confirmed = work(&mut estate, 1, Order::Put(5));
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_manual_pair_waits_for_the_operator() {
    let mut estate = pair(Mode::Manual);
    let confirmed = work(&mut estate, 0, Order::Put(5));
    assert!(estate.command(1, Command::MakeHaPrimary).unwrap().is_err());
    estate.cluster.stop(0, Outage::PowerCut);
    wait_long(&mut estate);
    assert!(estate.serving().is_empty());
    obey(&mut estate, 1, Command::MakeHaPrimary);
    await_serving(&mut estate, 1);
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_suspended_machine_hands_over_and_catches_up_when_resumed() {
    for mode in AUTOMATIC {
        let mut estate = pair(mode);
        obey(&mut estate, 0, Command::Suspend);
        let confirmed = work(&mut estate, 1, Order::Put(5));
        wait_long(&mut estate);
        assert!(ha(&estate, 0).is_suspended && ha(&estate, 1).partner_is_suspended);
        assert_ne!(estate.volume_contents(0), confirmed);
        obey(&mut estate, 0, Command::Resume);
        assert_settles_with(&mut estate, &confirmed);
    }
}

#[test]
fn the_preferred_machine_gets_the_queue_manager_back() {
    for mode in AUTOMATIC {
        let mut estate = pair(mode);
        obey(&mut estate, 1, Command::SetPreferred);
        await_serving(&mut estate, 1);
        estate.settle();
        estate.cluster.stop(1, Outage::PowerCut);
        let confirmed = work(&mut estate, 0, Order::Put(5));
        estate.start(1);
        await_serving(&mut estate, 1);
        assert_settles_with(&mut estate, &confirmed);
        assert_eq!(ha(&estate, 0).role, HaRole::Standby);
    }
}

#[test]
fn a_damaged_page_on_either_side_is_repaired_from_the_other() {
    for (mode, node) in [(Mode::Pair, 0), (Mode::Pair, 1), (Mode::Witness, 0)] {
        let mut estate = pair(mode);
        let confirmed = estate.confirmed(0).unwrap();
        assert!(estate.damage_page(node));
        assert_settles_with(&mut estate, &confirmed);
    }
}

#[test]
fn a_damaged_log_on_either_side_is_not_taken_for_its_end() {
    for (mode, node) in AUTOMATIC.into_iter().flat_map(|mode| [(mode, 0), (mode, 1)]) {
        for blocks_back in [0, 3] {
            let mut estate = pair(mode);
            let confirmed = estate.confirmed(0).unwrap();
            assert!(estate.damage_log(node, blocks_back));
            assert_settles_with(&mut estate, &confirmed);
            let splits = estate.finish().tally.get("HA splits");
            assert!(splits == 0 || blocks_back == 0, "the operator is needed");
        }
    }
}

#[test]
fn the_partner_takes_over_from_a_disk_that_fails_or_hangs() {
    let mishaps = [Mishap::FailFlushes(u64::MAX), Mishap::Hang { duration_ns: 3600 * SECOND_NS }];
    for (mishap, node) in mishaps.into_iter().flat_map(|mishap| [(mishap, 0), (mishap, 1)]) {
        let layout = Layout { detection_ms: 1500, ..Layout::new(Mode::Witness, [2, 0]) };
        let mut estate = estate_of(layout);
        estate.plan_mishap(node, mishap, 0);
        estate.order(0, Order::Put(1));
        let confirmed = work(&mut estate, 1 - node, Order::Put(5));
        assert_settles_with(&mut estate, &confirmed);
    }
}

#[test]
fn if_both_halves_were_named_the_winner_neither_wins_until_one_is_named_again() {
    let mut estate = pair(Mode::Pair);
    cut(&estate, 0, 1);
    let [_, confirmed] = [0, 1].map(|node| work(&mut estate, node, Order::Put(5)));
    estate.cluster.lan.heal();
    wait_long(&mut estate);
    cut(&estate, 0, 1);
    wait_long(&mut estate);
    [0, 1].into_iter().for_each(|node| obey(&mut estate, node, Command::MakeHaPrimary));
    estate.cluster.lan.heal();
    wait_long(&mut estate);
    assert_eq!(estate.serving(), [0, 1]);
    obey(&mut estate, 1, Command::MakeHaPrimary);
    wait_long(&mut estate);
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_leader_that_has_yet_to_hear_of_its_deposal_shows_no_split() {
    let mut estate = pair(Mode::Witness);
    let witness = estate.layout.witness();
    [1, witness].into_iter().for_each(|other| cut(&estate, 0, other));
    let confirmed = work(&mut estate, 1, Order::Put(5));
    cut(&estate, 1, witness);
    estate.cluster.lan.set_routes(0, 1, Route::Open);
    estate.start(1);
    wait_long(&mut estate);
    assert_eq!([0, 1].map(|node| ha(&estate, node).role), [HaRole::Active, HaRole::Standby]);
    for node in [0, 1] {
        assert!(!matches!(ha(&estate, node).replication.state, State::Partitioned(_)));
    }
    assert_settles_with(&mut estate, &confirmed);
}

#[test]
fn a_standby_whose_disk_hangs_still_answers_its_operator() {
    let mut estate = pair(Mode::Pair);
    let mqsc = |estate: &mut Estate, node, command| {
        let work = async move |system| admin::execute(&system, command).await;
        assert!(estate.cluster.perform(node, "a command", work).unwrap().is_ok());
    };
    mqsc(&mut estate, 0, "SET AUTHREC PROFILE(*) OBJTYPE(QUEUE) GROUP('staff') AUTHADD(GET)");
    // Enough to sweep the rule's page. The table has its own copy, so nothing waits for the disk.
    work(&mut estate, 0, Order::Put(2000));
    estate.settle();
    estate.plan_mishap(1, Mishap::Hang { duration_ns: 3600 * SECOND_NS }, 0);
    work(&mut estate, 0, Order::Put(1));
    let began_ns = estate.cluster.now_ns();
    mqsc(&mut estate, 1, "DISPLAY HASTATUS");
    assert_eq!((estate.cluster.now_ns() - began_ns) / SECOND_NS, 0);
    assert_eq!(estate.cluster.system(1).unwrap().security.rules().grants.len(), 1);
}

#[test]
fn a_unit_that_outlives_its_temporary_queue_leaves_the_standby_in_sync() {
    let mut estate = pair(Mode::Pair);
    let epoch = ha(&estate, 0).epoch;
    let units = estate.cluster.perform(0, "the puts", async |system| {
        let (qmgr, mut units) = (system.qmgr.clone(), <[Unit; 3]>::default());
        qmgr.define(Definition::new(Kind::LocalQueue, "REPLIES")).await.unwrap();
        let to = qmgr.open("REPLIES", OpenOptions::OUTPUT).unwrap();
        for unit in &mut units {
            let put = wait_for(|it| qmgr.put_in(unit, &to, &options(true), Body::Bytes(b"x"), it));
            put.await.unwrap();
        }
        qmgr.delete_regardless("REPLIES").await.unwrap();
        units
    });
    for (index, mut unit) in units.unwrap().into_iter().enumerate() {
        // For the last, the standby has forgotten the queue altogether.
        if index == 2 {
            let checkpoint = estate
                .cluster
                .perform(1, "a checkpoint", async |system| system.qmgr.checkpoint().await);
            assert_eq!(checkpoint, Some(Ok(())));
        }
        let commit = estate.cluster.perform(0, "a commit", async move |system| {
            let ticket = wait_for(|waker| system.qmgr.commit(&mut unit, waker)).await.unwrap();
            system.qmgr.wait_for_ticket(ticket).await
        });
        assert_eq!((commit, ha(&estate, 0).epoch), (Some(Ok(())), epoch), "unit {index}");
    }
}
