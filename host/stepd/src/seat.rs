//! Binding a task to its CPUs and memory.
//!
//! A child inherits both from the thread that starts it. So the helper takes each task's seat for a
//! moment, and needs no `fork`.

#![allow(unsafe_code)]

use muster_step::{Seat, number_list};
use nix::errno::Errno;
use std::ffi::c_ulong;
use std::io;

const WORD_BITS: usize = c_ulong::BITS as usize;

/// A bit for as many CPUs as Linux can have.
type Mask = [c_ulong; 8192 / WORD_BITS];

/// Dropping it gives the seat up.
pub struct Sitting {
    cpus: Mask,
    has_bound_memory: bool,
}

/// With `prefer`, memory comes from other NUMA nodes too once the first of the seat's is full.
pub fn take(seat: &Seat, prefer: bool) -> io::Result<Sitting> {
    let failed = |what: &str, numbers: &[u32], errno: Errno| {
        io::Error::other(format!("cannot bind to {what} {}: {}", number_list(numbers), errno.desc()))
    };
    let mut sitting = Sitting { cpus: mask(&[]), has_bound_memory: !seat.numa_nodes.is_empty() };
    // SAFETY: it writes no more than the size that it is given.
    let read = unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, 0, size_of::<Mask>(), sitting.cpus.as_mut_ptr())
    };
    Errno::result(read)
        .and_then(|_| set_cpus(&mask(&seat.cpus)))
        .map_err(|errno| failed("CPUs", &seat.cpus, errno))?;
    if sitting.has_bound_memory {
        let policy = if prefer { libc::MPOL_PREFERRED } else { libc::MPOL_BIND };
        match set_memory(policy, &seat.numa_nodes) {
            // A kernel without NUMA has only the one node.
            Err(Errno::ENOSYS) if seat.numa_nodes == [0] => {}
            bound => bound.map_err(|errno| failed("NUMA nodes", &seat.numa_nodes, errno))?,
        }
    }
    Ok(sitting)
}

impl Drop for Sitting {
    fn drop(&mut self) {
        let _ = set_cpus(&self.cpus);
        if self.has_bound_memory {
            let _ = set_memory(libc::MPOL_DEFAULT, &[]);
        }
    }
}

fn mask(numbers: &[u32]) -> Mask {
    let mut mask: Mask = [0; _];
    for &number in numbers {
        if let Some(word) = mask.get_mut(number as usize / WORD_BITS) {
            *word |= 1 << (number as usize % WORD_BITS);
        }
    }
    mask
}

fn set_cpus(cpus: &Mask) -> Result<(), Errno> {
    // SAFETY: it reads no more than the size that it is given.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of::<Mask>(), cpus.as_ptr()) })
        .map(drop)
}

fn set_memory(policy: i32, nodes: &[u32]) -> Result<(), Errno> {
    let nodes = mask(nodes);
    // SAFETY: it reads no more than the number of bits that it is given.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_set_mempolicy, policy, nodes.as_ptr(), 8 * size_of::<Mask>())
    })
    .map(drop)
}
