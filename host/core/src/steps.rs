//! Starting, signalling and ending steps.

use crate::runs::Progress;
use crate::step_layout::Planned;
use crate::submit::check_text;
use crate::{Core, Effect};
use bytes::Bytes;
use muster_model::record::Write;
use muster_model::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_STEPS: u32 = 10_000_000;
const MAX_NAME_BYTES: usize = 1024;

/// A step that has not ended.
pub struct Live {
    pub step: Arc<Step>,
    /// Each node, with its end once it has reported one.
    nodes: Vec<(u32, Option<StepEnd>)>,
}

pub enum StepAnswer {
    Started(Vec<Step>),
    /// Ask again after [`Effect::Changed`] for this job.
    Busy(JobId),
}

impl Core {
    /// Starts one step in each of the parts that the requests name, all or none.
    pub fn start_step(
        &mut self,
        caller: &User,
        named: &JobRef,
        key: u128,
        requests: &[StepRequest],
        payload: &Bytes,
    ) -> Result<StepAnswer, Refusal> {
        if requests.is_empty() || payload.len() > MAX_STEP_PAYLOAD_BYTES {
            return Err(RefusalCode::Limit.because(format!("a step needs a request, and at most {MAX_STEP_PAYLOAD_BYTES} bytes of command and environment")));
        }
        let mut world: Vec<Step> = Vec::new();
        let mut is_busy = false;
        for request in requests {
            check_text("the name", &request.name, MAX_NAME_BYTES)?;
            let id = self.job_for_step(caller, named, request.het_offset)?;
            let entry = &self.table[id];
            let Some((run, allocation)) = entry.run.as_ref().zip(entry.job.allocation.as_ref()) else {
                continue;
            };
            if let Some(known) = run.steps.values().find(|live| key != 0 && live.step.key == key) {
                world.push(Step::clone(&known.step));
                continue;
            }
            // Steps that run side by side must not be given the same devices.
            let per_task = entry.spec.request.gres().iter().filter(|gres| gres.per == Per::Task).cloned();
            let inherited = Some(per_task.collect::<Vec<_>>())
                .filter(|gres| !gres.is_empty() && request.exact && !request.overlap);
            let request = &StepRequest { gres: request.gres.clone().or(inherited), ..request.clone() };
            let threads =
                |node: &str| self.node_index(node).map_or(1, |at| self.cluster.ledger.node(at).cpus_per_core);
            let planned = Planned::new(request, &entry.job, allocation, &entry.spec.request, threads)?;
            let earlier = || world.iter().filter(|step| step.id.run.job == id);
            let number = entry.job.steps + earlier().count() as u32;
            if number >= MAX_STEPS {
                return Err(RefusalCode::Limit
                    .because(format!("job {id} has run {MAX_STEPS} steps, which is the limit")));
            }
            let running: Vec<&Step> = run.steps.values().map(|live| &*live.step).chain(earlier()).collect();
            let can_launch = entry.job.state == JobState::Running && self.is_prepared(id);
            let Some(nodes) =
                planned.place(&running, world.iter().map(Step::tasks).sum()).filter(|_| can_launch)
            else {
                is_busy = true;
                continue;
            };
            world.push(Step {
                id: StepId { run: entry.job.run(), number },
                key,
                name: request.name.clone(),
                state: JobState::Running,
                start: self.now,
                end: None,
                cpus_per_task: planned.cpus_per_task,
                overlap: request.overlap,
                owns_memory: planned.owns_memory(),
                owns_gres: request.gres.is_some(),
                nodes,
                exit: None,
                usage: None,
                cancelled_by: None,
            });
        }
        if is_busy {
            let id = self.job_for_step(caller, named, requests[0].het_offset)?;
            return Ok(StepAnswer::Busy(self.follow(id)));
        }
        for (part, step) in world.iter().enumerate() {
            if step.id.number < self.table[step.id.run.job].job.steps {
                continue;
            }
            self.table.edit(step.id.run.job).steps = step.id.number + 1;
            self.writes.push(Write::Step(Arc::new(step.clone())));
            let launch = Arc::new(StepLaunch { world: world.clone(), part, payload: payload.clone() });
            let nodes = self.restore_step(step.clone());
            self.effects
                .extend(nodes.into_iter().map(|node| Effect::StepLaunch { node, launch: launch.clone() }));
        }
        self.settle();
        Ok(StepAnswer::Started(world))
    }

