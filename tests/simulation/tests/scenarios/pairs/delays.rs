//! A standby holds its leader's delayed messages, and moves them only once it has taken over.

use highbar_kernel::qmgr::{Definition, Kind};
use highbar_kernel::system::System;
use highbar_sim::Outage;

use super::*;
use crate::delays::{assert_in_turn, put_delayed, receive, scattered};

#[test]
fn they_come_once_after_a_takeover_whether_the_log_or_a_resync_brought_them() {
    for resyncs in [false, true] {
        let mut estate = pair(Mode::Pair);
        if resyncs {
            estate.cluster.stop(1, Outage::PowerCut);
            wait_long(&mut estate);
        }
        let put = async |system: System| {
            system.qmgr.define(Definition::new(Kind::LocalQueue, "DELAYED")).await.unwrap();
            let delays = scattered(20, 10, 100).chain(scattered(100, 1_000_000, 1000));
            put_delayed(&system, "DELAYED", delays, (500, true)).await
        };
        let due = estate.cluster.perform(0, "the puts", put).unwrap();
        if resyncs {
            for order in [Order::Flood, Order::Flood, Order::Checkpoint] {
                work(&mut estate, 0, order);
            }
            estate.start(1);
            let is_resyncing = |it: System| it.qmgr.is_resyncing();
            estate.await_that("a resync", |it| it.cluster.system(1).is_some_and(is_resyncing));
        }
        estate.settle();
        estate.cluster.stop(0, Outage::PowerCut);
        await_serving(&mut estate, 1);
        let left = |estate: &Estate| {
            let status = estate.cluster.system(1).unwrap().qmgr.queue_status("DELAYED").unwrap();
            (status.depth, status.delayed_messages)
        };
        assert_eq!(left(&estate), (20, 100));
        estate.cluster.simulator(1).shift_wall_clock(1_000_000);
        let arrivals =
            estate.cluster.perform(1, "the gets", async |it| receive(&it, "DELAYED", 120).await);
        assert_in_turn(&arrivals.unwrap(), &due);
        assert_eq!(left(&estate), (0, 0));
    }
}
