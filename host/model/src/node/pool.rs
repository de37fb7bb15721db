//! Which of a node's devices and CPUs are taken.

use super::{Device, Gres};
use crate::GresShare;
use crate::plan::merge;
use muster_fit::NodeSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GresPool {
    pub gres: Vec<Gres>,
    pub used: Vec<GresShare>,
    pub busy_cpus: NodeSet,
}

impl GresPool {
    /// How many of `gres` are free, and which devices. A device is not free while a part of it is taken,
    /// nor a part while its whole is.
    pub fn free<'a>(&'a self, gres: &'a Gres) -> (u64, Vec<&'a Device>) {
        if gres.devices.is_empty() {
            let used = self.used.iter().find(|used| used.name == gres.name && used.model == gres.model);
            return (gres.count.saturating_sub(used.map_or(0, |used| used.count)), Vec::new());
        }
        let blocked = self.blocked_by(&self.used);
        // By name alone, since a device keeps its index when a new plugin renames its model.
        let is_free = |device: &&Device| {
            !holds(&self.used, &gres.name, device.index) && !holds(&blocked, &gres.name, device.index)
        };
        let devices: Vec<_> = gres.devices.iter().filter(is_free).collect();
        (devices.len() as u64, devices)
    }

    pub fn has_free(&self, share: &GresShare) -> bool {
        self.gres.iter().filter(|gres| gres.name == share.name && gres.model == share.model).any(|gres| {
            let (count, devices) = self.free(gres);
            let named = devices.iter().filter(|device| share.devices.contains(&device.index));
            share.count <= count && named.count() == share.devices.len()
        })
    }

    pub fn take(&mut self, share: &GresShare) {
        merge(&mut self.used, share);
    }

    pub fn release(&mut self, share: &GresShare) {
        for used in self.used.iter_mut().filter(|used| used.name == share.name && used.model == share.model) {
            used.count = used.count.saturating_sub(share.count);
            used.devices.retain(|device| !share.devices.contains(device));
        }
        self.used.retain(|used| used.count > 0);
    }

    pub fn set_busy(&mut self, cpu_ids: &[(u32, u32)], busy: bool) {
        cpu_ids.iter().flat_map(|&(first, last)| first..=last).for_each(|cpu| self.busy_cpus.set(cpu, busy));
    }

    /// Whether any device is a part of another, as a shard is of its GPU.
    pub fn has_parts(&self) -> bool {
        self.gres.iter().any(|gres| gres.devices.first().is_some_and(|device| device.part_of.is_some()))
    }

    /// The devices that `held` lacks and yet keeps from others: the wholes of its parts, and the parts of its wholes.
    fn blocked_by(&self, held: &[GresShare]) -> Vec<GresShare> {
        if held.is_empty() || !self.has_parts() {
            return Vec::new();
        }
        let mut wholes: Vec<_> =
            self.devices_of(held).filter_map(|(_, device)| device.part_of.as_ref()).collect();
        wholes.dedup();
        let blocked = self.gres.iter().map(|gres| {
            let is_blocked = |device: &&Device| {
                let is_in_use = match &device.part_of {
                    Some((name, index)) => holds(held, name, *index),
                    None => wholes.iter().any(|(name, index)| *name == gres.name && *index == device.index),
                };
                is_in_use && !holds(held, &gres.name, device.index)
            };
            let devices: Vec<u32> =
                gres.devices.iter().filter(is_blocked).map(|device| device.index).collect();
            GresShare {
                name: gres.name.clone(),
                model: gres.model.clone(),
                count: devices.len() as u64,
                devices,
            }
        });
        blocked.filter(|share| share.count > 0).collect()
    }

    /// For each of a node's jobs, the devices that it blocks and that no job before it does.
    pub fn blocked_by_each<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a [GresShare]>,
    ) -> Vec<Vec<GresShare>> {
        let mut counted = Vec::new();
        let of_job = |held: &[GresShare]| {
            let mut all = self.blocked_by(held);
            for blocked in &mut all {
                blocked.devices.retain(|&index| !holds(&counted, &blocked.name, index));
                blocked.count = blocked.devices.len() as u64;
                merge(&mut counted, blocked);
            }
            all
        };
        jobs.into_iter().map(of_job).collect()
    }

    /// The devices that these shares name, and that the node still has.
    pub fn devices_of<'a>(&'a self, shares: &'a [GresShare]) -> impl Iterator<Item = (&'a Gres, &'a Device)> {
        let all = self.gres.iter().flat_map(|gres| gres.devices.iter().map(move |device| (gres, device)));
        all.filter(|(gres, device)| holds(shares, &gres.name, device.index))
    }

    /// `count` idle CPUs, a `grain` at a time: beside each of the devices in turn, and then the lowest.
    pub fn choose_cpus(&self, shares: &[GresShare], count: u32, grain: u32) -> Vec<(u32, u32)> {
        let is_idle = |cpu: &u32| !self.busy_cpus.contains(*cpu);
        let beside = |(_, device): (_, &'_ Device)| {
            let cpus = device.cpus.iter().flat_map(|&(first, last)| first..=last);
            cpus.filter(is_idle).collect::<Vec<_>>().into_iter()
        };
        let mut turns: Vec<_> =
            if shares.is_empty() { Vec::new() } else { self.devices_of(shares).map(beside).collect() };
        let (mut chosen, mut left) = (NodeSet::default(), count);
        while left > 0 && !turns.is_empty() {
            turns.retain_mut(|near| {
                let before = left;
                while left > 0
                    && before - left < grain.max(1)
                    && let Some(cpu) = near.find(|&cpu| !chosen.contains(cpu))
                {
                    chosen.insert(cpu);
                    left -= 1;
                }
                left < before
            });
        }
        let mut all: Vec<u32> = chosen.iter().collect();
        all.extend((0..).filter(|cpu| is_idle(cpu) && !chosen.contains(*cpu)).take(left as usize));
        all.sort_unstable();
        cpu_ranges(all)
    }
}

