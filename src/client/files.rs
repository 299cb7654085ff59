//! Files and archives.

use super::{Client, FileInfo, broken};
use crate::{ExecutionId, Result};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Body, Method};
use serde::Deserialize;
use std::io;

impl Client {
    /// All entries below a folder, by path. It goes into no link and no `node_modules`.
    pub async fn list_tree(&self, id: ExecutionId, path: &str) -> Result<Vec<FileInfo>> {
        self.json(self.of_run(Method::GET, id, "/files").query(&[("path", path), ("recursive", "true")])).await
    }

    /// Writes a file, all or nothing.
    pub async fn upload(
        &self,
        id: ExecutionId,
        path: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self.of_run(Method::PUT, id, "/files/raw").query(&[("path", path)]);
        self.send(request.body(Body::wrap_stream(content))).await.map(drop)
    }

    /// A file's size and its content.
    pub async fn download(&self, id: ExecutionId, path: &str) -> Result<(u64, BoxStream<'static, Result<Bytes>>)> {
        let response = self.send(self.of_run(Method::GET, id, "/files/raw").query(&[("path", path)])).await?;
        Ok((response.content_length().unwrap_or(0), response.bytes_stream().map_err(broken).boxed()))
    }

    /// Replaces the workspace with a tar, and gives `name@spec` of each dependency that the template lacks.
    pub async fn import(
        &self,
        id: ExecutionId,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Restored {
            extra_dependencies: Vec<String>,
        }
        let request = self.of_run(Method::PUT, id, "/workspace/archive").body(Body::wrap_stream(archive));
        Ok(self.json::<Restored>(request).await?.extra_dependencies)
    }
}
