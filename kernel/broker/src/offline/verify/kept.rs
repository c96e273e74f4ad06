//! The nonpersistent lanes that a clean stop has kept.

use highbar_store::Kept;

use super::{Check, Finding, copies};

impl Check<'_> {
    pub(super) async fn kept(&mut self) {
        let store = self.store;
        let Kept { list, links } = match store.take_up_kept().await {
            Ok(kept) => kept,
            Err(damage) => return self.report.add(Finding::Lost(damage)),
        };
        for link in links {
            copies::check_pair(&store.volume, Kept::locate(&store.volume, link), self.report).await;
            link.copies
                .iter()
                .for_each(|copy| self.claims.claim(copy.extent(1), "(the kept list)", self.report));
            link.copies.iter().for_each(|copy| self.claims.kept.insert(copy.extent(1)));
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
}
