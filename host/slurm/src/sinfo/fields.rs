//! What `sinfo` can show of a group of nodes.

use crate::cli::users;
use crate::listing::{Field, Text, field, fixed};
use crate::node_state::{self, NodeState};
use crate::spelling::{date, duration, joined, or, or_null, words};
use muster_model::config::Partition;
use muster_model::{ClusterView, NodeView, System, hostlist};
use std::fmt::Display;
use std::rc::Rc;

/// The letters of the fields that count or list nodes.
pub const SUMMED: &str = "ACDFN";
/// The letters of the fields that can show a range of values.
pub const RANGED: &str = "cdemwzOXYZ";

/// One line. The numbers are positions in the cluster's lists.
pub struct Group {
    pub cluster: Rc<ClusterView>,
    pub partition: usize,
    pub nodes: Vec<usize>,
}

pub static FIELDS: &[Field<Group>] = &[
    field('P', "Partition", "PARTITION", |g: &Group, t| {
        t.put(format_args!("{}{}", g.of().name, if g.of().default { "*" } else { "" }))
    }),
    field('R', "PartitionName", "PARTITION", |g: &Group, t| t.str(&g.of().name)),
    field(' ', "Position", "POSITION", |g: &Group, t| t.number(g.partition)),
    field('a', "Available", "AVAIL", |g: &Group, t| {
        t.raw(&words::partition_state(g.of().state).to_ascii_lowercase())
    }),
    field('l', "Time", "TIMELIMIT", |g: &Group, t| t.put(duration::short_limit(g.of().max_time, "infinite")))
        .ranked(|g| g.of().max_time.map_or(u64::MAX, |limit| limit.0.into())),
    field('L', "DefaultTime", "DEFAULTTIME", |g: &Group, t| {
        t.put(duration::short_limit(g.of().default_time, "n/a"))
    })
    .ranked(|g| g.of().default_time.map_or(u64::MAX, |limit| limit.0.into())),
    field('s', "Size", "JOB_SIZE", |g: &Group, t| {
        t.put(format_args!("1-{}", or(g.of().max_nodes, "infinite")))
    }),
    field('h', "OverSubscribe", "OVERSUBSCRIBE", |g: &Group, t| {
        t.raw(if g.of().exclusive { "EXCLUSIVE" } else { "NO" })
    }),
    field('V', "Cluster", "CLUSTER", |g: &Group, t| t.str(&g.cluster.name)),
    field('D', "Nodes", "NODES", |g: &Group, t| t.number(g.nodes.len())),
    field('N', "NodeList", "NODELIST", |g: &Group, t| {
        t.str(&hostlist::fold(g.views().map(|node| &node.name)))
    }),
    field('A', "NodeAI", "NODES(A/I)", |g: &Group, t| t.put(joined(&g.sum(node_counts)[..2], "/"))),
    field('F', "NodeAIOT", "NODES(A/I/O/T)", |g: &Group, t| t.put(joined(g.sum(node_counts), "/"))),
    field('C', "CPUsState", "CPUS(A/I/O/T)", |g: &Group, t| t.put(joined(g.sum(cpu_counts), "/"))),
    field('t', "StateCompact", "STATE", |g: &Group, t| g.first(t, |n| NodeState::of(n).marked(false)))
        .ranked(state_rank),
    field('T', "StateLong", "STATE", |g: &Group, t| g.first(t, |n| NodeState::of(n).marked(true)))
        .ranked(state_rank),
    field(' ', "StateComplete", "STATECOMPLETE", |g: &Group, t| {
        g.first(t, |n| NodeState::of(n).complete().to_ascii_lowercase())
    }),
    field('c', "CPUs", "CPUS", |g: &Group, t| g.least(t, |n| n.hardware.cpus.into())),
    field('d', "Disk", "TMP_DISK", |g: &Group, t| g.least(t, |n| n.hardware.tmp_mib)),
    field('m', "Memory", "MEMORY", |g: &Group, t| g.least(t, |n| n.hardware.memory_mib)),
    field('w', "Weight", "WEIGHT", |g: &Group, t| g.least(t, |n| n.weight.into())),
    field('X', "Sockets", "SOCKETS", |g: &Group, t| g.least(t, |n| n.hardware.sockets.into())),
    field('Y', "Cores", "CORES", |g: &Group, t| g.least(t, |n| n.hardware.cores_per_socket.into())),
    field('Z', "Threads", "THREADS", |g: &Group, t| g.least(t, |n| n.hardware.threads_per_core.into())),
    field('z', "SocketCoreThread", "S:C:T", |g: &Group, t| sockets_cores_threads(g, t)),
    field('e', "FreeMem", "FREE_MEM", |g: &Group, t| {
        g.span(t, |system| system.free_memory_mib, |mib| mib.to_string())
    }),
    field('O', "CPUsLoad", "CPU_LOAD", |g: &Group, t| {
        g.span(t, |system| system.load.into(), |load| format!("{}.{:02}", load / 100, load % 100))
    }),
    field(' ', "AllocMem", "ALLOCMEM", |g: &Group, t| g.first(t, |n| n.used_memory_mib)),
    field('f', "Features", "AVAIL_FEATURES", |g: &Group, t| g.first(t, node_state::features)),
    field('b', "features_act", "ACTIVE_FEATURES", |g: &Group, t| g.first(t, node_state::features)),
    field('G', "Gres", "GRES", |g: &Group, t| g.first(t, node_state::gres)),
    field(' ', "GresUsed", "GRES_USED", |g: &Group, t| g.first(t, node_state::gres_used)),
    field('n', "NodeHost", "HOSTNAMES", |g: &Group, t| g.first(t, |n| &n.name)),
    field('o', "NodeAddr", "NODE_ADDR", |g: &Group, t| g.first(t, |n| n.address.as_ref().unwrap_or(&n.name))),
    field('v', "Version", "VERSION", |g: &Group, t| {
        g.first(t, |n| or(n.system.as_ref().map(|system| &system.version), "N/A"))
    }),
    field(' ', "Comment", "COMMENT", |g: &Group, t| g.first(t, |n| or_null(n.comment.as_ref()))),
    field('E', "Reason", "REASON", |g: &Group, t| {
        g.first(t, |n| or(n.outage.as_ref().map(|outage| &outage.reason), "none"))
    }),
    field('H', "TimeStamp", "TIMESTAMP", |g: &Group, t| {
        g.first(t, |n| date::show(n.outage.as_ref().map(|outage| outage.since), "Unknown"))
    }),
    field('u', "User", "USER", |g: &Group, t| {
        g.first(t, |n| or(n.outage.as_ref().map(|outage| &outage.by), "Unknown"))
    }),
    field('U', "UserLong", "USER", |g: &Group, t| {
        g.first(t, |n| or(n.outage.as_ref().map(|outage| with_uid(&outage.by)), "Unknown"))
    }),
    fixed('B', "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    field('g', "Groups", "GROUPS", |g: &Group, t| match &g.of().allow_groups[..] {
        [] => t.raw("all"),
        groups => t.put(joined(groups, ",")),
    }),
    field('i', "Reservation", "RESERVATION", |g: &Group, t| {
        g.first(t, |n| n.reservation.clone().unwrap_or_default().0)
    }),
    field('I', "PriorityJobFactor", "PRIO_JOB_FACTOR", |g: &Group, t| t.number(g.of().factor())),
    field('M', "PreemptMode", "PREEMPT_MODE", |g: &Group, t| t.raw(words::preempt_mode(g.of().preempt_mode))),
    field('p', "PriorityTier Priority", "PRIO_TIER", |g: &Group, t| t.number(g.of().tier())),
    fixed('r', "Root", "ROOT", "no"),
    fixed('S', "AllocNodes", "ALLOCNODES", "all"),
    fixed(' ', "Extra", "EXTRA", "(null)"),
    fixed(' ', "Port", "PORT", "0"),
];

