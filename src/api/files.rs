//! Requests and replies about files and archives.

use super::{common::timestamp, lenient::Escaped};
use crate::{sandbox::Imported, workspace::Entry};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Listed)]
pub struct FileEntry {
    name: String,
    /// The path from the root of its scope. A listing that is not recursive leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    is_dir: bool,
    size: u64,
    mod_time: String,
    /// Its permission bits in octal, such as `0644`.
    mode: String,
    /// What it holds, if it is a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    link_target: Option<String>,
    /// Its owner's uid, with `scope=container`.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<u32>,
    /// Its extended attributes in the namespace `user`, with `scope=container`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
}

/// An entry of a workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FileInfo {
    /// Its path from the workspace's root.
    pub path: String,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// Its size in bytes.
    pub size: u64,
    /// When it was last changed, in RFC 3339.
    #[serde(default)]
    pub mod_time: String,
    /// Its permission bits, such as `0o644`.
    pub mode: u32,
    /// If it is a link, what that holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_target: Option<String>,
    /// Its owner's uid, if its path is as a command sees it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<u32>,
    /// Its extended attributes in the namespace `user`, in the same case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct WatchRequest {
    /// As a command sees it. By default the run's `workdir`.
    pub path: String,
    pub recursive: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WatchStarted {
    pub id: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct MoveRequest {
    #[schema(required, example = "src/index.ts")]
    #[serde(default)]
    pub from: String,
    /// The whole new path.
    #[schema(required, example = "src/main.ts")]
    #[serde(default)]
    pub to: String,
    /// The same as in the query.
    #[serde(default)]
    pub scope: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct MkdirRequest {
    #[schema(required, example = "public/clips")]
    #[serde(default)]
    pub path: String,
    /// The same as in the query.
    #[serde(default)]
    pub scope: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WriteRequest<'a> {
    #[serde(borrow)]
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    pub content_base64: Option<Escaped<'a>>,
    /// The same as in the query. It is a text, because a number could be meant as octal or as decimal.
    pub mode: Option<String>,
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "the reply is written piece by piece, so this only describes it")]
pub struct FileContent {
    path: String,
    content_base64: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Restored)]
pub struct ImportResult {
    files: u64,
    directories: u64,
    bytes: u64,
    template_compared: bool,
    dependencies_match_template: bool,
    pub extra_dependencies: Vec<String>,
}

impl FileEntry {
    pub fn new(entry: Entry, with_path: bool) -> Self {
        Self {
            name: entry.name,
            path: with_path.then_some(entry.path),
            is_dir: entry.is_dir,
            size: entry.size,
            mod_time: timestamp(entry.modified),
            mode: format!("{:04o}", entry.mode),
            link_target: entry.link_target,
            owner: entry.owner,
            attributes: entry.attributes,
        }
    }

    pub fn into_info(self) -> FileInfo {
        FileInfo {
            path: self.path.unwrap_or(self.name),
            is_dir: self.is_dir,
            size: self.size,
            mod_time: self.mod_time,
            mode: u32::from_str_radix(&self.mode, 8).unwrap_or_default(),
            link_target: self.link_target,
            owner: self.owner,
            attributes: self.attributes,
        }
    }
}

impl From<Imported> for ImportResult {
    fn from(
        Imported {
            totals,
            extra_dependencies,
        }: Imported,
    ) -> Self {
        Self {
            files: totals.files,
            directories: totals.directories,
            bytes: totals.bytes,
            template_compared: extra_dependencies.is_some(),
            dependencies_match_template: extra_dependencies.as_ref().is_some_and(Vec::is_empty),
            extra_dependencies: extra_dependencies.unwrap_or_default(),
        }
    }
}
