//! Moves what is not committed yet to the pool, and back for its commit.

use alloc::format;
use core::task::{Poll, Waker, ready};

use highbar_hal::Frame;
use highbar_runtime::ecb::{defer, race, wait_for};
use highbar_store::memory::{Chain, ChainReader};
use highbar_store::{Damage, Fault, Spill, Spilling};

use crate::Qmgr;
use crate::admission::holders::{Holder, HolderId};

/// A put that finds the share used up waits for this much to be written: 8 MB.
const ROUND_ENTRIES_MAX: usize = 2048;

impl Qmgr {
    /// The spiller's ECB. A read may wait for the room that a write makes.
    pub(crate) async fn spill_and_restore(&self) -> Result<(), Fault> {
        race(self.spill(), self.restore()).await
    }

    async fn spill(&self) -> Result<(), Fault> {
        let staging = &self.0.staging;
        let choose = || {
            let wanted = Some(self.staging_excess().min(ROUND_ENTRIES_MAX)).filter(|it| *it > 0)?;
            Some(staging.holders.borrow().largest(wanted)).filter(|chosen| !chosen.is_empty())
        };
        loop {
            let chosen = staging.spiller.until(choose).await;
            staging.spilling_entries.set(Some(0));
            let mut spilling = Spilling::new(&self.0.store);
            for (id, entries) in &chosen {
                self.spill_from(*id, *entries, &mut spilling).await?;
            }
            spilling.finish().await?;
            staging.spilling_entries.set(None);
            for (id, _) in chosen {
                let is_abandoned = staging.holders.borrow_mut().change(id, |holder| {
                    holder.is_being_written = false;
                    holder.is_abandoned
                });
                if is_abandoned == Some(true) {
                    self.remove_holder(id);
                }
            }
            staging.restorer.wake_all();
            self.review_memory();
            defer().await;
        }
    }

    /// At each wait the holder may grow, go, or have its turn come.
    async fn spill_from(
        &self,
        id: HolderId,
        mut entries: usize,
        spilling: &mut Spilling<'_>,
    ) -> Result<(), Fault> {
        let staging = &self.0.staging;
        let spillable = || staging.holders.borrow().spillable_entries(id);
        while let wanted @ 1.. = spillable().min(entries) {
            let extent = spilling.allocate(wanted).await?;
            if spillable() == 0 {
                spilling.seal(extent, &mut Chain::default());
                break;
            }
            let sealed = staging.holders.borrow_mut().change(id, |holder| {
                let sealed = spilling.seal(extent, &mut holder.tail);
                sealed.inspect(|(spill, _)| holder.begin_writing(*spill))
            });
            let (spill, frames) = sealed.flatten().expect("it had something to spill");
            entries -= frames.len();
            staging.spilling_entries.update(|taken| taken.map(|taken| taken + frames.len()));
            spilling.write(spill, frames).await?;
        }
        Ok(())
    }

    async fn restore(&self) -> Result<(), Fault> {
        let staging = &self.0.staging;
        loop {
            let next = staging.restorer.until(|| staging.holders.borrow().next_to_restore()).await;
            let read = self.0.store.read_spill(next.2).await;
            wait_for(|waker| self.poll_restored(next, read.as_deref(), waker)).await;
        }
    }

    fn poll_restored(
        &self,
        (id, index, spill): (HolderId, usize, Spill),
        read: Result<&[Frame], &Damage>,
        waker: &Waker,
    ) -> Poll<()> {
        let staging = &self.0.staging;
        let wanted = staging.holders.borrow().next_to_restore();
        if wanted.is_none_or(|wanted| (wanted.0, wanted.1) != (id, index)) {
            return Poll::Ready(());
        }
        let is_over = match read {
            Ok(frames) => {
                staging.restorer.add(waker);
                ready!(self.poll_share(spill.records(), waker));
                staging.holders.borrow_mut().change(id, |holder| {
                    for bytes in ChainReader::new(frames, spill.bytes()) {
                        holder.restored.append(bytes, || self.0.mqm.take());
                    }
                    holder.restored_spills += 1;
                    holder.is_whole()
                })
            }
            Err(damage) => {
                let text = format!("{damage}; that work is refused, and nothing else is lost");
                self.0.console.say(id!("HBAR0450W"), text);
                let spills = staging.holders.borrow_mut().change(id, Holder::lose);
                self.0.store.free_spills(&spills.unwrap_or_default());
                Some(true)
            }
        };
        if is_over == Some(true) {
            staging.waiting.wake_all();
        }
        self.review_memory();
        Poll::Ready(())
    }
}
