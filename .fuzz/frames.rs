//! A runner's frames mean the same however they are cut, and a request that is read is read exactly.
#![no_main]

use bytes::Bytes;
use sandbox_executor_fuzz::{
    decoder::{Decoder, Reply},
    protocol::{HEADER_LEN, Request},
};

fn decode(bytes: &[u8], size: usize) -> Vec<Option<Reply>> {
    let mut decoder = Decoder::default();
    let mut replies = Vec::new();
    for mut input in bytes.chunks(size).map(Bytes::copy_from_slice) {
        while let Some(reply) = decoder.next(&mut input).transpose() {
            match reply {
                Ok(Reply::Output(stream, piece)) => {
                    replies.extend((0..piece.len()).map(|at| Some(Reply::Output(stream, piece.slice(at..=at)))));
                }
                Ok(reply) => replies.push(Some(reply)),
                Err(_) => return replies.into_iter().chain([None]).collect(),
            }
        }
    }
    replies
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (size, bytes) = input;
    assert_eq!(decode(bytes, usize::from(size) + 1), decode(bytes, usize::MAX));
    if let Some(request) = Request::decode(bytes) {
        assert!(Request::decode(&request.encode()[HEADER_LEN..]) == Some(request));
    }
});
