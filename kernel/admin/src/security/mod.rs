//! The commands for users, authority records, channels and channel rules.

mod channel;
mod channel_rule;
mod grant;
mod listing;
mod user;

use alloc::string::String;
use alloc::vec::Vec;

pub use channel::{CHANNEL_ATTRIBUTES, ChannelAttribute, ChannelEdit, Place};
pub use channel_rule::{Action, RuleEdit};
pub use grant::forget_object;
pub use listing::{Listing, dump, keywords_of};
pub use user::UserEdit;

use highbar_broker::security::rules::{Change, Rules};
use highbar_broker::security::{Applicant, Authority, Caller, Grant, RECORDS_MAX};
use highbar_broker::system::System;
use highbar_hal::console::MessageId;
use highbar_queues::AdminTurn;

use super::objects::{already_exists, not_found, nothing_to_delete, refused};
use super::reply::{Datum, Object, Reply};

const CHANGED: MessageId = id!("MQSC9040I");

/// For `DisplayEntityAuthority`, the grant's profile is the name of an object.
#[derive(Debug, PartialEq)]
pub enum Request {
    SetUser(UserEdit),
    DeleteUser { name: String, may_be_missing: bool },
    SetChannel(ChannelEdit),
    DeleteChannel { name: String, may_be_missing: bool },
    SetAuthority { grants: Vec<Grant>, added: Authority, removed: Authority },
    DeleteAuthority { grants: Vec<Grant>, may_be_missing: bool },
    SetRule(RuleEdit),
    Display(Listing),
    DisplayEntityAuthority(Grant),
    RunCheck { channel: String, applicant: Applicant },
    Refresh,
    Reset,
}

/// What becomes of an object that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Create,
    Replace,
    Alter,
}

/// What a command will store, and what it will say if that succeeds.
type Plan = Result<(Vec<Change>, Reply), Reply>;

pub async fn run(system: &System, caller: &Caller, request: Request) -> Result<Reply, Reply> {
    let security = &system.security;
    if security.is_damaged() && request != Request::Reset {
        let text = "The security records are damaged. RESET SECURITY gives them up.";
        return Err(Reply::refusal(text));
    }
    // Before the turn is taken, since it is slow.
    let hash = match &request {
        Request::SetUser(edit) => edit.hash(security).await,
        _ => None,
    };
    let turn = system.qmgr.admin_turn().await;
    let changed_channel = match &request {
        Request::SetChannel(ChannelEdit { name, .. }) | Request::DeleteChannel { name, .. } => {
            Some(name.clone())
        }
        _ => None,
    };
    let (changes, reply) = match request {
        Request::SetUser(edit) => user::set(&security.rules(), edit, hash),
        Request::DeleteUser { name, may_be_missing } => {
            user::delete(&security.rules(), name, may_be_missing)
        }
        Request::SetChannel(edit) => channel::set(security, edit),
        Request::DeleteChannel { name, may_be_missing } => {
            channel::delete(system, name, may_be_missing)
        }
        Request::SetAuthority { grants, added, removed } => {
            grant::set(&security.rules(), grants, added, removed)
        }
        Request::DeleteAuthority { grants, may_be_missing } => {
            grant::delete(&security.rules(), grants, may_be_missing)
        }
        Request::SetRule(edit) => channel_rule::set(security, edit),
        Request::Display(listing) => return Ok(listing::display(system, caller, &listing)),
        Request::DisplayEntityAuthority(of) => return Ok(grant::effective(&security.rules(), &of)),
        Request::RunCheck { channel, applicant } => {
            return channel_rule::run_check(security, &channel, &applicant);
        }
        Request::Refresh => {
            return Ok(Reply::done(id!("AMQ8560I"), "Every change is already in force."));
        }
        Request::Reset => return reset(system, &turn).await,
    }?;
    store(system, &turn, changes).await?;
    if let Some(name) = changed_channel {
        highbar_broker::channels::review(system, &name).map_err(super::channels::no_ecb)?;
    }
    if let Some(message) = reply.messages.first().filter(|_| caller.address.is_some()) {
        system.console.say(id!("SECU0020I"), format_args!("{caller}: {}", message.text));
    }
    Ok(reply)
}

async fn store(system: &System, turn: &AdminTurn, changes: Vec<Change>) -> Result<(), Reply> {
    let is_too_many = |rules: &Rules| {
        rules.record_count() + changes.iter().filter(|it| rules.grows_by(it)).count() > RECORDS_MAX
    };
    if is_too_many(&system.security.rules()) {
        let text = format!("There may be {RECORDS_MAX} users, channels and records in all.");
        return Err(Reply::refusal(text));
    }
    let stored = system.security.change(turn, changes).await;
    stored.map_err(|reason| refused("The change was not stored", reason))
}

async fn reset(system: &System, turn: &AdminTurn) -> Result<Reply, Reply> {
    if !system.security.is_damaged() {
        return Err(Reply::refusal("The security records are whole, and stay."));
    }
    system.security.reset(turn).await.map_err(|reason| refused("Nothing was reset", reason))?;
    Ok(Reply::done(CHANGED, "There are now no users, authority records, channels or rules."))
}

impl Mode {
    /// Returns what an ALTER starts from.
    fn start<T>(self, title: &str, name: &str, existing: Option<T>) -> Result<Option<T>, Reply> {
        match (self, existing) {
            (Self::Create, Some(_)) => Err(already_exists(title, name)),
            (Self::Alter, None) => Err(not_found(name)),
            (_, existing) => Ok(existing.filter(|_| self == Self::Alter)),
        }
    }

    fn deed(self) -> &'static str {
        if self == Self::Alter { "changed" } else { "created" }
    }
}

fn absent(name: &str, may_be_missing: bool) -> Plan {
    Ok((Vec::new(), nothing_to_delete(name, may_be_missing)?))
}

/// A keyword with its values, from which both a display and a command are made.
type Attribute = (&'static str, Vec<String>);

fn one(keyword: &'static str, value: impl core::fmt::Display) -> Attribute {
    (keyword, [format!("{value}")].into())
}

fn is_number(keyword: &str) -> bool {
    let is_it = |(name, _, place): &ChannelAttribute| {
        *name == keyword && matches!(place, Place::Number(..))
    };
    keyword == "ROUNDS" || CHANNEL_ATTRIBUTES.iter().any(is_it)
}

fn object(attributes: Vec<Attribute>) -> Object {
    let field = |(keyword, values): Attribute| {
        let text = values.join(",");
        let number = text.parse().ok().filter(|_| is_number(keyword));
        (keyword.into(), number.map_or(Datum::Text(text), Datum::Number))
    };
    Object(attributes.into_iter().map(field).collect())
}
