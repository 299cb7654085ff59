//! An import makes only files and folders, within its limits and its folder.
#![no_main]

use sandbox_executor_fuzz::workspace::{
    Modules, Workspace,
    archive::{Flavor, Limit, Limits},
    remove_tree,
};
use std::{fs, os::unix::fs::MetadataExt};

const LIMITS: Limits = Limits {
    entries: Limit { max: 50, setting: "" },
    bytes: Limit {
        max: 1 << 20,
        setting: "",
    },
    ..Limits::NONE
};

/// Gives a block that could be a header a right checksum, which chance would not.
fn mend(block: &mut [u8; 512]) {
    if block[148] != 0 {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().copied().map(u32::from).sum();
        block[148..155].copy_from_slice(format!("{sum:07o}").as_bytes());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut archive = bytes.to_vec();
    archive.as_chunks_mut().0.iter_mut().for_each(mend);
    let outer = std::env::temp_dir().join(format!("archive-fuzz-{}", std::process::id()));
    fs::create_dir_all(outer.join("workspace")).unwrap();
    let owner = outer
        .metadata()
        .map(|metadata| (metadata.uid(), metadata.gid()))
        .unwrap();
    let workspace = Workspace::open(&outer.join("workspace"), owner, Modules::Plain).unwrap();

    if let Err(error) = workspace.unpack(&archive[..], Flavor::Exchange, &LIMITS) {
        assert!(error.code().is_some_and(|code| code.starts_with("ARCHIVE_")), "{error}");
    }
    assert_eq!(workspace.pack(Flavor::Exchange, &LIMITS).unwrap().totals.skipped, 0);
    assert_eq!(fs::read_dir(&outer).unwrap().count(), 1);
    remove_tree(&outer).unwrap();
});
