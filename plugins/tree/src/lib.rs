//! Uses the lightest nodes that can hold a job. Among them it takes the lowest switch that can,
//! the fewest leaves beneath that, and the nodes that it fits most tightly.

#[cfg(test)]
mod job_mix;

use muster_sdk::topology::choose::{Candidate, choose, could_fit, fewest_leaves, idle_cpus};
use muster_sdk::topology::{Node, Offer, Share, Spread, Switch, Topology};
use std::collections::BTreeMap;

/// The leaf of every node that is under no switch, and the switch above everything.
const NO_SWITCH: u32 = u32::MAX;

#[derive(Default)]
struct Tree {
    weights: Vec<u32>,
    leaves: BTreeMap<u32, u32>,
    /// For each leaf, the switches from it upwards, each with its height.
    ancestors: BTreeMap<u32, Vec<(u32, u32)>>,
}

impl Topology for Tree {
    fn set_node(&mut self, index: u32, node: Node) {
        self.weights.resize(self.weights.len().max(index as usize + 1), 0);
        self.weights[index as usize] = node.weight;
    }

    fn set_switches(&mut self, switches: Vec<Switch>) {
        /// The height of a switch, and the leaves beneath it. The host allows no cycles.
        fn below(
            switches: &[Switch],
            at: u32,
            known: &mut BTreeMap<u32, (u32, Vec<u32>)>,
        ) -> (u32, Vec<u32>) {
            if let Some(found) = known.get(&at) {
                return found.clone();
            }
            let switch = &switches[at as usize];
            let (mut height, mut leaves) = (0, if switch.nodes.is_empty() { vec![] } else { vec![at] });
            for &child in &switch.switches {
                let (child_height, more) = below(switches, child, known);
                height = height.max(child_height + 1);
                leaves.extend(more);
            }
            leaves.sort_unstable();
            leaves.dedup();
            known.insert(at, (height, leaves.clone()));
            (height, leaves)
        }

        (self.leaves, self.ancestors) = Default::default();
        let mut known = BTreeMap::new();
        for (at, switch) in (0..).zip(&switches) {
            self.leaves.extend(switch.nodes.iter().map(|node| (node, at)));
            let (height, leaves) = below(&switches, at, &mut known);
            leaves.into_iter().for_each(|leaf| self.ancestors.entry(leaf).or_default().push((height, at)));
        }
    }

    fn place(&self, spread: &Spread, offers: &[Offer]) -> Option<Vec<Share>> {
        // A required node is used whatever it weighs.
        let weight = |node| if spread.required.contains(node) { 0 } else { self.weights[node as usize] };
        if spread.max_nodes.min(spread.units) == 1
            && spread.required.is_empty()
            && spread.quotas.is_empty()
            && spread.segment == 0
        {
            let roomy = offers.iter().filter(|offer| offer.units >= spread.units);
            let best = roomy.min_by_key(|offer| (weight(offer.node), offer.idle_cpus))?;
            return Some(vec![Share { node: best.node, units: spread.units }]);
        }
        let mut all: Vec<Candidate> =
            offers.iter().map(|&offer| Candidate { offer, weight: weight(offer.node) }).collect();
        all.sort_by_key(|candidate| candidate.weight);
        let mut ends =
            (1..=all.len()).filter(|&end| all.get(end).is_none_or(|next| next.weight != all[end - 1].weight));
        ends.find_map(|end| {
            could_fit(spread, &all[..end]).then(|| self.under_lowest_switch(spread, &all[..end]))?
        })
    }
}

impl Tree {
    fn under_lowest_switch(&self, spread: &Spread, candidates: &[Candidate]) -> Option<Vec<Share>> {
        let mut leaves: BTreeMap<u32, Vec<Candidate>> = BTreeMap::new();
        for &candidate in candidates {
            leaves
                .entry(self.leaves.get(&candidate.offer.node).copied().unwrap_or(NO_SWITCH))
                .or_default()
                .push(candidate);
        }
        let mut switches: BTreeMap<(u32, u32), Vec<&[Candidate]>> = BTreeMap::new();
        for (leaf, nodes) in &leaves {
            for &switch in self.ancestors.get(leaf).into_iter().flatten().chain(&[(u32::MAX, NO_SWITCH)]) {
                switches.entry(switch).or_default().push(nodes);
            }
        }
        let mut best = None;
        for ((height, _), leaves) in switches {
            if best.as_ref().is_some_and(|((best_height, _, _), _)| height > *best_height) {
                break;
            }
            let Some((count, nodes)) = fewest_leaves(spread, leaves) else { continue };
            let score = (height, count, idle_cpus(&nodes));
            if count <= spread.max_switches as usize && best.as_ref().is_none_or(|(best, _)| score < *best) {
                best = choose(spread, nodes).map(|shares| (score, shares)).or(best);
            }
        }
        best.map(|(_, shares)| shares)
    }
}

