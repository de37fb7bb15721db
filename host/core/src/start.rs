//! Checks a start, and gives the job its resources.

use crate::Core;
use crate::classes::Layout;
use muster_fit::{CPUS, MEMORY, Shape};
use muster_model::plan::{Part, Start};
use muster_model::record::Write;
use muster_model::*;
use std::sync::Arc;

impl Core {
    /// False if the start is no longer possible.
    pub(crate) fn start(&mut self, start: &Start) -> bool {
        let Some(queued) = self.still_queued(start.job) else { return false };
        let resolved = self.classes.get(queued.class);
        if !Arc::ptr_eq(&resolved.class, &start.class) || self.startable_tasks(start.job) == 0 {
            return false;
        }
        let (shapes, layouts) = (&start.class.choices[start.choice], resolved.layouts[start.choice].clone());
        if !self.has_room(shapes, &start.parts) {
            return false;
        }
        let in_time = |(shape, part): (&Shape, &Part)| {
            self.cluster.ledger.check_calendar(shape, &part.shares, self.now.seconds()).is_ok()
        };
        if !shapes.iter().zip(&start.parts).all(in_time) {
            // The clock has moved since the pass, and nothing else may bring on another.
            self.replan();
            return false;
        }

        let next_task = self.table[start.job].job.array.as_ref().and_then(|array| array.tasks.first());
        let leader = next_task.map_or(start.job, |task| self.split(start.job, &TaskSet::single(task)));
        let priority = self.priority(&self.table[start.job]);
        let ids = self.table.parts(leader);
        for (((&id, shape), part), layout) in ids.iter().zip(shapes).zip(&start.parts).zip(layouts) {
            let allocation = self.allocate(shape, part, layout);
            let sum = |of: fn(&NodeShare) -> u64| allocation.nodes.iter().map(of).sum::<u64>();
            let size = Size {
                nodes: allocation.nodes.len() as u32,
                tasks: sum(|share| share.tasks.into()) as u32,
                cpus: sum(|share| share.cpus.into()) as u32,
                memory_mib: sum(|share| share.memory_mib),
            };
            let cutoff = self.cutoff(id);
            let job = self.table.edit(id);
            job.cutoff = cutoff;
            (job.allocation, job.size, job.start, job.priority) =
                (Some(allocation), size, Some(self.now), priority);
            (job.reason, job.note, job.eligible) =
                (Reason::None, None, job.eligible.or(Some(queued.eligible)));
            self.table.set_state(id, JobState::Running, self.now, &mut self.writes);
            self.occupy(id, false);
            self.news.push(id);
            self.counts.started += 1;
        }
        self.table[start.job].preempting_until.iter_mut().for_each(|until| *until = self.now);
        self.launch(leader);
        self.announce(leader, JobEvent::Started);
        if let Some(array) = next_task.map(|_| self.table[leader].job.leader())
            && let Some(family) = self.table.families.get_mut(&array).filter(|family| !family.summary.started)
        {
            family.summary.started = true;
            self.writes.push(Write::Array(array, Some(family.summary)));
            self.announce(leader, JobEvent::ArrayStarted);
        }
        true
    }

    fn has_room(&mut self, shapes: &[Shape], parts: &[Part]) -> bool {
        let (ledger, nodes) = (&mut self.cluster.ledger, &self.cluster.nodes);
        let mut claims = Vec::new();
        let fits = shapes.iter().zip(parts).all(|(shape, Part { shares, gres })| {
            let devices_free = || {
                shares.iter().zip(gres).all(|(share, gres)| {
                    gres.iter().all(|gres| nodes[share.node as usize].pool.has_free(gres))
                })
            };
            let fits = ledger.check(shape, shares).is_ok() && devices_free();
            if fits && shapes.len() > 1 {
                let claim = ledger.claim(shape, shares);
                ledger.take(&claim);
                claims.push(claim);
            }
            fits
        });
        claims.iter().for_each(|claim| ledger.release(claim));
        fits
    }

    /// Moves some of a pending record's tasks to a record of their own, unless they are all of it.
    /// The array's own id stays with the rest, so its last task gets it.
    pub(crate) fn split(&mut self, id: JobId, tasks: &TaskSet) -> JobId {
        let Some((taken, rest)) = self.table[id]
            .job
            .array
            .as_ref()
            .map(|array| array.tasks.split(tasks))
            .filter(|(_, rest)| !rest.is_empty())
        else {
            return id;
        };
        let new = self.new_job_id();
        let set_tasks =
            |job: &mut Job, tasks| job.array.as_mut().map(|array| std::mem::replace(&mut array.tasks, tasks));
        let old = self.table.edit(id);
        set_tasks(old, taken);
        let job = Job { id: new, ..old.clone() };
        set_tasks(old, rest);
        let old = &self.table[id];
        let (spec, origin, key) = (old.spec.clone(), old.origin.clone(), old.key);
        self.table.insert(job, spec, origin);
        self.table[new].key = key;
        self.watch(new);
        new
    }

    fn allocate(&self, shape: &Shape, part: &Part, layout: Layout) -> Allocation {
        let nodes = (0..).zip(&part.shares).zip(&part.gres).map(|((position, share), gres)| {
            let (node, counts) =
                (&self.cluster.nodes[share.node as usize], self.cluster.ledger.node(share.node));
            let cpus = shape.usage(counts, CPUS, share.units) as u32;
            NodeShare {
                node: node.name.clone(),
                tasks: layout.tasks(share.units, position, part.shares.len() as u32),
                cpus,
                memory_mib: shape.usage(counts, MEMORY, share.units),
                cpu_ids: node.pool.choose_cpus(gres, cpus, counts.grain),
                gres: gres.clone(),
                keeper: node.link.as_ref().map_or(0, |link| link.keeper),
            }
        });
        Allocation {
            partition: self.cluster.partitions[shape.partition as usize].0.name.clone(),
            nodes: nodes.collect(),
        }
    }
}