fn holds(shares: &[GresShare], name: &str, index: u32) -> bool {
    shares.iter().any(|share| share.name == name && share.devices.contains(&index))
}

/// Rising numbers, as ranges with both ends included.
pub fn cpu_ranges(cpus: impl IntoIterator<Item = u32>) -> Vec<(u32, u32)> {
    let mut ranges: Vec<(u32, u32)> = Vec::new();
    for cpu in cpus {
        match ranges.last_mut() {
            Some((_, last)) if *last + 1 == cpu => *last = cpu,
            _ => ranges.push((cpu, cpu)),
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two GPUs, beside CPUs 0-7 and 8-15, each with two shards.
    fn pool() -> GresPool {
        let gpu = |index| Device { index, cpus: vec![(index * 8, index * 8 + 7)], ..Device::default() };
        let shard = |index| Device { index, part_of: Some(("gpu".into(), index / 2)), ..Device::default() };
        let gres = |name: &str, devices: Vec<Device>| Gres {
            name: name.into(),
            count: devices.len() as u64,
            devices,
            ..Gres::default()
        };
        let gres = vec![gres("gpu", (0..2).map(gpu).collect()), gres("shard", (0..4).map(shard).collect())];
        GresPool { gres, ..GresPool::default() }
    }

    fn share(name: &str, devices: &[u32]) -> GresShare {
        GresShare { name: name.into(), model: None, count: devices.len() as u64, devices: devices.to_vec() }
    }

    #[test]
    fn a_gpu_and_its_shards_exclude_each_other() {
        let mut pool = pool();
        pool.take(&share("shard", &[0]));
        assert!(!pool.has_free(&share("gpu", &[0])) && pool.has_free(&share("shard", &[1])));
        pool.take(&share("gpu", &[1]));
        assert_eq!(pool.free(&pool.gres[1]).0, 1);
    }

    #[test]
    fn a_shared_gpu_counts_against_one_of_its_jobs() {
        let jobs = [[share("shard", &[0])], [share("shard", &[1])], [share("gpu", &[1])]];
        let charges = pool().blocked_by_each(jobs.iter().map(|held| &held[..]));
        let count = |job: usize, name| {
            charges[job].iter().filter(|it| it.name == name).map(|it| it.count).sum::<u64>()
        };
        assert_eq!([0, 1, 2].map(|job| (count(job, "gpu"), count(job, "shard"))), [(1, 0), (0, 0), (0, 2)]);
    }

    #[test]
    fn whole_cores_are_taken_beside_each_gpu_and_then_anywhere() {
        let mut pool = pool();
        assert_eq!(pool.choose_cpus(&[share("gpu", &[1])], 4, 2), [(8, 11)]);
        assert_eq!(pool.choose_cpus(&[share("gpu", &[0, 1])], 6, 2), [(0, 3), (8, 9)]);
        pool.set_busy(&[(0, 1), (8, 13)], true);
        assert_eq!(pool.choose_cpus(&[share("gpu", &[1])], 4, 2), [(2, 3), (14, 15)]);
        assert_eq!(pool.choose_cpus(&[], 2, 2), [(2, 3)]);
    }
}
