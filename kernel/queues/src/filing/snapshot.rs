//! Taking a queue manager's whole state out, and putting it into another.

use core::task::{Poll, Waker, ready};

use highbar_store::layout::log::RecordKind;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneId, LaneKey};
use highbar_store::{Pin, Store};

use crate::calls::put::PUT_OVERHEAD_BYTES;
use crate::{AdminTurn, Handle, Qmgr, Reason};

/// One checkpoint, kept readable while later ones replace it. There is one at a time.
pub struct Snapshot<'a> {
    qmgr: &'a Qmgr,
    pin: Option<Pin<'a>>,
    _turn: AdminTurn,
}

impl Snapshot<'_> {
    /// Waits until the root holds all that is committed. No checkpoint starts while the result is
    /// held, and the QCCRs must be copied meanwhile.
    pub async fn take(&mut self) -> Result<AdminTurn, Reason> {
        self.qmgr.checkpoint().await?;
        let turn = self.qmgr.filing_turn().await;
        if self.qmgr.is_resyncing() {
            return Err(Reason::Resyncing);
        }
        self.pin = Some(self.qmgr.0.store.pool.pin());
        self.qmgr.check_volume().map(|()| turn)
    }

    /// The pool ran short, and has taken the checkpoint's records back.
    pub fn is_broken(&self) -> bool {
        self.pin.as_ref().is_none_or(Pin::is_broken)
    }
}

impl Qmgr {
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// `None` while there is another.
    pub fn snapshot(&self) -> Option<Snapshot<'_>> {
        Some(Snapshot { qmgr: self, pin: None, _turn: self.0.snapshots.try_pass()? })
    }

    /// Puts a message that was accepted once before, as it was then. The queue's attributes have
    /// no say: they may have changed since. `body` is left alone unless this succeeds.
    pub fn put_again<'a>(
        &self,
        (handle, lane): (&Handle, LaneId),
        header: MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        backout_count: u64,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        self.check_changeable()?;
        let body_bytes = header.body_bytes.get() as usize;
        if body_bytes + PUT_OVERHEAD_BYTES > self.0.limits.unit_bytes {
            return Poll::Ready(Err(Reason::MessageTooBigForQmgr));
        }
        ready!(self.poll_awake_room(waker));
        let key = LaneKey { queue: handle.route.queue, lane };
        let (mut batch, swbs) = ready!(self.poll_admission(key, &header, body_bytes, None, waker))?;
        let number = self.0.catalog.borrow_mut().lane_mut(key).map_or(0, |lane| lane.next_number);
        self.add_put(&mut batch, key, header, swbs, |sink| body.for_each(sink));
        if backout_count > 0 {
            batch.note(RecordKind::Backout, key, number, backout_count);
        }
        Poll::Ready(Ok(()))
    }
}
