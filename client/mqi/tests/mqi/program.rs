//! Builds C programs against the library, and runs them.
//!
//! With `HIGHBAR_MQI_S390X` naming the static library for Linux on Z, they are built for that and
//! run by qemu-s390x.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use highbar_tests::{Process, Server, repository};

#[derive(Clone, Copy, PartialEq)]
pub enum Linking {
    Shared,
    Static,
}

fn s390x_library() -> Option<PathBuf> {
    env::var_os("HIGHBAR_MQI_S390X").map(PathBuf::from)
}

/// Compiles every C file of a folder of the repository.
pub fn build(folder: &str, linking: Linking) -> PathBuf {
    // Cargo leaves the libraries beside the test.
    let libraries = env::current_exe().unwrap().with_file_name("");
    let machine = if s390x_library().is_some() { "s390x" } else { "host" };
    let program = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("{}-{machine}", folder.replace('/', "-")));
    let files = fs::read_dir(repository().join(folder)).unwrap().map(|file| file.unwrap().path());
    let mut compiler = Command::new(if machine == "host" { "cc" } else { "s390x-linux-gnu-gcc" });
    compiler.args(["-std=c11", "-pthread", "-o"]).arg(&program);
    compiler.arg("-I").arg(repository().join("client/mqi/include"));
    compiler.args(files.filter(|file| file.extension().is_some_and(|it| it == "c")));
    match (s390x_library(), linking) {
        (Some(library), _) => compiler.arg(library),
        (None, Linking::Static) => compiler.arg(libraries.join("libhighbar_mqi.a")),
        (None, Linking::Shared) => compiler.arg(libraries.join("libhighbar_mqi.so")),
    };
    compiler.args(["-lm", "-Wl,--gc-sections,--strip-debug"]);
    Process::run(compiler, "").assert_success();
    program
}

pub fn command(program: &Path, server: &Server) -> Command {
    let mut command = Command::new(program);
    if s390x_library().is_some() {
        command = Command::new("qemu-s390x");
        command.args(["-L", "/usr/s390x-linux-gnu"]).arg(program);
    }
    command.env_clear().envs(env::vars_os().filter(|(name, _)| name == "PATH"));
    command.envs([("HIGHBAR_URL", &*server.url()), ("HIGHBAR_MQI_TRACE", "1")]);
    command
}

/// One of the cases in tests/c.
pub fn case(name: &str, server: &Server) -> Command {
    static CASES: OnceLock<PathBuf> = OnceLock::new();
    let mut command =
        command(CASES.get_or_init(|| build("client/mqi/tests/c", Linking::Shared)), server);
    command.arg(name);
    command
}
