//! Nonpersistent messages are not replicated. They outlast a clean stop only if no partner serves.

use highbar_kernel::qmgr::{Definition, Kind};
use highbar_kernel::system::System;

use super::*;
use crate::site::put_all;

/// On a queue of their own, on machine 0.
fn with_ten(mut estate: Estate) -> Estate {
    let put = async |System { qmgr, .. }| {
        qmgr.define(Definition::new(Kind::LocalQueue, "PLAIN")).await.unwrap();
        put_all(&qmgr, "PLAIN", 0..10, 100, false).await
    };
    assert_eq!(estate.cluster.perform(0, "the puts", put), Some(Ok(())));
    estate
}

fn stop(estate: &mut Estate, node: usize) {
    estate.ask_to_stop(node);
    estate.await_that("the stop", |it| !it.cluster.is_running(node));
}

fn depth(estate: &Estate, node: usize) -> u64 {
    estate.cluster.system(node).unwrap().qmgr.queue_status("PLAIN").unwrap().depth
}

#[test]
fn they_are_back_if_the_half_that_kept_them_is_the_next_to_serve() {
    for mode in [Mode::Pair, Mode::Witness] {
        let mut estate = with_ten(pair(mode));
        obey(&mut estate, 0, Command::SetPreferred);
        [1, 0].into_iter().for_each(|node| stop(&mut estate, node));
        assert_eq!(estate.settle(), 0);
        assert_eq!([depth(&estate, 0), depth(&estate, 1)], [10, 0]);
    }
}

#[test]
fn they_are_gone_for_good_once_the_partner_has_served() {
    for (mode, stops_too) in [(Mode::Pair, false), (Mode::Pair, true), (Mode::Witness, true)] {
        let mut estate = with_ten(pair(mode));
        obey(&mut estate, 0, Command::SetPreferred);
        wait_long(&mut estate);
        stop(&mut estate, 0);
        await_serving(&mut estate, 1);
        assert_eq!(depth(&estate, 1), 0);
        if stops_too {
            stop(&mut estate, 1);
        }
        estate.start_all();
        await_serving(&mut estate, 0);
        assert_eq!(depth(&estate, 0), 0);
        let console = estate.cluster.simulator(0).console();
        assert!(console.iter().any(|line| line.contains("10 nonpersistent messages are dropped")));
    }
}

#[test]
fn a_dr_primary_keeps_them() {
    let mut estate = with_ten(estate_of(Layout::new(Mode::Witness, [1, 1])));
    stop(&mut estate, 0);
    assert_eq!(estate.settle(), 0);
    assert_eq!(depth(&estate, 0), 10);
}
