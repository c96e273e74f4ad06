//! Every attribute that a definition can hold. Parsing, displays, help and dumps all read this table.

use alloc::string::{String, ToString};
use core::fmt;

use super::foreign::Restriction;
use super::lexer::alternatives;
use super::query::Sort;
use super::reply::Datum;

pub const NAME_RULE: &str = "a name of 1 to 255 letters, digits and . / _ % - :";
pub const GENERIC_NAME_RULE: &str =
    "a name in which * and ? may stand for characters, and ** for qualifiers";
pub const DEPTH_MAX: i64 = 999_999_999;
const MESSAGE_BYTES_MAX: i64 = highbar_broker::security::rules::MESSAGE_BYTES_MAX as i64;
const MESSAGE_BYTES_USUAL: &str = "4194304";

pub use highbar_queues::attribute::{ALTERED_MS, CREATED_MS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Number(i64, i64),
    /// Stored as the index of the word, so a list only grows at its end.
    Choice(&'static [&'static str]),
    /// Written `NAME` or `NONAME`; stored as 1 or 0.
    Flag,
    /// Of at most so many bytes.
    Text(usize),
    /// Of another object, which need not exist yet; or blank.
    Name,
    /// As an authority profile is written; or blank.
    GenericName,
    /// Tenths of a second, or NOLIMIT.
    Lifetime,
    /// Blank, or the one custom attribute that there is.
    Custom,
}

impl Shape {
    pub fn read(self, text: &str) -> Option<Value> {
        let index = |words: &[&str]| words.iter().position(|word| word.eq_ignore_ascii_case(text));
        match self {
            Self::Number(least, most) => text
                .parse()
                .ok()
                .filter(|number| (least..=most).contains(number))
                .map(Value::Number),
            Self::Choice(words) => index(words).map(|index| Value::Number(index as i64)),
            Self::Flag => index(NO_YES).map(|index| Value::Number(index as i64)),
            Self::Text(bytes_max) => (text.len() <= bytes_max).then(|| Value::Text(text.into())),
            Self::Name => is_name_or_blank(text).then(|| Value::Text(text.into())),
            Self::Lifetime if text.eq_ignore_ascii_case(NO_LIMIT) => {
                Some(Value::Text(NO_LIMIT.into()))
            }
            Self::Lifetime => TENTHS.read(text),
            Self::Custom if text.is_empty() => Some(Value::Text(String::new())),
            Self::Custom => {
                id::custom_cap(text).map(|tenths| Value::Text(format!("CAPEXPRY({tenths})")))
            }
            Self::GenericName => {
                (text.is_empty() || is_profile(text)).then(|| Value::Text(text.into()))
            }
        }
    }

    pub fn show(self, value: Value) -> Datum {
        match (self, value) {
            (_, Value::Text(text)) => Datum::Text(text),
            (Self::Flag, Value::Number(number)) => Datum::Flag(number != 0),
            (Self::Choice(words), Value::Number(number)) => {
                let word = usize::try_from(number).ok().and_then(|index| words.get(index));
                word.map_or(Datum::Number(number), |word| Datum::Text(String::from(*word)))
            }
            (_, Value::Number(number)) => Datum::Number(number),
        }
    }

    pub fn sort(self) -> Sort {
        match self {
            Self::Number(..) | Self::Lifetime => Sort::Number,
            Self::Choice(words) => Sort::OneOf(words),
            Self::Flag => Sort::OneOf(NO_YES),
            Self::Text(_) | Self::Name | Self::GenericName | Self::Custom => Sort::Text,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(least, most) => write!(out, "a number from {least} to {most}"),
            Self::Choice(words) => out.write_str(&alternatives(words)),
            Self::Flag => out.write_str("a flag; NO before it turns it off"),
            Self::Text(bytes_max) => write!(out, "text of at most {bytes_max} bytes"),
            Self::Name => out.write_str(NAME_RULE),
            Self::GenericName => out.write_str(GENERIC_NAME_RULE),
            Self::Lifetime => write!(out, "{NO_LIMIT}, or in tenths of a second {TENTHS}"),
            Self::Custom => write!(out, "a blank, or CAPEXPRY(n) where n is {TENTHS}"),
        }
    }
}

