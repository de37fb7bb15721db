//! The variables that tell a batch script about its job.

use crate::spelling::{dependency, joined};
use muster_model::{Job, JobSpec, Launch, Memory, NodeShare, Per, hostlist};
use std::fmt::Display;

const INHERITED_PREFIXES: &[&str] = &[
    "ARRAY_",
    "GPUS",
    "HET_",
    "JOB_",
    "MEM_PER_",
    "PACK_",
    "PMI",
    "PTY_",
    "SRUN_",
    "STEP",
    "TOPOLOGY_",
    "TRES_",
];

const INHERITED: &str = "CLUSTER_NAME CPUS_ON_NODE CPUS_PER_GPU CPUS_PER_TASK GTIDS JOBID LAUNCH_NODE_IPADDR \
    LOCALID NNODES NODEID NODELIST NODE_ALIASES NPROCS NTASKS NTASKS_PER_NODE OVERCOMMIT PRIO_PROCESS PROCID \
    RESTART_COUNT SHARDS_ON_NODE SUBMIT_DIR SUBMIT_HOST TASKS_PER_NODE TASK_PID WORKING_CLUSTER";

/// Whether a variable leads a task to its own step's PMI servers, and so must not reach another step.
pub fn is_for_mpi(name: &[u8]) -> bool {
    const NAMES: &str = "PMI_FD PMI_RANK PMI_SIZE PMI_JOBID PMIX_NAMESPACE PMIX_RANK PMIX_HOSTNAME PMIX_SECURITY_MODE \
        PMIX_GDS_MODULE PMIX_BFROP_BUFFER_TYPE";
    name.starts_with(b"PMI")
        && (name.starts_with(b"PMIX_SERVER_") || NAMES.split(' ').any(|known| known.as_bytes() == name))
}

/// Whether a variable describes the job that it was submitted from, and so must not reach the new one.
pub fn is_inherited(name: &[u8]) -> bool {
    let Some(rest) = name.strip_prefix(b"SLURM_") else {
        return is_for_mpi(name)
            || matches!(
                name,
                b"SLURMD_NODENAME"
                    | b"CUDA_VISIBLE_DEVICES"
                    | b"ROCR_VISIBLE_DEVICES"
                    | b"GPU_DEVICE_ORDINAL"
            );
    };
    INHERITED_PREFIXES.iter().any(|prefix| rest.starts_with(prefix.as_bytes()))
        || INHERITED.split(' ').any(|known| known.as_bytes() == rest)
        || rest.windows(7).any(|part| part == b"_GROUP_")
}

struct Variables {
    list: Vec<(String, String)>,
    suffix: String,
}

impl Variables {
    fn set(&mut self, name: &str, value: impl Display) {
        self.list.push(([name, &self.suffix].concat(), value.to_string()));
    }

