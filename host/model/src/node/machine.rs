//! The facts that a node gathers about its machine, before any plugin has read meaning into them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub cpu_model: String,
    /// By socket, NUMA node, core and thread. A CPU's position here is its number in an allocation.
    pub cpus: Vec<Cpu>,
    pub numa_nodes: Vec<NumaNode>,
    pub memory_mib: u64,
    pub tmp_mib: u64,
    pub gpus: Vec<Gpu>,
    pub ports: Vec<Port>,
    /// Why some facts may be missing. A machine with no driver has none of these.
    pub problems: Vec<String>,
}

/// One hardware thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: u32,
    /// The kernel's number for the first thread of its core.
    pub core: u32,
    pub socket: u32,
    pub numa_node: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumaNode {
    pub id: u32,
    pub memory_mib: u64,
}

/// Where a device is plugged in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PciSlot {
    /// Such as `0000:41:00.0`.
    pub address: String,
    /// From the host bridge down to the device, joined by `/`. Empty if it is not known.
    pub path: String,
    pub numa_node: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    /// Counted in PCI order at first, and then kept until the machine restarts, whatever other GPUs do.
    pub index: u32,
    /// `nvidia` or `amd`.
    pub vendor: String,
    pub model: String,
    pub uuid: String,
    /// 0 for one that shares the host's memory.
    pub memory_mib: u64,
    /// A compute capability such as `8.6`, or a target such as `gfx90a`.
    pub capability: String,
    pub driver: String,
    /// Its place in its driver's own list.
    pub driver_index: u32,
    /// Named by its minor number, which follows neither index.
    pub file: String,
    pub slot: PciSlot,
    /// For each active NVLink or xGMI link, the PCI address of the GPU at its far end, or `switch`.
    pub links: Vec<String>,
    /// None unless MIG is on.
    pub instances: Option<Vec<GpuInstance>>,
    /// Since the driver was loaded or the GPU was reset.
    pub uncorrectable_errors: u64,
    /// Why it cannot be reached. The other facts are then the last that were known.
    pub lost: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuInstance {
    /// From the same series as [`Gpu::index`].
    pub index: u32,
    pub uuid: String,
    /// Such as `3g.40gb`.
    pub profile: String,
    pub memory_mib: u64,
    /// Besides its GPU's.
    pub files: Vec<String>,
}

/// One port of an RDMA adapter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    /// Kept until the machine restarts.
    pub index: u32,
    pub adapter: String,
    pub number: u32,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// `ACTIVE`, `DOWN` and so on, or `GONE` if its adapter has vanished.
    pub state: String,
    /// Since the machine started. One that never was is taken to have no cable.
    pub has_been_active: bool,
    pub megabits: u32,
    /// Such as `HDR`.
    pub generation: String,
    pub slot: PciSlot,
}

impl Machine {
    /// Sockets, cores in each, and threads in each. Where cores differ, each thread counts as a core.
    pub fn grid(&self) -> (u32, u32, u32) {
        let sockets: Vec<&[Cpu]> = self.cpus.chunk_by(|a, b| a.socket == b.socket).collect();
        let cores = || self.cpus.chunk_by(|a, b| a.core == b.core);
        let threads = cores().next().map_or(1, <[Cpu]>::len);
        let threads = if cores().all(|core| core.len() == threads) { threads } else { 1 };
        let is_even = sockets.iter().all(|socket| socket.len() == sockets[0].len());
        let sockets = if is_even { sockets.len().max(1) } else { 1 };
        (sockets as u32, (self.cpus.len() / sockets / threads) as u32, threads as u32)
    }

    /// The CPUs of an allocation's ranges.
    pub fn cpus_in(&self, ranges: &[(u32, u32)]) -> Vec<Cpu> {
        let numbers = ranges.iter().flat_map(|&(first, last)| first..=last);
        numbers.filter_map(|number| self.cpus.get(number as usize)).copied().collect()
    }

    /// The numbers of the CPUs beside a slot, as ranges. None at all if every CPU is as near.
    pub fn cpus_near(&self, slot: &PciSlot) -> Vec<(u32, u32)> {
        let is_near = |cpu: &Cpu| Some(cpu.numa_node) == slot.numa_node;
        if self.cpus.iter().all(is_near) {
            return Vec::new();
        }
        super::cpu_ranges((0..).zip(&self.cpus).filter(|(_, cpu)| is_near(cpu)).map(|(number, _)| number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(cpus: &[(u32, u32)]) -> Machine {
        let cpu = |(id, &(socket, core))| Cpu { id, core, socket, numa_node: socket };
        Machine { cpus: (0..).zip(cpus).map(cpu).collect(), ..Machine::default() }
    }

    #[test]
    fn the_grid_always_multiplies_out_to_every_thread() {
        assert_eq!(machine(&[(0, 0), (0, 0), (1, 2), (1, 2)]).grid(), (2, 1, 2));
        assert_eq!(machine(&[(0, 0), (0, 0), (0, 2)]).grid(), (1, 3, 1));
        assert_eq!(machine(&[(0, 0), (0, 1), (1, 2)]).grid(), (1, 3, 1));
    }

    #[test]
    fn a_slot_is_near_the_cpus_of_its_numa_node_unless_there_is_only_one() {
        let on = |node| PciSlot { numa_node: Some(node), ..PciSlot::default() };
        assert_eq!(machine(&[(0, 0), (0, 1), (1, 2), (1, 3)]).cpus_near(&on(1)), [(2, 3)]);
        assert_eq!(machine(&[(0, 0), (0, 1)]).cpus_near(&on(0)), []);
    }
}