pub fn is_name_or_blank(text: &str) -> bool {
    text.is_empty() || is_name(text)
}

#[derive(Debug, PartialEq)]
pub struct Attribute {
    pub name: &'static str,
    /// Stored on the volume, so never changed or used again.
    pub id: AttributeId,
    pub kinds: &'static [Kind],
    pub shape: Shape,
    /// As a command would write it.
    pub default: &'static str,
    /// If not, it is IBM's and is only kept. A value other than the default gives a warning, or
    /// is refused by a [`Restriction`].
    pub has_effect: bool,
}

impl Attribute {
    pub fn default_value(&self) -> Value {
        self.shape.read(self.default).expect("a test reads every default")
    }

    pub fn value_in(&self, definition: &Definition) -> Value {
        definition.attributes.get(&self.id).cloned().unwrap_or_else(|| self.default_value())
    }

    /// No command can set such a value, but an earlier release may have stored one.
    pub fn is_refused(&self, value: &Value) -> bool {
        Restriction::of(self.name)
            .is_some_and(|it| !it.allows(&self.shape.show(value.clone()).to_string()))
    }

    /// Whether a full display or dump includes it without being asked.
    pub fn matters_in(&self, definition: &Definition) -> bool {
        self.has_effect || self.value_in(definition) != self.default_value()
    }
}

pub fn of_kind(kind: Kind) -> impl Iterator<Item = &'static Attribute> {
    ATTRIBUTES.iter().filter(move |attribute| attribute.kinds.contains(&kind))
}

pub fn find(kind: Kind, name: &str) -> Option<&'static Attribute> {
    of_kind(kind).find(|attribute| attribute.name == name)
}

/// Also knows the NO form of a flag, and old names.
pub fn find_written(kind: Kind, keyword: &str) -> Option<&'static Attribute> {
    let name = if keyword == "TARGQ" { "TARGET" } else { keyword };
    let flag = || find(kind, name.strip_prefix("NO")?).filter(|found| found.shape == Shape::Flag);
    find(kind, name).or_else(flag)
}

const QMGR: &[Kind] = &[Kind::QueueManager];
const PROCESS: &[Kind] = &[Kind::Process];
const LOCAL: &[Kind] = &[Kind::LocalQueue];
const ALIAS: &[Kind] = &[Kind::AliasQueue];
const MODEL: &[Kind] = &[Kind::ModelQueue];
const REMOTE: &[Kind] = &[Kind::RemoteQueue];
/// A model has the attributes of the local queues that are made from it.
const HOLDERS: &[Kind] = &[Kind::LocalQueue, Kind::ModelQueue];
const READABLE: &[Kind] = &[Kind::LocalQueue, Kind::ModelQueue, Kind::AliasQueue];
const CLUSTERED: &[Kind] = &[Kind::LocalQueue, Kind::AliasQueue, Kind::RemoteQueue];
const QUEUES: &[Kind] = super::vocabulary::QUEUE_KINDS;
const NAMED: &[Kind] =
    &[Kind::LocalQueue, Kind::AliasQueue, Kind::ModelQueue, Kind::RemoteQueue, Kind::Process];

pub const NO_YES: &[&str] = &["NO", "YES"];
pub const DEFINITION_TYPE: Shape = Choice(&["PREDEFINED", "PERMDYN", "TEMPDYN"]);
const YES_OR_NO: Shape = Choice(NO_YES);
const SWITCH: Shape = Choice(&["DISABLED", "ENABLED"]);
const INHERITED_SWITCH: Shape = Choice(&["QMGR", "OFF", "ON"]);
const COUNT: Shape = Number(0, DEPTH_MAX);
const INTERVAL_S: Shape = Number(0, 604_800);
const TENTHS: Shape = Number(1, id::CAP_TENTHS_MAX as i64);
const NO_LIMIT: &str = "NOLIMIT";
const PRIORITY: Shape = Number(0, 9);
const PERCENT: Shape = Number(0, 100);

