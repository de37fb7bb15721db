//! A made-up machine: its sysfs and `/dev`, and a stand-in for NVML.

use muster_cluster_tests::{Cluster, fixture, program, succeed};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Linux keeps it for local use, so no driver has it: opening such a file fails with ENXIO, unless it is fenced.
const MAJOR: u64 = 61;

pub struct Machine {
    folder: TempDir,
    pub driver: &'static str,
    /// In NVML's order. [`Self::update`] has a change take effect.
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Default)]
pub struct Gpu {
    pub name: &'static str,
    pub capability: &'static str,
    pub mib: u32,
    pub bus: u32,
    pub minor: u32,
    pub state: &'static str,
    pub errors: u32,
    pub busy: u32,
    pub used_mib: u32,
    pub nvlink_to: u32,
    /// Each with its profile and MiB.
    pub instances: Vec<(&'static str, u32)>,
}

/// The first half are on socket 0. NVML lists them against PCI order, and the minor numbers follow neither.
fn gpus(count: u32, name: &'static str, mib: u32, capability: &'static str) -> Vec<Gpu> {
    let bus = |at: u32| if at < count / 2 { 0x10 } else { 0x80 } + 8 * at;
    (0..count)
        .rev()
        .map(|at| Gpu { name, capability, mib, bus: bus(at), minor: at ^ 1, state: "ok", ..Gpu::default() })
        .collect()
}

pub fn a100s() -> Vec<Gpu> {
    gpus(4, "NVIDIA A100-SXM4-80GB", 81920, "8.0")
        .into_iter()
        .map(|gpu| Gpu { nvlink_to: 0xff, ..gpu })
        .collect()
}

pub fn a40s() -> Vec<Gpu> {
    gpus(2, "NVIDIA A40", 46068, "8.6")
}

pub fn rtx3090s() -> Vec<Gpu> {
    gpus(8, "NVIDIA GeForce RTX 3090", 24576, "8.6")
}

impl Machine {
    /// Two sockets of four cores, where core `n` has the threads `n` and `n + 8`.
    pub fn with(gpus: Vec<Gpu>) -> Self {
        let machine = Self::bare(gpus);
        machine.write("sys/devices/system/cpu/online", "0-15");
        for cpu in 0..16 {
            let (folder, core) = (format!("sys/devices/system/cpu/cpu{cpu}/topology"), cpu % 8);
            machine.write(&format!("{folder}/physical_package_id"), core / 4);
            machine.write(&format!("{folder}/thread_siblings_list"), format!("{core},{}", core + 8));
        }
        for (node, cpus) in ["0-3,8-11", "4-7,12-15"].iter().enumerate() {
            machine.write(&format!("sys/devices/system/node/node{node}/cpulist"), cpus);
            machine.write(
                &format!("sys/devices/system/node/node{node}/meminfo"),
                format!("Node {node} MemTotal: 16384000 kB"),
            );
        }
        machine
    }

    /// With these real CPUs, each a socket of its own, so that jobs can be confined and bound.
    pub fn on_cpus(cpus: [u32; 2], gpus: Vec<Gpu>) -> Self {
        let machine = Self::bare(gpus);
        machine.write("sys/devices/system/cpu/online", format!("{},{}", cpus[0], cpus[1]));
        for (socket, cpu) in cpus.iter().enumerate() {
            machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"), socket);
            machine.write(&format!("sys/devices/system/node/node{socket}/cpulist"), cpu);
        }
        machine
    }

    fn bare(gpus: Vec<Gpu>) -> Self {
        let machine = Self { folder: tempfile::tempdir().unwrap(), driver: "535.104.05", gpus };
        machine.write("proc/meminfo", "MemTotal: 32768000 kB\nMemAvailable: 30720000 kB");
        machine.write("proc/cpuinfo", "model name\t: Made-up 9000");
        machine.install_nvml(&[]);
        machine.update();
        machine
    }

    pub fn install_nvml(&self, flags: &[&str]) {
        let mut cc = Command::new("cc");
        succeed(
            cc.args(["-shared", "-fPIC", "-o"])
                .arg(self.path("libnvidia-ml.so.1"))
                .arg(fixture("hardware/nvml.c"))
                .args(flags),
        );
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    /// All at once, since a node may be reading.
    pub fn write(&self, path: &str, text: impl ToString) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path("fresh"), text.to_string() + "\n").unwrap();
        fs::rename(self.path("fresh"), self.path(path)).unwrap();
    }

    /// The one at this place in PCI order.
    pub fn gpu(&mut self, place: usize) -> &mut Gpu {
        self.gpus.iter_mut().rev().nth(place).unwrap()
    }

