//! Compiles `src/helper` into a static program that the library embeds, so that it runs in any
//! image and comes along with `cargo install`.
#![expect(clippy::disallowed_types, reason = "this runs at build time, not in the daemon")]

use std::{env, path::Path, process::Command};

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    println!("cargo::rerun-if-changed=src/helper");
    println!("cargo::rerun-if-changed=src/runner/wire.rs");
    println!("cargo::rerun-if-changed=src/workspace/copy.rs");

    // Under `cargo clippy` this is clippy's driver, so that the helper is linted like the rest.
    let mut rustc = match env::var("RUSTC_WORKSPACE_WRAPPER") {
        Ok(wrapper) if wrapper.ends_with("clippy-driver") => Command::new(wrapper),
        _ => Command::new(variable("RUSTC")),
    };
    rustc.args(["src/helper/main.rs", "--edition=2024", "--crate-name=helper", "--target", &variable("TARGET")]);
    for option in ["target-feature=+crt-static", "opt-level=2", "panic=abort", "lto", "strip=symbols"] {
        rustc.args(["-C", option]);
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.args(["-C", &format!("linker={linker}")]);
    }
    let status = rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join("helper")).status();
    assert!(status.is_ok_and(|status| status.success()), "the helper did not compile; it needs a static C library");
}
