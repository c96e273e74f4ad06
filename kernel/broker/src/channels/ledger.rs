//! Keeps each transmission queue's [`Ledger`] as a private definition. That is logged and shipped
//! as any other is, and can be written on a full volume, which a message could not.

use alloc::format;
use alloc::string::{String, ToString};

use highbar_queues::{
    AttributeId, Definition, Kind, OpenOptions, Place, Reason, SENT_PREFIX, Value,
};
use highbar_runtime::ecb::{defer, wait_for};
use highbar_store::layout::LaneId;
use twox_hash::XxHash3_64;

use crate::registry::Ledger;
use crate::services::transmission::Position;
use crate::system::System;

// Out of the range of a queue's own attributes.
const QUEUE_ID: AttributeId = AttributeId(1000);
const IDENTITY: AttributeId = AttributeId(1001);
const EPOCH: AttributeId = AttributeId(1002);
const PARTNER: AttributeId = AttributeId(1003);
const PARTNER_ID: AttributeId = AttributeId(1004);
/// In which the spans of nonpersistent lanes count.
const NUMBERING: AttributeId = AttributeId(1009);
/// Then two for each lane: the start and the end of its span.
const FIRST_SPAN: u16 = 1010;
const MESSAGES_PER_TURN: u64 = 1024;
const STOP_PATIENCE_NS: u64 = 10_000_000_000;

/// The sole right to change a transmission queue's ledger.
pub struct Claim {
    system: System,
    pub xmitq: String,
}

pub fn lanes() -> impl Iterator<Item = LaneId> {
    (0..LaneId::COUNT as u8).filter_map(|byte| LaneId::from_byte(byte).ok())
}

fn span_ids(lane: LaneId) -> [AttributeId; 2] {
    [0, 1].map(|end| AttributeId(FIRST_SPAN + 2 * u16::from(lane.byte()) + end))
}

/// A queue's own name may be too long to follow the prefix.
fn private_name(xmitq: &str) -> String {
    format!("{SENT_PREFIX}{:016X}", XxHash3_64::oneshot(xmitq.as_bytes()))
}

fn to_definition(xmitq: &str, ledger: &Ledger, numbering: u64) -> Definition {
    let number = |number: u64| Value::Number(number.cast_signed());
    let mut definition = Definition::new(Kind::LocalQueue, &private_name(xmitq))
        .with(QUEUE_ID, number(ledger.queue_id))
        .with(IDENTITY, number(ledger.identity))
        .with(NUMBERING, number(numbering))
        .with(EPOCH, number(ledger.epoch))
        .with(PARTNER, Value::Text(ledger.partner.clone()));
    definition.attributes.extend(ledger.partner_id.map(|id| (PARTNER_ID, number(id))));
    for (lane, span) in lanes().zip(&ledger.spans) {
        if !span.is_empty() {
            let [start, end] = span_ids(lane);
            definition = definition.with(start, number(span.start)).with(end, number(span.end));
        }
    }
    definition
}

/// Leaves out the nonpersistent lanes if they have been numbered afresh since.
fn from_definition(definition: &Definition, numbering: u64) -> Ledger {
    let number = |id| definition.number(id).unwrap_or(0).cast_unsigned();
    let mut ledger = Ledger {
        queue_id: number(QUEUE_ID),
        identity: number(IDENTITY),
        epoch: number(EPOCH),
        partner: definition.text(PARTNER).unwrap_or_default().into(),
        partner_id: definition.number(PARTNER_ID).map(i64::cast_unsigned),
        ..Ledger::default()
    };
    for (lane, span) in lanes().zip(&mut ledger.spans) {
        if lane.is_persistent() || number(NUMBERING) == numbering {
            let [start, end] = span_ids(lane).map(number);
            *span = start..end;
        }
    }
    ledger
}

fn stored(system: &System, xmitq: &str) -> Option<Ledger> {
    let definition = system.qmgr.private_definition(&private_name(xmitq))?;
    Some(from_definition(&definition, system.qmgr.nonpersistent_numbering()))
}

/// An empty one, if the queue has not been sent from since it was defined.
pub fn load(system: &System, xmitq: &str) -> Ledger {
    let published = system.registry.senders().ledgers.borrow().get(xmitq).cloned();
    let queue_id = system.qmgr.queue_id(xmitq).unwrap_or(0);
    let found = published.or_else(|| stored(system, xmitq)).filter(|it| it.queue_id == queue_id);
    found.unwrap_or_else(|| Ledger {
        queue_id,
        identity: system.ecbs.platform().nonce(),
        ..Ledger::default()
    })
}

/// Nonpersistent messages are sent without waiting for the ledger, and a stop may keep them.
pub async fn store_doubts_for_stop(system: &System) {
    let ledgers = system.registry.senders().ledgers.borrow().clone();
    let work = async {
        for (xmitq, ledger) in ledgers {
            if lanes().zip(&ledger.spans).any(|(lane, it)| !lane.is_persistent() && !it.is_empty())
            {
                let numbering = system.qmgr.nonpersistent_numbering();
                // If the volume has failed, nothing is kept.
                _ = system.qmgr.define(to_definition(&xmitq, &ledger, numbering)).await;
            }
        }
    };
    // A pair may be unable to commit.
    system.ecbs.within(STOP_PATIENCE_NS, work).await;
}

/// For a queue that has been deleted.
pub async fn forget(system: &System, xmitq: &str) -> Result<(), Reason> {
    system.registry.senders().ledgers.borrow_mut().remove(xmitq);
    match system.qmgr.private_definition(&private_name(xmitq)) {
        Some(ledger) => system.qmgr.delete(&ledger.name, true).await,
        None => Ok(()),
    }
}

