//! The static program inside every container. It holds no secret and no engine client.
//!
//! It shares a user with the code that it runs, so it is non-dumpable (no tracing, no access to its
//! descriptors), and as PID 1 or a runner it has one thread, so that a full process table can't stop it.
//! `build.rs` compiles it with the standard library alone.
#![expect(clippy::disallowed_types, reason = "starting commands is this program's job")]

#[path = "../workspace/appearance.rs"]
mod appearance;
mod ask;
mod attributes;
mod blocks;
mod cgroup;
mod changes;
mod child;
mod connect;
#[path = "../workspace/copy.rs"]
mod copy;
mod files;
mod filter;
#[path = "../workspace/floor.rs"]
#[expect(dead_code, reason = "the daemon chooses the floor for a save")]
mod floor;
mod init;
mod input;
mod jobs;
#[path = "../protocol.rs"]
#[expect(dead_code, reason = "the other half is the daemon's")]
mod protocol;
mod relay;
mod replies;
mod runner;
mod sys;
mod terminal;
mod tree;
mod watch;
mod writes;

use std::{io, process::ExitCode};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let ["ask", argv @ ..] = &arguments[..] {
        return ask::run(argv).into();
    }
    let protected = sys::become_non_dumpable().and_then(|()| sys::forbid_new_privileges());
    let result = protected.and_then(|()| match arguments[..] {
        ["init"] => init::run(),
        ["runner"] => runner::run(),
        ["probe", file, folder] => jobs::probe(file, folder),
        ["writes", ..] => {
            writes::report(&arguments[1..]);
            Ok(())
        }
        ["connect", port] => connect::run(port),
        ["files", ..] => files::run(&arguments[1..]),
        ["unpack", from, to, floor] => jobs::unpack(from, to, copier_with(floor)?),
        ["passwd"] => jobs::print_passwd(),
        ["check-folder", path] => {
            jobs::check_folder(path);
            Ok(())
        }
        ["keep-changes", current, original, upper, out, floor, ..] => {
            let layers = changes::Layers {
                current: current.as_ref(),
                original: (!original.is_empty()).then(|| original.as_ref()),
                upper: (!upper.is_empty()).then(|| upper.as_ref()),
                left_out: &arguments[6..],
            };
            changes::keep(&layers, out.as_ref(), copier_with(floor)?)
        }
        ["apply-changes", kept, folder, floor] => changes::apply(kept.as_ref(), folder.as_ref(), copier_with(floor)?),
        _ => Err(io::Error::other("this program is for sandbox-executor's own use")),
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if matches!(arguments[..], ["files" | "connect", ..]) => report_number_of(&error),
        Err(error) => {
            eprintln!("{error}");
            match error.kind() {
                io::ErrorKind::StorageFull => protocol::NO_ROOM.into(),
                _ => ExitCode::FAILURE,
            }
        }
    }
}

fn copier_with(floor_bytes: &str) -> io::Result<copy::TreeCopier> {
    let floor = floor::DiskFloor(floor_bytes.parse().map_err(io::Error::other)?);
    Ok(copy::TreeCopier { owner: None, floor })
}

fn report_number_of(error: &io::Error) -> ExitCode {
    const EACCES: i32 = 13;
    // The error of a copy has lost its number, since it names the file that may not be read.
    let denied = (error.kind() == io::ErrorKind::PermissionDenied).then_some(EACCES);
    match error.raw_os_error().or(denied) {
        Some(number) => eprintln!("{number}"),
        None => eprintln!("{error}"),
    }
    protocol::SYSTEM_CALL_FAILED.into()
}
