//! Finding this process's cgroups, and taking a folder beneath each.

use crate::group::{Branch, Group, members};
use crate::{ConfineError, DeviceNumber, Limits, at};
use cgroups_rs::cgroup::{UNIFIED_MOUNTPOINT, get_cgroups_relative_paths};
use cgroups_rs::hierarchies::mountinfo_self;
use nix::unistd::Pid;
use std::fs;
use std::path::{Path, PathBuf};

/// Under v2, a group that has processes cannot pass controllers down. So Muster's own move to this one.
const DAEMONS: &str = "muster-daemons";

/// The group that holds all of one node's jobs.
pub struct Tree(Group);

impl Tree {
    /// Makes the group `name`, and tries it out. Where it is goes in the file `record`, for [`Self::recorded`].
    pub fn claim(name: &str, record: &Path) -> Result<Self, ConfineError> {
        if !nix::unistd::geteuid().is_root() {
            return Err(ConfineError::NotRoot);
        }
        let mut branches: Vec<Branch> = Vec::new();
        for controller in ["cpuset", "memory", "devices"] {
            let (path, is_v2) = own_group(controller).ok_or(ConfineError::NoController(controller))?;
            match branches.iter_mut().find(|branch| branch.path == path) {
                Some(branch) => branch.controllers.push(controller.into()),
                None => branches.push(Branch { path, is_v2, controllers: vec![controller.into()] }),
            }
        }
        branches.iter_mut().filter(|branch| branch.is_v2).try_for_each(step_aside)?;
        let tree = Self(Group::of(branches).child(name));
        let json = serde_json::to_vec(&tree.0).map_err(std::io::Error::from);
        json.and_then(|json| fs::write(record, json)).map_err(at(record))?;

        // The major number is one that Linux keeps for local use.
        let closed = vec![DeviceNumber { is_block: false, major: 60, minor: 0 }];
        let trial = tree.0.child("trial");
        let tried = tree
            .0
            .make(&Limits::default())
            .and_then(|()| trial.make(&Limits { memory_mib: 1, closed, ..Limits::default() }));
        trial.remove();
        if tried.is_err() {
            tree.0.remove();
        }
        tried.map(|()| tree)
    }

    /// The one that was last claimed with this name and file, perhaps by a process in another cgroup.
    pub fn recorded(name: &str, record: &Path) -> Option<Self> {
        let top: Group = serde_json::from_slice(&fs::read(record).ok()?).ok()?;
        // The file may be a copy of another node's, whose jobs are running.
        top.branches.iter().all(|branch| branch.path.ends_with(name)).then_some(Self(top))
    }

    pub fn top(&self) -> &Group {
        &self.0
    }

    /// Such as `cgroup v2`.
    pub fn means(&self) -> &'static str {
        match [false, true].map(|is_v2| self.0.branches.iter().any(|branch| branch.is_v2 == is_v2)) {
            [true, true] => "cgroup v1 and v2",
            [true, false] => "cgroup v1",
            _ => "cgroup v2",
        }
    }
}

/// This process's group in the hierarchy that has a controller, and whether that is v2.
fn own_group(controller: &str) -> Option<(PathBuf, bool)> {
    let own = get_cgroups_relative_paths().ok()?;
    let v1 =
        mountinfo_self().into_iter().find(|mount| mount.super_opts.iter().any(|option| option == controller));
    let (is_v2, unified) = (v1.is_none(), Path::new(UNIFIED_MOUNTPOINT));
    let mounts =
        v1.map_or_else(|| vec![unified.into(), unified.join("unified")], |mount| vec![mount.mount_point]);
    let relative = own.get(if is_v2 { "" } else { controller })?.trim_start_matches('/');
    // A container may have only its own group mounted.
    let mut places = mounts.into_iter().flat_map(|mount| [mount.join(relative), mount]);
    let path = places.find(|path| members(path).contains(&Pid::this()))?;
    let offered = || {
        fs::read_to_string(path.join("cgroup.controllers"))
            .is_ok_and(|all| all.split_whitespace().any(|it| it == controller))
    };
    // v2 fences devices with BPF, and has no controller for them.
    (!is_v2 || controller == "devices" || offered()).then_some((path, is_v2))
}

/// Empties a v2 group of the processes of this program, unless it is the root, which need not be.
fn step_aside(branch: &mut Branch) -> Result<(), ConfineError> {
    if branch.path.ends_with(DAEMONS) {
        branch.path.pop();
    }
    if !branch.path.join("cgroup.type").exists() || branch.controllers == ["devices"] {
        return Ok(());
    }
    let name = |pid: Pid| fs::read(format!("/proc/{pid}/comm")).ok();
    let all = members(&branch.path);
    if all.iter().filter_map(|&pid| name(pid)).any(|other| Some(other) != name(Pid::this())) {
        return Err(ConfineError::Shared(branch.path.clone()));
    }
    let daemons = branch.path.join(DAEMONS);
    fs::create_dir_all(&daemons).map_err(at(&daemons))?;
    for pid in all {
        // One may have ended since. If one that has not is left behind, the next step says so.
        let _ = fs::write(daemons.join("cgroup.procs"), pid.to_string());
    }
    Ok(())
}