    /// Gives its nodes.
    pub(crate) fn restore_step(&mut self, step: Step) -> Vec<u32> {
        let nodes: Vec<u32> = step.nodes.iter().map(|share| self.cluster.intern_node(&share.node)).collect();
        if let Some(run) = self.table.jobs.get_mut(&step.id.run.job).and_then(|entry| entry.run.as_mut()) {
            run.steps.insert(
                step.id.number,
                Live { nodes: nodes.iter().map(|&node| (node, None)).collect(), step: Arc::new(step) },
            );
        }
        nodes
    }

    /// The job in which a step is to run. Unlike elsewhere, an array's id means its last task.
    fn job_for_step(&self, caller: &User, named: &JobRef, het_offset: Option<u32>) -> Result<JobId, Refusal> {
        let unknown = || {
            RefusalCode::InvalidJobId
                .because(format!("the queue has no job {}, or it has no such part", named.id))
        };
        let mut id = *self.resolve(named).first().ok_or_else(unknown)?;
        if named.tasks.is_none() && named.het_offset.is_none() && self.table.jobs.contains_key(&named.id) {
            id = named.id;
        }
        if let Some(offset) = het_offset {
            let is_it = |part: &JobId| self.table[*part].job.het.map_or(0, |het| het.offset) == offset;
            id = self.table.parts(id).into_iter().find(is_it).ok_or_else(unknown)?;
        }
        self.require_reach(caller, Operation::Step, id)?;
        match self.table[id].job.state {
            JobState::Running | JobState::Suspended => Ok(id),
            JobState::Pending => Err(RefusalCode::NotRunning.because(format!("job {id} has not started"))),
            _ => Err(RefusalCode::AlreadyFinished.because(format!("job {id} has finished"))),
        }
    }

    /// Whether every node of a job is connected and has it, and those without its script are ready.
    pub(crate) fn is_prepared(&self, id: JobId) -> bool {
        let entry = &self.table[id];
        let skipped = usize::from(self.runs_script(id, 0));
        self.is_reachable(id)
            && entry
                .run
                .iter()
                .flat_map(|run| &run.progress)
                .skip(skipped)
                .all(|progress| *progress == Progress::Ready)
    }

    fn live(&self, id: StepId) -> Option<&Live> {
        self.table
            .jobs
            .get(&id.run.job)
            .filter(|entry| entry.job.attempt == id.run.attempt)?
            .run
            .as_ref()?
            .steps
            .get(&id.number)
    }

    fn live_mut(&mut self, id: StepId) -> Option<&mut Live> {
        self.table
            .jobs
            .get_mut(&id.run.job)
            .filter(|entry| entry.job.attempt == id.run.attempt)?
            .run
            .as_mut()?
            .steps
            .get_mut(&id.number)
    }

    /// If so, [`Effect::StepEnded`] will follow.
    pub fn is_running(&self, id: StepId) -> bool {
        self.live(id).is_some()
    }

    /// A running step and the nodes that still have it.
    pub fn find_step(&self, caller: &User, named: &JobRef, number: u32) -> Result<(Step, Vec<u32>), Refusal> {
        let mut runs = self.resolve(named).into_iter().filter_map(|id| self.table[id].run.as_ref());
        let live = runs.find_map(|run| run.steps.get(&number));
        let live = live.ok_or_else(|| {
            RefusalCode::InvalidJobId.because(format!("there is no running step {}.{number}", named.id))
        })?;
        self.require_reach(caller, Operation::Manage, live.step.id.run.job)?;
        Ok((
            Step::clone(&live.step),
            live.nodes.iter().filter(|(_, end)| end.is_none()).map(|&(node, _)| node).collect(),
        ))
    }

    /// For any order but `Forget`.
    pub fn order_step(
        &mut self,
        caller: &User,
        named: &JobRef,
        number: u32,
        order: StepOrder,
    ) -> Result<Step, Refusal> {
        let (step, nodes) = self.find_step(caller, named, number)?;
        match &order {
            StepOrder::Forget => {
                return Err(RefusalCode::Invalid.because("only the controller may have a step forgotten"));
            }
            StepOrder::Attach(payload)
                if payload.len() > MAX_STEP_PAYLOAD_BYTES
                    || self.require_reach(caller, Operation::Step, step.id.run.job).is_err() =>
            {
                return Err(RefusalCode::AccessDenied.because("only a step's owner may attach to it"));
            }
            StepOrder::Stop => {
                let cancelled = Arc::new(Step { cancelled_by: Some(caller.uid), ..step.clone() });
                self.live_mut(step.id).into_iter().for_each(|live| live.step = cancelled.clone());
                self.writes.push(Write::Step(cancelled));
            }
            _ => {}
        }
        self.effects.extend(nodes.into_iter().map(|node| Effect::StepOrder {
            node,
            step: step.id,
            order: order.clone(),
        }));
        Ok(step)
    }

