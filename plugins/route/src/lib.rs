//! A submit filter: it refuses what wastes the cluster, routes a job by its shape, and picks its QOS.

use muster_sdk::admission::site::{self, NodeKind};
use muster_sdk::admission::{Admission, Job, RefusalCode, Verdict};
use muster_sdk::job::{License, Memory, Per};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Route {
    /// Those that a job may be routed to. None at all means any.
    partitions: Vec<String>,
    /// The longest job that each QOS is for.
    qos_minutes: BTreeMap<String, u32>,
    /// A job whose work directory lies beneath one of these folders takes its licence.
    licenses: BTreeMap<String, String>,
    interactive_minutes: Option<u32>,
    /// A job that names GPUs for each node and no tasks gets a task for each.
    task_per_gpu: bool,
    /// Users may name nodes.
    maintenance: bool,
}

impl Admission for Route {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn submit(&mut self, job: &mut Job) -> Verdict {
        if job.uid() == 0 {
            return Verdict::accept();
        }
        if job.memory().is_some_and(|memory| matches!(memory, Memory::PerNode(0)))
            && job.exclusive() != Some(true)
        {
            return Verdict::refuse("--mem=0 takes all of a node's memory; give a size, or add --exclusive");
        }
        if job.required_nodes().is_some() && !self.maintenance {
            return Verdict::refuse_as(
                RefusalCode::Access,
                "--nodelist is only for maintenance; use --constraint",
            );
        }
        let cap =
            self.interactive_minutes.filter(|_| job.interactive()).map(|minutes| minutes.saturating_mul(60));
        let is_cut = cap.zip(job.time_limit()).is_some_and(|(cap, asked)| asked > cap);
        if is_cut || cap.is_some() && job.time_limit().is_none() {
            job.set_time_limit(cap);
        }
        if let Err(refusal) = self.route(job) {
            return refusal;
        }
        self.follow_gpus(job);
        if job.qos().is_none() {
            job.set_qos(self.qos_for(job));
        }
        self.add_license(job);
        match cap {
            Some(cap) if is_cut => {
                Verdict::warn(format!("an interactive job gets at most {} minutes", cap / 60))
            }
            _ => Verdict::accept(),
        }
    }

    /// A QOS that was picked for the old time limit is picked again.
    fn update(&mut self, job: &mut Job, stored: &Job) -> Verdict {
        if job.time_limit() != stored.time_limit()
            && job.qos() == stored.qos()
            && job.qos().as_deref() == self.qos_for(stored)
        {
            job.set_qos(None);
        }
        self.submit(job)
    }
}

impl Route {
    fn route(&self, job: &Job) -> Result<(), Verdict> {
        let is_for_gpus = |name: &str| {
            site::node_kinds(name).iter().map(|kind| kind.gpus).min().is_some_and(|least| least > 0)
        };
        let (named, has_gpus) = (job.partitions(), job.gres_count("gpu") > 0);
        if let Some(name) = named.iter().find(|name| !has_gpus && is_for_gpus(name)) {
            return Err(Verdict::refuse_as(
                RefusalCode::Gres,
                format!("partition {name} needs --gres=gpu:N"),
            ));
        }
        if !named.is_empty() {
            return Ok(());
        }
        let mut fitting =
            if self.partitions.is_empty() { site::partitions() } else { self.partitions.clone() };
        fitting.retain(|name| (has_gpus || !is_for_gpus(name)) && fits(job, name));
        job.set_partitions(&fitting);
        let refusal = || {
            Verdict::refuse_as(RefusalCode::Partition, "no partition has the nodes and the time for this job")
        };
        (!fitting.is_empty()).then_some(()).ok_or_else(refusal)
    }

