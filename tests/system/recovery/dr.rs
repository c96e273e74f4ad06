//! Disaster recovery between real processes.

use std::time::Duration;

use highbar_tests::{Host, Pair, Server, dr_sites, wait_until_in_sync};

use crate::{half, put, setup};

const ROUND_TRIP: Duration = Duration::from_millis(100);

#[track_caller]
fn wait_for_depth(server: &Server, depth: u64) {
    server.wait_until_shown("DISPLAY QLOCAL(Q) CURDEPTH", &format!("CURDEPTH({depth})"));
}

#[test]
fn the_recovery_site_takes_over_when_told_and_gives_the_work_back() {
    // With no start-up commands, which would be work that only the returning site has.
    let site = || [setup(Host::Linux)];
    let ([main], [recovery], _wires) = dr_sites(site(), site(), ROUND_TRIP);
    let (primary, mut secondary) = (main.start(), recovery.spawn());
    primary.mqsc("DEFINE QLOCAL(Q)");
    put(&primary, 0..3000);
    wait_for_depth(&secondary, 3000);
    assert!(secondary.wait_for_dr("DRSTATUS(Normal)").contains("DRROLE(Secondary)"));
    assert!(secondary.load("Q").send(0..1).error.contains("2543"));
    primary.kill();
    secondary.wait_for_dr("DRSTATUS(Remote unavailable)");
    assert!(!secondary.process.has_said("READY"));
    secondary.mqsc("SET DR ROLE(PRIMARY)");
    secondary.wait_until_ready();
    secondary.load("Q").receive(1000).assert_exactly(0..1000);
    put(&secondary, 3000..6000);

    let mut returned = main.spawn();
    returned.wait_for_dr("DRROLE(");
    returned.mqsc("SET DR ROLE(SECONDARY)");
    returned.wait_for_dr("DRSTATUS(Normal)");
    wait_for_depth(&returned, 5000);
    secondary.mqsc("SET DR ROLE(SECONDARY)");
    secondary.wait_for_dr("DRROLE(Secondary)");
    returned.process.has_said("");
    returned.mqsc("SET DR ROLE(PRIMARY)");
    returned.wait_until_ready();
    returned.load("Q").drain().assert_exactly(1000..6000);
    wait_for_depth(&secondary, 0);
}

#[test]
fn a_cut_holds_no_client_up_and_what_it_hid_is_kept_until_a_site_gives_way() {
    let ([main], [recovery], wires) = dr_sites([half()], [half()], Duration::ZERO);
    let (loser, mut winner) = (main.start(), recovery.spawn());
    put(&loser, 0..10);
    wait_for_depth(&winner, 10);
    wires.iter().for_each(|wire| wire.cut());
    put(&loser, 100..3100);
    loser.wait_for_dr("DRSTATUS(Remote unavailable)");
    assert!(loser.number("DISPLAY DRSTATUS", "OUTOFSYNC") >= 3000 << 10);
    winner.wait_for_dr("DRSTATUS(Remote unavailable)");
    winner.mqsc("SET DR ROLE(PRIMARY)");
    winner.wait_until_ready();
    put(&winner, 10..20);

    wires.iter().for_each(|wire| wire.mend());
    for (side, depth) in [(&winner, 20), (&loser, 3010)] {
        side.wait_for_dr("DRSTATUS(Partitioned)");
        assert_eq!(side.depth("Q"), depth);
    }
    loser.mqsc("SET DR ROLE(SECONDARY)");
    loser.wait_for_dr("DRROLE(Secondary)");
    winner.mqsc("SET DR ROLE(PRIMARY)");
    loser.wait_for_dr("DRSTATUS(Normal)");
    wait_for_depth(&loser, 20);
}

#[test]
fn recovery_follows_a_pair_through_a_failover_and_can_be_a_pair_itself() {
    let (main, recovery, _wires) = dr_sites([half(), half()], [half(), half()], Duration::ZERO);
    let (mut main, mut recovery) = (Pair::of(main), Pair::of(recovery));
    let (active, mut standby) = main.start();
    let (mut far_active, mut far_standby) = recovery.start_in_sync();
    put(&active, 0..100);
    active.kill();
    standby.wait_until_ready();
    put(&standby, 100..200);
    wait_for_depth(&far_active, 200);
    standby.kill();

    far_active.wait_for_dr("DRSTATUS(Remote unavailable)");
    far_active.mqsc("SET DR ROLE(PRIMARY)");
    far_active.wait_until_ready();
    put(&far_active, 200..300);
    wait_until_in_sync([&far_active, &far_standby]);
    far_active.kill();
    far_standby.wait_until_ready();
    far_standby.load("Q").drain().assert_exactly(0..300);
}
