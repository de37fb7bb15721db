//! Everything that lasts: what the core writes, and what it is loaded from.

use crate::accounts::{Accounts, Rule};
use crate::{
    Digest, Exit, Hardware, Job, JobId, JobSpec, JobState, Outage, PartitionUpdate, Reservation, Roster,
    SpecId, Timestamp,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Writes are committed in groups, whole or not at all. `None` removes.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Counters(Counters),
    /// A job that has not finished.
    Job(JobId, Option<Arc<Job>>),
    /// An attempt that has ended.
    History {
        uid: u32,
        job: Arc<Job>,
    },
    /// It goes with its attempt's history.
    Step(Arc<crate::Step>),
    Spec(Box<JobSpec>),
    /// From this time on, only history names the spec.
    SpecRetired(SpecId, Timestamp),
    /// A script or an environment.
    Blob(Digest, Option<Bytes>),
    Array(JobId, Option<ArraySummary>),
    Node(String, Box<NodeRecord>),
    Partitions(Vec<PartitionUpdate>),
    Roster(Roster),
    /// The text of `muster.toml`, as last applied.
    Config(String),
    /// One piece of a plugin's component.
    Component {
        digest: Digest,
        piece: u32,
        bytes: Option<Bytes>,
    },
    /// In a plugin's own store.
    PluginValue {
        plugin: String,
        key: String,
        value: Option<Bytes>,
    },
    Accounts(Arc<Accounts>),
    /// By account and user.
    Tally(Arc<(String, String)>, Option<Arc<Tally>>),
    /// What finished runs have used of a budget.
    Spent(Box<Rule>, Option<u64>),
    Reservations(Vec<Reservation>),
    /// What signs the tokens of the user with this uid.
    TokenKey(u32, Option<Bytes>),
    HostKey(String, HostKey),
}

/// Who may go by a host's name. Without this record, any certificate from the authority may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostKey {
    /// The digest of a scope's name and a public key.
    Only(Digest),
    /// Nobody, until a host joins with a token that was made after this time.
    Revoked(Timestamp),
}

/// What a user has run in an account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Decayed billing-seconds at `since`, and the billing of the jobs that were running then.
    pub usage: f64,
    pub since: Timestamp,
    pub rate: f64,
    /// Newest first.
    pub recent: Vec<PastRun>,
}

/// Time limit, CPUs, seconds run, and end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastRun(pub u32, pub u32, pub u32, pub Timestamp);

impl Tally {
    pub fn meter(&self) -> muster_fit::Meter {
        muster_fit::Meter { usage: self.usage, since: self.since.0 as f64 / 1000.0, rate: self.rate }
    }
}

/// The last ids that were given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub job: JobId,
    pub spec: SpecId,
    /// Rises with each restore, so that nodes can tell the controllers from before it.
    pub era: u64,
}

/// What an unfinished array must remember of tasks that have left the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArraySummary {
    pub started: bool,
    /// Of the tasks that did not complete, the one with the highest exit status.
    pub worst: Option<(JobState, Exit)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    /// As last reported.
    pub hardware: Option<Hardware>,
    pub outage: Option<Outage>,
    pub comment: Option<String>,
    /// It has joined, so a pattern in the configuration may make it a node.
    pub joined: bool,
    /// These two outrank the configuration until the next `scontrol reconfigure`.
    pub weight: Option<u32>,
    pub features: Option<Vec<String>>,
}

/// An unfinished job, or the last attempt of one that finished recently.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredJob {
    pub job: Job,
    pub spec: JobSpec,
    /// Those that are running.
    pub steps: Vec<crate::Step>,
}

/// All but the jobs, which are too many to be held whole at once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub counters: Counters,
    pub blobs: Vec<Digest>,
    pub arrays: Vec<(JobId, ArraySummary)>,
    pub nodes: Vec<(String, NodeRecord)>,
    pub partitions: Vec<PartitionUpdate>,
    pub roster: Option<Roster>,
    pub accounts: Accounts,
    pub tallies: Vec<((String, String), Tally)>,
    pub spent: Vec<(Rule, u64)>,
    pub reservations: Vec<Reservation>,
}
