//! Changes that users and administrators ask for.

use crate::config::{PartitionState, PreemptMode};
use crate::{JobId, JobRequest, Refusal, TimeLimit, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobAction {
    Cancel,
    Signal {
        signal: i32,
        target: SignalTarget,
    },
    /// An administrator's hold can be released only by an administrator, unless `as_user`.
    Hold {
        as_user: bool,
    },
    Release,
    Requeue {
        hold: bool,
    },
    Suspend,
    Resume,
    Update(Box<JobUpdate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SignalTarget {
    Steps,
    /// The batch script's own process.
    Batch,
    /// The batch script, its children and the steps.
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobUpdate {
    /// The fields to set.
    pub request: JobRequest,
    /// The fields to unset, by their names in [`JobRequest`].
    pub cleared: Vec<String>,
    /// Seconds to add to the time limit.
    pub extend_seconds: Option<i64>,
    /// Sets the time limit of a running job so that it ends then.
    pub end: Option<Timestamp>,
    /// 0 lifts it.
    pub array_throttle: Option<u32>,
    pub admin_comment: Option<String>,
}

/// What came of an action. Each job named by id that it could not be applied to has a refusal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acted {
    pub changed: u64,
    pub refused: Vec<(JobId, Refusal)>,
}

/// What came of a submission.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submitted {
    pub job: JobId,
    /// From admission plugins, for the user to read.
    pub warnings: Vec<String>,
    /// Only for a test.
    pub forecast: Option<Forecast>,
}

/// When and where a job could start if running jobs use all their time and none is ahead of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub start: Timestamp,
    pub partition: String,
    pub cpus: u32,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeUpdate {
    /// A host list.
    pub nodes: String,
    pub state: Option<NodeCommand>,
    /// Needed by `Drain` and `Down`.
    pub reason: Option<String>,
    pub comment: Option<String>,
    pub weight: Option<u32>,
    /// Replaces the declared features.
    pub features: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeCommand {
    Drain,
    /// Ends the node's jobs, or requeues those that allow it.
    Down,
    Resume,
}

/// Lasts until the next `scontrol reconfigure`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionUpdate {
    pub name: String,
    pub state: Option<PartitionState>,
    pub nodes: Option<String>,
    pub default: Option<bool>,
    pub default_time: Option<TimeLimit>,
    pub max_time: Option<TimeLimit>,
    pub max_nodes: Option<u32>,
    pub allow_accounts: Option<Vec<String>>,
    pub deny_accounts: Option<Vec<String>>,
    pub allow_qos: Option<Vec<String>>,
    pub deny_qos: Option<Vec<String>>,
    pub allow_groups: Option<Vec<String>>,
    /// Empty is none.
    pub qos: Option<String>,
    pub priority_tier: Option<u16>,
    pub priority_factor: Option<u16>,
    pub preempt_mode: Option<PreemptMode>,
    pub grace_seconds: Option<u32>,
}

impl PartitionUpdate {
    /// With whatever `older` sets and this does not.
    pub fn over(self, older: Self) -> Self {
        macro_rules! merged {
            ($($field:ident)*) => { Self { name: self.name, $($field: self.$field.or(older.$field)),* } };
        }
        merged!(state nodes default default_time max_time max_nodes allow_accounts deny_accounts allow_qos
            deny_qos allow_groups qos priority_tier priority_factor preempt_mode grace_seconds)
    }

    pub fn apply(&self, partition: &mut crate::config::Partition) {
        macro_rules! set {
            ($($plain:ident)*; $($optional:ident)*) => {
                $(if let Some(value) = &self.$plain { partition.$plain.clone_from(value) })*
                $(partition.$optional = self.$optional.or(partition.$optional);)*
            };
        }
        set!(state nodes default allow_accounts deny_accounts allow_qos deny_qos allow_groups grace_seconds;
            default_time max_time max_nodes priority_tier priority_factor preempt_mode);
        partition.max_nodes = partition.max_nodes.filter(|&most| most != u32::MAX);
        partition.qos = self.qos.clone().or(partition.qos.take()).filter(|name| !name.is_empty());
    }
}
