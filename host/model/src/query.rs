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
    pub wckeys: Vec<String>,
    pub licenses: Vec<String>,
    /// Sorted.
    pub nodes: Vec<String>,
}

impl JobFilter {
    /// Whether a job matches, leaving `jobs` aside.
    pub fn admits(&self, job: &Job, spec: &JobSpec) -> bool {
        let request = &spec.request;
        let among = |wanted: &[String], value: &Option<String>| wanted.is_empty() || value.as_ref().is_some_and(|value| wanted.contains(value));
        let partitions = job.allocation.as_ref().map_or(request.partitions(), |given| std::slice::from_ref(&given.partition));
        let mut nodes = job.allocation.iter().flat_map(|given| &given.nodes);
        (self.uids.is_empty() || self.uids.contains(&spec.owner.uid))
            && (self.states.is_empty() || self.states.contains(&job.state))
            && (self.partitions.is_empty() || partitions.iter().any(|name| self.partitions.contains(name)))
            && among(&self.names, &request.name)
            && among(&self.accounts, &request.account)
            && among(&self.qos, &request.qos)
            && among(&self.wckeys, &request.wckey)
            && (self.licenses.is_empty() || request.licenses().iter().any(|asked| self.licenses.contains(&asked.name)))
            && (self.nodes.is_empty() || nodes.any(|share| self.nodes.binary_search(&share.node).is_ok()))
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LicenseView {
    pub name: String,
    pub total: u64,
    pub used: u64,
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
