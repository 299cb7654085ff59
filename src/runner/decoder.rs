//! Reads a runner's frames. They come from inside a sandbox, so they are untrusted.

use crate::protocol::{self, HEADER_LEN, Kind, MAX_REPLY, Status};
use bytes::{Buf, Bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Pong,
    /// A frame's payload, or as much of it as has arrived.
    Output(Stream, Bytes),
    InputTaken,
    Started {
        pid: u32,
    },
    FirstExit(Status),
    Exit(Status),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Garbled;

/// It never holds more than a header and a status: output is passed on as slices of the input.
#[derive(Default)]
pub struct Decoder {
    held: Vec<u8>,
    output: Option<(Stream, usize)>,
}

impl Decoder {
    /// Takes the next reply off `input`; `None` once all of `input` is used up.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Reply>, Garbled> {
        while !input.is_empty() {
            if let Some((stream, left)) = self.output {
                let piece = input.split_to(left.min(input.len()));
                self.output = Some((stream, left - piece.len())).filter(|(_, left)| *left > 0);
                return Ok(Some(Reply::Output(stream, piece)));
            }
            self.held.push(input.get_u8());
            let Some((header, payload)) = self.held.split_first_chunk::<HEADER_LEN>() else {
                continue;
            };
            let mut reply = None;
            match protocol::parse_header(*header).ok_or(Garbled)? {
                (Kind::Pong, 0) => reply = Some(Reply::Pong),
                (Kind::Stdout, length @ 1..=MAX_REPLY) => self.output = Some((Stream::Stdout, length)),
                (Kind::Stderr, length @ 1..=MAX_REPLY) => self.output = Some((Stream::Stderr, length)),
                (Kind::InputTaken, 0) => reply = Some(Reply::InputTaken),
                (Kind::Started, 4) => match payload.try_into() {
                    Ok(pid) => {
                        reply = Some(Reply::Started {
                            pid: u32::from_be_bytes(pid),
                        })
                    }
                    Err(_) => continue,
                },
                (Kind::Exit | Kind::FirstExit, Status::LEN) if payload.len() < Status::LEN => continue,
                (Kind::FirstExit, Status::LEN) => {
                    reply = Some(Reply::FirstExit(Status::decode(payload).ok_or(Garbled)?))
                }
                (Kind::Exit, Status::LEN) => reply = Some(Reply::Exit(Status::decode(payload).ok_or(Garbled)?)),
                _ => return Err(Garbled),
            }
            self.held.clear();
            if reply.is_some() {
                return Ok(reply);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::*;

    /// The replies, with output taken apart into single bytes so that chunking can't show.
    fn decode(bytes: &[u8], chunk: usize) -> (Vec<Reply>, bool) {
        let mut decoder = Decoder::default();
        let mut replies = Vec::new();
        for mut input in bytes.chunks(chunk).map(Bytes::copy_from_slice) {
            loop {
                match decoder.next(&mut input) {
                    Ok(Some(Reply::Output(stream, piece))) => {
                        replies.extend((0..piece.len()).map(|at| Reply::Output(stream, piece.slice(at..=at))));
                    }
                    Ok(Some(reply)) => replies.push(reply),
                    Ok(None) => break,
                    Err(Garbled) => return (replies, false),
                }
                assert!(decoder.held.len() <= HEADER_LEN + Status::LEN);
            }
        }
        (replies, true)
    }

    #[test]
    fn chunking_changes_nothing_even_in_damaged_input() {
        let mut random = fastrand::Rng::with_seed(3);
        let status = Status {
            cause: Cause::TimedOut,
            code: 137,
            oom_kills: 2,
            peak_mib: 70_000,
        };
        let mut refused = 0;
        for _ in 0..3000 {
            let text: Vec<u8> = (0..random.usize(1..20)).map(|_| random.u8(..)).collect();
            let mut bytes = [frame(Kind::Pong, &[]), frame(Kind::Stderr, &text), status.encode()].concat();
            let output = text
                .iter()
                .map(|&byte| Reply::Output(Stream::Stderr, vec![byte].into()));
            let expected = [Reply::Pong]
                .into_iter()
                .chain(output)
                .chain([Reply::Exit(status)])
                .collect();
            assert_eq!(decode(&bytes, random.usize(1..40)), (expected, true));

            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let whole = decode(&bytes, bytes.len());
            assert_eq!(decode(&bytes, random.usize(1..9)), whole);
            refused += usize::from(!whole.1);
        }
        assert!(refused > 500);
    }

    #[test]
    fn controls_survive_the_wire_and_never_end_in_podmans_detach_key() {
        let size = WindowSize { cols: 300, rows: 16 };
        for control in [
            Control::Input(vec![16]),
            Control::EndInput,
            Control::Signal(16),
            Control::Resize(size),
        ] {
            let frame = control.clone().encode();
            let (header, payload) = frame.split_first_chunk().unwrap();
            let (kind, length) = parse_header(*header).unwrap();
            assert_eq!(length, payload.len());
            assert_ne!(frame.last(), Some(&16));
            assert_eq!(Control::decode(kind, payload.into()), Some(control));
        }
    }

    #[test]
    fn requests_survive_the_wire_and_cut_ones_are_refused() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..500 {
            let mut list = || {
                (0..random.usize(..4))
                    .map(|_| random.char(..).to_string())
                    .collect::<Vec<_>>()
            };
            let argv = list();
            let env = list();
            let cwd = list().concat();
            let request = Request {
                argv,
                env,
                cwd,
                stdin: vec![16],
                timeout_ms: random.u64(..),
                keep_stdin_open: random.bool(),
                keep_children: random.bool(),
                report_pid: random.bool(),
                terminal: random.bool().then(|| WindowSize {
                    cols: random.u16(..),
                    rows: random.u16(..),
                }),
                ..Request::default()
            };
            let payload = &request.encode()[HEADER_LEN..];
            assert!(Request::decode(payload) == Some(request));
            assert!(Request::decode(&payload[..random.usize(..payload.len())]).is_none());
        }
    }
}
