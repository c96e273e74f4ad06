//! Findings on calls that wait, and the words for why they do.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::registry::{Call, Party, Waiting};
use highbar_broker::system::System;
use highbar_queues::Wait;

use super::{Finding, FindingKind, Findings};
use crate::lexer::quote;
use crate::status::Keyword;

/// A healthy system ends its waits in a fraction of this.
const WAIT_MAX_S: u64 = 5;
const DISK: &str = "See whether the disk is slow or failing.";

impl Keyword for Call {
    const WORDS: &[(Self, &str)] = &[
        (Self::Connect, "CONNECT"),
        (Self::Open, "OPEN"),
        (Self::Put, "PUT"),
        (Self::Get, "GET"),
        (Self::Commit, "COMMIT"),
        (Self::Confirm, "CONFIRM"),
        (Self::Transfer, "TRANSFER"),
        (Self::Command, "COMMAND"),
        (Self::Backup, "BACKUP"),
    ];
}

/// A call that waits, as displays show it.
pub struct Delay {
    pub call: Call,
    pub party: Party,
    pub appltag: Option<Rc<str>>,
    pub seconds: u64,
    pub cause: &'static str,
    /// What it waits for.
    pub text: &'static str,
    /// `None` if the queue is meant to work so. What goes wrong there has findings of its own.
    pub advice: Option<&'static str>,
}

/// The longest first.
pub fn delays(system: &System) -> Vec<Delay> {
    let now = system.ecbs.now();
    let describe = |Waiting { call, cause, since, party }| {
        let conn = party.conn.and_then(|id| system.registry.find(id));
        let appltag = conn.map(|conn| conn.identity.appltag.clone());
        let (cause, text, advice) = words(cause);
        Delay { call, party, appltag, seconds: (now - since).as_secs(), cause, text, advice }
    };
    system.registry.waits().all().into_iter().map(describe).collect()
}

pub fn examine(system: &System, stalled_after_s: u64, findings: &mut Findings) {
    let mut alike = BTreeMap::new();
    let least_s = stalled_after_s.clamp(1, WAIT_MAX_S);
    for delay in delays(system).into_iter().filter(|delay| delay.seconds >= least_s) {
        alike.entry((delay.cause, delay.party.queue.clone())).or_insert((delay, 0)).1 += 1;
    }
    for (Delay { call, party, appltag, seconds, cause, text, advice }, calls) in alike.into_values()
    {
        let Some(advice) = advice else { continue };
        let on = party.queue.as_ref().map(|queue| format!(" on {queue}")).unwrap_or_default();
        let by = match (party.conn, &appltag) {
            (Some(id), Some(appltag)) => format!(" by connection {id} of {}", quote(appltag)),
            _ if party.user.is_empty() => String::new(),
            _ => format!(" by user {}", quote(&party.user)),
        };
        let mut text =
            format!("{}{on}{by} has waited {seconds} s for {text} ({cause}).", call.keyword());
        if calls > 1 {
            text += &format!(" {calls} calls wait so, which DISPLAY DOCTOR TYPE(WAIT) lists.");
        }
        let finding = Finding::new(FindingKind::Wait, seconds, text, advice);
        findings.add(Finding { queue: party.queue, appltag, ..finding });
    }
}

