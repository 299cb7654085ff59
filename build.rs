//! Compiles `src/helper` into a static program that the library embeds, so that it runs in any
//! image and comes along with `cargo install`. Also lists the files that `image build` carries.
#![expect(clippy::disallowed_types, reason = "this runs at build time, not in the daemon")]

use std::{env, fs, io, path::Path, process::Command};

/// Adds an entry for a file, or for each file below a folder.
fn list(path: &Path, entries: &mut Vec<String>) -> io::Result<()> {
    // These are a developer's own, and must not end up in a program that others get.
    let left_out = ["node_modules", "dist", "__pycache__", "extra-ca.crt"];
    if left_out.iter().any(|name| path.ends_with(name)) {
        return Ok(());
    }
    if path.is_file() {
        entries.push(format!("({path:?}, include_bytes!({:?})),", path.canonicalize()?));
    } else {
        fs::read_dir(path)?.try_for_each(|entry| list(&entry?.path(), entries))?;
    }
    Ok(())
}

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    println!("cargo::rerun-if-changed=src/helper");
    println!("cargo::rerun-if-changed=src/protocol.rs");
    println!("cargo::rerun-if-changed=src/workspace/appearance.rs");
    println!("cargo::rerun-if-changed=src/workspace/copy.rs");
    println!("cargo::rerun-if-changed=src/workspace/floor.rs");

    let mut entries = Vec::new();
    for path in [
        "template",
        "runtime-image",
        "deploy/e2b",
        "deploy/general.Dockerfile",
        "deploy/git.Dockerfile",
    ] {
        println!("cargo::rerun-if-changed={path}");
        list(Path::new(path), &mut entries).unwrap_or_else(|error| panic!("{path}: {error}"));
    }
    entries.sort();
    fs::write(
        Path::new(&variable("OUT_DIR")).join("image_files.rs"),
        format!("[{}]", entries.concat()),
    )
    .expect("a writable OUT_DIR");

    // Under `cargo clippy` this is clippy's driver, so that the helper is linted like the rest.
    let mut rustc = match env::var("RUSTC_WORKSPACE_WRAPPER") {
        Ok(wrapper) if wrapper.ends_with("clippy-driver") => Command::new(wrapper),
        _ => Command::new(variable("RUSTC")),
    };
    rustc.args([
        "src/helper/main.rs",
        "--edition=2024",
        "--crate-name=helper",
        "--target",
        &variable("TARGET"),
    ]);
    for option in [
        "target-feature=+crt-static",
        "opt-level=2",
        "panic=abort",
        "lto",
        "strip=symbols",
    ] {
        rustc.args(["-C", option]);
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.args(["-C", &format!("linker={linker}")]);
    }
    let status = rustc
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("helper"))
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "the helper did not compile; it needs a static C library"
    );
}
