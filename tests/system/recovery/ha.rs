//! An HA pair of real processes: who is active, and what it has.

use std::thread;
use std::time::Duration;

use highbar_tests::{Pair, Report, Server, Setup, wait_until_in_sync};
use rustix::process::Signal;

use crate::{LONGER_THAN_DETECTION, half, put};

/// So patient that a takeover can only be one that was asked for.
fn patient_half() -> Setup {
    half().option("--ha-detection-ms", 600_000)
}

/// Kills `server` while a client sends to Q, from number 0 on.
pub fn kill_under_load(server: Server) -> Report {
    let sending = server.load("Q").window(20).pause_us(500).start_sending(0..1 << 30);
    while server.depth("Q") < 200 {}
    server.kill();
    sending.finish()
}

#[track_caller]
pub fn assert_has_all_that_was_confirmed(server: &Server, sent: &Report) {
    let depth = server.depth("Q");
    assert!((sent.count()..=sent.started).contains(&depth), "{depth} are left of {sent:?}");
    server.load("Q").drain().assert_exactly(0..depth);
}

#[test]
fn fresh_volumes_pair_up_and_only_one_half_serves() {
    let mut pair = Pair::new(half);
    let (active, mut standby) = pair.start();
    put(&active, 0..100);
    let shown = standby.wait_for_ha("HASTATUS(Normal)");
    for text in ["HAMODE(pair)", "HAROLE(Secondary)", "PARTROLE(Primary)", "LINKSUP(1)"] {
        assert!(shown.contains(text), "{shown}");
    }
    standby.wait_until_shown("DISPLAY QLOCAL(Q) CURDEPTH", "CURDEPTH(100)");
    let refused = standby.load("Q").send(100..101);
    assert!(refused.count() == 0 && refused.error.contains("2543"), "{refused:?}");
    standby.client(&["mqsc"], "DEFINE QLOCAL(NEW)").assert_refusal("2543");
    assert!(!standby.process.has_said("READY"));
}

#[test]
fn the_standby_takes_over_with_every_message_definition_user_and_authority() {
    let mut pair = Pair::new(|| half().user("admin", "admin-s3cret"));
    let (active, mut standby) = pair.start();
    active.mqsc(
        "DEFINE QLOCAL(OPEN) MAXDEPTH(77)
         DEFINE QLOCAL(GONE)
         DELETE QLOCAL(GONE)
         DEFINE USER('app') PASSWORD('app-s3cret') ROUNDS(1000)
         SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(CONNECT)
         SET AUTHREC PROFILE(OPEN) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT)",
    );
    let definitions = |it: &Server| it.client(&["mqsc", "--dump"], "").assert_success().to_owned();
    let before = definitions(&active);
    let sent = kill_under_load(active);

    standby.wait_until_ready();
    standby.wait_for_ha("HASTATUS(Remote unavailable)");
    assert!(before.contains("MAXDEPTH(77)") && definitions(&standby) == before);
    assert_has_all_that_was_confirmed(&standby, &sent);
    let send = |queue, password| standby.load(queue).login("app", password).send(0..1);
    send("OPEN", "app-s3cret").assert_exactly(0..1);
    assert!(send("Q", "app-s3cret").error.contains("2035"));
    assert_eq!(send("OPEN", "wrong").count(), 0);
}

#[test]
fn a_restart_in_place_comes_before_a_takeover() {
    let mut pair = Pair::new(patient_half);
    let (active, mut standby) = pair.start();
    let sent = kill_under_load(active);
    let active = pair.first.start();
    assert_has_all_that_was_confirmed(&active, &sent);
    wait_until_in_sync([&active, &standby]);
    assert!(!standby.process.has_said("READY"));
}

