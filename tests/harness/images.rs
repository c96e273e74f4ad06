//! The s390x images, built on first use unless a variable names them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::repository;

pub fn boot_image() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| find("HIGHBAR_IMAGE", "highbar-s390x"))
}

/// It commits the fault that its start-up commands name.
pub fn faults_image() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| find("HIGHBAR_FAULTS_IMAGE", "highbar-s390x-faults"))
}

/// It runs one trial of `highbar bench`.
pub fn bench_image() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| find("HIGHBAR_BENCH_IMAGE", "highbar-s390x-bench"))
}

fn find(variable: &str, name: &str) -> PathBuf {
    env::var_os(variable).map_or_else(|| build(name), PathBuf::from)
}

fn build(name: &str) -> PathBuf {
    let mut build = Command::new(repository().join("emu/build-image"));
    let output = build.arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{name} does not build");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
