//! Keeps each transmission queue's [`Ledger`] in the table, under the queue's name.

use alloc::string::{String, ToString};

use highbar_queues::{OpenOptions, Place, Reason, TableChange, TableKind};
use highbar_runtime::ecb::{Duration, defer, wait_for};
use highbar_store::layout::LaneId;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::registry::Ledger;
use crate::services::transmission::Position;
use crate::session::{Action, LocalSession};
use crate::system::System;

const MESSAGES_PER_TURN: u64 = 1024;
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// The sole right to change a transmission queue's ledger.
pub struct Claim {
    system: System,
    pub xmitq: String,
}

pub fn lanes() -> impl Iterator<Item = LaneId> {
    (0..LaneId::COUNT as u8).filter_map(|byte| LaneId::from_byte(byte).ok())
}

/// Followed by the partner's name. It does not grow with the spans, so a full volume has room.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    queue_id: be::U64,
    identity: be::U64,
    epoch: be::U64,
    /// In which the spans of nonpersistent lanes count.
    numbering: be::U64,
    spans: [[be::U64; 2]; LaneId::COUNT],
    partner_id: be::U64,
    has_partner_id: u8,
}

pub fn to_record(xmitq: &str, ledger: &Ledger, numbering: u64) -> TableChange {
    let stored = Stored {
        queue_id: ledger.queue_id.into(),
        identity: ledger.identity.into(),
        epoch: ledger.epoch.into(),
        numbering: numbering.into(),
        spans: ledger.spans.each_ref().map(|span| [span.start.into(), span.end.into()]),
        partner_id: ledger.partner_id.unwrap_or(0).into(),
        has_partner_id: ledger.partner_id.is_some().into(),
    };
    let value = Some([stored.as_bytes(), ledger.partner.as_bytes()].concat());
    TableChange { kind: TableKind::Ledger, key: xmitq.as_bytes().into(), value }
}

/// Leaves out the nonpersistent lanes if they have been numbered afresh since.
fn from_record(value: &[u8], numbering: u64) -> Option<Ledger> {
    let (stored, partner) = Stored::read_from_prefix(value).ok()?;
    let mut spans = stored.spans.map(|[start, end]| start.get()..end.get());
    for lane in lanes().filter(|lane| !lane.is_persistent() && stored.numbering != numbering) {
        spans[usize::from(lane.byte())] = 0..0;
    }
    Some(Ledger {
        queue_id: stored.queue_id.get(),
        identity: stored.identity.get(),
        epoch: stored.epoch.get(),
        partner: str::from_utf8(partner).ok()?.into(),
        partner_id: (stored.has_partner_id != 0).then_some(stored.partner_id.get()),
        spans,
    })
}

/// It may not be flushed yet.
fn stored(system: &System, xmitq: &str) -> Option<Ledger> {
    let numbering = system.qmgr.nonpersistent_numbering();
    from_record(&system.qmgr.table().get(TableKind::Ledger, xmitq.as_bytes())?.value, numbering)
}

/// It is logged after every removal that has been made so far.
fn store(
    system: &System,
    xmitq: &str,
    ledger: &Ledger,
) -> impl Future<Output = Result<(), Reason>> + use<> {
    let qmgr = system.qmgr.clone();
    let record = to_record(xmitq, ledger, qmgr.nonpersistent_numbering());
    async move { qmgr.change_table([record].into()).await }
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
                // If the volume has failed, nothing is kept.
                _ = store(system, &xmitq, &ledger).await;
            }
        }
    };
    // A pair may be unable to commit.
    system.ecbs.within(STOP_PATIENCE, work).await;
}

/// For a queue that has been deleted.
pub async fn forget(system: &System, xmitq: &str) -> Result<(), Reason> {
    system.registry.senders().ledgers.borrow_mut().remove(xmitq);
    let deletion =
        TableChange { kind: TableKind::Ledger, key: xmitq.as_bytes().into(), value: None };
    match stored(system, xmitq) {
        Some(_) => system.qmgr.change_table([deletion].into()).await,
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

    pub fn store(&self, ledger: &Ledger) -> impl Future<Output = Result<(), Reason>> + use<> {
        store(&self.system, &self.xmitq, ledger)
    }

    /// The ledger's `identity`, once that will be the same after a crash.
    pub async fn lasting_identity(&self) -> Result<u64, Reason> {
        let ledger = self.load();
        if stored(&self.system, &self.xmitq).is_none_or(|it| it.identity != ledger.identity) {
            self.store(&ledger).await?;
            self.publish(&ledger);
        }
        self.system.qmgr.wait_for_commits().await.map(|()| ledger.identity)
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
    let mut session = LocalSession::own(system);
    for (lane, span) in lanes().zip(&ledger.spans).filter(|(_, span)| !span.is_empty()) {
        let (queue, mut number) = (session.open(xmitq, OpenOptions::BROWSE)??, span.start);
        while number < span.end
            && let Some(mut lease) =
                wait_for(|waker| qmgr.offer_from(&queue, Place { lane, number }, waker)).await?
            && ledger.doubts(lease.place())
        {
            number = lease.place().number + 1;
            if !arrived.has(lease.place()) {
                left += 1;
            } else if session.lock(&mut lease).await {
                session.settle(lease, Action::Remove);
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
        let stored = to_record("X", &ledger, 5).value.unwrap();
        assert_eq!(from_record(&stored, 5).unwrap(), ledger);
        ledger.spans.iter_mut().step_by(2).for_each(|span| *span = 0..0);
        assert_eq!(from_record(&stored, 6).unwrap(), ledger);
    }
}
