//! Once a second: get rates, depths, time-outs, and whether the disk still answers.

use alloc::format;

use highbar_runtime::ecb::{Duration, wait_for};
use highbar_store::Fault;

use crate::Qmgr;

const TICK: Duration = Duration::from_secs(1);
/// An I/O that has been out this long shows in the status.
pub const HUNG_IO_AGE: Duration = Duration::from_secs(3);
/// And this long, stops the volume.
pub const FAILED_IO_AGE: Duration = Duration::from_secs(60);

impl Qmgr {
    /// The monitor's ECB.
    pub(crate) async fn monitor(&self) -> Result<(), Fault> {
        let mut hung_ticks = 0;
        loop {
            let fault = wait_for(|waker| self.poll_fault(waker));
            if let Some(fault) = self.0.ecbs.within(TICK, fault).await {
                // So that each finds out that what it waits for will not come.
                self.0.ecbs.wake_all();
                return Err(fault);
            }
            self.watch_disk(&mut hung_ticks);
            self.retry_failed_reads();
            self.review_queues();
            self.note_trends();
            self.review_quotas();
            self.let_idle_queues_sleep();
            self.0.expiry_refusals.forget_old(self.0.ecbs.now());
            self.0.stream_misses.forget_old(self.0.ecbs.now());
            self.tick_staging();
            self.0.admission.forget_shortage();
            self.review_memory();
        }
    }

    /// Counts ticks, not time, so that a machine that was suspended is not taken to have hung.
    fn watch_disk(&self, hung_ticks: &mut u32) {
        let hung = self.0.ecbs.oldest_io_age() >= HUNG_IO_AGE;
        match (*hung_ticks, hung) {
            (0, true) => self.0.console.say(
                id!("HBAR0301W"),
                "the volume is not answering; nothing is confirmed until it does",
            ),
            (1.., false) => self.0.console.say(id!("HBAR0302I"), "the volume is answering again"),
            _ => {}
        }
        *hung_ticks = if hung { *hung_ticks + 1 } else { 0 };
        if self.0.ecbs.oldest_io_age().min(HUNG_IO_AGE + *hung_ticks * TICK) >= FAILED_IO_AGE {
            self.0.store.volume.fail(format!("an I/O hung for {} s", FAILED_IO_AGE.as_secs()));
        }
    }

    fn review_queues(&self) {
        let (mut busy_queues, wall) = (0, self.0.ecbs.wall());
        let catalog = &mut *self.0.catalog.borrow_mut();
        catalog.tick = catalog.tick.wrapping_add(1);
        for queue in catalog.queues_mut() {
            queue.tick(self.0.ecbs.now(), wall);
            busy_queues += usize::from(queue.counts.get_bytes_per_s > 0);
            self.review_depth(queue);
        }
        self.0.sweeper.note_busy_queues(busy_queues);
    }
}
