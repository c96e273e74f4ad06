//! What an operator sees of replication, and can ask of it.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_hal::Endpoint;
use highbar_store::Fault;
use serde::{Deserialize, Serialize};

use super::options::Mode;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub ha: Option<HaStatus>,
    pub dr: Option<DrStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaStatus {
    pub mode: Mode,
    pub role: HaRole,
    /// `None` while it cannot be reached.
    pub partner_role: Option<HaRole>,
    pub is_suspended: bool,
    /// It neither leads, nor is on its way to the IPL that ends its lead.
    pub is_waiting: bool,
    pub partner_is_suspended: bool,
    pub preferred: Option<Location>,
    /// Each of the partner's addresses, and whether it answers.
    pub links: Vec<(Endpoint, bool)>,
    /// Whether the witness answered the last request. `None` without one.
    pub witness_answers: Option<bool>,
    /// Where clients reach the partner, once it has said.
    pub partner_address: Option<Endpoint>,
    /// Rises with each takeover, and with each spell without the standby.
    pub epoch: u64,
    pub replication: Replication,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HaRole {
    /// It serves clients, unless the pair is a DR secondary.
    Active,
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Here,
    Partner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DrStatus {
    pub role: DrRole,
    pub peers: Vec<Endpoint>,
    pub replication: Replication,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrRole {
    Primary,
    Secondary,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replication {
    pub state: State,
    /// How much logged work the copy lacks, as far as this machine knows.
    pub out_of_sync_bytes: u64,
    /// Why it is not [`State::Normal`], where more is known than the state says.
    pub cause: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Normal,
    Synchronizing(Progress),
    /// The other side cannot be reached, or is suspended.
    Unavailable,
    /// Both sides are reached, and neither leads. Or, for DR, this is an HA standby.
    Inactive,
    Partitioned(Split),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub percent_done: u8,
    pub seconds_left: Option<u64>,
}

/// What each side has logged since they last agreed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Split {
    pub bytes_here: u64,
    pub bytes_there: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Hands over if this machine is active, then takes no part until it is resumed.
    Suspend,
    Resume,
    /// Makes this machine the preferred location, which may cause a failover.
    SetPreferred,
    ClearPreferred,
    /// Takes over from a partner that is gone, or names this machine the winner of a split.
    MakeHaPrimary,
    /// Takes over from a site that is gone or is secondary. After a split, names this the winner.
    MakeDrPrimary,
    /// Stops serving, once the other site has been sent what it can be. Discards nothing.
    MakeDrSecondary,
}

/// Why a [`Command`] was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The command may well be taken after the coming IPL.
    #[error("this machine is stepping down or stopping")]
    SteppingDown,
    #[error("this queue manager is not replicated in that way")]
    NotConfigured,
    #[error("this is the HA standby: enter the command on the active half")]
    NotActive,
    #[error("no standby is in sync, so nothing could take over")]
    NoStandby,
    #[error("this machine is suspended: resume it first")]
    Suspended,
    #[error("this volume's log is damaged: highbar salvage recovers its messages")]
    LogDamaged,
    #[error("the partner is active: suspend it, or make this the preferred location")]
    PartnerActive,
    #[error("the other site is primary: make it secondary first")]
    OtherSitePrimary,
    #[error("this site has no copy yet: its first synchronization has not ended")]
    NoCopy,
    #[error("the partner has already been named the winner")]
    PartnerNamed,
    #[error("it could not take over: {0}")]
    NoTakeover(String),
    #[error("{0}")]
    Volume(Fault),
}
