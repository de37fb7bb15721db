//! Closing devices under cgroup v2, where a BPF program is asked at every `open`.
//!
//! The numbers and records are those of the kernel's `linux/bpf.h`.

#![allow(unsafe_code)]

use crate::DeviceNumber;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
/// The programs of the groups above still run, and all have to agree.
const ALLOW_MULTI: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SET: u8 = 0xb7;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
}

#[repr(C)]
struct Attach {
    group: u32,
    program: u32,
    kind: u32,
    flags: u32,
}

/// The program stays for as long as the group does.
pub fn attach(group: &File, closed: &[DeviceNumber]) -> io::Result<()> {
    let instructions = program(closed);
    let (count, licence) = (instructions.len() as u32, c"".as_ptr() as u64);
    let load =
        Load { kind: PROG_TYPE_CGROUP_DEVICE, count, instructions: instructions.as_ptr() as u64, licence };
    // SAFETY: the record points at the instructions and the string, which outlive the call. It gives a new file.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) };
    let (group, program) = (group.as_raw_fd() as u32, program.as_raw_fd() as u32);
    // SAFETY: the record holds no pointer.
    unsafe { bpf(PROG_ATTACH, &Attach { group, program, kind: ATTACH_CGROUP_DEVICE, flags: ALLOW_MULTI }) }
        .map(drop)
}

/// The kernel takes the rest of its much larger record to be zeros.
unsafe fn bpf<T>(command: i32, record: &T) -> io::Result<i32> {
    // SAFETY: the size is the record's, and the caller answers for the pointers in it.
    let answer = unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(record), size_of::<T>()) };
    if answer < 0 { Err(io::Error::last_os_error()) } else { Ok(answer as i32) }
}

/// Register 1 points at three words: the kind of device in the low half of the first, the major, and the minor.
fn program(closed: &[DeviceNumber]) -> Vec<Instruction> {
    let step = |code, to: u8, from: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    let answer = |is_allowed: bool| [step(SET, 0, 0, 0, is_allowed.into()), step(EXIT, 0, 0, 0, 0)];
    let mut all = vec![
        step(LOAD_WORD, 2, 1, 0, 0),
        step(AND, 2, 0, 0, 0xffff),
        step(LOAD_WORD, 3, 1, 4, 0),
        step(LOAD_WORD, 4, 1, 8, 0),
    ];
    for device in closed {
        let kind = if device.is_block { 1 } else { 2 };
        let tests = [(2, 4, kind), (3, 3, device.major), (4, 2, device.minor)];
        all.extend(tests.map(|(register, to_next_device, value)| {
            step(SKIP_UNLESS_EQUAL, register, 0, to_next_device, value)
        }));
        all.extend(answer(false));
    }
    all.extend(answer(true));
    all
}
