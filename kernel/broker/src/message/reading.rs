//! Reading the first bytes of a stored message.

use alloc::vec::Vec;
use core::task::{Poll, Waker, ready};

use highbar_amqp::{Encode, Front, HEADER_BYTES_MAX, Header};
use highbar_queues::{Lease, Qmgr, Reason};
use highbar_runtime::ecb::WallTime;

/// With what a transmission or dead-letter queue adds.
pub(super) const STORED_FRONT_BYTES_MAX: usize = 2 * super::FRONT_BYTES_MAX;
const FIRST_READ_BYTES: usize = 1024;
/// Of a section, even if it is spelt as a symbol.
const DESCRIPTOR_BYTES_MAX: usize = 64;

/// The first bytes of a stored message, as far as they have been read.
#[derive(Default)]
pub struct Start(pub Vec<u8>);

impl Start {
    /// Reads until it has `bytes_max`, or the whole message.
    pub fn poll_read_to(
        &mut self,
        bytes_max: usize,
        qmgr: &Qmgr,
        lease: &Lease,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        while let more @ 1.. = bytes_max.min(lease.length() as usize).saturating_sub(self.0.len()) {
            ready!(qmgr.read(lease, self.0.len() as u32, more, &mut self.0, waker))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads its front, and enough to tell which section comes next.
    pub fn poll_read(
        &mut self,
        qmgr: &Qmgr,
        lease: &Lease,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let is_short = |bytes: &[u8]| {
            Front::of(bytes, false).is_ok_and(|front| {
                front.is_none_or(|it| bytes.len() < it.end() + DESCRIPTOR_BYTES_MAX)
            })
        };
        self.poll_read_while(is_short, qmgr, lease, waker)
    }

    /// Stops at the end of the message, or at a limit, even if what it has is still short.
    pub fn poll_read_while(
        &mut self,
        is_short: impl Fn(&[u8]) -> bool,
        qmgr: &Qmgr,
        lease: &Lease,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        while self.0.len() < (lease.length() as usize).min(STORED_FRONT_BYTES_MAX)
            && is_short(&self.0)
        {
            let (offset, more) = (self.0.len() as u32, self.0.len().max(FIRST_READ_BYTES));
            ready!(qmgr.read(lease, offset, more, &mut self.0, waker))?;
        }
        Poll::Ready(Ok(()))
    }

    /// `None` if it is not an AMQP message, which only an ECB of our own can have put.
    pub fn front(&self, lease: &Lease) -> Option<Front<'_>> {
        Front::of(&self.0, self.0.len() == lease.length() as usize).ok()?
    }

    /// Becomes a header that shows the message's wait and its earlier deliveries, or empty if the
    /// stored one does. Returns how many stored bytes it stands in place of.
    pub fn poll_renew_header(
        &mut self,
        may_have_been_sent: bool,
        now: WallTime,
        qmgr: &Qmgr,
        lease: &Lease,
        waker: &Waker,
    ) -> Poll<Result<usize, Reason>> {
        ready!(self.poll_read_to(HEADER_BYTES_MAX, qmgr, lease, waker))?;
        let (stored, header_bytes) = Header::of(&self.0).unwrap_or_default();
        let left_ms = lease.time_left_ms(now);
        let header = Header {
            ttl_ms: stored.ttl_ms.map(|ttl_ms| left_ms.map_or(ttl_ms, |it| it.min(ttl_ms))),
            first_acquirer: stored.first_acquirer && !may_have_been_sent,
            delivery_count: stored.delivery_count.saturating_add(lease.delivery_count()),
            ..stored
        };
        self.0.clear();
        if header != stored {
            header.encode(&mut self.0);
        }
        Poll::Ready(Ok(if self.0.is_empty() { 0 } else { header_bytes }))
    }
}
