//! Carrying short-term records over a clean stop.
//!
//! Invariants:
//! - Until a root disowns the list, no write touches it or a record that it names.
//! - Both roots disown it before any of its messages can be got.

use alloc::vec;
use alloc::vec::Vec;

use highbar_hal::{Frame, SharedFrames};
use zerocopy::FromZeros;

use super::{Copies, Damage, Expected, Fault, Filing, Patience, Place, Store, Volume};
use crate::layout::fixed::Root;
use crate::layout::geometry::{FileAddress, Term};
use crate::layout::kept::{KeptAnchor, KeptLane, KeptLink, KeptList};
use crate::layout::{self, Flaw, RecordId};

/// More than a record holds.
const LANES_AT_HAND: usize = 32;

/// The list as it was found.
#[derive(Default)]
pub struct Kept {
    pub list: KeptList,
    /// To its own records.
    pub links: Vec<KeptLink>,
}

impl Kept {
    /// Empty if the root has none.
    pub async fn read(volume: &Volume, root: &Root) -> Result<Self, Damage> {
        Self::read_with(volume, root, |_| {}).await
    }

    async fn read_with(
        volume: &Volume,
        root: &Root,
        mut take_lanes: impl FnMut(&mut Vec<KeptLane>),
    ) -> Result<Self, Damage> {
        let (mut kept, pool_records) = (Self::default(), root.pool_records.get());
        let mut link = root.kept().map_or_else(KeptLink::new_zeroed, |anchor| anchor.first);
        while link.exists() {
            kept.links.push(link);
            let is_in_pool = link.copies.iter().all(|copy| copy.ordinal() < pool_records);
            let decode = |record: &_| {
                layout::ensure(is_in_pool, Flaw::Stranger)?;
                kept.list.add_from(record, pool_records)
            };
            link =
                volume.read_duplicated(Self::locate(volume, link), Patience::Brief, decode).await?;
            take_lanes(&mut kept.list.lanes);
        }
        Ok(kept)
    }

    pub fn locate(volume: &Volume, link: KeptLink) -> Copies {
        let records = link.copies.map(|copy| volume.geometry.pool_record(copy.ordinal()));
        let checksum = link.checksum.get();
        (records, Expected { id: RecordId::KEPT, origin: volume.id, checksum }, Place::Kept)
    }
}

impl Store {
    /// Reads the list, and keeps its records from being handed out. It comes before any allocation.
    /// After each record, `take_lanes` may take those that have been read.
    pub async fn take_up_kept(
        &self,
        take_lanes: impl FnMut(&mut Vec<KeptLane>),
    ) -> Result<Kept, Damage> {
        let root = self.root.borrow().clone();
        let kept = Kept::read_with(&self.volume, &root, take_lanes).await?;
        if let Some(anchor) = root.kept() {
            self.volume.short_term_origin.set(anchor.origin.get());
            self.indexes.counter(Term::Short).set(anchor.index_records.get());
        }
        let own = kept.links.iter().flat_map(|link| link.copies).map(|copy| copy.extent(1));
        self.pool.map.borrow_mut().inherit(kept.list.extents.iter().cloned().chain(own));
        Ok(kept)
    }

    /// After this, a crash loses the messages. Frees the list's own records.
    pub async fn disown_kept(&self, links: &[KeptLink]) -> Result<(), Fault> {
        if self.root().kept().is_some() {
            self.change_root(|root| root.kept_anchor.zero()).await?;
        }
        for extent in links.iter().flat_map(|link| link.copies).map(|copy| copy.extent(1)) {
            self.pool.load_groups(extent.clone()).await;
            self.pool.retire(vec![extent]);
        }
        Ok(())
    }

    /// The last write of an IPL. Every short-term record must belong to one of the lanes.
    pub async fn keep(
        &self,
        mut lanes: impl Iterator<Item = KeptLane>,
        next_stamp: u64,
    ) -> Result<(), Fault> {
        let mut list =
            KeptList { lanes: Vec::new(), extents: self.pool.map.borrow().short_term_extents() };
        let (mut filing, mut first) = (Filing::new(self), KeptLink::new_zeroed());
        loop {
            // The last are stored first.
            let more = Vec::from_iter(lanes.by_ref().take(LANES_AT_HAND - list.lanes.len()));
            list.lanes.splice(..0, more.into_iter().rev());
            if list.is_empty() {
                break;
            }
            let mut frame = Frame::on_heap();
            list.move_into(&mut frame, first);
            first.checksum = layout::seal(&mut frame, RecordId::KEPT, self.volume.id).into();
            let frames = SharedFrames::from(vec![frame]);
            for copy in &mut first.copies {
                let ordinal = self.pool.allocate(Term::Short, 1).await?.start;
                *copy = FileAddress::new(Term::Short, ordinal);
                filing.write(ordinal, frames.clone()).await?;
            }
        }
        let (mut root, origin) = (self.root.borrow().clone(), self.volume.origin(Term::Short));
        root.kept_anchor = KeptAnchor {
            ipl_nonce: root.ipl_nonce,
            origin: origin.into(),
            index_records: self.indexes.records(Term::Short).into(),
            first,
        };
        root.next_stamp = next_stamp.into();
        self.publish_root(root, filing).await.map(drop)
    }
}
