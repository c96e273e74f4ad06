//! What is done at each tick, or soon after a change, and is no decision.

use alloc::rc::Rc;

use super::describe::Narrator;
use super::node::Node;
use super::report::Tier;
use super::witness::Denial;

const TICKS_PER_WITNESS_READ: u32 = 3;
const TICKS_PER_DAMAGE_CHECK: u64 = 6;

pub async fn tick(node: Rc<Node>) {
    let mut narrators = [Narrator::default(), Narrator::default()];
    let mut acknowledged = 0;
    loop {
        node.ecbs.sleep_for(node.tick).await;
        node.ticks.update(|ticks| ticks + 1);

        let has_stream = node.ha.as_ref().is_some_and(|ha| ha.feed.follower.get().is_some());
        node.role.ticks_without_stream.update(|ticks| if has_stream { 0 } else { ticks + 1 });
        let before = core::mem::replace(&mut acknowledged, node.leader.acknowledged());
        let is_owed =
            node.leader.shipment().is_some_and(|it| it.mark.reaches.sequence > acknowledged);
        let is_stalled = is_owed && before == acknowledged && node.leader.awaits_standby();
        node.role.ticks_without_flush.update(|ticks| if is_stalled { ticks + 1 } else { 0 });

        if node.ticks.get().is_multiple_of(TICKS_PER_DAMAGE_CHECK) {
            node.recollection.damaged.borrow_mut().extend(node.follower.damaged_queues());
        }
        node.sides().zip(&mut narrators).for_each(|(side, narrator)| narrator.tell(&node, side));
        node.stir();
    }
}

/// Stores what the partner has told of operators' decisions.
pub async fn keep_standing(node: Rc<Node>) {
    loop {
        node.until(|| node.standing.get() != node.qmgr.standing()).await;
        if node.store_standing().await.is_err() {
            return;
        }
    }
}

pub async fn watch_witness(node: Rc<Node>) {
    let Some(witness) = &node.witness else { return };
    loop {
        let before = witness.may_name_us();
        if let Err(Denial::Unknown(cause)) = witness.read().await {
            node.set_cause(Tier::Ha, Some(cause));
        }
        if witness.may_name_us() != before {
            node.announce();
        }
        node.ecbs.sleep_for(node.tick * TICKS_PER_WITNESS_READ).await;
    }
}
