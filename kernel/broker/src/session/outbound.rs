//! One message on its way to a client, and what its header says there.

use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_queues::{Caution, Lease, Reason};

use super::Session;
use super::probation::Suspect;
use crate::message::reading::Start;

/// `prefix`, then the stored bytes from `offset`.
#[derive(Default)]
pub struct Outbound {
    pub(super) lease: Option<Lease>,
    /// What is still to be heeded before its first byte is sent.
    pub(super) caution: Option<Caution>,
    pub(super) suspect: Option<Suspect>,
    offset: u32,
    /// A header to replace the stored one, or all of a message that is from no queue.
    prefix: Start,
    prefix_sent: usize,
    may_have_been_sent: bool,
    needs_new_header: bool,
}

impl Outbound {
    pub fn of_bytes(message: Vec<u8>) -> Self {
        Self { prefix: Start(message), ..Self::default() }
    }

    /// A browser's has no `caution`.
    #[inline]
    pub(super) fn of_message(lease: Lease, caution: Option<Caution>) -> Self {
        let may_have_been_sent =
            lease.delivery_count() > 0 || caution.is_some_and(|it| it.may_have_been_sent);
        let (losses, has_backouts) = (caution.map_or(0, |it| it.losses), lease.backout_count() > 0);
        Self {
            suspect: (losses > 0).then_some(Suspect { losses, has_backouts }),
            needs_new_header: may_have_been_sent || lease.expiry().is_some(),
            lease: Some(lease),
            caution,
            may_have_been_sent,
            ..Self::default()
        }
    }

    pub fn buffer_bytes(&self) -> usize {
        self.prefix.0.capacity()
    }

    pub fn bytes_left(&self) -> usize {
        let stored = self.lease.as_ref().map_or(0, |lease| lease.length() - self.offset);
        self.prefix.0.len() - self.prefix_sent + stored as usize
    }

    #[inline]
    pub(super) fn renew_header(&mut self, session: &Session) -> Poll<Result<(), Reason>> {
        if let Some(lease) = self.lease.as_ref().filter(|_| self.needs_new_header) {
            let Session { system, waker, .. } = session;
            let (was_sent, now) = (self.may_have_been_sent, system.ecbs.wall());
            let renewed = self.prefix.poll_renew_header(was_sent, now, &system.qmgr, lease, waker);
            (self.offset, self.needs_new_header) = (ready!(renewed)? as u32, false);
        }
        Poll::Ready(Ok(()))
    }

    /// Appends to `into` until its length reaches `end`, or the message ends.
    pub fn read(
        &mut self,
        into: &mut Vec<u8>,
        end: usize,
        session: &Session,
    ) -> Poll<Result<(), Reason>> {
        let Session { system, waker, .. } = session;
        let prefix = &self.prefix.0[self.prefix_sent..];
        let count = prefix.len().min(end - into.len());
        into.extend_from_slice(&prefix[..count]);
        self.prefix_sent += count;
        while let Some(lease) = self.lease.as_ref().filter(|lease| self.offset < lease.length())
            && let room @ 1.. = end - into.len()
        {
            self.offset += ready!(system.qmgr.read(lease, self.offset, room, into, waker))? as u32;
        }
        Poll::Ready(Ok(()))
    }
}
