//! What every node has and what is free, and the check that a placement is possible.

use crate::{Amount, CPUS, Calendar, Cap, Charge, NodeSet, Shape, Share};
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
    Segments,
    Licenses,
    Limit,
    Reserved,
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
            Self::Segments => write!(f, "it splits a segment between blocks"),
            Self::Licenses => write!(f, "it overbooks a licence"),
            Self::Limit => write!(f, "it passes a limit"),
            Self::Reserved => write!(f, "a reservation forbids it"),
        }
    }
}

impl std::error::Error for Misfit {}

/// What a job uses of one node, by resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub node: u32,
    pub usage: Vec<u64>,
}

/// Everything that a running job uses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub holdings: Vec<Holding>,
    /// Licences, and the counters of limits.
    pub licenses: Vec<Amount>,
}

#[derive(Clone, Debug, Default)]
struct Account {
    node: Node,
    /// Nodes with the same number have the same totals and cores. Neighbours that do mostly share one.
    build: u32,
    /// Kept apart from `free`, since a node may shrink under running jobs.
    used: Vec<u64>,
    free: Vec<u64>,
}

/// The resources of a cluster, in counts.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    accounts: Vec<Account>,
    open: NodeSet,
    last_build: u32,
    /// Total and used, by licence. A limit that jobs share is counted here too.
    licenses: Vec<(u64, u64)>,
    pub calendar: Calendar,
}

impl Ledger {
    pub fn set_node(&mut self, index: u32, node: Node) {
        if self.accounts.len() <= index as usize {
            self.accounts.resize_with(index as usize + 1, Account::default);
        }
        let mut near = self.accounts[(index as usize).saturating_sub(1)..].iter().take(3);
        let is_alike = |Account { node: other, .. }: &&Account| {
            (&other.total, other.cpus_per_core, other.grain) == (&node.total, node.cpus_per_core, node.grain)
        };
        let build = near.find(is_alike).map(|account| account.build).unwrap_or_else(|| {
            self.last_build += 1;
            self.last_build
        });
        let account = &mut self.accounts[index as usize];
        (account.node, account.build) = (node, build);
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

    pub fn get(&self, index: u32) -> Option<&Node> {
        self.accounts.get(index as usize).map(|account| &account.node)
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

    /// What is left of a licence or a limit.
    pub fn left(&self, counter: u32) -> u64 {
        self.licenses.get(counter as usize).map_or(0, |&(total, used)| total.saturating_sub(used))
    }

    pub fn has_licenses(&self, wanted: &[Amount]) -> bool {
        wanted.iter().all(|amount| amount.count <= self.left(amount.resource))
    }

    /// The first limit that leaves too little for even the smallest placement of `shape`.
    pub fn short_limit(&self, shape: &Shape) -> Option<Amount> {
        let mut limits = shape.least_counts().skip(shape.licenses.len());
        limits.find(|least| least.count > self.left(least.resource))
    }

    /// The open nodes with room for their part of `shape`, in rising order, each with its capacity.
    pub fn offers(&self, shape: &Shape) -> Vec<Share> {
        self.offers_among(shape, self.open.shared(&shape.eligible))
    }

    /// The same of some of the open and eligible nodes.
    pub fn offers_among(&self, shape: &Shape, nodes: impl Iterator<Item = u32>) -> Vec<Share> {
        let least: Vec<_> = shape.least_on_a_node().collect();
        let has_least = |&node: &u32| {
            let free = self.free(node);
            least.iter().all(|&(resource, amount)| free.get(resource).is_some_and(|&free| free >= amount))
        };
        self.capacities(shape, nodes.filter(has_least), |account| &account.free).collect()
    }

    /// The eligible nodes' capacities if no job were running. `down` counts in nodes that are not up.
    pub fn idle_offers(&self, shape: &Shape, down: bool) -> Vec<Share> {
        self.idle_capacities(shape, down).collect()
    }

    /// Whether those could hold `shape`. It looks at no more of them than it takes.
    pub fn could_hold(&self, shape: &Shape, down: bool) -> bool {
        let (mut capacities, mut offers) = (self.idle_capacities(shape, down), Vec::new());
        loop {
            let before = offers.len();
            offers.extend(capacities.by_ref().take(before.max(shape.spread.min_nodes as usize).max(1)));
            if offers.len() == before || shape.spread.could_fit(&offers) {
                return offers.len() > before;
            }
        }
    }

    /// The most units of `shape` that one idle node could hold.
    pub fn roomiest(&self, shape: &Shape) -> Option<u32> {
        let (most, mut best) = (shape.max_units_per_node.min(shape.spread.units), None);
        for offer in self.idle_capacities(shape, true) {
            best = best.max(Some(offer.units));
            if offer.units == most {
                break;
            }
        }
        best
    }

    fn idle_capacities<'a>(&'a self, shape: &'a Shape, down: bool) -> impl Iterator<Item = Share> + 'a {
        let nodes = shape.eligible.iter().filter(move |&node| down || self.node(node).up);
        self.capacities(shape, nodes, |account| &account.node.total)
    }

    /// Those above 0. A run of nodes that are alike is worked out once.
    fn capacities<'a>(
        &'a self,
        shape: &'a Shape,
        nodes: impl Iterator<Item = u32> + 'a,
        room: impl Fn(&Account) -> &[u64] + 'a,
    ) -> impl Iterator<Item = Share> + 'a {
        let mut last: Option<(&Account, u32)> = None;
        nodes.filter_map(move |node| {
            let account = &self.accounts[node as usize];
            let is_alike =
                |other: &Account| other.build == account.build && room(other).iter().eq(room(account));
            let units = match last {
                Some((other, units)) if is_alike(other) => units,
                _ => last.insert((account, shape.capacity(&account.node, room(account)))).1,
            };
            (units > 0).then_some(Share { node, units })
        })
    }

