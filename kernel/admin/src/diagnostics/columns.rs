//! The keywords of each diagnostic display, and where their values come from.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use crate::attributes::NO_YES;
use crate::doctor::{Delay, Finding, Holding};
use crate::fields::{date, time};
use crate::query::Sort;
use crate::reply::{Datum, Object, View, yes_or_no};
use crate::status::Keyword;

/// A connection, with one of its handles if the display is of handles.
pub struct Held<'a> {
    pub system: &'a System,
    pub conn: &'a ConnRecord,
    pub handle: Option<&'a HandleRecord>,
    /// The value of TYPE.
    pub kind: &'static str,
}

/// What one object of a display is about.
pub enum Subject<'a> {
    Held(Held<'a>),
    Holding(&'a Holding),
    Finding(&'a Finding),
    Delay(&'a Delay),
    Sender(&'a SenderStatus, &'a Sending),
    /// Any other channel that is stopped.
    Stopped(&'a str, ChannelKind),
}

enum Read {
    Conn(fn(&Held<'_>) -> Datum),
    Handle(fn(&HandleRecord) -> Datum),
    Holding(fn(&Holding) -> Datum),
    Finding(fn(&Finding) -> Option<Datum>),
    Delay(fn(&Delay) -> Option<Datum>),
    Sender(fn(&SenderStatus, &Sending) -> Datum),
    Stopped(fn(&str, ChannelKind) -> Datum),
}

pub struct Column {
    pub keyword: &'static str,
    pub sort: Sort,
    /// Shown whatever was asked for.
    pub identifies: bool,
    read: Read,
}

const fn key(keyword: &'static str, sort: Sort, read: Read) -> Column {
    Column { keyword, sort, identifies: true, read }
}

const fn column(keyword: &'static str, sort: Sort, read: Read) -> Column {
    Column { keyword, sort, identifies: false, read }
}

use Read::{Conn, Handle, Sender, Stopped};
use Sort::{List, Number, OneOf, Text};
use highbar_broker::registry::{ConnRecord, HandleRecord, Identity, SenderStatus};
use highbar_broker::security::rules::{ChannelKind, Sending};
use highbar_broker::system::System;
use highbar_queues::{OpenOptions, Standing};
use highbar_runtime::ecb::{Instant, WallTime};

const CONN_ID: Read = Conn(|it| text(it.conn.id));
const APPLTAG: Read = Conn(|it| text(&it.identity().appltag));
const CHANNEL: Read = Conn(|it| text(&it.identity().origin.channel));
const CLIENTID: Read = Conn(|it| text(&it.identity().client_id));
const CONNAME: Read = Conn(|it| it.identity().origin.host().map_or(text(""), text));
const PID: Read = Conn(|it| number(it.identity().pid));
const USERID: Read = Conn(|it| text(&it.identity().origin.user));
const TYPE: Column = key("TYPE", Text, Conn(|it| text(it.kind)));
const UOWSTATE: Column = column(
    "UOWSTATE",
    OneOf(&["NONE", "ACTIVE"]),
    Conn(|it| text(if it.unit_started().is_some() { "ACTIVE" } else { "NONE" })),
);
const OPEN_OPTIONS: &[&str] =
    &["MQOO_INPUT_SHARED", "MQOO_INPUT_EXCLUSIVE", "MQOO_BROWSE", "MQOO_OUTPUT"];

#[rustfmt::skip]
const CONNECTION_KEYS: &[Column] = &[
    key("CONN",    Text, CONN_ID),
    key("EXTCONN", Text, Conn(|it| text(extended_id(it.system)))),
    TYPE,
];

#[rustfmt::skip]
pub const CONNECTION: &[Column] = &[
    column("PID",       Number, PID),
    column("APPLTAG",   Text,   APPLTAG),
    column("APPLTYPE",  Text,   Conn(|_| text("USER"))),
    column("CHANNEL",   Text,   CHANNEL),
    column("CLIENTID",  Text,   CLIENTID),
    column("CONNAME",   Text,   CONNAME),
    column("PORT",      Number, Conn(|it| number(it.identity().origin.address.map_or(0, |at| at.port())))),
    column("USERID",    Text,   USERID),
    column("CONNDA",    Text,   Conn(|it| text(date(Some(it.conn.connected_wall))))),
    column("CONNTI",    Text,   Conn(|it| text(time(Some(it.conn.connected_wall))))),
    column("HANDLES",   Number, Conn(|it| number(it.conn.handle_count() as u64))),
    column("UNSETTLED", Number, Conn(|it| number(it.conn.work().unsettled as u64))),
    column("UOWSTDA",   Text,   Conn(|it| text(date(it.unit_started())))),
    column("UOWSTTI",   Text,   Conn(|it| text(time(it.unit_started())))),
    UOWSTATE,
    column("URTYPE",    Text,   Conn(|_| text("QMGR"))),
];

/// The layout takes OBJNAME as the start of a handle.
#[rustfmt::skip]
pub const CONNECTION_HANDLE: &[Column] = &[
    key("OBJNAME",     Text,               Handle(|it| text(&it.name))),
    key("OBJTYPE",     Text,               Handle(|_| text("QUEUE"))),
    column("OPENOPTS", List(OPEN_OPTIONS), Handle(open_options)),
    column("QUEUE",    Text,               Handle(|it| text(&it.queue))),
    column("MSGS",     Number,             Handle(|it| number(it.counts().messages()))),
];

#[rustfmt::skip]
const QUEUE_HANDLE: &[Column] = &[
    key("QUEUE",       Text,          Handle(|it| text(&it.queue))),
    TYPE,
    column("APPLTAG",  Text,          APPLTAG),
    column("APPLTYPE", Text,          Conn(|_| text("USER"))),
    column("BROWSE",   OneOf(NO_YES), Handle(|it| text(yes_or_no(it.options.contains(OpenOptions::BROWSE))))),
    column("CHANNEL",  Text,          CHANNEL),
    column("CONN",     Text,          CONN_ID),
    column("CONNAME",  Text,          CONNAME),
    column("CONSPRTY", Number,        Handle(|it| Datum::Number(standing(it).priority.into()))),
    column("CONSUMER", OneOf(&["NO", "ACTIVE", "STANDBY"]), Handle(consumer)),
    column("GROUPS",   Number,        Handle(|it| number(standing(it).groups))),
    column("GRPMSGS",  Number,        Handle(|it| number(standing(it).waiting_messages()))),
    column("INPUT",    OneOf(&["NO", "SHARED", "EXCL"]), Handle(input)),
    column("MSGS",     Number,        Handle(|it| number(it.counts().messages()))),
    column("OBJNAME",  Text,          Handle(|it| text(&it.name))),
    column("OUTPUT",   OneOf(NO_YES), Handle(|it| text(yes_or_no(it.options.contains(OpenOptions::OUTPUT))))),
    column("PID",      Number,        PID),
    UOWSTATE,
    column("URTYPE",   Text,          Conn(|_| text("QMGR"))),
    column("USERID",   Text,          USERID),
];

#[rustfmt::skip]
const CHANNEL_STATUS: &[Column] = &[
    key("CHANNEL",     Text,   CHANNEL),
    key("CHLTYPE",     Text,   Conn(|it| text(it.system.channel_type(&it.identity().origin.channel)))),
    key("CONNAME",     Text,   CONNAME),
    key("CURRENT",     OneOf(NO_YES), Conn(|_| Datum::Flag(true))),
    key("STATUS",      Text,   Conn(|_| text("RUNNING"))),
    column("BYTSRCVD", Number, Conn(|it| number(it.conn.usage().counts.put_bytes))),
    column("BYTSSENT", Number, Conn(|it| number(it.conn.usage().counts.delivered_bytes()))),
    column("CHSTADA",  Text,   Conn(|it| text(date(Some(it.conn.connected_wall))))),
    column("CHSTATI",  Text,   Conn(|it| text(time(Some(it.conn.connected_wall))))),
    column("CLIENTID", Text,   CLIENTID),
    column("CONN",     Text,   CONN_ID),
    column("LSTMSGDA", Text,   Conn(|it| text(date(it.wall(it.conn.last_message()))))),
    column("LSTMSGTI", Text,   Conn(|it| text(time(it.wall(it.conn.last_message()))))),
    column("MCAUSER",  Text,   USERID),
    column("MSGS",     Number, Conn(|it| number(it.conn.usage().counts.messages()))),
    column("RAPPLTAG", Text,   APPLTAG),
    column("RPRODUCT", Text,   Conn(|it| text(&it.identity().product))),
    column("RVERSION", Text,   Conn(|it| text(&it.identity().version))),
    column("SSLCIPH",  Text,   Conn(|it| text(&it.identity().origin.cipher))),
    column("SSLPEER",  Text,   Conn(|it| text(&it.identity().origin.peer_name))),
];

#[rustfmt::skip]
const SENDER_STATUS: &[Column] = &[
    key("CHANNEL",     Text,   Sender(|it, _| text(&it.name))),
    key("CHLTYPE",     Text,   Sender(|_, _| text(ChannelKind::Sender.keyword()))),
    key("CONNAME",     Text,   Sender(|it, _| text(&it.conname))),
    key("CURRENT",     OneOf(NO_YES), Sender(|_, _| Datum::Flag(true))),
    key("RQMNAME",     Text,   Sender(|it, _| text(&it.partner))),
    key("STATUS",      Text,   Sender(|it, _| text(it.state.keyword()))),
    key("XMITQ",       Text,   Sender(|it, _| text(&it.xmitq))),
    column("BATCHES",  Number, Sender(|it, _| number(it.batches))),
    column("BATCHSZ",  Number, Sender(|_, its| number(its.batch_messages))),
    column("BYTSSENT", Number, Sender(|it, _| number(it.bytes))),
    column("CHSTADA",  Text,   Sender(|it, _| text(date(Some(it.since))))),
    column("CHSTATI",  Text,   Sender(|it, _| text(time(Some(it.since))))),
    column("CURMSGS",  Number, Sender(|it, _| number(it.in_doubt))),
    column("DEADMSGS", Number, Sender(|it, _| number(it.dead_letters))),
    column("HBINT",    Number, Sender(|_, its| number(its.heartbeat_s))),
    column("INDOUBT",  OneOf(NO_YES), Sender(|it, _| text(yes_or_no(it.in_doubt > 0)))),
    column("LASTERR",  Text,   Sender(|it, _| text(&it.last_error))),
    column("LONGRTS",  Number, Sender(|it, its| retries_left(it, its.short_retries, its.long_retries))),
    column("LSTMSGDA", Text,   Sender(|it, _| text(date(it.last_message)))),
    column("LSTMSGTI", Text,   Sender(|it, _| text(time(it.last_message)))),
    column("MSGS",     Number, Sender(|it, _| number(it.messages))),
    column("RPRODUCT", Text,   Sender(|it, _| text(&it.product))),
    column("SHORTRTS", Number, Sender(|it, its| retries_left(it, 0, its.short_retries))),
    column("SSLCIPH",  Text,   Sender(|it, _| text(&it.cipher))),
    column("SSLPEER",  Text,   Sender(|it, _| text(&it.subject))),
    column("XQMSGSA",  Number, Sender(|it, _| number(it.depth))),
];

#[rustfmt::skip]
const STOPPED_STATUS: &[Column] = &[
    key("CHANNEL",     Text,   Stopped(|name, _| text(name))),
    key("CHLTYPE",     Text,   Stopped(|_, kind| text(kind.keyword()))),
    key("CURRENT",     OneOf(NO_YES), Stopped(|_, _| Datum::Flag(true))),
    key("STATUS",      Text,   Stopped(|_, _| text("STOPPED"))),
];

#[rustfmt::skip]
const HOLDING: &[Column] = &[
    key("QUEUE",       Text,   Read::Holding(|it| text(&it.queue))),
    key("USERID",      Text,   Read::Holding(|it| text(&it.user))),
    key("APPLTAG",     Text,   Read::Holding(|it| text(&it.appltag))),
    column("CONNS",    Number, Read::Holding(|it| number(it.connections))),
    column("HANDLES",  Number, Read::Holding(|it| number(it.handles))),
    column("IPPROCS",  Number, Read::Holding(|it| number(it.input))),
    column("OPPROCS",  Number, Read::Holding(|it| number(it.output))),
    column("BROWSERS", Number, Read::Holding(|it| number(it.browse))),
];

#[rustfmt::skip]
const FINDING: &[Column] = &[
    key("FINDING",     Text,   Read::Finding(|it| Some(text(it.kind.keyword())))),
    key("SEVERITY",    OneOf(&["WARNING", "CRITICAL"]), Read::Finding(|it| Some(text(it.severity.keyword())))),
    column("QUEUE",    Text,   Read::Finding(|it| it.queue.as_ref().map(text))),
    column("APPLTAG",  Text,   Read::Finding(|it| it.appltag.as_ref().map(text))),
    column("COUNT",    Number, Read::Finding(|it| Some(number(it.count)))),
    column("TEXT",     Text,   Read::Finding(|it| Some(text(&it.text)))),
    column("ADVICE",   Text,   Read::Finding(|it| Some(text(&it.advice)))),
];

#[rustfmt::skip]
const WAIT: &[Column] = &[
    key("CALL",        Text,   Read::Delay(|it| Some(text(it.call.keyword())))),
    key("CAUSE",       Text,   Read::Delay(|it| Some(text(it.cause)))),
    column("SECONDS",  Number, Read::Delay(|it| Some(number(it.seconds)))),
    column("QUEUE",    Text,   Read::Delay(|it| it.party.queue.as_ref().map(text))),
    column("CONN",     Text,   Read::Delay(|it| it.party.conn.map(text))),
    column("APPLTAG",  Text,   Read::Delay(|it| it.appltag.as_ref().map(text))),
    column("USERID",   Text,   Read::Delay(|it| Some(text(&it.party.user)))),
    column("TEXT",     Text,   Read::Delay(|it| Some(text(format_args!("It waits for {}.", it.text))))),
    column("ADVICE",   Text,   Read::Delay(|it| it.advice.map(text))),
];

/// IBM's keywords for what is not here. Asking for one gives a warning.
pub const WITHOUT_EFFECT: &str = "APPLDESC ASID ASTATE BUFSRCVD BUFSSENT CMDSCOPE COMPHDR COMPMSG \
    COMPRATE COMPTIME CONNOPTS CONNTAG CURSHCNV DEST DESTQMGR CURLUWID CURSEQNO EXITTIME EXTURID HSTATE \
    LSTLUWID LSTSEQNO NETTIME NPMSPEED SAVED XBATCHSZ XQTIME \
    INQUIRE JOBNAME LOCLADDR MAXSHCNV MCASTAT MONCHL MONITOR QMURID READA SECPROT SET SSLCERTI \
    STOPREQ SUBID SUBNAME SUBSTATE TID TOPICSTR UOWLOG UOWLOGDA UOWLOGTI URID";

pub fn of_view(view: View) -> impl Iterator<Item = &'static Column> {
    let groups: &[&[Column]] = match view {
        View::Connection => &[CONNECTION_KEYS, CONNECTION, CONNECTION_HANDLE],
        View::QueueHandle => &[QUEUE_HANDLE],
        View::ChannelStatus => &[CHANNEL_STATUS, SENDER_STATUS, STOPPED_STATUS],
        View::Holding => &[HOLDING],
        View::Finding => &[FINDING],
        View::Wait => &[WAIT],
        _ => &[],
    };
    groups.iter().copied().flatten()
}

/// Empty unless the view is one of these displays'.
pub fn keywords(view: View) -> impl Iterator<Item = &'static str> {
    let mut seen = BTreeSet::new();
    of_view(view).map(|column| column.keyword).filter(move |keyword| seen.insert(*keyword))
}

impl Subject<'_> {
    /// Leaves out the columns that say nothing of this subject.
    pub fn show(&self, columns: &[&Column]) -> Object {
        let read = |column: &Column| match (&column.read, self) {
            (Conn(read), Self::Held(held)) => Some(read(held)),
            (Handle(read), Self::Held(held)) => held.handle.map(read),
            (Read::Holding(read), Self::Holding(holding)) => Some(read(holding)),
            (Read::Finding(read), Self::Finding(finding)) => read(finding),
            (Read::Delay(read), Self::Delay(delay)) => read(delay),
            (Sender(read), Self::Sender(status, sending)) => Some(read(status, sending)),
            (Stopped(read), Self::Stopped(name, kind)) => Some(read(name, *kind)),
            _ => None,
        };
        let items = columns.iter().filter_map(|it| Some((it.keyword.into(), read(it)?)));
        Object(items.collect())
    }
}

impl Held<'_> {
    fn identity(&self) -> &Identity {
        &self.conn.identity
    }

    fn wall(&self, time: Option<Instant>) -> Option<WallTime> {
        Some(self.conn.connected_wall + (time? - self.conn.connected))
    }

    fn unit_started(&self) -> Option<WallTime> {
        self.wall(self.conn.work().unit_started)
    }
}

fn text(value: impl ToString) -> Datum {
    Datum::Text(value.to_string())
}

fn number(value: impl Into<u64>) -> Datum {
    Datum::Number(value.into().try_into().unwrap_or(i64::MAX))
}

/// Of `allowed` retries, which come after `earlier` ones. The first failure was no retry.
fn retries_left(status: &SenderStatus, earlier: u32, allowed: u32) -> Datum {
    let used = status.failures.saturating_sub(u64::from(earlier) + 1);
    number(u64::from(allowed).saturating_sub(used))
}

/// As in MQ: `AMQC` and the start of the queue manager's name, in hexadecimal.
fn extended_id(system: &System) -> String {
    let name = format!("AMQC{:12.12}", system.qmgr.ctka().qmname);
    name.bytes().map(|byte| format!("{byte:02X}")).collect()
}

fn input(handle: &HandleRecord) -> Datum {
    text(match handle.options.contains(OpenOptions::INPUT) {
        true if handle.is_exclusive => "EXCL",
        true => "SHARED",
        false => "NO",
    })
}

fn standing(handle: &HandleRecord) -> Standing {
    handle.standing().unwrap_or_default()
}

fn consumer(handle: &HandleRecord) -> Datum {
    text(handle.standing().map_or("NO", |it| if it.is_standby { "STANDBY" } else { "ACTIVE" }))
}

fn open_options(handle: &HandleRecord) -> Datum {
    let has = |option| handle.options.contains(option);
    let shares = has(OpenOptions::INPUT) && !handle.is_exclusive;
    let are_set = [shares, handle.is_exclusive, has(OpenOptions::BROWSE), has(OpenOptions::OUTPUT)];
    let names = OPEN_OPTIONS.iter().zip(are_set).filter(|(_, is_set)| *is_set);
    text(names.map(|(name, _)| *name).collect::<Vec<_>>().join(","))
}
