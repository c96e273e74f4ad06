//! Nonpersistent lanes on their way to the kept list, and back from it.

use alloc::vec::Vec;

use highbar_store::layout::ObjectId;
use highbar_store::layout::kept::KeptLane;
use highbar_store::layout::packed_lanes::PackedLanes;
use highbar_store::layout::qccr::{BackoutSpan, LaneAnchor};

use super::Lane;

impl Lane {
    pub fn kept(&self) -> KeptLane {
        let mut backouts = Vec::new();
        self.reader.add_backout_spans(self.key().lane, &mut backouts);
        KeptLane { queue: self.key().queue, anchor: self.anchor(), backouts }
    }
}

/// Packed, since an IPL holds them all until it has replayed the log.
#[derive(Default)]
pub struct KeptLanes(pub Vec<(ObjectId, PackedLanes)>);

impl KeptLanes {
    pub fn take_from(&mut self, lanes: &mut Vec<KeptLane>) {
        for lanes in core::mem::take(lanes).chunk_by(|one, next| one.queue == next.queue) {
            let anchors: Vec<LaneAnchor> = lanes.iter().map(|lane| lane.anchor).collect();
            let spans: Vec<BackoutSpan> =
                lanes.iter().flat_map(|it| &it.backouts).copied().collect();
            self.0.push((lanes[0].queue, PackedLanes::new(&anchors, &spans)));
        }
    }
}
