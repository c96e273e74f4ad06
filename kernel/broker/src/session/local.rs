//! A session for an ECB of this program: a sender channel, a command or an application.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_queues::{Got, Lease, OpenOptions, Reason};
use highbar_runtime::ecb::{Duration, Instant, wait_for};

use super::open::Opened;
use super::{Action, Outlet, Refusal, Session, Shares, Syncpoint, TransactionId};
use crate::message::reading::Start;
use crate::registry::{Identity, OpenQueue, Origin};
use crate::security::Caller;
use crate::system::System;

/// Puts and outcomes are durable once [`Self::commit`] has returned. Between [`Self::begin`] and
/// that they are one unit of work, which is backed out if the session is dropped.
pub struct LocalSession {
    pub(super) session: Session,
    transaction: Option<TransactionId>,
}

impl LocalSession {
    /// For a piece of work, which is not among the connections. `program` names it in diagnostics.
    pub fn new(system: &System, caller: Caller, program: &str) -> Self {
        let mut session = Session::new(system.clone(), Shares::default(), Instant::PAST);
        (session.caller, session.program) = (Rc::new(caller), program.into());
        Self { session, transaction: None }
    }

    /// For what the queue manager does on its own account.
    pub fn own(system: &System) -> Self {
        Self::new(system, Caller::console(), "")
    }

    /// As [`Self::new`], for a request that has come in on a channel.
    pub fn for_request(system: &System, caller: Caller, program: &str) -> Result<Self, Refusal> {
        let local = Self::new(system, caller, program);
        local.session.check_not_stopped().map(|()| local)
    }

    /// For an application, which is displayed, limited and accounted for as a client is.
    pub fn connect(system: &System, caller: Caller, program: &str) -> Result<Self, Refusal> {
        let (user, channel) = (caller.user.clone(), caller.channel.clone());
        let (origin, appltag) = (Origin { user, channel, ..Origin::default() }, program.into());
        let mut local = Self::for_request(system, caller, program)?;
        local.session.enter(Identity { origin, appltag, is_named: true, ..Identity::default() })?;
        Ok(local)
    }

    pub(super) fn system(&self) -> &System {
        &self.session.system
    }

    pub fn open(&self, name: &str, options: OpenOptions) -> Opened {
        self.session.open_named(name, options)
    }

    /// `message` is as [`crate::message::compose`] makes one.
    pub fn poll_put(
        &mut self,
        queue: &mut Outlet,
        message: &[u8],
        waker: &Waker,
    ) -> Poll<Result<(), Refusal>> {
        let syncpoint = self.transaction.map_or(Syncpoint::None, Syncpoint::Transaction);
        self.session.now = self.system().ecbs.now();
        self.session.waker.clone_from(waker);
        self.session.put(queue, message, syncpoint, &mut None)
    }

    /// Waits for a message that is swept, and up to `wait` for one to be put.
    pub async fn get(&self, queue: &OpenQueue, wait: Duration) -> Result<Option<Lease>, Reason> {
        let patience = (!wait.is_zero()).then(|| self.system().ecbs.sleep_for(wait));
        wait_for(|waker| match (self.try_get(queue, waker)?, &patience) {
            (Got::Message(lease), _) => Poll::Ready(Ok(Some(lease))),
            (Got::Empty, None) => Poll::Ready(Ok(None)),
            (Got::Empty, Some(patience)) => patience.poll_elapsed(waker).map(|()| Ok(None)),
            (Got::NotYet, _) => Poll::Pending,
        })
        .await
    }

    /// Unless it returns a message, the waker is woken when there may be one.
    pub fn try_get(&self, queue: &OpenQueue, waker: &Waker) -> Result<Got, Reason> {
        let System { ecbs, qmgr, .. } = self.system();
        let got = qmgr.get(queue, waker)?;
        if let Got::Message(lease) = &got {
            queue.count_delivery(lease.length() as usize, ecbs.now());
        }
        Ok(got)
    }

    /// Takes a message that was only offered or browsed. False if another getter was quicker.
    pub async fn lock(&self, lease: &mut Lease) -> bool {
        wait_for(|waker| self.system().qmgr.lock(lease, waker)).await
    }

    /// Fills `into` with the message, or with its first `bytes_max`.
    pub async fn read(
        &self,
        lease: &Lease,
        bytes_max: usize,
        into: &mut Start,
    ) -> Result<(), Reason> {
        into.0.clear();
        wait_for(|waker| into.poll_read_to(bytes_max, &self.system().qmgr, lease, waker)).await
    }

    /// Appends up to `bytes_max` from `offset`, and moves that on.
    pub fn poll_read_part(
        &self,
        (lease, offset): (&Lease, &mut u32),
        bytes_max: usize,
        into: &mut Vec<u8>,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let read = self.system().qmgr.read(lease, *offset, bytes_max, into, waker);
        read.map_ok(|bytes| *offset += bytes as u32)
    }

    /// A lease that is dropped instead goes back to its place.
    pub fn settle(&mut self, lease: Lease, action: Action) {
        match self.transaction {
            Some(id) => self.session.retire(id, lease, action),
            None => self.session.apply(action, lease),
        }
    }

    pub fn begin(&mut self) -> Result<(), Refusal> {
        self.transaction = Some(self.transaction.map_or_else(|| self.session.begin(0), Ok)?);
        Ok(())
    }

    /// A unit of work that is refused is backed out.
    pub async fn commit(&mut self) -> Result<(), Refusal> {
        if let Some(id) = self.transaction {
            let committed = wait_for(|waker| {
                self.session.waker.clone_from(waker);
                self.session.commit(id)
            });
            committed.await.inspect_err(|_| self.back_out())?;
            self.transaction = None;
        }
        let flushed = self.system().qmgr.wait_for_ticket(self.session.ticket);
        flushed.await.map_err(Refusal::in_doubt)
    }

    pub fn back_out(&mut self) {
        self.transaction.take().into_iter().for_each(|id| self.session.back_out(id));
    }
}