    /// What `shape` would use if it started on `shares`.
    pub fn claim(&self, shape: &Shape, shares: &[Share]) -> Claim {
        let holding = |&Share { node: index, units }: &Share| {
            let node = self.node(index);
            let usage = (0..node.total.len()).map(|resource| shape.usage(node, resource, units));
            Holding { node: index, usage: usage.collect() }
        };
        let holdings: Vec<_> = shares.iter().map(holding).collect();
        let charged =
            |charge: &Charge| Some(Amount { resource: charge.counter()?, count: charge.amount(&holdings) });
        let licenses =
            shape.licenses.iter().copied().chain(shape.charges.iter().filter_map(charged)).collect();
        Claim { holdings, licenses }
    }

    pub fn take(&mut self, claim: &Claim) {
        self.adjust(claim, u64::saturating_add);
    }

    pub fn release(&mut self, claim: &Claim) {
        self.adjust(claim, u64::saturating_sub);
    }

    /// Whether `shape` may start on `shares` now.
    pub fn check(&self, shape: &Shape, shares: &[Share]) -> Result<(), Misfit> {
        for &Share { node, units } in shares {
            let up = self.get(node).is_some_and(|node| node.up);
            if !up || !shape.eligible.contains(node) {
                return Err(Misfit::NotEligible(node));
            }
            if units > shape.max_units_per_node
                || shape.shortage(self.node(node), self.free(node), units).is_some()
            {
                return Err(Misfit::Overbooked(node));
            }
        }
        shape.spread.check(shares)?;
        if !self.has_licenses(&shape.licenses) {
            return Err(Misfit::Licenses);
        }
        if self.within_limits(shape, shares) { Ok(()) } else { Err(Misfit::Limit) }
    }

    /// Whether reservations allow that start at `now`.
    pub fn check_calendar(&self, shape: &Shape, shares: &[Share], now: u64) -> Result<(), Misfit> {
        let window = self.calendar.window(shape, now).ok_or(Misfit::Reserved)?;
        let mut closed = self.calendar.in_the_way(shape, window);
        let clashes = closed.any(|reserved| shares.iter().any(|share| reserved.nodes.contains(share.node)));
        if clashes { Err(Misfit::Reserved) } else { Ok(()) }
    }

    pub fn within_limits(&self, shape: &Shape, shares: &[Share]) -> bool {
        if shape.charges.is_empty() {
            return true;
        }
        let holdings = self.claim(shape, shares).holdings;
        shape.charges.iter().all(|charge| {
            charge.amount(&holdings)
                <= match charge.cap {
                    Cap::Shared(counter) => self.left(counter),
                    Cap::Each(most) => most,
                }
        })
    }

    fn adjust(&mut self, claim: &Claim, by: impl Fn(u64, u64) -> u64) {
        for Holding { node, usage } in &claim.holdings {
            let used = &mut self.accounts[*node as usize].used;
            used.resize(used.len().max(usage.len()), 0);
            used.iter_mut().zip(usage).for_each(|(used, &count)| *used = by(*used, count));
            self.settle(*node);
        }
        for amount in &claim.licenses {
            if let Some((_, used)) = self.licenses.get_mut(amount.resource as usize) {
                *used = by(*used, amount.count);
            }
        }
    }

    fn settle(&mut self, index: u32) {
        let Account { node, used, free, .. } = &mut self.accounts[index as usize];
        free.clone_from(&node.total);
        free.iter_mut().zip(&*used).for_each(|(free, &used)| *free = free.saturating_sub(used));
        self.open.set(index, node.up && free.get(CPUS).is_some_and(|&cpus| cpus > 0));
    }
}