muster_sdk::export_topology!(Tree::default());

#[cfg(test)]
mod tests {
    use super::*;
    use muster_sdk::fit::Quota;

    /// Nodes 0-1, 2-5 and 6-8 are under three leaves.
    fn tree(weights: [u32; 9]) -> Tree {
        let mut tree = Tree::default();
        (0..)
            .zip(weights)
            .for_each(|(index, weight)| tree.set_node(index, Node { weight, ..Node::default() }));
        let leaf = |nodes: std::ops::Range<u32>| Switch { nodes: nodes.collect(), switches: vec![] };
        tree.set_switches(vec![
            leaf(0..2),
            leaf(2..6),
            leaf(6..9),
            Switch { switches: vec![0, 1, 2], ..Switch::default() },
        ]);
        tree
    }

    fn on_nodes(nodes: u32, units: u32) -> Spread {
        Spread { units, min_nodes: nodes, max_nodes: nodes, max_switches: u32::MAX, ..Spread::default() }
    }

    fn place(tree: &Tree, spread: &Spread, room: [u32; 9]) -> Option<Vec<(u32, u32)>> {
        let offer =
            |(node, idle_cpus): (u32, u32)| Offer { node, units: idle_cpus.min(spread.units), idle_cpus };
        let offers: Vec<_> = (0..).zip(room).map(offer).filter(|offer| offer.units > 0).collect();
        let mut shares = tree.place(spread, &offers)?;
        spread.check(&shares).unwrap();
        shares.sort_by_key(|share| share.node);
        Some(shares.iter().map(|share| (share.node, share.units)).collect())
    }

    #[test]
    fn a_job_takes_the_smallest_leaf_that_holds_it_and_spreads_evenly() {
        assert_eq!(place(&tree([1; 9]), &on_nodes(3, 7), [4; 9]).unwrap(), [(6, 3), (7, 2), (8, 2)]);
    }

    #[test]
    fn a_wide_job_spans_the_fewest_leaves_and_spares_the_larger_ones() {
        let nodes: Vec<_> =
            place(&tree([1; 9]), &on_nodes(6, 6), [1; 9]).unwrap().iter().map(|share| share.0).collect();
        assert_eq!(nodes, [0, 1, 2, 3, 4, 5]);
        assert_eq!(place(&tree([1; 9]), &Spread { max_switches: 1, ..on_nodes(5, 5) }, [1; 9]), None);
    }

    #[test]
    fn light_nodes_come_first_unless_the_switch_limit_forbids() {
        let tree = tree([1, 9, 1, 5, 5, 5, 9, 9, 9]);
        assert_eq!(place(&tree, &on_nodes(2, 2), [1; 9]).unwrap(), [(0, 1), (2, 1)]);
        assert_eq!(
            place(&tree, &Spread { max_switches: 1, ..on_nodes(2, 2) }, [1; 9]).unwrap(),
            [(2, 1), (3, 1)]
        );
    }

    #[test]
    fn tasks_use_as_few_nodes_as_they_can_and_fit_tightly() {
        let any = |units| Spread { min_nodes: 1, ..on_nodes(units, units) };
        assert_eq!(place(&tree([1; 9]), &any(3), [0, 0, 8, 3, 2, 4, 0, 0, 0]).unwrap(), [(3, 3)]);
        assert_eq!(place(&tree([1; 9]), &any(10), [0, 0, 8, 3, 2, 4, 0, 0, 0]).unwrap(), [(2, 8), (4, 2)]);
    }

    #[test]
    fn required_nodes_and_quotas_are_met() {
        let quotas = vec![Quota { nodes: (6..9).collect(), count: 2 }];
        let spread = Spread { required: [0].into_iter().collect(), quotas, ..on_nodes(3, 3) };
        assert_eq!(place(&tree([1; 9]), &spread, [1; 9]).unwrap(), [(0, 1), (6, 1), (7, 1)]);
    }
}
