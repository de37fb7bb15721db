//! What a group is kept to.

use muster_model::{Cpu, Machine};
use serde::{Deserialize, Serialize};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

/// Whatever is empty or 0 is as the group above has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// By the kernel's numbers.
    pub cpus: Vec<u32>,
    pub numa_nodes: Vec<u32>,
    /// Swap included.
    pub memory_mib: u64,
    /// The devices that cannot be opened.
    pub closed: Vec<DeviceNumber>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceNumber {
    pub is_block: bool,
    pub major: u32,
    pub minor: u32,
}

impl DeviceNumber {
    /// None if the file is missing, or is no device.
    pub fn of(file: &Path) -> Option<Self> {
        let file = file.metadata().ok()?;
        let (is_block, number) = (file.file_type().is_block_device(), file.rdev());
        (is_block || file.file_type().is_char_device()).then(|| Self {
            is_block,
            major: libc::major(number),
            minor: libc::minor(number),
        })
    }
}

impl Limits {
    /// The NUMA nodes for a job with these CPUs: theirs, and those that have no CPU, such as a GPU's.
    ///
    /// None at all if the job has more memory than falls to its CPUs there, since the kernel would
    /// then kill it, or its neighbour, while other nodes have memory free.
    pub fn numa_nodes(machine: &Machine, cpus: &[Cpu], memory_mib: u64) -> Vec<u32> {
        let on = |cpus: &[Cpu], node| cpus.iter().filter(|cpu| cpu.numa_node == node).count() as u64;
        let nodes = || machine.numa_nodes.iter().filter(|node| node.memory_mib > 0);
        let share: u64 = nodes()
            .filter_map(|node| (node.memory_mib * on(cpus, node.id)).checked_div(on(&machine.cpus, node.id)))
            .sum();
        let own: Vec<u32> = nodes()
            .filter(|node| on(cpus, node.id) > 0 || on(&machine.cpus, node.id) == 0)
            .map(|node| node.id)
            .collect();
        if (1..=share).contains(&memory_mib) && own.len() < nodes().count() { own } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::NumaNode;

    #[test]
    fn a_job_keeps_to_its_numa_node_only_if_its_memory_fits_its_share_there() {
        let cpus: Vec<Cpu> = (0..8).map(|id| Cpu { id, core: id, socket: 0, numa_node: id / 4 }).collect();
        let numa_nodes = (0..3).map(|id| NumaNode { id, memory_mib: 4000 }).collect();
        let machine = Machine { cpus: cpus.clone(), numa_nodes, ..Machine::default() };
        assert_eq!(Limits::numa_nodes(&machine, &cpus[4..6], 2000), [1, 2]);
        assert_eq!(Limits::numa_nodes(&machine, &cpus[4..6], 2001), [0u32; 0]);
        assert_eq!(Limits::numa_nodes(&machine, &cpus[4..6], 0), [0u32; 0]);
    }
}