impl Group {
    fn of(&self) -> &Partition {
        &self.cluster.partitions[self.partition]
    }

    fn views(&self) -> impl Iterator<Item = &NodeView> + Clone {
        self.nodes.iter().map(|&at| &self.cluster.nodes[at])
    }

    /// For what all the nodes have in common.
    fn first<'a, T: Display>(&'a self, text: &mut Text, value: impl FnOnce(&'a NodeView) -> T) {
        text.put(or(self.views().next().map(value), "n/a"));
    }

    /// With `+` if some have more.
    fn least(&self, text: &mut Text, value: fn(&NodeView) -> u64) {
        let values = self.views().map(value);
        text.number(values.clone().min().unwrap_or(0));
        text.raw(if values.clone().min() == values.max() { "" } else { "+" });
    }

    fn span(&self, text: &mut Text, value: fn(&System) -> u64, show: fn(u64) -> String) {
        let values = self.views().filter_map(|node| node.system.as_ref().map(value));
        match values.clone().min().zip(values.max()) {
            None => text.raw("N/A"),
            Some((min, max)) if min == max => text.raw(&show(min)),
            Some((min, max)) => text.put(format_args!("{}-{}", show(min), show(max))),
        }
    }

    /// Allocated, idle, other and total.
    fn sum(&self, counts: fn(&NodeView) -> [u32; 3]) -> [u64; 4] {
        let sums = [0, 1, 2].map(|at| self.views().map(|node| u64::from(counts(node)[at])).sum());
        [sums[0], sums[1], sums[2], sums.iter().sum()]
    }
}

fn state_rank(group: &Group) -> u64 {
    group.views().next().map_or(0, |node| NodeState::of(node).rank())
}

fn node_counts(node: &NodeView) -> [u32; 3] {
    match NodeState::of(node) {
        state if state.is_busy() => [1, 0, 0],
        state if state.is_usable() => [0, 1, 0],
        _ => [0, 0, 1],
    }
}

fn cpu_counts(node: &NodeView) -> [u32; 3] {
    let rest = node.hardware.cpus.saturating_sub(node.used_cpus);
    if NodeState::of(node).is_usable() { [node.used_cpus, rest, 0] } else { [node.used_cpus, 0, rest] }
}

fn sockets_cores_threads(group: &Group, text: &mut Text) {
    group.least(text, |node| node.hardware.sockets.into());
    text.raw(":");
    group.least(text, |node| node.hardware.cores_per_socket.into());
    text.raw(":");
    group.least(text, |node| node.hardware.threads_per_core.into());
}

/// A plugin that drained a node has no uid.
fn with_uid(name: &str) -> String {
    users::uid(name).map_or_else(|_| name.into(), |uid| format!("{name}({uid})"))
}
