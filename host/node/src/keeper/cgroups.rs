//! The cgroups of a node's jobs. Each job has one, with another beneath it for its script, for each
//! step, and for its owner's logins.

use super::protocol::{Enclosure, Key};
use muster_confine::{ConfineError, Doors, Group, Limits, Tree};
use muster_model::{Confinement, Digest, RunId};
use nix::unistd::Pid;
use rustc_hash::FxHashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// In the node's state folder.
const RECORD: &str = "cgroups.json";

pub struct Cgroups {
    folder: PathBuf,
    tree: Option<Tree>,
    /// Those that may have a group.
    jobs: FxHashSet<RunId>,
    /// The groups of jobs that are over, until their last processes have died.
    dying: Vec<Group>,
}

/// Where one script or helper is to run.
pub struct Cell {
    job: Group,
    pub own: Group,
    limits: Enclosure,
}

impl Cell {
    pub fn open(&self) -> Result<Doors, ConfineError> {
        self.job.make(&self.limits.job)?;
        self.own.make(&self.limits.own)?;
        self.own.doors()
    }
}

impl Cgroups {
    /// Kills whatever the last keeper in `folder` left in its cgroups, and waits a while for that to die.
    pub fn recover(folder: &Path) -> Self {
        let (old, began) = (Tree::recorded(&tree_name(folder), &folder.join(RECORD)), Instant::now());
        while old.as_ref().is_some_and(|old| !old.top().remove()) && began.elapsed() < super::KILL_PATIENCE {
            std::thread::sleep(Duration::from_millis(2));
        }
        Self { folder: folder.into(), tree: None, jobs: FxHashSet::default(), dying: Vec::new() }
    }

    pub fn claim(&mut self) -> Confinement {
        let name = tree_name(&self.folder);
        match self.tree.take().map_or_else(|| Tree::claim(&name, &self.folder.join(RECORD)), Ok) {
            Ok(tree) => Confinement::On(self.tree.insert(tree).means().into()),
            Err(error) => Confinement::Impossible(error.to_string()),
        }
    }

    pub fn cell(&mut self, key: Key, limits: Enclosure) -> Result<Cell, String> {
        let job = self.enrol(key.run)?;
        Ok(Cell { own: job.child(&name(key)), job, limits })
    }

    pub fn adopt(&mut self, run: RunId, limits: &Limits, pid: Pid) -> Result<(), String> {
        let job = self.enrol(run)?;
        let logins = job.child("logins");
        job.make(limits)
            .and_then(|()| logins.make(&Limits::default()))
            .and_then(|()| logins.admit(pid))
            .map_err(|error| error.to_string())
    }

    /// Kills what a script or a helper has left behind, and says whether all of that is gone.
    pub fn clear(&self, key: Key) -> bool {
        self.job(key.run)
            .filter(|_| self.jobs.contains(&key.run))
            .is_none_or(|job| job.child(&name(key)).remove())
    }

    /// The job is over here.
    pub fn release(&mut self, run: RunId) {
        if self.jobs.remove(&run) {
            self.dying.extend(self.job(run).filter(|job| !job.remove()));
        }
    }

    pub fn is_unsettled(&self) -> bool {
        !self.dying.is_empty()
    }

    pub fn settle(&mut self) {
        self.dying.retain(|job| !job.remove());
    }

    /// Kills everything, and says whether it is all gone.
    pub fn remove_all(&self) -> bool {
        self.tree.as_ref().is_none_or(|tree| tree.top().remove())
    }

    fn enrol(&mut self, run: RunId) -> Result<Group, String> {
        self.jobs.insert(run);
        self.job(run).ok_or_else(|| "the keeper has no cgroup for jobs".into())
    }

    fn job(&self, run: RunId) -> Option<Group> {
        Some(self.tree.as_ref()?.top().child(&format!("job-{}.{}", run.job, run.attempt)))
    }
}

/// The nodes of several clusters may share a machine, and a name.
fn tree_name(folder: &Path) -> String {
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let digest = Digest::of(folder.as_os_str().as_bytes()).to_string();
    format!("muster-{}-{digest:.8}", folder.file_name().unwrap_or_default().display())
}

fn name(key: Key) -> String {
    key.step.map_or("batch".into(), |number| format!("step-{number}"))
}
