//! The damaged volume, and as much of its control records as is left.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::{FRAMES_PER_REQUEST_MAX, Frame, LOG_FILE_FIRST_RECORD, Platform};
use highbar_runtime::ecb::Ecbs;
use highbar_store::ctka::Ctka;
use highbar_store::layout::fixed::Root;
use highbar_store::layout::geometry::{FIXED_QCCRS_MAX, FixedType, Geometry};
use highbar_store::layout::{self, RecordId};
use highbar_store::{Bits, FixedFile, OpenError, StoredQccrs, Volume, heap_frames};

use super::knowledge::Knowledge;
use crate::offline::{ToolError, block_on};

const STALE_DEFINITIONS: &str = "definitions may be older than the latest, and deleted queues may \
                                 be back";
const EVERY_ID: Range<u64> = 0..u64::MAX;
const USUAL_QCCRS_OF_FORMAT_1: u32 = 4096;

pub struct Source {
    pub volume: Rc<Volume>,
    pub ctka: Ctka,
    pub records: u64,
    /// Those of the log's own file, if it has one and that can be opened.
    pub log_file_records: Range<u64>,
    pub root: Option<Box<Root>>,
    directory: Option<FixedFile>,
}

impl Source {
    pub fn open(
        platform: Rc<dyn Platform>,
        records: u64,
        known: &mut Knowledge,
    ) -> Result<Self, ToolError> {
        let ecbs = Ecbs::new(platform);
        let (volume, ctka) = match block_on(&ecbs, highbar_store::read_ctka_quietly(&ecbs)) {
            Ok(found) => found,
            Err(newer @ OpenError::Newer(_)) => return Err(ToolError::new(newer)),
            Err(_) => {
                known.note("CTKA is lost: the new volume has default settings".into());
                identify(&ecbs, records)?
            }
        };
        let (log_file_records, root, directory) = Default::default();
        let volume = Rc::new(volume);
        let mut source = Self { volume, ctka, records, log_file_records, root, directory };
        block_on(&ecbs, source.follow_root(known));
        block_on(&ecbs, source.find_log_file(known));
        Ok(source)
    }

    async fn follow_root(&mut self, known: &mut Knowledge) {
        let root = match highbar_store::read_root(&self.volume).await {
            Ok((root, _)) => self.root.insert(root),
            Err(damage) => return do_without_qccrs(EVERY_ID, &damage, known),
        };
        if root.kept().is_some() {
            known.note("the nonpersistent messages that the last stop kept are left out".into());
        }
        let geometry = self.volume.geometry;
        self.records = self.records.min(geometry.volume_records(root.pool_records.get()));
        self.directory =
            FixedFile::load(self.volume.clone(), root, FixedType::Directory).await.ok();
        let stored = match StoredQccrs::read(&self.volume, root).await {
            Ok(stored) => stored,
            Err(damage) => return do_without_qccrs(EVERY_ID, &damage, known),
        };
        known.catalog_end = root.next_object.get();
        let ends = stored.leaves.iter().skip(1).map(|next| next.contents.first.0).chain([u64::MAX]);
        for (leaf, end) in stored.leaves.iter().zip(ends) {
            // The ID in a lost slot of format 1 is not known, and its entry starts at 0.
            let ids =
                Some(leaf.contents.first.0..end).filter(|ids| ids.start > 0 && !ids.is_empty());
            match &leaf.contents.qccrs {
                Ok(qccrs) => qccrs.iter().for_each(|it| known.learn_qccr(it, geometry, true)),
                Err(damage) => do_without_qccrs(ids.unwrap_or(EVERY_ID), damage, known),
            }
        }
    }

    async fn find_log_file(&mut self, known: &mut Knowledge) {
        let (volume, ctka) = (&*self.volume, &self.ctka);
        let noted_id = ctka.log_file.as_ref().map_or(0, |file| file.id);
        let id = self.root.as_ref().map_or(noted_id, |root| root.log_file_id.get());
        if id == 0 {
            return;
        }
        let found = match &self.root {
            Some(root) => highbar_store::attach_log_file(volume, ctka, root).await,
            None => Ok(None),
        };
        let attached = match &found {
            Ok(Some(file)) => {
                volume.ecbs.platform().log_files().and_then(|it| it.attach(&file.path()).ok())
            }
            _ => highbar_store::attach_any_log_file(volume, ctka, id),
        };
        let records = attached.unwrap_or(0);
        self.log_file_records = LOG_FILE_FIRST_RECORD..LOG_FILE_FIRST_RECORD + records;
        let cause = match found {
            Err(OpenError::LogFile(causes)) => causes,
            _ if attached.is_none() => "cannot be opened".into(),
            _ => return,
        };
        known.note(format!(
            "the log's own file {cause}. Puts since the last checkpoint may be missing, \
             uncounted, and messages that were got since then may be back"
        ));
    }

