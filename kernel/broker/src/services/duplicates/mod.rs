//! Duplicate detection for producers that number their messages and send again what is in doubt.
//!
//! Invariants:
//! - A number is seen only if its message was committed: the series' record in the table changes
//!   in the same batch.
//! - The table may be ahead of the flush. Whoever acts on a series waits for its ticket.
//! - Nothing is guessed: a number that is too old to tell is refused.

pub(crate) mod migration;
mod series;
mod tenancy;

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{OnceCell, RefCell};
use core::task::{Poll, Waker, ready};

use highbar_queues::{Qmgr, Reason, TableChange, TableKind, Ticket, Unit};
use highbar_store::memory::RangeSet;
pub use series::{RUNS_MAX, Series, Standing};
pub use tenancy::Tenancy;

/// Past it, the series that has gone longest without a put is forgotten. Up to half as many
/// sender channels' are spared.
pub const SERIES_MAX: usize = 4096;

/// Since IPL.
pub fn series_forgotten(qmgr: &Qmgr) -> u64 {
    qmgr.table().deletions(TableKind::Series)
}

/// Clones share one.
#[derive(Clone, Default)]
pub struct Duplicates(Rc<Shared>);

#[derive(Default)]
struct Shared {
    /// Each series by its serial. It is made at the first commit, when this is no longer a copy.
    names: OnceCell<RefCell<BTreeMap<u64, Rc<[u8]>>>>,
    /// For each sender channel's series, the token of its [`Tenancy`].
    tenants: RefCell<BTreeMap<Rc<str>, Rc<()>>>,
}

/// The numbers of the messages in one unit of work, by series.
#[derive(Default)]
pub struct Claims(BTreeMap<Rc<str>, RangeSet>);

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
        self.0.get(series).is_some_and(|numbers| numbers.contains(number))
    }

    /// Once the message is in the unit. `number` is at most `i64::MAX`. Returns whether it begins
    /// a run of numbers.
    pub fn add(&mut self, series: &Rc<str>, number: u64) -> bool {
        let numbers = self.0.entry(series.clone()).or_default();
        let runs = numbers.range_count();
        numbers.insert(number..number + 1);
        numbers.range_count() > runs
    }
}

/// What is known of a number, among the puts that have been committed.
pub fn standing(qmgr: &Qmgr, series: &str, number: u64) -> Standing {
    let (series, ticket) = find(qmgr, series).unwrap_or_default();
    series.standing(number, ticket)
}

fn find(qmgr: &Qmgr, name: &str) -> Option<(Series, Ticket)> {
    let table = qmgr.table();
    let record = table.get(TableKind::Series, name.as_bytes())?;
    Some((Series::decode(&record.value)?, record.ticket))
}

impl Duplicates {
    /// Commits a unit of work together with the numbers of its messages.
    pub fn commit(
        &self,
        qmgr: &Qmgr,
        unit: &mut Unit,
        claims: &mut Claims,
        waker: &Waker,
    ) -> Poll<Result<Ticket, Failure>> {
        let mut changed = Vec::new();
        for (name, numbers) in &claims.0 {
            let (mut series, _) = find(qmgr, name).unwrap_or_default();
            if !series.add_if_new(numbers) {
                return Poll::Ready(Err(Failure::Overtaken));
            }
            changed.push((name.clone().into(), series));
        }
        let ticket = ready!(self.commit_series(qmgr, unit, &changed, waker))?;
        claims.0.clear();
        Poll::Ready(Ok(ticket))
    }

    /// Gives each series the next serial, and forgets those that are then too many.
    fn commit_series(
        &self,
        qmgr: &Qmgr,
        unit: &mut Unit,
        changed: &[(Rc<[u8]>, Series)],
        waker: &Waker,
    ) -> Poll<Result<Ticket, Reason>> {
        if changed.is_empty() {
            return qmgr.commit(unit, waker);
        }
        let names = &mut *self.0.names.get_or_init(|| by_serial(qmgr).into()).borrow_mut();
        let first_serial = names.last_key_value().map_or(1, |(last, _)| last + 1);
        let added = changed.iter().filter(|(_, series)| series.serial == 0).count();
        let is_kept = |name: &Rc<[u8]>| changed.iter().any(|(changed, _)| changed == name);
        let oldest = || names.iter().take(SERIES_MAX / 2).filter(|(_, name)| !is_kept(name));
        let is_channel = |(_, name): &(_, &Rc<[u8]>)| name.starts_with(tenancy::PREFIX.as_bytes());
        let in_order = oldest().filter(|it| !is_channel(it)).chain(oldest().filter(is_channel));
        let excess = (names.len() + added).saturating_sub(SERIES_MAX);
        let forgotten: Vec<u64> = in_order.take(excess).map(|(serial, _)| *serial).collect();

        let change = |key: &Rc<[u8]>, value| TableChange {
            kind: TableKind::Series,
            key: key.clone(),
            value,
        };
        let records = || (first_serial..).zip(changed);
        let puts =
            records().map(|(serial, (name, series))| change(name, Some(series.encode(serial))));
        let changes = puts.chain(forgotten.iter().map(|serial| change(&names[serial], None)));
        let ticket = ready!(qmgr.commit_with(unit, changes.collect(), waker))?;
        forgotten.iter().for_each(|serial| drop(names.remove(serial)));
        for (serial, (name, series)) in records() {
            names.remove(&series.serial);
            names.insert(serial, name.clone());
        }
        Poll::Ready(Ok(ticket))
    }
}

fn by_serial(qmgr: &Qmgr) -> BTreeMap<u64, Rc<[u8]>> {
    let entry = |(name, value): (&Rc<[u8]>, _)| Some((Series::decode(value)?.serial, name.clone()));
    qmgr.table().iter(TableKind::Series).filter_map(entry).collect()
}
