//! How a job may be spread over nodes.

use crate::{Misfit, NodeSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// At least `count` of the job's nodes must be among `nodes`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub nodes: NodeSet,
    pub count: u32,
}

/// Some units on one node: those that go there or, in an offer, the most that could.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub node: u32,
    pub units: u32,
}

/// A unit is a task, or a GPU for `--gpus`. Each of a job's nodes gets at least one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    pub units: u32,
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// The most leaf switches that the job may span. `u32::MAX` is any number.
    pub max_switches: u32,
    pub required: NodeSet,
    pub quotas: Vec<Quota>,
    /// The job's nodes come in sets of this many, each within one block. 0 is no such rule.
    pub segment: u32,
    /// Only with a segment: the block of each node, by index. One past the end, or with `u32::MAX`, is in none.
    pub blocks: Vec<u32>,
}

impl Spread {
    /// Whether some choice among the offers could hold the job, switches aside. Quotas are filled
    /// in order, each from its roomiest nodes.
    pub fn could_fit(&self, offers: &[Share]) -> bool {
        if self.segment > 0 {
            return self.take_segments(&self.segments(offers).concat()).is_some();
        }
        if total(offers) < self.units.into() {
            return false;
        }
        let is_plain = self.required.is_empty() && self.quotas.is_empty();
        if is_plain && self.max_nodes.min(self.units) == 1 {
            return self.min_nodes <= 1 && offers.iter().any(|offer| offer.units >= self.units);
        }
        let may_take_all = offers.len() <= self.max_nodes.min(self.units) as usize;
        if may_take_all && is_plain {
            return offers.len() >= self.min_nodes as usize;
        }
        let (mut chosen, mut others): (Vec<Share>, Vec<Share>) =
            offers.iter().partition(|offer| self.required.contains(offer.node));
        if chosen.len() < self.required.len() as usize {
            return false;
        }
        for quota in &self.quotas {
            let counts = |offer: &Share| quota.nodes.contains(offer.node);
            let missing =
                (quota.count as usize).saturating_sub(chosen.iter().filter(|offer| counts(offer)).count());
            others.sort_by_key(|offer| Reverse(offer.units));
            chosen.extend(others.extract_if(.., |offer| counts(offer)).take(missing));
        }
        let Some(more) = (self.max_nodes.min(self.units) as usize).checked_sub(chosen.len()) else {
            return false;
        };
        if others.len() > more {
            others.select_nth_unstable_by_key(more, |offer| Reverse(offer.units));
            others.truncate(more);
        }
        chosen.len() + others.len() >= self.min_nodes as usize
            && total(&chosen) + total(&others) >= self.units.into()
            && self.meets_quotas(&chosen)
    }

    /// Whether `shares`, whose nodes must exist, are what was asked for.
    pub fn check(&self, shares: &[Share]) -> Result<(), Misfit> {
        if !(self.min_nodes as usize..=self.max_nodes as usize).contains(&shares.len()) {
            return Err(Misfit::NodeCount);
        }
        if total(shares) != u64::from(self.units) || shares.iter().any(|share| share.units == 0) {
            return Err(Misfit::UnitCount);
        }
        let mut seen = NodeSet::default();
        for share in shares {
            if seen.contains(share.node) {
                return Err(Misfit::Repeated(share.node));
            }
            seen.insert(share.node);
        }
        let is_whole = |nodes: &Vec<Share>| nodes.len().is_multiple_of(self.segment as usize);
        if self.segment > 0
            && self.by_block(shares).into_iter().filter(is_whole).flatten().count() < shares.len()
        {
            return Err(Misfit::Segments);
        }
        let complete = self.required.is_subset(&seen) && self.meets_quotas(shares);
        if complete { Ok(()) } else { Err(Misfit::RequiredNodes) }
    }

    /// For each block, the whole segments that its offers make, with the nodes that the job wants most first.
    pub fn segments(&self, offers: &[Share]) -> Vec<Vec<Vec<Share>>> {
        let cut = |mut nodes: Vec<Share>| {
            nodes.sort_by_cached_key(|offer| Reverse((self.want(&[*offer]), offer.units)));
            nodes.chunks_exact(self.segment.max(1) as usize).map(<[Share]>::to_vec).collect()
        };
        self.by_block(offers).into_iter().map(cut).collect()
    }

