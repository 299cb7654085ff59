//! Files as base64 in JSON. Reads and writes both hold one chunk at a time.

use super::{
    body::{Collector, copy_body},
    failure::Reply,
    files::{chunks, sized},
    large_field::{FieldSplitter, Part},
    request::{Live, Query},
    state::App,
};
use crate::{
    ErrorKind, Result, Upload,
    api::{
        Done, FileContent, WriteRequest,
        base64_text::{BASE64, Base64Decoder},
        paths,
    },
    model::parse_mode,
};
use axum::{Json, body::Body, response::Response};
use base64::Engine;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

const MAX_READ: u64 = 64 << 20;
const FIELD: &str = "contentBase64";

/// Reads a file of up to 64 MiB as base64.
#[utoipa::path(get, path = paths::FILE_CONTENT, operation_id = "readFile", tag = "base64_file",
    params(("path" = String, Query, example = "src/index.ts")),
    responses((status = 200, description = "Done", body = FileContent)))]
pub async fn read(Live(sandbox): Live, query: Query) -> Reply<Response> {
    let path = query.path()?;
    let download = sandbox.files().download_up_to(query.scope()?, &path, MAX_READ).await?;
    let head = format!(r#"{{"path":{},"contentBase64":""#, Value::from(path));
    let tail = r#""}"#;
    let length = (head.len() + tail.len()) as u64 + download.remaining().div_ceil(3) * 4;
    let content = chunks(download).map_ok(|chunk| BASE64.encode(chunk).into());
    Ok(sized(
        "application/json",
        length,
        stream::iter([Ok(head.into())])
            .chain(content)
            .chain(stream::iter([Ok(tail.into())])),
    ))
}

/// Writes a file of up to `SANDBOX_MAX_RENDER_BYTES` from base64, all or nothing.
#[utoipa::path(put, path = paths::FILE_CONTENT, operation_id = "writeFile", tag = "base64_file",
    params(("path" = String, Query, example = "src/index.ts"),
        ("mode" = Option<String>, Query, description = "Permission bits in octal", example = "0755")),
    request_body = WriteRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn write(app: App, Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<Done>> {
    let mode_in_query = query.mode()?;
    let receiver = Receiver {
        splitter: FieldSplitter::new(FIELD),
        decoder: Base64Decoder::new(FIELD),
        upload: sandbox.files().upload(query.scope()?, &query.path()?).await?,
        rest: app.bodies.collector(Some(sandbox.execution_id()), None),
    };
    let Receiver { mut upload, rest, .. } = copy_body(body, receiver, Receiver::receive).await?;
    let rest = rest.finish();
    let request = rest.parse_noting_unknown::<WriteRequest<'_>>()?;
    // The content is probably under another name, and the file must not be emptied for that.
    let mut other_fields = request.unknown;
    other_fields.extend(request.value.mode.as_ref().map(|_| "mode".to_owned()));
    if request.value.content_base64.is_none() && !other_fields.is_empty() {
        let found = other_fields.join(", ");
        return Err(ErrorKind::Invalid
            .error(format!("{FIELD} is required, but the body has only: {found}"))
            .into());
    }
    upload.mode = mode_in_query.or(request.value.mode.as_deref().map(parse_mode).transpose()?);
    upload.commit().await?;
    Ok(Json(Done::with(
        sandbox.files().write_warning(query.scope()?, &query.path()?),
    )))
}

/// Writes a request's content to a file, and keeps the rest of its JSON.
struct Receiver<'a> {
    splitter: FieldSplitter,
    decoder: Base64Decoder,
    upload: Upload,
    rest: Collector<'a>,
}

impl Receiver<'_> {
    async fn receive(mut self, chunk: Bytes) -> Result<Self> {
        let mut json = Vec::new();
        let mut content = Vec::new();
        let mut starts_over = false;
        for part in self.splitter.split(&chunk) {
            match part {
                Part::Json(bytes) => json.extend_from_slice(bytes),
                // If the field comes twice, the last one counts.
                Part::Start => {
                    content.clear();
                    starts_over = true;
                }
                Part::Text(text) => self.decoder.push(text, &mut content)?,
                Part::End => self.decoder.finish(&mut content)?,
            }
        }
        self.rest.push(&json).await?;
        if starts_over {
            self.upload = self.upload.clear().await?;
        }
        if !content.is_empty() {
            self.upload = self.upload.write(content.into()).await?;
        }
        Ok(self)
    }
}
