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
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::{FixedFile, Kept, StoredQccrs, Volume};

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

    /// For two records that need not be neighbours.
    fn add_copies(&mut self, [prime, duplicate]: [u64; 2], text: String) {
        self.0.push(format!("{:>17}  {text}", format!("{prime},{duplicate}")));
    }

    async fn add_all_under(&mut self, volume: &Rc<Volume>, root: &Root) {
        let geometry = volume.geometry;
        self.add(ROOT_RECORDS, format!("root, generation {}", root.generation));
        match StoredQccrs::read(volume, root).await {
            Ok(stored) => self.add_qccrs(stored, geometry),
            Err(damage) => self.add([damage.record; 2], damage.to_string()),
        }
        self.add_directory(volume, root).await;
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

    fn add_qccrs(&mut self, StoredQccrs { tables, leaves }: StoredQccrs, geometry: Geometry) {
        tables.iter().for_each(|table| self.add_copies(table.copies.0, "table of QCCRs".into()));
        for leaf in leaves {
            let records = leaf.copies.0;
            let qccrs = leaf.contents.qccrs.map_err(|it| self.add_copies(records, it.to_string()));
            for qccr in qccrs.unwrap_or_default() {
                let (kind, name, id) = (qccr.definition.kind, &qccr.definition.name, qccr.object.0);
                self.add_copies(records, format!("QCCR of object {id}, {kind:?} {name:?}"));
                qccr.lanes.anchors().for_each(|anchor| self.add_lane("", &anchor, geometry));
            }
        }
    }

    async fn add_directory(&mut self, volume: &Rc<Volume>, root: &Root) {
        for (table, (records, ..)) in FixedFile::locate_tables(volume, root, FixedType::Directory) {
            self.add(records, format!("pool directory slot table {table}"));
        }
        let file = match FixedFile::load(volume.clone(), root, FixedType::Directory).await {
            Ok(file) => file,
            Err(damage) => return self.add([damage.record, damage.record + 1], damage.to_string()),
        };
        for ordinal in file.ordinals() {
            let (records, owned) = (file.locate(ordinal).0, file.slot(ordinal).owned_records);
            self.add(records, format!("pool directory page {ordinal}, {owned} records in use"));
        }
    }
}
