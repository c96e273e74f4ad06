//! The one way in which committed work changes the queues, live, in replay or on a standby.
//!
//! What it makes of the queues depends on no clock, and it waits for nothing. It refuses only
//! records that we never write, which can come only from a disk.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_runtime::ecb::{Instant, WallTime};
use highbar_store::Qccrs;
use highbar_store::layout::definition::Definition;
use highbar_store::layout::page::Format;
use highbar_store::layout::{Flaw, LaneKey, ObjectId, ensure};
use highbar_store::memory::ChainReader;

use crate::catalog::thresholds::Occasion;
use crate::catalog::width::Width;
use crate::catalog::{Catalog, Life, QMGR_OBJECT, Queue};
use crate::lane::{Lane, RECENT_IDS_MAX};
use crate::{Entry, Qmgr};

pub const OUT_OF_SEQUENCE: Flaw = Flaw::Malformed("a message out of sequence");

impl Qmgr {
    /// The caller has made sure of the MQM entries that the puts need. `filed_pages` has the pages
    /// of each run that the records point to, or is empty in replay.
    pub(crate) fn apply(
        &self,
        mut records: ChainReader<'_>,
        filed_pages: Vec<Vec<Frame>>,
    ) -> Result<(), Flaw> {
        let mut filed_pages = filed_pages.into_iter();
        let catalog = &mut *self.0.catalog.borrow_mut();
        while records.remaining() > 0 {
            match Entry::decode(&mut records)? {
                Entry::Put { key, number, header, body } => {
                    let is_record = header.format == Format::TABLE && self.is_copy();
                    if is_record && catalog.table.lane == Some(key) {
                        let record = Vec::from_iter(body.clone().flatten().copied());
                        catalog.table.note_put(number, &record)?;
                    }
                    let append =
                        |lane: &mut _, width| self.append_to_lane(lane, width, &header, body);
                    self.apply_puts(catalog, key, number..number + 1, header.stamp.get(), append)?;
                    self.consider_arrival(catalog, key, Some(&header));
                }
                Entry::Filed { key, numbers, puts, runs } => {
                    runs.iter().for_each(|run| self.0.store.note_logged(run));
                    let runs = runs.into_iter().map(|run| (run, filed_pages.next()));
                    let count = numbers.end - numbers.start;
                    let append = |lane: &mut Lane, _| lane.append_filed(count, &puts, runs);
                    self.apply_puts(catalog, key, numbers, puts.last_stamp.get(), append)?;
                    self.consider_arrival(catalog, key, None);
                }
                Entry::Unswept { .. } => {}
                Entry::Remove { key, numbers, body_bytes } => {
                    catalog.table.note_removal(key, &numbers);
                    change_queue(catalog, key, |lane| lane.remove(numbers, body_bytes));
                }
                Entry::Backout { key, numbers, count } => {
                    change_queue(catalog, key, |lane| lane.raise_backout_counts(numbers, count));
                }
                Entry::Offered { key, end } => {
                    change_queue(catalog, key, |lane| lane.offers.logged_end = end);
                }
                Entry::Define { id, definition } => self.apply_define(catalog, id, definition),
                Entry::Clear { id, next_stamp } => {
                    // Salvage drops what has a lower stamp, so no later put may be given one.
                    self.0.commits.note_stamp(next_stamp);
                    clear(catalog, id);
                    self.0.delays.schedules.borrow_mut().visit_by(id, WallTime::PAST);
                }
                Entry::Delete { id } => {
                    ensure(id != QMGR_OBJECT, Flaw::Malformed("a deletion of the queue manager"))?;
                    delete(catalog, id);
                    self.0.delays.schedules.borrow_mut().remove(id);
                }
                Entry::Mark(mark) => {
                    self.0.shipping.apply_mark(&mark, records.remaining() == 0);
                    catalog.mark_changed(QMGR_OBJECT);
                }
            }
        }
        Ok(())
    }

