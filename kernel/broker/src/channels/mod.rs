//! Sender channels, which take the messages of a transmission queue to any AMQP 1.0 listener.
//!
//! - A message leaves its queue only once the far end has accepted it.
//! - To another Highbar, a persistent message is sent only after a flushed `ledger` names it. So
//!   after any crash the sender knows what is in doubt, and the next connection asks.
//! - A connection takes each lane strictly in order, which lets one number for each lane say what
//!   has arrived.
//! - Whenever it cannot tell, it sends again: a message may then be doubled, but is never lost.

mod conveyor;
mod dial;
#[allow(clippy::disallowed_methods, reason = "it visits messages by their places")]
pub(crate) mod ledger;
mod life;
mod outgoing;
mod outlook;
mod reservation;
mod swing;
mod wire;

use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

pub use dial::{Partner, addresses, ping};
pub use ledger::{back_out, count_in_doubt, is_claimed, store_doubts_for_stop};
pub use swing::check_swing;

use highbar_hal::console::MessageId;
use highbar_queues::attribute::{SWINGTO, USAGE};
use highbar_queues::{Kind, Outflow, Reason};
use highbar_runtime::ecb::{Class, Duration, EcbLimit};
use highbar_runtime::stream::Entrance;

use crate::registry::{Order, Sender, SenderState, SenderStatus};
use crate::security::rules::{Channel, ChannelKind, Switch};
use crate::system::System;

/// The same trouble is told to the console again after this long.
const REPORT_INTERVAL: Duration = Duration::from_secs(600);
const ERROR_BYTES_MAX: usize = 600;

/// Why a connection is over.
enum End {
    /// It was asked to stop, or its queue is swung.
    WoundDown,
    /// DISCINT has passed.
    Idle,
    /// It goes on with a new connection, and that is no failure.
    Again,
    Failed(String),
    /// Trying again would not help.
    Stuck(String),
}

impl From<Reason> for End {
    fn from(reason: Reason) -> Self {
        match reason {
            // Cleared or damaged under us. The next get passes over it.
            Reason::MessageGone | Reason::ObjectDamaged => Self::Again,
            _ => Self::Failed(reason.to_string()),
        }
    }
}

