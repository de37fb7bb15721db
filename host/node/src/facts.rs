//! This machine as it really is.

use muster_model::{Hardware, System, Timestamp};
use muster_runtime::GpuFact;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

/// Processors, memory and scratch space. Resources and features are left to the plugins.
pub fn hardware() -> Hardware {
    let scratch = nix::sys::statvfs::statvfs(&std::env::temp_dir());
    Hardware {
        memory_mib: kib_in("/proc/meminfo", "MemTotal").unwrap_or(0) >> 10,
        tmp_mib: scratch.map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20),
        ..processors(Path::new("/sys/devices/system/cpu"))
    }
}

pub fn system(daemon_start: Timestamp) -> System {
    let text = |part: &OsStr| part.to_string_lossy().into_owned();
    let mut system = System { version: env!("CARGO_PKG_VERSION").into(), daemon_start, ..System::default() };
    if let Ok(names) = nix::sys::utsname::uname() {
        system.arch = text(names.machine());
        system.os = [names.sysname(), names.release(), names.version()].map(text).join(" ");
        system.host_name = text(names.nodename());
    }
    if let Ok(state) = nix::sys::sysinfo::sysinfo() {
        system.boot = Timestamp::from(SystemTime::now()).minus_seconds(state.uptime().as_secs());
        system.load = (state.load_average().0 * 100.0) as u32;
    }
    system.free_memory_mib = kib_in("/proc/meminfo", "MemAvailable").unwrap_or(0) >> 10;
    system
}

/// NVIDIA's GPUs. A machine without the library or the driver has none.
pub fn gpus() -> Result<Vec<GpuFact>, NvmlError> {
    let nvml = match Nvml::init() {
        Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded) => {
            return Ok(Vec::new());
        }
        nvml => nvml?,
    };
    let describe = |index| {
        let gpu = nvml.device_by_index(index)?;
        // GPUs that share the host's memory have no figure of their own.
        let memory_mib = gpu.memory_info().map_or(0, |memory| memory.total >> 20);
        Ok(GpuFact { index, uuid: gpu.uuid()?, model: gpu.name()?, memory_mib })
    };
    (0..nvml.device_count()?).map(describe).collect()
}

/// The figure on a line such as `MemTotal:  1024 kB`.
pub fn kib_in(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    let text = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}

fn processors(sysfs: &Path) -> Hardware {
    // Socket, then core (named by its threads), then how many of them are online.
    let mut sockets = BTreeMap::<String, BTreeMap<String, u32>>::new();
    for cpu in fs::read_dir(sysfs).into_iter().flatten().flatten() {
        let read = |name| fs::read_to_string(cpu.path().join(name));
        if let (Ok(socket), Ok(core)) =
            (read("topology/physical_package_id"), read("topology/thread_siblings_list"))
            && !read("online").is_ok_and(|online| online.trim() == "0")
        {
            *sockets.entry(socket).or_default().entry(core).or_default() += 1;
        }
    }
    let threads = || sockets.values().flat_map(BTreeMap::values).copied();
    let shape = (sockets.len(), sockets.values().map(BTreeMap::len).max(), threads().max());
    let (sockets, cores_per_socket, threads_per_core) = match (threads().sum(), shape) {
        (cpus, (sockets, Some(cores), Some(threads))) if (sockets * cores) as u32 * threads == cpus => {
            (sockets as u32, cores as u32, threads)
        }
        // Some containers hide the topology.
        (0, _) => (1, std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32), 1),
        // Cores of two kinds fit no grid, so each thread counts as a core.
        (cpus, _) => (1, cpus, 1),
    };
    let cpus = sockets * cores_per_socket * threads_per_core;
    Hardware { cpus, sockets, cores_per_socket, threads_per_core, ..Hardware::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(cpus: &[(u32, &str)]) -> (u32, u32, u32, u32) {
        let sysfs = tempfile::tempdir().unwrap();
        fs::create_dir(sysfs.path().join("cpufreq")).unwrap();
        for (number, (socket, siblings)) in cpus.iter().enumerate() {
            let topology = sysfs.path().join(format!("cpu{number}/topology"));
            fs::create_dir_all(&topology).unwrap();
            fs::write(topology.join("physical_package_id"), socket.to_string()).unwrap();
            fs::write(topology.join("thread_siblings_list"), siblings).unwrap();
        }
        let found = processors(sysfs.path());
        (found.cpus, found.sockets, found.cores_per_socket, found.threads_per_core)
    }

    #[test]
    fn threads_are_grouped_by_core_and_socket() {
        assert_eq!(shape(&[(0, "0,2"), (1, "1,3"), (0, "0,2"), (1, "1,3")]), (4, 2, 1, 2));
    }

    #[test]
    fn a_processor_with_two_kinds_of_core_keeps_all_its_threads() {
        assert_eq!(shape(&[(0, "0-1"), (0, "0-1"), (0, "2")]), (3, 1, 3, 1));
    }
}
