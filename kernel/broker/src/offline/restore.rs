//! From a backup file to a new volume.

use alloc::rc::Rc;

use highbar_hal::Platform;
use highbar_queues::Entry;
use highbar_store::ctka::Setting;
use highbar_store::layout::{LaneKey, RECORD_BYTES, Record};

use super::loader::Loader;
use super::{BackupReader, Loaded, ToolError};

/// The volume is of no use unless [`Restore::finish`] succeeds.
pub struct Restore {
    reader: BackupReader,
    loader: Loader,
    /// The lane, number and backout count of the message that comes next.
    backout: Option<(LaneKey, u64, u64)>,
}

impl Restore {
    /// Formats a blank volume with the backup's CTKA, except where `changes` say otherwise.
    pub fn begin(
        reader: BackupReader,
        platform: Rc<dyn Platform>,
        changes: &[Setting],
    ) -> Result<Self, ToolError> {
        let loader = Loader::new(platform, &reader.ctka, changes)?;
        Ok(Self { reader, loader, backout: None })
    }

    /// Takes the next record of the file.
    pub fn push(&mut self, record: &Record) -> Result<(), ToolError> {
        self.reader.push(record, |entry| match entry {
            Entry::Define { id, definition } => self.loader.define(id, definition),
            Entry::Backout { key, numbers, count } => {
                self.backout = Some((key, numbers.start, count));
                Ok(())
            }
            Entry::Put { key, number, header, body } => {
                let backout = self.backout.take().filter(|it| (it.0, it.1) == (key, number));
                self.loader.put(key, header, body, backout.map_or(0, |(.., count)| count))
            }
            _ => Err(ToolError::new("it holds a kind of log record that no backup has")),
        })
    }

    pub fn finish(self) -> Result<Loaded, ToolError> {
        if !self.reader.is_complete() {
            let bytes = (self.reader.blocks() + 1) * RECORD_BYTES as u64;
            return Err(ToolError(format!(
                "it is cut short: what follows byte {bytes} is missing"
            )));
        }
        self.loader.finish()
    }
}
