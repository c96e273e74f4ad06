//! Replication's status, in the MQ Appliance's words.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_broker::replica::{
    DrStatus, HaStatus, Location, Mode, Progress, Replication, Split, State,
};

use super::Read::{MaybeNumber, Text};
use super::{Field, Source, field};
use crate::reply::yes_or_no;
use crate::status::{CopyStatus, Keyword};

#[rustfmt::skip]
pub const HA_SUMMARY: &[Field] = &[
    field("HAROLE",   "HA Role",   Text(|s| of_ha(s, |ha| ha.role.keyword().into()))),
    field("HASTATUS", "HA Status", Text(|s| of_ha(s, |ha| CopyStatus::of_pair(ha).keyword().into()))),
];

#[rustfmt::skip]
pub const DR_SUMMARY: &[Field] = &[
    field("DRROLE",   "DR Role",   Text(|s| of_dr(s, |dr| dr.role.keyword().into()))),
    field("DRSTATUS", "DR Status", Text(|s| of_dr(s, |dr| CopyStatus::of(&dr.replication.state).keyword().into()))),
];

/// What HA and DR both show, of the replication that `$of` finds.
#[rustfmt::skip]
macro_rules! progress_fields {
    ($of:path) => {&[
        field("OUTOFSYNC",  "Out of Sync Data",  MaybeNumber(|s| Some($of(s)?.out_of_sync_bytes))),
        field("SYNCPCT",    "Synchronized(%)",   MaybeNumber(|s| Some(progress($of(s)?)?.percent_done.into()))),
        field("SYNCLEFT",   "Seconds Left",      MaybeNumber(|s| progress($of(s)?)?.seconds_left)),
        field("SPLITHERE",  "Split Data Here",   MaybeNumber(|s| Some(split($of(s)?)?.bytes_here))),
        field("SPLITTHERE", "Split Data There",  MaybeNumber(|s| Some(split($of(s)?)?.bytes_there))),
        field("CAUSE",      "Cause",             Text(|s| $of(s).and_then(|it| it.cause).unwrap_or_default())),
    ]};
}

pub const HA_PROGRESS: &[Field] = progress_fields!(ha_replication);
pub const DR_PROGRESS: &[Field] = progress_fields!(dr_replication);

#[rustfmt::skip]
pub const HA: &[Field] = &[
    field("HAMODE",    "HA Mode",            Text(|s| of_ha(s, |ha| mode(ha.mode).into()))),
    field("PARTROLE",  "Partner Role",       Text(|s| of_ha(s, |ha| ha.partner_role.map_or("Unknown", Keyword::keyword).into()))),
    field("PREFLOC",   "Preferred Location", Text(|s| of_ha(s, |ha| location(ha.preferred).into()))),
    field("SUSPENDED", "Suspended",          Text(|s| of_ha(s, |ha| yes_or_no(ha.is_suspended).into()))),
    field("PARTSUSP",  "Partner Suspended",  Text(|s| of_ha(s, |ha| yes_or_no(ha.partner_is_suspended).into()))),
    field("LINKS",     "Heartbeat Links",    Text(|s| of_ha(s, links))),
    field("LINKSUP",   "Links Up",           MaybeNumber(|s| Some(ha(s)?.links.iter().filter(|link| link.1).count() as u64))),
    field("WITNESS",   "Witness",            Text(|s| of_ha(s, |ha| witness(ha.witness_answers).into()))),
    field("PARTADDR",  "Partner Address",    Text(|s| of_ha(s, |ha| listed(&ha.partner_address)))),
    field("EPOCH",     "Epoch",              MaybeNumber(|s| Some(ha(s)?.epoch))),
];

pub const DR: &[Field] = &[field("PEERS", "Peers", Text(|s| of_dr(s, |dr| listed(&dr.peers))))];

fn ha(source: &Source<'_>) -> Option<HaStatus> {
    source.system.replica.status().ha
}

fn of_ha(source: &Source<'_>, read: fn(&HaStatus) -> String) -> String {
    ha(source).as_ref().map_or("None".into(), read)
}

fn of_dr(source: &Source<'_>, read: fn(&DrStatus) -> String) -> String {
    source.system.replica.status().dr.as_ref().map_or("None".into(), read)
}

fn ha_replication(source: &Source<'_>) -> Option<Replication> {
    Some(ha(source)?.replication)
}

fn dr_replication(source: &Source<'_>) -> Option<Replication> {
    Some(source.system.replica.status().dr?.replication)
}

fn progress(replication: Replication) -> Option<Progress> {
    if let State::Synchronizing(progress) = replication.state { Some(progress) } else { None }
}

fn split(replication: Replication) -> Option<Split> {
    if let State::Partitioned(split) = replication.state { Some(split) } else { None }
}

fn mode(mode: Mode) -> &'static str {
    match mode {
        Mode::Pair => "pair",
        Mode::Witness => "witness",
        Mode::Manual => "manual",
    }
}

fn location(location: Option<Location>) -> &'static str {
    match location {
        Some(Location::Here) => "Here",
        Some(Location::Partner) => "Partner",
        None => "None",
    }
}

fn witness(answers: Option<bool>) -> &'static str {
    answers.map_or("None", |answers| if answers { "Available" } else { "Unavailable" })
}

fn links(ha: &HaStatus) -> String {
    let word = |answers: bool| if answers { "up" } else { "down" };
    listed(ha.links.iter().map(|(address, answers)| format!("{address} {}", word(*answers))))
}

fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
