//! What the core and the planning plugins say to each other.

use crate::accounts::Accounts;
use crate::config::{Partition, Settings};
use crate::record::Tally;
use crate::{Gres, GresShare, JobId, Reason, Timestamp};
use muster_fit::{Amount, Calendar, Claim, Class, Node, NodeSet, Prey, Share};
use std::sync::Arc;

/// Each replaces whatever was said of the same thing.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The generic resources, in the order in which they follow CPUs and memory.
    Resources(Arc<[ResourceName]>),
    Node {
        index: u32,
        node: Node,
        gres: Vec<Gres>,
    },
    Switches(Vec<SwitchLinks>),
    /// The total of a licence, or of a limit's counter.
    License(Amount),
    Calendar(Calendar),
    Yardsticks(Yardsticks),
    Member(u32, Option<Member>),
    Tally(u32, Arc<Tally>),
    Class {
        id: u32,
        class: Arc<Class>,
    },
    ClassGone(u32),
    Group(Group),
    Queued(Queued),
    Unqueued(JobId),
    Running(Arc<Running>),
    Ended(JobId),
}

/// A generic resource. With no model, it counts every model.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResourceName {
    pub name: String,
    pub model: Option<String>,
}

/// The index of the first generic resource.
pub const FIRST_GRES: usize = muster_fit::MEMORY + 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SwitchLinks {
    pub nodes: NodeSet,
    pub switches: Vec<u32>,
}

/// What priorities are measured against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Yardsticks {
    pub cpus: u64,
    /// In seconds.
    pub half_life: u64,
    pub top_qos_priority: u32,
    pub top_partition_priority: u32,
}

/// An account, or a user in one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub parent: Option<u32>,
    pub is_user: bool,
    pub shares: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub id: u32,
    pub uid: u32,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub member: u32,
    pub qos_priority: u32,
}

/// A job that could start now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queued {
    pub job: JobId,
    pub class: u32,
    pub group: u32,
    /// How many of an array's tasks could start.
    pub count: u32,
    pub eligible: Timestamp,
    pub nice: i32,
    pub time_limit: u32,
    pub nodes: u32,
    pub cpus: u32,
    pub billing: u32,
    pub partition_priority: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Running {
    pub job: JobId,
    /// In seconds since the epoch.
    pub end: u64,
    pub claim: Claim,
    /// By node index, for the nodes that have any.
    pub gres: Vec<(u32, Vec<GresShare>)>,
    /// The same for CPUs, on the nodes that have devices.
    pub cpu_ids: Vec<(u32, Vec<(u32, u32)>)>,
    pub prey: Option<Prey>,
}

/// The outcome of one pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub starts: Vec<Start>,
    pub preemptions: Vec<Preemption>,
    pub waits: Vec<Wait>,
    /// It has all that can start, so its own starts call for no further pass.
    pub complete: bool,
    pub priorities: Priorities,
    /// Jobs on which a plugin fails, with the reason.
    pub held: Vec<(JobId, String)>,
}

/// New keys and ranks, for listings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Priorities {
    pub keys: Vec<(JobId, i64)>,
    pub ranks: Vec<(u32, i64)>,
    pub scale: Option<Scale>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scale {
    pub zero: i64,
    pub unit: u32,
}

impl Scale {
    /// A key plus a rank, as listings show it.
    pub fn show(self, sum: i64) -> u32 {
        (sum.saturating_sub(self.zero) / i64::from(self.unit.max(1))).clamp(1, u32::MAX.into()) as u32
    }
}

/// Without the victims, `start` would be possible.
#[derive(Clone, Debug, PartialEq)]
pub struct Preemption {
    pub start: Start,
    pub victims: Vec<JobId>,
}

/// A queued job as it would be after a change.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    /// The change, in words.
    pub change: String,
    pub queued: Queued,
    pub class: Arc<Class>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub job: JobId,
    /// The job's class as the pass saw it.
    pub class: Arc<Class>,
    pub choice: usize,
    pub parts: Vec<Part>,
}

/// Where one shape of a choice goes, in rising order of node.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub shares: Vec<Share>,
    /// For each share.
    pub gres: Vec<Vec<GresShare>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub job: JobId,
    pub reason: Reason,
    pub start: Option<Timestamp>,
}

/// What admission plugins may know of the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    pub cluster: String,
    pub settings: Settings,
    /// Each with how many nodes it has of each kind.
    pub partitions: Vec<(Partition, std::collections::BTreeMap<NodeKind, u32>)>,
    pub accounts: Arc<Accounts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKind {
    pub cpus: u32,
    pub memory_mib: u64,
    pub gpus: u64,
}

/// Adds `share` to the entry for its resource and model.
pub fn merge(shares: &mut Vec<GresShare>, share: &GresShare) {
    match shares.iter_mut().find(|known| known.name == share.name && known.model == share.model) {
        Some(known) => {
            known.count += share.count;
            known.devices.extend(&share.devices);
            known.devices.sort_unstable();
        }
        None => shares.push(share.clone()),
    }
}
