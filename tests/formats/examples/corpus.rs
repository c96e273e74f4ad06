//! Writes each fuzz target's first inputs into a folder of its name, under the folder given.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).ok_or(io::ErrorKind::InvalidInput)?);
    for target in highbar_formats::targets::ALL {
        let folder = root.join(target.name);
        fs::create_dir_all(&folder)?;
        for (index, sample) in (target.samples)().into_iter().enumerate() {
            fs::write(folder.join(format!("sample-{index}")), sample)?;
        }
    }
    Ok(())
}
