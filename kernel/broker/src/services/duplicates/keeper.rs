//! The ECB that reads the private queue. What it finds there at first is the table. From then on
//! it only removes records: those that are superseded, and the oldest when there are too many.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::task::Poll;

use highbar_queues::{Definition, Got, Handle, Kind, Lease, Qmgr, Reason};
use highbar_runtime::ecb::{defer, wait_for};

use super::{QUEUE, SERIES_MAX, Series, Table, tenancy};
use crate::message::reading::Start;
use crate::system::System;

const RECORDS_PER_TURN: usize = 1024;
/// How often it looks whether the system is back in NORM state.
const QUIESCED_RECHECK_NS: u64 = 1_000_000_000;

/// The last record of each series.
#[derive(Default)]
struct Kept {
    serials: BTreeMap<Rc<str>, u64>,
    by_serial: BTreeMap<u64, (Rc<str>, Lease)>,
}

pub(super) async fn serve(system: System, table: Rc<Table>) {
    let reason = loop {
        match keep(&system.qmgr, &table).await {
            Err(Reason::Quiescing) => system.ecbs.sleep_for(QUIESCED_RECHECK_NS).await,
            Err(reason) => break reason,
        }
    };
    table.failure.set(Some(reason));
    table.has_keeper.set(false);
    table.producers.wake_all();
}

async fn keep(qmgr: &Qmgr, table: &Table) -> Result<core::convert::Infallible, Reason> {
    if let Err(Reason::UnknownObjectName) = qmgr.open_private(QUEUE) {
        qmgr.define(Definition::new(Kind::LocalQueue, QUEUE)).await?;
    }
    let (queue, mut kept) = (qmgr.open_private(QUEUE)?, Kept::default());
    loop {
        for _ in 0..RECORDS_PER_TURN {
            let lease = next_record(qmgr, &queue, table).await?;
            let mut record = Start::default();
            match wait_for(|waker| record.poll_read_while(|_| true, qmgr, &lease, waker)).await {
                // The queue manager reports damage itself.
                Err(Reason::ObjectDamaged | Reason::MessageGone) => continue,
                read => read?,
            }
            let Some((name, series)) = Series::from_record(&record.0) else { continue };
            let (name, serial) = (Rc::<str>::from(name), series.serial);
            if table.queue.get().is_none() {
                table.last_serial.update(|last| last.max(serial));
                table.series.borrow_mut().insert(name.clone(), series);
            }
            if let Some(mut needless) = kept.add(name, serial, lease, table)
                && wait_for(|waker| qmgr.lock(&mut needless, waker)).await
            {
                qmgr.remove(needless);
            }
        }
        defer().await;
    }
}

/// Whenever it has read all that there is, producers may go on.
async fn next_record(qmgr: &Qmgr, queue: &Handle, table: &Table) -> Result<Lease, Reason> {
    wait_for(|waker| match qmgr.get(queue, waker)? {
        Got::Message(lease) => Poll::Ready(Ok(lease)),
        Got::NotYet => Poll::Pending,
        Got::Empty => {
            if table.queue.get().is_none() {
                let _ = table.queue.set(qmgr.open_private(QUEUE)?);
            }
            table.records_unread.set(0);
            table.producers.wake_all();
            Poll::Pending
        }
    })
    .await
}

impl Kept {
    /// Returns the record that this one makes needless, if there is one.
    fn add(&mut self, name: Rc<str>, serial: u64, lease: Lease, table: &Table) -> Option<Lease> {
        let superseded = self.serials.insert(name.clone(), serial);
        let superseded = superseded.and_then(|serial| self.by_serial.remove(&serial));
        self.by_serial.insert(serial, (name, lease));
        if self.by_serial.len() <= SERIES_MAX {
            return superseded.map(|(_, lease)| lease);
        }
        let oldest = || self.by_serial.iter().take(SERIES_MAX / 2);
        let of_producer = oldest().find(|(_, (name, _))| !name.starts_with(tenancy::PREFIX));
        let serial = *of_producer.or(oldest().next())?.0;
        let (name, lease) = self.by_serial.remove(&serial)?;
        self.serials.remove(&name);
        // A later record may be on its way.
        let mut all = table.series.borrow_mut();
        if all.get(&name).is_some_and(|series| series.serial == serial) {
            all.remove(&name);
            table.queue.get().map(Handle::count_duplicate);
        }
        Some(lease)
    }
}
