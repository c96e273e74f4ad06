//! MOVE and REPLAY. A long one goes on in the next reply, so that the client does not time out.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::task::Poll;

use highbar_broker::message::{Parcel, routing};
use highbar_broker::security::{Caller, Denial};
use highbar_broker::services::dead_letter::DeadLetter;
use highbar_broker::services::transfer::Mover;
use highbar_broker::system::System;
use highbar_queues::attribute::RNAME;
use highbar_queues::{Got, Handle, Kind, Lease, OpenOptions, Reason, Selection};
use highbar_runtime::ecb::{defer, wait_for};

use super::command::Replay;
use super::lexer::quote;
use super::objects::{existing, refused};
use super::reply::{Message, Reply, id};

const REPLY_NS_MAX: u64 = 5_000_000_000;

pub async fn move_messages(
    system: &System,
    from: &str,
    to: &str,
    add: bool,
) -> Result<Reply, Reply> {
    let qmgr = &system.qmgr;
    existing(qmgr, Kind::LocalQueue, from)?;
    existing(qmgr, Kind::LocalQueue, to)?;
    let not_moved = |reason| refused("Nothing was moved", reason);
    if from == to {
        return Err(Reply::failed(id::REFUSED, "A queue cannot be moved to itself."));
    }
    // A reader would take messages out of order, and a writer could keep the move going for ever.
    if qmgr
        .queue_status(from)
        .is_some_and(|queue| queue.counts.input_handles + queue.counts.output_handles > 0)
    {
        return Err(not_moved(Reason::ObjectInUse));
    }
    if !add && qmgr.queue_status(to).is_some_and(|queue| queue.depth > 0) {
        return Err(Reply::failed(
            id::NOT_EMPTY,
            format_args!("{to} holds messages. Add TYPE(ADD) to move these behind them."),
        ));
    }
    let source = open_source(system, from).map_err(not_moved)?;
    let target = qmgr.open(to, OpenOptions::OUTPUT).map_err(not_moved)?;
    let mut mover = Mover::new(system);
    let ran = async {
        let deadline_ns = system.ecbs.now_ns() + REPLY_NS_MAX;
        while system.ecbs.now_ns() < deadline_ns {
            let Some(lease) = next_message(system, &source, &mut mover).await? else {
                return Ok(true);
            };
            mover
                .add(Parcel::open(qmgr, lease).await?, &target)
                .await
                .map_err(|(reason, _)| reason)?;
        }
        Ok(false)
    };
    let (ran, committed) = (ran.await, mover.commit().await);
    let text = format!("{} moved from {from} to {to}", mover.moved);
    let is_finished = committed
        .and(ran)
        .map_err(|reason| refused(format_args!("{text}, and the rest stay"), reason))?;
    let next = format!("MOVE QLOCAL({}) TOQLOCAL({}) TYPE(ADD)", quote(from), quote(to));
    Ok(Reply {
        next: (!is_finished).then_some(next),
        ..Reply::done(id::MOVED, format_args!("{text}."))
    })
}

/// Sends dead letters back to the queues that they came from.
pub async fn replay(system: &System, caller: &Caller, command: &Replay) -> Result<Reply, Reply> {
    let from = &command.from;
    existing(&system.qmgr, Kind::LocalQueue, from)?;
    let mut source =
        open_source(system, from).map_err(|reason| refused("Nothing was replayed", reason))?;
    source.select(Selection::default());
    let remote =
        command.origin.as_ref().and_then(|it| system.qmgr.definition(Kind::RemoteQueue, it));
    let mut replayer = Replayer {
        system,
        caller,
        command,
        rname: remote.and_then(|remote| remote.text(RNAME).map(Into::into)),
        denial: None,
        // A message that fails again comes back later than this, and is not sent round for ever.
        until_ms: command.until_ms.unwrap_or_else(|| system.ecbs.wall_ms()),
        mover: Mover::new(system),
        refusals: BTreeMap::new(),
        strangers: 0,
    };
    let (ran, committed) = (replayer.run(&source).await, replayer.mover.commit().await);
    let mut text = format!("{} replayed from {from}", replayer.mover.moved);
    if replayer.strangers > 0 {
        text += &format!("; {} that are not dead letters stay", replayer.strangers);
    }
    let is_finished = committed
        .and(ran)
        .map_err(|reason| refused(format_args!("{text}, and the rest stay"), reason))?;
    if let Some(denial) = replayer.denial {
        let mut reply = Reply::from(denial);
        reply.messages.push(Message::new(id::MOVED, format_args!("{text}, and the rest stay.")));
        return Err(reply);
    }
    match replayer.refusals.pop_first() {
        _ if !is_finished => {
            let next =
                Some(Replay { until_ms: Some(replayer.until_ms), ..command.clone() }.spelt());
            Ok(Reply { next, ..Reply::done(id::MOVED, format_args!("{text}.")) })
        }
        Some((queue, reason)) => {
            Err(refused(format_args!("{text}; those for {queue:?} stay"), reason))
        }
        None => Ok(Reply::done(id::MOVED, format_args!("{text}."))),
    }
}

