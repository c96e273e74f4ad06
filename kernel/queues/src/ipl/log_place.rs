//! At IPL, once the log has been replayed: giving it the size, place and filling that CTKA asks for.

use alloc::format;

use highbar_hal::SharedFrames;
use highbar_runtime::ecb::Duration;
use highbar_store::ctka::{CtkaError, Size};
use highbar_store::layout::RECORD_BYTES;
use highbar_store::layout::log::FLUSH_BLOCKS_MAX;
use highbar_store::{Fault, OpenError, heap_frames};

use crate::Qmgr;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

impl Qmgr {
    fn wanted_log_blocks(&self) -> u64 {
        self.ctka().log_bytes() / RECORD_BYTES as u64
    }

    fn log_must_move(&self) -> bool {
        let store = &self.0.store;
        store.log_blocks() != self.wanted_log_blocks()
            || store.log_file().map(|file| file.folder) != self.ctka().controls.log_folder
    }

    fn log_must_be_zeroed(&self) -> bool {
        self.ctka().controls.zeroes_log && self.0.store.root().log_is_zeroed == 0
    }

    /// No checkpoint may be running. A log whose last batch is in doubt cannot be emptied.
    pub(crate) async fn place_log(&self, can_be_emptied: bool) -> Result<(), OpenError> {
        let store = &self.0.store;
        store.note_log_file(self.ctka().log_file.clone()).await?;
        let must_change = self.log_must_move() || self.log_must_be_zeroed();
        if must_change && can_be_emptied {
            self.checkpoint_once().await?;
            self.0.shipping.forget_landmarks();
            if self.log_must_move() {
                self.move_log().await?;
            }
            if self.log_must_be_zeroed() {
                self.zero_log().await?;
            }
        } else if must_change {
            let text =
                "the log stays as it is until a later IPL: its last batch awaits the partner";
            self.0.console.say(id!("HBAR0143W"), text);
        }
        if let Some(file) = store.log_file() {
            store.claim_log_file().await?;
            self.0.console.say(id!("HBAR0130I"), format!("the log is in {:?}", file.path()));
        }
        Ok(())
    }

    async fn move_log(&self) -> Result<(), OpenError> {
        let (store, ctka, blocks) = (&self.0.store, self.ctka(), self.wanted_log_blocks());
        let (former, folder) = (store.log_file(), ctka.controls.log_folder.as_deref());
        let file = folder.map(|folder| store.create_log_file(ctka, folder, blocks)).transpose()?;
        if store.move_log(blocks, file).await? {
            return store.note_log_file(former).await;
        }
        let asked = Size(ctka.log_bytes());
        Err(CtkaError(format!(
            "LOG={asked} is impossible: the volume has no free stretch that long to spare"
        ))
        .into())
    }

    /// The first write to a reserved block also makes the file system write its own journal.
    async fn zero_log(&self) -> Result<(), Fault> {
        let (store, ecbs) = (&self.0.store, &self.0.ecbs);
        let zeros = SharedFrames::from(heap_frames(FLUSH_BLOCKS_MAX));
        let (mut position, mut next_report) = (0, ecbs.now() + PROGRESS_INTERVAL);
        while position < store.log_blocks() {
            let (record, adjacent) = store.locate_block(position);
            store.volume.write_durably(record, zeros.slice(0..adjacent)).await?;
            position += adjacent as u64;
            if ecbs.now() >= next_report {
                next_report = ecbs.now() + PROGRESS_INTERVAL;
                let [done, all] = [position, store.log_blocks()]
                    .map(|blocks| Size::rounded_up(blocks * RECORD_BYTES as u64));
                let text = format!("{done} of the log's {all} are zeroed");
                self.0.console.say(id!("HBAR0132I"), text);
            }
        }
        store.note_log_zeroed().await
    }
}
