use super::*;
use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

pub(super) struct Fixture {
    pub workspace: Workspace,
    pub inside: PathBuf,
    pub outside: PathBuf,
    _folder: tempfile::TempDir,
}

pub(super) fn fixture() -> Fixture {
    let folder = tempfile::tempdir().unwrap();
    let inside = folder.path().join("inside");
    let outside = folder.path().join("outside");
    fs::create_dir(&inside).unwrap();
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "secret").unwrap();
    let owner = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    Fixture {
        workspace: Workspace::open(&inside, owner, Modules::Plain).unwrap(),
        inside,
        outside,
        _folder: folder,
    }
}

impl Fixture {
    pub fn write(&self, path: &str, content: &str) -> Result<()> {
        let mut staged = self.workspace.stage(&path.parse()?)?;
        staged.file.write_all(content.as_bytes()).unwrap();
        self.workspace.commit(staged)
    }

    pub fn read(&self, path: &str) -> Result<String> {
        let mut content = String::new();
        self.workspace
            .read(&path.parse()?)?
            .0
            .read_to_string(&mut content)
            .unwrap();
        Ok(content)
    }
}

#[test]
fn a_folder_swapped_for_a_link_never_leads_outside() {
    let at = fixture();
    fs::create_dir(at.inside.join("swapped")).unwrap();
    symlink("../outside", at.inside.join("link")).unwrap();
    let done = AtomicBool::new(false);
    let mut by_path_escaped = 0;
    let mut confined_worked = 0;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let root = &at.workspace.root;
            let exchange = rustix::fs::RenameFlags::EXCHANGE;
            while !done.load(Ordering::Relaxed) {
                rustix::fs::renameat_with(root, "swapped", root, "link", exchange).unwrap();
            }
        });
        for _ in 0..200_000 {
            by_path_escaped += usize::from(fs::read(at.inside.join("swapped/file")).is_ok_and(|got| got == b"secret"));
            confined_worked += usize::from(at.write("swapped/file", "mine").is_ok());
            if at.read("swapped/file").is_ok_and(|content| content != "mine") {
                confined_worked = 0;
                break;
            }
            let _ = at.write("swapped/new/file", "mine");
            let _ = at.workspace.remove(&"swapped/file".parse().unwrap());
            if by_path_escaped > 300 && confined_worked > 300 {
                break;
            }
        }
        done.store(true, Ordering::Relaxed);
    });
    assert!(
        by_path_escaped > 0 && confined_worked > 0,
        "{by_path_escaped} escapes by path, {confined_worked} writes"
    );
    assert_eq!(fs::read_dir(&at.outside).unwrap().count(), 1);
    assert_eq!(fs::read(at.outside.join("file")).unwrap(), b"secret");
}

#[test]
fn an_abandoned_write_leaves_no_trace() {
    let at = fixture();
    at.write("kept", "old").unwrap();
    for path in ["kept", "new/folder/file"] {
        at.workspace
            .stage(&path.parse().unwrap())
            .unwrap()
            .file
            .write_all(b"half")
            .unwrap();
    }
    assert_eq!(at.read("kept").unwrap(), "old");
    assert_eq!(fs::read_dir(&at.inside).unwrap().count(), 1);
}

#[test]
fn a_write_follows_a_final_link_only_while_it_stays_inside() {
    let at = fixture();
    fs::create_dir(at.inside.join("a")).unwrap();
    for (target, link) in [
        ("../b/made", "a/inside"),
        ("../../outside/new", "a/outside"),
        ("loop", "a/loop"),
    ] {
        symlink(target, at.inside.join(link)).unwrap();
    }
    symlink(at.outside.join("new"), at.inside.join("a/absolute")).unwrap();
    at.write("a/inside", "content").unwrap();
    assert_eq!(at.read("b/made").unwrap(), "content");
    for path in ["a/outside", "a/absolute", "a/loop", "a", "", "b/made/below"] {
        assert_eq!(
            at.write(path, "content").unwrap_err().to_string(),
            "invalid path",
            "{path}"
        );
    }
    assert!(!at.outside.join("new").exists());
}

#[test]
fn deep_and_locked_trees_are_removed() {
    let at = fixture();
    let mut folder = open_folder(&at.inside).unwrap();
    for _ in 0..5000 {
        rustix::fs::mkdirat(&folder, "deep", Mode::RWXU).unwrap();
        folder = rustix::fs::openat(&folder, "deep", OFlags::PATH, Mode::empty()).unwrap();
    }
    rustix::fs::symlinkat(&at.outside, &folder, "link").unwrap();
    fs::set_permissions(at.inside.join("deep/deep"), fs::Permissions::from_mode(0o0)).unwrap();
    at.workspace.remove(&"deep".parse().unwrap()).unwrap();
    assert_eq!(fs::read_dir(&at.inside).unwrap().count(), 0);
    assert!(at.outside.join("file").exists());
}
