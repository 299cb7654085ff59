//! Shows a sandbox's pictures to a model, within the size that hosts take.

use super::{commands::run_script, run::RunSandbox};
use crate::{
    error::{ErrorKind, Result},
    model::ExecutionId,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::model::ContentBlock;

/// Some hosts disconnect at a reply of 1 MB. In base64 this leaves room for the text beside it.
pub const MAX_BYTES_PER_REPLY: usize = 690_000;
pub const MAX_FILE_BYTES: u64 = 64 << 20;
/// A picture that is too large is tried with its longer side at each of these.
const SIDES: [&str; 5] = ["1568", "1024", "720", "480", "240"];
/// The file is opened as ffmpeg's input, so that neither its name nor its ending means anything to ffmpeg.
/// JPEG has no transparency, and both a black and a white logo show on grey.
const SHRINK: &str = r#"exec ffmpeg -v error -y -i - -frames:v 1 -q:v 5 -vf "
    scale='min($3,iw)':'min($3,ih)':force_original_aspect_ratio=decrease, format=rgba, split[picture][copy];
    [copy]lutrgb=128:128:128:255[grey]; [grey][picture]overlay=format=rgb" "$2" <"$1""#;

/// It goes by the bytes, because a wrong type makes some hosts fail at every later turn.
pub fn media_type_of(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// Saves leave that folder out.
pub fn temporary_jpeg() -> String {
    format!("/workspace/.sandbox-tmp/{}.jpeg", ExecutionId::random())
}

pub async fn show_file(sandbox: &RunSandbox, path: &str, max_bytes: usize) -> Result<ContentBlock> {
    show(sandbox, path, sandbox.read(path, MAX_FILE_BYTES).await?, max_bytes).await
}

/// `bytes` are those of the file at `path`. If they are too many, a smaller JPEG is made of it.
pub async fn show(sandbox: &RunSandbox, path: &str, mut bytes: Vec<u8>, max_bytes: usize) -> Result<ContentBlock> {
    if bytes.len() > max_bytes {
        let smaller = temporary_jpeg();
        let shrunk = shrink(sandbox, path, &smaller, max_bytes).await;
        sandbox.client.remove(sandbox.id, &smaller).await?;
        bytes = shrunk.map_err(|error| {
            error.context(format_args!(
                "the picture has over {max_bytes} bytes, and can't be shrunk"
            ))
        })?;
    }
    let media_type = media_type_of(&bytes).ok_or_else(|| ErrorKind::Invalid.error("the file is no picture"))?;
    Ok(ContentBlock::image(BASE64_STANDARD.encode(bytes), media_type))
}

async fn shrink(sandbox: &RunSandbox, path: &str, smaller: &str, max_bytes: usize) -> Result<Vec<u8>> {
    // A shell would not expand a `~` in it.
    let source = sandbox.client.stat(sandbox.id, path).await?.path;
    for side in SIDES {
        run_script(sandbox, SHRINK, &[&source, smaller, side]).await?;
        let bytes = sandbox.read(smaller, MAX_FILE_BYTES).await?;
        if bytes.len() <= max_bytes {
            return Ok(bytes);
        }
    }
    Err(ErrorKind::TooLarge.error("it stays too large"))
}
