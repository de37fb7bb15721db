//! Choosing leaves and nodes, for plugins that differ only in which they consider.

use super::{Offer, Share, Spread};
use muster_fit::Quota;
use std::cmp::Reverse;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub offer: Offer,
    pub weight: u32,
}

impl Candidate {
    fn share(&self) -> Share {
        Share { node: self.offer.node, units: self.offer.units }
    }
}

pub fn could_fit(spread: &Spread, candidates: &[Candidate]) -> bool {
    spread.could_fit(&candidates.iter().map(Candidate::share).collect::<Vec<_>>())
}

pub fn idle_cpus(nodes: &[Candidate]) -> u64 {
    nodes.iter().map(|candidate| u64::from(candidate.offer.idle_cpus)).sum()
}

/// Takes the largest leaves until the job fits, then trades the last for the smallest that will do.
/// Gives how many it took, and their nodes.
pub fn fewest_leaves(spread: &Spread, mut leaves: Vec<&[Candidate]>) -> Option<(usize, Vec<Candidate>)> {
    leaves.sort_by_cached_key(|nodes| {
        let required = nodes.iter().any(|candidate| spread.required.contains(candidate.offer.node));
        let wanted =
            |quota: &&Quota| nodes.iter().any(|candidate| quota.nodes.contains(candidate.offer.node));
        let room: u64 = nodes.iter().map(|candidate| u64::from(candidate.offer.units)).sum();
        Reverse((required, spread.quotas.iter().filter(wanted).count(), room, idle_cpus(nodes)))
    });
    let counts: Vec<usize> = (1..=leaves.len()).collect();
    let too_few = counts.partition_point(|&count| !could_fit(spread, &leaves[..count].concat()));
    let first = leaves[..too_few].concat();
    let mut completed = leaves[too_few..].iter().rev().map(|last| [&first[..], last].concat());
    Some((too_few + 1, completed.find(|nodes| could_fit(spread, nodes))?))
}

/// The fewest nodes that hold the job, and of those the lightest and then the fullest.
pub fn choose(spread: &Spread, candidates: Vec<Candidate>) -> Option<Vec<Share>> {
    if spread.segment > 0 {
        return in_segments(spread, candidates);
    }
    let (mut chosen, mut rest): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|candidate| spread.required.contains(candidate.offer.node));
    rest.sort_by_key(|candidate| {
        (Reverse(candidate.offer.units), candidate.weight, candidate.offer.idle_cpus)
    });
    for quota in &spread.quotas {
        let counts = |candidate: &Candidate| quota.nodes.contains(candidate.offer.node);
        let missing = (quota.count as usize)
            .saturating_sub(chosen.iter().filter(|candidate| counts(candidate)).count());
        chosen.extend(rest.extract_if(.., |candidate| counts(candidate)).take(missing));
    }

    let mut needed =
        chosen.iter().fold(spread.units, |needed, candidate| needed.saturating_sub(candidate.offer.units));
    let mut left = needed;
    let enough = rest.iter().take_while(|candidate| {
        let short = left > 0;
        left = left.saturating_sub(candidate.offer.units);
        short
    });
    let mut slots = enough.count().max((spread.min_nodes as usize).saturating_sub(chosen.len()));
    let mut rest = &mut rest[..];
    while slots > 0 {
        let each = needed.div_ceil(slots as u32);
        let able = rest.partition_point(|candidate| candidate.offer.units >= each);
        if able >= slots {
            rest[..able]
                .sort_by_key(|candidate| (candidate.weight, candidate.offer.idle_cpus, candidate.offer.node));
            chosen.extend(&rest[..slots]);
            break;
        }
        let largest = rest.split_off_first_mut()?;
        (needed, slots) = (needed.saturating_sub(largest.offer.units), slots - 1);
        chosen.push(*largest);
    }
    let shares = deal(spread.units, chosen);
    spread.check(&shares).is_ok().then_some(shares)
}

/// From the blocks that hold the most segments.
fn in_segments(spread: &Spread, mut candidates: Vec<Candidate>) -> Option<Vec<Share>> {
    candidates.sort_by_key(|candidate| (candidate.weight, candidate.offer.idle_cpus));
    let mut blocks = spread.segments(&candidates.iter().map(Candidate::share).collect::<Vec<_>>());
    blocks.sort_by_key(|segments| Reverse(segments.len()));
    let mut nodes: Vec<u32> =
        spread.take_segments(&blocks.concat())?.iter().map(|offer| offer.node).collect();
    nodes.sort_unstable();
    candidates.retain(|candidate| nodes.binary_search(&candidate.offer.node).is_ok());
    let shares = deal(spread.units, candidates);
    spread.check(&shares).is_ok().then_some(shares)
}

/// As even as the nodes' room allows, with any extra on the first nodes.
fn deal(mut units: u32, mut nodes: Vec<Candidate>) -> Vec<Share> {
    nodes.sort_by_key(|candidate| (candidate.offer.units, Reverse(candidate.offer.node)));
    let share = |(candidate, left): (&Candidate, u32)| {
        let share = Share { node: candidate.offer.node, units: candidate.offer.units.min(units / left) };
        units -= share.units;
        share
    };
    nodes.iter().zip((1..=nodes.len() as u32).rev()).map(share).collect()
}
