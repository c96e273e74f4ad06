//! Serving until a clean stop, or until the volume fails.

use alloc::format;
use alloc::string::String;
use core::task::Poll;

use highbar_broker::channels;
use highbar_broker::system::System;
use highbar_queues::Qmgr;
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Class, Duration, Ecbs, wait_for};
use highbar_store::Fault;

use super::Exit;

/// How long a clean stop waits for client ECBs to end.
const CLIENT_GRACE: Duration = Duration::from_secs(3);
pub const CLIENT_CHECK: Duration = Duration::from_millis(5);
/// How long the status of a failed volume can be seen before the system ends.
const FAULT_LINGER: Duration = Duration::from_secs(10);

/// Waits for a request to stop, or for the volume to fail.
pub async fn ends_cleanly(system: &System) -> bool {
    wait_for(|waker| match system.qmgr.poll_fault(waker) {
        Poll::Ready(_) => Poll::Ready(false),
        Poll::Pending => system.poll_stopping(waker).map(|()| true),
    })
    .await
}

pub async fn serve(system: &System) -> Exit {
    let System { ecbs, qmgr, console, replica, .. } = system;
    if ends_cleanly(system).await {
        let deadline = ecbs.now() + CLIENT_GRACE;
        while ecbs.now() < deadline
            && ecbs.programs().iter().any(|used| used.class == Class::Client)
        {
            ecbs.sleep_for(CLIENT_CHECK).await;
        }
        qmgr.set_serving(false);
        channels::store_doubts_for_stop(system).await;
        if !replica.can_commit().await || qmgr.checkpoint().await.is_ok() {
            replica.leave().await;
            return Exit::Stopped;
        }
    }
    let cause = announce_fault(console, wait_for(|waker| qmgr.poll_fault(waker)).await);
    replica.leave().await;
    ecbs.within(FAULT_LINGER, wait_for(|waker| system.poll_stopping(waker))).await;
    Exit::Failed(cause)
}

pub async fn end_stop(ecbs: &Ecbs, qmgr: &Qmgr) -> Exit {
    let console = Console::new(ecbs.clone());
    if let Err(fault) = qmgr.keep_nonpersistent().await {
        return Exit::Failed(announce_fault(&console, fault));
    }
    console.say(id!("HBAR0106I"), "queue manager stopped");
    Exit::Stopped
}

fn announce_fault(console: &Console, fault: Fault) -> String {
    let cause = format!("the volume has stopped: {fault}");
    let text = format!("{cause}. Nothing more is confirmed; what was confirmed is safe");
    console.say(id!("HBAR0300E"), text);
    cause
}
