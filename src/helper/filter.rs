//! Refuses the system calls that reserve disk space without writing it, or that move a file out of its quota.
//!
//! The daemon holds a sandbox to its disk limit by measuring it, which works only while space is
//! taken no faster than it is written. Programs fall back to writing when a file system says that
//! it can't reserve space, so that is the answer they get.

use crate::sys::{self, Instruction};
use std::io;

/// One set of system call numbers, and the value by which the kernel names it.
struct Abi {
    id: u32,
    fallocate: u32,
    ioctl: &'static [u32],
}

/// A 64-bit kernel also runs 32-bit programs. On amd64, x32 has `ioctl` under a second number.
#[cfg(target_arch = "x86_64")]
const ABIS: [Abi; 2] = [
    Abi {
        id: 0xc000_003e,
        fallocate: 285,
        ioctl: &[16, 514],
    },
    Abi {
        id: 0x4000_0003,
        fallocate: 324,
        ioctl: &[54],
    },
];
#[cfg(target_arch = "aarch64")]
const ABIS: [Abi; 2] = [
    Abi {
        id: 0xc000_00b7,
        fallocate: 47,
        ioctl: &[29],
    },
    Abi {
        id: 0x4000_0028,
        fallocate: 352,
        ioctl: &[54],
    },
];

/// A ring can do `fallocate` with no system call of its own.
const IO_URING_SETUP: u32 = 425;
/// It does what `FS_IOC_FSSETXATTR` does, from Linux 6.17 on.
const FILE_SETATTR: u32 = 469;
const X32_BIT: u32 = 0x4000_0000;
/// `FS_IOC_RESVSP`, `FS_IOC_RESVSP64`, `FS_IOC_ZERO_RANGE`, and older XFS's two forms of `ALLOCSP`. Each
/// is without its size, which differs by ABI.
const RESERVING_IOCTLS: [u32; 5] = [0x4000_5828, 0x4000_582a, 0x4000_5839, 0x4000_580a, 0x4000_5824];
/// `FS_IOC_FSSETXATTR` and `FS_IOC_SETFLAGS`, with which a file's owner could change its project, and so its quota.
const PROJECT_IOCTLS: [u32; 2] = [0x4000_5820, 0x4000_6602];
const IOCTL_SIZE_BITS: u32 = 0x3fff_0000;
/// `FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE`, which only frees space.
const PUNCH_HOLE: u32 = 3;

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ABI: u32 = 4;
const SECOND_ARGUMENT: u32 = 24;

const ALLOW: u32 = 0x7fff_0000;
const FAIL_WITH_EOPNOTSUPP: u32 = 0x0005_0000 | 95;
const FAIL_WITH_ENOSYS: u32 = 0x0005_0000 | 38;

/// It holds for this process and all that it starts, and can't be undone.
pub fn install() -> io::Result<()> {
    let mut program = vec![load(ABI)];
    for abi in ABIS {
        let mut calls = vec![load(NUMBER), clear_bits(X32_BIT)];
        calls.extend(if_equal(IO_URING_SETUP, vec![answer(FAIL_WITH_ENOSYS)]));
        calls.extend(if_equal(FILE_SETATTR, vec![answer(FAIL_WITH_ENOSYS)]));
        calls.extend(if_equal(abi.fallocate, judge_fallocate()));
        for &number in abi.ioctl {
            calls.extend(if_equal(number, judge_ioctl()));
        }
        calls.push(answer(ALLOW));
        program.extend(if_equal(abi.id, calls));
    }
    program.push(answer(FAIL_WITH_ENOSYS));
    sys::install_filter(&program)
}

fn judge_fallocate() -> Vec<Instruction> {
    let mut steps = vec![load(SECOND_ARGUMENT)];
    steps.extend(if_equal(PUNCH_HOLE, vec![answer(ALLOW)]));
    steps.push(answer(FAIL_WITH_EOPNOTSUPP));
    steps
}

fn judge_ioctl() -> Vec<Instruction> {
    let mut steps = vec![load(SECOND_ARGUMENT), clear_bits(IOCTL_SIZE_BITS)];
    for request in RESERVING_IOCTLS.into_iter().chain(PROJECT_IOCTLS) {
        steps.extend(if_equal(request, vec![answer(FAIL_WITH_EOPNOTSUPP)]));
    }
    steps.push(answer(ALLOW));
    steps
}

fn load(offset: u32) -> Instruction {
    Instruction {
        code: 0x20,
        operand: offset,
        ..Instruction::default()
    }
}

fn clear_bits(bits: u32) -> Instruction {
    Instruction {
        code: 0x54,
        operand: !bits,
        ..Instruction::default()
    }
}

fn answer(action: u32) -> Instruction {
    Instruction {
        code: 0x06,
        operand: action,
        ..Instruction::default()
    }
}

/// Runs the steps, which must end in an answer, if the loaded value is this one.
fn if_equal(value: u32, mut steps: Vec<Instruction>) -> Vec<Instruction> {
    steps.insert(
        0,
        Instruction {
            code: 0x15,
            skip_if_true: 0,
            skip_if_false: steps.len() as u8,
            operand: value,
        },
    );
    steps
}