/// The first half is away while `missed` messages come and 50 go, and then has to take over.
/// Returns how many bytes it took to catch up.
fn rejoin_after_missing(missed: u64) -> u64 {
    const KEPT: u64 = 5000;
    let mut pair = Pair::wired([half(), half()], Duration::ZERO);
    let (first, mut second) = pair.start();
    first.mqsc("DEFINE QLOCAL(OLD)");
    put(&first, 0..KEPT);
    first.kill();
    second.wait_until_ready();
    second.load("Q").receive(50).assert_exactly(0..50);
    put(&second, KEPT..KEPT + missed);
    second.mqsc("DELETE QLOCAL(OLD)\nDEFINE QLOCAL(NEW)");

    let carried = || pair.wires.iter().map(|wire| wire.carried_bytes()).sum::<u64>();
    let before = carried();
    let mut first = pair.first.spawn();
    wait_until_in_sync([&first, &second]);
    let catching_up = carried() - before;
    second.kill();
    first.wait_until_ready();
    first.load("Q").drain().assert_exactly(50..KEPT + missed);
    let queues = first.mqsc("DISPLAY QLOCAL(*)");
    assert!(queues.contains("(NEW)") && !queues.contains("(OLD)"), "{queues}");
    first.stop();
    crate::tool(&["verify"], &pair.first.data()).assert_success();
    catching_up
}

#[test]
fn a_half_that_was_briefly_away_catches_up_from_the_log() {
    let carried_bytes = rejoin_after_missing(100);
    assert!(carried_bytes < 1 << 20, "{carried_bytes} bytes for 100 KB");
}

#[test]
fn a_half_that_missed_more_than_the_log_holds_is_sent_only_the_difference() {
    let carried_bytes = rejoin_after_missing(4000);
    assert!(carried_bytes < 7 << 20, "{carried_bytes} bytes for 4 MB of 9");
}

#[test]
fn a_blank_volume_replaces_a_lost_one() {
    let mut pair = Pair::new(half);
    let (first, mut second) = pair.start();
    put(&first, 0..3000);
    first.kill();
    std::fs::remove_dir_all(pair.first.data()).unwrap();
    let mut first = pair.first.spawn();
    second.wait_until_ready();
    wait_until_in_sync([&first, &second]);
    assert!(!first.process.has_said("READY"));
    second.stop();
    first.wait_until_ready();
    first.load("Q").drain().assert_exactly(0..3000);
}

#[test]
fn the_preferred_half_gets_the_work_back_until_the_preference_moves() {
    let mut pair = Pair::of([half(), half().argument("--ha-preferred")]);
    let (preferred, mut other) = pair.start();
    preferred.wait_for_ha("PREFLOC(Here)");
    put(&preferred, 0..10);
    preferred.kill();
    other.wait_until_ready();
    put(&other, 10..20);
    let preferred = pair.first.start();
    put(&preferred, 20..30);

    wait_until_in_sync([&preferred, &other]);
    other.mqsc("SET HA PREFERRED(HERE)");
    other.wait_until_ready();
    preferred.wait_for_ha("PREFLOC(Partner)");
    other.load("Q").drain().assert_exactly(0..30);
    other.mqsc("SET HA PREFERRED(NONE)");
    preferred.wait_for_ha("PREFLOC(None)");
}

#[test]
fn a_suspended_or_stopped_half_hands_over_at_once() {
    let mut pair = Pair::new(patient_half);
    let (mut first, mut second) = pair.start();
    put(&first, 0..10);
    first.mqsc("SUSPEND HA");
    second.wait_until_ready();
    first.wait_for_ha("HASTATUS(Suspended)");
    second.wait_for_ha("HASTATUS(Remote suspended)");
    put(&second, 10..20);

    first.mqsc("RESUME HA");
    wait_until_in_sync([&first, &second]);
    second.stop();
    first.wait_until_ready();
    first.load("Q").drain().assert_exactly(0..20);
}

#[test]
fn in_manual_mode_only_the_operator_promotes() {
    let mut pair = Pair::new(|| half().option("--ha-mode", "manual"));
    let (active, mut standby) = pair.start();
    let sent = kill_under_load(active);
    standby.wait_for_ha("HASTATUS(Remote unavailable)");
    thread::sleep(LONGER_THAN_DETECTION);
    assert!(!standby.process.has_said("READY"));
    standby.mqsc("SET HA ROLE(PRIMARY)");
    standby.wait_until_ready();
    assert_has_all_that_was_confirmed(&standby, &sent);
}

