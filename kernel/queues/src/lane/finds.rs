//! What searches by ID have had read from the pool. Any of it may be forgotten at any time.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::ops::Range;

use highbar_runtime::ecb::Instant;
use highbar_store::Lead;
use highbar_store::layout::page::IdHash;

/// A lead with no more numbers than this is extended by the lookup that follows it. So messages
/// that share an ID, and have gone, are passed over once and not by every search.
const EXTENDED_NUMBERS_MAX: usize = 512;

/// What a search must wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The messages with this hash, from this number on.
    Lead(IdHash, u64),
    /// A swept message that such a lead names.
    Message(IdHash, u64),
}

/// A swept message, apart from its run.
pub enum Excerpt {
    /// It is here already, so that a removal reaches it.
    Reading,
    /// Its header, and all or the start of its body.
    Read(Vec<u8>),
    /// Its run must be unswept.
    Failed,
}

struct Candidates {
    numbers: VecDeque<u64>,
    end: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Trust {
    #[default]
    Whole,
    Failed,
    /// A filing is dropping the ID index.
    Dropping,
}

#[derive(Default)]
pub struct Finds {
    /// By hash and first number.
    leads: BTreeMap<(IdHash, u64), Candidates>,
    /// Of messages that have not been removed.
    pub excerpts: BTreeMap<u64, Excerpt>,
    trust: Trust,
    /// Until then the lane stays awake, for the search that the last find was read for.
    pub spared_until: Instant,
}

impl Finds {
    pub fn is_empty(&self) -> bool {
        self.leads.is_empty() && self.excerpts.is_empty() && self.trusts_index()
    }

    pub fn trusts_index(&self) -> bool {
        self.trust == Trust::Whole
    }

    /// Returns whether that is news.
    pub fn distrust_index(&mut self) -> bool {
        let is_news = self.trusts_index();
        if is_news {
            self.trust = Trust::Failed;
        }
        is_news
    }

    /// Returns whether the filing must drop the ID index.
    pub fn begin_filing(&mut self) -> bool {
        if self.trust == Trust::Failed {
            self.trust = Trust::Dropping;
        }
        self.trust == Trust::Dropping
    }

    /// Returns whether it has done so.
    pub fn finish_filing(&mut self) -> bool {
        let has_dropped = self.trust == Trust::Dropping;
        if has_dropped {
            self.trust = Trust::Whole;
        }
        has_dropped
    }

    fn latest_lead(&mut self, id: IdHash, number: u64) -> Option<(u64, &mut Candidates)> {
        let ((_, start), lead) = self.leads.range_mut((id, 0)..=(id, number)).next_back()?;
        Some((*start, lead))
    }

    /// The first message from `from` on that may have the hash, or the first of which nothing is
    /// known. `None` if that is `from` itself.
    pub fn first(&mut self, id: IdHash, from: u64, is_gone: impl Fn(u64) -> bool) -> Option<u64> {
        let (_, lead) = self.latest_lead(id, from).filter(|(_, lead)| from < lead.end)?;
        let at = lead.numbers.partition_point(|number| *number < from);
        while lead.numbers.get(at).is_some_and(|number| is_gone(*number)) {
            lead.numbers.remove(at);
        }
        Some(lead.numbers.get(at).map_or(lead.end, |number| *number))
    }

    /// Returns the name by which to forget it.
    pub fn add_lead(&mut self, id: IdHash, from: u64, Lead { numbers, end }: Lead) -> Need {
        if let Some((start, lead)) = self.latest_lead(id, from)
            && lead.end == from
            && lead.numbers.len() <= EXTENDED_NUMBERS_MAX
        {
            lead.numbers.extend(numbers);
            lead.end = end;
            return Need::Lead(id, start);
        }
        self.leads.insert((id, from), Candidates { numbers: numbers.into(), end });
        Need::Lead(id, from)
    }

    /// Of the lead that names this message.
    pub fn weed(&mut self, id: IdHash, number: u64, is_gone: impl Fn(u64) -> bool) {
        if let Some((_, lead)) = self.latest_lead(id, number) {
            lead.numbers.retain(|number| !is_gone(*number));
        }
    }

    pub fn remove(&mut self, numbers: &Range<u64>) {
        self.excerpts.extract_if(numbers.clone(), |_, _| true).for_each(drop);
    }

    pub fn forget(&mut self, find: Need) {
        match find {
            Need::Lead(id, from) => drop(self.leads.remove(&(id, from))),
            Need::Message(_, number) => drop(self.excerpts.remove(&number)),
        }
    }
}