    fn apply_puts(
        &self,
        catalog: &mut Catalog,
        key: LaneKey,
        numbers: Range<u64>,
        last_stamp: u64,
        append: impl FnOnce(&mut Lane, Width),
    ) -> Result<(), Flaw> {
        self.0.commits.note_stamp(last_stamp);
        let Some(queue) = catalog.queue_mut(key.queue) else { return Ok(()) };
        // Puts from replay or from a leader were never counted.
        let uncommitted = &mut queue.counts.uncommitted_puts;
        *uncommitted = uncommitted.saturating_sub(numbers.end - numbers.start);
        queue.getters.wake_in_rotation();
        let (width, has_room_for_ids) =
            (queue.width, self.0.load.get().recent_ids < RECENT_IDS_MAX);
        let appended = change_queue(catalog, key, |lane| {
            if numbers.start > lane.end() && self.is_resyncing() {
                lane.skip_to(numbers.start);
            }
            ensure(numbers.start == lane.end(), OUT_OF_SEQUENCE)?;
            append(lane, width);
            lane.review_ids(has_room_for_ids);
            Ok(())
        });
        if let Some(queue) = catalog.queue_mut(key.queue) {
            queue.wake_seekers(key.lane, numbers);
            if !self.is_copy() {
                self.review_depth(queue);
            }
        }
        appended.unwrap_or(Ok(()))
    }

    fn apply_define(&self, catalog: &mut Catalog, id: ObjectId, definition: Definition) {
        self.0.store.qccrs.expect(bytes_to_expect(catalog, id, &definition));
        let mut before = None;
        if catalog.object(id).is_some() {
            before = catalog.redefine(id, definition);
        } else if id.0 >= catalog.next_object || self.is_resyncing() {
            catalog.insert(id, definition);
        }
        let Some(object) = catalog.object(id) else { return };
        let (definition, settings) = (object.definition.clone(), object.settings.clone());
        self.0.triggers.note_defined(&settings);
        self.note_put_rules(&definition);
        if let Some(queue) = catalog.queue_mut(id) {
            queue.triggering.is_spent = false;
            if queue.width.redefine(&definition) {
                self.0.swb_sweeper.note_misplaced(id);
                if queue.width.uses_swbs() {
                    self.0.swb_sweeper.note_unpromised(self.0.commits.last_ticket());
                }
            }
        }
        if let Some(before) = before {
            if (before.trigger, before.get_enabled) != (settings.trigger, settings.get_enabled) {
                self.consider_trigger(catalog, id, Occasion::Review);
            }
            if before.get_enabled != settings.get_enabled {
                // An alias's getters wait on its target.
                self.0.ecbs.wake_all();
            }
        }
        catalog.queue_mut(id).into_iter().for_each(Queue::review_takers);
        catalog.mark_changed(id);
    }
}

/// What a definition may add to the QCCRs. A resync sends each again, whether or not it has changed.
pub(crate) fn bytes_to_expect(catalog: &Catalog, id: ObjectId, definition: &Definition) -> u64 {
    let is_known = catalog.object(id).is_some_and(|it| *it.definition.whole() == *definition);
    if is_known { 0 } else { Qccrs::bytes_for(definition) }
}

/// `None` if the queue is deleted, or its QCCR could not be read.
pub(crate) fn change_queue<T>(
    catalog: &mut Catalog,
    key: LaneKey,
    change: impl FnOnce(&mut Lane) -> T,
) -> Option<T> {
    catalog.queue(key.queue).filter(|queue| queue.life != Life::Deleted)?;
    if key.lane.is_persistent() {
        catalog.mark_changed(key.queue);
    }
    catalog.change_lane(key, change)
}

pub(crate) fn delete(catalog: &mut Catalog, id: ObjectId) {
    clear(catalog, id);
    catalog.unname(id);
}

fn clear(catalog: &mut Catalog, id: ObjectId) {
    for key in catalog.lane_keys(id) {
        catalog.change_lane(key, Lane::clear);
    }
    catalog.mark_changed(id);
    if let Some(queue) = catalog.queue_mut(id) {
        queue.end_rests_due_by(Instant::NEVER);
        queue.returns.clear();
        queue.tell_groups(|groups| groups.forget_all());
        queue.getters.wake_all();
    }
}
