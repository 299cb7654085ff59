//! What a run's page shows of its workspace: one folder, and the latest pictures and video.

use super::files::{Media, media_of};
use crate::{api::FileInfo, client::Client, error::Result, model::ExecutionId};

const MAX_STILLS: usize = 8;
const MAX_SHOWN_ENTRIES: usize = 500;
/// These hold a project's inputs and its tools' own files. The frames that an MCP client has looked at are results.
const NOT_RESULTS: &str =
    ".git,.venv,public,/build,/.sandbox-home,/.sandbox-changes,/.sandbox-tmp/*,!/.sandbox-tmp/look-*";

pub struct WorkspaceView {
    pub stills: Vec<FileInfo>,
    pub video: Option<FileInfo>,
    /// The folders from the workspace down to the one that is shown.
    pub way: Vec<Folder>,
    pub entries: Result<Vec<FileInfo>>,
    pub left_out: usize,
}

pub struct Folder {
    pub name: String,
    pub path: String,
}

impl WorkspaceView {
    pub async fn read(client: &Client, id: ExecutionId, folder: &str) -> Self {
        let (tree, mut entries) = tokio::join!(
            client.list_entries(id, "", true, NOT_RESULTS),
            client.list_entries(id, folder, false, ".sandbox-*"),
        );
        // A tree that is too large to list has no pictures here, and its folders can still be opened.
        let mut files = tree.unwrap_or_default();
        files.retain(|file| !file.is_dir && file.size > 0);
        files.sort_by(|a, b| b.mod_time.cmp(&a.mod_time));
        let latest = |wanted: Media| {
            files
                .iter()
                .filter(move |file| media_of(&file.path) == Some(wanted))
                .cloned()
        };

        let mut left_out = 0;
        if let Ok(entries) = &mut entries {
            entries.sort_by_key(|entry| !entry.is_dir);
            left_out = entries.len().saturating_sub(MAX_SHOWN_ENTRIES);
            entries.truncate(MAX_SHOWN_ENTRIES);
        }
        Self {
            stills: latest(Media::Picture).take(MAX_STILLS).collect(),
            video: latest(Media::Video).next(),
            way: way_to(folder),
            entries,
            left_out,
        }
    }

    /// The path of an entry of the folder that is shown.
    pub fn path_of(&self, entry: &FileInfo) -> String {
        self.way
            .last()
            .map_or(entry.path.clone(), |folder| format!("{}/{}", folder.path, entry.path))
    }
}

fn way_to(folder: &str) -> Vec<Folder> {
    let names: Vec<&str> = folder.split('/').filter(|name| !name.is_empty()).collect();
    let step = |(index, name): (usize, &&str)| Folder {
        name: name.to_string(),
        path: names[..=index].join("/"),
    };
    names.iter().enumerate().map(step).collect()
}
