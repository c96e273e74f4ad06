//! A consumer that prefetches, works through its jobs in order, and starts again when it dies.

use std::collections::{BTreeSet, VecDeque};

use highbar_client::protocol::{Event, LinkId};
use highbar_client::{DeliveryId, Settlement};
use highbar_sim::{MILLISECOND_NS, Random, SECOND_NS};

use super::{JOBS, Shared};
use crate::clients::wire::{Broken, Wire, pause};

/// Longer than any wire's latency.
const FLUSH_NS: u64 = 10 * MILLISECOND_NS;

struct Shift<'a> {
    ledger: &'a Shared,
    wire: Wire,
    link: Option<LinkId>,
    prefetched: VecDeque<(DeliveryId, u32)>,
    declined: BTreeSet<u32>,
}

/// A fickle one declines some jobs, and often closes with others still prefetched.
pub(super) async fn run(ledger: Shared, is_fickle: bool, mut random: Random) {
    let simulator = ledger.borrow().simulator.clone();
    let prefetch = random.pick(&[1, 10, 1000, 1000]);
    while let Some(wire) = Wire::dial(&simulator, 4096, 0, &mut random) {
        let (prefetched, declined) = Default::default();
        let mut shift = Shift { ledger: &ledger, wire, link: None, prefetched, declined };
        let Err(Broken) = shift.work(prefetch, is_fickle, &mut random).await;
        shift.wire.hang_up().await;
        pause(&simulator, simulator.now_ns() + random.skewed(1000..=SECOND_NS)).await;
    }
}

impl Shift<'_> {
    async fn work(
        &mut self,
        prefetch: u32,
        is_fickle: bool,
        random: &mut Random,
    ) -> Result<std::convert::Infallible, Broken> {
        let simulator = self.ledger.borrow().simulator.clone();
        self.until(u64::MAX, |shift| shift.link.is_some()).await?;
        let link = self.link.expect("it is attached");
        for _ in 0..if is_fickle { random.skewed(1..=100) } else { u64::MAX } {
            let held = self.prefetched.len() as u32;
            if self.wire.protocol.credit(link) + held <= prefetch / 2 {
                self.wire.protocol.grant(link, prefetch - held, false);
            }
            if held == 0 {
                self.until(u64::MAX, |shift| !shift.prefetched.is_empty()).await?;
            }
            // Otherwise its outcomes gather unsent, and die with it.
            let (is_slow, is_brisk) = (random.below(200) == 0, random.percent(80));
            if is_slow || !is_brisk {
                let work_ns =
                    if is_slow { 2 * SECOND_NS } else { random.skewed(1..=MILLISECOND_NS) };
                self.until(simulator.now_ns() + work_ns, |_| false).await?;
            }
            let (delivery, id) = self.prefetched.pop_front().expect("one has come");
            let settlement = self.ledger.borrow_mut().work(id, is_fickle).ok_or(Broken)?;
            self.declined.extend((settlement == Settlement::Decline).then_some(id));
            self.wire.protocol.settle(delivery, settlement, None);
            if is_slow {
                self.until(simulator.now_ns() + FLUSH_NS, |_| false).await?;
            }
        }
        self.ledger.borrow_mut().tally.add("orderly closes", 1);
        self.wire.protocol.close();
        self.link = None;
        self.until(u64::MAX, |_| false).await.and(Err(Broken))
    }

    async fn until(&mut self, end_ns: u64, done: impl Fn(&Self) -> bool) -> Result<(), Broken> {
        loop {
            let exchanged = self.wire.exchange();
            let mut has_heard = false;
            while let Some(event) = self.wire.protocol.next_event() {
                has_heard = true;
                self.hear(event)?;
            }
            exchanged?;
            if done(self) || self.ledger.borrow().simulator.now_ns() >= end_ns {
                return Ok(());
            }
            if !has_heard {
                self.wire.next_turn(end_ns).await;
            }
        }
    }

    fn hear(&mut self, event: Event) -> Result<(), Broken> {
        match event {
            Event::Opened => _ = self.wire.protocol.attach_receiver(JOBS),
            Event::Attached(link) => self.link = Some(link),
            // It crossed our close, so another worker may have had it since.
            Event::Message { .. } if self.link.is_none() => {}
            Event::Message { delivery, .. } => {
                let id = self.ledger.borrow_mut().receive(&delivery.message);
                assert!(!self.declined.contains(&id), "decline: job {id} comes again on its link");
                self.prefetched.push_back((delivery.id, id));
            }
            Event::Detached { refusal, .. } | Event::Closed(refusal) => {
                refusal.inspect(|refusal| self.wire.judge(refusal));
                return Err(Broken);
            }
            Event::Outcome { .. } | Event::Drained(_) => {}
        }
        Ok(())
    }
}
