//! What the daemon and the keeper say to each other.
//!
//! A keeper outlives upgrades of its daemon, so this protocol has a version of its own. Within one
//! version, a message may gain fields that have defaults, and nothing else may change.

use bytes::Bytes;
use muster_confine::Limits;
use muster_model::{Confinement, Digest, Mount, RunEnd, RunId, StepId, Usage, User};
use muster_wire::Framing;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;

pub const FRAMING: Framing = Framing { version: 1 };
/// In the node's state folder. Only the keeper's own user can connect.
pub const SOCKET: &str = "keeper.sock";

/// A run, or one of its steps. To the keeper each is one process and its session, and both are called runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub run: RunId,
    pub step: Option<u32>,
}

impl From<RunId> for Key {
    fn from(run: RunId) -> Self {
        Self { run, step: None }
    }
}

impl From<StepId> for Key {
    fn from(StepId { run, number }: StepId) -> Self {
        Self { run, step: Some(number) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToKeeper {
    StartHelper(Helper),
    /// Writes to a helper's standard input.
    Tell {
        key: Key,
        bytes: Bytes,
    },
    /// Holds these bytes for the next daemon, in place of the run's last note.
    Note {
        key: Key,
        note: Bytes,
        /// The run's first step is about to come, so this is started for it now. It has no brief.
        #[serde(default)]
        spare: Option<Helper>,
    },
    /// A run that has been started before is left alone.
    Start {
        program: Arc<Program>,
        runs: Vec<Start>,
    },
    Signal {
        key: Key,
        signal: i32,
        reach: Reach,
    },
    /// Appends the notice to the run's stderr, then sends TERM, and KILL after the wait.
    /// A helper has been told in its own way, and gets only the KILL.
    Stop {
        key: Key,
        notice: Option<String>,
        kill_wait_seconds: u32,
    },
    /// Adds to a file that is there, as its owner. Answered with `Appended`, whatever came of it.
    Append {
        run: RunId,
        owner: User,
        path: PathBuf,
        text: String,
    },
    Sample {
        token: u64,
        key: Key,
    },
    Forget(Vec<Key>),
    /// Jobs are about to be confined. Answered with `Confinement`.
    Confine,
    /// Moves a process into a job's cgroup. Each is answered with `Adopted`, in order.
    Adopt {
        run: RunId,
        limits: Limits,
        pid: i32,
    },
    /// A confined run's script and steps are over, so whatever else is in its cgroup is killed.
    Release(RunId),
}

/// The limits of a script's or a helper's cgroup, and of the job's above it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enclosure {
    pub job: Limits,
    pub own: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    Script,
    Everything,
}

/// What the tasks of an array share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub owner: User,
    pub script: Bytes,
    pub digest: Digest,
    pub arguments: Vec<String>,
    /// `NAME=value` entries, each ended by a NUL.
    pub environment: Bytes,
    /// The owner's login environment goes beneath `environment`.
    pub login_environment: bool,
    pub work_dir: String,
    pub umask: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub key: Key,
    pub note: Bytes,
    /// Entries that go on top of the program's. A bare name unsets.
    pub variables: Bytes,
    pub stdin: PathBuf,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    pub append: bool,
    pub mounts: Vec<Mount>,
    /// Words that go before the script.
    pub prefix: Vec<String>,
    /// The first lines of its output.
    pub printed: String,
    pub enclosure: Option<Enclosure>,
    pub hostfile: Bytes,
}

/// The process that runs a step's tasks, as their owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Helper {
    pub key: Key,
    pub owner: User,
    /// The owner need not be able to reach it.
    pub program: PathBuf,
    pub hostfile: Bytes,
    /// The first of its standard input.
    pub brief: Bytes,
    pub mounts: Vec<Mount>,
    pub enclosure: Option<Enclosure>,
}

/// A keeper opens with a `Kept` for each run, and then `Ready`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromKeeper {
    Kept(Kept),
    Ready {
        id: u64,
    },
    /// No process of the run is left.
    Ended {
        key: Key,
        end: RunEnd,
    },
    Appended(RunId),
    Confinement(Confinement),
    Adopted(Result<(), String>),
    Sampled {
        token: u64,
        usage: Option<Usage>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub key: Key,
    pub note: Bytes,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// The keeper has only a note.
    Noted,
    /// `Ended` will follow.
    Running,
    Ended(RunEnd),
}
