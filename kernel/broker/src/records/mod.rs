//! The ECB that writes accounting and statistics records, as JSON messages on MQ's two queues.

mod accounting;
mod outbox;
mod statistics;

use alloc::string::String;
use core::task::Poll;

use highbar_hal::Utc;
use highbar_queues::attribute::{ACCTMQI, ACCTQ, STATINT, STATMQI, STATQ};
use highbar_queues::{AttributeId, Definition, Kind, Reason};
use highbar_runtime::ecb::{Class, Duration, EcbLimit, WallTime, defer, wait_for};
use outbox::Outbox;
use statistics::Interval;

use crate::registry::Due;
use crate::system::System;

const ACCOUNTING_QUEUE: &str = "SYSTEM.ADMIN.ACCOUNTING.QUEUE";
const STATISTICS_QUEUE: &str = "SYSTEM.ADMIN.STATISTICS.QUEUE";
const TICK: Duration = Duration::from_secs(1);
const USUAL_INTERVAL_S: i64 = 1800;

/// Such a queue is meant to be full if nobody reads it.
pub fn is_record_queue(name: &str) -> bool {
    [ACCOUNTING_QUEUE, STATISTICS_QUEUE].contains(&name)
}

/// Makes the queues that the queue manager's switches call for, so that a reader can open them
/// before the first record.
pub async fn define_queues(system: &System) -> Result<(), Reason> {
    let switches = Switches::read(system);
    for (queue, ids) in [(ACCOUNTING_QUEUE, [ACCTMQI, ACCTQ]), (STATISTICS_QUEUE, [STATMQI, STATQ])]
    {
        if ids.into_iter().any(|id| switches.is_on(id)) {
            outbox::define(system, queue).await?;
        }
    }
    Ok(())
}

pub fn start(system: &System) -> Result<(), EcbLimit> {
    system.ecbs.create(Class::Background, "RECORDS", serve(system.clone()))
}

async fn serve(system: System) {
    let mut accounts = Outbox::new(&system, ACCOUNTING_QUEUE);
    let mut statistics = Outbox::new(&system, STATISTICS_QUEUE);
    let mut interval = Interval::begin(&system);
    let mut tick = system.ecbs.sleep_for(TICK);
    loop {
        let due = wait_for(|waker| match tick.poll_elapsed(waker) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => system.registry.poll_due(waker).map(Some),
        });
        let (due, switches) = (due.await, Switches::read(&system));
        match due {
            Some(Due::LastAccount { conn, missed }) => {
                accounts.skip(missed);
                accounting::write(&conn, true, &switches, &mut accounts).await;
            }
            Some(Due::Statistics) => interval.end(&switches, &mut statistics).await,
            None => {
                tick = system.ecbs.sleep_for(TICK);
                accounting::write_intermediate(&switches, &mut accounts).await;
                if switches.has_passed(STATINT, interval.started) {
                    interval.end(&switches, &mut statistics).await;
                }
            }
        }
        defer().await;
    }
}

/// The queue manager's attributes as they are now.
struct Switches<'a> {
    system: &'a System,
    qmgr: Option<Definition>,
}

impl<'a> Switches<'a> {
    fn read(system: &'a System) -> Self {
        Self { system, qmgr: system.qmgr.definition(Kind::QueueManager, "") }
    }

    fn number(&self, id: AttributeId) -> Option<i64> {
        self.qmgr.as_ref()?.number(id)
    }

    fn is_on(&self, id: AttributeId) -> bool {
        self.number(id) == Some(1)
    }

    /// A queue's own ON or OFF overrules the queue manager's, unless that is NONE.
    fn covers(&self, queue: &str, switch: AttributeId) -> bool {
        let own = || self.system.qmgr.queue_number(queue, switch);
        self.number(switch) != Some(2)
            && match own() {
                Some(1) => false,
                Some(2) => true,
                _ => self.is_on(switch),
            }
    }

    /// `interval` is ACCTINT or STATINT. One of zero never passes.
    fn has_passed(&self, interval: AttributeId, since: WallTime) -> bool {
        let seconds = self.number(interval).unwrap_or(USUAL_INTERVAL_S).unsigned_abs();
        // A clock that has been set back must not hold records up until it comes round again.
        let now = self.system.ecbs.wall();
        seconds > 0 && (now.max(since) - now.min(since)).as_secs() >= seconds
    }
}

fn timestamp(time: WallTime) -> String {
    Utc::at(time.millis()).map(Utc::rfc_3339).unwrap_or_default()
}
