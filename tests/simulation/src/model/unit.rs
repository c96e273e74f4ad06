//! Units of work. Whatever shows the outcome of one part of a unit is taken to show it for all,
//! so a unit that was only half done fails the checks for loss or duplicates.

use super::{Fate, Getter, Id, Message, Model, NEVER, Tick};

/// When its commit was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnitId(Tick);

/// The unit has a claim on each message that it got.
#[derive(Clone, Debug, Default)]
pub struct UnitOfWork {
    pub puts: Vec<Id>,
    pub gets: Vec<Id>,
}

impl Model {
    pub fn offer_unit(&mut self, work: UnitOfWork, connection: Option<u64>) -> UnitId {
        let unit = UnitId(self.tick());
        self.simulator.trace(format_args!("model: {unit:?} is {work:?}"));
        work.puts.iter().for_each(|id| self.offer(*id, connection));
        for id in &work.gets {
            self.change(*id, "is in a commit", |message, _| message.locked = NEVER);
        }
        self.units.insert(unit, work);
        unit
    }

    pub fn confirm_unit(&mut self, unit: UnitId, work: &UnitOfWork) {
        if self.units.remove(&unit).is_some() {
            work.puts.iter().for_each(|id| self.confirm(*id));
            work.gets.iter().for_each(|id| self.confirm_removal(*id));
        }
        let undone = |id: &&Id| match self.message(**id).gone {
            Some((_, Fate::Removed)) => false,
            Some((_, fate)) => fate == Fate::BackedOut || work.gets.contains(id),
            None => work.gets.contains(id),
        };
        let undone = work.puts.iter().chain(&work.gets).find(undone);
        assert!(undone.is_none(), "atomicity: {unit:?} is confirmed without {undone:?}");
    }

    pub fn refuse_unit(&mut self, unit: UnitId, work: &UnitOfWork) {
        let seen = work.puts.iter().find(|id| self.message(**id).arrived);
        assert!(seen.is_none(), "atomicity: {unit:?} is refused, but {seen:?} was delivered");
        self.decide(unit, false);
    }

    /// For a unit whose commit was never asked for, or has failed.
    pub fn back_out_unit(&mut self, work: &UnitOfWork) {
        work.puts.iter().for_each(|id| self.end(*id, Fate::BackedOut));
        work.gets.iter().for_each(|id| self.release(*id));
    }

    fn decide(&mut self, unit: UnitId, committed: bool) {
        let Some(work) = self.units.get(&unit).cloned() else { return };
        self.simulator.trace(format_args!("model: {unit:?} has committed: {committed}"));
        if committed {
            self.confirm_unit(unit, &work);
        } else {
            self.units.remove(&unit);
            self.back_out_unit(&work);
        }
    }

    pub(super) fn is_in_unit(&self, id: Id) -> bool {
        self.units.values().any(|work| work.puts.contains(&id))
    }

    pub(super) fn learn_from_presence(&mut self, id: Id, asked: Tick) {
        let verdict = |(unit, work): (&UnitId, &UnitOfWork)| match work.puts.contains(&id) {
            true => Some((*unit, true)),
            false => (unit.0 < asked && work.gets.contains(&id)).then_some((*unit, false)),
        };
        for (unit, committed) in self.units.iter().filter_map(verdict).collect::<Vec<_>>() {
            self.decide(unit, committed);
        }
    }

    /// Only an IPL puts an end to a commit that is on its way.
    pub(super) fn learn_from_absence(
        &mut self,
        getter: Getter,
        would_show: impl Fn(&Message) -> bool,
    ) {
        let is_absent = |id: &Id, claims| {
            let message = self.message(*id);
            message.draft.queue == getter.queue
                && message.claims == claims
                && self.is_safe(message)
                && would_show(message)
        };
        let verdict = |(unit, work): (&UnitId, &UnitOfWork)| {
            let put_absent = work.puts.iter().any(|id| is_absent(id, 0));
            let get_absent = work.gets.iter().any(|id| is_absent(id, 1));
            assert!(!(put_absent && get_absent), "atomicity: {unit:?} has got, but not put");
            (put_absent || get_absent).then_some((*unit, get_absent))
        };
        let settled = self.units.range(..UnitId(self.last_outage));
        for (unit, committed) in settled.filter_map(verdict).collect::<Vec<_>>() {
            self.decide(unit, committed);
        }
    }
}
