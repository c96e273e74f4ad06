//! STREAMQ: what a put's copy shares with it, and what it does not.

use highbar_kernel::admin;
use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::message::{Properties, compose};
use highbar_kernel::qmgr::OpenOptions;
use highbar_kernel::session::{LocalSession, Refusal};
use highbar_kernel::system::System;

use crate::site::{K, Site};

/// Puts so many on A, in one unit of work if they are several.
async fn put(system: &System, count: u64, length: usize) -> Result<(), Refusal> {
    let mut session = LocalSession::own(system);
    let mut queue = session.open("A", OpenOptions::OUTPUT).unwrap().unwrap().into();
    let message = compose(true, Properties::default(), &[], &vec![7; length]);
    if count > 1 {
        session.begin()?;
    }
    for _ in 0..count {
        wait_for(|waker| session.poll_put(&mut queue, &message, waker)).await?;
    }
    session.commit().await
}

fn depths(site: &Site) -> [u64; 2] {
    ["A", "B"].map(|name| {
        let status = site.qmgr.queue_status(name).unwrap();
        assert_eq!(status.counts.uncommitted_puts, 0);
        status.depth
    })
}

#[test]
fn a_full_stream_queue_fails_a_put_only_if_the_copy_is_required() {
    for (quality, expected) in [("MUSTDUP", [2, 2]), ("BESTEF", [5, 3])] {
        let site = Site::new("");
        site.command(&format!("ALTER QLOCAL(A) STREAMQ(B) STRMQOS({quality})"));
        site.command("ALTER QLOCAL(B) MAXDEPTH(3)");
        site.run(async |system| put(&system, 2, K).await).unwrap();
        assert_eq!(site.run(async |system| put(&system, 3, K).await).is_ok(), quality == "BESTEF");
        assert_eq!(depths(&site), expected);
        let doctor = site.run(async |system| admin::execute(&system, "DISPLAY DOCTOR").await);
        assert!(format!("{doctor:?}").contains("B has not taken copies from A: 2053"));
    }
}

#[test]
fn optional_copies_give_way_to_a_unit_that_needs_all_its_room() {
    let site = Site::new("MQM=2M");
    site.command("ALTER QMGR MAXUMSGS(9)");
    site.command("ALTER QLOCAL(A) STREAMQ(B)");
    site.run(async |system| put(&system, 9, K).await).unwrap();
    assert_eq!(depths(&site), [9, 9]);
    site.run(async |system| put(&system, 9, 50 * K).await).unwrap();
    assert_eq!(depths(&site), [18, 9]);
    assert_eq!(site.qmgr.queue_status("A").unwrap().counts.missed_copies, 9);
}

#[test]
fn a_copy_is_missed_once_however_often_its_put_must_wait() {
    for target in ["B", "GONE"] {
        let site = Site::new("MQM=2M");
        site.command(&format!("ALTER QLOCAL(A) STREAMQ({target})"));
        site.command("ALTER QLOCAL(B) PUT(DISABLED)");
        put_in_open_units(&site);
        assert_eq!(site.qmgr.queue_status("A").unwrap().counts.missed_copies, 32);
        site.command("ALTER QLOCAL(A) PUT(DISABLED)");
        site.run(async |system| put(&system, 1, K).await).unwrap_err();
        assert_eq!(site.qmgr.queue_status("A").unwrap().counts.missed_copies, 32);
    }
}

/// Together they take more than staging's share of 2 MB.
fn put_in_open_units(site: &Site) {
    site.run(async |system| {
        let mut sessions = Vec::from_iter((0..8).map(|_| LocalSession::own(&system)));
        for (fill, session) in (0..).zip(&mut sessions) {
            let mut queue = session.open("A", OpenOptions::OUTPUT).unwrap().unwrap().into();
            let message = compose(true, Properties::default(), &[], &vec![fill; 50 * K]);
            session.begin().unwrap();
            for _ in 0..4 {
                wait_for(|waker| session.poll_put(&mut queue, &message, waker)).await.unwrap();
            }
        }
        assert!(system.qmgr.staging_use().pool_records > 0);
        for session in &mut sessions {
            session.commit().await.unwrap();
        }
    });
}

#[test]
fn copies_come_whole_out_of_a_spill() {
    let site = Site::new("MQM=2M");
    site.command("ALTER QLOCAL(A) STREAMQ(B) STRMQOS(MUSTDUP)");
    put_in_open_units(&site);
    assert_eq!(depths(&site), [32, 32]);
    site.run(async |system| {
        let session = LocalSession::own(&system);
        let copies = session.open("B", OpenOptions::BROWSE).unwrap().unwrap();
        for fill in (0..32).map(|number| number / 4) {
            let (lease, mut copy) =
                (session.get(&copies, Duration::ZERO).await.unwrap().unwrap(), Default::default());
            session.read(&lease, usize::MAX, &mut copy).await.unwrap();
            assert!(copy.0 == compose(true, Properties::default(), &[], &vec![fill; 50 * K]));
        }
    });
}

#[test]
fn what_ibm_does_not_allow_is_refused() {
    let site = Site::new("");
    site.command("ALTER QLOCAL(A) STREAMQ(B)");
    site.command("DEFINE QMODEL(M)");
    for attributes in
        ["STREAMQ(C)", "STREAMQ(A)", "STREAMQ(M)", "STREAMQ(B) USAGE(XMITQ)", "STREAMQ(SYSTEM.X)"]
    {
        let command = format!("ALTER QLOCAL(C) {attributes}");
        let reply = site.run(async move |system| admin::execute(&system, &command).await);
        assert!(!reply.is_ok() && format!("{reply:?}").contains("STREAMQ"), "{reply:?}");
    }
}
