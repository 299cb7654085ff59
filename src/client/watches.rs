//! The client's requests that watch a folder.

use super::requests::Client;
use crate::{
    api::{WatchRequest, WatchStarted, paths},
    error::Result,
    model::{Change, ExecutionId},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};

impl Client {
    /// Gives the watch's id.
    pub(crate) async fn add_watch(&self, id: ExecutionId, path: &str, recursive: bool) -> Result<String> {
        let body = WatchRequest {
            path: path.into(),
            recursive,
        };
        let request = self.request_for_run(Method::POST, paths::WATCHES, id).json(&body);
        Ok(self.json::<WatchStarted>(request).await?.id)
    }

    pub(crate) async fn take_changes(&self, id: ExecutionId, watch: &str, wait_seconds: u64) -> Result<Vec<Change>> {
        let request = self.request_for_watch(Method::GET, id, watch);
        self.json(request.query(&[("waitSeconds", wait_seconds)])).await
    }

    pub(crate) async fn remove_watch(&self, id: ExecutionId, watch: &str) -> Result<()> {
        self.call(self.request_for_watch(Method::DELETE, id, watch)).await
    }

    fn request_for_watch(&self, method: Method, id: ExecutionId, watch: &str) -> RequestBuilder {
        let watch = utf8_percent_encode(watch, NON_ALPHANUMERIC).to_string();
        self.request_for_run(method, &paths::WATCH.replace("{watchId}", &watch), id)
    }
}