pub fn is_claimed(system: &System, xmitq: &str) -> bool {
    system.registry.senders().claimed.borrow().contains(xmitq)
}

impl Claim {
    pub fn new(system: &System, xmitq: &str) -> Result<Self, String> {
        match system.registry.senders().claimed.borrow_mut().insert(xmitq.into()) {
            true => Ok(Self { system: system.clone(), xmitq: xmitq.into() }),
            false => Err(format!("{xmitq} is in use by a running channel")),
        }
    }

    pub fn load(&self) -> Ledger {
        load(&self.system, &self.xmitq)
    }

    /// For one that doubts more than before, or differs only in nonpersistent lanes.
    pub fn publish(&self, ledger: &Ledger) {
        let ledgers = &self.system.registry.senders().ledgers;
        ledgers.borrow_mut().insert(self.xmitq.clone(), ledger.clone());
    }

    /// It is logged after every removal that has been made so far.
    pub fn store(&self, ledger: &Ledger) -> impl Future<Output = Result<(), Reason>> + use<> {
        let qmgr = self.system.qmgr.clone();
        let definition = to_definition(&self.xmitq, ledger, qmgr.nonpersistent_numbering());
        async move { qmgr.define(definition).await }
    }

    /// The ledger's `identity`, once that will be the same after a crash.
    pub async fn lasting_identity(&self) -> Result<u64, Reason> {
        let ledger = self.load();
        if stored(&self.system, &self.xmitq).is_none_or(|it| it.identity != ledger.identity) {
            self.store(&ledger).await?;
            self.publish(&ledger);
        }
        Ok(ledger.identity)
    }

    /// Replaces it with one that doubts no more than it does.
    pub async fn narrow(&self, narrower: Ledger) -> Result<(), Reason> {
        let (senders, wider) = (self.system.registry.senders(), self.load());
        if wider.spans.iter().all(|span| span.is_empty()) {
            return Ok(());
        }
        self.store(&narrower).await?;
        self.publish(&narrower);
        senders.resolutions.update(|count| count + 1);
        senders.watchers.wake_all();
        Ok(())
    }

    /// Removes the messages in doubt that the partner has, and leaves the others to be sent.
    /// Returns how many there were of each.
    pub async fn resolve(&self, position: Option<Position>) -> Result<(u64, u64), Reason> {
        let ledger = self.load();
        let position = position.filter(|it| it.epoch == ledger.epoch).unwrap_or_default();
        let counts = visit(&self.system, &self.xmitq, &ledger, &position).await?;
        self.narrow(Ledger { spans: Default::default(), ..ledger }).await.map(|()| counts)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.system.registry.senders().claimed.borrow_mut().remove(&self.xmitq);
    }
}

/// Not counting those that a running channel holds.
pub async fn count_in_doubt(system: &System, xmitq: &str) -> Result<u64, Reason> {
    let (_, left) = visit(system, xmitq, &load(system, xmitq), &Position::default()).await?;
    Ok(left)
}

/// Takes the messages in doubt not to have arrived. Returns how many there were.
pub async fn back_out(system: &System, xmitq: &str) -> Result<u64, String> {
    let (_, left) =
        Claim::new(system, xmitq)?.resolve(None).await.map_err(|reason| reason.to_string())?;
    for (name, sender) in system.registry.senders().by_name.borrow().iter() {
        if super::definition(system, name).is_some_and(|it| it.sending.xmitq == xmitq) {
            sender.status.borrow_mut().in_doubt = 0;
        }
    }
    Ok(left)
}

/// Of the messages in doubt, removes those that `arrived` has. Counts them, and the others.
async fn visit(
    system: &System,
    xmitq: &str,
    ledger: &Ledger,
    arrived: &Position,
) -> Result<(u64, u64), Reason> {
    let (qmgr, mut removed, mut left) = (&system.qmgr, 0, 0);
    for (lane, span) in lanes().zip(&ledger.spans).filter(|(_, span)| !span.is_empty()) {
        let (queue, mut number) = (qmgr.open(xmitq, OpenOptions::BROWSE)?, span.start);
        while number < span.end
            && let Some(mut lease) =
                wait_for(|waker| qmgr.offer_from(&queue, Place { lane, number }, waker)).await?
            && ledger.doubts(lease.place())
        {
            number = lease.place().number + 1;
            if !arrived.has(lease.place()) {
                left += 1;
            } else if wait_for(|waker| qmgr.lock(&mut lease, waker)).await {
                qmgr.remove(lease);
                removed += 1;
            }
            if (removed + left) % MESSAGES_PER_TURN == 0 {
                defer().await;
            }
        }
    }
    Ok((removed, left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_ledger_keeps_its_nonpersistent_lanes_until_they_are_numbered_afresh() {
        let spans = core::array::from_fn(|lane| lane as u64..u64::MAX - 1);
        let (partner, partner_id) = ("Q".repeat(128), Some(u64::MAX));
        let mut ledger =
            Ledger { queue_id: 7, identity: u64::MAX, epoch: 1 << 63, partner, partner_id, spans };
        let stored = to_definition(&"X".repeat(48), &ledger, 5).encode().unwrap();
        assert_eq!(from_definition(&Definition::decode(&stored).unwrap(), 5), ledger);
        ledger.spans.iter_mut().step_by(2).for_each(|span| *span = 0..0);
        assert_eq!(from_definition(&Definition::decode(&stored).unwrap(), 6), ledger);
    }
}
