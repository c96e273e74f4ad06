//! Removes the log that a volume keeps outside the node (LOGDIR).

use std::rc::Rc;

use anyhow::{Result, anyhow};
use highbar_hal::{Arena, Region};
use highbar_kernel::ecb::Ecbs;
use highbar_kernel::memory::Mqm;
use highbar_kernel::store::{OpenError, Store, read_ctka_quietly};
use highbar_linux::{Linux, Volume};

use crate::node::folder;

/// Only a file that an IPL would accept goes, so never one that a copy of the volume has taken on.
pub fn remove(volume: &Volume) -> Result<()> {
    let ecbs = Ecbs::new(Rc::new(Linux::new(volume)?));
    let found = ecbs.clone().run("node", async move {
        let (volume, ctka) = read_ctka_quietly(&ecbs).await?;
        let mqm = Rc::new(Mqm::new(Arena::new(Region::on_heap(0))));
        Ok::<_, OpenError>(Store::open(volume, &ctka, mqm).await?.log_file())
    });
    match found.map_err(|cause| anyhow!("{cause}"))? {
        Some(file) => folder::remove(file.path().as_ref()),
        None => Ok(()),
    }
}