    /// Each GPU brings its share of its node's CPUs.
    fn follow_gpus(&self, job: &Job) {
        let names_tasks = job.tasks().is_some() || job.tasks_per_node().is_some();
        if job.gres_count("gpu") == 0
            || names_tasks
            || job.cpus_per_task().is_some()
            || job.cpus_per_gpu().is_some()
        {
            return;
        }
        let kinds = job.partitions().into_iter().flat_map(|name| site::node_kinds(&name));
        let share = kinds
            .filter_map(|kind| u64::from(kind.cpus).checked_div(kind.gpus))
            .min()
            .map(|cpus| cpus.max(1) as u32);
        match u32::try_from(gpus_per_node(job)) {
            Ok(gpus @ 1..) if self.task_per_gpu => {
                job.set_tasks_per_node(Some(gpus));
                job.set_cpus_per_task(share);
            }
            _ => job.set_cpus_per_gpu(share),
        }
    }

    fn qos_for(&self, job: &Job) -> Option<&str> {
        let default = || {
            job.partitions().iter().filter_map(|name| site::default_time(name).or(site::max_time(name))).min()
        };
        let minutes = job.time_limit().or_else(default)?.div_ceil(60);
        let fitting = self.qos_minutes.iter().filter(|&(_, &most)| minutes <= most);
        fitting.min_by_key(|&(_, most)| most).map(|(name, _)| name.as_str())
    }

    fn add_license(&self, job: &Job) {
        let folder = format!("{}/", job.work_dir().unwrap_or_default());
        for (_, name) in self
            .licenses
            .iter()
            .filter(|(top, _)| folder.starts_with(&format!("{}/", top.trim_end_matches('/'))))
        {
            let mut licenses = job.licenses();
            if !licenses.iter().any(|license| license.name == *name) {
                licenses.push(License { name: name.clone(), count: 1 });
                job.set_licenses(&licenses);
            }
        }
    }
}

fn gpus_per_node(job: &Job) -> u64 {
    let each = job.gres().into_iter().filter(|gres| gres.name == "gpu" && gres.per == Per::Node);
    each.fold(0, |sum, gres| sum.saturating_add(gres.count))
}

/// Whether the partition allows the job's time, and has enough nodes that each hold their part of it.
fn fits(job: &Job, partition: &str) -> bool {
    let cpus = u64::from(job.cpus_per_task().unwrap_or(1)) * u64::from(job.tasks_per_node().unwrap_or(1));
    let memory = match job.memory() {
        Some(Memory::PerNode(mib)) => mib,
        Some(Memory::PerCpu(mib)) => mib.saturating_mul(cpus),
        _ => 0,
    };
    let gpus = gpus_per_node(job).max(job.gres_count("gpu").min(1));
    let holds =
        |kind: &NodeKind| u64::from(kind.cpus) >= cpus && kind.memory_mib >= memory && kind.gpus >= gpus;
    let nodes: u32 = site::node_kinds(partition).into_iter().filter(holds).map(|kind| kind.count).sum();
    let allows_time =
        job.time_limit().zip(site::max_time(partition)).is_none_or(|(asked, most)| asked <= most);
    allows_time
        && nodes.min(site::max_nodes(partition).unwrap_or(u32::MAX))
            >= job.nodes().map_or(1, |nodes| nodes.min)
}

// Ahead of `defaults`, so that it sees what the user left out.
muster_sdk::export_admission!(
    Route::default(),
    Manifest::new().settings(&Route::default()).before("defaults")
);

#[cfg(test)]
mod tests {
    use super::*;
    use muster_sdk::testing::{Partition, add_partition};

    #[test]
    fn root_is_exempt_and_a_user_is_routed() {
        for (name, memory_mib) in [("thin", 1000), ("fat", 9000)] {
            let nodes = vec![NodeKind { count: 1, cpus: 4, memory_mib, gpus: 0 }];
            add_partition(Partition { name: name.into(), nodes, ..Partition::default() });
        }
        let routed = |uid| {
            let mut job = Job::default();
            job.facts.uid = uid;
            job.set_memory(Some(Memory::PerNode(2000)));
            Route::default().submit(&mut job);
            job.partitions()
        };
        assert_eq!([routed(0), routed(1000)], [vec![], vec!["fat".to_owned()]]);
    }
}
