//! One connection's work: `sending` keeps a window of messages on their way, and `outcomes` deals
//! with what comes back.
//!
//! After a refusal the window is one message, so that the next refusal is known to be about it.
//! Another broker may refuse by ending the session, and then what it had just taken is sent again.
//! So toward such a broker the window opens slowly, and suspect messages go alone.

mod outcomes;
mod sending;

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_amqp::client::Refusal;
use highbar_amqp::client::protocol::{DeliveryId, LinkId};
use highbar_queues::{Lease, Outflow, Place};
use highbar_runtime::ecb::{Duration, Instant, Sleep, wait_for};

use super::outgoing::{Outgoing, Plan};
use super::outlook::{Letter, Stage};
use super::reservation::Reservation;
use super::wire::Wire;
use super::{End, must_stop, set_state};
use crate::message::departure::Oddities;
use crate::registry::{Ledger, OpenQueue, Order, Sender, SenderState};
use crate::security::rules::Channel;
use crate::session::LocalSession;
use crate::system::System;

/// On their way at once.
const BATCHES_MAX: usize = 32;
const MESSAGES_MAX: usize = 8192;
/// How long outcomes are awaited by a channel that is to stop. A clean stop allows three seconds.
const WIND_DOWN_TIME: Duration = Duration::from_secs(2);

/// What refusals have taught a channel. It outlasts a connection, since a refusal may end one.
#[derive(Default)]
pub struct Caution {
    retry: Option<Retry>,
    /// So many messages go one at a time, as one of them made the far end hang up.
    suspects: usize,
    /// Those that the far end has accepted.
    tolerated: Oddities,
    /// Until then, the console is told of no further dead letter.
    quiet_until: Instant,
}

impl Caution {
    pub fn is_paused(&self) -> bool {
        self.retry.is_some()
    }
}

/// A message that has no outcome yet.
struct Sent {
    lease: Lease,
    link: LinkId,
    ends_batch: bool,
    oddities: Oddities,
    letter: Option<Letter>,
}

/// The message of which only a part has been sent.
struct Unfinished {
    id: DeliveryId,
    offset: u32,
}

/// The first refusal since the channel last had nothing on its way.
struct Setback {
    refusal: Refusal,
    stage: Stage,
    /// Its message, if that is known.
    culprit: Option<(Lease, Option<Letter>)>,
}

/// How a message fares that is being tried again.
struct Retry {
    place: Place,
    attempts: u32,
    wait: Sleep,
}

pub struct Conveyor<'a> {
    system: &'a System,
    sender: &'a Sender,
    plan: Plan<'a>,
    wire: &'a mut Wire,
    session: LocalSession,
    queue: OpenQueue,
    /// For a Highbar, which takes every message on one link.
    epoch: Option<(LinkId, Reservation<'a>)>,
    /// For other brokers: by address, with whether the attach has been answered.
    links: BTreeMap<String, (LinkId, bool)>,
    /// The message to be sent next, and the one after, which shows whether a batch goes on.
    current: Option<Outgoing>,
    next: Option<Lease>,
    unfinished: Option<Unfinished>,
    chunk: Vec<u8>,
    flight: BTreeMap<DeliveryId, Sent>,
    flight_bytes: u64,
    window: usize,
    /// The messages and bytes of the open batch.
    batch: (usize, u64),
    setback: Option<Setback>,
    caution: &'a mut Caution,
    is_inhibited: bool,
    /// How the connection is to end, and when it waits no longer for that.
    winding_down: Option<(End, Sleep)>,
    last_active: Instant,
    idle_check: Sleep,
}

