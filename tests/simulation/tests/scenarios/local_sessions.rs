//! ECBs that put and get through a session of their own.

use highbar_kernel::ecb::{Duration, join, wait_for};
use highbar_kernel::message::reading::Start;
use highbar_kernel::message::{Properties, compose};
use highbar_kernel::qmgr::OpenOptions;
use highbar_kernel::security::Caller;
use highbar_kernel::session::{Action, LocalSession, Refusal};
use highbar_kernel::system::System;
use highbar_sim::Outage;

use crate::site::Site;

fn message() -> Vec<u8> {
    compose(true, Properties::default(), &[], b"body")
}

async fn put(session: &mut LocalSession, name: &str, message: &[u8]) -> Result<(), Refusal> {
    let mut queue = session.open(name, OpenOptions::OUTPUT).unwrap().unwrap().into();
    wait_for(|waker| session.poll_put(&mut queue, message, waker)).await
}

fn depths(system: &System) -> [u64; 2] {
    ["A", "B"].map(|name| system.qmgr.queue_status(name).unwrap().depth)
}

#[test]
fn a_get_and_a_put_commit_together_or_not_at_all_and_are_accounted_for() {
    let mut site = Site::new("");
    site.run(async |system| {
        let mut session = LocalSession::connect(&system, Caller::console(), "payroll").unwrap();
        put(&mut session, "A", &message()).await.unwrap();
        session.commit().await.unwrap();
        let input = session.open("A", OpenOptions::INPUT).unwrap().unwrap();
        for (backouts, commits) in [(0, false), (1, true)] {
            session.begin().unwrap();
            let (lease, mut read) =
                (session.get(&input, Duration::from_secs(60)).await, Start::default());
            let lease = lease.unwrap().unwrap();
            session.read(&lease, usize::MAX, &mut read).await.unwrap();
            assert_eq!((&read.0, lease.backout_count()), (&message(), backouts));
            session.settle(lease, Action::Remove);
            put(&mut session, "B", &read.0).await.unwrap();
            if !commits {
                session.back_out();
            }
            session.commit().await.unwrap();
            assert_eq!(depths(&system), if commits { [0, 1] } else { [1, 0] });
        }
        let [connection] = &system.registry.connections()[..] else { panic!("there is one") };
        let usage = connection.usage();
        assert_eq!(&*connection.identity.appltag, "payroll");
        assert_eq!((usage.counts.puts, usage.counts.gets), (3, 2));
        assert_eq!((usage.commits, usage.backouts), (1, 1));
    });
    site.restart(Outage::PowerCut);
    assert_eq!(site.run(async |system| depths(&system)), [0, 1]);
}

#[test]
fn a_get_waits_for_a_put_but_no_longer_than_it_was_told() {
    Site::new("").run(async |system| {
        let (getter, mut putter) = (LocalSession::own(&system), LocalSession::own(&system));
        let (input, started) =
            (getter.open("A", OpenOptions::INPUT).unwrap().unwrap(), system.ecbs.now());
        assert!(getter.get(&input, Duration::from_secs(1)).await.unwrap().is_none());
        assert!(system.ecbs.now() >= started + Duration::from_secs(1));
        let late_put = async {
            system.ecbs.sleep_for(Duration::from_secs(1)).await;
            put(&mut putter, "A", &message()).await.unwrap();
            putter.commit().await.unwrap();
        };
        let (got, ()) = join(getter.get(&input, Duration::from_secs(60)), late_put).await;
        assert!(got.unwrap().is_some());
        assert_eq!(system.registry.connection_count(), 0);
    });
}

#[test]
fn an_ecb_is_held_to_its_callers_authority_and_to_whole_messages() {
    Site::new("").run(async |system| {
        let stranger = LocalSession::new(&system, Caller::nobody(), "");
        assert!(stranger.open("A", OpenOptions::BROWSE).is_err());
        let refusal = put(&mut LocalSession::own(&system), "A", b"bare bytes").await.unwrap_err();
        assert_eq!(refusal.condition, "amqp:decode-error");
    });
}
