//! A stored message whose annotations are changed on its way to another queue.

use core::task::Poll;

use highbar_amqp::{Edit, Front, Value};
use highbar_queues::{Lease, Qmgr, Reason};
use highbar_runtime::ecb::wait_for;

use super::reading::Start;

/// A message about to be moved, with what will stand in place of its first bytes.
pub struct Parcel {
    pub lease: Lease,
    pub start: Start,
    pub(crate) replaced_bytes: u32,
    pub(crate) expires: bool,
    pub(crate) if_unreadable: IfUnreadable,
}

/// What a move does while the disk fails to read its message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnreadable {
    Wait,
    /// As if it were damaged. [`Qmgr::is_unreadable`] tells the two apart.
    Fail,
}

impl IfUnreadable {
    pub(crate) fn apply<T>(
        self,
        read: Poll<Result<T, Reason>>,
        qmgr: &Qmgr,
        lease: &Lease,
    ) -> Poll<Result<T, Reason>> {
        let fails = self == Self::Fail && read.is_pending() && qmgr.is_unreadable(lease);
        if fails { Poll::Ready(Err(Reason::ObjectDamaged)) } else { read }
    }
}

impl Parcel {
    pub async fn open(qmgr: &Qmgr, lease: Lease) -> Result<Self, Reason> {
        Self::open_with(qmgr, lease, IfUnreadable::Wait).await.map_err(|(reason, _)| reason)
    }

    pub async fn open_with(
        qmgr: &Qmgr,
        lease: Lease,
        if_unreadable: IfUnreadable,
    ) -> Result<Self, (Reason, Lease)> {
        let mut start = Start::default();
        let read = wait_for(|waker| {
            if_unreadable.apply(start.poll_read(qmgr, &lease, waker), qmgr, &lease)
        });
        if let Err(reason) = read.await {
            return Err((reason, lease));
        }
        let replaced_bytes = start.0.len() as u32;
        Ok(Self { replaced_bytes, start, lease, expires: true, if_unreadable })
    }

    /// [`Start::front`] goes by the length of `start`, which [`Self::annotate`] changes.
    pub fn front(&self) -> Option<Front<'_>> {
        let is_whole = self.replaced_bytes == self.lease.length();
        Front::of(&self.start.0, is_whole).ok()?
    }

    /// Replaces the annotations whose keys begin with `prefix`.
    pub fn annotate(&mut self, prefix: &str, added: &[(&str, Value<'_>)]) {
        if let Some(start) = self.front().map(|front| front.annotated(&self.start.0, prefix, added))
        {
            self.start.0 = start;
        }
    }

    /// Its own fields go too, or a JMS client would drop it on arrival.
    pub fn cancel_expiry(&mut self) {
        self.expires = false;
        let edit = Edit { drops_ttl: true, drops_absolute_expiry: true, ..Edit::default() };
        if let Some(start) = self.front().map(|it| it.edited(&self.start.0, edit, |_| false, [])) {
            self.start.0 = start;
        }
    }
}
