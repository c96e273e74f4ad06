//! Every pool record that the directory gives to the root has exactly one owner, and no other has.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use highbar_store::layout::geometry::Extent;
use highbar_store::memory::RangeSet;
use highbar_store::{Bits, Kept};

use super::{Check, Finding, copies};

#[derive(Default)]
pub struct Claims {
    /// What the queues have claimed, by group.
    groups: BTreeMap<usize, Box<Bits>>,
    pub count: u64,
    /// Runs that only the log points to. The root must not own them.
    logged: RangeSet,
    /// What the kept list names. The root must not own these either.
    kept: RangeSet,
}

impl Check<'_> {
    /// An index entry's extent, which lies in one group.
    pub(super) fn claim(&mut self, extent: Extent, queue: &str) {
        let (geometry, log) = (self.store.volume.geometry, self.store.root().log_extent());
        let (group, first_bit) = geometry.group_and_bit(extent.start);
        let records = extent.end - extent.start;
        let bits = self.claims.groups.entry(group).or_insert_with(|| Box::new(Bits::NONE));
        let unclaimed = bits.assign(first_bit..first_bit + records, true);
        self.claims.count += unclaimed;
        let trouble = if extent.end > self.store.pool.records() {
            "reach past the end of the pool"
        } else if unclaimed < records || extent.start < log.end && log.start < extent.end {
            "have another owner too"
        } else {
            return;
        };
        let first = geometry.pool_record(extent.start);
        let text = format!("queue {queue}: {records} records from {first} {trouble}");
        self.report.contradiction(text);
    }

    /// Call it after the queues have made their claims.
    pub(super) fn claim_for_log(&mut self, extent: Extent, queue: &str) {
        let (geometry, log) = (self.store.volume.geometry, self.store.root().log_extent());
        let is_claimed = |ordinal: u64| {
            let (group, bit) = geometry.group_and_bit(ordinal);
            log.contains(&ordinal)
                || self.claims.logged.contains(ordinal)
                || self.claims.groups.get(&group).is_some_and(|bits| bits.get(bit))
        };
        if extent.clone().any(is_claimed) {
            let first = geometry.pool_record(extent.start);
            let text = format!("queue {queue}: the run at {first} has another owner too");
            self.report.contradiction(text);
        }
        self.claims.logged.insert(extent);
    }

    /// The nonpersistent lanes that a clean stop has kept.
    pub(super) async fn kept(&mut self) {
        let store = self.store;
        let Kept { list, links } = match store.take_up_kept(|_| {}).await {
            Ok(kept) => kept,
            Err(damage) => return self.report.add(Finding::Lost(damage)),
        };
        for link in links {
            copies::check_pair(&store.volume, Kept::locate(&store.volume, link), self.report).await;
            for copy in link.copies {
                self.claim(copy.extent(1), "(the kept list)");
                self.claims.kept.insert(copy.extent(1));
            }
        }
        list.extents.into_iter().for_each(|extent| self.claims.kept.insert(extent));
        for lane in list.lanes {
            let name = self.objects.get(&lane.queue).map_or("(deleted)", |object| &object.name);
            let found = self.filed_lane(lane.key(), name.into(), &lane.anchor).await;
            if let Some(object) = self.objects.get_mut(&lane.queue) {
                object.lanes.insert(lane.anchor.lane(), found);
            }
        }
    }

    pub(super) async fn pool(&mut self) {
        let (geometry, log) = (self.store.volume.geometry, self.store.root().log_extent());
        let mut groups: BTreeSet<usize> = self.claims.groups.keys().copied().collect();
        groups.extend(self.store.pool.directory.ordinals());
        let others = self.claims.kept.overlapping(&(0..u64::MAX)).chain([log]);
        groups.extend(others.flat_map(|extent| geometry.by_group(extent)).map(|(group, _)| group));
        for group in groups {
            if let Some(mut owned) = self.owned_in(group).await {
                self.add_kept(group, &mut owned);
                self.compare_group(group, &owned);
            }
        }
        let (recorded, counted) = (self.store.root().index_records.get(), self.index_records);
        if self.saw_every_owner && recorded != counted {
            self.report.contradiction(format!(
                "the root counts {recorded} index records, and the queues have {counted}"
            ));
        }
    }

    async fn owned_in(&mut self, group: usize) -> Option<Bits> {
        let directory = &self.store.pool.directory;
        if !directory.slot(group).exists() {
            return Some(Bits::NONE);
        }
        copies::check_pair(&self.store.volume, directory.locate(group), self.report).await;
        let owned = directory.read(group, |record| Ok(Bits::decode(record))).await;
        let owned = owned.map_err(|damage| self.report.add(Finding::Lost(damage))).ok()?;
        let (recorded, counted) = (directory.slot(group).owned_records.get(), owned.count());
        self.report.pool_records += counted;
        if u64::from(recorded) != counted {
            self.report.contradiction(format!(
                "pool directory page {group} has {counted} records in use, and its slot table \
                 counts {recorded}"
            ));
        }
        Some(owned)
    }

    fn add_kept(&mut self, group: usize, taken: &mut Bits) {
        let (geometry, kept) = (self.store.volume.geometry, &self.claims.kept);
        let whole = geometry.extent(group, 0..geometry.group_records);
        for bits in kept.overlapping(&whole).map(|extent| bits_in(&whole, &extent)) {
            let (records, first) = (bits.end - bits.start, whole.start + bits.start);
            self.report.pool_records += records;
            if taken.assign(bits, true) < records {
                let first = geometry.pool_record(first);
                self.report.contradiction(format!(
                    "{records} records from {first} are on the kept list, and the root owns some"
                ));
            }
        }
    }

    fn compare_group(&mut self, group: usize, owned: &Bits) {
        let geometry = self.store.volume.geometry;
        let whole = geometry.extent(group, 0..geometry.group_records);
        let mut claimed = self.claims.groups.remove(&group).map_or(Bits::NONE, |bits| *bits);
        claimed.assign(bits_in(&whole, &self.store.root().log_extent()), true);
        let first = geometry.pool_record(whole.start);
        let mut report_excess = |these: &Bits, over: &Bits, trouble: &str| {
            let stretches = these.stretches(0..geometry.group_records, true);
            for bits in stretches.flat_map(|stretch| over.stretches(stretch, false)) {
                let (records, from) = (bits.end - bits.start, first + bits.start);
                self.report.contradiction(format!("{records} records from {from} {trouble}"));
            }
        };
        report_excess(&claimed, owned, "are in use, and the pool directory has them as free");
        if self.saw_every_owner {
            report_excess(owned, &claimed, "are taken in the pool directory, and have no owner");
        }
    }
}

/// The part of an extent that lies in a group.
fn bits_in(group: &Extent, extent: &Extent) -> Range<u64> {
    let bit = |ordinal: u64| ordinal.clamp(group.start, group.end) - group.start;
    bit(extent.start)..bit(extent.end)
}
