//! Choosing nodes, once the switches are settled.

use muster_sdk::topology::{Offer, Share, Spread};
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

/// The fewest nodes that hold the job, and of those the lightest and then the fullest.
pub fn choose(spread: &Spread, candidates: Vec<Candidate>) -> Option<Vec<Share>> {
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
