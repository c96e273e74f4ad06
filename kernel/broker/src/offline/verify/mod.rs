//! `highbar verify`: every record that an IPL or a get could need, checked against its pointer.
//!
//! It holds a bit for each pool record, a few numbers for each lane, and one log batch.

mod copies;
mod ids;
mod log;
mod ownership;
mod report;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_hal::{Arena, Frame, Platform, Region};
use highbar_runtime::ecb::Ecbs;
use highbar_store::layout::definition::Kind;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::packed_qccr::PackedQccr;
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::{LaneId, LaneKey, ObjectId};
use highbar_store::memory::Mqm;
use highbar_store::walk::{Assembly, Found, IndexWalk, live_pieces};
use highbar_store::{Damage, OpenError, Store, StoredQccrs, Tree};

use ownership::Claims;
pub use report::{Finding, QueueSummary, Remnant, Report};

use super::{Progress, Watcher, block_on};

/// Checks a volume that nothing else is using. `Err` means that it is not one that can be checked.
pub fn verify(platform: Rc<dyn Platform>, watcher: Watcher<'_>) -> Result<Report, OpenError> {
    let (ecbs, mut report) = (Ecbs::new(platform), Report::default());
    match block_on(&ecbs, check_volume(&ecbs, &mut report, watcher)) {
        Err(OpenError::Damage(damage)) => report.add(Finding::Lost(damage)),
        other => other?,
    }
    Ok(report)
}

async fn check_volume(
    ecbs: &Ecbs,
    report: &mut Report,
    watcher: Watcher<'_>,
) -> Result<(), OpenError> {
    let (volume, ctka) = highbar_store::read_ctka_quietly(ecbs).await?;
    copies::check_anchors(&volume, report).await;
    // Each node is read once, so the index cache gets no memory.
    let mqm = Rc::new(Mqm::new(Arena::new(Region::on_heap(0))));
    let store = &Store::open(volume, &ctka, mqm).await?;
    copies::check_slot_tables(store, report).await;

    let mut check = Check {
        store,
        report,
        watcher,
        claims: Claims::default(),
        objects: BTreeMap::new(),
        index_records: 0,
        saw_every_owner: true,
    };
    check.qccrs().await?;
    check.kept().await;
    check.log().await;
    check.pool().await;
    check.summarise();
    Ok(())
}

struct Check<'a> {
    store: &'a Store,
    report: &'a mut Report,
    watcher: Watcher<'a>,
    claims: Claims,
    /// Those that are not deleted.
    objects: BTreeMap<ObjectId, Object>,
    index_records: u64,
    /// False once a QCCR or a node is lost: what it owned then has no owner, and is no leak.
    saw_every_owner: bool,
}

struct Object {
    kind: Kind,
    name: String,
    lanes: BTreeMap<LaneId, LaneCounts>,
}

#[derive(Clone, Copy, Default)]
struct LaneCounts {
    floor: u64,
    end: u64,
    depth: u64,
    damaged_messages: u64,
}

/// What a lane's index really holds.
#[derive(Default)]
struct Tally {
    whole_messages: u64,
    body_bytes: u64,
    pool_records: u64,
    stray_pieces: u64,
    /// Messages that expire sooner than an entry above them shows.
    hidden_expiries: u64,
    /// The entries from the top to the one in hand.
    path: Vec<IndexEntry>,
    damaged: bool,
    assembly: Assembly,
}

impl Tally {
    fn add_run(
        &mut self,
        run: &IndexEntry,
        pages: &[Frame],
        damages: Vec<Damage>,
        floor: u64,
        report: &mut Report,
    ) {
        self.damaged |= !damages.is_empty();
        damages.into_iter().for_each(|damage| report.add(Finding::Lost(damage)));
        let shown = self.path.iter().map(IndexEntry::earliest_expiry).max().unwrap_or_default();
        for (at, bytes) in live_pieces(run, pages, floor) {
            let header = self.assembly.add(at, bytes);
            let is_hidden = at.offset == 0 && header.is_some_and(|it| it.expiry() < shown);
            self.hidden_expiries += u64::from(is_hidden);
            match header {
                Some(header) if self.assembly.is_between_messages() => {
                    self.whole_messages += 1;
                    self.body_bytes += u64::from(header.body_bytes.get());
                }
                Some(_) => {}
                None => self.stray_pieces += 1,
            }
        }
    }
}

