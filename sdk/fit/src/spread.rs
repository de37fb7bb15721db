//! How a job may be spread over nodes.

use crate::{Misfit, NodeSet};
use std::cmp::Reverse;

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
}

impl Spread {
    /// Whether some choice among the offers could hold the job, switches aside. Quotas are filled
    /// in order, each from its roomiest nodes.
    pub fn could_fit(&self, offers: &[Share]) -> bool {
        if total(offers) < self.units.into() {
            return false;
        }
        let may_take_all = offers.len() <= self.max_nodes.min(self.units) as usize;
        if may_take_all && self.required.is_empty() && self.quotas.is_empty() {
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
        let complete = self.required.is_subset(&seen) && self.meets_quotas(shares);
        if complete { Ok(()) } else { Err(Misfit::RequiredNodes) }
    }

    fn meets_quotas(&self, shares: &[Share]) -> bool {
        let among = |quota: &Quota| shares.iter().filter(|share| quota.nodes.contains(share.node)).count();
        self.quotas.iter().all(|quota| among(quota) >= quota.count as usize)
    }
}

fn total(shares: &[Share]) -> u64 {
    shares.iter().map(|share| u64::from(share.units)).sum()
}
