//! From format 1 to format 2.
//!
//! Every record of format 1 is valid in format 2, so only the anchors are written again, whatever
//! the backlog. That is done to keep out a release that would take a table's record for a filler.
//! The first checkpoint then packs the QCCRs, into records that format 1 left spare.
//!
//! CTKA goes first, because every IPL and tool reads both its copies before it writes. Until one
//! of them says 2 the earlier release finds the volume as it left it, and from then on it refuses.

use alloc::format;

use highbar_runtime::console::Console;

use super::{OpenError, read_keypoint, write_keypoint};
use crate::Store;
use crate::layout::keypoint::Keypoint;
use crate::layout::{self, FORMAT_VERSION};

impl Store {
    /// Comes before any write but those of [`Store::make_roots_agree`], which only copies a root.
    pub async fn migrate(&self) -> Result<(), OpenError> {
        let root = self.root.borrow().clone();
        let (version, ecbs) = (root.header.version.get(), &self.volume.ecbs);
        if version == FORMAT_VERSION {
            return Ok(());
        }
        let (_, newest) = read_keypoint(ecbs).await?;
        let keypoint = layout::view::<Keypoint>(&newest.frame).clone();
        write_keypoint(&self.volume, &newest, keypoint).await?;
        self.replace_root(root).await?;
        let text = format!(
            "the volume now has format version {FORMAT_VERSION}; releases that read only version \
             {version} will refuse it"
        );
        Console::new(ecbs.clone()).say(id!("HBAR0109I"), text);
        Ok(())
    }
}