impl Replay {
    fn spelt(&self) -> String {
        let name = |keyword, name: &Option<String>| {
            name.as_ref().map(|name| format!(" {keyword}({})", quote(name)))
        };
        let operands = [
            name("TOQLOCAL", &self.to),
            name("ORIGIN", &self.origin),
            self.reason.map(|reason| format!(" REASON({reason})")),
            self.until_ms.map(|until_ms| format!(" UNTIL({until_ms})")),
        ];
        format!(
            "REPLAY QLOCAL({}){}",
            quote(&self.from),
            operands.into_iter().flatten().collect::<String>()
        )
    }
}

/// Queues that a replay remembers as having refused.
const REFUSALS_MAX: usize = 1024;

struct Replayer<'a> {
    system: &'a System,
    caller: &'a Caller,
    command: &'a Replay,
    /// If ORIGIN is a remote queue: where that leads.
    rname: Option<String>,
    /// It ends the replay.
    denial: Option<Denial>,
    until_ms: u64,
    mover: Mover<'a>,
    /// Once a queue has refused one message the rest for it stay too, and so keep their order.
    refusals: BTreeMap<String, Reason>,
    strangers: u64,
}

impl Replayer<'_> {
    /// Returns whether it came to the end of the queue.
    async fn run(&mut self, source: &Handle) -> Result<bool, Reason> {
        let System { ecbs, .. } = self.system;
        let deadline_ns = ecbs.now_ns() + REPLY_NS_MAX;
        // The next reply starts from the head again, so this one must get something done.
        while ecbs.now_ns() < deadline_ns || self.mover.moved == 0 {
            let Some(lease) = next_message(self.system, source, &mut self.mover).await? else {
                return Ok(true);
            };
            if lease.put_time_ms() <= self.until_ms {
                match Parcel::open(&self.system.qmgr, lease).await {
                    Ok(parcel) => self.offer(parcel).await?,
                    Err(Reason::MessageGone | Reason::ObjectDamaged) => {}
                    Err(reason) => return Err(reason),
                }
            }
            if self.denial.is_some() {
                return Ok(true);
            }
            defer().await;
        }
        Ok(false)
    }

    async fn offer(&mut self, mut parcel: Parcel) -> Result<(), Reason> {
        let (Replay { from, to, origin, reason, .. }, qmgr) = (self.command, &self.system.qmgr);
        let Some(letter) = DeadLetter::of(&parcel) else {
            self.strangers += 1;
            return Ok(());
        };
        // A channel's letter comes from a transmission queue, but is known by where it was bound.
        let bound_for = parcel.front().and_then(|front| Some(routing::destination(&front)?.0));
        let is_from = |origin: &String| {
            *origin == letter.queue
                || bound_for.is_some_and(|it| it == origin || Some(it) == self.rname.as_deref())
        };
        let is_wanted = origin.as_ref().is_none_or(is_from)
            && reason.is_none_or(|reason| reason == letter.reason);
        let name = to.clone().unwrap_or(letter.queue);
        if !is_wanted || name == *from || self.refusals.contains_key(&name) {
            return Ok(());
        }
        // The command was checked against ORIGIN, which need not be this queue.
        self.denial =
            self.system.security.check_open(self.caller, &name, OpenOptions::OUTPUT).err();
        if self.denial.is_some() {
            return Ok(());
        }
        let outcome = match qmgr.open(&name, OpenOptions::OUTPUT) {
            Ok(_) if !wait_for(|waker| qmgr.lock(&mut parcel.lease, waker)).await => Ok(()),
            Ok(target) => {
                DeadLetter::strip(&mut parcel);
                self.mover.add(parcel, &target).await.map_err(|(reason, _)| reason)
            }
            Err(reason) => Err(reason),
        };
        match outcome {
            Err(reason) if self.refusals.len() < REFUSALS_MAX => {
                _ = self.refusals.insert(name, reason)
            }
            other => other?,
        }
        Ok(())
    }
}

fn open_source(system: &System, name: &str) -> Result<Handle, Reason> {
    let mut source = system.qmgr.open(name, OpenOptions::INPUT)?;
    source.set_internal();
    Ok(source)
}

async fn next_message(
    system: &System,
    source: &Handle,
    mover: &mut Mover<'_>,
) -> Result<Option<Lease>, Reason> {
    loop {
        let got = wait_for(|waker| match system.qmgr.get(source, waker) {
            Ok(Got::NotYet) if !mover.has_uncommitted() => Poll::Pending,
            got => Poll::Ready(got),
        });
        match got.await? {
            Got::Message(lease) => return Ok(Some(lease)),
            Got::Empty => return Ok(None),
            // It may be our own leases that are in the way.
            Got::NotYet => mover.commit().await?,
        }
    }
}
