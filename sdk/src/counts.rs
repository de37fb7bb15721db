//! Conversions between the contract's records and those of `muster_fit`.

use crate::bindings::host::counts as wit;
use muster_fit::{Node, NodeSet, Quota, Share, Spread};

impl From<wit::Node> for Node {
    fn from(wit::Node { total, cpus_per_core, grain, weight, up, .. }: wit::Node) -> Self {
        Self { total, cpus_per_core, grain, weight, up }
    }
}

impl From<wit::Spread> for Spread {
    fn from(
        wit::Spread { units, min_nodes, max_nodes, max_switches, required, quotas, segment, blocks }: wit::Spread,
    ) -> Self {
        let quota = |quota: wit::Quota| Quota { nodes: NodeSet::from_words(quota.nodes), count: quota.count };
        let (required, quotas) = (NodeSet::from_words(required), quotas.into_iter().map(quota).collect());
        Self { units, min_nodes, max_nodes, max_switches, required, quotas, segment, blocks }
    }
}

impl From<&Spread> for wit::Spread {
    fn from(
        &Spread { units, min_nodes, max_nodes, max_switches, ref required, ref quotas, segment, ref blocks }: &Spread,
    ) -> Self {
        let quota = |quota: &Quota| wit::Quota { nodes: quota.nodes.words().to_vec(), count: quota.count };
        let (required, quotas) = (required.words().to_vec(), quotas.iter().map(quota).collect());
        Self { units, min_nodes, max_nodes, max_switches, required, quotas, segment, blocks: blocks.clone() }
    }
}

impl From<wit::Share> for Share {
    fn from(wit::Share { node, units }: wit::Share) -> Self {
        Self { node, units }
    }
}

impl From<Share> for wit::Share {
    fn from(Share { node, units }: Share) -> Self {
        Self { node, units }
    }
}
