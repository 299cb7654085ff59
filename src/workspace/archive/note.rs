//! Reads what [`Packer::add_note`](super::Packer::add_note) has put at the start of a save.

use super::NOTE_KEY;
use flate2::read::GzDecoder;
use std::io::{self, Read};
use tar::{Archive, EntryType, PaxExtensions};

/// More than any note with its headers.
const MAX_READ_BYTES: u64 = 1 << 20;

pub fn read_note(save: impl Read) -> io::Result<Option<String>> {
    let mut tar = Archive::new(GzDecoder::new(save).take(MAX_READ_BYTES));
    let first = tar.entries()?.next().transpose()?;
    let Some(mut header) = first.filter(|entry| entry.header().entry_type() == EntryType::XGlobalHeader) else {
        return Ok(None);
    };
    let mut records = Vec::new();
    header.read_to_end(&mut records)?;
    let mut fields = PaxExtensions::new(&records).flatten();
    let note = fields.find(|field| field.key() == Ok(NOTE_KEY));
    Ok(note.and_then(|note| Some(note.value().ok()?.trim_end().to_owned())))
}