impl<'a> Conveyor<'a> {
    pub fn new(
        system: &'a System,
        (sender, caution): (&'a Sender, &'a mut Caution),
        plan: Plan<'a>,
        wire: &'a mut Wire,
        (session, queue): (LocalSession, OpenQueue),
        epoch: Option<(LinkId, Reservation<'a>)>,
    ) -> Self {
        let starts_wide = epoch.is_some() && !caution.is_paused();
        Self {
            window: if starts_wide { window_max(plan.channel) } else { 1 },
            system,
            sender,
            plan,
            wire,
            session,
            queue,
            epoch,
            links: BTreeMap::new(),
            current: None,
            next: None,
            unfinished: None,
            chunk: Vec::new(),
            flight: BTreeMap::new(),
            flight_bytes: 0,
            batch: (0, 0),
            setback: None,
            caution,
            is_inhibited: false,
            winding_down: None,
            last_active: system.ecbs.now(),
            idle_check: system.ecbs.sleep_for(Duration::ZERO),
        }
    }

    /// Also returns, for a Highbar, the ledger with just what is left in doubt.
    pub async fn run(mut self) -> (End, Option<Ledger>) {
        let end = loop {
            let handled = match wait_for(|waker| self.poll(waker)).await {
                Ok(setback) => self.recover(setback).await,
                Err(End::Failed(cause)) => match self.blame_for_hanging_up() {
                    Some(setback @ Setback { culprit: Some(_), .. }) => {
                        self.recover(setback).await.and(Err(End::Again))
                    }
                    Some(Setback { refusal, .. }) => Err(End::Failed(refusal.to_string())),
                    None => Err(End::Failed(cause)),
                },
                Err(end) => Err(end),
            };
            if let Err(end) = handled {
                break end;
            }
        };
        let unanswered = self.flight.values().map(|sent| sent.lease.place());
        (end, self.epoch.take().map(|(_, reservation)| reservation.narrowed_to(unanswered)))
    }

    /// Ready with a setback once every message that was behind it has its outcome.
    fn poll(&mut self, waker: &Waker) -> Poll<Result<Setback, End>> {
        self.wire.read(waker);
        while let Some(event) = self.wire.take_event().map_err(End::Failed)? {
            self.on_event(event)?;
        }
        if let Some((_, reservation)) = &mut self.epoch {
            reservation.poll(waker)?;
        }
        self.heed_orders(waker);
        let sent = self.send(waker);
        let was_full = !self.wire.has_room();
        self.wire.write(waker);
        sent?;
        if was_full && self.wire.has_room() {
            waker.wake_by_ref();
        }
        let is_settled = self.flight.is_empty();
        if self.epoch.is_some() {
            self.sender.status.borrow_mut().in_doubt = self.flight.len() as u64;
        }
        let is_over = |(_, patience): &mut (End, Sleep)| {
            (is_settled && self.batch.0 == 0)
                || self.sender.order.get() == Order::StopAtOnce
                || patience.poll_elapsed(waker).is_ready()
        };
        if let Some((end, _)) = self.winding_down.take_if(is_over) {
            return Poll::Ready(Err(end));
        }
        self.setback.take_if(|_| is_settled).map_or(Poll::Pending, |it| Poll::Ready(Ok(it)))
    }

    fn heed_orders(&mut self, waker: &Waker) {
        let (System { ecbs, qmgr, .. }, sender) = (self.system, self.sender);
        let outflow = qmgr.outflow(self.plan.xmitq);
        if must_stop(self.system, sender, waker) || outflow == Outflow::Swung {
            set_state(self.system, sender, SenderState::Stopping);
            return self.wind_down(End::WoundDown);
        }
        self.is_inhibited = outflow == Outflow::Inhibited;
        let is_paused = self.is_inhibited || self.caution.is_paused();
        let state = if is_paused { SenderState::Paused } else { SenderState::Running };
        set_state(self.system, sender, state);
        if !self.caution.is_paused() {
            sender.status.borrow_mut().unusable_queue = None;
        } else if sender.is_prodded.get() {
            // The operator may have altered it to get past the refusal.
            return self.wind_down(End::Again);
        }

        let idle_time = Duration::from_secs(self.plan.channel.sending.disconnect_s.into());
        if is_paused || self.current.is_some() || self.next.is_some() || !self.flight.is_empty() {
            self.last_active = ecbs.now();
        }
        while !idle_time.is_zero() && self.idle_check.poll_elapsed(waker).is_ready() {
            if ecbs.now() >= self.last_active + idle_time {
                return self.wind_down(End::Idle);
            }
            self.idle_check = ecbs.sleep_until(self.last_active + idle_time);
        }
    }

    /// The open batch is finished, and no other is begun.
    fn wind_down(&mut self, end: End) {
        self.winding_down.get_or_insert_with(|| (end, self.system.ecbs.sleep_for(WIND_DOWN_TIME)));
    }
}

fn window_max(channel: &Channel) -> usize {
    (channel.sending.batch_messages as usize * BATCHES_MAX).min(MESSAGES_MAX)
}
