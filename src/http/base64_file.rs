//! Files as base64 in JSON. A read holds one chunk at a time; a write holds its request and one chunk.

use super::{
    Done, State,
    failure::Reply,
    files::{chunks, sized},
    lenient::Escaped,
    ok,
    request::{Live, Query},
};
use crate::{ErrorKind, Result, error::Doing};
use axum::{Json, body::Body, response::Response};
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use std::io::Write;

const MAX_READ: u64 = 64 << 20;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
struct WriteRequest<'a> {
    #[serde(borrow)]
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    content_base64: Option<Escaped<'a>>,
}

/// The reply is written piece by piece, so this only describes it.
#[derive(utoipa::ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code)]
struct FileContent {
    path: String,
    content_base64: String,
}

/// Reads a file of up to 64 MiB as base64.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/files/content", operation_id = "readFile",
    params(("path" = String, Query, example = "src/index.ts")),
    responses((status = 200, description = "Done", body = FileContent)))]
pub async fn read(Live(sandbox): Live, query: Query) -> Reply<Response> {
    let path = query.path()?;
    let download = sandbox.download_up_to(&path, MAX_READ).await?;
    let (head, tail) = (format!(r#"{{"path":{},"contentBase64":""#, Value::from(path)), r#""}"#);
    let length = (head.len() + tail.len()) as u64 + download.remaining().div_ceil(3) * 4;
    let content = chunks(download).map_ok(|chunk| BASE64.encode(chunk).into());
    Ok(sized(
        "application/json",
        length,
        stream::iter([Ok(head.into())]).chain(content).chain(stream::iter([Ok(tail.into())])),
    ))
}

/// Writes a file from base64, all or nothing.
#[utoipa::path(put, path = "/api/v1/sandboxes/{id}/files/content", operation_id = "writeFile",
    params(("path" = String, Query, example = "src/index.ts")),
    request_body = WriteRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn write(api: State, Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<Done>> {
    let mut upload = sandbox.upload(&query.path()?).await?;
    let body = api.bodies.read(Some(sandbox.execution_id()), body).await?;
    upload.make_room(body.len() as u64 / 4 * 3).await?;
    let fill = move |file: &mut std::fs::File| {
        let request: WriteRequest<'_> = body.parse()?;
        decode("contentBase64", request.content_base64.unwrap_or(Escaped("")), 64 << 10, file)
    };
    upload.fill(fill).await?.commit().await?;
    Ok(ok())
}

/// Decodes about `step` characters at a time. Line breaks are skipped. .NET writes `+` as `\u002B`,
/// so escapes are everyday input.
pub fn decode(field: &str, Escaped(mut text): Escaped<'_>, step: usize, out: &mut impl Write) -> Result<()> {
    let invalid = || ErrorKind::Invalid.error(format!("invalid {field}: it is not base64"));
    let (mut pending, mut decoded) = (Vec::new(), Vec::new());
    while !text.is_empty() {
        // An escape has at most six characters, and none that base64 allows has a second backslash.
        let mut end = step.min(text.len());
        if let Some(escape) =
            text.as_bytes()[..end].iter().rev().take(5).position(|&byte| byte == b'\\').filter(|_| end < text.len())
        {
            end -= escape + 1;
        }
        let (piece, rest) = text.split_at_checked(end).ok_or_else(invalid)?;
        let piece: String = serde_json::from_str(&format!("\"{piece}\"")).map_err(|_| invalid())?;
        piece.split_ascii_whitespace().for_each(|line| pending.extend(line.as_bytes()));
        text = rest;

        // The last group, which alone may be padded, waits for the end.
        let whole = if text.is_empty() { pending.len() } else { pending.len().saturating_sub(1) / 4 * 4 };
        if !text.is_empty() && pending[..whole].ends_with(b"=") {
            return Err(invalid());
        }
        decoded.clear();
        BASE64.decode_vec(&pending[..whole], &mut decoded).map_err(|_| invalid())?;
        out.write_all(&decoded).doing("write the file")?;
        pending.drain(..whole);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(text: &str, step: usize) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        decode("field", Escaped(text), step, &mut out).ok().map(|()| out)
    }

    #[test]
    fn escapes_and_line_breaks_decode_wherever_the_pieces_end() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let bytes: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(..)).collect();
            let mut spell = |letter: char| match random.u8(..6) {
                0 => format!("\\u{:04X}", letter as u32),
                1 => format!("{letter}\\r\\n"),
                _ if letter == '/' => "\\/".into(),
                _ => letter.into(),
            };
            let text: String = BASE64.encode(&bytes).chars().map(&mut spell).collect();
            assert_eq!(decoded(&text, random.usize(6..40)), Some(bytes), "{text}");
        }
    }

    #[test]
    fn what_is_not_base64_is_refused_wherever_the_pieces_end() {
        for text in ["QQ==QUJD", "QUJDQ", "QUJD!!!!", "QUJDé€é€", r"QUJD\\\\\\\\QUJD", r#"QUJD\"QUJ"#] {
            assert!((6..20).all(|step| decoded(text, step).is_none()), "{text}");
        }
    }
}
