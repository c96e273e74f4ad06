//! Answers a diagnostic display: chooses its subjects, then a page of those that pass.

use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_broker::channels;
use highbar_broker::registry::{ConnRecord, HandleRecord, SenderStatus};
use highbar_broker::security::rules::{Channel, Switch};
use highbar_broker::system::System;
use highbar_queues::{Kind, OpenOptions};
use highbar_runtime::ecb::defer;

use super::columns::{self, CONNECTION, CONNECTION_HANDLE, Column, Held, Subject};
use super::no_connection;
use crate::lexer::quote;
use crate::query::Query;
use crate::reply::{Message, Reply, View, id};
use crate::{OBJECTS_PER_REPLY_MAX, doctor, objects};

/// Subjects that are looked at before other ECBs get a turn.
const SUBJECTS_PER_TURN: usize = 256;

#[derive(Debug, PartialEq)]
pub struct Listing {
    pub query: Query,
    pub choice: Choice,
}

/// What each display takes beside its name, WHERE and keywords.
#[derive(Debug, PartialEq)]
pub enum Choice {
    Connections { parts: Parts },
    QueueHandles { open_types: OpenOptions },
    Channels { conname: Option<String> },
    Holdings,
    Waits,
    Findings { stalled_after_s: u64 },
}

/// The TYPE of DISPLAY CONN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    Conn,
    Handle,
    All,
}

/// Its cursor is its place in the display, and what AFTER names.
struct Row {
    cursor: String,
    conn: Rc<ConnRecord>,
    handle: Option<Rc<HandleRecord>>,
}

impl Row {
    fn new(group: &str, conn: &Rc<ConnRecord>, handle: Option<Rc<HandleRecord>>) -> Self {
        let number = handle.as_ref().map_or(0, |handle| handle.number);
        Self { cursor: format!("{group} {}{number:016X}", conn.id), conn: conn.clone(), handle }
    }
}

impl Listing {
    pub async fn answer(&self, system: &System) -> Result<Reply, Reply> {
        let numbered = |index: usize| format!("{index:08}");
        let mut reply = match self.choice {
            Choice::Holdings => {
                let holdings = doctor::holdings(system);
                let subjects = holdings.iter().map(Subject::Holding).enumerate();
                self.page(subjects.map(|(index, it)| (numbered(index), it))).await
            }
            Choice::Waits => {
                let delays = doctor::delays(system);
                let subjects = delays.iter().map(Subject::Delay).enumerate();
                self.page(subjects.map(|(index, it)| (numbered(index), it))).await
            }
            Choice::Findings { stalled_after_s } => {
                let findings = doctor::examine(system, stalled_after_s).await;
                let subjects = findings.iter().map(Subject::Finding).enumerate();
                self.page(subjects.map(|(index, it)| (numbered(index), it))).await
            }
            _ => {
                let rows = self.rows(system)?;
                let kind = match self.choice {
                    Choice::Connections { parts: Parts::Conn } => "CONN",
                    Choice::Connections { parts: Parts::All } => "*",
                    _ => "HANDLE",
                };
                let held = rows.iter().map(|Row { cursor, conn, handle }| {
                    let held = Held { system, conn, handle: handle.as_deref(), kind };
                    (cursor.clone(), Subject::Held(held))
                });
                let unconnected = self.channels_without_clients(system);
                let unconnected = unconnected.iter().map(|(name, channel, status)| {
                    let subject = status.as_ref().map(|it| Subject::Sender(it, &channel.sending));
                    (format!("{name} 0"), subject.unwrap_or(Subject::Stopped(name, channel.kind)))
                });
                let mut subjects: Vec<_> = held.chain(unconnected).collect();
                subjects.sort_unstable_by(|one, other| one.0.cmp(&other.0));
                self.page(subjects.into_iter()).await
            }
        };
        if self.query.after.is_none() {
            reply.messages.extend(objects::warning(&self.query.without_effect));
            reply.messages.extend(reply.objects.is_empty().then(|| self.nothing()));
        }
        Ok(reply)
    }