    /// The offers in the fewest of these segments that hold the job. The roomiest go first, and
    /// among equals the earliest.
    pub fn take_segments(&self, segments: &[Vec<Share>]) -> Option<Vec<Share>> {
        let mut segments: Vec<_> = segments.iter().collect();
        segments.sort_by_cached_key(|nodes| Reverse((self.want(nodes).0, total(nodes))));
        let (mut chosen, mut next) = (Vec::new(), 0);
        loop {
            let is_short = |quota: &&Quota| among(quota, &chosen) < quota.count as usize;
            let helps = |nodes: &&Vec<Share>| {
                self.want(nodes).0
                    || self.quotas.iter().find(is_short).is_none_or(|quota| among(quota, nodes) > 0)
            };
            let found = next + segments[next..].iter().position(helps)?;
            segments[next..=found].rotate_right(1);
            chosen.extend(segments[next]);
            next += 1;
            if chosen.len() > self.max_nodes.min(self.units) as usize {
                return None;
            }
            if chosen.len() >= self.min_nodes as usize
                && total(&chosen) >= self.units.into()
                && self.required.iter().all(|node| chosen.iter().any(|offer| offer.node == node))
                && self.meets_quotas(&chosen)
            {
                return Some(chosen);
            }
        }
    }

    /// Whether any of the nodes is required, and whether any counts towards a quota.
    fn want(&self, nodes: &[Share]) -> (bool, bool) {
        let is_required = nodes.iter().any(|offer| self.required.contains(offer.node));
        (is_required, self.quotas.iter().any(|quota| among(quota, nodes) > 0))
    }

    /// Leaves out the nodes that are in no block.
    fn by_block(&self, shares: &[Share]) -> Vec<Vec<Share>> {
        let mut blocks: BTreeMap<u32, Vec<Share>> = BTreeMap::new();
        for share in shares {
            if let Some(&block) = self.blocks.get(share.node as usize).filter(|&&block| block != u32::MAX) {
                blocks.entry(block).or_default().push(*share);
            }
        }
        blocks.into_values().collect()
    }

    fn meets_quotas(&self, shares: &[Share]) -> bool {
        self.quotas.iter().all(|quota| among(quota, shares) >= quota.count as usize)
    }
}

fn among(quota: &Quota, shares: &[Share]) -> usize {
    shares.iter().filter(|share| quota.nodes.contains(share.node)).count()
}

fn total(shares: &[Share]) -> u64 {
    shares.iter().map(|share| u64::from(share.units)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes 0-4 and 5-9 are two blocks, and node 10 is in none.
    fn in_threes(nodes: u32) -> Spread {
        let blocks = (0..10).map(|node| node / 5).collect();
        Spread { units: nodes, min_nodes: nodes, max_nodes: nodes, segment: 3, blocks, ..Spread::default() }
    }

    fn one_on(nodes: impl IntoIterator<Item = u32>) -> Vec<Share> {
        nodes.into_iter().map(|node| Share { node, units: 1 }).collect()
    }

    #[test]
    fn only_whole_segments_count_as_room() {
        assert!(in_threes(6).could_fit(&one_on(0..11)));
        assert!(!in_threes(9).could_fit(&one_on(0..11)));
        assert!(!in_threes(4).could_fit(&one_on(0..11)));
        assert!(Spread { required: [4, 9].into_iter().collect(), ..in_threes(6) }.could_fit(&one_on(0..11)));
        assert!(!Spread { required: [4, 9].into_iter().collect(), ..in_threes(3) }.could_fit(&one_on(0..11)));
    }

    #[test]
    fn a_segment_that_straddles_blocks_is_refused() {
        assert_eq!(in_threes(6).check(&one_on(2..8)), Ok(()));
        assert_eq!(in_threes(6).check(&one_on(1..7)), Err(Misfit::Segments));
        assert_eq!(in_threes(3).check(&one_on(8..11)), Err(Misfit::Segments));
    }
}
