//! What a job asks for, in counts. Jobs with the same request share one shape.

use crate::{Node, NodeSet};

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

/// On a node that holds `n` units, the job uses `per_node + n * per_unit` of this resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub resource: u32,
    pub per_node: u64,
    pub per_unit: u64,
}

/// At least `count` of the job's nodes must be among `nodes`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub nodes: NodeSet,
    pub count: u32,
}

/// One node of a placement, and how many of the job's units go there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub node: u32,
    pub units: u32,
}

/// A request to spread `units` over some nodes. A unit is a task, or a GPU for `--gpus`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub partition: u32,
    /// In seconds. `u32::MAX` is no limit.
    pub time_limit: u32,
    pub eligible: NodeSet,
    pub required: NodeSet,
    pub quotas: Vec<Quota>,
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub units: u32,
    pub max_units_per_node: u32,
    /// The most leaf switches that the job may span. `u32::MAX` is any number.
    pub max_switches: u32,
    pub demands: Vec<Demand>,
    /// MiB for each CPU that the job is given, on top of any demand for memory.
    pub memory_per_cpu: u64,
    /// Each CPU asked for is a whole core, with its other threads left idle.
    pub whole_cores: bool,
    /// Takes every CPU and device of its nodes.
    pub exclusive: bool,
    pub all_memory: bool,
    pub licenses: Vec<Amount>,
    /// The next part of a heterogeneous job. All parts start together.
    pub next: Option<u32>,
}

impl Shape {
    fn asked(&self, resource: usize, units: u32) -> u64 {
        let of = |demand: &Demand| demand.per_unit.saturating_mul(units.into()).saturating_add(demand.per_node);
        let demands = self.demands.iter().filter(|demand| demand.resource as usize == resource);
        demands.map(of).fold(0, u64::saturating_add)
    }

    /// How much of `resource` the job takes on `node` when `units` of it are there.
    pub fn usage(&self, node: &Node, resource: usize, units: u32) -> u64 {
        let threads = if self.whole_cores { u64::from(node.cpus_per_core.max(1)) } else { 1 };
        let asked = self.asked(resource, units);
        let (needed, whole) = match resource {
            CPUS => {
                let grain = u64::from(node.grain.max(1));
                (asked.saturating_mul(threads).div_ceil(grain).saturating_mul(grain), self.exclusive)
            }
            MEMORY => {
                let cpus = if self.exclusive {
                    // Idle CPUs must not make a job that fits the node too large for it.
                    let most = node.total(MEMORY).checked_div(self.memory_per_cpu).unwrap_or(0);
                    (node.total(CPUS) / threads).min(most).max(self.asked(CPUS, units))
                } else {
                    self.usage(node, CPUS, units) / threads
                };
                (self.memory_per_cpu.saturating_mul(cpus).saturating_add(asked), self.all_memory)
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
        let (mut low, mut high) = (0, self.max_units_per_node.min(self.units));
        // Usage only grows with the units, so bisection finds the edge.
        while low < high {
            let middle = if low == 0 { 1 } else { high - (high - low) / 2 };
            if self.shortage(node, free, middle).is_none() { low = middle } else { high = middle - 1 }
        }
        low
    }

    /// Whether some choice among these nodes, each with its capacity, could hold the job.
    /// Exact unless the shape limits its switches or has overlapping quotas.
    pub fn could_fit(&self, offers: &[Share]) -> bool {
        let (required, mut others): (Vec<Share>, Vec<Share>) =
            offers.iter().partition(|offer| self.required.contains(offer.node));
        let Some(more) = self.max_nodes.min(self.units).checked_sub(self.required.len()) else {
            return false;
        };
        if others.len() > more as usize {
            others.select_nth_unstable_by_key(more as usize, |offer| std::cmp::Reverse(offer.units));
            others.truncate(more as usize);
        }
        let room: u64 = required.iter().chain(&others).map(|offer| u64::from(offer.units)).sum();
        required.len() == self.required.len() as usize
            && required.len() + others.len() >= self.min_nodes as usize
            && room >= self.units.into()
            && self.meets_quotas(offers)
    }

    pub(crate) fn meets_quotas(&self, shares: &[Share]) -> bool {
        let among = |quota: &Quota| shares.iter().filter(|s| quota.nodes.contains(s.node)).count();
        self.quotas.iter().all(|quota| among(quota) >= quota.count as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn smt_node() -> Node {
        Node { total: vec![16, 8000, 4], cpus_per_core: 2, grain: 2, weight: 1, up: true }
    }

    fn tasks_of(cpus: u64) -> Shape {
        let demands = vec![Demand { resource: 0, per_node: 0, per_unit: cpus }];
        Shape { units: 100, max_units_per_node: u32::MAX, demands, memory_per_cpu: 100, ..Shape::default() }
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
