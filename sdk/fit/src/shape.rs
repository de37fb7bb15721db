//! What a job asks for, in counts.

use crate::{Charge, Node, NodeSet, Spread};

/// The index of CPUs among a node's resources.
pub const CPUS: usize = 0;
/// The index of memory, in MiB. Generic resources follow it.
pub const MEMORY: usize = 1;

/// A count of one cluster-wide resource, such as a licence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Amount {
    pub resource: u32,
    pub count: u64,
}

/// On a node that holds `n` units, the job uses `per_node + n * per_unit` of this resource, or
/// `at_least` if that is more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub resource: u32,
    pub per_node: u64,
    pub per_unit: u64,
    pub at_least: u64,
}

/// A request for nodes of one partition, and for resources on each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub partition: u32,
    /// In seconds. `u32::MAX` is no limit.
    pub time_limit: u32,
    pub eligible: NodeSet,
    pub spread: Spread,
    pub max_units_per_node: u32,
    pub demands: Vec<Demand>,
    /// MiB for each CPU that the job is given, on top of any demand for memory.
    pub memory_per_cpu: u64,
    /// Each CPU asked for is a whole core, with its other threads left idle.
    pub whole_cores: bool,
    /// Takes every CPU and device of its nodes.
    pub exclusive: bool,
    pub all_memory: bool,
    pub licenses: Vec<Amount>,
    /// One for each limit that its owner, account, QOS or partition has.
    pub charges: Vec<Charge>,
    /// It runs only while this is open, and ends with it.
    pub reservation: Option<u32>,
    /// Its partition's priority tier.
    pub tier: u32,
    /// The QOS whose jobs it may preempt.
    pub preempts: Vec<u32>,
}

/// Jobs with the same request. Each needs any one choice, best first. A choice has one shape, or
/// one for each part of a heterogeneous job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Class {
    pub choices: Vec<Vec<Shape>>,
    /// Jobs of a higher precedence go first, whatever their priority.
    pub precedence: u32,
}

/// When a job that starts at `start` ends at the latest. No limit counts as a year, so that older
/// jobs still end first and a wide job can be planned for.
pub fn end(start: u64, time_limit: u32) -> u64 {
    start + if time_limit == u32::MAX { 365 * 86_400 } else { time_limit.into() }
}

/// A saturating product. In wasm that is a library call, which small numbers can do without.
fn times(a: u64, b: u64) -> u64 {
    if (a | b) >> 32 == 0 { a.wrapping_mul(b) } else { large_product(a, b) }
}

#[cold]
#[inline(never)]
fn large_product(a: u64, b: u64) -> u64 {
    a.saturating_mul(b)
}

impl Shape {
    /// The least that it takes of each licence, and of each limit that jobs share.
    pub fn least_counts(&self) -> impl Iterator<Item = Amount> + Clone {
        let least = |charge: &Charge| Some(Amount { resource: charge.counter()?, count: charge.least });
        self.licenses.iter().copied().chain(self.charges.iter().filter_map(least))
    }

    /// What the demands come to, before any rounding up to cores or whole nodes.
    pub fn asked(&self, resource: usize, units: u32) -> u64 {
        let of = |demand: &Demand| {
            times(demand.per_unit, units.into()).saturating_add(demand.per_node).max(demand.at_least)
        };
        let demands = self.demands.iter().filter(|demand| demand.resource as usize == resource);
        demands.map(of).fold(0, u64::saturating_add)
    }

    /// The least of each resource that any one of its nodes has to have free, where that is above 0.
    pub fn least_on_a_node(&self) -> impl Iterator<Item = (usize, u64)> {
        let elsewhere = self.spread.max_nodes.saturating_sub(1).saturating_mul(self.max_units_per_node);
        let units = self.spread.units.saturating_sub(elsewhere).max(1);
        let cpus = self.asked(CPUS, units);
        let memory = times(self.memory_per_cpu, cpus).saturating_add(self.asked(MEMORY, units));
        let devices = self.demands.iter().map(|demand| demand.resource as usize).filter(|&r| r > MEMORY);
        let all = [(CPUS, cpus), (MEMORY, memory)]
            .into_iter()
            .chain(devices.map(move |r| (r, self.asked(r, units))));
        all.filter(|&(_, amount)| amount > 0)
    }