    fn set_if(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    /// What each part of a heterogeneous job has of its own.
    fn part(&mut self, job: &Job, spec: &JobSpec) {
        let request = &spec.request;
        let shares = shares(job);
        let nodes = hostlist::fold(shares.iter().map(|share| &share.node));
        self.set("SLURM_JOB_ID", job.id);
        self.set("SLURM_JOBID", job.id);
        self.set("SLURM_JOB_NODELIST", &nodes);
        self.set("SLURM_NODELIST", &nodes);
        self.set("SLURM_JOB_NUM_NODES", shares.len());
        self.set("SLURM_NNODES", shares.len());
        self.set("SLURM_JOB_CPUS_PER_NODE", repeats(shares, |share| share.cpus));
        self.set("SLURM_TASKS_PER_NODE", repeats(shares, |share| share.tasks));
        if request.tasks.or(request.tasks_per_node).is_some() {
            let tasks: u64 = shares.iter().map(|share| u64::from(share.tasks)).sum();
            self.set("SLURM_NTASKS", tasks);
            self.set("SLURM_NPROCS", tasks);
        }
        self.set_if("SLURM_JOB_NAME", request.name.as_ref());
        self.set_if("SLURM_JOB_PARTITION", job.allocation.as_ref().map(|given| &given.partition));
        self.set_if("SLURM_JOB_ACCOUNT", request.account.as_ref());
        self.set_if("SLURM_JOB_RESERVATION", request.reservation.as_ref());
        self.set_if("SLURM_JOB_QOS", request.qos.as_ref());
        self.set_if("SLURM_NTASKS_PER_NODE", request.tasks_per_node);
        self.set_if("SLURM_CPUS_PER_TASK", request.cpus_per_task);
        self.set_if("SLURM_CPUS_PER_GPU", request.cpus_per_gpu);
        match request.memory {
            Some(Memory::PerNode(0)) => {
                self.set_if("SLURM_MEM_PER_NODE", shares.first().map(|s| s.memory_mib))
            }
            Some(Memory::PerNode(mib)) => self.set("SLURM_MEM_PER_NODE", mib),
            Some(Memory::PerCpu(mib)) => self.set("SLURM_MEM_PER_CPU", mib),
            Some(Memory::PerGpu(mib)) => self.set("SLURM_MEM_PER_GPU", mib),
            None => {}
        }
        for (name, per) in
            [("SLURM_GPUS", Per::Job), ("SLURM_GPUS_PER_NODE", Per::Node), ("SLURM_GPUS_PER_TASK", Per::Task)]
        {
            let gpus = request.gres().iter().filter(|gres| gres.name == "gpu" && gres.per == per);
            let counts = gpus.map(|gpu| match &gpu.model {
                Some(model) => format!("{model}:{}", gpu.count),
                None => gpu.count.to_string(),
            });
            self.set_if(name, counts.clone().next().map(|_| joined(counts, ",")));
        }
    }

    fn node(&mut self, share: &NodeShare) {
        self.set("SLURM_CPUS_ON_NODE", share.cpus);
        let gpus = share.gres.iter().filter(|gres| gres.name == "gpu");
        let count: u64 = gpus.clone().map(|gres| gres.count).sum();
        if count > 0 {
            let mut devices: Vec<_> = gpus.flat_map(|gres| &gres.devices).collect();
            devices.sort_unstable();
            self.set("SLURM_GPUS_ON_NODE", count);
            self.set("SLURM_JOB_GPUS", joined(&devices, ","));
        }
    }
}

fn shares(job: &Job) -> &[NodeShare] {
    job.allocation.as_ref().map_or(&[], |given| &given.nodes)
}

/// `4(x2),1`.
pub(crate) fn repeats<T>(shares: &[T], count: fn(&T) -> u32) -> String {
    let runs = shares.chunk_by(|a, b| count(a) == count(b)).map(|run| match run.len() {
        1 => count(&run[0]).to_string(),
        length => format!("{}(x{length})", count(&run[0])),
    });
    joined(runs.collect::<Vec<_>>().iter(), ",").to_string()
}

/// The variables of the batch script that `node` runs.
pub fn variables(cluster: &str, node: &str, launch: &Launch, spec: &JobSpec) -> Vec<(String, String)> {
    let (job, request) = (&launch.job, &spec.request);
    let mut all = Variables { list: Vec::with_capacity(48), suffix: String::new() };
    all.part(job, spec);
    let here = shares(job).iter().position(|share| share.node == node);
    if let Some(at) = here {
        all.node(&shares(job)[at]);
    }
    all.set("ENVIRONMENT", "BATCH");
    all.set("HOSTNAME", node);
    all.set("SLURMD_NODENAME", node);
    all.set("SLURM_CLUSTER_NAME", cluster);
    all.set("SLURM_JOB_USER", &spec.owner.name);
    all.set("SLURM_JOB_UID", spec.owner.uid);
    all.set("SLURM_JOB_GID", spec.owner.gid);
    all.set("SLURM_NODEID", here.unwrap_or(0));
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"] {
        all.set(name, 0);
    }
    all.set_if("SLURM_SUBMIT_DIR", request.submit_dir.as_ref());
    all.set_if("SLURM_SUBMIT_HOST", request.submit_host.as_ref());
    all.set_if("SLURM_JOB_DEPENDENCY", request.dependencies.as_ref().map(|all| dependency::show(all, false)));
    all.set_if("SLURM_JOB_LICENSES", crate::spelling::gres::licenses(request));
    all.set_if("SLURM_OVERCOMMIT", (request.overcommit == Some(true)).then_some(1));
    all.set_if("SLURM_RESTART_COUNT", (job.attempt > 0).then_some(job.attempt));
    if let Some(start) = job.start {
        let limit = request.time_limit.and_then(|limit| limit.seconds());
        all.set("SLURM_JOB_START_TIME", start.seconds());
        all.set_if("SLURM_JOB_END_TIME", limit.map(|limit| start.plus_seconds(limit.into()).seconds()));
    }
    if let Some(part) = &job.array {
        let whole = request.array.as_ref().map_or(&part.tasks, |array| &array.tasks);
        all.set("SLURM_ARRAY_JOB_ID", part.job);
        all.set_if("SLURM_ARRAY_TASK_ID", job.task());
        all.set("SLURM_ARRAY_TASK_COUNT", whole.len());
        all.set_if("SLURM_ARRAY_TASK_MIN", whole.first());
        all.set_if("SLURM_ARRAY_TASK_MAX", whole.last());
        all.set("SLURM_ARRAY_TASK_STEP", if let [only] = whole.ranges() { only.step } else { 1 });
    }
    if let Some(het) = job.het {
        all.set("SLURM_HET_SIZE", het.parts);
        all.set("SLURM_PACK_SIZE", het.parts);
        let others = launch.other_parts.iter().map(|(job, spec)| (job, &**spec));
        for (group, (job, spec)) in [(job, spec)].into_iter().chain(others).enumerate() {
            for spelling in ["HET", "PACK"] {
                all.suffix = format!("_{spelling}_GROUP_{group}");
                all.part(job, spec);
            }
        }
    }
    all.list
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spelling::{array, gres};
    use muster_model::{Allocation, ArrayPart, GresShare, HetPart, JobId, JobRequest, TaskSet};
    use std::collections::HashMap;

