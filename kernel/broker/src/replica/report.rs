//! All that a machine tells its partners about itself.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use highbar_store::layout::lineage::{Lineage, Mark, Standing};
use highbar_store::layout::take;
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::message::Break;
use super::options::Mode;
use super::status::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Ha,
    Dr,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Ha { "HA" } else { "DR" })
    }
}

/// Within a pair. A machine with no HA partner leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Waiting,
    Leading,
    /// It will commit nothing more before its next IPL.
    Leaving,
}

/// A stream, as its leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feeding {
    pub volume: u64,
    /// `None` once the follower keeps up.
    pub progress: Option<Progress>,
}

/// JSON, so that the halves of a pair can be of different releases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub volume: u64,
    /// New with each IPL.
    pub incarnation: u64,
    /// Rises with each report that is sent, as one link may overtake the other.
    pub serial: u64,
    pub name: String,
    pub mode: Option<Mode>,
    pub client_address: String,
    pub unit_bytes: u64,
    pub stage: Stage,
    pub asks_to_be_preferred: bool,
    pub may_lead: bool,
    pub is_damaged: bool,
    /// Its lineage may yet grow.
    pub is_following: bool,
    /// Above 0 if it has been named the winner. Should both have been, the higher one wins.
    pub winner_rank: u32,
    /// It is leaving so that the partner may lead.
    pub hands_over: bool,
    pub lost_counter: Option<u64>,
    /// The volume that has all that this one has confirmed.
    pub vouches_for: Option<u64>,
    pub feeding: Option<Feeding>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub standing: Standing,
    /// As far as it is applied.
    pub lineage: Lineage,
    /// A batch after that, which may or may not come to be committed.
    pub tail: Option<Mark>,
    pub facts: Facts,
}

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        let facts = serde_json::to_vec(&self.facts).expect("there are no maps to have odd keys");
        let tail = self.tail.unwrap_or_default();
        [self.standing.as_bytes(), tail.as_bytes(), &self.lineage.encode(), &facts].concat()
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Break> {
        let standing = take(&mut bytes)?;
        let tail = Some(take(&mut bytes)?).filter(|tail| *tail != Mark::default());
        tail.as_ref().map_or(Ok(()), Mark::check)?;
        let lineage = Lineage::decode(&mut bytes)?;
        let facts = serde_json::from_slice(bytes).map_err(|_| Break::unexpected())?;
        Ok(Self { standing, lineage, tail, facts })
    }

    pub fn with_tail(&self) -> Lineage {
        let mut lineage = self.lineage.clone();
        if let Some(tail) = &self.tail {
            lineage.advance(tail);
            lineage.note_own_copy(tail);
        }
        lineage
    }

    pub fn leads(&self) -> bool {
        self.facts.stage == Stage::Leading
    }

    pub fn is_suspended(&self) -> bool {
        self.standing.is_suspended != 0
    }

    pub fn is_dr_secondary(&self) -> bool {
        self.standing.is_dr_secondary.get() == Some(1)
    }

    /// Whether it is the one to be followed.
    pub fn is_source(&self, tier: Tier) -> bool {
        self.leads() && (tier == Tier::Ha || !self.is_dr_secondary())
    }
}
