//! A lane's ID index: who owns its records, and whether they are whole.

use highbar_store::layout::ids::IdAnchor;
use highbar_store::{Patience, Tree};

use super::{Check, Finding, Tally, copies};

impl Check<'_> {
    pub(super) async fn ids(&mut self, tree: &Tree, anchor: IdAnchor, tally: &mut Tally) {
        let (volume, indexes) = (&self.store.volume, &self.store.indexes);
        let list = match indexes.id_list(tree, anchor, None, Patience::Brief).await {
            Ok(list) => list,
            Err(damage) => {
                (tally.damaged, self.saw_every_owner) = (true, false);
                return self.report.add(Finding::BadIds(damage));
            }
        };
        for extent in list.extents() {
            tally.pool_records += extent.end - extent.start;
            self.claim(extent, &tree.queue_name);
        }
        for link in &list.links {
            self.index_records += 2 * u64::from(tree.key.lane.is_persistent());
            copies::check_pair(volume, indexes.locate_id_list(tree, *link), self.report).await;
        }
        for table in &list.tables {
            for damage in indexes.damage_in(tree, table).await {
                self.report.add(Finding::BadIds(damage));
            }
        }
    }
}