    /// Which records of a group the root owns, if that can be known.
    pub fn owned_in(&self, group: usize) -> Option<Bits> {
        let directory = self.directory.as_ref()?;
        if !directory.slot(group).exists() {
            return Some(Bits::NONE);
        }
        block_on(&self.volume.ecbs, directory.read(group, |record| Ok(Bits::decode(record)))).ok()
    }

    /// Whether the ring's record for `position` is neither whole nor blank.
    pub fn is_bad_block(&self, position: u64) -> bool {
        let root = self.root.as_ref();
        let place = root.and_then(|root| root.locate_block(self.volume.geometry, position));
        let is_there =
            |record: &u64| *record < self.records || self.log_file_records.contains(record);
        place.map(|(record, _)| record).filter(is_there).is_some_and(|record| {
            self.read(record..record + 1).next().is_none_or(|(_, frame)| {
                layout::check_whole(&frame).is_err() && frame.iter().any(|byte| *byte != 0)
            })
        })
    }

    /// Those of `records` that the device can read.
    pub fn read(&self, records: Range<u64>) -> impl Iterator<Item = (u64, Frame)> {
        read(&self.volume, records)
    }
}

fn do_without_qccrs(ids: Range<u64>, damage: &highbar_store::Damage, known: &mut Knowledge) {
    known.note(format!("{damage}; {STALE_DEFINITIONS}"));
    known.lost_ids.insert(ids);
}

fn read(volume: &Volume, records: Range<u64>) -> impl Iterator<Item = (u64, Frame)> {
    let end = records.end;
    let read_one = |record| Some((record, block_on(&volume.ecbs, volume.read_one(record)).ok()?));
    records.step_by(FRAMES_PER_REQUEST_MAX).flat_map(move |first| {
        let records = first..end.min(first + FRAMES_PER_REQUEST_MAX as u64);
        let frames = heap_frames((records.end - first) as usize);
        match block_on(&volume.ecbs, volume.read(first, frames)) {
            Ok(frames) => records.zip(frames).collect::<Vec<_>>(),
            // One bad sector fails a whole request.
            Err(_) => records.filter_map(read_one).collect(),
        }
    })
}

/// Without CTKA: the first whole record that must have the volume's ID gives it, and the place of
/// the first directory page gives the geometry.
fn identify(ecbs: &Ecbs, records: u64) -> Result<(Volume, Ctka), ToolError> {
    const WITNESSES: [RecordId; 6] = [
        RecordId::ROOT,
        RecordId::SLOT_TABLE,
        RecordId::QCCR,
        RecordId::QCCR_TABLE,
        RecordId::DIRECTORY,
        RecordId::LOG,
    ];
    let unknown = Volume::new(ecbs.clone(), 0, 0);
    let (mut id, mut ctka) = (None, Ctka::new(&[]).map_err(ToolError::new)?);
    for (record, frame) in read(&unknown, 0..records) {
        let Ok(header) = layout::check_whole(&frame) else { continue };
        if WITNESSES.contains(&header.id) {
            id.get_or_insert(header.origin.get());
        }
        if header.version == 1 {
            ctka.fixed_qccrs = USUAL_QCCRS_OF_FORMAT_1;
        }
        if header.id == RecordId::DIRECTORY {
            let fits = |qccrs: &u32| {
                let place =
                    |slot| Geometry::full_size(*qccrs).fixed_record(FixedType::Directory, 0, slot);
                (place(0)..=place(1) + 1).contains(&record)
            };
            ctka.fixed_qccrs = (0..=FIXED_QCCRS_MAX).find(fits).unwrap_or(ctka.fixed_qccrs);
        }
        if [RecordId::DIRECTORY, RecordId::LOG].contains(&header.id) {
            break;
        }
    }
    let id = id.ok_or_else(|| ToolError::new("it has no whole record of a Highbar volume"))?;
    Ok((Volume::new(ecbs.clone(), id, ctka.fixed_qccrs).quiet(), ctka))
}
