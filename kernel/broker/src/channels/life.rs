//! The ECB of one sender channel: when it connects, and what it does when that fails.

use alloc::rc::Rc;
use alloc::string::{String, ToString};
use core::task::Poll;

use highbar_amqp::client::protocol::{Event, LinkId};
use highbar_hal::console::MessageId;
use highbar_queues::attribute::{TRIGDATA, TRIGDPTH, TRIGGER, TRIGMPRI, TRIGTYPE};
use highbar_queues::{Kind, OpenOptions, Outflow, Reason};
use highbar_runtime::ecb::{Duration, race, wait_for};
use zerocopy::{FromBytes, IntoBytes};

use super::conveyor::{Caution, Conveyor};
use super::dial::{self, Partner, in_time};
use super::ledger::{Claim, count_in_doubt};
use super::outgoing::Plan;
use super::reservation::Reservation;
use super::wire::Wire;
use super::{End, must_stop, report, set_state};
use crate::registry::{Ledger, OpenQueue, Order, Sender, SenderState};
use crate::security::rules::{Channel, Sending};
use crate::services::transmission::{Introduction, Position};
use crate::session::LocalSession;
use crate::system::System;

/// How often an inactive channel looks at its queue.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// The least wait between two attempts, and the wait after a connection that worked.
const BREATH: Duration = Duration::from_millis(100);
/// A connection that has lasted this long has worked, even if it had nothing to send.
const WORKED_TIME: Duration = Duration::from_secs(5);
const RETRYING: (MessageId, &str) = (id!("CHNL0003W"), "is retrying");

pub struct Life {
    pub system: System,
    pub sender: Rc<Sender>,
    pub name: String,
}

/// A connection on which nothing is in doubt.
struct Bound {
    wire: Wire,
    partner: Partner,
    claim: Claim,
    /// For a Highbar: the one link, and the ledger of this epoch.
    epoch: Option<(LinkId, Ledger)>,
    duplicate_identity: Option<u64>,
}

/// How long to wait after so many failures in a row. `None` once the retries are used up.
fn retry_wait(sending: &Sending, failures: u64) -> Option<Duration> {
    let seconds = match failures.checked_sub(u64::from(sending.short_retries) + 1) {
        None => sending.short_wait_s,
        Some(long) if long < sending.long_retries.into() => sending.long_wait_s,
        Some(_) => return None,
    };
    Some(Duration::from_secs(seconds.into()))
}

impl Life {
    pub async fn run(self) {
        let (system, sender, mut is_idle) = (&self.system, &*self.sender, false);
        let (mut is_counted, mut caution) = (false, Caution::default());
        while let Some(channel) = super::definition(system, &self.name) {
            if sender.is_prodded.take() {
                (is_idle, is_counted, caution) = (false, false, Caution::default());
                sender.status.borrow_mut().failures = 0;
            }
            if !core::mem::replace(&mut is_counted, true) {
                self.count_in_doubt(&channel).await;
                continue;
            }
            if wait_for(|waker| Poll::Ready(must_stop(system, sender, waker))).await {
                break;
            }
            if !self.is_due(&channel.sending.xmitq, is_idle) {
                set_state(system, sender, SenderState::Inactive);
                self.rest(LOOK_INTERVAL).await;
                continue;
            }
            let (end, has_worked) = self.attempt(&channel, &mut caution).await;
            self.count_in_doubt(&channel).await;
            is_idle = matches!(end, End::Idle);
            self.rest(self.judge(end, has_worked, &channel)).await;
        }
        let state = sender.status.borrow().state;
        if matches!(sender.order.get(), Order::Stop | Order::StopAtOnce) {
            if !matches!(state, SenderState::Stopped | SenderState::Inactive) {
                let text = format_args!("channel {} is stopped", self.name);
                system.console.say_of_channel(id!("CHNL0002I"), &self.name, text);
            }
            set_state(system, sender, SenderState::Stopped);
        }
        sender.has_ecb.set(false);
    }

    async fn count_in_doubt(&self, channel: &Channel) {
        if let Ok(count) = count_in_doubt(&self.system, &channel.sending.xmitq).await {
            self.sender.status.borrow_mut().in_doubt = count;
        }
    }

    fn is_due(&self, xmitq: &str, is_idle: bool) -> bool {
        let qmgr = &self.system.qmgr;
        let depth = qmgr.queue_status(xmitq).map_or(0, |queue| queue.depth);
        if self.sender.order.get() == Order::AwaitTrigger {
            if !self.is_triggered(xmitq) {
                return false;
            }
            self.sender.order.set(Order::Run);
            self.sender.status.borrow_mut().is_current = true;
        }
        match qmgr.outflow(xmitq) {
            Outflow::Swung => self.sender.status.borrow().in_doubt > 0,
            _ => depth > 0 || !is_idle,
        }
    }

