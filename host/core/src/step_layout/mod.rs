//! Lays a step out on what its job holds.

use muster_model::plan::merge;
use muster_model::*;
use std::collections::HashMap;

/// Names in a list of nodes, which may have one for each task.
const MAX_LISTED: u64 = 100_000;

/// What a step could have of one of its job's nodes.
struct Room<'a> {
    whole: &'a NodeShare,
    cpus: Vec<u32>,
    /// How many of those each CPU that the step asks for takes.
    threads: u32,
    memory_mib: u64,
    gres: Vec<GresShare>,
}

impl<'a> Room<'a> {
    fn left_by(whole: &'a NodeShare, threads: u32, others: &[(&Step, &StepShare)]) -> Self {
        let is_taken = |cpu: &u32| {
            others
                .iter()
                .flat_map(|(_, share)| &share.cpu_ids)
                .any(|(first, last)| (first..=last).contains(&cpu))
        };
        let cpus = whole
            .cpu_ids
            .iter()
            .flat_map(|&(first, last)| first..=last)
            .filter(|cpu| !is_taken(cpu))
            .collect();
        let used_memory =
            others.iter().filter(|(step, _)| step.owns_memory).map(|(_, share)| share.memory_mib).sum();
        let mut gres = whole.gres.clone();
        for used in others.iter().filter(|(step, _)| step.owns_gres).flat_map(|(_, share)| &share.gres) {
            for free in gres.iter_mut().filter(|free| free.name == used.name && free.model == used.model) {
                free.count = free.count.saturating_sub(used.count);
                free.devices.retain(|device| !used.devices.contains(device));
            }
        }
        Self { whole, cpus, threads, memory_mib: whole.memory_mib.saturating_sub(used_memory), gres }
    }

    fn count(&self, asked: &GresRequest) -> u64 {
        self.gres.iter().filter(|free| is_of(asked, free)).map(|free| free.count).sum()
    }

    /// The lowest free devices. There must be enough.
    fn take(&mut self, asked: &GresRequest, mut count: u64, given: &mut Vec<GresShare>) {
        for free in self.gres.iter_mut().filter(|free| is_of(asked, free)) {
            let taken = free.count.min(count);
            let devices = free.devices.drain(..free.devices.len().min(taken as usize)).collect();
            (free.count, count) = (free.count - taken, count - taken);
            if taken > 0 {
                merge(given, &GresShare { count: taken, devices, ..free.clone() });
            }
        }
    }
}

fn is_of(asked: &GresRequest, share: &GresShare) -> bool {
    share.name == asked.name && (asked.model.is_none() || asked.model == share.model)
}

pub struct Planned<'a> {
    request: &'a StepRequest,
    allocation: &'a Allocation,
    pub cpus_per_task: u32,
    /// For a step of whole cores, the CPUs in a core of each of the job's nodes.
    threads: Vec<u32>,
    /// The job's nodes that it may use, by position, with those that it must use first.
    candidates: Vec<usize>,
    required: usize,
    /// For `Arbitrary`: the position of each task's node.
    listed: Vec<usize>,
    tasks: u32,
    nodes: NodeCount,
    overcommit: bool,
}

