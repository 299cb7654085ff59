//! Daemons whose sandboxes run the real runtime image.

use super::{Daemon, Home, engine, output_of};
use std::{
    fs,
    os::unix::fs::{lchown, symlink},
    path::PathBuf,
    process::Command,
    sync::{Arc, LazyLock},
};

const IMAGE: (&str, &str) = ("SANDBOX_IMAGE", "");

/// The image's template takes most of a minute to unpack and remove, so one daemon unpacks it for all.
static TEMPLATES: LazyLock<PathBuf> = LazyLock::new(|| {
    let home = Home::new();
    let root = engine::state().join("templates").join(engine::name());
    fs::create_dir_all(&root)
        .and_then(|()| lchown(&root, Some(home.user.0), Some(home.user.1)))
        .unwrap();
    home.launch(
        &mut home.command(&[IMAGE, ("SANDBOX_ROOT", root.to_str().unwrap())]),
        "listening",
    )
    .unwrap();
    root.join(".executor/templates")
});

impl Home {
    #[track_caller]
    pub fn start_with_remotion(self: &Arc<Self>, settings: &[(&str, &str)]) -> Daemon {
        let own = self.root().join(".executor/templates");
        fs::create_dir_all(&own).unwrap();
        for template in fs::read_dir(&*TEMPLATES).unwrap().flatten() {
            symlink(template.path(), own.join(template.file_name())).unwrap();
        }
        output_of(
            Command::new("chown")
                .args(["-Rh", "--reference"])
                .arg(&self.path)
                .arg(&self.path),
        );
        self.start(&[&[IMAGE], settings].concat())
    }
}

#[track_caller]
pub fn remotion_daemon(settings: &[(&str, &str)]) -> Daemon {
    Home::new().start_with_remotion(settings)
}