use Shape::{Choice, Flag, GenericName, Name, Number, Text};
use highbar_broker::security::generic::is_profile;
use highbar_queues::{ADDRESS_BYTES_MAX, AttributeId, Definition, Kind, Value, attribute as id};
use highbar_store::layout::definition::is_name;

const fn live(
    name: &'static str,
    id: AttributeId,
    kinds: &'static [Kind],
    shape: Shape,
    default: &'static str,
) -> Attribute {
    Attribute { name, id, kinds, shape, default, has_effect: true }
}

const fn kept(
    name: &'static str,
    id: u16,
    kinds: &'static [Kind],
    shape: Shape,
    default: &'static str,
) -> Attribute {
    Attribute { name, id: AttributeId(id), kinds, shape, default, has_effect: false }
}

#[rustfmt::skip]
pub static ATTRIBUTES: &[Attribute] = &[
    live("DESCR",    AttributeId(102), QMGR,  Text(64), ""),
    live("DEADQ",    id::DEADQ,    QMGR,     Name, ""),
    live("DLQ64",    id::DLQ64,    QMGR,     Name, ""),
    live("EXPIRYQ",  id::EXPIRYQ,  QMGR,     Name, ""),
    live("DEFXMITQ", id::DEFXMITQ, QMGR,     Name, ""),
    live("MAXMSGL",  id::MAXMSGL,  QMGR,     Number(32_768, MESSAGE_BYTES_MAX), MESSAGE_BYTES_USUAL),
    live("MAXUMSGS", id::MAXUMSGS, QMGR,     Number(1, DEPTH_MAX), "10000"),
    live("TRIGINT",  id::TRIGINT,  QMGR,     COUNT, "999999999"),
    live("CHLAUTH",  highbar_broker::security::CHLAUTH, QMGR, SWITCH, "ENABLED"),
    live("MAXCHL",   id::MAXCHL,   QMGR,     Number(1, 9999), "4096"),
    live("ACCTMQI",  id::ACCTMQI,  QMGR,     Choice(&["OFF", "ON"]), "OFF"),
    live("ACCTQ",    id::ACCTQ,    QMGR,     Choice(&["OFF", "ON", "NONE"]), "OFF"),
    live("ACCTINT",  id::ACCTINT,  QMGR,     INTERVAL_S, "1800"),
    live("STATMQI",  id::STATMQI,  QMGR,     Choice(&["OFF", "ON"]), "OFF"),
    live("STATQ",    id::STATQ,    QMGR,     Choice(&["OFF", "ON", "NONE"]), "OFF"),
    live("STATINT",  id::STATINT,  QMGR,     INTERVAL_S, "1800"),

    live("DESCR",    AttributeId(102), NAMED, Text(64), ""),
    live("64BIT",    id::BIT64,    HOLDERS,  YES_OR_NO, "YES"),
    live("MAXDEPTH", id::MAXDEPTH, HOLDERS,  COUNT, "999999999"),
    live("MAXMSGL",  id::MAXMSGL,  HOLDERS,  Number(0, MESSAGE_BYTES_MAX), MESSAGE_BYTES_USUAL),
    live("MAXMEM",   id::MAXMEM,   HOLDERS,  COUNT, "0"),
    live("FULLPOL",  id::FULLPOL,  HOLDERS,  Choice(&["QMGR", "PAGE", "BLOCK", "FAIL"]), "QMGR"),
    live("PUT",      id::PUT,      QUEUES,   SWITCH, "ENABLED"),
    live("GET",      id::GET,      READABLE, SWITCH, "ENABLED"),
    live("PROPCTL",  AttributeId(133), READABLE, Choice(&["COMPAT", "NONE", "ALL", "FORCE", "V6COMPAT"]), "COMPAT"),
    live("DEFPSIST", id::DEFPSIST, QUEUES,   YES_OR_NO, "NO"),
    live("NPMCLASS", id::NPMCLASS, HOLDERS,  Choice(&["NORMAL", "HIGH"]), "HIGH"),
    live("DEFPRTY",  id::DEFPRTY,  QUEUES,   PRIORITY, "0"),
    live("MSGDLVSQ", id::MSGDLVSQ, HOLDERS,  Choice(&["PRIORITY", "FIFO"]), "PRIORITY"),
    live("SHARE",    id::SHARE,    HOLDERS,  Flag, "YES"),
    live("DEFSOPT",  id::DEFSOPT,  LOCAL,    Choice(&["SHARED", "EXCL"]), "SHARED"),
    live("DEFSOPT",  id::DEFSOPT,  MODEL,    Choice(&["SHARED", "EXCL"]), "EXCL"),
    live("ACTCONS",  id::ACTCONS,  HOLDERS,  Choice(&["ALL", "SINGLE"]), "ALL"),
    live("MSGGROUP", id::MSGGROUP, HOLDERS,  SWITCH, "ENABLED"),
    live("USAGE",    id::USAGE,    HOLDERS,  Choice(&["NORMAL", "XMITQ"]), "NORMAL"),
    live("SWINGTO",  id::SWINGTO,  LOCAL,    Name, ""),
    live("BOTHRESH", id::BOTHRESH, HOLDERS,  COUNT, "0"),
    live("BODELAY",  id::BODELAY,  HOLDERS,  COUNT, "0"),
    live("BOMULT",   id::BOMULT,   HOLDERS,  Number(100, 100_000), "200"),
    live("BOMAXDLY", id::BOMAXDLY, HOLDERS,  COUNT, "0"),
    live("BOQNAME",  id::BOQNAME,  HOLDERS,  Name, ""),
    live("EXPIRYQ",  id::EXPIRYQ,  HOLDERS,  Name, ""),
    live("CAPEXPRY", id::CAPEXPRY, QUEUES,   Shape::Lifetime, NO_LIMIT),
    live("CUSTOM",   id::CUSTOM,   QUEUES,   Shape::Custom, ""),
    live("STREAMQ",  id::STREAMQ,  HOLDERS,  Name, ""),
    live("STRMQOS",  id::STRMQOS,  HOLDERS,  Choice(&["BESTEF", "MUSTDUP"]), "BESTEF"),
    live("QDEPTHHI", id::QDEPTHHI, HOLDERS,  PERCENT, "80"),
    live("QDEPTHLO", id::QDEPTHLO, HOLDERS,  PERCENT, "20"),
    live("TRIGGER",  id::TRIGGER,  HOLDERS,  Flag, "NO"),
    live("TRIGTYPE", id::TRIGTYPE, HOLDERS,  Choice(&["NONE", "FIRST", "EVERY", "DEPTH"]), "FIRST"),
    live("TRIGDPTH", id::TRIGDPTH, HOLDERS,  Number(1, DEPTH_MAX), "1"),
    live("TRIGMPRI", id::TRIGMPRI, HOLDERS,  PRIORITY, "0"),
    live("TRIGDATA", id::TRIGDATA, HOLDERS,  Text(64), ""),
    live("INITQ",    id::INITQ,    HOLDERS,  Name, ""),
    live("PROCESS",  id::PROCESS,  HOLDERS,  Name, ""),
    live("ACCTQ",    id::ACCTQ,    HOLDERS,  INHERITED_SWITCH, "QMGR"),
    live("STATQ",    id::STATQ,    HOLDERS,  INHERITED_SWITCH, "QMGR"),
    live("DEFTYPE",  id::DEFTYPE,  MODEL,    DEFINITION_TYPE, "TEMPDYN"),
    live("ONDEMAND", id::ONDEMAND, MODEL,    GenericName, ""),
    live("TARGET",   id::TARGET,   ALIAS,    Name, ""),
    live("RNAME",    id::RNAME,    REMOTE,   Text(ADDRESS_BYTES_MAX), ""),
    live("RQMNAME",  id::RQMNAME,  REMOTE,   Name, ""),
    live("XMITQ",    id::XMITQ,    REMOTE,   Name, ""),

    live("APPLICID", id::APPLICID, PROCESS,  Text(256), ""),
    live("APPLTYPE", id::APPLTYPE, PROCESS,  Text(12), "DEF"),
    live("ENVRDATA", id::ENVRDATA, PROCESS,  Text(128), ""),
    live("USERDATA", id::USERDATA, PROCESS,  Text(128), ""),

    // Under 111, 120, 141 and 142, release 0.1.0 stored a CAPEXPRY, CUSTOM, STREAMQ and STRMQOS that
    // did nothing. They stay so, or an upgrade could cost messages, or copy them without authority.
    kept("CFSTRUCT", 112, HOLDERS,   Text(12), ""),
    kept("CLCHNAME", 113, HOLDERS,   Text(20), ""),
    kept("CLUSNL",   114, CLUSTERED, Text(48), ""),
    kept("CLUSTER",  115, CLUSTERED, Text(48), ""),
    kept("CLWLPRTY", 116, CLUSTERED, PRIORITY, "0"),
    kept("CLWLRANK", 117, CLUSTERED, PRIORITY, "0"),
    kept("CLWLUSEQ", 118, LOCAL,     Choice(&["QMGR", "ANY", "LOCAL"]), "QMGR"),
    kept("CMDSCOPE", 119, NAMED,     Text(4), ""),
    kept("DEFBIND",  121, CLUSTERED, Choice(&["OPEN", "NOTFIXED", "GROUP"]), "OPEN"),
    kept("DEFPRESP", 122, QUEUES,    Choice(&["SYNC", "ASYNC"]), "SYNC"),
    kept("DEFREADA", 123, READABLE,  Choice(&["NO", "YES", "DISABLED"]), "NO"),
    kept("DISTL",    124, HOLDERS,   YES_OR_NO, "NO"),
    kept("HARDENBO", 125, HOLDERS,   Flag, "YES"),
    kept("IMGRCOVQ", 126, HOLDERS,   Choice(&["QMGR", "NO", "YES"]), "QMGR"),
    kept("INDXTYPE", 127, HOLDERS,   Choice(&["NONE", "MSGID", "CORRELID", "GROUPID", "MSGTOKEN"]), "NONE"),
    kept("MAXFSIZE", 128, HOLDERS,   Text(9), "DEFAULT"),
    kept("MONQ",     129, HOLDERS,   Choice(&["QMGR", "OFF", "LOW", "MEDIUM", "HIGH"]), "QMGR"),
    kept("OTELPCTL", 131, QUEUES,    Choice(&["QMGR", "MANUAL", "AUTO"]), "QMGR"),
    kept("OTELTRAC", 132, QUEUES,    INHERITED_SWITCH, "QMGR"),
    kept("QSGDISP",  134, NAMED,     Choice(&["QMGR", "COPY", "GROUP", "PRIVATE", "SHARED"]), "QMGR"),
    kept("QSVCIEV",  135, HOLDERS,   Choice(&["NONE", "HIGH", "OK"]), "NONE"),
    kept("QSVCINT",  136, HOLDERS,   COUNT, "999999999"),
    kept("RETINTVL", 137, HOLDERS,   COUNT, "999999999"),
    kept("SCOPE",    138, CLUSTERED, Choice(&["QMGR", "CELL"]), "QMGR"),
    kept("STGCLASS", 140, HOLDERS,   Text(8), "DEFAULT"),
    kept("TARGTYPE", 143, ALIAS,     Choice(&["QUEUE", "TOPIC"]), "QUEUE"),
    kept("QDPHIEV",  145, HOLDERS,   SWITCH, "DISABLED"),
    kept("QDPLOEV",  146, HOLDERS,   SWITCH, "DISABLED"),
    kept("QDPMAXEV", 147, HOLDERS,   SWITCH, "ENABLED"),
];