    /// No channel initiator is needed, so INITQ has no say.
    fn is_triggered(&self, xmitq: &str) -> bool {
        self.system.qmgr.definition(Kind::LocalQueue, xmitq).is_some_and(|queue| {
            let least_priority = queue.number(TRIGMPRI).unwrap_or(0) as u8;
            let depth = self.system.qmgr.depth_from_priority(xmitq, least_priority);
            let is_deep_enough = match queue.number(TRIGTYPE) {
                Some(0) => false,
                Some(3) => depth >= queue.number(TRIGDPTH).map_or(1, i64::unsigned_abs),
                _ => depth > 0,
            };
            queue.number(TRIGGER) == Some(1)
                && is_deep_enough
                && queue.text(TRIGDATA).is_none_or(|name| name.trim() == self.name)
        })
    }

    /// Returns how long to wait before the next attempt.
    fn judge(&self, end: End, has_worked: bool, channel: &Channel) -> Duration {
        let (system, sender) = (&self.system, &*self.sender);
        if has_worked {
            sender.status.borrow_mut().failures = 0;
        }
        let cause = match end {
            End::WoundDown | End::Idle => return Duration::ZERO,
            End::Again => return BREATH,
            End::Stuck(cause) => cause,
            End::Failed(cause) => match retry_wait(&channel.sending, self.count_failure(channel)) {
                None => format!("SHORTRTY and LONGRTY are used up: {cause}"),
                Some(wait) => {
                    report(system, sender, RETRYING, &cause);
                    set_state(system, sender, SenderState::Retrying);
                    return if has_worked { BREATH } else { wait.max(BREATH) };
                }
            },
        };
        sender.status.borrow_mut().last_error.clear();
        report(system, sender, (id!("CHNL0004E"), "has stopped, and its messages stay"), &cause);
        sender.order.set(Order::Stop);
        set_state(system, sender, SenderState::Stopped);
        Duration::ZERO
    }

    fn count_failure(&self, channel: &Channel) -> u64 {
        let status = &mut *self.sender.status.borrow_mut();
        if status.failures == 0 {
            let queue = self.system.qmgr.queue_status(&channel.sending.xmitq);
            status.depth_at_failure = queue.map_or(0, |queue| queue.depth);
        }
        status.failures += 1;
        status.failures
    }

    async fn rest(&self, duration: Duration) {
        let (sleep, sender) = (self.system.ecbs.sleep_for(duration), &self.sender);
        wait_for(|waker| match must_stop(&self.system, sender, waker) || sender.is_prodded.get() {
            true => Poll::Ready(()),
            false => sleep.poll_elapsed(waker),
        })
        .await;
    }

    /// One connection, from dialling to its end. Also returns whether it worked.
    async fn attempt(&self, channel: &Channel, caution: &mut Caution) -> (End, bool) {
        let (system, sender) = (&self.system, &*self.sender);
        // A far end that hangs up at each refusal does not end the pause.
        if sender.status.borrow().state != SenderState::Retrying && !caution.is_paused() {
            set_state(system, sender, SenderState::Binding);
        }
        let stopped = wait_for(|waker| match must_stop(system, sender, waker) {
            true => Poll::Ready(Err(End::WoundDown)),
            false => Poll::Pending,
        });
        let bound = race(stopped, async { self.bind(channel).await.map_err(End::Failed) }).await;
        let (since, batches) = (system.ecbs.now(), sender.status.borrow().batches);
        let end = match bound {
            Err(end) => return (end, false),
            Ok(bound) => self.convey(channel, bound, caution).await,
        };
        let has_sent = sender.status.borrow().batches != batches;
        (end, has_sent || system.ecbs.now() >= since + WORKED_TIME)
    }

    async fn bind(&self, channel: &Channel) -> Result<Bound, String> {
        let xmitq = &channel.sending.xmitq;
        super::check_transmission_queue(&self.system, xmitq)?;
        let meet = async |wire, partner| self.meet(xmitq, wire, partner).await;
        dial::first_to_answer(&self.system, (&self.name, channel), meet).await
    }

    /// Settles what the last connection left in doubt.
    async fn meet(&self, xmitq: &str, mut wire: Wire, partner: Partner) -> Result<Bound, String> {
        let (system, text) = (&self.system, |reason: Reason| reason.to_string());
        let claim = Claim::new(system, xmitq)?;
        let (last, mut epoch, mut position) = (claim.load(), None, None);
        if partner.is_highbar {
            let Ledger { queue_id, identity, .. } = last;
            let (number, partner) = (system.ecbs.platform().nonce(), partner.name.clone());
            let introduction = Introduction { identity: identity.into(), epoch: number.into() };
            let link = in_time(system, introduce(&mut wire, introduction)).await?;
            let told = Position::read_from_bytes(wire.protocol.position(link));
            position = Some(told.or(Err("it did not say which messages it has"))?);
            let (partner_id, spans) = (wire.protocol.queue_manager_id(link), Default::default());
            let ledger = Ledger { queue_id, identity, epoch: number, partner, partner_id, spans };
            epoch = Some((link, ledger));
        }
        let can_tell = |((_, next), told): (&(_, Ledger), _)| is_same_partner(&last, next, told);
        if !epoch.as_ref().zip(position.as_ref()).is_some_and(can_tell)
            && let count @ 1.. = count_in_doubt(system, xmitq).await.map_err(text)?
        {
            wire.close().await;
            let who = match partner.name == last.partner {
                true => format!("another {0}, or {0} takes us for another user", partner.name),
                false => partner.name,
            };
            return Err(format!(
                "this is {who}, and {count} messages are in doubt with {}. RESOLVE \
                 CHANNEL('{}') ACTION(BACKOUT) sends them again",
                last.partner, self.name
            ));
        }
        let (arrived, left) = claim.resolve(position).await.map_err(text)?;
        if arrived + left > 0 {
            let name = &self.name;
            let text = format_args!(
                "channel {name} had {} messages in doubt: {arrived} had arrived, and {left} will \
                 be sent",
                arrived + left
            );
            system.console.say_of_channel(id!("CHNL0005I"), name, text);
        }
        self.sender.status.borrow_mut().messages += arrived;
        let duplicate_identity = match partner.is_artemis() {
            true => Some(claim.lasting_identity().await.map_err(text)?),
            false => None,
        };
        Ok(Bound { wire, partner, claim, epoch, duplicate_identity })
    }

