//! The volume's drive and, if the log has a file of its own, a second drive for that.

use std::cell::OnceCell;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highbar_hal::{DiskRequest, DiskTag, DiskUse, Event, FRAME_BYTES, LOG_FILE_FIRST_RECORD};

use super::space::{allocated_records, can_have_holes};
use super::worker::{Job, Operation};
use super::{Drive, LOG_FILE_WORKERS, VOLUME_WORKERS};
use crate::bell::Bell;
use crate::lock;
use crate::volume::{Volume, VolumeError, create_durably, remove_if_present};

pub struct Drives {
    volume: Drive,
    log: Option<Drive>,
    can_have_holes: OnceCell<bool>,
}

impl Drives {
    pub fn start(volume: &Volume, bell: &Arc<Bell>) -> io::Result<Self> {
        let volume = Drive::start(volume, bell, VOLUME_WORKERS)?;
        Ok(Self { volume, log: None, can_have_holes: OnceCell::new() })
    }

    pub fn provision(&self, records: u64) -> u64 {
        self.volume.shared.provision(records)
    }

    pub fn provision_ahead(&self, records: u64) {
        let operation = Operation::Grow(records);
        self.volume.background.push(Job { serial: u64::MAX, operation, poll_for: Duration::ZERO });
    }

    pub fn can_have_holes(&self) -> bool {
        *self.can_have_holes.get_or_init(|| can_have_holes(&self.volume.shared.volume))
    }

    pub fn keep_holes_in(&self, records: u64) {
        self.volume.keep_holes_in(records);
    }

    pub fn claim(&self, records: Range<u64>) -> u64 {
        self.volume.claim(records)
    }

    pub fn discard(&self, records: Range<u64>) {
        self.volume.discard(records);
    }

    pub fn is_discarding(&self) -> bool {
        !lock(&self.volume.shared.discards).is_empty()
    }

    pub fn truncate(&self, records: u64) {
        self.volume.truncate(records);
    }

    pub fn allocated_records(&self) -> u64 {
        allocated_records(self.volume.shared.volume.file())
    }

    /// A flush goes to the log file first, and from there to the volume.
    pub fn submit(&mut self, tag: DiskTag, mut request: DiskRequest) {
        let Some(log) = &mut self.log else { return self.volume.submit(tag, request) };
        match &mut request {
            DiskRequest::Flush => log.submit(tag, request),
            DiskRequest::Read { record, .. }
            | DiskRequest::Write { record, .. }
            | DiskRequest::WriteDurably { record, .. } => {
                match record.checked_sub(LOG_FILE_FIRST_RECORD) {
                    Some(in_file) => {
                        *record = in_file;
                        log.submit(tag, request);
                    }
                    None => self.volume.submit(tag, request),
                }
            }
        }
    }

    pub fn hasten(&self, tag: DiskTag) {
        self.each().for_each(|drive| drive.hasten(tag));
    }

    pub fn is_worth_polling(&self) -> bool {
        self.each().any(|drive| drive.lockstep.is_worth_polling(Instant::now))
    }

    fn each(&self) -> impl Iterator<Item = &Drive> {
        [&self.volume].into_iter().chain(&self.log)
    }

    pub fn collect(&mut self, events: &mut Vec<Event>) {
        if let Some(log) = &mut self.log {
            log.collect(|tag, request, result| match (request, result) {
                (DiskRequest::Flush, Ok(())) => {
                    self.volume.submit(tag, DiskRequest::Flush);
                    self.volume.hasten(tag);
                }
                (request, result) => events.push(request.done(tag, result)),
            });
        }
        self.volume.collect(|tag, request, result| events.push(request.done(tag, result)));
    }

    pub fn disk_use(&self) -> Option<DiskUse> {
        let found = rustix::fs::fstatvfs(self.volume.shared.volume.file()).ok()?;
        let used_blocks = found.f_blocks.saturating_sub(found.f_bfree);
        let [used_bytes, total_bytes] = [used_blocks, used_blocks.saturating_add(found.f_bavail)]
            .map(|blocks| blocks.saturating_mul(found.f_frsize));
        (total_bytes > 0).then_some(DiskUse { used_bytes, total_bytes })
    }

    pub fn attach_log(&mut self, path: &Path) -> io::Result<u64> {
        // Its lock would keep us out, if this process has been through an IPL before.
        self.detach_log(path);
        let shared = &self.volume.shared;
        let file = shared.volume.open_log_file(path).map_err(|error| match error {
            VolumeError::Unusable(_, cause) => cause,
            _ => io::Error::other("it is in use by another process"),
        })?;
        self.log = Some(Drive::start(&file, &shared.bell, LOG_FILE_WORKERS)?);
        Ok(file.file().metadata()?.len() / FRAME_BYTES as u64)
    }

    pub fn create_log(&mut self, path: &Path, records: u64) -> io::Result<()> {
        if path.symlink_metadata().is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let file = create_durably(path.parent().unwrap_or(path), path)?;
        let made = self.attach_log(path).and_then(|_| {
            let granted = self.log.as_ref().map_or(0, |log| log.shared.provision(records));
            if granted < records { Err(io::ErrorKind::StorageFull.into()) } else { file.sync_all() }
        });
        made.inspect_err(|_| _ = self.remove_log(path))
    }

    pub fn remove_log(&mut self, path: &Path) -> io::Result<()> {
        self.detach_log(path);
        remove_if_present(path)
    }

    fn detach_log(&mut self, path: &Path) {
        self.log.take_if(|log| log.shared.volume.path() == path);
    }
}
