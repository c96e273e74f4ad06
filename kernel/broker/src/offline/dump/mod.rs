//! `highbar dump`: a map of the volume, or the fields of one record.

mod fields;

use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_hal::{Frame, LOG_FILE_FIRST_RECORD, Platform};
use highbar_runtime::ecb::Ecbs;
use highbar_store::layout::fixed::Root;
use highbar_store::layout::geometry::{CTKA_RECORDS, FixedType, Geometry, ROOT_RECORDS};
use highbar_store::layout::log_file::STAMP_RECORDS;
use highbar_store::layout::qccr::{LaneAnchor, Qccr};
use highbar_store::{FixedFile, Kept, Volume};

pub use fields::{Secret, describe_record, secret_in};

use super::{ToolError, block_on};

/// A record's fields as lines, and its bytes. It needs no other record to be whole.
pub fn dump_record(
    platform: Rc<dyn Platform>,
    record: u64,
) -> Result<(Vec<String>, Frame), ToolError> {
    let ecbs = Ecbs::new(platform);
    block_on(&ecbs, async {
        let opened = highbar_store::read_ctka_quietly(&ecbs).await;
        let geometry = opened.as_ref().ok().map(|(volume, _)| volume.geometry);
        if let Some(in_file) = record.checked_sub(LOG_FILE_FIRST_RECORD) {
            let (volume, ctka) = opened.map_err(ToolError::new)?;
            let (root, _) = highbar_store::read_root(&volume).await.map_err(ToolError::new)?;
            let records =
                highbar_store::attach_any_log_file(&volume, &ctka, root.log_file_id.get());
            if records.is_none_or(|records| in_file >= records) {
                return Err(ToolError(format!("there is no record {record}: no log file has it")));
            }
        }
        let read = Volume::new(ecbs.clone(), 0, 0).read_one(record).await;
        let frame = read.map_err(|flaw| ToolError(format!("record {record}: {flaw}")))?;
        Ok((describe_record(&frame, geometry), frame))
    })
}

/// Where the live control records are, and where each lane's index starts.
pub fn dump_map(platform: Rc<dyn Platform>) -> Result<Vec<String>, ToolError> {
    let ecbs = Ecbs::new(platform);
    block_on(&ecbs, async {
        let (volume, ctka) =
            highbar_store::read_ctka_quietly(&ecbs).await.map_err(ToolError::new)?;
        let (volume, mut map) = (Rc::new(volume), Map::default());
        map.add(CTKA_RECORDS, format!("CTKA of {}, volume ID {:016x}", ctka.qmname, volume.id));
        match highbar_store::read_root(&volume).await {
            Ok((root, _)) => {
                map.add_all_under(&volume, &root).await;
                let stamps = [0, STAMP_RECORDS - 1].map(|record| LOG_FILE_FIRST_RECORD + record);
                match highbar_store::attach_log_file(&volume, &ctka, &root).await {
                    Ok(Some(file)) => map.add(stamps, format!("stamps of {:?}", file.path())),
                    Ok(None) => {}
                    Err(error) => map.add(stamps, error.to_string()),
                }
            }
            Err(damage) => map.add(ROOT_RECORDS, damage.to_string()),
        }
        Ok(map.0)
    })
}

#[derive(Default)]
struct Map(Vec<String>);

impl Map {
    fn add(&mut self, [first, last]: [u64; 2], text: String) {
        self.0.push(format!("{:>17}  {text}", format!("{first}-{last}")));
    }

    async fn add_all_under(&mut self, volume: &Rc<Volume>, root: &Root) {
        let geometry = volume.geometry;
        self.add(ROOT_RECORDS, format!("root, generation {}", root.generation));
        for (kind, name) in [(FixedType::Qccr, "QCCR"), (FixedType::Directory, "pool directory")] {
            for (table, (records, ..)) in FixedFile::locate_tables(volume, root, kind) {
                self.add(records, format!("{name} slot table {table}"));
            }
            match FixedFile::load(volume.clone(), root, kind).await {
                Ok(file) => self.add_fixed_file(&file, kind, geometry).await,
                Err(damage) => self.add([damage.record, damage.record + 1], damage.to_string()),
            }
        }
        self.add_kept(volume, root).await;
        let cut = root.cut.position.get();
        let places = [0, root.log_records.get().saturating_sub(1), cut]
            .map(|position| root.locate_block(geometry, position));
        if let [Some((first, _)), Some((last, _)), Some((record, _))] = places {
            let text = format!("log; restart begins with block {cut}, in record {record}");
            self.add([first, last], text);
        }
        if let Some(last) = root.pool_records.get().checked_sub(1) {
            let records = [0, last].map(|ordinal| geometry.pool_record(ordinal));
            let text = if root.log_file_id == 0 { "pool, the log included" } else { "pool" };
            self.add(records, text.into());
        }
    }

    async fn add_kept(&mut self, volume: &Volume, root: &Root) {
        match Kept::read(volume, root).await {
            Ok(Kept { list, links }) => {
                links
                    .iter()
                    .for_each(|it| self.add(Kept::locate(volume, *it).0, "kept list".into()));
                for lane in list.lanes {
                    let owner = format!("object {}, nonpersistent, ", lane.queue.0);
                    self.add_lane(&owner, &lane.anchor, volume.geometry);
                }
            }
            Err(damage) => self.add([damage.record; 2], damage.to_string()),
        }
    }

    fn add_lane(&mut self, owner: &str, anchor: &LaneAnchor, geometry: Geometry) {
        let Some(index) = anchor.index() else { return };
        let (priority, depth) = (anchor.lane().priority(), anchor.depth);
        let top = fields::target(&index, Some(geometry));
        self.0.push(format!("{:21}{owner}priority {priority}, depth {depth}: {top}", ""));
    }

    async fn add_fixed_file(&mut self, file: &FixedFile, kind: FixedType, geometry: Geometry) {
        for ordinal in file.ordinals() {
            let records = file.locate(ordinal).0;
            if kind == FixedType::Directory {
                let owned = file.slot(ordinal).owned_records;
                self.add(records, format!("pool directory page {ordinal}, {owned} records in use"));
                continue;
            }
            match file.read(ordinal, Qccr::decode).await {
                Ok(Qccr { object, definition, lanes, .. }) => {
                    let (kind, name, id) = (definition.kind, definition.name, object.0);
                    self.add(records, format!("QCCR {ordinal}: object {id}, {kind:?} {name:?}"));
                    lanes.iter().for_each(|anchor| self.add_lane("", anchor, geometry));
                }
                Err(damage) => self.add(records, damage.to_string()),
            }
        }
    }
}
