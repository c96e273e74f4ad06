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
    /// While the disk fails to read it, a move fails as if it were damaged, and does not wait.
    /// [`Qmgr::is_unreadable`] tells the two apart.
    is_impatient: bool,
}

impl Parcel {
    pub fn new(lease: Lease, is_impatient: bool) -> Self {
        Self { lease, start: Start::default(), replaced_bytes: 0, expires: true, is_impatient }
    }

    pub async fn open(qmgr: &Qmgr, lease: Lease) -> Result<Self, Reason> {
        let mut parcel = Self::new(lease, false);
        parcel.read_start(qmgr).await.map(|()| parcel)
    }

    pub async fn read_start(&mut self, qmgr: &Qmgr) -> Result<(), Reason> {
        wait_for(|waker| match self.start.poll_read(qmgr, &self.lease, waker) {
            Poll::Pending => self.wait(qmgr),
            read => read,
        })
        .await?;
        self.replaced_bytes = self.start.0.len() as u32;
        Ok(())
    }

    /// For a read that is pending.
    pub(crate) fn wait<T>(&self, qmgr: &Qmgr) -> Poll<Result<T, Reason>> {
        let fails = self.is_impatient && qmgr.is_unreadable(&self.lease);
        if fails { Poll::Ready(Err(Reason::ObjectDamaged)) } else { Poll::Pending }
    }

    /// [`Start::front`] goes by the length of `start`, which [`Self::annotate`] changes.
    pub fn front(&self) -> Option<Front<'_>> {
        let is_whole = self.replaced_bytes == self.lease.length();
        Front::of(&self.start.0, is_whole).ok()?
    }

    /// Replaces the annotations whose keys begin with `prefix`, and perhaps cancels the expiry.
    pub fn annotate(&mut self, prefix: &str, added: &[(&str, Value<'_>)], expires: bool) {
        self.expires &= expires;
        // Its own fields go too, or a JMS client would drop it on arrival.
        let edit = Edit { drops_ttl: !expires, drops_absolute_expiry: !expires, ..Edit::default() };
        if let Some(front) = self.front() {
            let is_replaced = |key: &str| key.starts_with(prefix);
            self.start.0 = front.edited(&self.start.0, edit, is_replaced, added.iter().copied());
        }
    }
}
