//! Writes settings to the keypoint A of a locked volume, in either format.

use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use highbar_emu::ckd::{self, CkdFile};
use highbar_kernel::ctka::{Ctka, Setting};
use highbar_kernel::{ipl, layout};
use highbar_linux::{Linux, Volume};

/// Formats a blank volume. The result has the memory configuration that suits this host.
pub fn write_ctka(volume: &Volume, settings: &[Setting]) -> Result<Ctka> {
    let write = if volume.is_eckd() { write_eckd } else { write_flat };
    write(volume, settings).with_context(|| format!("{:?}", volume.path()))
}

fn write_flat(volume: &Volume, settings: &[Setting]) -> Result<Ctka> {
    let linux = Rc::new(Linux::new(volume).context("cannot start the volume's I/O")?);
    let ctka = ipl::write_ctka(linux.clone(), settings).map_err(|cause| anyhow!("{cause}"))?;
    Ok(ctka.fitted(&*linux))
}

/// Linux reads only flat files, so the core is lent the first cylinder as one.
fn write_eckd(volume: &Volume, settings: &[Setting]) -> Result<Ctka> {
    let (mut before, mut after) = (ckd::blank_cylinder(), ckd::blank_cylinder());
    let disk = CkdFile::open(volume.file())?;
    disk.read_cylinder(0, &mut before)?;
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let copy = Volume::open_or_create(folder.path())?;
    copy.file().write_all_at(before.as_flattened(), 0)?;
    let ctka = write_flat(&copy, settings)?;
    copy.file().read_exact_at(after.as_flattened_mut(), 0)?;

    // In the core's own order: roots before CTKA, a damaged copy first, and one at a time.
    let mut changed: Vec<_> =
        (0..before.len()).rev().filter(|&at| before[at] != after[at]).collect();
    changed.sort_by_key(|&at| layout::check_whole(&before[at]).is_ok());
    volume.file().sync_data()?;
    for at in changed {
        disk.write_record_durably(at as u64, &after[at])?;
    }
    Ok(ctka)
}
