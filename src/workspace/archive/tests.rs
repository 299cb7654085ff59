use super::*;
use crate::workspace::{Modules, Workspace};
use std::{fs, os::unix::fs::MetadataExt};
use tar::{Builder, EntryType, Header};
use tempfile::TempDir;

const LIMITS: Limits = Limits {
    entries: Limit { max: 100, setting: "E" },
    bytes: Limit {
        max: 4 << 20,
        setting: "B",
    },
    file_bytes: Limit {
        max: 3 << 20,
        setting: "F",
    },
    packed_bytes: Limit {
        max: 1 << 30,
        setting: "P",
    },
    ..Limits::NONE
};

/// The workspace is a folder inside the temporary one, so that an escape would show.
fn fresh() -> (TempDir, Workspace) {
    let outer = TempDir::new().unwrap();
    fs::create_dir(outer.path().join("w")).unwrap();
    let metadata = outer.path().metadata().unwrap();
    let workspace = Workspace::open(
        &outer.path().join("w"),
        (metadata.uid(), metadata.gid()),
        Modules::Plain,
    );
    (outer, workspace.unwrap())
}

fn packed(workspace: &Workspace) -> Vec<u8> {
    let mut packer = workspace.pack(Flavor::Exchange, &LIMITS).unwrap();
    std::iter::from_fn(|| packer.piece(workspace).unwrap())
        .flatten()
        .collect()
}

fn tar(entries: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (name, kind, content) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o4777);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn random_trees_come_back_as_the_same_bytes() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..25 {
        let (outer, first) = fresh();
        let (_other, second) = fresh();
        let names = ["a", "a.b", "é ü", &"n".repeat(120)];
        for index in 0..random.usize(..12) {
            let folder = (0..random.usize(..4)).fold(outer.path().join("w"), |at, _| at.join(names[random.usize(..4)]));
            let mut content = vec![0; [0, 1, 511, 512, 513, (256 << 10) + 1][random.usize(..6)]];
            random.fill(&mut content);
            fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(index.to_string()), content))
                .unwrap();
        }
        let archive = packed(&first);
        assert_eq!(
            second.unpack(&archive[..], Flavor::Exchange, &LIMITS).unwrap(),
            first.pack(Flavor::Exchange, &LIMITS).unwrap().totals
        );
        assert_eq!(packed(&second), archive);
    }
}

#[test]
fn every_cut_and_flipped_bit_of_an_archive_is_noticed() {
    let (outer, workspace) = fresh();
    fs::write(outer.path().join("w/file"), "content").unwrap();
    let zipped = packed(&workspace);
    let plain = tar(&[("a", EntryType::Regular, b"1"), ("b", EntryType::Regular, b"2")]);
    let cuts = (0..zipped.len())
        .map(|end| zipped[..end].to_vec())
        .chain((0..2560).step_by(64).map(|end| plain[..end].to_vec()));
    // After gzip's own header, whose time and system are not checked.
    let flips = (10..zipped.len() - 9).map(|at| [&zipped[..at], &[zipped[at] ^ 1], &zipped[at + 1..]].concat());
    for broken in cuts.chain(flips) {
        let (outer, target) = fresh();
        match target.unpack(&broken[..], Flavor::Exchange, &LIMITS) {
            Err(error) => assert_eq!(error.code(), Some("ARCHIVE_INVALID"), "{error}"),
            // Another spelling of the same bytes.
            Ok(_) => {
                assert!(broken.len() == zipped.len() && fs::read(outer.path().join("w/file")).unwrap() == b"content")
            }
        }
    }
    assert_eq!(
        fresh()
            .1
            .unpack(&[zipped, vec![0; 9000]].concat()[..], Flavor::Exchange, &LIMITS)
            .unwrap()
            .files,
        1
    );
}

#[test]
fn no_mix_of_entries_leaves_the_folder_or_makes_anything_but_files() {
    use EntryType::*;
    let mut random = fastrand::Rng::with_seed(7);
    let mut accepted = 0;
    let names = [
        "a",
        "a/b",
        "./a/",
        "../x",
        "a/../../x",
        "/x",
        ".",
        "",
        "out/x",
        "b/node_modules/x",
        "c",
    ];
    let kinds = [
        Regular,
        Regular,
        Regular,
        Directory,
        Directory,
        Symlink,
        Link,
        Fifo,
        Char,
        GNULongName,
        XHeader,
    ];
    for _ in 0..1000 {
        let entries: Vec<_> = (0..random.usize(1..4))
            .map(|_| {
                (
                    names[random.usize(..11)],
                    kinds[random.usize(..11)],
                    names[random.usize(..11)].as_bytes(),
                )
            })
            .collect();
        let (outer, workspace) = fresh();
        match workspace.unpack(&tar(&entries)[..], Flavor::Exchange, &LIMITS) {
            Ok(_) => accepted += 1,
            Err(error) => assert_eq!(error.code(), Some("ARCHIVE_INVALID"), "{entries:?}: {error}"),
        }
        assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 1);
        assert_eq!(workspace.pack(Flavor::Exchange, &LIMITS).unwrap().totals.skipped, 0);
    }
    assert!(accepted > 100);
}

#[test]
fn a_long_name_is_not_read_into_memory() {
    let archive = tar(&[
        ("././@LongLink", EntryType::GNULongName, &vec![b'a'; 2 << 20]),
        ("a", EntryType::Regular, b""),
    ]);
    assert!(
        fresh()
            .1
            .unpack(&archive[..], Flavor::Exchange, &LIMITS)
            .unwrap_err()
            .to_string()
            .contains("headers")
    );
}

#[test]
fn the_deepest_tree_that_is_packed_is_unpacked() {
    let (outer, workspace) = fresh();
    let deepest = outer.path().join("w").join(["d"; 255].join("/"));
    fs::create_dir_all(&deepest)
        .and_then(|()| fs::write(deepest.join("file"), ""))
        .unwrap();
    let mut packer = workspace.pack(Flavor::Save, &Limits::NONE).unwrap();
    let archive: Vec<u8> = std::iter::from_fn(|| packer.piece(&workspace).unwrap())
        .flatten()
        .collect();
    assert_eq!(
        fresh()
            .1
            .unpack(&archive[..], Flavor::Save, &Limits::NONE)
            .unwrap()
            .files,
        1
    );
    fs::create_dir(deepest.join("d")).unwrap();
    assert!(workspace.pack(Flavor::Save, &Limits::NONE).is_err());
}
