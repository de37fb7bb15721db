//! Which jobs a request means, and what queries return.

use crate::config::{Partition, Settings, Switch};
use crate::{Job, JobId, JobSpec, JobState, NodeView, TaskSet, Timestamp};
use serde::{Deserialize, Serialize};

/// `12`, `12_[3-5]` or `12+1`. A bare id means the whole array or heterogeneous job that it leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRef {
    pub id: JobId,
    pub tasks: Option<TaskSet>,
    pub het_offset: Option<u32>,
}

impl JobRef {
    /// Whether this means some of `job`.
    pub fn selects(&self, job: &Job) -> bool {
        let has_tasks = |tasks: &TaskSet| {
            job.array
                .as_ref()
                .is_some_and(|array| array.job == self.id && !array.tasks.split(tasks).0.is_empty())
        };
        (job.id == self.id || job.leader() == self.id)
            && self.tasks.as_ref().is_none_or(has_tasks)
            && self.het_offset.is_none_or(|offset| job.het.is_some_and(|het| het.offset == offset))
    }
}

/// The tasks of `job` that these names, which all select it, mean. None is all of them.
pub fn narrowed_tasks<'a>(job: &Job, names: impl IntoIterator<Item = &'a JobRef>) -> Option<TaskSet> {
    let all = &job.array.as_ref()?.tasks;
    let unnamed =
        names.into_iter().try_fold(all.clone(), |rest, name| Some(rest.split(name.tasks.as_ref()?).1))?;
    Some(all.split(&unnamed).1)
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, tasks: None, het_offset: None }
    }
}

/// A job must match every list that is not empty.
#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobFilter {
    pub jobs: Vec<JobRef>,
    pub uids: Vec<u32>,
    pub states: Vec<JobState>,
    pub partitions: Vec<String>,
    pub names: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub reservations: Vec<String>,
    pub wckeys: Vec<String>,
    pub licenses: Vec<String>,
    /// Sorted.
    pub nodes: Vec<String>,
}

impl JobFilter {
    /// Whether a job matches, leaving `jobs` aside.
    pub fn admits(&self, job: &Job, spec: &JobSpec) -> bool {
        (self.states.is_empty() || self.states.contains(&job.state)) && self.admits_in_any_state(job, spec)
    }

    fn admits_in_any_state(&self, job: &Job, spec: &JobSpec) -> bool {
        let request = &spec.request;
        let among = |wanted: &[String], value: &Option<String>| {
            wanted.is_empty() || value.as_ref().is_some_and(|value| wanted.contains(value))
        };
        // Closures, so that a filter which asks nothing reads nothing.
        let partitions = || {
            job.allocation
                .as_ref()
                .map_or(request.partitions(), |given| std::slice::from_ref(&given.partition))
        };
        let nodes = || job.allocation.iter().flat_map(|given| &given.nodes);
        (self.uids.is_empty() || self.uids.contains(&spec.owner.uid))
            && (self.partitions.is_empty() || partitions().iter().any(|name| self.partitions.contains(name)))
            && among(&self.names, &request.name)
            && among(&self.accounts, &request.account)
            && among(&self.qos, &request.qos)
            && among(&self.reservations, &request.reservation)
            && among(&self.wckeys, &request.wckey)
            && (self.licenses.is_empty()
                || request.licenses().iter().any(|asked| self.licenses.contains(&asked.name)))
            && (self.nodes.is_empty() || nodes().any(|share| self.nodes.binary_search(&share.node).is_ok()))
    }
}

/// Finished and unfinished jobs that existed at some time between `since` and `until`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryFilter {
    pub jobs: JobFilter,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Also the earlier attempts of requeued jobs.
    pub every_attempt: bool,
}

impl HistoryFilter {
    /// Whether a job matches, leaving `jobs.jobs` aside. With a time given, a state matches if the
    /// job was in it at some moment of the window.
    pub fn admits(&self, job: &Job, spec: &JobSpec) -> bool {
        let during = |from: Timestamp, to: Option<Timestamp>| {
            self.until.is_none_or(|until| from.seconds() <= until.seconds())
                && to.zip(self.since).is_none_or(|(to, since)| to >= since)
        };
        let start = job.start.filter(|_| job.allocation.is_some());
        let was_in = |&state: &JobState| match state {
            _ if self.since.or(self.until).is_none() => state == job.state,
            JobState::Pending => during(job.submit, start.or(job.end)),
            JobState::Running => start.is_some_and(|start| during(start, job.end)),
            _ => state == job.state && job.end.is_none_or(|end| during(end, Some(end))),
        };
        (self.every_attempt || job.state != JobState::Requeued)
            && during(job.submit, job.end)
            && (self.jobs.states.is_empty() || self.jobs.states.iter().any(was_in))
            && self.jobs.admits_in_any_state(job, spec)
    }
}

/// Everything that `sinfo` and `scontrol show` need, apart from jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterView {
    pub now: Timestamp,
    pub started: Timestamp,
    pub controller_host: String,
    pub name: String,
    pub settings: Settings,
    pub next_job: JobId,
    /// In the order of the configuration. Empty unless they were asked for.
    pub nodes: Vec<NodeView>,
    /// Each with its `nodes` spelled out as a host list, even if the configuration says `ALL`.
    pub partitions: Vec<Partition>,
    pub switches: Vec<Switch>,
    pub licenses: Vec<LicenseView>,
    pub reservations: Vec<crate::Reservation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LicenseView {
    pub name: String,
    pub total: u64,
    pub used: u64,
}

/// What `muster status` shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub cluster: String,
    pub leader: String,
    /// It rises with each election. 0 for a controller that was never one of several.
    pub term: u64,
    pub controllers: Vec<ControllerView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControllerView {
    pub name: String,
    pub address: String,
    pub role: ControllerRole,
    /// How many groups of writes it lacks, if that is known.
    pub behind: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ControllerRole {
    Leader,
    Follower,
    /// It has a vote, and the leader has not heard from it lately.
    Silent,
    /// It has no vote yet: it is catching up, or has not been reached.
    Joining,
}

/// Counts since `since`, for `sdiag`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnostics {
    pub now: Timestamp,
    pub since: Timestamp,
    pub submitted: u64,
    pub started: u64,
    pub completed: u64,
    pub cancelled: u64,
    pub failed: u64,
    pub pending: u64,
    pub running: u64,
    /// Decisions that lost a race with a cancel, a drain or the like.
    pub stale_decisions: u64,
    pub passes: Timings,
    pub commits: Timings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    pub count: u64,
    pub last_us: u64,
    pub max_us: u64,
    pub total_us: u64,
}

impl Timings {
    pub fn record(&mut self, took: std::time::Duration) {
        self.count += 1;
        self.last_us = took.as_micros() as u64;
        self.max_us = self.max_us.max(self.last_us);
        self.total_us += self.last_us;
    }
}
