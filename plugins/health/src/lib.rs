//! Checks a node's mounts, disks, memory, InfiniBand and GPUs. The host resumes only what this drained.

use muster_sdk::hooks::{Condition, Hook, Hooks};
use muster_sdk::powers::{self, files, read_text};
use muster_sdk::{Manifest, Power, Settings, log};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Health {
    /// Mount points that must be there.
    mounts: Vec<String>,
    /// The least that must be free in each of these folders.
    free_mib: BTreeMap<String, u64>,
    /// The least that the node must have, which a failed module lowers.
    memory_mib: Option<u64>,
    /// The least for each port, by its `rate` file in /sys/class/infiniband.
    ib_gbits: BTreeMap<String, f64>,
    /// How many there must be. With this, ECC errors are checked too.
    gpus: Option<usize>,
    nvidia_smi: String,
    /// The Xid errors that mean failed hardware, and not a faulty program.
    xids: Vec<u32>,
    dmesg: String,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            mounts: Vec::new(),
            free_mib: BTreeMap::new(),
            memory_mib: None,
            ib_gbits: BTreeMap::new(),
            gpus: None,
            nvidia_smi: "/usr/bin/nvidia-smi".into(),
            xids: Vec::new(),
            dmesg: "/usr/bin/dmesg".into(),
        }
    }
}

fn require(holds: bool, problem: String) -> Result<(), String> {
    holds.then_some(()).ok_or(problem)
}

fn first_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.split([' ', ',', '\n']).find(|word| !word.is_empty())?.parse().ok()
}

impl Health {
    /// A check that cannot be made, as on a hung mount, is a problem too.
    fn problems(&self) -> Vec<String> {
        let mounts = self.mounts.iter().map(|point| {
            // /proc/mounts is a link, and none is followed.
            let is_there =
                read_text("/proc/1/mounts")?.lines().any(|line| line.split(' ').nth(1) == Some(point));
            require(is_there, format!("{point} is not mounted"))
        });
        let disks = self.free_mib.iter().map(|(folder, &least)| {
            require(
                files::space(folder)?.free >> 20 >= least,
                format!("{folder} has less than {least} MiB free"),
            )
        });
        let memory = self.memory_mib.map(|least| {
            let kib = read_text("/proc/meminfo")?
                .split_once("MemTotal:")
                .and_then(|(_, rest)| first_number::<u64>(rest));
            require(kib.unwrap_or(0) >> 10 >= least, format!("it has less than {least} MiB of memory"))
        });
        let ports = self.ib_gbits.iter().map(|(file, &least)| {
            let rate = first_number::<f64>(&read_text(file)?).unwrap_or(0.0);
            require(rate >= least, format!("{file} is {rate} Gb/s, and should be {least}"))
        });
        let gpus =
            [self.gpus.map(|count| self.check_gpus(count)), self.xids.first().map(|_| self.check_xids())];
        mounts
            .chain(disks)
            .chain(memory)
            .chain(ports)
            .chain(gpus.into_iter().flatten())
            .filter_map(Result::err)
            .collect()
    }

    fn check_gpus(&self, wanted: usize) -> Result<(), String> {
        let query = ["--query-gpu=ecc.errors.uncorrected.volatile.total", "--format=csv,noheader"];
        let errors = powers::run(&self.nvidia_smi, &query, &[], &[])?;
        require(
            errors.lines().count() >= wanted,
            format!("it has {} of {wanted} GPUs", errors.lines().count()),
        )?;
        let bad = errors.lines().position(|count| first_number::<u64>(count).is_some_and(|count| count > 0));
        bad.map_or(Ok(()), |gpu| Err(format!("GPU {gpu} has uncorrected ECC errors")))
    }

    /// The driver logs `NVRM: Xid (PCI:0000:3b:00): 79, …`.
    fn check_xids(&self) -> Result<(), String> {
        let kernel_log = powers::run(&self.dmesg, &["--level=err,warn", "--notime"], &[], &[])?;
        let mut seen = kernel_log
            .lines()
            .filter_map(|line| first_number(line.split_once("NVRM: Xid")?.1.split_once("):")?.1));
        seen.find(|xid| self.xids.contains(xid))
            .map_or(Ok(()), |xid| Err(format!("a GPU reported Xid {xid}")))
    }
}

impl Hooks for Health {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Health]
    }

    fn check(&mut self, _node: &str) -> Result<Condition, String> {
        let problems = self.problems().join("; ");
        // A grant that was forgotten would otherwise drain every node.
        if problems.contains(" is not granted") {
            return Err(problems);
        }
        log::debug(if problems.is_empty() { "well" } else { &problems });
        Ok(if problems.is_empty() { Condition::Well } else { Condition::Sick(problems) })
    }
}

muster_sdk::export_hooks!(
    Health::default(),
    Manifest::new()
        .settings(&Health::default())
        .ask(Power::Read, "/proc, the InfiniBand adapters, and the folders whose space is checked")
        .ask(Power::Program, "nvidia-smi and dmesg")
        .ask(Power::Drain, "for a node that fails a check")
);

#[cfg(test)]
mod tests {
    use super::*;
    use muster_sdk::testing::fake_program;

    #[test]
    fn only_the_listed_xids_count_and_a_card_without_ecc_is_well() {
        let health = Health { gpus: Some(2), xids: vec![79], ..Health::default() };
        fake_program("/usr/bin/nvidia-smi", 0, "0\n[N/A]\n");
        fake_program("/usr/bin/dmesg", 0, "NVRM: Xid (PCI:0000:3b:00): 13, pid=7, Graphics Exception\n");
        assert_eq!(health.problems(), [""; 0]);
        fake_program("/usr/bin/nvidia-smi", 0, "0\n4\n");
        fake_program(
            "/usr/bin/dmesg",
            0,
            "NVRM: Xid (PCI:0000:3b:00): 79, pid=7, GPU has fallen off the bus.\n",
        );
        assert_eq!(health.problems(), ["GPU 1 has uncorrected ECC errors", "a GPU reported Xid 79"]);
    }
}
