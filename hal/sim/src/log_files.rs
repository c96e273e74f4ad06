//! The other files on the volume's file system: logs that are kept apart, and strangers'.

use std::collections::BTreeMap;

use highbar_hal::{DiskError, LogFiles};

use crate::Simulator;
use crate::medium::Medium;

#[derive(Default)]
pub struct Files {
    pub by_path: BTreeMap<String, Medium>,
    attached: Option<String>,
    /// What other people's files take. It shows only in `disk_use`.
    pub foreign_records: u64,
}

impl Files {
    pub fn attached(&mut self) -> Option<&mut Medium> {
        self.by_path.get_mut(self.attached.as_ref()?)
    }
}

impl Simulator {
    /// Puts `files` in place of the log files, by path, and returns those that were there.
    pub fn replace_log_files(&self, files: BTreeMap<String, Medium>) -> BTreeMap<String, Medium> {
        std::mem::replace(&mut self.disk.borrow_mut().files.by_path, files)
    }

    pub fn copy_log_files(&self) -> BTreeMap<String, Medium> {
        self.disk.borrow().files.by_path.clone()
    }

    pub fn set_foreign_records(&self, records: u64) {
        self.disk.borrow_mut().files.foreign_records = records;
    }

    fn check_is_up(&self) -> Result<(), DiskError> {
        if self.is_down() { Err(DiskError("the machine is down".into())) } else { Ok(()) }
    }
}

impl LogFiles for Simulator {
    fn attach(&self, path: &str) -> Result<u64, DiskError> {
        let files = &mut self.disk.borrow_mut().files;
        let file = files.by_path.get(path).ok_or_else(|| DiskError("no such file".into()))?;
        files.attached = Some(path.into());
        Ok(file.provisioned_records)
    }

    fn create(&self, path: &str, records: u64) -> Result<(), DiskError> {
        self.check_is_up()?;
        let mut file = Medium::default();
        file.provisioned_records = records;
        self.disk.borrow_mut().files.by_path.insert(path.into(), file);
        self.attach(path).map(drop)
    }

    fn remove(&self, path: &str) -> Result<(), DiskError> {
        self.check_is_up()?;
        self.disk.borrow_mut().files.by_path.remove(path);
        Ok(())
    }
}