impl<'a> Planned<'a> {
    /// Refuses a step that could not run even if the job had no other.
    pub fn new(
        request: &'a StepRequest,
        job: &Job,
        allocation: &'a Allocation,
        asked: &JobRequest,
        cpus_per_core: impl Fn(&str) -> u32,
    ) -> Result<Self, Refusal> {
        let positions: HashMap<&str, usize> =
            allocation.nodes.iter().map(|share| share.node.as_str()).zip(0..).collect();
        let names = |list: &Option<String>| {
            hostlist::expand_within(list.as_deref().unwrap_or(""), MAX_LISTED)
                .map_err(|error| RefusalCode::InvalidNodeName.because(error.to_string()))
        };
        let position = |name: &String| {
            positions.get(name.as_str()).copied().ok_or_else(|| {
                RefusalCode::ConfigurationUnavailable
                    .because(format!("job {} does not have node {name}.", job.id))
            })
        };
        let mut listed =
            names(&request.required_nodes)?.iter().map(position).collect::<Result<Vec<_>, _>>()?;
        let mut open = vec![true; allocation.nodes.len()];
        open.iter_mut().take(request.relative.unwrap_or(0) as usize).for_each(|open| *open = false);
        names(&request.excluded_nodes)?
            .iter()
            .filter_map(|name| positions.get(name.as_str()))
            .for_each(|&at| open[at] = false);
        let mut candidates = listed.clone();
        candidates.sort_unstable();
        candidates.dedup();
        let is_arbitrary = request.distribution == Distribution::Arbitrary;
        // A list of more nodes than the step may have is a list to choose from.
        let most =
            request.nodes.map(|nodes| nodes.max).into_iter().chain(request.tasks).min().unwrap_or(u32::MAX);
        let required = if candidates.len() > most as usize && !is_arbitrary { 0 } else { candidates.len() };
        if candidates.is_empty() || request.nodes.is_some_and(|nodes| nodes.min as usize > candidates.len()) {
            candidates.iter().for_each(|&at| open[at] = false);
            candidates.extend((0..open.len()).filter(|&at| open[at]));
        }

        let available = candidates.len() as u32;
        let nodes = request.nodes.unwrap_or(NodeCount { min: (required as u32).max(1), max: available });
        if nodes.min > available {
            return Err(RefusalCode::InvalidNodeCount.because(format!(
                "the step asks for {} nodes; job {} has {available} that it may use.",
                nodes.min, job.id
            )));
        }
        let widest = nodes.max.min(available);
        let tasks = match (request.tasks, request.tasks_per_node) {
            (Some(tasks), _) => tasks,
            _ if is_arbitrary => listed.len() as u32,
            (_, Some(each)) => each.saturating_mul(widest),
            _ if request.nodes.is_none() => candidates.iter().map(|&at| allocation.nodes[at].tasks).sum(),
            _ if asked.tasks.is_some() && asked.tasks_per_node.is_none() => {
                candidates.iter().take(widest as usize).map(|&at| allocation.nodes[at].tasks).sum()
            }
            _ => asked.tasks_per_node.unwrap_or(1).saturating_mul(widest),
        };
        let cpus_per_task = request.cpus_per_task.or(asked.cpus_per_task).unwrap_or(1);
        let zero = [nodes.min, cpus_per_task, request.tasks_per_node.unwrap_or(1)].contains(&0)
            || request.distribution == Distribution::Plane(0);
        if zero || nodes.max < nodes.min || !(1..=MAX_STEP_TASKS).contains(&tasks) {
            return Err(RefusalCode::Invalid.because(format!(
                "a step needs a node, a CPU for each task, and from 1 to {MAX_STEP_TASKS} tasks."
            )));
        }
        if is_arbitrary && listed.len() < tasks as usize {
            return Err(RefusalCode::Invalid
                .because(format!("the step has {tasks} tasks, and its node list places {}.", listed.len())));
        }
        listed.truncate(if is_arbitrary { tasks as usize } else { 0 });
        let nodes = NodeCount { min: nodes.min.min(tasks), max: widest.min(tasks) };
        let overcommit = request.overcommit || asked.overcommit == Some(true);
        let whole_cores = request.whole_cores.unwrap_or(asked.threads_per_core == Some(1));
        let cored = allocation.nodes.iter().filter(|_| whole_cores);
        let planned = Self {
            threads: cored.map(|share| cpus_per_core(&share.node).max(1)).collect(),
            request,
            allocation,
            cpus_per_task,
            candidates,
            required,
            listed,
            tasks,
            nodes,
            overcommit,
        };
        match planned.place(&[], 0) {
            Some(_) => Ok(planned),
            None => Err(planned.too_large(job.id)),
        }
    }

