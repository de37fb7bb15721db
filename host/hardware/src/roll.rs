//! The devices that have been seen since the machine started.
//!
//! Jobs hold devices by index, and drivers renumber theirs when one vanishes. So each keeps the index
//! that it was first given, and one that has gone is still listed.

use crate::root::Root;
use muster_model::{Gpu, Port};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::{fs, io};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    boot: String,
    gpus: Vec<Gpu>,
    ports: Vec<Port>,
    /// The index of a MIG instance that was destroyed is not given again.
    next_gpu: u32,
}

pub struct Roll {
    seen: Seen,
    saved: Seen,
    file: Option<PathBuf>,
}

impl Roll {
    pub fn open(root: &Root, file: Option<PathBuf>) -> Self {
        let boot = root.text("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let read = file.as_ref().and_then(|file| serde_json::from_slice::<Seen>(&fs::read(file).ok()?).ok());
        let seen = read.filter(|seen| seen.boot == boot).unwrap_or(Seen { boot, ..Seen::default() });
        Self { saved: seen.clone(), seen, file }
    }

    /// Numbers the devices that are here now, and adds those that are not. `trouble` is NVML's.
    pub fn call(
        &mut self,
        mut gpus: Vec<Gpu>,
        ports: Vec<Port>,
        trouble: Option<&str>,
    ) -> (Vec<Gpu>, Vec<Port>) {
        let Seen { gpus: known, next_gpu, .. } = &mut self.seen;
        let mut next = || std::mem::replace(next_gpu, *next_gpu + 1);
        let instances: Vec<_> = known.iter().flat_map(|gpu| gpu.instances.clone()).flatten().collect();
        let mut absent: Vec<Gpu> =
            known.extract_if(.., |old| !gpus.iter().any(|gpu| gpu.uuid == old.uuid)).collect();
        gpus.sort_by(|a, b| a.slot.address.cmp(&b.slot.address));
        for gpu in &mut gpus {
            let same = known.iter().find(|old| old.uuid == gpu.uuid).map(|old| old.index);
            let replaced = || {
                absent.extract_if(.., |old| old.slot.address == gpu.slot.address).next().map(|old| old.index)
            };
            gpu.index = same.or_else(replaced).unwrap_or_else(&mut next);
        }
        for instance in gpus.iter_mut().flat_map(|gpu| &mut gpu.instances).flatten() {
            instance.index = instances
                .iter()
                .find(|old| old.uuid == instance.uuid)
                .map_or_else(&mut next, |old| old.index);
        }
        for old in absent {
            let why = trouble.filter(|_| old.vendor == "nvidia").unwrap_or("its driver no longer lists it");
            gpus.push(Gpu { lost: Some(why.into()), ..old });
        }
        gpus.sort_by_key(|gpu| gpu.index);
        *known = gpus;

        let known = &mut self.seen.ports;
        known.iter_mut().for_each(|old| old.state = "GONE".into());
        for port in ports {
            match known.iter_mut().find(|old| (&old.adapter, old.number) == (&port.adapter, port.number)) {
                Some(old) => {
                    *old = Port {
                        index: old.index,
                        has_been_active: old.has_been_active || port.has_been_active,
                        ..port
                    }
                }
                None => known.push(Port { index: known.len() as u32, ..port }),
            }
        }
        (self.seen.gpus.clone(), self.seen.ports.clone())
    }

    /// It is not synced, since it means nothing after a restart of the machine.
    pub fn save(&mut self) -> io::Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| self.seen != self.saved) {
            let fresh = file.with_extension("fresh");
            fs::write(&fresh, serde_json::to_vec(&self.seen)?)?;
            fs::rename(fresh, file)?;
            self.saved = self.seen.clone();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::PciSlot;

    fn call(roll: &mut Roll, present: &[(&str, &str)]) -> String {
        let gpu = |&(uuid, address): &(&str, &str)| Gpu {
            uuid: uuid.into(),
            slot: PciSlot { address: address.into(), ..PciSlot::default() },
            ..Gpu::default()
        };
        let gpus = roll.call(present.iter().map(gpu).collect(), Vec::new(), None).0;
        roll.save().unwrap();
        gpus.iter()
            .map(|gpu| format!("{}{}{} ", gpu.index, gpu.uuid, if gpu.lost.is_some() { "?" } else { "" }))
            .collect()
    }

    #[test]
    fn a_gpu_keeps_its_index_until_the_machine_restarts() {
        let boot = "/proc/sys/kernel/random/boot_id";
        let (_folder, root) = crate::root::sample(&[(boot, "first")]);
        let open = || Roll::open(&root, Some(root.path("roll")));
        assert_eq!(call(&mut open(), &[("c", "30"), ("a", "10"), ("b", "20")]), "0a 1b 2c ");
        assert_eq!(call(&mut open(), &[("c", "30"), ("d", "05")]), "0a? 1b? 2c 3d ");
        assert_eq!(call(&mut open(), &[("c", "30"), ("d", "05"), ("a", "10"), ("e", "20")]), "0a 1e 2c 3d ");
        fs::write(root.path(boot), "second").unwrap();
        assert_eq!(call(&mut open(), &[("c", "30"), ("d", "05")]), "0d 1c ");
    }
}
