//! A lane's side of a search by ID.
//!
//! ```text
//!                 the anchor's end       filed_end           the end of `recent_ids`
//!   | leads from the ID index | one by one | `recent_ids` | one by one |
//! ```
//!
//! The parts that are searched one by one are short, except while the ID index is being built.

use alloc::vec::Vec;

use highbar_runtime::ecb::Instant;
use highbar_store::Lead;
use highbar_store::layout::Position;
use highbar_store::layout::ids::IdAnchor;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::page::{IdHash, MessageHeader};
use zerocopy::{FromBytes, FromZeros};

use super::finds::{Excerpt, Need};
use super::{Lane, Next};

impl Lane {
    /// All zeros unless a search can use the ID index.
    pub fn id_anchor(&self) -> IdAnchor {
        let is_usable =
            self.swbs.in_use == 0 && self.finds.as_ref().is_none_or(|it| it.trusts_index());
        self.index.root.filter(|_| is_usable).map_or_else(IdAnchor::new_zeroed, |root| root.ids())
    }

    /// At most so many are filed, and beyond the ID index.
    pub fn unindexed_messages(&self) -> u64 {
        let filed = self.index.root.map_or(0..0, |root| root.starts());
        filed.end.saturating_sub(filed.start.max(self.id_anchor().end.get())).min(self.depth())
    }

    /// The first message from `from` on that nobody has leased, and that may have one of the IDs.
    pub fn next_with_id(&mut self, from: u64, ids: [IdHash; 2]) -> Next {
        if self.swbs.in_use > 0 {
            return self.next_available(from, Some(ids));
        }
        let anchor = self.id_anchor();
        let mut number = from.max(self.index.root.map_or(0, |root| root.start.get().number));
        loop {
            let further = match self.skip_taken(number) {
                untaken if untaken > number => untaken,
                _ if number >= anchor.end.get() => match self.first_recent(number, ids) {
                    Some(further) if further > number => further,
                    _ => return self.next_available(number, Some(ids)),
                },
                _ if !anchor.list.exists() => anchor.end.get(),
                _ => match self.first_led_to(number, ids) {
                    Ok((further, _)) if further > number => further,
                    Ok((_, id)) if self.lacks_message(number) => {
                        return Next::Sought(Need::Message(id, number));
                    }
                    Ok(_) => return self.next_available(number, None),
                    Err(need) => return Next::Sought(need),
                },
            };
            number = further;
        }
    }

    fn first_recent(&mut self, from: u64, ids: [IdHash; 2]) -> Option<u64> {
        let is_unfiled = Position::start_of(from) >= self.pages.filed_end;
        let mut recent = self.recent_ids.take_if(|recent| is_unfiled && from < recent.end)?;
        let first = recent.first(ids, from, |number| self.is_gone(number));
        self.recent_ids = Some(recent);
        Some(first)
    }

    /// Also returns the hash whose lead stops there.
    fn first_led_to(&mut self, from: u64, ids: [IdHash; 2]) -> Result<(u64, IdHash), Need> {
        let mut finds = self.finds.take();
        let [one, other] = ids.map(|id| {
            let first = finds.as_mut().and_then(|it| it.first(id, from, |at| self.is_gone(at)));
            first.map(|first| (first, id)).ok_or(Need::Lead(id, from))
        });
        self.finds = finds;
        Ok(one?.min(other?))
    }

    /// As far as is known without a read. The lane has nothing in SWBs.
    fn is_gone(&self, number: u64) -> bool {
        let position = Position::start_of(number);
        self.skip_known_absent(number) > number
            || match self.pages.run_at(position) {
                Some(run) => run.is_removed(number),
                None => !self.index.reaches(position),
            }
    }

    /// Whether it is swept, and has yet to be read by itself.
    fn lacks_message(&self, number: u64) -> bool {
        let excerpt = self.finds.as_ref().and_then(|finds| finds.excerpts.get(&number));
        self.pages.run_at(Position::start_of(number)).is_none()
            && matches!(excerpt, None | Some(Excerpt::Reading))
    }

    /// The stored bytes of a message that was read by itself.
    #[inline]
    pub fn excerpt(&self, number: u64) -> Option<&[u8]> {
        match self.finds.as_ref()?.excerpts.get(&number)? {
            Excerpt::Read(bytes) => Some(bytes),
            Excerpt::Reading | Excerpt::Failed => None,
        }
    }

    /// Wherever in memory it is.
    pub fn header_at(&self, number: u64) -> Option<MessageHeader> {
        let in_run = || self.pages.run_at(Position::start_of(number))?.header_of(number);
        let excerpted = || Some(MessageHeader::read_from_prefix(self.excerpt(number)?).ok()?.0);
        self.swbs.get(number).map(|message| message.header).or_else(in_run).or_else(excerpted)
    }

    /// Returns the name by which to forget it.
    pub fn add_lead(&mut self, id: IdHash, from: u64, lead: Lead) -> Need {
        self.finds.get_or_insert_default().add_lead(id, from, lead)
    }

    /// Searches go one by one until filings have built the ID index again.
    pub fn distrust_ids(&mut self) {
        self.index.unpruned |= self.finds.get_or_insert_default().distrust_index();
    }

    /// Learns from the present index's `runs`, which are those from the message on, which
    /// candidates have gone. Returns whether the message is to be read.
    pub fn begin_excerpt(&mut self, id: IdHash, number: u64, runs: &[IndexEntry]) -> bool {
        let (Some(first), Some(last), 0) = (runs.first(), runs.last(), self.swbs.in_use) else {
            return false;
        };
        self.note_run(Position::start_of(number), first);
        let is_removed = |candidate: u64| {
            let run = runs.get(runs.partition_point(|run| run.starts().end <= candidate));
            let run = run.filter(|run| run.starts().contains(&candidate));
            (number..last.starts().end).contains(&candidate)
                && run.is_none_or(|run| run.removed.get(candidate - run.start.get().number))
        };
        self.finds.iter_mut().for_each(|finds| finds.weed(id, number, is_removed));
        let is_wanted = !is_removed(number) && !self.is_gone(number) && self.lacks_message(number);
        if is_wanted {
            self.finds.get_or_insert_default().excerpts.insert(number, Excerpt::Reading);
        }
        is_wanted
    }

    /// Without the bytes, searches have the message's run unswept.
    pub fn finish_excerpt(&mut self, number: u64, bytes: Option<Vec<u8>>) {
        let excerpts = &mut self.finds.get_or_insert_default().excerpts;
        match (bytes, excerpts.get_mut(&number)) {
            (Some(bytes), Some(excerpt @ Excerpt::Reading)) => *excerpt = Excerpt::Read(bytes),
            (None, None | Some(Excerpt::Reading)) => drop(excerpts.insert(number, Excerpt::Failed)),
            _ => {}
        }
    }

    pub fn spare_finds(&mut self, until: Instant) {
        self.finds.iter_mut().for_each(|finds| finds.spared_until = until);
    }

    pub fn forget_find(&mut self, find: Need) {
        self.finds.take_if(|finds| {
            finds.forget(find);
            finds.is_empty()
        });
    }
}