    /// None if the steps that are running leave too little. Its ranks begin at `first_rank`.
    pub fn place(&self, running: &[&Step], first_rank: u32) -> Option<Vec<StepShare>> {
        let mut others: HashMap<&str, Vec<(&Step, &StepShare)>> = HashMap::new();
        for step in running.iter().filter(|step| !step.overlap && !self.request.overlap) {
            step.nodes.iter().for_each(|share| others.entry(&share.node).or_default().push((step, share)));
        }
        let mut rooms = Vec::new();
        for (order, &at) in self.candidates.iter().enumerate() {
            let whole = &self.allocation.nodes[at];
            let room = Room::left_by(
                whole,
                self.threads.get(at).copied().unwrap_or(1),
                others.get(whole.node.as_str()).map_or(&[], Vec::as_slice),
            );
            match self.capacity(&room) {
                0 if order < self.required => return None,
                0 => {}
                capacity => rooms.push((at, room, capacity)),
            }
        }
        let enough = |rooms: &[(usize, Room, u32)]| {
            rooms.iter().take(self.nodes.max as usize).map(|room| u64::from(room.2)).sum::<u64>()
                >= self.tasks.into()
        };
        if !enough(&rooms) {
            rooms[self.required..].sort_by_key(|room| std::cmp::Reverse(room.2));
        }
        if !enough(&rooms) || rooms.len() < self.nodes.min as usize {
            return None;
        }
        rooms.truncate(self.nodes.max as usize);
        rooms.sort_by_key(|room| room.0);

        let ranks = self.deal(&rooms)?;
        let mut placed: Vec<_> = rooms
            .into_iter()
            .zip(ranks)
            .filter(|(_, ranks)| !ranks.is_empty())
            .map(|((_, room, _), ranks)| (room, ranks, Vec::new()))
            .collect();
        for asked in self.request.gres.iter().flatten() {
            let counts = match asked.per {
                Per::Node => vec![asked.count; placed.len()],
                Per::Task => placed
                    .iter()
                    .map(|(_, ranks, _)| asked.count.saturating_mul(ranks.len() as u64))
                    .collect(),
                Per::Job => deal_evenly(
                    asked.count,
                    &placed.iter().map(|(room, ..)| room.count(asked)).collect::<Vec<_>>(),
                )?,
            };
            for ((room, _, given), count) in placed.iter_mut().zip(counts) {
                (room.count(asked) >= count).then(|| room.take(asked, count, given))?;
            }
        }
        placed.into_iter().map(|(room, ranks, gres)| self.share(room, ranks, gres, first_rank)).collect()
    }

    fn share(
        &self,
        mut room: Room,
        ranks: Vec<u32>,
        gres: Vec<GresShare>,
        first_rank: u32,
    ) -> Option<StepShare> {
        let for_tasks = ranks.len().saturating_mul(self.cpus_per_task as usize);
        if self.request.exact {
            room.cpus.truncate(for_tasks.saturating_mul(room.threads as usize));
        }
        let memory_mib = match self.request.memory {
            Some(Memory::PerNode(mib)) if mib > 0 => mib,
            Some(Memory::PerCpu(mib)) => mib.saturating_mul(for_tasks.min(room.cpus.len()) as u64),
            Some(Memory::PerGpu(mib)) => mib.saturating_mul(
                gres.iter().filter(|share| share.name == "gpu").map(|share| share.count).sum(),
            ),
            _ => room.whole.memory_mib,
        };
        (!self.owns_memory() || memory_mib <= room.memory_mib).then(|| StepShare {
            node: room.whole.node.clone(),
            ranks: ranks.into_iter().map(|rank| first_rank + rank).collect(),
            cpu_ids: cpu_ranges(room.cpus),
            memory_mib,
            gres: if self.request.gres.is_some() { gres } else { room.whole.gres.clone() },
        })
    }

    pub fn owns_memory(&self) -> bool {
        self.request.memory.is_some_and(|memory| memory != Memory::PerNode(0))
    }