    /// The senders that have been started or stopped, and any other channel that is stopped.
    fn channels_without_clients(
        &self,
        system: &System,
    ) -> Vec<(String, Channel, Option<SenderStatus>)> {
        let Choice::Channels { conname } = &self.choice else { return Vec::new() };
        let rules = system.security.rules();
        let named = rules.channels.iter().filter(|(name, _)| self.query.pattern.matches(name));
        let shown = named.filter_map(|(name, channel)| {
            let status = channels::status(system, name);
            let is_shown = match (&status, conname) {
                (Some(status), Some(conname)) => status.conname.eq_ignore_ascii_case(conname),
                (Some(status), None) => status.is_current,
                (None, _) => channel.switch == Switch::Stopped && conname.is_none(),
            };
            is_shown.then(|| (name.clone(), channel.clone(), status))
        });
        shown.collect()
    }

    fn rows(&self, system: &System) -> Result<Vec<Row>, Reply> {
        let (pattern, mut rows) = (&self.query.pattern, Vec::new());
        for conn in system.registry.connections() {
            let origin = &conn.identity.origin;
            match &self.choice {
                Choice::Connections { parts } if pattern.matches(&conn.id.to_string()) => {
                    let handles = if *parts == Parts::Conn { Vec::new() } else { conn.handles() };
                    rows.extend(handles.is_empty().then(|| Row::new("", &conn, None)));
                    rows.extend(handles.into_iter().map(|it| Row::new("", &conn, Some(it))));
                }
                Choice::QueueHandles { open_types } => {
                    let handles = conn.handles().into_iter().filter(|handle| {
                        pattern.matches(&handle.queue) && handle.options.intersects(*open_types)
                    });
                    rows.extend(handles.map(|it| Row::new(&it.queue.clone(), &conn, Some(it))));
                }
                Choice::Channels { conname } if pattern.matches(&origin.channel) => {
                    let host = origin.host().map(|host| host.to_string()).unwrap_or_default();
                    if conname.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&host)) {
                        rows.push(Row::new(&origin.channel, &conn, None));
                    }
                }
                _ => {}
            }
        }
        let first_queue = || system.qmgr.next_name(&[Kind::LocalQueue], &pattern.stem, None);
        match self.choice {
            _ if !rows.is_empty() || self.query.after.is_some() => Ok(rows),
            Choice::Connections { .. } if !pattern.is_generic => Err(no_connection(pattern)),
            Choice::QueueHandles { .. }
                if !first_queue().is_some_and(|(name, _)| pattern.matches(&name)) =>
            {
                Err(objects::not_found(&pattern.to_string()))
            }
            _ => Ok(rows),
        }
    }

    /// The subjects come in the order of their cursors.
    async fn page<'a>(&self, subjects: impl Iterator<Item = (String, Subject<'a>)>) -> Reply {
        let Query { view, filter, after, stem, .. } = &self.query;
        let columns: Vec<_> = columns::of_view(*view).filter(|it| self.shows(it)).collect();
        let mut reply = Reply { view: Some(*view), ..Reply::default() };
        let mut due = subjects
            .filter(|(cursor, _)| after.as_ref().is_none_or(|after| cursor > after))
            .enumerate()
            .peekable();
        while let Some((index, (cursor, subject))) = due.next() {
            let object = subject.show(&columns);
            if filter.as_ref().is_none_or(|filter| filter.passes(&object)) {
                reply.objects.push(object);
            }
            if reply.objects.len() == OBJECTS_PER_REPLY_MAX {
                reply.next = due.peek().map(|_| format!("{stem} AFTER({})", quote(&cursor)));
                break;
            }
            if (index + 1).is_multiple_of(SUBJECTS_PER_TURN) {
                defer().await;
            }
        }
        reply
    }

    fn shows(&self, column: &Column) -> bool {
        let is_among = |group: &[Column]| group.iter().any(|it| it.keyword == column.keyword);
        let is_in_part = match self.choice {
            Choice::Connections { parts: Parts::Conn } => !is_among(CONNECTION_HANDLE),
            Choice::Connections { parts: Parts::Handle } => !is_among(CONNECTION),
            _ => true,
        };
        self.query.names(column.keyword) || (is_in_part && (column.identifies || self.query.all))
    }

    fn nothing(&self) -> Message {
        match self.query.view {
            View::ChannelStatus => Message::new(id!("AMQ8420I"), "Channel Status not found."),
            _ if self.query.filter.is_some() => {
                Message::new(id::NO_MATCH, "Nothing meets the WHERE condition.")
            }
            View::Finding => Message::new(id::NO_MATCH, "The doctor found nothing wrong."),
            View::Wait => Message::new(id::NO_MATCH, "No call waits."),
            View::Connection => Message::new(id::NO_MATCH, "There is no such connection."),
            _ => Message::new(id::NO_MATCH, "No application has such a handle."),
        }
    }
}
