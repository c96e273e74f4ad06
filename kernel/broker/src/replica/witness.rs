//! The one key in etcd that says who may lead.
//!
//! A swap whose reply is lost may land at any later time. Every decision that depends on the key
//! therefore swaps it, from a fresh read, which makes any such straggler fail.

use alloc::string::String;
use core::cell::Cell;

use super::etcd::{Etcd, Roles, Seen, Unanswered};

pub struct Witness {
    etcd: Etcd,
    volume: u64,
    /// Only a hint.
    roles: Cell<Option<Roles>>,
    /// `None` until it has been asked.
    pub answers: Cell<Option<bool>>,
}

/// On what grounds a machine would change the key.
#[derive(Clone, Copy)]
pub struct Claim {
    pub as_standby: bool,
    /// The partner has been heard, and does not lead.
    pub may_found: bool,
    pub is_forced: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("the witness does not name this volume as up to date")]
    NotNamed,
    /// The key may or may not change.
    #[error("{0}")]
    Unknown(String),
}

impl Witness {
    pub fn new(etcd: Etcd, volume: u64) -> Self {
        Self { etcd, volume, roles: Cell::new(None), answers: Cell::new(None) }
    }

    pub fn may_name_us(&self) -> bool {
        let names_us =
            |roles: Roles| roles.primary == self.volume || roles.in_sync == Some(self.volume);
        self.answers.get() != Some(false) && self.roles.get().is_none_or(names_us)
    }

    /// As when new volumes meet the key of an earlier pair with the same name and secret.
    pub fn names_neither(&self, partner: u64) -> bool {
        let is_ours = |volume| volume == self.volume || volume == partner;
        self.roles.get().is_some_and(|it| !is_ours(it.primary) && !it.in_sync.is_some_and(is_ours))
    }

    pub fn has_deposed(&self, counter: u64) -> bool {
        self.roles.get().is_some_and(|roles| roles.primary != self.volume && roles.epoch > counter)
    }

    fn note<T>(&self, outcome: Result<T, Unanswered>) -> Result<T, Denial> {
        self.answers.set(Some(outcome.is_ok()));
        outcome.map_err(|cause| Denial::Unknown(format!("the witness does not answer: {cause}")))
    }

    pub async fn read(&self) -> Result<Seen, Denial> {
        self.note(self.etcd.read().await).inspect(|seen| self.roles.set(seen.roles))
    }

    async fn swap(&self, claim: Claim, new: impl FnOnce(u64) -> Roles) -> Result<Roles, Denial> {
        let seen = self.read().await?;
        let is_named = |roles: Roles| {
            roles.primary == self.volume || claim.as_standby && roles.in_sync == Some(self.volume)
        };
        match seen.roles {
            _ if claim.is_forced => {}
            Some(roles) if !is_named(roles) => return Err(Denial::NotNamed),
            None if !claim.may_found => {
                return Err(Denial::Unknown("the witness knows nothing of this pair".into()));
            }
            _ => {}
        }
        let roles = new(seen.roles.map_or(0, |roles| roles.epoch));
        let swapped = self.note(self.etcd.swap(seen.revision, roles).await)?;
        self.roles.set(swapped.unwrap_or_else(|other| other).roles);
        swapped.map(|_| roles).map_err(|_| Denial::Unknown("the witness changed meanwhile".into()))
    }

    /// Names this volume alone, in an epoch of at least `counter`, and returns that.
    pub async fn begin_epoch(&self, claim: Claim, counter: u64) -> Result<u64, Denial> {
        let alone = |last: u64| {
            let epoch = counter.max(last.min(highbar_store::layout::COUNT_MAX / 2) + 1);
            Roles { epoch, primary: self.volume, in_sync: None }
        };
        self.swap(claim, alone).await.map(|roles| roles.epoch)
    }

    pub async fn name_standby(&self, standby: u64, counter: u64) -> Result<(), Denial> {
        let claim = Claim { as_standby: false, may_found: true, is_forced: false };
        let pair = |last: u64| Roles {
            epoch: last.max(counter),
            primary: self.volume,
            in_sync: Some(standby),
        };
        self.swap(claim, pair).await.map(drop)
    }
}
