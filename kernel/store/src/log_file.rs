//! A log that is kept in a file of its own (LOGDIR).
//!
//! Invariants:
//! - The root says whether there is such a file, and names it. CTKA only says where to look.
//! - The file is stamped before each root is written. Without the stamp of the root in force it is
//!   not this volume's log, whatever its name, and is never read as an empty one.
//! - The log moves only while it is empty, and the old file goes only after the new root is written.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_hal::{LOG_FILE_FIRST_RECORD, LogFiles};
use highbar_runtime::console::Console;

use super::{Fault, OpenError, Store, Volume, alter_ctka, heap_frames};
use crate::ctka::controls::LogFile;
use crate::ctka::{Ctka, CtkaError, Setting};
use crate::layout::fixed::Root;
use crate::layout::log_file::{STAMP_COPIES, STAMP_RECORDS, Stamp, stamp_record};
use crate::layout::{self, RecordId};

fn log_files<'a>(volume: &'a Volume, ctka: &Ctka) -> Result<&'a dyn LogFiles, CtkaError> {
    volume.ecbs.platform().log_files().ok_or_else(|| {
        let refusal = ctka.check_log_is_in_volume().err();
        refusal.unwrap_or_else(|| CtkaError("names no folder, and the log is in one".into()))
    })
}

/// LOGDIR comes first, as the operator may have moved or copied the file there.
fn candidates(ctka: &Ctka, id: u64) -> Vec<LogFile> {
    let former = ctka.log_file.as_ref().map(|file| &file.folder);
    let folders = ctka.controls.log_folder.iter().chain(former);
    let mut files: Vec<_> = folders.map(|folder| LogFile { folder: folder.clone(), id }).collect();
    files.dedup();
    files
}

/// Finds and attaches the file that `root` names, if it names one. Writes nothing.
pub async fn attach_log_file(
    volume: &Volume,
    ctka: &Ctka,
    root: &Root,
) -> Result<Option<LogFile>, OpenError> {
    if root.log_file_id == 0 {
        return Ok(None);
    }
    let (files, mut causes) = (log_files(volume, ctka)?, Vec::new());
    for file in candidates(ctka, root.log_file_id.get()) {
        let checked = match files.attach(&file.path()) {
            Ok(records) => check(volume, root, records).await,
            Err(error) => Err(format!("cannot be opened: {error}")),
        };
        match checked {
            Ok(()) => return Ok(Some(file)),
            Err(cause) => causes.push(format!("{:?} {cause}", file.path())),
        }
    }
    if causes.is_empty() {
        causes.push("is in a folder that CTKA does not name".into());
    }
    Err(OpenError::LogFile(causes.join(", and ")))
}

/// For salvage, which judges each block by itself. Returns how many records the file has.
pub fn attach_any_log_file(volume: &Volume, ctka: &Ctka, id: u64) -> Option<u64> {
    let files = volume.ecbs.platform().log_files()?;
    candidates(ctka, id).iter().find_map(|file| files.attach(&file.path()).ok())
}

async fn check(volume: &Volume, root: &Root, records: u64) -> Result<(), String> {
    if records < STAMP_RECORDS + root.log_records.get() {
        return Err("is cut short".into());
    }
    let (mut newest, mut has_failed) = (None, false);
    for record in LOG_FILE_FIRST_RECORD..LOG_FILE_FIRST_RECORD + STAMP_RECORDS {
        let Ok(frame) = volume.read_one(record).await else {
            has_failed = true;
            continue;
        };
        let stamp: &Stamp = layout::view(&frame);
        let is_ours = layout::check(&frame, RecordId::LOG_STAMP, volume.id).is_ok();
        if is_ours && stamp.file_id == root.log_file_id {
            if (stamp.generation, stamp.ipl_nonce) == (root.generation, root.ipl_nonce) {
                return Ok(());
            }
            newest = newest.max(Some(stamp.generation));
        }
    }
    Err(String::from(match newest {
        _ if has_failed => "cannot be read",
        None => "is not this volume's log, or its first records are damaged",
        Some(generation) if generation < root.generation => "is older than the volume",
        Some(_) => "has been used with a later state, or with another copy, of the volume",
    }))
}

impl Store {
    /// Must be flushed before `root` is written.
    pub(super) async fn stamp_log_file(&self, root: &Root) -> Result<(), Fault> {
        if root.log_file_id == 0 {
            return Ok(());
        }
        let mut frames = heap_frames(STAMP_COPIES);
        for frame in &mut frames {
            let stamp: &mut Stamp = layout::view_mut(frame);
            stamp.file_id = root.log_file_id;
            (stamp.generation, stamp.ipl_nonce) = (root.generation, root.ipl_nonce);
            layout::seal(frame, RecordId::LOG_STAMP, self.volume.id);
        }
        self.volume.write_durably(stamp_record(root.generation.get()), frames.into()).await
    }

    /// The file also holds the stamp of the root before, so a copy of the volume as this IPL found
    /// it would pass, and write over the work that is confirmed from now on. With the root that
    /// resumes the log, this one replaces both stamps.
    pub async fn claim_log_file(&self) -> Result<(), Fault> {
        self.change_root(|_| {}).await
    }

    /// `None` if the log is in the volume.
    pub fn log_file(&self) -> Option<LogFile> {
        self.log_file.borrow().clone()
    }

    /// Makes and attaches a file for [`Store::move_log`]. The log must be empty.
    pub fn create_log_file(
        &self,
        ctka: &Ctka,
        folder: &str,
        blocks: u64,
    ) -> Result<LogFile, CtkaError> {
        let id = self.volume.ecbs.platform().nonce().max(1);
        let file = LogFile { folder: folder.into(), id };
        let made = log_files(&self.volume, ctka)?.create(&file.path(), STAMP_RECORDS + blocks);
        made.map(|()| file).map_err(|cause| {
            CtkaError(format!(
                "LOGDIR={folder} is impossible: the log cannot be made there: {cause}"
            ))
        })
    }

    /// Has CTKA, which names `noted`, say where the log is now. Removes a file that the log has left.
    pub async fn note_log_file(&self, noted: Option<LogFile>) -> Result<(), OpenError> {
        let in_use = self.log_file();
        if noted == in_use {
            return Ok(());
        }
        let ecbs = &self.volume.ecbs;
        if let Some(left) = noted.filter(|noted| noted.id != self.root().log_file_id.get())
            && let Some(Err(cause)) = ecbs.platform().log_files().map(|it| it.remove(&left.path()))
        {
            let text = format!("the former log {:?} cannot be removed: {cause}", left.path());
            Console::new(ecbs.clone()).say(id!("HBAR0131W"), text);
        }
        alter_ctka(&self.volume, &[Setting::LogFile(in_use)]).await.map(drop)
    }
}
