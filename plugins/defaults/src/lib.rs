//! Fills in the partition, time limit, memory and CPUs for each GPU of a job that names none.

use muster_sdk::admission::{Admission, Job, Verdict, site};
use muster_sdk::job::Memory;

struct Defaults;

impl Admission for Defaults {
    fn submit(&mut self, job: &mut Job) -> Verdict {
        let mut partitions = job.partitions();
        if partitions.is_empty() {
            partitions.extend(site::default_partition());
            job.set_partitions(&partitions);
        }
        let Some(first) = partitions.first() else { return Verdict::accept() };
        if job.time_limit().is_none() {
            // The shortest, so that the job can run in any of its partitions.
            let limits = partitions
                .iter()
                .filter_map(|name| site::default_time(name).into_iter().chain(site::max_time(name)).min());
            job.set_time_limit(Some(limits.min().unwrap_or(u32::MAX)));
        }
        let has_gpus = job.gres_count("gpu") > 0;
        if has_gpus && job.cpus_per_gpu().is_none() && job.cpus_per_task().is_none() {
            job.set_cpus_per_gpu(site::default_cpus_per_gpu(first));
        }
        if job.memory().is_none() {
            let per_gpu = site::default_memory_per_gpu(first).filter(|_| has_gpus).map(Memory::PerGpu);
            // With no default, memory goes with the CPUs: a small job must not take a whole node's.
            let even_share = || {
                partitions
                    .iter()
                    .filter_map(|name| site::least_memory_per_cpu(name))
                    .min()
                    .filter(|&mib| mib > 0)
                    .map(Memory::PerCpu)
            };
            job.set_memory(per_gpu.or_else(|| site::default_memory(first)).or_else(even_share));
        }
        Verdict::accept()
    }
}

muster_sdk::export_admission!(Defaults);
