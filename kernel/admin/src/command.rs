//! The one model of a command, which both spellings are parsed into.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::Kind;
use highbar_runtime::ecb::WallTime;
use highbar_store::ctka::Setting;

use super::diagnostics::Request;
use super::objects::{Change, Target};
use super::query::Query;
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

#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    pub from: String,
    /// In place of each message's own origin.
    pub to: Option<String>,
    /// Only the messages from this queue.
    pub origin: Option<String>,
    pub reason: Option<u32>,
    /// Only those that had arrived by this time.
    pub until: Option<WallTime>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Topic {
    pub verb: Option<Verb>,
    pub kind: Option<Kind>,
    pub view: Option<View>,
}