/// As [`Delay`] has them.
fn words(cause: Wait) -> (&'static str, &'static str, Option<&'static str>) {
    match cause {
        Wait::Log => ("LOG", "the recovery log to be flushed", Some(DISK)),
        Wait::LogSpace => (
            "LOGFULL",
            "a checkpoint to free the recovery log, which is full",
            Some(
                "See whether the disk is slow or failing. Raise the size of the log with \
             ZCTKA ALTER LOG-size and IPL.",
            ),
        ),
        Wait::Partner => (
            "PARTNER",
            "the standby to flush the recovery log, or to be given up",
            Some(
                "See DISPLAY HASTATUS, the standby's disk, the network between the two, and \
             the witness.",
            ),
        ),
        Wait::CatchUp => (
            "CATCHUP",
            "a partner that is catching up to read the recovery log",
            Some(
                "See the partner's disk and the network to it. A larger LOG lets it fall \
             further behind.",
            ),
        ),
        Wait::Handover => (
            "HANDOVER",
            "this queue manager to hand over to its partner",
            Some("See DISPLAY HASTATUS and DISPLAY DRSTATUS."),
        ),
        Wait::Checkpoint => ("CHECKPOINT", "a checkpoint to end", Some(DISK)),
        Wait::Pool => (
            "POOL",
            "a checkpoint to free pool records, as the volume is nearly full",
            Some(
                "Drain the largest queues, which DISPLAY QSTATUS(*) POOLS shows, or raise the \
             limit with ZCTKA ALTER VOLUME-size and IPL.",
            ),
        ),
        Wait::Compaction => (
            "COMPACT",
            "sparse runs to be compacted, as the volume is full",
            Some(
                "DISPLAY QSTATUS(*) SPARSE shows what is still to come back. See whether the disk \
             is slow or failing, or raise the limit with ZCTKA ALTER VOLUME-size and IPL.",
            ),
        ),
        Wait::Memory => (
            "MQM",
            "the sweeper to free MQM",
            Some(
                "See whether the disk is slow or failing, or raise MQM with ZCTKA ALTER MQM- \
             size and IPL.",
            ),
        ),
        Wait::Swbs => (
            "SWB",
            "the sweeper to free the SWBs of 31-bit queues",
            Some(
                "See whether the disk is slow or failing. ALTER QLOCAL(name) 64BIT(YES) takes \
             a queue out of SWBs.",
            ),
        ),
        Wait::Spill => (
            "SPILL",
            "uncommitted messages to be written to the pool or read back",
            Some("See whether the disk is slow or failing. Commit more often, or raise MQM."),
        ),
        Wait::Unsweep => ("UNSWEEP", "a swept message to be read", Some(DISK)),
        Wait::Sleep => (
            "SLEEP",
            "other queues to be filed and put to sleep, as too many are awake",
            Some(DISK),
        ),
        Wait::Moves => {
            ("MOVES", "messages to be moved to backout, dead-letter or expiry queues", Some(DISK))
        }
        Wait::Command => (
            "COMMAND",
            "another change to a definition to end",
            Some("DISPLAY DOCTOR TYPE(WAIT) shows what that command waits for."),
        ),
        Wait::Paging => (
            "PAGING",
            "its queue, which is at its memory limit, to be filed",
            Some(
                "See whether the disk is slow or failing, or ALTER QLOCAL(name) with a higher \
             MAXMEM(kilobytes).",
            ),
        ),
        Wait::QueueLimit => (
            "MAXMEM",
            "credit, as its queue is at its memory limit with the policy BLOCK",
            Some(
                "Add consumers, or ALTER QLOCAL(name) with a higher MAXMEM(kilobytes) or with \
             FULLPOL(PAGE).",
            ),
        ),
        Wait::DiskCeiling => (
            "DISKMAX",
            "credit, as the disk has reached DISKMAX with the policy BLOCK",
            Some(
                "Get messages, free space on the disk, or raise the ceiling with ZCTKA ALTER \
             DISKMAX-percent and IPL.",
            ),
        ),
        Wait::Unsettled => (
            "UNSETTLED",
            "its connection to settle some messages, as it holds as many as one may",
            Some("Acknowledge or commit sooner, or lower the prefetch."),
        ),
        Wait::SharedUnsettled => (
            "ALLUNSETTLED",
            "connections to settle some messages, as they hold as many as they may \
             between them",
            Some(
                "DISPLAY CONN(*) UNSETTLED shows who has them. Lower their prefetch, or STOP \
             CONN those that have hung.",
            ),
        ),
        Wait::Buffers => (
            "BUFFERS",
            "the buffers or ECBs that connections share",
            Some(
                "Look for clients that leave frames half sent or output unread, and STOP CONN \
             them.",
            ),
        ),
        Wait::Client => (
            "CLIENT",
            "its client to read what it has been sent, or to open its session window",
            Some(
                "If the application has hung, STOP CONN gives its messages to other \
             consumers.",
            ),
        ),
        Wait::Search => (
            "SEARCH",
            "its search through the queue to come to a message that it may have",
            Some(
                "Select by message or correlation ID, or give these messages a queue of their \
             own.",
            ),
        ),
        Wait::Suspect => (
            "SUSPECT",
            "a message that was out when a consumer died to be sent and settled alone",
            Some(
                "Find out why consumers die. With BOTHRESH, the message that kills them is \
             moved.",
            ),
        ),
        Wait::Predecessor => (
            "PREDECESSOR",
            "the messages that the last active consumer held to be settled",
            Some(
                "DISPLAY CONN(*) WHERE(UOWSTATE EQ ACTIVE) shows who has units of work open, \
             and STOP CONN backs them out.",
            ),
        ),
        Wait::ActiveConsumer => ("STANDBY", "its queue's single active consumer to go", None),
        Wait::Priority => ("PRIORITY", "a consumer of a higher priority", None),
        Wait::Group => ("GROUP", "messages that are not of other consumers' groups", None),
        Wait::Backout => ("BACKOUT", "the pause after a message has failed", None),
        Wait::Login => (
            "LOGIN",
            "its password to be checked",
            Some(
                "Passwords are checked one at a time, and a wrong one holds up the next try. \
             Look for SECU0001W on the console.",
            ),
        ),
        Wait::Listener => (
            "LISTENER",
            "the listener, which fails to accept connections",
            Some("The console has the reason, as AMQP0001W. Raise the limit on open files."),
        ),
    }
}
