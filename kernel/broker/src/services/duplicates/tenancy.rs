//! The series of a sender channel, which holds a position in place of numbers.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::task::{Poll, Waker, ready};

use highbar_queues::{Ticket, Unit};

use super::{Duplicates, Failure, Series, find, migration};
use crate::security::Caller;
use crate::services::transmission::{Introduction, Position};
use crate::system::System;

/// No producer's series begins so: a queue's name has no blank.
pub const PREFIX: &str = "channel ";

/// The right to move a series on. A later one takes it away, so that what an old connection has
/// still to deliver cannot be committed after its sender has been told that it was not.
pub struct Tenancy {
    duplicates: Duplicates,
    name: Rc<str>,
    /// Tells it from every other.
    token: Rc<()>,
}

impl Duplicates {
    /// Returns the position that the last tenant reached, once that is flushed. The series has the
    /// user in its name, so that nobody can have another's messages taken for arrived.
    pub fn take_over(
        &self,
        system: &System,
        introduction: Introduction,
        caller: &Caller,
        waker: &Waker,
    ) -> Poll<Result<(Tenancy, Position), Failure>> {
        let name_for = |user: &str| format!("{PREFIX}{:016x} {user}", introduction.identity.get());
        let name: Rc<str> = name_for(&caller.user).into();
        let former = || find(&system.qmgr, &name_for(&migration::former_user(system, caller)));
        let (series, ticket) = find(&system.qmgr, &name).or_else(former).unwrap_or_default();
        ready!(system.qmgr.poll_ticket(ticket, waker))?;
        let token = Rc::new(());
        self.0.tenants.borrow_mut().insert(name.clone(), token.clone());
        let tenancy = Tenancy { duplicates: self.clone(), name, token };
        Poll::Ready(Ok((tenancy, series.position.map(|it| *it).unwrap_or_default())))
    }
}

impl Tenancy {
    fn is_current(&self) -> bool {
        let tenants = self.duplicates.0.tenants.borrow();
        tenants.get(&self.name).is_some_and(|token| Rc::ptr_eq(token, &self.token))
    }

    pub fn commit(
        &self,
        system: &System,
        unit: &mut Unit,
        position: &Position,
        waker: &Waker,
    ) -> Poll<Result<Ticket, Failure>> {
        if !self.is_current() {
            return Poll::Ready(Err(Failure::Overtaken));
        }
        let (series, _) = find(&system.qmgr, &self.name).unwrap_or_default();
        let series = Series { position: Some(Box::new(*position)), ..series };
        let changed = [(self.name.clone().into(), series)];
        self.duplicates.commit_series(&system.qmgr, unit, &changed, waker).map_err(Failure::Refused)
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if self.is_current() {
            self.duplicates.0.tenants.borrow_mut().remove(&self.name);
        }
    }
}