    fn all_variables() -> HashMap<String, String> {
        let gpus = GresShare { name: "gpu".into(), model: None, count: 2, devices: vec![3, 1] };
        let share = |node: &str, tasks| NodeShare {
            node: node.into(),
            tasks,
            cpus: 2 * tasks,
            gres: vec![gpus.clone()],
            ..Default::default()
        };
        let nodes = vec![share("n1", 2), share("n2", 2), share("n3", 1)];
        let job = Job {
            id: JobId(9),
            attempt: 1,
            array: Some(ArrayPart { job: JobId(7), tasks: TaskSet::single(4), throttle: None }),
            het: Some(HetPart { leader: JobId(9), offset: 0, parts: 1 }),
            allocation: Some(Allocation { partition: "p".into(), nodes }),
            ..Default::default()
        };
        let request = JobRequest {
            tasks: Some(5),
            array: array::parse("2-8:2").ok(),
            gres: gres::parse("gpu:a100:6", Per::Job).ok(),
            ..Default::default()
        };
        let launch = Launch { job, batch: true, other_parts: Vec::new() };
        variables("lab", "n1", &launch, &JobSpec { request, ..Default::default() }).into_iter().collect()
    }

    #[test]
    fn a_script_is_told_the_shape_of_its_job() {
        let all = all_variables();
        for (name, value) in [
            ("SLURM_NODELIST", "n[1-3]"),
            ("SLURM_TASKS_PER_NODE", "2(x2),1"),
            ("SLURM_NTASKS_HET_GROUP_0", "5"),
            ("SLURM_ARRAY_TASK_STEP", "2"),
            ("SLURM_ARRAY_TASK_COUNT", "4"),
            ("SLURM_GPUS", "a100:6"),
            ("SLURM_JOB_GPUS", "1,3"),
            ("SLURM_RESTART_COUNT", "1"),
        ] {
            assert_eq!(all[name], value, "{name}");
        }
        assert!(!all.contains_key("SLURM_CPUS_PER_TASK"));
    }

    #[test]
    fn nothing_that_describes_a_job_reaches_the_jobs_that_it_submits() {
        for name in all_variables().keys().filter(|name| name.starts_with("SLURM")) {
            assert!(is_inherited(name.as_bytes()), "{name}");
        }
        assert!(
            !["PATH", "SLURM_CONF", "SLURM_TIME_FORMAT"].iter().any(|name| is_inherited(name.as_bytes()))
        );
    }
}