    /// The most tasks that fit.
    fn capacity(&self, room: &Room) -> u32 {
        let by_cpus = match room.cpus.len() as u64 {
            free if free < room.whole.cpus.into() && !self.request.exact => 0,
            1.. if self.overcommit => u64::MAX,
            free => free / u64::from(room.threads) / u64::from(self.cpus_per_task),
        };
        let by_gres =
            self.request.gres.iter().flatten().filter(|asked| asked.count > 0).map(|asked| {
                match (asked.per, room.count(asked)) {
                    (Per::Task, free) => free / asked.count,
                    (Per::Node, free) if free < asked.count => 0,
                    (_, free) => free.min(1) * u64::MAX,
                }
            });
        let by_memory = match self.request.memory {
            Some(Memory::PerNode(mib)) if mib > room.memory_mib => 0,
            Some(Memory::PerCpu(mib @ 1..)) if !self.overcommit => {
                room.memory_mib / mib / u64::from(self.cpus_per_task)
            }
            _ => u64::MAX,
        };
        by_gres
            .chain([by_cpus, by_memory])
            .fold(self.request.tasks_per_node.unwrap_or(self.tasks).into(), u64::min) as u32
    }

    /// The ranks on each node.
    fn deal(&self, rooms: &[(usize, Room, u32)]) -> Option<Vec<Vec<u32>>> {
        let mut ranks = vec![Vec::new(); rooms.len()];
        if !self.listed.is_empty() {
            for (rank, at) in (0..).zip(&self.listed) {
                ranks[rooms.binary_search_by_key(at, |room| room.0).ok()?].push(rank);
            }
            return ranks
                .iter()
                .zip(rooms)
                .all(|(ranks, room)| ranks.len() <= room.2 as usize)
                .then_some(ranks);
        }
        // A step as large as its job lies as the job does, which is what the job's variables say.
        let as_job: Vec<u64> =
            rooms.iter().map(|(_, room, capacity)| room.whole.tasks.min(*capacity).into()).collect();
        let capacities: Vec<u64> = rooms.iter().map(|room| room.2.into()).collect();
        let (batch, mut left) = match self.request.distribution {
            Distribution::Plane(size) => (size.into(), capacities),
            other => {
                let fits_as_job = as_job.iter().sum::<u64>() == u64::from(self.tasks) && !as_job.contains(&0);
                (
                    if other == Distribution::Cyclic { 1 } else { u64::MAX },
                    if fits_as_job { as_job } else { deal_evenly(self.tasks.into(), &capacities)? },
                )
            }
        };
        let (mut all, mut open) = (0..self.tasks, (0..rooms.len()).collect::<Vec<_>>());
        while !all.is_empty() && !open.is_empty() {
            open.retain(|&at| {
                let count = left[at].min(batch);
                ranks[at].extend(all.by_ref().take(count as usize));
                left[at] -= count;
                left[at] > 0
            });
        }
        Some(ranks)
    }

    fn too_large(&self, job: JobId) -> Refusal {
        let shares = || self.candidates.iter().map(|&at| &self.allocation.nodes[at]);
        let (tasks, each, nodes) = (self.tasks, self.cpus_per_task, self.nodes.max);
        let without = |request: StepRequest| {
            Planned {
                request: &request,
                candidates: self.candidates.clone(),
                listed: self.listed.clone(),
                threads: self.threads.clone(),
                ..*self
            }
            .place(&[], 0)
            .is_some()
        };
        if without(StepRequest { gres: None, ..self.request.clone() }) {
            RefusalCode::InvalidGres
                .because(format!("the step asks for more devices than job {job} has on its nodes."))
        } else if without(StepRequest { memory: None, gres: None, ..self.request.clone() }) {
            let most = shares().map(|share| share.memory_mib).max().unwrap_or(0);
            RefusalCode::StepMemory.because(format!("job {job} has at most {most} MiB on a node."))
        } else {
            let cpus: u32 = shares().map(|share| share.cpus).sum();
            RefusalCode::StepCpus.because(format!("the step asks for {tasks} × {each} CPUs on at most {nodes} of the nodes on which job {job} has {cpus}."))
        }
    }
}

/// As even as the room allows, with any extra first. None if there is too little room.
fn deal_evenly(mut count: u64, room: &[u64]) -> Option<Vec<u64>> {
    let mut order: Vec<usize> = (0..room.len()).rev().collect();
    order.sort_by_key(|&at| room[at]);
    let mut dealt = vec![0; room.len()];
    for (at, left) in order.into_iter().zip((1..=room.len() as u64).rev()) {
        dealt[at] = room[at].min(count / left);
        count -= dealt[at];
    }
    (count == 0).then_some(dealt)
}

#[cfg(test)]
mod tests;