#[test]
fn halves_with_different_secrets_say_so_and_do_not_pair() {
    let Pair { first, second, .. } = Pair::new(half);
    let second = second.secret_file("--ha-secret-file", "not the one");
    for half in &mut [first.spawn(), second.spawn()] {
        half.wait_for_ha("different secrets");
        assert!(!half.process.has_said("READY"));
    }
}

#[test]
fn a_paused_half_finds_that_it_has_been_replaced() {
    let mut pair = Pair::new(half);
    let (mut first, mut second) = pair.start();
    put(&first, 0..10);
    first.process.signal(Signal::STOP);
    second.wait_until_ready();
    put(&second, 10..20);
    first.process.signal(Signal::CONT);
    first.wait_for_ha("HAROLE(Secondary)");
    wait_until_in_sync([&first, &second]);
    second.kill();
    first.wait_until_ready();
    first.load("Q").drain().assert_exactly(0..20);
}

#[test]
fn a_split_is_shown_on_both_sides_and_costs_nothing_until_a_winner_is_named() {
    let mut pair = Pair::wired([half(), half()], Duration::ZERO);
    let (mut loser, mut winner) = pair.start();
    put(&loser, 0..10);
    pair.cut();
    winner.wait_until_ready();
    put(&winner, 10..20);
    put(&loser, 100..130);
    pair.mend();
    for (side, depth) in [(&winner, 20), (&loser, 40)] {
        side.wait_for_ha("HASTATUS(Partitioned)");
        assert_eq!(side.depth("Q"), depth);
    }
    let split = |name| loser.number("DISPLAY HASTATUS", name);
    assert!(split("SPLITHERE") >= 30 << 10 && split("SPLITTHERE") >= 10 << 10);
    let [backup, file] = ["backup", "exported"].map(|name| pair.first.folder().join(name));
    loser.mqsc("ZCYCL 1052");
    loser.client(&["put", "Q"], "it would be lost\n").assert_refusal("2161");
    loser.client(&["backup", crate::text(&backup)], "").assert_success();

    winner.mqsc("SET HA ROLE(PRIMARY)\nDEFINE QLOCAL(LOST)");
    let saved = crate::setup(highbar_tests::Host::Linux);
    crate::tool(&["restore", crate::text(&backup)], &saved.data()).assert_success();
    saved.start().client(&["unload", "Q", crate::text(&file)], "").assert_success();
    winner.client(&["reload", "LOST", crate::text(&file)], "").assert_success();
    wait_until_in_sync([&winner, &loser]);
    winner.kill();
    loser.wait_until_ready();
    loser.load("Q").drain().assert_exactly(0..20);
    assert_eq!(loser.load("LOST").drain().runs, [0..10, 100..130]);
}

#[test]
fn a_damaged_page_is_repaired_from_the_partner() {
    let mut pair = Pair::new(patient_half);
    let (first, mut second) = pair.start();
    first.load("Q").size(4000).send(0..2000).assert_exactly(0..2000);
    first.mqsc("CHECKPOINT QMGR");
    first.kill();
    crate::damage::flip_page_of_message_1000(&pair.first);
    crate::tool(&["verify"], &pair.first.data()).assert_refusal("messages of queue Q");

    let mut first = pair.first.start();
    wait_until_in_sync([&first, &second]);
    let before = first.load("Q").size(4000).window(10).drain();
    second.wait_until_ready();
    wait_until_in_sync([&first, &second]);
    second.stop();
    first.wait_until_ready();
    let after = first.load("Q").size(4000).drain();
    let got =
        |number| [&before, &after].iter().any(|it| it.runs.iter().any(|r| r.contains(&number)));
    assert!((0..2000).all(got) && before.corrupt + after.corrupt == 0, "{before:?}, {after:?}");
    first.stop();
    crate::tool(&["verify"], &pair.first.data()).assert_success();
}
