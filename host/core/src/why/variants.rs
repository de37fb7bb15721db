//! Changes to a waiting job that its owner could make.

use crate::Core;
use muster_model::accounts::ROOT;
use muster_model::plan::{Queued, Variant};
use muster_model::*;

/// The most other partitions, and other QOS, that are tried.
const MAX_OTHERS: usize = 4;

type Trials = Vec<(String, JobRequest)>;

fn half<T: Into<u64> + TryFrom<u64>>(count: Option<T>) -> Option<T> {
    count.map(Into::into).filter(|&count| count > 1).and_then(|count| (count / 2).try_into().ok())
}

/// The same job with less of one thing.
fn smaller(request: &JobRequest) -> Trials {
    let mut trials = Trials::new();
    let mut add = |words: String, edit: &dyn Fn(&mut JobRequest)| {
        let mut changed = request.clone();
        edit(&mut changed);
        trials.push((words, changed));
    };
    if let Some(min) = half(request.nodes.map(|nodes| nodes.min)) {
        let tasks = half(request.tasks);
        let also = tasks.map(|tasks| format!(" --ntasks={tasks}")).unwrap_or_default();
        add(format!("half the nodes (--nodes={min}{also})"), &|new| {
            (new.nodes, new.tasks) = (Some(NodeCount { min, max: min }), tasks)
        });
    } else if let Some(tasks) = half(request.tasks) {
        add(format!("half the tasks (--ntasks={tasks})"), &|new| new.tasks = Some(tasks));
    }
    if let Some(cpus) = half(request.cpus_per_task) {
        add(format!("half the CPUs (--cpus-per-task={cpus})"), &|new| new.cpus_per_task = Some(cpus));
    }
    if let Some(Memory::PerNode(mib)) = request.memory
        && let Some(mib) = half(Some(mib))
    {
        add(format!("half the memory (--mem={mib})"), &|new| new.memory = Some(Memory::PerNode(mib)));
    }
    if let Some((at, count)) =
        request.gres().iter().enumerate().find_map(|(at, gres)| Some((at, half(Some(gres.count))?)))
    {
        let gres = &request.gres()[at];
        add(format!("{count} of {} in place of {}", gres.name, gres.count), &|new| {
            new.gres.iter_mut().for_each(|all| all[at].count = count)
        });
    }
    if request.gres().iter().any(|gres| gres.model.is_some()) {
        add("any type of device".into(), &|new| {
            new.gres.iter_mut().flatten().for_each(|gres| gres.model = None)
        });
    }
    if request.exclusive == Some(true) {
        add("sharing its nodes (no --exclusive)".into(), &|new| new.exclusive = None);
    }
    if request.required_nodes.is_some() {
        add("any nodes (no --nodelist)".into(), &|new| new.required_nodes = None);
    }
    if request.constraint.is_some() {
        add("any features (no --constraint)".into(), &|new| new.constraint = None);
    }
    if request.reservation.is_some() {
        add("running outside its reservation (no --reservation)".into(), &|new| new.reservation = None);
    }
    trials
}

impl Core {
    /// Those that are worth trying on the scheduler, and would be accepted.
    pub fn variants(&mut self, id: JobId) -> Vec<Variant> {
        let Some(entry) = self.table.jobs.get(&id) else { return Vec::new() };
        let Some(queued) = entry.queued.filter(|_| entry.job.het.is_none()) else { return Vec::new() };
        let (spec, accounts) = (entry.spec.clone(), self.accounts());
        let (owner, request) = (&spec.owner, &spec.request);
        let mut variants = self.accepted(owner, queued, smaller(request), usize::MAX);

        let others = self.cluster.partitions.iter().map(|(partition, _)| partition).filter(|other| {
            other.state == config::PartitionState::Up
                && other.allow_groups.is_empty()
                && !request.partitions().contains(&other.name)
        });
        let moved = |name: &String| {
            (
                format!("partition {name} (--partition={name})"),
                JobRequest { partitions: Some(vec![name.clone()]), ..request.clone() },
            )
        };
        let trials = others.map(|other| moved(&other.name)).collect();
        variants.extend(self.accepted(owner, queued, trials, MAX_OTHERS));

        let chain = accounts.chain(Some(&owner.name), request.account.as_deref().unwrap_or(ROOT), None);
        let others = accounts
            .allowed_qos(&chain)
            .into_iter()
            .filter(|qos| request.qos.as_ref().is_some_and(|own| own != qos));
        let trials = others
            .map(|qos| (format!("QOS {qos} (--qos={qos})"), JobRequest { qos: Some(qos), ..request.clone() }))
            .collect();
        variants.extend(self.accepted(owner, queued, trials, MAX_OTHERS));
        variants
    }

    fn accepted(&mut self, owner: &User, queued: Queued, trials: Trials, most: usize) -> Vec<Variant> {
        let variant = |(change, request): (String, JobRequest)| {
            let needs = self.needs(owner, &request, false);
            let held = self.hold_class(vec![needs], &request).ok()?;
            let (group, resolved) = (self.group(owner, &request), self.classes.get(held));
            let Size { nodes, cpus, .. } = resolved.sizes[0];
            let (billing, partition_priority) = (resolved.billing, resolved.partition_priority);
            let queued = Queued { group, nodes, cpus, billing, partition_priority, ..queued };
            let variant = Variant { change, queued, class: resolved.class.clone() };
            self.classes.release(held, &mut self.changes);
            Some(variant)
        };
        trials.into_iter().filter_map(variant).take(most).collect()
    }
}
