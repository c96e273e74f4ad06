//! Witness mode, with a real etcd.

use std::time::Duration;

use highbar_kernel::replica::etcd::{self, Roles, Seen};
use highbar_tests::{Etcd, Pair, fail_over_repeatedly, reserved_address, skip, wait_until_in_sync};

use crate::ha::{assert_has_all_that_was_confirmed, kill_under_load};
use crate::{half, on_dispatcher, put};

#[test]
fn the_key_changes_only_from_the_revision_that_was_seen() {
    let etcd = Etcd::start();
    let members = vec![reserved_address().into(), etcd.address.into()];
    on_dispatcher(async |ecbs| {
        let key = etcd::Etcd::new(&ecbs, members, "a \"key\"".into(), Duration::from_secs(60));
        let absent = Seen { roles: None, revision: 0 };
        let roles = Roles { epoch: 1, primary: u64::MAX, in_sync: Some(2) };
        assert!(key.swap(0, roles).await.is_err(), "a swap is not tried on a second member");
        assert_eq!(key.read().await, Ok(absent));
        assert_eq!(key.swap(7, roles).await, Ok(Err(absent)));
        let first = key.swap(0, roles).await.unwrap().unwrap();
        assert_eq!((first.roles, key.read().await), (Some(roles), Ok(first)));
        let alone = Roles { in_sync: None, ..roles };
        assert_eq!(key.swap(0, alone).await, Ok(Err(first)));
        let second = key.swap(first.revision, alone).await.unwrap().unwrap();
        assert_eq!(key.swap(first.revision, roles).await, Ok(Err(second)));
    });
}

#[test]
fn an_outage_of_the_witness_stops_a_takeover_but_not_a_healthy_pair() {
    let mut etcd = Etcd::start();
    let mut pair = Pair::new(|| half().witness(&etcd));
    let (active, mut standby) = pair.start();
    etcd.kill();
    let sent = kill_under_load(active);
    standby.wait_for_ha("HASTATUS(Remote unavailable)");
    standby.wait_for_ha("WITNESS(Unavailable)");
    assert!(!standby.process.has_said("READY"));
    etcd.restart();
    standby.wait_until_ready();
    assert_has_all_that_was_confirmed(&standby, &sent);
}

#[test]
fn a_standby_that_has_missed_messages_never_takes_over() {
    let etcd = Etcd::start();
    let mut pair = Pair::new(|| half().witness(&etcd));
    let (active, standby) = pair.start();
    standby.kill();
    put(&active, 0..10);
    active.kill();
    let mut stale = pair.second.spawn();
    stale.wait_for_ha("WITNESS(Available)");
    std::thread::sleep(crate::LONGER_THAN_DETECTION);
    assert!(!stale.process.has_said("READY"));
    let active = pair.first.start();
    wait_until_in_sync([&active, &stale]);
    active.kill();
    stale.wait_until_ready();
    stale.load("Q").drain().assert_exactly(0..10);
}

#[test]
fn only_one_side_of_a_cut_confirms() {
    let etcd = Etcd::start();
    let mut pair = Pair::wired([(); 2].map(|()| half().witness(&etcd)), Duration::ZERO);
    let (first, second) = pair.start();
    pair.cut();
    let sides = [&first, &second];
    let tries = |side: usize| sides[side].load("Q").time_limit(Duration::from_secs(1)).send(0..1);
    let winner = (0..200).map(|turn| turn % 2).find(|side| {
        std::thread::sleep(Duration::from_millis(200));
        tries(*side).count() == 1
    });
    let winner = winner.expect("neither side serves");
    assert_eq!(tries(1 - winner).count(), 0);
    pair.mend();
    wait_until_in_sync(sides);
    sides[winner].wait_for_ha("HAROLE(Primary)");
}

#[test]
fn jms_transactions_lose_and_double_nothing_through_partitions() {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can make network namespaces");
    }
    let account = fail_over_repeatedly(3, |failover| println!("{failover:?}"));
    assert!(account.contains("each once"), "{account}");
}
