//! The ECB that moves the messages of a swung transmission queue to the one in its SWINGTO.
//!
//! New messages pass through the swung queue too, so none overtakes one that was waiting. Those in
//! doubt stay until their channel has found out.

use alloc::string::{String, ToString};
use core::task::Poll;

use highbar_queues::attribute::SWINGTO;
use highbar_queues::{Got, Kind, OpenOptions, Outflow, Reason, Selection};
use highbar_runtime::ecb::{Class, Duration, EcbLimit, defer, wait_for};

use super::{check_transmission_queue, ledger};
use crate::session::{LocalSession, Mover};
use crate::system::System;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Swings that follow on from each other.
const HOPS_MAX: usize = 8;

pub fn start_if_swung(system: &System, name: &str) -> Result<(), EcbLimit> {
    let senders = system.registry.senders();
    if system.qmgr.outflow(name) == Outflow::Swung
        && senders.entrance.get().is_some()
        && !senders.swinging.borrow().contains(name)
    {
        system.ecbs.create(Class::Background, "SWING", serve(system.clone(), name.into()))?;
        senders.swinging.borrow_mut().insert(name.into());
    }
    Ok(())
}

/// Says why the one cannot be swung to the other, if it cannot.
pub fn check_swing(system: &System, from: &str, to: &str) -> Result<(), String> {
    check_transmission_queue(system, from)?;
    check_transmission_queue(system, to)?;
    let onward = core::iter::successors(Some(to.to_string()), |name| target(system, name));
    match onward.take(HOPS_MAX + 1).enumerate().any(|(hop, it)| hop == HOPS_MAX || it == from) {
        true => Err(format!("the messages of {from} would go round in a circle")),
        false => Ok(()),
    }
}

fn target(system: &System, name: &str) -> Option<String> {
    system.qmgr.definition(Kind::LocalQueue, name)?.text(SWINGTO).map(Into::into)
}

async fn serve(system: System, from: String) {
    let mut reported = String::new();
    while let Some(to) = target(&system, &from) {
        let cause = match check_swing(&system, &from, &to) {
            Err(cause) => cause,
            Ok(()) => match forward(&system, &from, &to).await {
                Ok(()) => continue,
                // Its channel is about to let go of it.
                Err(Reason::InputIsExclusive) if ledger::is_claimed(&system, &from) => {
                    reported.clone()
                }
                Err(reason) => reason.to_string(),
            },
        };
        if cause != reported {
            let text = format_args!("messages wait on {from}, which is swung to {to}: {cause}");
            system.console.say_of_queue(id!("CHNL0008W"), &from, text);
            reported = cause;
        }
        system.ecbs.sleep_for(RETRY_PAUSE).await;
    }
    system.registry.senders().swinging.borrow_mut().remove(&from);
}

/// Goes on until the swing changes, or fewer messages are in doubt.
async fn forward(system: &System, from: &str, to: &str) -> Result<(), Reason> {
    let (session, senders) = (LocalSession::own(system), system.registry.senders());
    let mut source = session.open(from, OpenOptions::INPUT | OpenOptions::EXCLUSIVE)??;
    source.set_internal();
    source.select(Selection::default());
    let (onward, mut mover) = (session.open(to, OpenOptions::OUTPUT)??, Mover::new(session));
    let (ledger, resolutions) = (ledger::load(system, from), senders.resolutions.get());
    let is_current = || {
        senders.resolutions.get() == resolutions
            && target(system, from).is_some_and(|it| it == to)
            && check_swing(system, from, to).is_ok()
    };
    let moving = async {
        loop {
            let got = wait_for(|waker| {
                // Looking for each message would cost more than moving it.
                if !mover.has_uncommitted() && !is_current() {
                    return Poll::Ready(Ok(None));
                }
                match mover.session.try_get(&source, waker) {
                    Ok(Got::Empty | Got::NotYet) if !mover.has_uncommitted() => {
                        senders.watchers.wait(waker)
                    }
                    got => Poll::Ready(got.map(Some)),
                }
            });
            let committed = mover.moved;
            match got.await? {
                None => return Ok(()),
                Some(Got::Message(lease)) if ledger.doubts(lease.place()) => {}
                Some(Got::Message(mut lease)) => {
                    if mover.session.lock(&mut lease).await {
                        mover.add_unchanged(lease, &onward).await?;
                    }
                }
                Some(_) => mover.commit().await?,
            }
            if mover.moved != committed && !is_current() {
                return Ok(());
            }
            defer().await;
        }
    };
    let moved = moving.await;
    mover.commit().await.and(moved)
}
