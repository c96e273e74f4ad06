use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=link.ld");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none") {
        // Cargo keeps a path under OUT_DIR true when the build or the sources are moved.
        let script = Path::new(&env::var_os("OUT_DIR").unwrap()).join("link.ld");
        fs::copy("link.ld", &script).unwrap();
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
        // A dump names its image by this.
        println!("cargo::rustc-link-arg-bins=--build-id=sha1");
    }
}
