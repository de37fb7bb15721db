//! Gathers the facts about a machine, from sysfs, procfs and NVML. Whatever is not there is simply absent.

mod amd;
mod nvidia;
mod ports;
mod power;
mod processors;
mod roll;
mod root;
mod system;

pub use nvidia::{PROBE_COMMAND, probe};
pub use root::{Root, kib_in};
pub use system::system;

use muster_model::{Gpu, Machine};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Stands in [`Gpu::links`] for a far end that is no GPU.
const SWITCH: &str = "switch";

/// One look at the machine.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub machine: Machine,
    pub samples: Vec<Sample>,
    pub watts: Option<u32>,
}

/// How a GPU or a MIG instance is being used just now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub uuid: String,
    pub busy_percent: Option<u32>,
    pub used_mib: u64,
    pub memory_mib: u64,
    pub milliwatts: Option<u32>,
}

/// What one vendor's driver says.
#[derive(Clone, Default)]
struct Sighting {
    gpus: Vec<Gpu>,
    samples: Vec<Sample>,
    /// Why GPUs may be missing.
    trouble: Option<String>,
}

pub struct Surveyor {
    root: Root,
    processors: processors::Processors,
    nvidia: nvidia::Prober,
    roll: roll::Roll,
    meter: power::Meter,
    tmp_mib: u64,
}

impl Surveyor {
    /// `program` has to call [`probe`] when it is given [`PROBE_COMMAND`]. The devices that were seen are
    /// kept in `memory`, so that they keep their indices under the next surveyor.
    pub fn new(root: Root, program: PathBuf, memory: Option<PathBuf>) -> Self {
        let (processors, meter) = Default::default();
        Self {
            roll: roll::Roll::open(&root, memory),
            root,
            processors,
            nvidia: nvidia::Prober::new(program),
            meter,
            tmp_mib: 0,
        }
    }

    /// Blocks, though not for longer than NVML is given. It resets the calling thread's CPU affinity.
    pub fn survey(&mut self, tmp_dir: &Path) -> Survey {
        let root = &self.root;
        let (nvidia, amd) = (self.nvidia.look(root), amd::look(root));
        let mut problems: Vec<String> = nvidia.trouble.iter().cloned().collect();
        let (gpus, ports) =
            self.roll.call([nvidia.gpus, amd.gpus].concat(), ports::all(root), nvidia.trouble.as_deref());
        problems
            .extend(self.roll.save().err().map(|error| format!("cannot record the node's devices: {error}")));
        let samples = [nvidia.samples, amd.samples].concat();
        let scratch = nix::sys::statvfs::statvfs(tmp_dir);
        problems.extend(
            scratch.err().map(|error| format!("cannot measure {}: {}", tmp_dir.display(), error.desc())),
        );
        // On ZFS the size moves with every write, and each change has the controller think again.
        let tmp_mib = scratch.map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20);
        if tmp_mib.abs_diff(self.tmp_mib) > self.tmp_mib / 50 {
            self.tmp_mib = tmp_mib;
        }
        let (cpu_model, cpus) = self.processors.look(root);
        let machine = Machine {
            cpu_model,
            cpus,
            numa_nodes: processors::numa_nodes(root),
            memory_mib: kib_in(root.path("/proc/meminfo"), "MemTotal").unwrap_or(0) >> 10,
            tmp_mib: self.tmp_mib,
            gpus: name_switches(root, gpus),
            ports,
            problems,
        };
        Survey { machine, watts: self.meter.read(root, &samples), samples }
    }
}

/// A link may also end at another maker's processor, as on POWER, and that joins no GPUs.
fn name_switches(root: &Root, mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    const NVIDIA: &str = "0x10de";
    let addresses: Vec<String> = gpus.iter().map(|gpu| gpu.slot.address.clone()).collect();
    for gpu in &mut gpus {
        gpu.links.retain(|end| {
            addresses.contains(end)
                || root.text(format!("/sys/bus/pci/devices/{end}/vendor")).is_none_or(|maker| maker == NVIDIA)
        });
        gpu.links.iter_mut().filter(|end| !addresses.contains(end)).for_each(|end| *end = SWITCH.into());
    }
    gpus
}
