//! START, STOP, RESET, PING and RESOLVE CHANNEL, and SWING.

use alloc::string::String;
use core::task::Poll;

use highbar_broker::channels;
use highbar_broker::registry::{Order, SenderState};
use highbar_broker::security::rules::{self, Channel, ChannelKind, Switch};
use highbar_broker::system::System;
use highbar_hal::console::MessageId;
use highbar_queues::{Kind, Reason, Value};
use highbar_runtime::ecb::{Duration, EcbLimit, wait_for};

use super::objects::{self, Change, Target, not_found, refused};
use super::reply::{Message, Reply, id};
use super::{attributes, lexer};

/// How long STOP waits for the channel before it answers without it.
const PATIENCE: Duration = Duration::from_secs(10);
/// So that the reply comes before the client gives up.
const PING_TIME: Duration = Duration::from_secs(25);
const NOTICE: MessageId = id!("MQSC9051W");

/// A swing to a blank name ends the swing.
#[derive(Debug, PartialEq)]
pub enum Request {
    Control { name: String, action: Action },
    Swing { from: String, to: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Start { must_change: bool },
    Stop { at_once: bool, may_be_triggered: bool, must_change: bool },
    Reset,
    Ping,
    BackOut,
}

pub async fn run(system: &System, request: Request) -> Result<Reply, Reply> {
    if system.registry.senders().entrance.get().is_none() {
        return Err(refused("Nothing was done", Reason::Standby));
    }
    let (name, action) = match request {
        Request::Swing { from, to } => return swing(system, &from, &to).await,
        Request::Control { name, action } => (name, action),
    };
    let channel = system.security.rules().channel(&name).ok_or_else(|| not_found(&name))?;
    let is_sender = channel.kind == ChannelKind::Sender;
    if is_sender && name == channel.kind.defaults() {
        return Err(Reply::refusal(format_args!("{name} only holds the defaults.")));
    }
    let is_started = || match channels::status(system, &name) {
        Some(status) => status.is_current && status.state != SenderState::Stopped,
        None => channel.switch != Switch::Stopped,
    };
    let already = |state| Reply::refusal(format_args!("{name} is already {state}."));
    match action {
        Action::Start { must_change: true } if is_started() => Err(already("started")),
        Action::Stop { must_change: true, .. } if !is_started() => Err(already("stopped")),
        Action::Start { .. } => start(system, &name, &channel).await,
        Action::Stop { at_once, may_be_triggered, .. } => {
            stop(system, &name, at_once, may_be_triggered).await
        }
        Action::Reset => {
            channels::reset(system, &name).map_err(no_ecb)?;
            Ok(Reply::done(id!("AMQ8023I"), format_args!("Channel reset: {name}")))
        }
        _ if !is_sender => Err(Reply::failed(
            id::WRONG_TYPE,
            format_args!("{name} has CHLTYPE({}), not SDR.", channel.kind.keyword()),
        )),
        Action::Ping => ping(system, &name, &channel).await,
        Action::BackOut => {
            let count = channels::back_out(system, &channel.sending.xmitq).await;
            let count =
                count.map_err(|cause| cannot(format_args!("{name} was not resolved"), &cause))?;
            channels::review(system, &name).map_err(no_ecb)?;
            let text = format_args!("Channel resolved: {count} messages are no longer in doubt.");
            Ok(Reply::done(id!("AMQ8021I"), text))
        }
    }
}

pub fn no_ecb(_: EcbLimit) -> Reply {
    refused("The channel cannot run", Reason::NoEcb)
}

fn cannot(what: impl core::fmt::Display, cause: &str) -> Reply {
    Reply::refusal(format_args!("{what}: {cause}."))
}

/// Stores the switch. A sender obeys even on a volume too full for that, as it is what drains it.
async fn switch(system: &System, name: &str, to: Switch, mut reply: Reply) -> Result<Reply, Reply> {
    let (security, turn) = (&system.security, system.qmgr.admin_turn().await);
    let channel = security.rules().channel(name).filter(|_| !security.is_damaged());
    let channel = channel.ok_or_else(|| not_found(name))?;
    let is_sender = channel.kind == ChannelKind::Sender;
    // Any other channel is open unless it is stopped.
    let switch = if is_sender || to == Switch::Stopped { to } else { Switch::Unset };
    if channel.switch == switch {
        return Ok(reply);
    }
    let change = rules::Change::Channel(name.into(), Some(Channel { switch, ..channel }));
    match security.change(&turn, [change].into()).await {
        Ok(()) => {}
        Err(reason @ Reason::StorageMediumFull) if is_sender => {
            let text = format_args!("That will not outlast a restart: {reason}.");
            reply.messages.push(Message::new(NOTICE, text));
        }
        Err(reason) => return Err(refused("The change was not stored", reason)),
    }
    Ok(reply)
}

async fn start(system: &System, name: &str, channel: &Channel) -> Result<Reply, Reply> {
    if channel.kind == ChannelKind::Sender {
        channels::check_transmission_queue(system, &channel.sending.xmitq)
            .map_err(|cause| cannot(format_args!("{name} was not started"), &cause))?;
    }
    let reply = Reply::done(id!("AMQ8018I"), format_args!("Start of channel accepted: {name}"));
    let reply = switch(system, name, Switch::Started, reply).await?;
    channels::set_order(system, name, Order::Run).map_err(no_ecb)?;
    Ok(reply)
}

async fn stop(
    system: &System,
    name: &str,
    at_once: bool,
    may_be_triggered: bool,
) -> Result<Reply, Reply> {
    let reply = Reply::done(id!("AMQ8019I"), format_args!("Stop of channel accepted: {name}"));
    let to = if may_be_triggered { Switch::Unset } else { Switch::Stopped };
    let reply = switch(system, name, to, reply).await?;
    for conn in system.registry.connections() {
        if *conn.identity.origin.channel == *name && !conn.identity.is_commands_only {
            conn.stop();
        }
    }
    let order = if at_once { Order::StopAtOnce } else { Order::Stop };
    channels::set_order(system, name, order).map_err(no_ecb)?;
    let stopped = wait_for(|waker| match channels::status(system, name) {
        Some(status) if status.state != SenderState::Stopped => {
            system.registry.senders().watchers.wait(waker)
        }
        _ => Poll::Ready(()),
    });
    system.ecbs.within(PATIENCE, stopped).await;
    if may_be_triggered {
        channels::set_order(system, name, Order::AwaitTrigger).map_err(no_ecb)?;
    }
    Ok(reply)
}

async fn ping(system: &System, name: &str, channel: &Channel) -> Result<Reply, Reply> {
    let answered = system.ecbs.within(PING_TIME, channels::ping(system, name, channel)).await;
    let channels::Partner { name, product, address, .. } = answered
        .unwrap_or_else(|| Err("no address has answered in time".into()))
        .map_err(|cause| Reply::failed(id!("AMQ9202E"), format_args!("Ping failed: {cause}.")))?;
    let text = format_args!("Ping of channel complete: {name} ({product}) answers at {address}.");
    Ok(Reply::done(id!("AMQ8020I"), text))
}

/// The ALTER that a swing comes to.
pub fn swing_change(from: &str, to: &str) -> (Target, Change) {
    let attribute = attributes::find(Kind::LocalQueue, "SWINGTO").expect("it is in the table");
    let change =
        Change { values: [(attribute, Value::Text(to.into()))].into(), ..Change::default() };
    (Target { kind: Kind::LocalQueue, name: from.into() }, change)
}

async fn swing(system: &System, from: &str, to: &str) -> Result<Reply, Reply> {
    let (target, change) = swing_change(from, to);
    objects::existing(&system.qmgr, target.kind, from)?;
    if !to.is_empty() {
        channels::check_swing(system, from, to)
            .map_err(|cause| cannot("Nothing was swung", &cause))?;
    }
    objects::alter(system, &target, false, &change).await?;
    let reviewed = channels::review_queue(system, from).await;
    reviewed.map_err(|reason| refused("Nothing moves", reason))?;
    let text = match to {
        "" => format!("{from} is no longer swung."),
        _ => format!("{from} is swung to {to}: its messages move there, and new ones follow."),
    };
    let mut reply = Reply::done(id!("MQSC9050I"), text);
    // A running channel is about to settle its own.
    if !to.is_empty()
        && !channels::is_claimed(system, from)
        && let Ok(count @ 1..) = channels::count_in_doubt(system, from).await
    {
        let channel = channels::statuses(system).into_iter().find(|it| it.xmitq == from);
        let channel = channel.map_or("name".into(), |it| lexer::quote(&it.name));
        let text = format_args!(
            "{count} are in doubt, and stay until their channel can ask. RESOLVE CHANNEL({channel}) \
             ACTION(BACKOUT) moves them too, and may double them."
        );
        reply.messages.push(Message::new(NOTICE, text));
    }
    Ok(reply)
}
