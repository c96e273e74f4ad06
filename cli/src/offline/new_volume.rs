//! A volume that gets its name only once it is complete.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use highbar_kernel::ctka::Setting;
use highbar_linux::{Linux, VOLUME_FILE_NAME, Volume};
use tempfile::{TempDir, TempPath};

#[derive(clap::Args, Debug)]
pub struct Changes {
    /// A keypoint A setting that the new volume is to have instead, such as VOLUME=2G
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<Setting>,
}

/// Dropping it removes what has been written.
pub struct NewVolume {
    volume: Volume,
    _unfinished: TempDir,
    folder: PathBuf,
}

impl NewVolume {
    pub fn create(folder: &Path) -> Result<Self> {
        ensure!(
            folder.join(VOLUME_FILE_NAME).symlink_metadata().is_err(),
            "{folder:?} already has a volume, which is never overwritten; name another folder"
        );
        let unfinished = fs::create_dir_all(folder)
            .and_then(|()| TempDir::with_prefix_in("unfinished-", folder))
            .with_context(|| format!("cannot make a volume in {folder:?}"))?;
        let volume = Volume::open_or_create(unfinished.path())?;
        Ok(Self { volume, _unfinished: unfinished, folder: folder.into() })
    }

    pub fn file(&self) -> &File {
        self.volume.file()
    }

    pub fn platform(&self) -> Result<Rc<Linux>> {
        Ok(Rc::new(Linux::new(&self.volume).context("cannot start the new volume's I/O")?))
    }

    pub fn publish(self) -> Result<()> {
        let path = self.folder.join(VOLUME_FILE_NAME);
        let publish = || {
            self.volume.file().sync_all()?;
            TempPath::try_from_path(self.volume.path())?.persist_noclobber(&path)?;
            sync_folders_above(&path)
        };
        publish().with_context(|| format!("cannot put the new volume at {path:?}"))
    }
}

/// A flush of a file does not cover its name, or the names of new folders above it.
pub fn sync_folders_above(path: &Path) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let mut folders = path.ancestors().skip(1).map(|folder| File::open(folder)?.sync_all());
    folders.next().unwrap_or(Ok(()))?;
    // One that we may not open or flush is not one that we have just made.
    folders.for_each(drop);
    Ok(())
}
