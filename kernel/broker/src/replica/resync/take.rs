//! The follower's end of a resync.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use highbar_store::layout::lineage::Lineage;
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::{COUNT_MAX, LaneId, LaneKey, ObjectId, take};
use highbar_store::memory::Chain;

use crate::replica::inlet::Inlet;
use crate::replica::message::{Break, Kind, LIST_NUMBERS_MAX, Message, NO_LANE, send};
use crate::replica::report::Tier;

/// Returns the sequence that the volume then has.
pub async fn take_difference(inlet: &Inlet<'_>, is_rewrite: bool) -> Result<u64, Break> {
    let (node, recollection, tier) = (inlet.node, &inlet.node.recollection, inlet.source.side.tier);
    let is_repair = node.wants_repair();
    let is_kept =
        |id: &ObjectId| !(is_rewrite || is_repair && recollection.damaged.borrow().contains(id));
    let mut holdings = node.follower.holdings();
    holdings.retain(|(id, _)| is_kept(id));
    let mut numbers = Vec::new();
    for (id, lanes) in &holdings {
        numbers.extend([id.0, NO_LANE, 0]);
        numbers.extend(lanes.iter().flat_map(|(lane, end)| [id.0, lane.byte().into(), *end]));
    }
    for list in numbers.chunks(LIST_NUMBERS_MAX / 3 * 3).chain([&[][..]]) {
        send(inlet.link, Kind::Holdings, list, &[]);
    }

    let kept = holdings.into_iter().map(|(id, _)| id).collect();
    let taken = build(inlet, &kept).await;
    if is_repair && matches!(taken, Err(Break::Refused(_) | Break::Unable(_))) {
        recollection.repair_has_failed.set(true);
    }
    let sequence = taken?;
    recollection.damaged.borrow_mut().retain(|id| kept.contains(id));
    recollection.repair_has_failed.update(|has_failed| has_failed && node.is_damaged());
    recollection.wants_resync.set(false);
    // What the other site has overruled here, this machine must overrule on its standby.
    let rank = u32::from(is_rewrite && tier == Tier::Dr);
    node.memo(Tier::Ha).winner_rank.update(|own| own.max(rank));
    if is_repair {
        let text = format_args!("{tier}: the damaged queues have been replaced with the partner's");
        node.console.say(id!("REPL0031I"), text);
    }
    Ok(sequence)
}

async fn build(inlet: &Inlet<'_>, kept: &BTreeSet<ObjectId>) -> Result<u64, Break> {
    let follower = &inlet.node.follower;
    let [stored_bytes] = inlet.receive().await?.of_kind(Kind::Begin)?.numbers()?;
    follower.prepare_resync(stored_bytes.min(COUNT_MAX)).await?;
    inlet.node.end_feeds();
    follower.begin_resync(kept).await?;
    let mut records = Chain::default();
    loop {
        let mut message = inlet.receive().await?;
        match message.kind {
            Kind::Data => follower.take_in(&mut records, message.rest()).await?,
            Kind::End => follower.resync_records(core::mem::take(&mut records)).await?,
            Kind::Gaps => take_gaps(inlet, message).await?,
            Kind::Anchor => {
                let [object] = message.numbers()?;
                let anchor: LaneAnchor = take(&mut message.rest())?;
                anchor.check()?;
                follower.resync_anchor(ObjectId(object), &anchor);
            }
            Kind::Finish => {
                let [next_object] = message.numbers()?;
                let lineage = Lineage::decode(&mut message.rest())?;
                follower.publish_resync(&lineage, next_object.min(COUNT_MAX / 2)).await?;
                inlet.node.end_feeds();
                return Ok(lineage.reached().sequence.get());
            }
            _ => return Err(Break::unexpected()),
        }
    }
}

async fn take_gaps(inlet: &Inlet<'_>, mut message: Message) -> Result<(), Break> {
    let [object, lane] = message.numbers()?;
    let lane = LaneId::from_byte(u8::try_from(lane).unwrap_or(u8::MAX))?;
    let key = LaneKey { queue: ObjectId(object), lane };
    while !message.rest().is_empty() {
        let [start, end] = message.numbers()?;
        inlet.node.follower.resync_gap(key, start..end).await?;
    }
    Ok(())
}
