//! Which of a node's free GPUs a job gets.

use muster_sdk::gres::{Choice, Device};
use std::cmp::Reverse;

/// A set is grown from each GPU in turn. The best has the most NVLinks, then idle CPUs beside each
/// GPU, then the most PCI bridges in common, and then leaves the free GPUs best connected.
pub fn connected(choice: &Choice) -> Vec<u32> {
    let (free, count) = (&choice.free, choice.count as usize);
    if count >= free.len() {
        return free.iter().map(|gpu| gpu.index).collect();
    }
    let has_cpus: Vec<bool> =
        free.iter().map(|gpu| gpu.cpus.is_empty() || choice.idle_cpus(gpu) > 0).collect();
    let pair = |a: &Device, b: &Device| {
        (
            a.links.iter().find(|(peer, _)| *peer == b.index).map_or(0, |(_, links)| *links as usize),
            a.nearness(b),
        )
    };
    let ties: Vec<Vec<(usize, usize)>> =
        free.iter().map(|a| free.iter().map(|b| pair(a, b)).collect()).collect();

    let grow = |seed: usize| {
        // For each GPU outside the set, its links and nearness to those within.
        let mut rest: Vec<(usize, (usize, usize))> = (0..free.len()).map(|at| (at, (0, 0))).collect();
        let (mut set, mut within, mut next) = (Vec::new(), (0, 0), seed);
        while set.len() < count {
            let (added, (links, nearness)) = rest.remove(next);
            set.push(added);
            within = (within.0 + links, within.1 + nearness);
            rest.iter_mut()
                .for_each(|(at, sum)| *sum = (sum.0 + ties[added][*at].0, sum.1 + ties[added][*at].1));
            let rank = |&position: &usize| {
                let (at, (links, nearness)) = rest[position];
                (Reverse((links, has_cpus[at], nearness)), free[at].index.abs_diff(free[added].index))
            };
            next = (0..rest.len()).min_by_key(rank).unwrap_or(0);
        }
        let cut = rest.iter().fold((0, 0), |cut, (_, sum)| (cut.0 + sum.0, cut.1 + sum.1));
        let served = set.iter().filter(|&&at| has_cpus[at]).count();
        let mut indices: Vec<u32> = set.iter().map(|&at| free[at].index).collect();
        indices.sort_unstable();
        let span = indices.last().zip(indices.first()).map(|(last, first)| last - first);
        (Reverse((within.0, served, within.1)), cut, span, indices)
    };
    // No real node has more, and an emulated one may have a thousand.
    const MAX_SEEDS: usize = 64;
    (0..free.len().min(MAX_SEEDS)).map(grow).min().map(|(.., indices)| indices).unwrap_or_default()
}