impl From<highbar_amqp::client::Error> for End {
    fn from(error: highbar_amqp::client::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Sets going the channels and the swings, once the queue manager serves.
pub fn start(system: &System, entrance: &Entrance) -> Result<(), EcbLimit> {
    let _ = system.registry.senders().entrance.set(entrance.clone());
    names(system).iter().try_for_each(|name| review(system, name))?;
    let queues = system.qmgr.queues_with(SWINGTO, |target| target.text().is_some());
    queues.iter().try_for_each(|name| swing::start_if_swung(system, name))
}

/// One for each sender that is defined, in order of name.
pub fn statuses(system: &System) -> Vec<SenderStatus> {
    names(system).iter().filter_map(|name| status(system, name)).collect()
}

pub fn status(system: &System, name: &str) -> Option<SenderStatus> {
    let channel = definition(system, name)?;
    let mut status = match system.registry.senders().by_name.borrow().get(name) {
        Some(sender) => sender.status.borrow().clone(),
        None => first_status(system, name, &channel),
    };
    if !matches!(status.state, SenderState::Running | SenderState::Paused | SenderState::Stopping) {
        (status.xmitq, status.conname) = (channel.sending.xmitq, channel.sending.conname);
    }
    status.depth = system.qmgr.queue_status(&status.xmitq).map_or(0, |queue| queue.depth);
    Some(status)
}

/// After a channel has been defined, altered or deleted.
pub fn review(system: &System, name: &str) -> Result<(), EcbLimit> {
    let senders = system.registry.senders();
    senders.watchers.wake_all();
    let Some(sender) = find(system, name) else {
        let deleted = senders.by_name.borrow_mut().remove(name);
        deleted.inspect(|sender| sender.order.set(Order::StopAtOnce));
        return Ok(());
    };
    sender.is_prodded.set(true);
    if !sender.has_ecb.get() {
        let life = life::Life { system: system.clone(), sender: sender.clone(), name: name.into() };
        system.ecbs.create(Class::Client, "SENDER", life.run())?;
        sender.has_ecb.set(true);
    }
    Ok(())
}

/// After a local queue has been defined, altered or deleted.
pub async fn review_queue(system: &System, name: &str) -> Result<(), Reason> {
    system.registry.senders().watchers.wake_all();
    if system.qmgr.queue_id(name).is_none() {
        return ledger::forget(system, name).await;
    }
    swing::start_if_swung(system, name).or(Err(Reason::NoEcb))
}

pub fn set_order(system: &System, name: &str, order: Order) -> Result<(), EcbLimit> {
    let Some(sender) = find(system, name) else { return Ok(()) };
    sender.order.set(order);
    let state = sender.status.borrow().state;
    sender.status.borrow_mut().is_current = order != Order::AwaitTrigger;
    // So that a display which follows at once does not show the old state.
    let shown = match (order, state) {
        (Order::Run, SenderState::Stopped) => SenderState::Binding,
        (Order::Run, SenderState::Inactive) if !is_swung(system, name) => SenderState::Binding,
        (Order::AwaitTrigger, SenderState::Stopped) => SenderState::Inactive,
        _ => state,
    };
    set_state(system, &sender, shown);
    review(system, name)
}

/// Starts its counts and its retries afresh.
pub fn reset(system: &System, name: &str) -> Result<(), EcbLimit> {
    if let Some(sender) = find(system, name) {
        let status = &mut *sender.status.borrow_mut();
        (status.messages, status.bytes, status.batches, status.dead_letters) = (0, 0, 0, 0);
        status.last_error.clear();
    }
    review(system, name)
}

/// Whether a channel can take the messages of this queue, and if not, why.
pub fn check_transmission_queue(system: &System, name: &str) -> Result<(), String> {
    match system.qmgr.definition(Kind::LocalQueue, name) {
        Some(queue) if queue.number(USAGE) == Some(1) => Ok(()),
        Some(_) => Err(format!("{name} lacks USAGE(XMITQ)")),
        None => Err(format!("there is no local queue {name} to be its XMITQ")),
    }
}

/// Whether a stored record could give a sender's password away. A password is much shorter than a
/// record, so one with any part of it has the name before it or the name after it whole.
pub fn may_hold_password(bytes: &[u8]) -> bool {
    let has = |name: &[u8]| bytes.windows(name.len()).any(|window| window == name);
    has(b",\"password\":\"") || has(b"\",\"batch_messages\":")
}

fn names(system: &System) -> Vec<String> {
    let rules = system.security.rules();
    let senders = rules.channels.iter().filter(|(name, it)| it.sends(name));
    senders.map(|(name, _)| name.clone()).collect()
}

fn definition(system: &System, name: &str) -> Option<Channel> {
    system.security.rules().channels.get(name).filter(|it| it.sends(name)).cloned()
}

fn is_swung(system: &System, name: &str) -> bool {
    let channel = definition(system, name);
    channel.is_some_and(|it| system.qmgr.outflow(&it.sending.xmitq) == Outflow::Swung)
}

impl Channel {
    fn sends(&self, name: &str) -> bool {
        self.kind == ChannelKind::Sender && name != self.kind.defaults()
    }
}

/// `None` too while the queue manager does not serve.
fn find(system: &System, name: &str) -> Option<Rc<Sender>> {
    let (senders, channel) = (system.registry.senders(), definition(system, name)?);
    senders.entrance.get()?;
    let new = || {
        let order = match channel.switch {
            Switch::Unset => Order::AwaitTrigger,
            Switch::Started => Order::Run,
            Switch::Stopped => Order::Stop,
        };
        let status = first_status(system, name, &channel).into();
        Rc::new(Sender { status, order: order.into(), ..Sender::default() })
    };
    Some(senders.by_name.borrow_mut().entry(name.into()).or_insert_with(new).clone())
}

fn first_status(system: &System, name: &str, channel: &Channel) -> SenderStatus {
    let is_stopped = channel.switch == Switch::Stopped;
    SenderStatus {
        name: name.into(),
        state: if is_stopped { SenderState::Stopped } else { SenderState::Inactive },
        since: system.ecbs.wall(),
        is_current: channel.switch != Switch::Unset,
        ..SenderStatus::default()
    }
}

fn set_state(system: &System, sender: &Sender, state: SenderState) {
    let status = &mut *sender.status.borrow_mut();
    if core::mem::replace(&mut status.state, state) != state {
        status.since = system.ecbs.wall();
        system.registry.senders().watchers.wake_all();
    }
}

/// Notes a trouble, and tells the console unless it has just been told the same.
fn report(system: &System, sender: &Sender, (id, deed): (MessageId, &str), cause: &str) {
    let (status, now) = (&mut *sender.status.borrow_mut(), system.ecbs.now());
    let cause = &cause[..cause.floor_char_boundary(ERROR_BYTES_MAX)];
    if status.last_error != cause || now >= sender.quiet_until.get() {
        let text = format_args!("channel {} {deed}: {cause}", status.name);
        system.console.say_of_channel(id, &status.name, text);
        sender.quiet_until.set(now + REPORT_INTERVAL);
    }
    status.last_error = cause.into();
}

fn must_stop(system: &System, sender: &Sender, waker: &core::task::Waker) -> bool {
    system.registry.senders().watchers.add(waker);
    system.poll_stopping(waker).is_ready()
        || matches!(sender.order.get(), Order::Stop | Order::StopAtOnce)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::rules::{Secret, Sending};

    #[test]
    fn a_stored_password_is_noticed_wherever_its_record_ends() {
        let sending = Sending { password: Secret("####".into()), ..Sending::default() };
        let stored = serde_json::to_vec(&sending).unwrap();
        for end in 0..stored.len() {
            for part in [&stored[..end], &stored[end..]] {
                assert!(may_hold_password(part) || !part.contains(&b'#'), "{end}");
            }
        }
        assert!(!may_hold_password(b"an ordinary message"));
    }
}
