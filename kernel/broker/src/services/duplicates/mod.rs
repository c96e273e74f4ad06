//! Duplicate detection for producers that number their messages and send again what is in doubt.
//!
//! Invariants:
//! - A number is seen only if its message was committed: the series' new state is put on a private
//!   queue in the same unit of work. So it is logged, backed up and shipped as any message is.
//! - The table changes as that unit joins the log, so it may be ahead of the flush. Whoever acts
//!   on it waits for the series' ticket.
//! - A series' last record holds all of its state. The `keeper` removes the others.
//! - Nothing is guessed: a number that is too old to tell is refused.

mod keeper;
mod series;
mod tenancy;

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::{Cell, OnceCell, RefCell};
use core::task::{Poll, Waker, ready};

use highbar_queues::{Body, Handle, PutOptions, Qmgr, Reason, Ticket, Unit};
use highbar_runtime::ecb::{Class, WaitList};
use highbar_store::memory::RangeSet;
use series::Series;
pub use series::{RUNS_MAX, Standing};
pub use tenancy::Tenancy;

use crate::system::System;

pub const QUEUE: &str = "SYSTEM.PRIVATE.DUPLICATES";
/// Past it, the series that has gone longest without a put is forgotten. Up to half as many
/// sender channels' are spared.
pub const SERIES_MAX: usize = 4096;
/// Producers wait while the keeper is this many records behind, which bounds the table too.
const RECORDS_UNREAD_MAX: usize = 8192;

/// Since IPL. They are counted as what the private queue has dropped.
pub fn series_forgotten(qmgr: &Qmgr) -> u64 {
    qmgr.queue_status(QUEUE).map_or(0, |queue| queue.counts.duplicates_dropped)
}

/// Clones share one table. It is read from the volume when it is first needed.
#[derive(Clone, Default)]
pub struct Duplicates(Rc<Table>);

#[derive(Default)]
struct Table {
    series: RefCell<BTreeMap<Rc<str>, Series>>,
    last_serial: Cell<u64>,
    /// Set once `series` has been loaded.
    queue: OnceCell<Handle>,
    records_unread: Cell<usize>,
    has_keeper: Cell<bool>,
    /// Why the keeper ended, until a producer has been told.
    failure: Cell<Option<Reason>>,
    producers: WaitList,
    /// For each sender channel's series, the token of its [`Tenancy`].
    tenants: RefCell<BTreeMap<Rc<str>, Rc<()>>>,
}

/// The numbers of the messages in one unit of work, by series.
#[derive(Default)]
pub struct Claims(BTreeMap<Rc<str>, Claim>);

#[derive(Default)]
struct Claim {
    numbers: RangeSet,
    /// The state whose record is in the unit, and the serial of the one that it was made from.
    recorded: Option<(Series, u64)>,
}

pub enum Failure {
    /// Since it was claimed, a number has been committed by someone else or has become too old.
    Overtaken,
    Refused(Reason),
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}

impl Claims {
    pub fn has(&self, series: &str, number: u64) -> bool {
        self.0.get(series).is_some_and(|claim| claim.numbers.contains(number))
    }

    /// Once the message is in the unit. `number` is at most `i64::MAX`.
    pub fn add(&mut self, series: &Rc<str>, number: u64) {
        self.0.entry(series.clone()).or_default().numbers.insert(number..number + 1);
    }
}

impl Duplicates {
    /// What is known of a number, among the puts that have been committed.
    pub fn standing(
        &self,
        system: &System,
        series: &str,
        number: u64,
        waker: &Waker,
    ) -> Poll<Result<Standing, Reason>> {
        ready!(self.poll_table(system, waker))?;
        let all = self.0.series.borrow();
        Poll::Ready(Ok(all.get(series).map_or(Standing::New, |series| series.standing(number))))
    }

    /// Ready once the table is loaded, and has room.
    fn poll_table(&self, system: &System, waker: &Waker) -> Poll<Result<(), Reason>> {
        let table = &self.0;
        if let Some(reason) = table.failure.take() {
            return Poll::Ready(Err(reason));
        }
        if !table.has_keeper.get() {
            let keeper = keeper::serve(system.clone(), table.clone());
            system.ecbs.create(Class::Background, "DUPLICATES", keeper).or(Err(Reason::NoEcb))?;
            table.has_keeper.set(true);
        }
        if table.queue.get().is_none() || table.records_unread.get() >= RECORDS_UNREAD_MAX {
            return table.producers.wait(waker);
        }
        Poll::Ready(Ok(()))
    }

    /// Commits a unit of work together with the numbers of its messages.
    pub fn commit(
        &self,
        qmgr: &Qmgr,
        unit: &mut Unit,
        claims: &mut Claims,
        waker: &Waker,
    ) -> Poll<Result<Ticket, Failure>> {
        for (name, claim) in &mut claims.0 {
            ready!(self.0.record(qmgr, unit, name, claim, waker))?;
        }
        let ticket = ready!(qmgr.commit(unit, waker))?;
        for (name, claim) in core::mem::take(&mut claims.0) {
            let (series, _) = claim.recorded.expect("each has just been recorded");
            self.0.enter(name, series, ticket);
        }
        Poll::Ready(Ok(ticket))
    }
}

impl Table {
    /// If the series has moved on while the unit waited, a second record supersedes the first.
    fn record(
        &self,
        qmgr: &Qmgr,
        unit: &mut Unit,
        name: &str,
        claim: &mut Claim,
        waker: &Waker,
    ) -> Poll<Result<(), Failure>> {
        let mut series = self.series.borrow().get(name).cloned().unwrap_or_default();
        let made_from = series.serial;
        if claim.recorded.as_ref().is_some_and(|(_, serial)| *serial == made_from) {
            return Poll::Ready(Ok(()));
        }
        if !series.add_if_new(&claim.numbers) {
            return Poll::Ready(Err(Failure::Overtaken));
        }
        ready!(self.put(qmgr, unit, name, &mut series, waker))?;
        claim.recorded = Some((series, made_from));
        Poll::Ready(Ok(()))
    }

    fn enter(&self, name: Rc<str>, series: Series, ticket: Ticket) {
        self.series.borrow_mut().insert(name, Series { ticket, ..series });
        self.records_unread.update(|count| count + 1);
    }

    /// Gives the series its next serial, and puts its record.
    fn put(
        &self,
        qmgr: &Qmgr,
        unit: &mut Unit,
        name: &str,
        series: &mut Series,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        series.serial = self.last_serial.get().saturating_add(1);
        let queue = self.queue.get().expect("a number is looked up before it is claimed");
        let options = PutOptions { persistent: Some(true), ..PutOptions::default() };
        ready!(qmgr.put_in(unit, queue, &options, Body::Bytes(&series.to_record(name)), waker))?;
        self.last_serial.set(series.serial);
        Poll::Ready(Ok(()))
    }
}
