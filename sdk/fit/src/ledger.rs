//! What every node has and what is free, and the check that a placement is possible.

use crate::{Amount, CPUS, NodeSet, Shape, Share};
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// By resource index. A resource past the end is absent.
    pub total: Vec<u64>,
    pub cpus_per_core: u32,
    /// CPUs are handed out in multiples of this.
    pub grain: u32,
    pub weight: u32,
    /// Whether the node takes new jobs.
    pub up: bool,
}

impl Node {
    pub fn total(&self, resource: usize) -> u64 {
        self.total.get(resource).copied().unwrap_or(0)
    }
}

/// Why a placement is impossible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    NodeCount,
    UnitCount,
    Repeated(u32),
    NotEligible(u32),
    Overbooked(u32),
    RequiredNodes,
    Licenses,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeCount => write!(f, "it has the wrong number of nodes"),
            Self::UnitCount => write!(f, "its units do not add up to the job's"),
            Self::Repeated(node) => write!(f, "it names node {node} twice"),
            Self::NotEligible(node) => write!(f, "node {node} is not open to the job"),
            Self::Overbooked(node) => write!(f, "it overbooks node {node}"),
            Self::RequiredNodes => write!(f, "it lacks nodes that the job requires"),
            Self::Licenses => write!(f, "it overbooks a licence"),
        }
    }
}

impl std::error::Error for Misfit {}

#[derive(Clone, Debug, Default)]
struct Account {
    node: Node,
    /// Kept apart from `free`, since a node may shrink under running jobs.
    used: Vec<u64>,
    free: Vec<u64>,
}

/// The resources of a cluster, in counts.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    accounts: Vec<Account>,
    open: NodeSet,
    /// Total and used, by licence.
    licenses: Vec<(u64, u64)>,
}

impl Ledger {
    pub fn set_node(&mut self, index: u32, node: Node) {
        if self.accounts.len() <= index as usize {
            self.accounts.resize_with(index as usize + 1, Account::default);
        }
        self.accounts[index as usize].node = node;
        self.settle(index);
    }

    pub fn set_license(&mut self, total: Amount) {
        let index = total.resource as usize;
        self.licenses.resize(self.licenses.len().max(index + 1), (0, 0));
        self.licenses[index].0 = total.count;
    }

    pub fn nodes(&self) -> impl Iterator<Item = (u32, &Node)> {
        (0..).zip(self.accounts.iter().map(|account| &account.node))
    }

    pub fn node(&self, index: u32) -> &Node {
        &self.accounts[index as usize].node
    }

    pub fn free(&self, index: u32) -> &[u64] {
        &self.accounts[index as usize].free
    }

    pub fn used(&self, index: u32, resource: usize) -> u64 {
        self.accounts[index as usize].used.get(resource).copied().unwrap_or(0)
    }

    /// The nodes that are up and have a free CPU.
    pub fn open(&self) -> &NodeSet {
        &self.open
    }

    /// The total and the used count of each licence.
    pub fn licenses(&self) -> &[(u64, u64)] {
        &self.licenses
    }

    pub fn has_licenses(&self, wanted: &[Amount]) -> bool {
        wanted.iter().all(|amount| {
            let (total, used) = self.licenses.get(amount.resource as usize).copied().unwrap_or_default();
            amount.count <= total.saturating_sub(used)
        })
    }

    /// The open nodes with room for some of `shape`, in rising order, each with its capacity.
    pub fn offers(&self, shape: &Shape) -> Vec<Share> {
        let offer = |node| Share { node, units: shape.capacity(self.node(node), self.free(node)) };
        let open = self.open.intersection(&shape.eligible);
        open.iter().map(offer).filter(|offer| offer.units > 0).collect()
    }

    /// Everything that `share` of `shape` takes on its node, by resource.
    pub fn usage(&self, shape: &Shape, share: Share) -> Vec<u64> {
        let node = self.node(share.node);
        (0..node.total.len()).map(|resource| shape.usage(node, resource, share.units)).collect()
    }

    pub fn take(&mut self, node: u32, usage: &[u64]) {
        self.adjust(node, usage, u64::saturating_add);
    }

    pub fn release(&mut self, node: u32, usage: &[u64]) {
        self.adjust(node, usage, u64::saturating_sub);
    }

    pub fn take_licenses(&mut self, amounts: &[Amount]) {
        self.adjust_licenses(amounts, u64::saturating_add);
    }

    pub fn release_licenses(&mut self, amounts: &[Amount]) {
        self.adjust_licenses(amounts, u64::saturating_sub);
    }

    /// Whether `shape` may start on `shares` now.
    pub fn check(&self, shape: &Shape, shares: &[Share]) -> Result<(), Misfit> {
        shape.check(shares)?;
        for &Share { node, units } in shares {
            if !self.accounts.get(node as usize).is_some_and(|account| account.node.up) {
                return Err(Misfit::NotEligible(node));
            }
            if shape.shortage(self.node(node), self.free(node), units).is_some() {
                return Err(Misfit::Overbooked(node));
            }
        }
        if self.has_licenses(&shape.licenses) { Ok(()) } else { Err(Misfit::Licenses) }
    }

    fn adjust(&mut self, node: u32, usage: &[u64], by: fn(u64, u64) -> u64) {
        let used = &mut self.accounts[node as usize].used;
        used.resize(used.len().max(usage.len()), 0);
        used.iter_mut().zip(usage).for_each(|(used, &count)| *used = by(*used, count));
        self.settle(node);
    }

    fn adjust_licenses(&mut self, amounts: &[Amount], by: fn(u64, u64) -> u64) {
        for amount in amounts {
            if let Some((_, used)) = self.licenses.get_mut(amount.resource as usize) {
                *used = by(*used, amount.count);
            }
        }
    }

    fn settle(&mut self, index: u32) {
        let Account { node, used, free } = &mut self.accounts[index as usize];
        free.clone_from(&node.total);
        free.iter_mut().zip(&*used).for_each(|(free, &used)| *free = free.saturating_sub(used));
        self.open.set(index, node.up && free.get(CPUS).is_some_and(|&cpus| cpus > 0));
    }
}

impl Shape {
    /// Whether `shares` is what the shape asks for, whatever is free.
    pub fn check(&self, shares: &[Share]) -> Result<(), Misfit> {
        if !(self.min_nodes as usize..=self.max_nodes as usize).contains(&shares.len()) {
            return Err(Misfit::NodeCount);
        }
        let mut seen = NodeSet::default();
        for &Share { node, units } in shares {
            if !self.eligible.contains(node) {
                return Err(Misfit::NotEligible(node));
            }
            if seen.contains(node) {
                return Err(Misfit::Repeated(node));
            }
            if !(1..=self.max_units_per_node).contains(&units) {
                return Err(Misfit::UnitCount);
            }
            seen.insert(node);
        }
        if shares.iter().map(|share| u64::from(share.units)).sum::<u64>() != u64::from(self.units) {
            return Err(Misfit::UnitCount);
        }
        let complete = self.required.is_subset(&seen) && self.meets_quotas(shares);
        if complete { Ok(()) } else { Err(Misfit::RequiredNodes) }
    }
}
