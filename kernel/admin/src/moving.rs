//! MOVE and REPLAY. A long one goes on in the next reply, so that the client does not time out.

use alloc::collections::BTreeMap;
use alloc::string::String;

use highbar_broker::dead_letter::DeadLetter;
use highbar_broker::message::{Parcel, routing};
use highbar_broker::registry::OpenQueue;
use highbar_broker::security::{Caller, Denial};
use highbar_broker::session::{LocalSession, Mover};
use highbar_broker::system::System;
use highbar_queues::attribute::RNAME;
use highbar_queues::{Kind, OpenOptions, Reason, Selection};
use highbar_runtime::ecb::{Duration, WallTime, defer};

use super::command::Replay;
use super::lexer::quote;
use super::objects::{existing, refused};
use super::reply::{Message, Reply, id};

const REPLY_TIME_MAX: Duration = Duration::from_secs(5);

pub async fn move_messages(
    system: &System,
    caller: &Caller,
    from: &str,
    to: &str,
    add: bool,
) -> Result<Reply, Reply> {
    let qmgr = &system.qmgr;
    existing(qmgr, Kind::LocalQueue, from)?;
    existing(qmgr, Kind::LocalQueue, to)?;
    let not_moved = |reason| refused("Nothing was moved", reason);
    if from == to {
        return Err(Reply::refusal("A queue cannot be moved to itself."));
    }
    // A reader would take messages out of order, and a writer could keep the move going for ever.
    let counts = qmgr.queue_status(from).map(|queue| queue.counts);
    if counts.is_some_and(|it| it.input_handles + it.output_handles > 0) {
        return Err(not_moved(Reason::ObjectInUse));
    }
    if !add && qmgr.queue_status(to).is_some_and(|queue| queue.depth > 0) {
        let text = format!("{to} holds messages. Add TYPE(ADD) to move these behind them.");
        return Err(Reply::failed(id::NOT_EMPTY, text));
    }
    let (mut mover, source) = open_source(system, caller, from, not_moved)?;
    let target = mover.session.open(to, OpenOptions::OUTPUT)?.map_err(not_moved)?;
    let ran = async {
        let deadline = system.ecbs.now() + REPLY_TIME_MAX;
        while system.ecbs.now() < deadline {
            let Some(lease) = mover.next(&source).await? else { return Ok(true) };
            mover.add_unchanged(lease, &target).await?;
        }
        Ok(false)
    };
    let (ran, committed) = (ran.await, mover.commit().await);
    let text = format!("{} moved from {from} to {to}", mover.moved);
    let is_finished = committed
        .and(ran)
        .map_err(|reason| refused(format_args!("{text}, and the rest stay"), reason))?;
    let next = format!("MOVE QLOCAL({}) TOQLOCAL({}) TYPE(ADD)", quote(from), quote(to));
    let reply = match qmgr.delayed_on(from) {
        0 => Reply::done(id::MOVED, format_args!("{text}.")),
        delayed => Reply::done(id::MOVED, format_args!("{text}; {delayed} that are delayed stay.")),
    };
    Ok(Reply { next: (!is_finished).then_some(next), ..reply })
}

/// Sends dead letters back to the queues that they came from.
pub async fn replay(system: &System, caller: &Caller, command: &Replay) -> Result<Reply, Reply> {
    let from = &command.from;
    existing(&system.qmgr, Kind::LocalQueue, from)?;
    let not_replayed = |reason| refused("Nothing was replayed", reason);
    let (mover, mut source) = open_source(system, caller, from, not_replayed)?;
    source.select(Selection::default());
    let remote =
        command.origin.as_ref().and_then(|it| system.qmgr.definition(Kind::RemoteQueue, it));
    let mut replayer = Replayer {
        system,
        command,
        rname: remote.and_then(|remote| remote.text(RNAME).map(Into::into)),
        denial: None,
        // A message that fails again comes back later than this, and is not sent round for ever.
        until: command.until.unwrap_or_else(|| system.ecbs.wall()),
        mover,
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
            let next = Some(Replay { until: Some(replayer.until), ..command.clone() }.spelt());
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
            self.until.map(|until| format!(" UNTIL({})", until.millis())),
        ];
        let operands: String = operands.into_iter().flatten().collect();
        format!("REPLAY QLOCAL({}){operands}", quote(&self.from))
    }
}

/// Queues that a replay remembers as having refused.
const REFUSALS_MAX: usize = 1024;

struct Replayer<'a> {
    system: &'a System,
    command: &'a Replay,
    /// If ORIGIN is a remote queue: where that leads.
    rname: Option<String>,
    /// It ends the replay.
    denial: Option<Denial>,
    until: WallTime,
    mover: Mover,
    /// Once a queue has refused one message the rest for it stay too, and so keep their order.
    refusals: BTreeMap<String, Reason>,
    strangers: u64,
}

impl Replayer<'_> {
    /// Returns whether it came to the end of the queue.
    async fn run(&mut self, source: &OpenQueue) -> Result<bool, Reason> {
        let System { ecbs, .. } = self.system;
        let deadline = ecbs.now() + REPLY_TIME_MAX;
        // The next reply starts from the head again, so this one must get something done.
        while ecbs.now() < deadline || self.mover.moved == 0 {
            let Some(lease) = self.mover.next(source).await? else {
                return Ok(true);
            };
            if lease.put_time() <= self.until {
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
        let Replay { from, to, origin, reason, .. } = self.command;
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
        let outcome = match self.mover.session.open(&name, OpenOptions::OUTPUT) {
            Ok(Ok(_)) if !self.mover.session.lock(&mut parcel.lease).await => Ok(()),
            Ok(Ok(target)) => {
                DeadLetter::strip(&mut parcel);
                self.mover.add(parcel, &target).await.map_err(|(reason, _)| reason)
            }
            Ok(Err(reason)) => Err(reason),
            Err(denial) => {
                self.denial = Some(denial);
                Ok(())
            }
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

fn open_source(
    system: &System,
    caller: &Caller,
    name: &str,
    refused: impl FnOnce(Reason) -> Reply,
) -> Result<(Mover, OpenQueue), Reply> {
    let session = LocalSession::new(system, caller.clone(), "");
    let mut source = session.open(name, OpenOptions::INPUT)?.map_err(refused)?;
    source.set_internal();
    Ok((Mover::new(session), source))
}
