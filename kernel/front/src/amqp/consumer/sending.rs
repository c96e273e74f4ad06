//! One message on its way to a consumer, and what its header says there.

use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::{Encode, HEADER_BYTES_MAX, Header};
use highbar_queues::{Caution, Lease, Reason};

use crate::amqp::context::Context;
use crate::amqp::probation::Suspect;

/// `prefix`, then the stored bytes from `offset`.
pub struct Sending {
    pub lease: Option<Lease>,
    /// What is still to be heeded before its first frame.
    pub caution: Option<Caution>,
    pub suspect: Option<Suspect>,
    offset: u32,
    /// A header to replace the stored one, or all of a command's reply.
    prefix: Vec<u8>,
    prefix_sent: usize,
    may_have_been_sent: bool,
    needs_new_header: bool,
    /// Set once its first frame is out.
    pub delivery_id: Option<u32>,
}

impl Sending {
    pub fn of_bytes(prefix: Vec<u8>) -> Self {
        Self {
            lease: None,
            caution: None,
            suspect: None,
            offset: 0,
            prefix,
            prefix_sent: 0,
            may_have_been_sent: false,
            needs_new_header: false,
            delivery_id: None,
        }
    }

    /// A browser's has no `caution`.
    #[inline]
    pub fn of_message(lease: Lease, caution: Option<Caution>) -> Self {
        let may_have_been_sent =
            lease.delivery_count() > 0 || caution.is_some_and(|it| it.may_have_been_sent);
        let (losses, has_backouts) = (caution.map_or(0, |it| it.losses), lease.backout_count() > 0);
        Self {
            suspect: (losses > 0).then_some(Suspect { losses, has_backouts }),
            needs_new_header: may_have_been_sent || lease.expiry_ms().is_some(),
            lease: Some(lease),
            caution,
            may_have_been_sent,
            ..Self::of_bytes(Vec::new())
        }
    }

    pub fn buffer_bytes(&self) -> usize {
        self.prefix.capacity()
    }

    pub fn bytes_left(&self) -> usize {
        let stored = self.lease.as_ref().map_or(0, |lease| lease.length() - self.offset);
        self.prefix.len() - self.prefix_sent + stored as usize
    }

    /// Brings the header up to date with the message's wait and its earlier deliveries.
    pub fn renew_header(&mut self, context: &Context) -> Poll<Result<(), Reason>> {
        let Some(lease) = self.lease.as_ref().filter(|_| self.needs_new_header) else {
            return Poll::Ready(Ok(()));
        };
        let wanted = HEADER_BYTES_MAX.min(lease.length() as usize);
        while self.prefix.len() < wanted {
            let read = self.prefix.len();
            let qmgr = &context.system.qmgr;
            ready!(qmgr.read(lease, read as u32, wanted - read, &mut self.prefix, &context.waker))?;
        }
        let (stored, header_bytes) = Header::of(&self.prefix).unwrap_or_default();
        let left_ms = lease.time_left_ms(context.system.ecbs.wall_ms());
        let header = Header {
            ttl_ms: stored.ttl_ms.map(|ttl_ms| left_ms.map_or(ttl_ms, |it| it.min(ttl_ms))),
            first_acquirer: stored.first_acquirer && !self.may_have_been_sent,
            delivery_count: stored.delivery_count.saturating_add(lease.delivery_count()),
            ..stored
        };
        self.prefix.clear();
        self.needs_new_header = false;
        if header != stored {
            header.encode(&mut self.prefix);
            self.offset = header_bytes as u32;
        }
        Poll::Ready(Ok(()))
    }

    /// Appends to the output until that reaches `end` or the message does.
    pub fn fill(&mut self, end: usize, context: &mut Context) -> Poll<Result<(), Reason>> {
        let Context { system, output, waker, .. } = context;
        let prefix = &self.prefix[self.prefix_sent..];
        let count = prefix.len().min(end - output.bytes.len());
        output.bytes.extend_from_slice(&prefix[..count]);
        self.prefix_sent += count;
        while let Some(lease) = self.lease.as_ref().filter(|lease| self.offset < lease.length())
            && let room @ 1.. = end - output.bytes.len()
        {
            self.offset +=
                ready!(system.qmgr.read(lease, self.offset, room, &mut output.bytes, waker))?
                    as u32;
        }
        Poll::Ready(Ok(()))
    }
}
