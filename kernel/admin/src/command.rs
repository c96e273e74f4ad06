//! The one model of a command, which both spellings are parsed into.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::{Kind, Value};
use highbar_store::ctka::Setting;

use super::attributes::Attribute;
use super::diagnostics::Request;
use super::filter::{Filter, Pattern};
use super::reply::View;
use super::vocabulary::Verb;

#[derive(Debug, PartialEq)]
pub enum Command {
    Define { target: Target, like: Option<String>, replace: bool, change: Change },
    Alter { target: Target, force: bool, change: Change },
    Delete { target: Target, purge: bool, may_be_missing: bool, with_authority: bool },
    Clear { queue: String },
    Move { from: String, to: String, add: bool },
    Replay(Replay),
    Display(Query),
    Diagnose(Request),
    Security(super::security::Request),
    Channel(super::channels::Request),
    Dump { after: Option<(Kind, String)> },
    DisplayKeypoint,
    AlterKeypoint(Vec<Setting>),
    Cycle { to_norm: bool },
    Checkpoint,
    Replicate(highbar_broker::replica::Command),
    Ping,
    Stop,
    Help(Topic),
    End,
}

#[derive(Debug, PartialEq)]
pub struct Target {
    pub kind: Kind,
    /// Empty for the queue manager.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    pub from: String,
    /// In place of each message's own origin.
    pub to: Option<String>,
    /// Only the messages from this queue.
    pub origin: Option<String>,
    pub reason: Option<u32>,
    /// Only those that had arrived by this wall-clock time.
    pub until_ms: Option<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Change {
    pub values: Vec<(&'static Attribute, Value)>,
    /// Keywords that mean nothing here, for the warning.
    pub without_effect: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Query {
    pub view: View,
    /// Empty when the view is of the whole system.
    pub kinds: Vec<Kind>,
    pub pattern: Pattern,
    pub filter: Option<Filter>,
    /// Asked for by name.
    pub keywords: Vec<String>,
    pub all: bool,
    /// Only later names are shown.
    pub after: Option<String>,
    pub without_effect: Vec<String>,
    /// The command with no AFTER, from which the one for the next page is made.
    pub stem: String,
}

impl Query {
    pub fn everything(view: View) -> Self {
        Self {
            view,
            kinds: Vec::new(),
            pattern: Pattern::any(),
            filter: None,
            keywords: Vec::new(),
            all: true,
            after: None,
            without_effect: Vec::new(),
            stem: String::new(),
        }
    }

    /// Whether the command mentions the keyword, if only in its condition.
    pub fn names(&self, keyword: &str) -> bool {
        self.keywords.iter().any(|asked| asked == keyword)
            || self.filter.as_ref().is_some_and(|filter| filter.keyword == keyword)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Topic {
    pub verb: Option<Verb>,
    pub kind: Option<Kind>,
    pub view: Option<View>,
}