    async fn convey(&self, channel: &Channel, bound: Bound, caution: &mut Caution) -> End {
        let Bound { mut wire, partner, claim, epoch, duplicate_identity } = bound;
        let end = match self.open_queue(&claim.xmitq) {
            Ok(queue) => {
                if self.sender.status.borrow().state != SenderState::Paused {
                    self.announce(&claim.xmitq, &partner);
                }
                let epoch = epoch.map(|(link, ledger)| (link, Reservation::new(&claim, ledger)));
                let plan =
                    Plan { channel, xmitq: &claim.xmitq, partner: &partner, duplicate_identity };
                let sender = (&*self.sender, caution);
                let conveyor = Conveyor::new(&self.system, sender, plan, &mut wire, queue, epoch);
                let (end, narrowed) = conveyor.run().await;
                if let Some(narrowed) = narrowed {
                    // If this fails, more than need be stays in doubt.
                    let _ = claim.narrow(narrowed).await;
                }
                end
            }
            Err(end) => end,
        };
        drop(claim);
        if !matches!(end, End::Failed(_)) {
            wire.close().await;
        }
        end
    }

    fn open_queue(&self, xmitq: &str) -> Result<(LocalSession, OpenQueue), End> {
        let (qmgr, session) = (&self.system.qmgr, LocalSession::own(&self.system));
        if qmgr.outflow(xmitq) == Outflow::Swung {
            return Err(End::WoundDown);
        }
        let in_use = |reason| End::Failed(format!("{xmitq} cannot be opened: {reason}"));
        let options = OpenOptions::INPUT | OpenOptions::EXCLUSIVE;
        let mut queue = session.open(xmitq, options).map_err(Reason::from)?.map_err(in_use)?;
        queue.set_internal();
        // One that came back later would be behind a mark, and pass for sent.
        match qmgr.queue_status(xmitq).map(|queue| queue.counts.leased_messages) {
            Some(0) => Ok((session, queue)),
            _ => Err(in_use(Reason::ObjectInUse)),
        }
    }

    fn announce(&self, xmitq: &str, partner: &Partner) {
        let Partner { address, name, product, is_highbar, cipher, subject } = partner;
        set_state(&self.system, &self.sender, SenderState::Running);
        let status = &mut *self.sender.status.borrow_mut();
        (status.xmitq, status.conname, status.in_doubt) = (xmitq.into(), address.clone(), 0);
        (status.partner, status.product) = (name.clone(), product.clone());
        (status.cipher, status.subject) = (cipher.clone(), subject.clone());
        self.sender.quiet_until.take();
        let promise = match is_highbar {
            true => "exactly once",
            false if partner.is_artemis() => "once, by its duplicate detection",
            false => "at least once",
        };
        let text =
            format_args!("channel {} is running to {name} at {address}: {promise}", self.name);
        self.system.console.say_of_channel(id!("CHNL0001I"), &self.name, text);
    }
}

/// A queue manager that was made from a copy of another's volume has its ID, so one with a new name
/// must also know the last epoch.
fn is_same_partner(last: &Ledger, next: &Ledger, told: &Position) -> bool {
    last.partner_id.is_none_or(|id| next.partner_id == Some(id))
        && (next.partner == last.partner || told.epoch == last.epoch)
}

async fn introduce(wire: &mut Wire, introduction: Introduction) -> Result<LinkId, String> {
    let link = wire.protocol.attach_channel(introduction.as_bytes());
    let link = link.map_err(|error| error.to_string())?;
    loop {
        match wire.event().await? {
            Event::Attached(_) => return Ok(link),
            Event::Detached { refusal, .. } => return Err(refusal.unwrap_or_default().to_string()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_retries_come_first_and_then_long_ones() {
        let (short_retries, short_wait_s, long_retries, long_wait_s) = (2, 1, 1, 9);
        let sending = Sending {
            short_retries,
            short_wait_s,
            long_retries,
            long_wait_s,
            ..Sending::default()
        };
        let waits_s = [1, 2, 3, 4].map(|n| Some(retry_wait(&sending, n)?.as_secs()));
        assert_eq!(waits_s, [Some(1), Some(1), Some(9), None]);
    }
}
