//! One cgroup, which under v1 is a folder in each controller's hierarchy.

use crate::{ConfineError, Limits, at, fence};
use cgroups_rs::cpuset::CpuSetController;
use cgroups_rs::devices::{DevicePermissions, DeviceType, DevicesController};
use cgroups_rs::memory::MemController;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// Held while a group is made, so that no thread finds one whose limits are yet to be set.
static MAKING: Mutex<()> = Mutex::new(());

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub(crate) branches: Vec<Branch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Branch {
    pub path: PathBuf,
    pub is_v2: bool,
    pub controllers: Vec<String>,
}

/// Open files through which a new process enters a group.
pub struct Doors(Vec<File>);

impl Doors {
    /// Moves the calling process, which must have one thread. It neither allocates nor locks.
    pub fn enter(&self) -> Result<(), Errno> {
        self.0.iter().try_for_each(|door| nix::unistd::write(door, b"0").map(drop))
    }
}

impl Group {
    pub(crate) fn of(branches: Vec<Branch>) -> Self {
        Self { branches }
    }

    /// It need not exist.
    pub fn child(&self, name: &str) -> Self {
        Self::of(
            self.branches
                .iter()
                .map(|branch| Branch { path: branch.path.join(name), ..branch.clone() })
                .collect(),
        )
    }

    /// One that exists is left as it is.
    pub fn make(&self, limits: &Limits) -> Result<(), ConfineError> {
        let _alone = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
        for branch in &self.branches {
            match fs::create_dir(&branch.path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => {
                    made.map_err(at(&branch.path))?;
                    branch.limit(limits).inspect_err(|_| drop(fs::remove_dir(&branch.path)))?;
                }
            }
        }
        Ok(())
    }

    pub fn doors(&self) -> Result<Doors, ConfineError> {
        // Moving one thread spares v1 a lock that waits for every CPU.
        let files = self
            .branches
            .iter()
            .map(|branch| branch.path.join(if branch.is_v2 { "cgroup.procs" } else { "tasks" }));
        files
            .map(|file| File::options().write(true).open(&file).map_err(at(&file)))
            .collect::<Result<_, _>>()
            .map(Doors)
    }

    /// Moves a process here. Its later children are born here.
    pub fn admit(&self, pid: Pid) -> Result<(), ConfineError> {
        let mut files = self.branches.iter().map(|branch| branch.path.join("cgroup.procs"));
        files.try_for_each(|file| fs::write(&file, pid.to_string()).map_err(at(&file)))
    }

    /// Not those of the groups beneath it.
    pub fn members(&self) -> Vec<Pid> {
        self.branch("memory").map(|branch| members(&branch.path)).unwrap_or_default()
    }

    /// How many of its processes the kernel has killed for want of memory.
    pub fn oom_kills(&self) -> u32 {
        let read = |branch: &Branch| {
            fs::read_to_string(branch.path.join(if branch.is_v2 {
                "memory.events"
            } else {
                "memory.oom_control"
            }))
            .ok()
        };
        let text = self.branch("memory").and_then(read).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }

    /// Kills every process in and beneath it, and removes it. False while some have yet to die.
    pub fn remove(&self) -> bool {
        self.branches.iter().filter(|branch| !remove(&branch.path)).count() == 0
    }

    fn branch(&self, controller: &str) -> Option<&Branch> {
        self.branches.iter().find(|branch| branch.has(controller))
    }
}

impl Branch {
    fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|own| own == controller)
    }

    fn limit(&self, limits: &Limits) -> Result<(), ConfineError> {
        let above = self.path.parent().unwrap_or(&self.path);
        if self.is_v2 {
            let (file, wanted) = (
                above.join("cgroup.subtree_control"),
                self.controllers.iter().filter(|name| *name != "devices"),
            );
            fs::write(&file, wanted.map(|name| format!("+{name} ")).collect::<String>())
                .map_err(at(&file))?;
        }
        if self.has("cpuset") {
            // Under v1 an empty set admits no process. Under v2 it is the set above.
            let list = |numbers: &[u32], name| match numbers {
                [] if !self.is_v2 => fs::read_to_string(above.join(name)).map_err(at(&above.join(name))),
                _ => Ok(numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(",")),
            };
            let cpuset = CpuSetController::new(self.path.clone(), self.is_v2);
            cpuset.set_cpus(&list(&limits.cpus, "cpuset.cpus")?)?;
            cpuset.set_mems(&list(&limits.numa_nodes, "cpuset.mems")?)?;
        }
        if self.has("memory") && !self.is_v2 {
            // Kernels before 5.11 may have it off, and refuse the write where the group above has it on.
            let _ = fs::write(self.path.join("memory.use_hierarchy"), "1");
        }
        if self.has("memory") && limits.memory_mib > 0 {
            let bytes = i64::try_from(limits.memory_mib.saturating_mul(1 << 20)).unwrap_or(i64::MAX);
            let memory = MemController::new(self.path.clone(), self.is_v2);
            memory.set_limit(bytes)?;
            // v2 counts swap apart, and v1 with memory. A kernel that does not count it has neither file.
            if memory.set_memswap_limit(if self.is_v2 { 0 } else { bytes }).is_err() && !self.is_v2 {
                memory.set_swappiness(0)?;
            }
        }
        if !self.has("devices") || limits.closed.is_empty() {
            return Ok(());
        }
        if self.is_v2 {
            return fence::attach(&File::open(&self.path).map_err(at(&self.path))?, &limits.closed)
                .map_err(ConfineError::Fence);
        }
        let devices = DevicesController::new(self.path.clone());
        for device in &limits.closed {
            let kind = if device.is_block { DeviceType::Block } else { DeviceType::Char };
            devices.deny_device(kind, device.major.into(), device.minor.into(), &DevicePermissions::all())?;
        }
        Ok(())
    }
}

/// v2 lists a process of another PID namespace as 0, which to `kill` would mean the caller's own group.
pub(crate) fn members(path: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 0).map(Pid::from_raw).collect()
}

fn remove(path: &Path) -> bool {
    let is_gone = || fs::remove_dir(path).map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true);
    if is_gone() {
        return true;
    }
    // Linux 5.14 and later can do it at once under v2. Otherwise a process that forks now is caught next time.
    if fs::write(path.join("cgroup.kill"), "1").is_err() {
        for pid in members(path) {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove(&entry.path());
        }
    }
    is_gone()
}
