//! Finds or builds an image.
//!
//! | The program came from | Its image is |
//! |---|---|
//! | A package | Installed with it |
//! | A checkout that is still there | Built there, whenever its sources have changed |
//! | `cargo install`, or a lone copy | Built once, from the sources that the program carries |

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};

static SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));
/// From the program's own folder.
const INSTALLED_FOLDERS: [&str; 2] = [".", "../lib/highbar"];
const BUILDER: &str = "emu/build-image";
/// Where that leaves an image.
const BUILT_FOLDER: &str = "target/cross/s390x-unknown-none-softfloat/release";
/// Cargo marks its own copy of a git repository with this, and deletes the copy when it likes.
const CARGOS_MARK: &str = ".cargo-ok";
/// The date of every unpacked source, so that cargo can use an earlier build in HIGHBAR_CROSS_DIR.
const SOURCE_TIME: Duration = Duration::from_secs(1_000_000_000);

/// The installed image of this name, or else one that is built if need be.
pub fn locate_image(name: &str) -> anyhow::Result<PathBuf> {
    let program = env::current_exe()?;
    let installed =
        INSTALLED_FOLDERS.map(|it| program.with_file_name(it).join(format!("{name}.elf")));
    if let Some(image) = installed.into_iter().find(|image| image.exists()) {
        return Ok(image);
    }
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no checkout")?;
    if !checkout.join(BUILDER).exists() || checkout.join(CARGOS_MARK).exists() {
        return from_own_sources(name);
    }
    let built = checkout.join(BUILT_FOLDER).join(name);
    if is_fresh(&built, checkout).unwrap_or(false) { Ok(built) } else { build(checkout, name) }
}

fn build(root: &Path, name: &str) -> anyhow::Result<PathBuf> {
    let (builder, mut bash) = (root.join(BUILDER), Command::new("bash"));
    let output =
        bash.arg(&builder).arg(name).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {builder:?}"))?;
    ensure!(
        output.status.success(),
        "{builder:?} could not build the s390x image; Highbar's packages have one, for --image"
    );
    Ok(OsStr::from_bytes(output.stdout.trim_ascii_end()).into())
}

fn from_own_sources(name: &str) -> anyhow::Result<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share")));
    let folder = data.context("there is no s390x image, and no home in which to build one")?;
    let folder = folder.join("highbar");
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(SOURCES);
    let image = folder.join(format!("{name}-{digest:016x}.elf"));
    if image.exists() {
        return Ok(image);
    }
    let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("lock")));
    let lock = lock.with_context(|| format!("cannot build the s390x image in {folder:?}"))?;
    lock.lock()?;
    if !image.exists() {
        writeln!(io::stderr(), "highbar: building {image:?}; this takes a few minutes, once")?;
        let (root, unfinished) = (folder.join("build"), image.with_extension("new"));
        unpack(&root).with_context(|| format!("cannot write the image's sources to {root:?}"))?;
        fs::copy(build(&root, name)?, &unfinished)?;
        File::open(&unfinished)?.sync_all()?;
        fs::rename(unfinished, &image)?;
        fs::remove_dir_all(root)?;
    }
    Ok(image)
}

fn unpack(root: &Path) -> io::Result<()> {
    // What a failed build left may be of another version.
    if root.exists() {
        fs::remove_dir_all(root)?;
    }
    for (name, bytes) in SOURCES {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        let mut file = File::create(path)?;
        file.write_all(bytes)?;
        file.set_modified(UNIX_EPOCH + SOURCE_TIME)?;
    }
    Ok(())
}

/// Whether the image was built after all that cargo says it was made from. Asking cargo itself
/// would slow every IPL, and would need a toolchain that the user may not have on PATH.
fn is_fresh(image: &Path, checkout: &Path) -> io::Result<bool> {
    let modified = |path: &Path| fs::metadata(path)?.modified();
    let built = modified(&image.with_extension("checked"))?;
    let mut sources = prerequisites(&fs::read(image.with_extension("d"))?);
    sources.extend(["Cargo.toml", "Cargo.lock"].map(|name| checkout.join(name)));
    let unchanged = |source: &PathBuf| modified(source).is_ok_and(|changed| changed <= built);
    Ok(image.exists() && sources.iter().all(unchanged))
}

/// The files after the target of a make rule, in which a backslash keeps a space in its name.
fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    for &byte in rule.trim_ascii_end() {
        let word = words.last_mut().expect("there is always a word");
        if byte == b' ' && word.pop_if(|last| *last == b'\\').is_none() {
            words.push(Vec::new());
        } else {
            word.push(byte);
        }
    }
    words[1..].iter().map(|word| OsStr::from_bytes(word).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_may_name_files_with_spaces() {
        let found = prerequisites(b"/my\\ work/image: /my\\ work/a.rs /b.rs\n");
        assert_eq!(found, [Path::new("/my work/a.rs"), Path::new("/b.rs")]);
    }
}
