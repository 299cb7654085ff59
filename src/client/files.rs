//! The client's requests about files and archives.

use super::{execution::broken_reply, requests::Client};
use crate::{
    api::{FileEntry, FileInfo, ImportResult, MkdirRequest, MoveRequest, paths},
    error::Result,
    model::{ExecutionId, Scope},
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Body, Method, RequestBuilder, Response, header};
use std::io;

pub(crate) struct Archive {
    /// How many special files it leaves out.
    pub skipped: u64,
    pub pieces: BoxStream<'static, Result<Bytes>>,
}

impl Client {
    /// All entries below a folder, by path. It goes into no link and no `node_modules`.
    pub async fn list_tree(&self, id: ExecutionId, path: &str) -> Result<Vec<FileInfo>> {
        self.list_entries(id, path, true, "").await
    }

    pub(crate) async fn list_entries(
        &self,
        id: ExecutionId,
        path: &str,
        is_recursive: bool,
        exclude: &str,
    ) -> Result<Vec<FileInfo>> {
        let request = self.request_for_files(Method::GET, paths::FILES, id);
        let query = [
            ("path", path),
            ("recursive", &is_recursive.to_string()),
            ("exclude", exclude),
        ];
        let entries: Vec<FileEntry> = self.json(request.query(&query)).await?;
        Ok(entries.into_iter().map(FileEntry::into_info).collect())
    }

    /// Describes one entry. A link is described by its target.
    pub async fn stat(&self, id: ExecutionId, path: &str) -> Result<FileInfo> {
        let request = self.request_for_files(Method::GET, paths::FILE_STAT, id);
        let entry: FileEntry = self.json(request.query(&[("path", path)])).await?;
        Ok(entry.into_info())
    }

    /// Moves a file, link or folder, and replaces a file at `to`.
    pub async fn rename(&self, id: ExecutionId, from: &str, to: &str) -> Result<()> {
        let body = MoveRequest {
            from: from.into(),
            to: to.into(),
            ..MoveRequest::default()
        };
        self.call(self.request_for_files(Method::POST, paths::FILE_MOVE, id).json(&body))
            .await
    }

    /// Makes a folder and those above it, unless it is there.
    pub async fn make_folder(&self, id: ExecutionId, path: &str) -> Result<()> {
        let body = MkdirRequest {
            path: path.into(),
            ..MkdirRequest::default()
        };
        self.call(self.request_for_files(Method::POST, paths::FILE_MKDIR, id).json(&body))
            .await
    }

    /// Removes a file, link or tree. It is no error if there is none.
    pub async fn remove(&self, id: ExecutionId, path: &str) -> Result<()> {
        self.call(
            self.request_for_files(Method::DELETE, paths::FILES, id)
                .query(&[("path", path)]),
        )
        .await
    }

    /// Writes a file with these permission bits, such as `0o755`, all or nothing.
    pub async fn upload_with_mode(
        &self,
        id: ExecutionId,
        path: &str,
        mode: u32,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self
            .request_for_files(Method::PUT, paths::FILE_RAW, id)
            .query(&[("path", path), ("mode", &format!("{mode:o}"))]);
        self.call(request.body(Body::wrap_stream(content))).await
    }

    /// Writes a file, all or nothing.
    pub async fn upload(
        &self,
        id: ExecutionId,
        path: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self
            .request_for_files(Method::PUT, paths::FILE_RAW, id)
            .query(&[("path", path)]);
        self.send(request.body(Body::wrap_stream(content))).await?;
        Ok(())
    }

    /// Each attribute is `name=value`.
    pub(crate) async fn upload_with_attributes(
        &self,
        id: ExecutionId,
        path: &str,
        attributes: &[String],
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let mut query = vec![("path", path)];
        query.extend(attributes.iter().map(|attribute| ("attribute", attribute.as_str())));
        let request = self.request_for_files(Method::PUT, paths::FILE_RAW, id).query(&query);
        self.call(request.body(Body::wrap_stream(content))).await
    }

    /// A file's size and its content.
    pub async fn download(&self, id: ExecutionId, path: &str) -> Result<(u64, BoxStream<'static, Result<Bytes>>)> {
        let request = self
            .request_for_files(Method::GET, paths::FILE_RAW, id)
            .query(&[("path", path)]);
        let response = self.send(request).await?;
        Ok((
            response.content_length().unwrap_or(0),
            response.bytes_stream().map_err(broken_reply).boxed(),
        ))
    }

    /// The reply's body is still to be read. `range` is the value of a `Range` header.
    pub(crate) async fn open_file(&self, id: ExecutionId, path: &str, range: Option<&str>) -> Result<Response> {
        let mut request = self
            .request_for_files(Method::GET, paths::FILE_RAW, id)
            .query(&[("path", path)]);
        if let Some(range) = range {
            request = request.header(header::RANGE, range);
        }
        self.send(request).await
    }

    /// Replaces the workspace with a tar, and gives `name@spec` of each dependency that the template lacks.
    pub async fn import(
        &self,
        id: ExecutionId,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Vec<String>> {
        let request = self
            .request_for_run(Method::PUT, paths::ARCHIVE, id)
            .body(Body::wrap_stream(archive));
        let result: ImportResult = self.json(request).await?;
        Ok(result.extra_dependencies)
    }

    pub(crate) async fn merge_exact_archive(
        &self,
        id: ExecutionId,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self.request_for_run(Method::PUT, paths::ARCHIVE, id);
        let request = request.query(&[("exact", "true"), ("replace", "false")]);
        self.call(request.body(Body::wrap_stream(archive))).await
    }

    pub(crate) async fn export_exact_archive(&self, id: ExecutionId, path: &str, exclude: &str) -> Result<Archive> {
        let request = self.request_for_run(Method::GET, paths::ARCHIVE, id);
        let request = request.query(&[("exact", "true"), ("path", path), ("exclude", exclude)]);
        let response = self.send(request).await?;
        let skipped = response.headers().get("x-workspace-skipped");
        Ok(Archive {
            skipped: skipped.and_then(|count| count.to_str().ok()?.parse().ok()).unwrap_or(0),
            pieces: response.bytes_stream().map_err(broken_reply).boxed(),
        })
    }

    fn request_for_files(&self, method: Method, path: &str, id: ExecutionId) -> RequestBuilder {
        let request = self.request_for_run(method, path, id);
        match self.scope {
            Scope::Workspace => request,
            Scope::Container => request.query(&[("scope", "container")]),
        }
    }
}
