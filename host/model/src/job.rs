//! A job's changing state.

use crate::{Dependencies, JobId, JobSpec, RunId, SpecId, TaskSet, Timestamp, Usage, is_default};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A job, one task of an array, or any number of an array's tasks that have not started.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: JobId,
    pub spec: SpecId,
    pub state: JobState,
    /// The state that a job will have once its processes are gone. `Pending` means a requeue.
    pub ending: Option<JobState>,
    pub array: Option<ArrayPart>,
    pub het: Option<HetPart>,
    /// How many times the job was requeued.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: u32,
    pub hold: Option<Hold>,
    /// The terms that are not yet met.
    pub dependencies: Option<Dependencies>,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Reason,
    /// The reason in plain words: why the job failed to start, or is held.
    pub note: Option<String>,
    pub admin_comment: Option<String>,
    pub submit: Timestamp,
    /// When nothing but resources last stood in the job's way. For a deferred job, when that will be.
    pub eligible: Option<Timestamp>,
    /// From a dependency with a delay.
    pub not_before: Option<Timestamp>,
    /// For a pending job, the scheduler's estimate.
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// Time spent suspended, not counting a suspension that is under way.
    #[serde(skip_serializing_if = "is_default")]
    pub suspended_ms: u64,
    pub suspended_at: Option<Timestamp>,
    /// It has given up its CPUs, and not had them back.
    pub suspension: Option<Suspension>,
    pub preempted: Option<Box<Preempted>>,
    /// When its reservation closes.
    pub cutoff: Option<Timestamp>,
    /// The warning signal of this run was sent.
    #[serde(skip_serializing_if = "is_default")]
    pub warned: bool,
    /// From the priority plugin; 0 while held.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: u32,
    /// Before a start: the least that the job needs.
    pub size: Size,
    pub allocation: Option<Allocation>,
    /// Once it has started in a partition with billing weights. Otherwise it is billed its CPUs.
    pub billing: Option<u64>,
    /// How the batch script ended. None if it never ran.
    pub exit: Option<Exit>,
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_use: Vec<crate::GpuUse>,
    pub cancelled_by: Option<u32>,
    /// How many steps this attempt has started.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: u32,
}

impl Job {
    pub fn run(&self) -> RunId {
        RunId { job: self.id, attempt: self.attempt }
    }

    /// The id that users know the job by: its array's, its heterogeneous job's, or its own.
    pub fn leader(&self) -> JobId {
        self.array.as_ref().map(|array| array.job).or(self.het.map(|het| het.leader)).unwrap_or(self.id)
    }

    /// The index, if this is exactly one task of an array.
    pub fn task(&self) -> Option<u32> {
        self.array.as_ref()?.tasks.only()
    }

    /// For a job that was preempted and must go: when its grace ends, and the state that it then takes.
    pub fn eviction(&self) -> Option<(Timestamp, JobState)> {
        self.preempted.as_ref()?.ends
    }

    /// Milliseconds that the job has run, suspensions left out.
    pub fn elapsed_ms(&self, now: Timestamp) -> u64 {
        let Some(start) = self.start.filter(|_| self.allocation.is_some()) else { return 0 };
        let until = self.suspended_at.or(self.end).unwrap_or(now);
        until.0.saturating_sub(start.0).saturating_sub(self.suspended_ms)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum JobState {
    #[default]
    Pending,
    Running,
    Suspended,
    /// Told to stop, or waiting for its nodes to clean up. See [`Job::ending`].
    Completing,
    Completed,
    Cancelled,
    Failed,
    Timeout,
    NodeFail,
    OutOfMemory,
    Deadline,
    Preempted,
    /// Only in history: an attempt that was followed by another.
    Requeued,
}

impl JobState {
    pub fn is_finished(self) -> bool {
        self >= Self::Completed
    }

    /// Whether the job holds resources.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Suspended | Self::Completing)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayPart {
    pub job: JobId,
    pub tasks: TaskSet,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttle: Option<u32>,
}

/// One part of a heterogeneous job. Parts have consecutive ids, and the leader runs the script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HetPart {
    pub leader: JobId,
    pub offset: u32,
    pub parts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Suspension {
    UntilResumed,
    UntilCpusAreFree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preempted {
    pub at: Timestamp,
    pub by: JobId,
    /// When its grace ends, and the state that it then takes. None if it was suspended.
    pub ends: Option<(Timestamp, JobState)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    User,
    /// Only an administrator can release it.
    Admin,
}

/// Why a job waits, or why it ended badly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    #[default]
    None,
    Priority,
    Resources,
    Licenses,
    HeldByUser,
    HeldByAdmin,
    /// Held after a node's prolog failed.
    LaunchFailedHeld,
    /// Held because a plugin fails on this job.
    PluginFailed,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    ArrayThrottle,
    PartitionDown,
    /// The nodes that it needs are down or drained.
    NodesUnavailable,
    /// The cluster changed, and can no longer meet the request.
    BadConstraints,
    Limit(crate::accounts::Breach),
    InvalidAccount,
    InvalidQos,
    /// Its reservation is not open yet.
    Reservation,
    ReservationGone,
    /// It would run into a reservation of the nodes that it needs.
    NodesReserved,
    Maintenance,
    Preempted,
    NonZeroExitCode,
    RaisedSignal,
    LaunchFailure,
    TimeLimit,
    Deadline,
    NodeDown,
    OutOfMemory,
}

/// Totals over the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus: u32,
    pub memory_mib: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub partition: String,
    /// In the order of the configuration. The first runs the batch script.
    pub nodes: Vec<NodeShare>,
}

/// What a job has on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeShare {
    pub node: String,
    pub tasks: u32,
    pub cpus: u32,
    pub memory_mib: u64,
    /// Ranges of CPU numbers, both ends included, counted by socket, then core, then thread.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpu_ids: Vec<(u32, u32)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<GresShare>,
    /// The node's keeper when the job was placed. If it is still the same, a launch that the
    /// node does not know never reached it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeper: u64,
}

/// What a job has of one model of one generic resource on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GresShare {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub count: u64,
    /// [`crate::Device::index`] of each device. Empty for a resource that is only counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// As a shell gives it.
    pub fn status(self) -> u32 {
        match self {
            Self::Code(code) => code.into(),
            Self::Signal(signal) => 128 + u32::from(signal),
        }
    }
}

/// Some jobs, and the specs that they name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobPage {
    pub now: Timestamp,
    /// In rising order of id.
    pub specs: Vec<Arc<JobSpec>>,
    pub jobs: Vec<Job>,
    /// In the order of their jobs. History has all of a job's steps, and `Steps` the running ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<crate::Step>,
}

impl JobPage {
    pub fn new(now: Timestamp, rows: impl IntoIterator<Item = (Job, Arc<JobSpec>)>) -> Self {
        let (jobs, mut specs): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        specs.sort_by_key(|spec| spec.id);
        specs.dedup_by_key(|spec| spec.id);
        Self { now, specs, jobs, steps: Vec::new() }
    }

    pub fn spec_of(&self, job: &Job) -> Option<&Arc<JobSpec>> {
        self.specs.binary_search_by_key(&job.spec, |spec| spec.id).ok().map(|at| &self.specs[at])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Job, &JobSpec)> {
        self.jobs.iter().filter_map(|job| Some((job, &**self.spec_of(job)?)))
    }
}