    /// How much of `resource` the job takes on `node` when `units` of it are there.
    pub fn usage(&self, node: &Node, resource: usize, units: u32) -> u64 {
        let threads = if self.whole_cores { u64::from(node.cpus_per_core.max(1)) } else { 1 };
        let asked = self.asked(resource, units);
        let (needed, whole) = match resource {
            CPUS => {
                let grain = u64::from(node.grain.max(1));
                (times(times(asked, threads).div_ceil(grain), grain), self.exclusive)
            }
            MEMORY => {
                let cpus = if self.exclusive {
                    // Idle CPUs must not make a job that fits the node too large for it.
                    let most = node.total(MEMORY).checked_div(self.memory_per_cpu).unwrap_or(0);
                    (node.total(CPUS) / threads).min(most).max(self.asked(CPUS, units))
                } else {
                    self.usage(node, CPUS, units) / threads
                };
                (times(self.memory_per_cpu, cpus).saturating_add(asked), self.all_memory)
            }
            _ => (asked, self.exclusive),
        };
        if whole { needed.max(node.total(resource)) } else { needed }
    }

    /// The first resource that is short when `units` go on `node`, of which `free` is left.
    pub fn shortage(&self, node: &Node, free: &[u64], units: u32) -> Option<usize> {
        let demanded = self.demands.iter().map(|demand| demand.resource as usize).filter(|&r| r > MEMORY);
        let devices = if self.exclusive { MEMORY + 1..node.total.len() } else { 0..0 };
        let mut resources = [CPUS, MEMORY].into_iter().chain(demanded).chain(devices);
        resources.find(|&r| self.usage(node, r, units) > free.get(r).copied().unwrap_or(0))
    }

    /// The most units that fit on `node`, of which `free` is left.
    pub fn capacity(&self, node: &Node, free: &[u64]) -> u32 {
        let cpus = self.demands.iter().find(|demand| demand.resource as usize == CPUS);
        let by_cpus = cpus.and_then(|demand| free.get(CPUS)?.checked_div(demand.per_unit));
        let most = self.max_units_per_node.min(self.spread.units);
        let most = by_cpus.map_or(most, |units| units.min(most.into()) as u32);
        if most == 0 || self.shortage(node, free, most).is_none() {
            return most;
        }
        let (mut low, mut high) = (0, most - 1);
        // Usage only grows with the units, so bisection finds the edge.
        while low < high {
            let middle = if low == 0 { 1 } else { high - (high - low) / 2 };
            if self.shortage(node, free, middle).is_none() { low = middle } else { high = middle - 1 }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn smt_node() -> Node {
        Node { total: vec![16, 8000, 4], cpus_per_core: 2, grain: 2, weight: 1, up: true }
    }

    fn tasks_of(cpus: u64) -> Shape {
        let demands = vec![Demand { resource: 0, per_node: 0, per_unit: cpus, at_least: 0 }];
        let spread = Spread { units: 100, ..Spread::default() };
        Shape { spread, max_units_per_node: u32::MAX, demands, memory_per_cpu: 100, ..Shape::default() }
    }

    #[test]
    fn cpus_come_in_whole_cores_and_memory_follows_them() {
        let (node, shape) = (smt_node(), tasks_of(3));
        assert_eq!((shape.usage(&node, CPUS, 1), shape.usage(&node, MEMORY, 1)), (4, 400));
        assert_eq!(shape.capacity(&node, &node.total), 5);
        assert_eq!(shape.capacity(&node, &[16, 600, 4]), 2);
    }

    #[test]
    fn one_thread_a_core_doubles_the_cpus_but_not_the_memory() {
        let (node, shape) = (smt_node(), Shape { whole_cores: true, ..tasks_of(3) });
        assert_eq!((shape.usage(&node, CPUS, 1), shape.usage(&node, MEMORY, 1)), (6, 300));
    }

    #[test]
    fn an_exclusive_job_needs_every_cpu_and_device() {
        let (node, shape) = (smt_node(), Shape { exclusive: true, memory_per_cpu: 1000, ..tasks_of(1) });
        assert_eq!(shape.capacity(&node, &node.total), 8);
        assert_eq!(shape.capacity(&node, &[14, 8000, 4]), 0);
        assert_eq!(shape.capacity(&node, &[16, 8000, 3]), 0);
    }
}
