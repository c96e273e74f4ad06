//! Queues that the queue manager keeps for itself. No client or command can reach one.

use core::task::{Poll, Waker};

use highbar_store::layout::LaneId;
use highbar_store::layout::page::MessageHeader;

use crate::{Handle, OpenOptions, Qmgr, Reason, Selection};

pub fn is_private(name: &str) -> bool {
    name.starts_with("SYSTEM.PRIVATE.")
}

impl Qmgr {
    /// For puts and gets. A get only offers its message, as after [`Handle::select`].
    pub fn open_private(&self, name: &str) -> Result<Handle, Reason> {
        let both = OpenOptions::INPUT | OpenOptions::SHARED | OpenOptions::OUTPUT;
        let mut handle = self.open(name, both | OpenOptions::PRIVATE)?;
        handle.set_internal();
        handle.select(Selection::default());
        Ok(handle)
    }

    /// Puts a persistent message whatever MAXMSGL and the state of the system are.
    pub fn put_private(&self, to: &Handle, body: &[u8], waker: &Waker) -> Poll<Result<(), Reason>> {
        let header = MessageHeader {
            body_bytes: u32::try_from(body.len()).unwrap_or(u32::MAX).into(),
            put_time_ms: self.0.ecbs.wall_ms().into(),
            expiry_ms: MessageHeader::NEVER.into(),
            ..MessageHeader::default()
        };
        self.put_again((to, LaneId::new(0, true)), header, [body].into_iter(), 0, waker)
    }
}
