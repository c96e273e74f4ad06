//! A standby's table follows its leader's, by the log and by a resync, and judges its logins.

use highbar_kernel::qmgr::{TableChange, TableKind};
use highbar_kernel::security::rules::{Change, User};
use highbar_kernel::system::System;
use highbar_sim::Outage;

use super::*;

const PASSWORDS: [&str; 3] = ["first", "second", "third"];

/// `None` deletes the user. A ledger of the same name changes with it.
fn set_user(estate: &mut Estate, node: usize, name: &'static str, password: Option<&'static str>) {
    let changed = estate.cluster.perform(node, "a change", async move |system| {
        let hash = system.security.hash(password.unwrap_or("").as_bytes(), 1).await;
        let user = password.map(|_| User { hash: Some(hash), ..User::default() });
        let turn = system.qmgr.admin_turn().await;
        system.security.change(&turn, vec![Change::User(name.into(), user)]).await?;
        let (key, value) = (name.as_bytes().into(), password.map(Vec::from));
        system.qmgr.change_table(vec![TableChange { kind: TableKind::Ledger, key, value }]).await
    });
    assert_eq!(changed, Some(Ok(())));
}

/// Of the users `a` and `b`, these and no others sign in at both halves, whose tables are alike.
#[track_caller]
fn assert_logins(estate: &mut Estate, expected: &[(&str, &str)]) {
    estate.settle();
    let [one, other] = [0, 1].map(|node| {
        let found = estate.cluster.perform(node, "the logins", async |system| {
            system.security.refresh().await;
            assert!(!system.security.is_damaged());
            let mut passed = Vec::new();
            for (name, password) in ["a", "b"].iter().flat_map(|it| PASSWORDS.map(|by| (*it, by))) {
                let client = ([127, 0, 0, 1], 1).into();
                if system.security.log_in(name, password.as_bytes(), client).await {
                    passed.push((name, password));
                }
            }
            let table = system.qmgr.table();
            let records = TableKind::ALL.into_iter().flat_map(|kind| table.iter(kind));
            (passed, Vec::from_iter(records.map(|(key, value)| (key.to_vec(), value.to_vec()))))
        });
        found.unwrap()
    });
    assert_eq!(one.0, expected);
    assert_eq!(one, other);
}

#[test]
fn a_standby_judges_logins_by_each_change_that_it_is_sent_and_so_after_taking_over() {
    let mut estate = pair(Mode::Pair);
    set_user(&mut estate, 0, "a", Some("first"));
    set_user(&mut estate, 0, "b", Some("first"));
    assert_logins(&mut estate, &[("a", "first"), ("b", "first")]);
    set_user(&mut estate, 0, "a", Some("second"));
    set_user(&mut estate, 0, "b", None);
    assert_logins(&mut estate, &[("a", "second")]);
    set_user(&mut estate, 0, "a", Some("third"));
    estate.cluster.stop(0, Outage::PowerCut);
    await_serving(&mut estate, 1);
    assert_logins(&mut estate, &[("a", "third")]);
}

#[test]
fn a_resync_brings_the_records_that_were_added_replaced_deleted_and_moved() {
    let mut estate = pair(Mode::Pair);
    let changes = [
        [("a", Some("first")), ("b", Some("first"))],
        [("a", Some("second")), ("b", None)],
        [("a", None), ("b", Some("third"))],
    ];
    for (round, changes) in changes.into_iter().enumerate() {
        estate.cluster.stop(1, Outage::PowerCut);
        wait_long(&mut estate);
        changes.iter().for_each(|(name, password)| set_user(&mut estate, 0, name, *password));
        if round == 2 {
            let compact = async |it: System| it.qmgr.compact_table().await;
            assert_eq!(estate.cluster.perform(0, "a compaction", compact), Some(Ok(())));
        }
        // Enough that the log no longer has what the standby lacks.
        for order in [Order::Flood, Order::Flood, Order::Checkpoint] {
            work(&mut estate, 0, order);
        }
        estate.start(1);
        let is_resyncing = |it: System| it.qmgr.is_resyncing();
        estate.await_that("a resync", |it| it.cluster.system(1).is_some_and(is_resyncing));
        let expected = changes.into_iter().filter_map(|(name, it)| Some((name, it?)));
        assert_logins(&mut estate, &Vec::from_iter(expected));
    }
}

#[test]
fn the_loser_of_a_split_keeps_none_of_its_own_records() {
    for has_table in [false, true] {
        let mut estate = pair(Mode::Pair);
        if has_table {
            set_user(&mut estate, 0, "a", Some("first"));
            estate.settle();
        }
        cut(&estate, 0, 1);
        _ = [0, 1].map(|node| work(&mut estate, node, Order::Put(5)));
        set_user(&mut estate, 0, "a", Some("second"));
        set_user(&mut estate, 1, "b", Some("third"));
        set_user(&mut estate, 1, "a", Some("third"));
        estate.heal();
        wait_long(&mut estate);
        obey(&mut estate, 0, Command::MakeHaPrimary);
        wait_long(&mut estate);
        assert_logins(&mut estate, &[("a", "second")]);
    }
}
