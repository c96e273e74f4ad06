//! What release 0.1.0 stored, as `tests/formats/record_release.py` packed it.

use std::path::Path;
use std::process::Command;

use crate::{Host, Process, Setup, repository};

/// Copies what one folder of the archive holds into `folder`.
pub fn unpack_released(part: &str, folder: &Path) {
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--gzip", "--no-same-owner", "--touch", "--strip-components=1"]);
    tar.arg("--file").arg(repository().join("tests/formats/golden/release-0.1.0.tar.gz"));
    tar.arg("--directory").arg(folder).arg(part);
    Process::run(tar, "").assert_success();
}

impl Setup {
    /// With a copy of a released volume.
    pub fn released(part: &str) -> Self {
        let setup = Self::new(Host::Linux);
        unpack_released(part, setup.folder());
        setup
    }
}
