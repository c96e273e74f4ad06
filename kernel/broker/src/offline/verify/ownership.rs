//! Every pool record that the directory gives to the root has exactly one owner, and no other has.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use core::ops::Range;

use highbar_store::layout::geometry::{Extent, Geometry};
use highbar_store::memory::RangeSet;
use highbar_store::{Bits, Store};

use super::{Check, Finding, Report, copies};

pub struct Claims {
    geometry: Geometry,
    pool_records: u64,
    log: Extent,
    /// What the queues have claimed, by group.
    groups: BTreeMap<usize, Box<Bits>>,
    count: u64,
    /// Runs that only the log points to. The root must not own them.
    logged: RangeSet,
    /// What the kept list names. The root must not own these either.
    pub kept: RangeSet,
}

impl Claims {
    pub fn new(store: &Store) -> Self {
        let (geometry, log) = (store.volume.geometry, store.root().log_extent());
        let pool_records = store.pool.records();
        Self {
            geometry,
            pool_records,
            log,
            groups: BTreeMap::new(),
            count: 0,
            logged: RangeSet::default(),
            kept: RangeSet::default(),
        }
    }

    pub fn of_queues(&self) -> u64 {
        self.count
    }

    /// An index entry's extent, which lies in one group.
    pub fn claim(&mut self, extent: Extent, queue: &str, report: &mut Report) {
        let (group, first_bit) = self.geometry.group_and_bit(extent.start);
        let records = extent.end - extent.start;
        let bits = self.groups.entry(group).or_insert_with(|| Box::new(Bits::NONE));
        let unclaimed = bits.assign(first_bit..first_bit + records, true);
        self.count += unclaimed;
        let trouble = if extent.end > self.pool_records {
            "reach past the end of the pool"
        } else if unclaimed < records || extent.start < self.log.end && self.log.start < extent.end
        {
            "have another owner too"
        } else {
            return;
        };
        let first = self.geometry.pool_record(extent.start);
        report.contradiction(format!("queue {queue}: {records} records from {first} {trouble}"));
    }

    /// Call it after the queues have made their claims.
    pub fn claim_for_log(&mut self, extent: Extent, queue: &str, report: &mut Report) {
        let is_claimed = |ordinal: u64| {
            let (group, bit) = self.geometry.group_and_bit(ordinal);
            self.log.contains(&ordinal)
                || self.logged.contains(ordinal)
                || self.groups.get(&group).is_some_and(|bits| bits.get(bit))
        };
        if extent.clone().any(is_claimed) {
            let first = self.geometry.pool_record(extent.start);
            report
                .contradiction(format!("queue {queue}: the run at {first} has another owner too"));
        }
        self.logged.insert(extent);
    }

    /// With the log's part of the group.
    fn take(&mut self, group: usize) -> Bits {
        let mut bits = self.groups.remove(&group).map_or(Bits::NONE, |bits| *bits);
        bits.assign(self.bits_in(group, &self.log), true);
        bits
    }

    /// The part of an extent that lies in a group.
    fn bits_in(&self, group: usize, extent: &Extent) -> Range<u64> {
        let whole = self.geometry.extent(group, 0..self.geometry.group_records);
        let bit = |ordinal: u64| ordinal.clamp(whole.start, whole.end) - whole.start;
        bit(extent.start)..bit(extent.end)
    }
}

impl Check<'_> {
    pub(super) async fn pool(&mut self) {
        let Claims { geometry, log, groups, kept, .. } = &self.claims;
        let mut groups: BTreeSet<usize> = groups.keys().copied().collect();
        groups.extend(self.store.pool.directory.ordinals());
        let others = kept.overlapping(&(0..u64::MAX)).chain([log.clone()]);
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
        let Claims { geometry, kept, .. } = &self.claims;
        let whole = geometry.extent(group, 0..geometry.group_records);
        for bits in kept.overlapping(&whole).map(|extent| self.claims.bits_in(group, &extent)) {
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
        let (claimed, geometry) = (self.claims.take(group), self.claims.geometry);
        let first = geometry.pool_record(geometry.extent(group, 0..1).start);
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
