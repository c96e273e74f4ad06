//! Finds, and if need be builds, the programs that tests run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs, io};

use tempfile::TempDir;

/// The checkout, or on another machine the part of it that `HIGHBAR_CHECKOUT` names.
pub fn repository() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    let built_in = || Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into();
    PATH.get_or_init(|| env::var_os("HIGHBAR_CHECKOUT").map_or_else(built_in, PathBuf::from))
}

/// A command for `HIGHBAR_BIN`, or else for a fresh build in the caller's own profile.
pub fn highbar() -> Command {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    let find = || env::var_os("HIGHBAR_BIN").map_or_else(build_highbar, PathBuf::from);
    let mut command = Command::new(BINARY.get_or_init(find));
    command.env_remove("HIGHBAR_URL");
    command
}

fn build_highbar() -> PathBuf {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch these, so inheriting them would make this and the next build start over.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo
        .args(["build", "--quiet", "--package", "highbar", "--profile", profile])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(repository())
        .stderr(Stdio::inherit())
        .output()
        .expect("cargo runs");
    assert!(output.status.success(), "highbar does not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .filter_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)))
        .last()
        .expect("cargo names the binary")
}

/// Beside the build, not in /tmp, which is often memory and would flush nothing.
fn scratch_root() -> PathBuf {
    let root = env::var_os("HIGHBAR_SCRATCH")
        .map_or_else(|| repository().join("target/scratch"), PathBuf::from);
    fs::create_dir_all(&root).unwrap();
    root
}

/// A new folder, removed when it is dropped.
pub fn scratch_folder() -> TempDir {
    TempDir::with_prefix_in("test-", scratch_root()).unwrap()
}

/// Compiles one C file against Qpid Proton, unless that text has been compiled before.
pub fn compile_with_proton(source: &Path) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    fs::read(source).unwrap_or_else(|cause| panic!("{source:?}: {cause}")).hash(&mut hasher);
    let program = scratch_root().join(format!("client-{:016x}", hasher.finish()));
    if !program.exists() {
        let folder = scratch_folder();
        let unfinished = folder.path().join("client");
        let mut compiler = Command::new("cc");
        compiler.arg("-O2").arg("-o").arg(&unfinished).arg(source).arg("-lqpid-proton");
        let compiled = compiler.status().is_ok_and(|status| status.success());
        assert!(compiled, "{source:?} needs cc and libqpid-proton11-dev, which tests/run installs");
        fs::rename(unfinished, &program).unwrap();
    }
    program
}

/// The folder of other people's files that `HIGHBAR_SHARED` names. `None` has reported a skip.
pub fn shared_folder() -> Option<PathBuf> {
    let folder = env::var_os("HIGHBAR_SHARED").map(PathBuf::from);
    if folder.is_none() {
        skip("HIGHBAR_SHARED is not set");
    }
    folder
}

/// Says that the running test checks nothing here. CI fails on such a line.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    // Unlike `eprintln!`, this gets past the harness's capture.
    io::stderr().write_all(line.as_bytes()).unwrap();
}