impl Check<'_> {
    async fn qccrs(&mut self) -> Result<(), Damage> {
        let (volume, root) = (&self.store.volume, self.store.root().clone());
        let stored = StoredQccrs::read(volume, &root).await?;
        for copies in stored.copies() {
            copies::check_pair(volume, copies.clone(), self.report).await;
            for ordinal in copies.0.into_iter().filter_map(|it| volume.geometry.pool_ordinal(it)) {
                self.claim(ordinal..ordinal + 1, "(the QCCRs)");
            }
        }
        for leaf in stored.leaves {
            let qccrs = leaf.contents.qccrs.unwrap_or_else(|damage| {
                self.saw_every_owner = false;
                self.report.add(Finding::Lost(damage));
                Vec::new()
            });
            for qccr in qccrs {
                self.object(qccr).await;
            }
        }
        Ok(())
    }

    async fn object(&mut self, qccr: PackedQccr) {
        let (object, kind, name) = (qccr.object, qccr.definition.kind, &qccr.definition.name);
        if object.0 >= self.store.root().next_object.get() {
            let text = format!("a QCCR belongs to object {}, which was never defined", object.0);
            self.report.contradiction(text);
        }
        let mut found = Object { kind, name: String::from(&**name), lanes: BTreeMap::new() };
        for anchor in qccr.lanes.anchors() {
            let key = LaneKey { queue: object, lane: anchor.lane() };
            found.lanes.insert(key.lane, self.filed_lane(key, name.clone(), &anchor).await);
        }
        if !qccr.is_deleted() {
            self.objects.insert(object, found);
        }
    }

    async fn filed_lane(
        &mut self,
        key: LaneKey,
        queue_name: Rc<str>,
        anchor: &LaneAnchor,
    ) -> LaneCounts {
        let tree = Tree { key, queue_name };
        let tally = self.tally(&tree, anchor).await;
        self.compare(&tree, anchor, &tally);
        let (floor, end, depth) = (anchor.floor.get(), anchor.end.get(), anchor.depth.get());
        let damaged_messages = depth.saturating_sub(tally.whole_messages);
        LaneCounts { floor, end, depth, damaged_messages }
    }

    async fn tally(&mut self, tree: &Tree, anchor: &LaneAnchor) -> Tally {
        let (store, top, mut tally) = (self.store, anchor.index(), Tally::default());
        let walk = IndexWalk::new(&store.indexes, tree, top.as_slice(), IndexWalk::EVERY_NUMBER);
        let mut walk = walk.with_pages();
        while let Some((entry, found)) = walk.next().await {
            for extent in entry.extents() {
                tally.pool_records += extent.end - extent.start;
                self.claim(extent, &tree.queue_name);
            }
            tally.path.retain(|above| above.level > entry.level);
            tally.path.push(entry);
            match found {
                Found::Node => {
                    self.index_records += 2 * u64::from(tree.key.lane.is_persistent());
                    let copies = store.indexes.locate(tree, &entry);
                    copies::check_pair(&store.volume, copies, self.report).await;
                }
                Found::LostNode(damage) => {
                    (tally.damaged, self.saw_every_owner) = (true, false);
                    self.report.add(Finding::Lost(damage));
                }
                Found::Run { pages, damages } => {
                    tally.add_run(&entry, &pages, damages, anchor.floor.get(), self.report);
                }
            }
            let total = store.pool.busy_records().saturating_sub(store.log_pool_records());
            (self.watcher)(Progress { stage: "queues", done: self.claims.count, total });
        }
        if let Some(top) = top {
            self.ids(tree, top.ids(), &mut tally).await;
        }
        tally
    }

    fn compare(&mut self, tree: &Tree, anchor: &LaneAnchor, tally: &Tally) {
        // A get that was under way at a CLEAR may take its bytes off a second time.
        let body_bytes = match anchor.floor.get() {
            0 => tally.body_bytes,
            _ => tally.body_bytes.min(anchor.body_bytes.get()),
        };
        for (what, recorded, counted) in [
            ("messages", anchor.depth.get(), tally.whole_messages),
            ("bytes", anchor.body_bytes.get(), body_bytes),
            ("pool records", anchor.pool_records.get(), tally.pool_records),
            ("pieces without a message", 0, tally.stray_pieces),
            ("messages that expire sooner than is shown", 0, tally.hidden_expiries),
        ] {
            if recorded != counted && !tally.damaged {
                self.report.contradiction(format!(
                    "queue {}, priority {}: its QCCR counts {recorded} {what}, and its index \
                     holds {counted}",
                    tree.queue_name,
                    tree.key.lane.priority(),
                ));
            }
        }
    }

    fn summarise(&mut self) {
        let mut names = BTreeSet::new();
        for Object { kind, name, lanes } in self.objects.values() {
            if !names.insert((kind.namespace(), name)) {
                self.report.contradiction(format!("two objects are named {name}"));
            }
            let depth = lanes.values().map(|lane| lane.depth).sum();
            let damaged_messages =
                lanes.values().map(|lane| lane.damaged_messages.min(lane.depth)).sum();
            if *kind == Kind::LocalQueue {
                let name = name.clone();
                self.report.queues.push(QueueSummary { name, depth, damaged_messages });
            }
        }
        self.report.queues.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    }
}
