//! What the core and the planning plugins say to each other.

use crate::config::{Partition, Settings};
use crate::{Device, Gres, GresShare, JobId, Reason, Timestamp};
use muster_fit::{Amount, Claim, Class, Node, NodeSet, Share};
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
    License(Amount),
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: u32,
    pub uid: u32,
    pub account: Option<String>,
    pub qos: Option<String>,
}

/// A job that could start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    pub job: JobId,
    /// In seconds since the epoch.
    pub end: u64,
    pub claim: Claim,
    /// By node index, for the nodes that have any.
    pub gres: Vec<(u32, Vec<GresShare>)>,
}

/// The outcome of one pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub starts: Vec<Start>,
    pub waits: Vec<Wait>,
    /// New keys and ranks, for listings.
    pub keys: Vec<(JobId, i64)>,
    pub ranks: Vec<(u32, i64)>,
    /// Jobs on which a plugin fails, with the reason.
    pub held: Vec<(JobId, String)>,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKind {
    pub cpus: u32,
    pub memory_mib: u64,
    pub gpus: u64,
}

/// A node's generic resources, and which are taken.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GresPool {
    pub gres: Vec<Gres>,
    pub used: Vec<GresShare>,
}

impl GresPool {
    /// How many of `gres` are free, and which devices.
    pub fn free<'a>(&'a self, gres: &'a Gres) -> (u64, impl Iterator<Item = &'a Device>) {
        let used = self.used.iter().find(|used| used.name == gres.name && used.model == gres.model);
        // By name alone, since a device keeps its index when a new plugin renames its model.
        let taken = |device: &Device| {
            self.used.iter().any(|used| used.name == gres.name && used.devices.contains(&device.index))
        };
        let devices = gres.devices.iter().filter(move |device| !taken(device));
        let count = if gres.devices.is_empty() {
            gres.count.saturating_sub(used.map_or(0, |used| used.count))
        } else {
            devices.clone().count() as u64
        };
        (count, devices)
    }

    pub fn has_free(&self, share: &GresShare) -> bool {
        self.gres.iter().filter(|gres| gres.name == share.name && gres.model == share.model).any(|gres| {
            let (count, devices) = self.free(gres);
            share.count <= count
                && devices.filter(|device| share.devices.contains(&device.index)).count()
                    == share.devices.len()
        })
    }

    pub fn take(&mut self, share: &GresShare) {
        merge(&mut self.used, share);
    }

    pub fn release(&mut self, share: &GresShare) {
        for used in self.used.iter_mut().filter(|used| used.name == share.name && used.model == share.model) {
            used.count = used.count.saturating_sub(share.count);
            used.devices.retain(|device| !share.devices.contains(device));
        }
        self.used.retain(|used| used.count > 0);
    }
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
