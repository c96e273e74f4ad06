//! Puts the boot image's sources in the program. `cargo install` keeps nothing but the program, and
//! building the image here would make every build need the s390x tools.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

/// From the root of the workspace.
const SOURCES: [&str; 10] = [
    "Cargo.lock",
    "rust-toolchain.toml",
    "emu/build-image",
    "emu/setup.sh",
    "bench",
    "hal/Cargo.toml",
    "hal/src",
    "hal/s390x",
    "hal/tls",
    "kernel",
];
const LEFT_OUT: [&str; 2] = ["node_modules", "target"];

fn add(root: &Path, name: &Path, table: &mut String) {
    let path = root.join(name);
    if path.is_file() {
        // By way of the variable, so that the table stays true if the checkout is moved.
        let whole = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/../\", {name:?})");
        return writeln!(table, "({name:?}, include_bytes!({whole})),").unwrap();
    }
    let entries = fs::read_dir(path).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|it| {
        !it.as_encoded_bytes().starts_with(b".") && !LEFT_OUT.iter().any(|out| it == out)
    });
    names.sort();
    names.iter().for_each(|entry| add(root, &name.join(entry), table));
}

/// Cargo refuses a workspace that lacks a member, but takes in those that the image depends on.
/// It also warns of the dev profile's settings for packages that are not there.
fn manifest(root: &Path) -> String {
    let whole = fs::read_to_string(root.join("Cargo.toml")).unwrap();
    let (before, members) = whole.split_once("\nmembers = [").expect("the workspace has members");
    let after = members.split_once(']').unwrap().1;
    let (after, _) = after.split_once("\n[profile.dev]").expect("the dev profile comes last");
    format!("{before}\nmembers = [\"hal/s390x\"]{after}")
}

fn main() {
    let root = env::current_dir().unwrap().parent().unwrap().to_owned();
    let mut table = format!("(\"Cargo.toml\", {:?}.as_bytes()),\n", manifest(&root));
    println!("cargo::rerun-if-changed=../Cargo.toml");
    for name in SOURCES {
        println!("cargo::rerun-if-changed=../{name}");
        add(&root, name.as_ref(), &mut table);
    }
    let output = Path::new(&env::var_os("OUT_DIR").unwrap()).join("sources.rs");
    fs::write(output, format!("&[{table}]")).unwrap();
}
