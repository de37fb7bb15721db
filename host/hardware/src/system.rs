//! The running system.

use crate::root::{Root, kib_in};
use muster_model::{System, Timestamp};
use std::ffi::OsStr;
use std::time::SystemTime;

/// With the fields that the kernel can fill.
pub fn system(root: &Root) -> System {
    let text = |part: &OsStr| part.to_string_lossy().into_owned();
    let mut system = System::default();
    if let Ok(names) = nix::sys::utsname::uname() {
        system.arch = text(names.machine());
        system.os = [names.sysname(), names.release(), names.version()].map(text).join(" ");
        system.host_name = text(names.nodename());
    }
    if let Ok(state) = nix::sys::sysinfo::sysinfo() {
        system.boot = Timestamp::from(SystemTime::now()).minus_seconds(state.uptime().as_secs());
        system.load = (state.load_average().0 * 100.0) as u32;
    }
    system.free_memory_mib = kib_in(root.path("/proc/meminfo"), "MemAvailable").unwrap_or(0) >> 10;
    system
}
