//! Volumes in miniature, and a measure of how large a volume they stand for.

use highbar_hal::{Disk, Proportions};
use highbar_kernel::layout::fixed::{LiveSlot, Root, SlotTable};
use highbar_kernel::layout::geometry::{
    CTKA_RECORDS, FULL_SIZE, FixedType, Geometry, ROOT_RECORDS,
};
use highbar_kernel::layout::keypoint::Keypoint;
use highbar_kernel::layout::packed_qccr::{PackedQccr, Unpacker};
use highbar_kernel::layout::qccr_table::QccrTable;
use highbar_kernel::layout::{self, Record, RecordId};
use highbar_sim::{Medium, Random, Simulator};

const DEEP_LEVELS_MIN: u8 = 3;
const MANY_PAGES_MIN: usize = 8;

/// One seed in three has a miniature volume.
pub fn proportions(seed: u64) -> Option<Proportions> {
    let mut random = Random::new(!seed);
    (seed % 3 == 2).then(|| Proportions {
        node_entries: random.pick(&[3, 3, 3, 4, 6]),
        // No run leaves its group, so small groups also make many runs.
        group_records: random.pick(&[4, 4, 6, 7, 16, 63]),
        // Fewer than an index has levels would never get as far as a run.
        pruned_nodes: random.pick(&[16, 16, FULL_SIZE.pruned_nodes]),
        cached_pages: random.pick(&[0, 0, 4, FULL_SIZE.cached_pages]),
        id_page_keys: random.pick(&[2, 3, 8, 40]),
        awake_lanes: random.pick(&[2, 4, 8, 16, FULL_SIZE.awake_lanes]),
        sorted_pages: random.pick(&[1, 1, 4]),
        set_aside_messages: random.pick(&[1, 1, 3, 8]),
        idle_ms: random.pick(&[100, 100, 1000]),
        idle_checkpoints: 0,
        spare_records: random.pick(&[0, 0, 16]),
        // With so little room in the fixed file, QCCRs go on into the pool.
        fixed_qccrs: random.pick(&[0, 1, 2, FULL_SIZE.fixed_qccrs]),
    })
}

pub fn geometry(simulator: &Simulator, qccrs: u32) -> Geometry {
    Geometry { qccrs, group_records: simulator.proportions().unwrap_or(FULL_SIZE).group_records }
}

/// The queues that have an index of three levels or more, if the queues between them also have
/// records under eight pages of the pool directory. It is as of the last checkpoint, and reads the
/// medium itself, so that the run is not disturbed.
pub fn deep_queues(simulator: &Simulator) -> Vec<String> {
    find_deep_queues(simulator, &simulator.medium()).unwrap_or_default()
}

/// `None` where damage is in the way.
fn find_deep_queues(simulator: &Simulator, medium: &Medium) -> Option<Vec<String>> {
    // A misdirected write leaves a whole record of another kind, whose numbers may be of any size.
    let keypoint = Keypoint::check(medium.get(CTKA_RECORDS[0])?, RecordId::CTKA).ok()?;
    let (origin, geometry) =
        (keypoint.header.origin.get(), geometry(simulator, keypoint.qccrs.get()));
    let root = Root::check(medium.get(ROOT_RECORDS[0])?, origin).ok()?;
    let whole = |record, id| -> Option<&Record> {
        medium.get(record).map(|it| &**it).filter(|it| layout::check(it, id, origin).is_ok())
    };
    let slots = |kind| -> Vec<(usize, LiveSlot)> {
        let live = root.tables(kind)[0];
        let table = whole(geometry.table_record(kind, 0, live.live()), RecordId::SLOT_TABLE)
            .filter(|_| live.exists());
        let slots = table.into_iter().flat_map(|it| layout::view::<SlotTable>(it).slots);
        slots.enumerate().filter(|(_, slot)| slot.exists()).collect()
    };
    let pages = slots(FixedType::Directory).iter().filter(|it| it.1.owned_records > 0).count();
    if pages < geometry.by_group(root.log_extent()).take(pages).count() + MANY_PAGES_MIN {
        return None;
    }
    let (mut links, mut qccrs) = (vec![root.qccr_top], Vec::new());
    while let Some(link) = links.pop() {
        let is_linked = |record: &&Record| layout::header(record).checksum == link.checksum;
        let read = |id| whole(link.records()[0], id).filter(is_linked);
        if let Some(table) = read(RecordId::QCCR_TABLE) {
            links.extend(QccrTable::decode(table).ok()?.1.iter().map(|entry| entry.link));
        } else if let Some(record) = read(RecordId::QCCR) {
            qccrs.extend(Unpacker::default().decode(record).ok()?);
        }
    }
    let is_deep = |qccr: &PackedQccr| {
        let lanes = qccr.lanes.anchors().filter(|lane| lane.depth > 0);
        lanes.filter_map(|lane| lane.index()).any(|index| index.level >= DEEP_LEVELS_MIN)
    };
    Some(qccrs.into_iter().filter(is_deep).map(|qccr| qccr.definition.name.to_string()).collect())
}
