//! A node's state in Slurm's words, and its generic resources.

use crate::spelling::{gres, joined};
use muster_model::config::Partition;
use muster_model::{ClusterView, GresShare, NodeView, hostlist};
use std::collections::HashMap;

/// In the order in which `sinfo` sorts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Base {
    Unknown,
    Down,
    Idle,
    Allocated,
    Mixed,
}

#[derive(Clone, Copy, Debug)]
pub struct NodeState {
    base: Base,
    drain: bool,
    completing: bool,
    silent: bool,
    busy: bool,
    reserved: bool,
    maintenance: bool,
}

/// Slurm's other states. Filters may name them, but no node here is ever in one.
const OTHER_STATES: &str = "BLOCKED CLOUD DYNAMIC FAIL FAILING FUTR FUTURE INVAL NPC PERFCTRS PLANNED PLND \
    POWER_DOWN POWER_UP POWERED_DOWN POWERING_DOWN POWERING_UP REBOOT REBOOT_ISSUED REBOOT_REQUESTED";

impl NodeState {
    pub fn of(node: &NodeView) -> Self {
        let base = match &node.outage {
            Some(outage) if outage.down => Base::Down,
            _ if node.used_cpus > 0 && node.used_cpus >= node.hardware.cpus => Base::Allocated,
            _ if node.used_cpus > 0 => Base::Mixed,
            _ if node.system.is_none() => Base::Unknown,
            _ => Base::Idle,
        };
        let drain = node.outage.as_ref().is_some_and(|outage| !outage.down);
        let completing = node.completing_jobs > 0;
        Self {
            base,
            drain,
            completing,
            silent: !node.connected,
            reserved: node.reservation.is_some(),
            maintenance: matches!(node.reservation, Some((_, true))),
            busy: node.jobs > 0 || node.used_cpus > 0 || completing,
        }
    }

    /// The short word and the long one.
    fn words(self) -> (&'static str, &'static str) {
        match self.base {
            _ if self.drain && self.busy => ("drng", "draining"),
            _ if self.drain => ("drain", "drained"),
            Base::Down => ("down", "down"),
            _ if self.completing => ("comp", "completing"),
            Base::Unknown => ("unk", "unknown"),
            Base::Idle if self.maintenance => ("maint", "maint"),
            Base::Idle if self.reserved => ("resv", "reserved"),
            Base::Idle => ("idle", "idle"),
            Base::Allocated => ("alloc", "allocated"),
            Base::Mixed => ("mix", "mixed"),
        }
    }

    pub fn word(self) -> &'static str {
        self.words().1
    }

    /// With `*` if the node does not answer.
    pub fn marked(self, long: bool) -> String {
        [if long { self.words().1 } else { self.words().0 }, if self.silent { "*" } else { "" }].concat()
    }

    /// `MIXED+DRAIN`.
    pub fn complete(self) -> String {
        let flags = [
            (self.completing, "+COMPLETING"),
            (self.drain, "+DRAIN"),
            (self.maintenance, "+MAINTENANCE"),
            (self.reserved, "+RESERVED"),
            (self.silent, "+NOT_RESPONDING"),
        ];
        let base = format!("{:?}", self.base).to_ascii_uppercase();
        flags.into_iter().filter(|&(set, _)| set).fold(base, |all, (_, flag)| all + flag)
    }

    pub fn rank(self) -> u64 {
        u64::from(self.reserved) << 6
            | u64::from(self.silent) << 5
            | u64::from(self.completing) << 4
            | u64::from(self.drain) << 3
            | self.base as u64
    }

    pub fn is_busy(self) -> bool {
        self.busy
    }

    /// Whether it can take jobs.
    pub fn is_usable(self) -> bool {
        !self.drain && !matches!(self.base, Base::Down | Base::Unknown)
    }

    /// None if `word` is no state.
    pub fn is(self, word: &str) -> Option<bool> {
        Some(match &*word.to_ascii_uppercase() {
            "ALL" => true,
            "ALLOC" | "ALLOCATED" => self.base == Base::Allocated,
            "COMP" | "COMPLETING" => self.completing,
            "DOWN" => self.base == Base::Down,
            "DRAIN" => self.drain,
            "DRAINED" => self.drain && !self.busy,
            "DRNG" | "DRAINING" => self.drain && self.busy,
            "IDLE" => self.base == Base::Idle,
            "MAINT" => self.maintenance,
            "RESV" | "RESERVED" => self.reserved,
            "MIX" | "MIXED" => self.base == Base::Mixed,
            "NO_RESPOND" | "NOT_RESPONDING" => self.silent,
            "UNK" | "UNKNOWN" => self.base == Base::Unknown,
            other => OTHER_STATES.split(' ').find(|&known| known == other).map(|_| false)?,
        })
    }
}

fn list_or_null(items: &[String]) -> String {
    if items.is_empty() { "(null)".into() } else { joined(items, ",").to_string() }
}

pub fn features(node: &NodeView) -> String {
    list_or_null(&node.hardware.features)
}

pub fn gres(node: &NodeView) -> String {
    list_or_null(
        &node
            .hardware
            .gres
            .iter()
            .map(|g| gres::amount(&g.name, &g.model, g.count).to_string())
            .collect::<Vec<_>>(),
    )
}

/// One for each of the node's resources, in their order.
pub fn used_shares(node: &NodeView) -> Vec<GresShare> {
    let used = |gres: &muster_model::Gres| {
        let shares =
            node.used_gres.iter().filter(|share| share.name == gres.name && share.model == gres.model);
        let devices = shares.clone().flat_map(|share| share.devices.iter().copied()).collect();
        GresShare {
            name: gres.name.clone(),
            model: gres.model.clone(),
            count: shares.map(|s| s.count).sum(),
            devices,
        }
    };
    node.hardware.gres.iter().map(used).collect()
}

pub fn gres_used(node: &NodeView) -> String {
    list_or_null(&used_shares(node).iter().map(gres::share).collect::<Vec<_>>())
}

/// Each partition, with the positions of its nodes in the cluster's list.
pub fn members(cluster: &ClusterView) -> Vec<(&Partition, Vec<usize>)> {
    let positions: HashMap<&str, usize> =
        cluster.nodes.iter().enumerate().map(|(at, node)| (&*node.name, at)).collect();
    let of = |partition: &Partition| {
        let names = hostlist::expand(&partition.nodes).unwrap_or_default();
        names.iter().filter_map(|name| positions.get(name.as_str()).copied()).collect()
    };
    cluster.partitions.iter().map(|partition| (partition, of(partition))).collect()
}

/// For each node, the names of its partitions.
pub fn partitions_by_node(cluster: &ClusterView) -> Vec<Vec<&str>> {
    let mut all = vec![Vec::new(); cluster.nodes.len()];
    for (partition, nodes) in members(cluster) {
        nodes.into_iter().for_each(|at| all[at].push(&*partition.name));
    }
    all
}
