//! Takes each leaf switch as a block, such as an NVLink domain. A job that one block could hold waits
//! for one, and any other gets the fewest.

use muster_sdk::topology::choose::{Candidate, choose, could_fit, fewest_leaves, idle_cpus};
use muster_sdk::topology::{Node, NodeSet, Offer, Share, Spread, Switch, Topology};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// A job takes several blocks at once, rather than wait for one.
    spill: bool,
}

#[derive(Default)]
struct Blocks {
    options: Options,
    weights: Vec<u32>,
    blocks: Vec<NodeSet>,
}

impl Topology for Blocks {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|options| self.options = options)
    }

    fn set_node(&mut self, index: u32, node: Node) {
        self.weights.resize(self.weights.len().max(index as usize + 1), 0);
        self.weights[index as usize] = node.weight;
    }

    fn set_switches(&mut self, switches: Vec<Switch>) {
        self.blocks =
            switches.into_iter().map(|switch| switch.nodes).filter(|nodes| !nodes.is_empty()).collect();
    }

    fn place(&self, spread: &Spread, offers: &[Offer]) -> Option<Vec<Share>> {
        // The last holds the nodes that are in no block.
        let mut groups = vec![Vec::new(); self.blocks.len() + 1];
        for &offer in offers {
            let block = self.blocks.iter().position(|block| block.contains(offer.node));
            groups[block.unwrap_or(self.blocks.len())]
                .push(Candidate { offer, weight: self.weights[offer.node as usize] });
        }
        // The fullest block, so that the emptier ones stay free for wide jobs.
        let mut able: Vec<_> = groups.iter().filter(|nodes| could_fit(spread, nodes)).collect();
        able.sort_by_key(|nodes| (nodes.iter().map(|node| node.weight).min(), idle_cpus(nodes)));
        if let Some(shares) = able.into_iter().find_map(|nodes| choose(spread, nodes.clone())) {
            return Some(shares);
        }
        if self.waits_for_one_block(spread) {
            return None;
        }
        let (count, nodes) = fewest_leaves(spread, groups.iter().map(Vec::as_slice).collect())?;
        (count <= spread.max_switches as usize).then(|| choose(spread, nodes))?
    }
}

impl Blocks {
    /// Only a job that says how many nodes it wants is known to fit one.
    fn waits_for_one_block(&self, spread: &Spread) -> bool {
        let holds = |block: &NodeSet| {
            let has_quota =
                |quota: &muster_sdk::fit::Quota| block.intersection(&quota.nodes).len() >= quota.count;
            block.len() >= spread.min_nodes
                && spread.required.is_subset(block)
                && spread.quotas.iter().all(has_quota)
        };
        !self.options.spill
            && spread.segment == 0
            && spread.min_nodes == spread.max_nodes
            && self.blocks.iter().any(holds)
    }
}

muster_sdk::export_topology!(Blocks::default(), Manifest::new().settings(&Options::default()));

#[cfg(test)]
mod tests {
    use super::*;

    /// How many nodes the job gets in each of three blocks of 17, of which this many are free.
    fn place(nodes: u32, segment: u32, free: [u32; 3], spill: bool) -> Option<[usize; 3]> {
        let mut plugin = Blocks { options: Options { spill }, ..Blocks::default() };
        (0..51).for_each(|node| plugin.set_node(node, Node::default()));
        plugin.set_switches(
            (0..3)
                .map(|block| Switch { nodes: (block * 17..block * 17 + 17).collect(), switches: vec![] })
                .collect(),
        );
        let blocks = (0..51).map(|node| node / 17).collect();
        let spread = Spread {
            units: nodes,
            min_nodes: nodes,
            max_nodes: nodes,
            max_switches: u32::MAX,
            segment,
            blocks,
            ..Spread::default()
        };
        let open = (0..51).filter(|node| node % 17 < free[*node as usize / 17]);
        let shares = plugin
            .place(&spread, &open.map(|node| Offer { node, units: 1, idle_cpus: 1 }).collect::<Vec<_>>())?;
        spread.check(&shares).unwrap();
        Some([0, 1, 2].map(|block| shares.iter().filter(|share| share.node / 17 == block).count()))
    }

    #[test]
    fn a_segment_is_never_split() {
        assert_eq!(place(36, 12, [17; 3], false), Some([12, 12, 12]));
        assert_eq!(place(36, 12, [17, 17, 11], false), None);
        assert_eq!(place(16, 4, [9, 3, 11], false), Some([8, 0, 8]));
        assert_eq!(place(8, 4, [17, 9, 5], false), Some([0, 8, 0]));
    }

    #[test]
    fn a_job_takes_the_fullest_block_that_holds_it_and_waits_if_none_does() {
        assert_eq!(place(8, 0, [17, 9, 5], false), Some([0, 8, 0]));
        assert_eq!(place(10, 0, [9, 9, 2], false), None);
        assert_eq!(place(10, 0, [9, 3, 0], true).map(|counts| counts[0] + counts[1]), Some(10));
    }

    #[test]
    fn a_job_wider_than_a_block_gets_the_fewest() {
        assert_eq!(place(20, 0, [2, 17, 4], false).map(|counts| counts[0]), Some(0));
    }
}
