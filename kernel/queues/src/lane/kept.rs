//! Nonpersistent lanes on their way to the kept list, and back from it.

use alloc::vec::Vec;

use highbar_store::layout::ObjectId;
use highbar_store::layout::kept::KeptLane;
use zerocopy::transmute;

use super::Lane;
use super::sleep::AnchorSeries;
use crate::packing::{Series, pack, unpack};

impl Lane {
    pub fn kept(&self) -> KeptLane {
        let mut backouts = Vec::new();
        self.reader.add_backout_spans(self.key().lane, &mut backouts);
        KeptLane { queue: self.key().queue, anchor: self.anchor(), backouts }
    }
}

/// Packed, since an IPL holds them all until it has replayed the log.
#[derive(Default)]
pub struct KeptLanes {
    bytes: Vec<u8>,
    heads: Series<2>,
    anchors: AnchorSeries,
}

impl KeptLanes {
    pub fn push(&mut self, KeptLane { queue, anchor, backouts }: &KeptLane) {
        self.heads.pack([queue.0, backouts.len() as u64], &mut self.bytes);
        self.anchors.pack(*anchor, &mut self.bytes);
        for span in backouts {
            let words: [u64; 3] = transmute!(*span);
            pack(&words, &mut self.bytes);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = KeptLane> {
        let (mut bytes, Self { mut heads, mut anchors, .. }) = (&self.bytes[..], Self::default());
        core::iter::from_fn(move || {
            let [queue, spans] = (!bytes.is_empty()).then(|| heads.unpack(&mut bytes))?;
            let anchor = anchors.unpack(&mut bytes);
            let backouts = (0..spans).map(|_| transmute!(unpack::<3>(&mut bytes))).collect();
            Some(KeptLane { queue: ObjectId(queue), anchor, backouts })
        })
    }
}