    pub fn steps_ended(&mut self, node: u32, ends: Vec<(StepId, StepEnd)>) {
        ends.into_iter().for_each(|(id, end)| self.step_ended(node, id, end));
    }

    fn step_ended(&mut self, node: u32, id: StepId, end: StepEnd) {
        let Some(live) = self.live_mut(id) else {
            return self.effects.push(Effect::StepOrder { node, step: id, order: StepOrder::Forget });
        };
        live.nodes.iter_mut().filter(|(known, _)| *known == node).for_each(|(_, known)| *known = Some(end));
        let left: Vec<u32> =
            live.nodes.iter().filter(|(_, end)| end.is_none()).map(|&(node, _)| node).collect();
        if left.is_empty() {
            self.finish_step(id);
        } else if end.exit.is_none() {
            // The others would wait for ever for tasks that are not there.
            self.effects.extend(left.into_iter().map(|node| Effect::StepOrder {
                node,
                step: id,
                order: StepOrder::Stop,
            }));
        }
    }

    /// With the steps that a node says it has. One that it lacks is over there, since a launch is never sent again.
    pub(crate) fn reconcile_steps(&mut self, node: u32, reported: Vec<(StepId, Option<StepEnd>)>) {
        let mut reported: FxHashMap<_, _> = reported.into_iter().collect();
        let runs =
            self.cluster.nodes[node as usize].jobs.iter().filter_map(|&id| self.table[id].run.as_ref());
        let here = runs
            .flat_map(|run| run.steps.values())
            .filter(|live| live.nodes.iter().any(|(known, _)| *known == node));
        for (id, cancelled) in
            here.map(|live| (live.step.id, live.step.cancelled_by.is_some())).collect::<Vec<_>>()
        {
            match reported.remove(&id) {
                Some(None) if cancelled => {
                    self.effects.push(Effect::StepOrder { node, step: id, order: StepOrder::Stop })
                }
                Some(None) => {}
                ended => self.step_ended(node, id, ended.flatten().unwrap_or_default()),
            }
        }
        for (step, end) in reported {
            self.effects.push(Effect::StepOrder {
                node,
                step,
                order: if end.is_some() { StepOrder::Forget } else { StepOrder::Stop },
            });
        }
    }

    /// When their job ends.
    pub(crate) fn finish_steps(&mut self, job: JobId) {
        let ids: Vec<_> =
            self.table[job].run.iter().flat_map(|run| run.steps.values()).map(|live| live.step.id).collect();
        ids.into_iter().for_each(|id| self.finish_step(id));
    }

    fn finish_step(&mut self, id: StepId) {
        let entry = &mut self.table[id.run.job];
        let Some(Live { step, nodes }) = entry.run.as_mut().and_then(|run| run.steps.remove(&id.number))
        else {
            return;
        };
        let ends = || nodes.iter().filter_map(|(_, end)| *end);
        let exit = ends().filter_map(|end| end.exit).max_by_key(|exit| exit.status());
        let all_seen = ends().filter(|end| end.exit.is_some()).count() == nodes.len();
        let is_out_of_memory = ends().any(|end| end.usage.oom_kills > 0);
        entry.run.iter_mut().for_each(|run| run.ran_out_of_memory |= is_out_of_memory);
        let state = match exit {
            _ if is_out_of_memory => JobState::OutOfMemory,
            Some(Exit::Code(0)) if all_seen => JobState::Completed,
            _ if ends().any(|end| end.timed_out) => JobState::Timeout,
            Some(Exit::Signal(_)) => JobState::Cancelled,
            _ if step.cancelled_by.is_some() || entry.job.ending.is_some() && !all_seen => {
                JobState::Cancelled
            }
            _ => JobState::Failed,
        };
        let usage = Some(ends().map(|end| end.usage).sum());
        self.writes.push(Write::Step(Arc::new(Step {
            state,
            end: Some(self.now),
            exit,
            usage,
            ..Arc::unwrap_or_clone(step)
        })));
        let reported = nodes.iter().filter(|(_, end)| end.is_some());
        self.effects.extend(reported.map(|&(node, _)| Effect::StepOrder {
            node,
            step: id,
            order: StepOrder::Forget,
        }));
        self.effects.push(Effect::StepEnded(id));
        self.changed(id.run.job);
    }
}
