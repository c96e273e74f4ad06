//! Writes the golden volumes and backup of a new format version. It replaces no file.

use std::fs::File;
use std::io::{self, Write};

use highbar_formats::{Rig, golden};
use highbar_kernel::layout::FORMAT_VERSION;

fn write_new(ending: &str, bytes: &[u8]) -> io::Result<()> {
    let path = format!("{}/golden/version-{FORMAT_VERSION}{ending}", env!("CARGO_MANIFEST_DIR"));
    File::create_new(path)?.write_all(bytes)
}

fn main() -> io::Result<()> {
    let volume = golden::build();
    write_new(".volume", &volume.pack())?;
    write_new("-backlog.volume", &golden::build_backlog().pack())?;
    write_new("-deep.volume", &golden::build_deep().pack())?;
    write_new(".backup", &Rig::ipl(volume.mount()).unwrap().back_up().unwrap())
}