    pub fn update(&self) {
        let mut text = format!("driver {}\n", self.driver);
        for Gpu { name, capability, mib, bus, minor, state, errors, busy, used_mib, nvlink_to, instances } in
            &self.gpus
        {
            self.plug(*bus);
            self.device(&format!("nvidia{minor}"), *minor);
            text += &format!(
                "gpu GPU-{bus:x} {minor} {bus:x} {mib} {capability} {state} {errors} {busy} {used_mib} {nvlink_to:x} {name}\n"
            );
            for (id, (profile, mib)) in (1..).zip(instances) {
                text += &format!("mig MIG-{bus:x}-{id} {id} {mib} {profile}\n");
                for (file, cap) in [("access", 100 + 10 * id), ("ci0/access", 101 + 10 * id)] {
                    self.write(
                        &format!("proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{id}/{file}"),
                        format!("DeviceFileMinor: {cap}"),
                    );
                    self.device(&format!("nvidia-caps/nvidia-cap{cap}"), cap);
                }
            }
        }
        if !self.gpus.is_empty() {
            self.write("nvml", text);
        }
    }

    /// Only root can make a real one.
    pub fn device(&self, name: &str, minor: u32) {
        let path = self.path(&format!("dev/{name}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if !path.exists()
            && mknod(&path, SFlag::S_IFCHR, Mode::S_IRWXU, makedev(MAJOR, minor.into())).is_err()
        {
            fs::write(path, "").unwrap();
        }
    }

    /// Each eight buses share a PCI switch. Gives the device's folder.
    fn plug(&self, bus: u32) -> PathBuf {
        let folder = format!(
            "sys/devices/pci0000:{:02x}/0000:{:02x}:01.0/0000:{bus:02x}:00.0",
            bus & 0x80,
            bus & 0xf8
        );
        self.write(&format!("{folder}/numa_node"), bus >> 7);
        self.link(&format!("sys/bus/pci/devices/0000:{bus:02x}:00.0"), &self.path(&folder));
        self.path(&folder)
    }

    fn link(&self, path: &str, target: &Path) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        if !self.path(path).exists() {
            std::os::unix::fs::symlink(target, self.path(path)).unwrap();
        }
    }

    /// Adds an InfiniBand adapter, or changes its state.
    pub fn adapter(&self, name: &str, bus: u32, state: &str) {
        self.link(&format!("sys/class/infiniband/{name}/device"), &self.plug(bus));
        for (file, text) in [("rate", "200 Gb/sec (4X HDR)"), ("link_layer", "InfiniBand"), ("state", state)]
        {
            self.write(&format!("sys/class/infiniband/{name}/ports/1/{file}"), text);
        }
    }

    /// `muster`, as it runs on this machine.
    pub fn muster(&self) -> Command {
        let mut command = Command::new(program("muster"));
        command.env("MUSTER_SYSROOT", self.folder.path()).env("LD_LIBRARY_PATH", self.folder.path());
        command
    }

    /// A cluster with this machine as its node `n1`. `node` are more keys of its `[[nodes]]`.
    pub fn cluster(&self, node: &str) -> Cluster {
        let cluster = configured(&format!("[[nodes]]\nnames = \"n1\"\n{node}"));
        self.start(&cluster);
        cluster
    }

    /// Starts whichever of the cluster's daemons are not running.
    pub fn start(&self, cluster: &Cluster) {
        succeed(self.muster().args(["dev", "up", "--dir"]).arg(cluster.dir()));
    }
}

/// A cluster that has a configuration with these nodes, all in one partition, and has not been started.
pub fn configured(nodes: &str) -> Cluster {
    // The kernel's own choice could be taken by another socket while the controller is down.
    let ports = (0..).map(|_| {
        10_000 + (std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) % 22_000) as u16
    });
    let address = ports
        .filter_map(|port| std::net::UdpSocket::bind(("127.0.0.1", port)).ok())
        .next()
        .unwrap()
        .local_addr()
        .unwrap();
    let cluster = Cluster::unstarted();
    fs::create_dir_all(cluster.dir().join("state")).unwrap();
    // In an emulator, compiling the plugins takes far longer than any test.
    if let Some(shared) = std::env::var_os("MUSTER_TEST_CACHE") {
        std::os::unix::fs::symlink(shared, cluster.dir().join("state/cache")).unwrap();
    }
    let head = format!(
        "cluster = \"lab\"\nstate_dir = \"state\"\ncontroller = {{ address = \"{address}\" }}
         settings = {{ kill_wait_seconds = 1, default_memory_per_cpu_mib = 200 }}
         partitions = [{{ name = \"all\", nodes = \"ALL\", default = true }}]"
    );
    fs::write(cluster.dir().join("muster.toml"), format!("{head}\n{nodes}\n")).unwrap();
    cluster
}

/// One value of `scontrol show node n1`.
pub fn shown(cluster: &Cluster, key: &str) -> String {
    let record = cluster.sh("scontrol show node n1");
    record
        .split_whitespace()
        .find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        .unwrap_or_default()
        .into()
}

/// What `muster doctor` prints, and whether it found nothing wrong.
pub fn doctor(cluster: &Cluster) -> (String, bool) {
    let output = cluster.command("muster doctor").output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), output.status.success())
}
