//! BODELAY, BOMULT and BOMAXDLY: a message that is backed out comes again after a growing pause.

use std::task::Poll;

use highbar_kernel::ecb::{Duration, millis, wait_for};
use highbar_kernel::qmgr::{Got, OpenOptions};
use highbar_kernel::system::System;
use highbar_sim::Outage;

use crate::site::*;

#[test]
fn the_pause_grows_to_its_limit_while_other_messages_go_by_and_consumers_come_and_go() {
    for (attributes, pauses_ms) in [
        ("BODELAY(1000) BOMULT(150) BOMAXDLY(3000)", [1000, 1500, 2250, 3000, 3000]),
        ("BODELAY(300)", [300, 600, 1200, 2400, 3000]),
    ] {
        let site = Site::new("MQM=2M");
        site.command(&format!("ALTER QLOCAL(A) {attributes}"));
        site.put("A", 0..6, 100);
        site.run(async move |System { qmgr, ecbs, .. }| {
            let open = || qmgr.open("A", OpenOptions::INPUT).unwrap();
            let (_, mut failing) = get(&qmgr, &open()).await.unwrap();
            for (next, pause_ms) in (1..).zip(pauses_ms) {
                let started = ecbs.now();
                qmgr.back_out(failing);
                let (id, lease) = get(&qmgr, &open()).await.unwrap();
                assert_eq!(id, next);
                qmgr.remove(lease);
                ecbs.sleep_for(Duration::from_millis(pause_ms - 10)).await;
                let (handle, mut others) = (open(), Vec::new());
                failing = wait_for(|waker| {
                    while let Got::Message(lease) = qmgr.get(&handle, waker).unwrap() {
                        if lease.backout_count() > 0 {
                            return Poll::Ready(lease);
                        }
                        others.push(lease);
                    }
                    Poll::Pending
                })
                .await;
                let waited_ms = millis(ecbs.now() - started);
                assert!((pause_ms..pause_ms + 100).contains(&waited_ms), "{waited_ms} ms");
            }
        });
    }
}

#[test]
fn a_restart_ends_no_pause_early() {
    let mut site = Site::new("MQM=2M");
    site.command("ALTER QLOCAL(A) BODELAY(60000)");
    site.put("A", 0..3, 100);
    site.run(async |System { qmgr, .. }| {
        let handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
        qmgr.back_out(get(&qmgr, &handle).await.unwrap().1);
        qmgr.wait_for_commits().await.unwrap();
    });
    site.restart(Outage::PowerCut);
    for (wait_s, expected) in [(0, &[1, 2][..]), (59, &[]), (1, &[0])] {
        site.run(async move |it| it.ecbs.sleep_for(Duration::from_secs(wait_s)).await);
        assert_eq!(site.drain("A"), expected);
    }
}
