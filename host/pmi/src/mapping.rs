//! `PMI_process_mapping`, which tells MPICH which ranks share a node.

use crate::World;
use crate::pmi1::MAX_VALUE;
use std::fmt::Write;

/// Blocks of (first node, nodes, ranks on each), which a reader repeats until every rank is placed.
/// None if it is too long for a value: MPICH then compares host names.
pub fn process_mapping(world: &World) -> Option<String> {
    let mut node_of = vec![0; world.size() as usize];
    for (node, (_, ranks)) in world.nodes.iter().enumerate() {
        ranks.iter().try_for_each(|&rank| node_of.get_mut(rank as usize).map(|slot| *slot = node))?;
    }
    let mut blocks: Vec<(usize, usize, usize)> = Vec::new();
    for run in node_of.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, nodes, each)) if *first + *nodes == run[0] && *each == run.len() => *nodes += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    if blocks.iter().all(|block| *block == blocks[0]) {
        blocks.truncate(1);
    }
    let mut text = String::from("(vector");
    for (first, nodes, each) in blocks {
        write!(text, ",({first},{nodes},{each})").ok()?;
    }
    Some(text + ")").filter(|text| text.len() < MAX_VALUE)
}
