//! Which nodes have about how much free, so that a job is tried only where it has a chance.

use muster_fit::{Ledger, NodeSet, Shape};

/// Amounts are rounded down to one of four rungs in each doubling.
fn rung(amount: u64) -> usize {
    let shift = (amount | 4).ilog2() - 2;
    (4 * u64::from(shift) + (amount >> shift)) as usize
}

#[derive(Default)]
struct Ladder {
    /// For each rung but the lowest, a bitmap of the nodes that reach it.
    reaching: Vec<Vec<u64>>,
    /// By node.
    rungs: Vec<u8>,
}

impl Ladder {
    fn set(&mut self, node: usize, new: usize) {
        self.rungs.resize(self.rungs.len().max(node + 1), 0);
        self.reaching.resize_with(self.reaching.len().max(new), Vec::new);
        let old = usize::from(std::mem::replace(&mut self.rungs[node], new as u8));
        for words in &mut self.reaching[old.min(new)..old.max(new)] {
            words.resize(words.len().max(node / 64 + 1), 0);
            words[node / 64] ^= 1 << (node % 64);
        }
    }
}

#[derive(Default)]
pub struct Rooms {
    /// By resource.
    ladders: Vec<Ladder>,
    /// The nodes whose counts have changed since the last [`Self::follow`].
    pub stale: NodeSet,
}

impl Rooms {
    pub fn follow(&mut self, ledger: &Ledger) {
        for node in std::mem::take(&mut self.stale).iter() {
            let free = ledger.free(node);
            self.ladders.resize_with(self.ladders.len().max(free.len()), Ladder::default);
            for (resource, ladder) in self.ladders.iter_mut().enumerate() {
                ladder.set(node as usize, free.get(resource).copied().map_or(0, rung));
            }
        }
    }

    /// Every open node that has room for its part of `shape`, and a few that fall just short.
    pub fn candidates(&self, ledger: &Ledger, shape: &Shape) -> NodeSet {
        let mut words = ledger.open().words().to_vec();
        let mut keep = |others: &[u64]| {
            words.truncate(others.len());
            words.iter_mut().zip(others).for_each(|(word, other)| *word &= other);
        };
        keep(shape.eligible.words());
        for (resource, amount) in shape.least_on_a_node() {
            let reaching =
                self.ladders.get(resource).and_then(|ladder| ladder.reaching.get(rung(amount) - 1));
            keep(reaching.map_or(&[], Vec::as_slice));
        }
        NodeSet::from_words(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_fit::{Demand, Node, Spread};

    #[test]
    fn a_node_with_room_is_always_a_candidate_and_one_far_short_never() {
        let (mut ledger, mut rooms) = (Ledger::default(), Rooms::default());
        let memory = |node: u32, round: u64| (u64::from(node) * 37 + round * 411) % 1000;
        for round in 0..5 {
            for index in 0..200 {
                ledger.set_node(
                    index,
                    Node { total: vec![4, memory(index, round)], up: true, ..Node::default() },
                );
                rooms.stale.insert(index);
            }
            rooms.follow(&ledger);
            for per_node in [1, 7, 8, 9, 500, 999, u64::MAX] {
                let shape = Shape {
                    eligible: (0..200).collect(),
                    spread: Spread { units: 1, min_nodes: 1, max_nodes: 1, ..Spread::default() },
                    demands: vec![Demand { resource: 1, per_node, ..Demand::default() }],
                    ..Shape::default()
                };
                let found = rooms.candidates(&ledger, &shape);
                assert!((0..200).all(|node| found.contains(node) || memory(node, round) < per_node));
                assert!(found.iter().all(|node| memory(node, round) >= per_node - per_node / 5));
            }
        }
    }
}
