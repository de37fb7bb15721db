//! Launching a run on its nodes, stopping it, and hearing back.

use crate::settle::limit_reached;
use crate::{Core, Effect};
use muster_model::plan::Running;
use muster_model::*;
use std::sync::Arc;

/// How many nodes the hooks of one submission may drain.
const MAX_DRAINS: u32 = 3;

/// What is known of a run on one of its nodes. It is not stored: nodes report it when they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Unknown,
    Unsent,
    Launched,
    Ready,
    Ended,
}

pub struct Run {
    pub running: Arc<Running>,
    /// Whether the planner has heard its claim.
    pub is_told: bool,
    /// For each of its nodes, the CPUs that it has given up. Empty if it was never suspended.
    pub lent: Vec<muster_fit::NodeSet>,
    /// The member that its usage goes to, and its rate.
    pub billed: Option<(u32, f64)>,
    pub exposure: Option<crate::preempt::Exposure>,
    /// For each of its nodes.
    pub progress: Vec<Progress>,
    /// Hooks have heard how much time it had used up to here.
    pub announced_until: Timestamp,
    /// Those that are running, by number.
    pub steps: std::collections::BTreeMap<u32, crate::steps::Live>,
    /// One of its steps did, which is then taken to be why the job fails, if it does.
    pub ran_out_of_memory: bool,
    /// By node, the devices that it keeps from others without holding them, as a shard does its GPU.
    pub blocked: std::collections::BTreeMap<u32, Vec<GresShare>>,
}

impl Run {
    pub fn nodes(&self) -> impl Iterator<Item = u32> + '_ {
        self.running.claim.holdings.iter().map(|holding| holding.node)
    }

    pub fn position(&self, node: u32) -> Option<usize> {
        self.nodes().position(|known| known == node)
    }
}

impl Core {
    pub(crate) fn runs_script(&self, id: JobId, position: usize) -> bool {
        let entry = &self.table[id];
        position == 0
            && entry.job.het.is_none_or(|het| het.offset == 0)
            && entry.spec.request.interactive.is_none()
    }

    /// Sends the launches that are due. The script's is due once every other node is ready, and none
    /// is due while the job is suspended, since others may have its CPUs.
    pub(crate) fn launch(&mut self, id: JobId) {
        let parts = self.table.parts(id);
        let progress = |part: &JobId| self.table[*part].run.iter().flat_map(|run| &run.progress);
        let others_ready = parts
            .iter()
            .flat_map(progress)
            .skip(1)
            .all(|progress| matches!(progress, Progress::Ready | Progress::Ended));
        for &part in &parts {
            let entry = &self.table[part];
            let Some(run) = entry.run.as_ref().filter(|_| entry.job.state == JobState::Running) else {
                continue;
            };
            let due = run.nodes().enumerate().filter(|&(at, node)| {
                run.progress[at] == Progress::Unsent
                    && self.cluster.nodes[node as usize].link.is_some()
                    && (others_ready || !self.runs_script(part, at))
            });
            for (at, node) in due.collect::<Vec<_>>() {
                let entry = &self.table[part];
                let batch = self.runs_script(part, at);
                let whole =
                    |&other: &JobId| (Job::clone(&self.table[other].job), self.table[other].spec.clone());
                let other_parts = if batch { parts[1..].iter().map(whole).collect() } else { Vec::new() };
                let launch = Box::new(Launch { job: Job::clone(&entry.job), batch, other_parts });
                self.effects.push(Effect::Launch {
                    node,
                    spec: entry.spec.clone(),
                    origin: entry.origin.clone(),
                    launch,
                });
                self.set_progress(part, at, Progress::Launched);
            }
        }
    }

    pub(crate) fn set_progress(&mut self, id: JobId, position: usize, progress: Progress) {
        if let Some(run) = &mut self.table[id].run {
            run.progress[position] = progress;
        }
    }

    /// Whether every node of a running job has it, and can be told something now.
    pub(crate) fn is_reachable(&self, id: JobId) -> bool {
        self.table[id].run.as_ref().is_some_and(|run| {
            let has_it = |(node, progress): (u32, &Progress)| {
                self.cluster.nodes[node as usize].link.is_some()
                    && matches!(progress, Progress::Launched | Progress::Ready)
            };
            run.nodes().zip(&run.progress).all(has_it)
        })
    }

    /// Tells each node that still has the run.
    pub(crate) fn order(&mut self, id: JobId, order: RunOrder) {
        let entry = &self.table[id];
        let nodes = entry.run.iter().flat_map(|run| run.nodes().zip(&run.progress));
        let busy = nodes.filter(|(_, progress)| matches!(progress, Progress::Launched | Progress::Ready));
        self.effects.extend(busy.map(|(node, _)| Effect::Order {
            node,
            run: entry.job.run(),
            order: order.clone(),
        }));
    }

    /// Stops a job that holds resources. It takes the state `ending` once its processes are gone.
    /// The parts of a heterogeneous job end with their leader, and are requeued together.
    pub(crate) fn stop(&mut self, id: JobId, ending: JobState, reason: Reason) {
        let together =
            ending == JobState::Pending || self.table[id].job.het.is_none_or(|het| het.offset == 0);
        for part in if together { self.table.parts(id) } else { vec![id] } {
            if !matches!(self.table[part].job.state, JobState::Running | JobState::Suspended) {
                continue;
            }
            let job = self.table.edit(part);
            job.suspended_ms += job.suspended_at.take().map_or(0, |since| self.now.0.saturating_sub(since.0));
            (job.ending, job.reason, job.end) = (Some(ending), reason, job.end.or(Some(self.now)));
            self.table.set_state(part, JobState::Completing, self.now, &mut self.writes);
            self.order(part, RunOrder::Stop(stop_cause(ending)));
            self.try_finish(part);
        }
    }

    pub fn report(&mut self, node: u32, reports: Vec<(RunId, RunReport)>) {
        reports.into_iter().for_each(|(run, report)| self.hear(node, run, report));
        self.settle();
    }

    /// Takes the place of what the node has said of this run's GPUs before.
    pub fn gpu_use(&mut self, node: u32, run: RunId, gpus: Vec<GpuUse>) {
        if self.locate(node, run).is_some() {
            let (name, all) =
                (&self.cluster.nodes[node as usize].name, &mut self.table.edit(run.job).gpu_use);
            all.retain(|known| known.node != *name);
            all.extend(gpus.into_iter().filter(|gpu| gpu.node == *name));
            all.sort_by(|a, b| hostlist::compare(&a.node, &b.node));
            self.settle();
        }
    }

    /// The run's place on this node, if the run is current.
    pub(crate) fn locate(&self, node: u32, run: RunId) -> Option<usize> {
        self.table
            .jobs
            .get(&run.job)
            .filter(|entry| entry.job.attempt == run.attempt)?
            .run
            .as_ref()?
            .position(node)
    }

    pub(crate) fn hear(&mut self, node: u32, run: RunId, report: RunReport) {
        match (self.locate(node, run), report) {
            (Some(at), RunReport::Ready) => {
                self.set_progress(run.job, at, Progress::Ready);
                self.launch(run.job);
                self.table.unsettled.insert(run.job);
            }
            (Some(at), RunReport::Ended(end)) => self.ended_on(node, run.job, at, end),
            (None, RunReport::Ready) => {}
            (None, RunReport::Ended(_)) => {
                self.effects.push(Effect::Order { node, run, order: RunOrder::Forget });
                if self.cluster.nodes[node as usize].stale.remove(&run) {
                    self.cluster.refresh(node, &mut self.changes);
                    self.sleepers_stirred = true;
                }
            }
        }
    }

    pub(crate) fn ended_on(&mut self, node: u32, id: JobId, position: usize, end: RunEnd) {
        self.set_progress(id, position, Progress::Ended);
        let leader = self.leading_part(id);
        let is_ending = self.table[id].job.state == JobState::Completing;
        match end {
            RunEnd::Exited { exit, usage, at } if self.runs_script(id, position) => {
                self.exited(id, exit, Some(usage), at)
            }
            // After a restart it may be said again, and a job that is ending has its outcome.
            RunEnd::NodeFault(reason) if is_ending => self.drain_for(node, Some(id), reason, "prolog".into()),
            _ if is_ending => {}
            RunEnd::JobFault(note) => {
                self.table.edit(leader).note = Some(note);
                self.stop(leader, JobState::Failed, Reason::LaunchFailure);
            }
            RunEnd::PluginFault(note) => self.requeue_held(leader, Reason::PluginFailed, note),
            RunEnd::NodeFault(reason) => {
                let note = format!("on {}, {reason}", self.cluster.nodes[node as usize].name);
                self.drain_for(node, Some(id), reason, "prolog".into());
                self.requeue_held(leader, Reason::LaunchFailedHeld, note);
            }
            RunEnd::Exited { .. } | RunEnd::Released | RunEnd::Lost => self.lose(id, node),
        }
        self.try_finish(id);
    }

    /// Stops a job that cannot go on without this node, and requeues it if it allows that.
    pub(crate) fn lose(&mut self, id: JobId, node: u32) {
        let leader = self.leading_part(id);
        if self.table[leader].job.ending.is_none() {
            self.table.edit(leader).note =
                Some(format!("node {} failed under the job", self.cluster.nodes[node as usize].name));
        }
        let allowed = self.table[leader].spec.request.requeue.unwrap_or(self.cluster.config.settings.requeue);
        let ending = if allowed && self.can_requeue(leader) { JobState::Pending } else { JobState::NodeFail };
        self.stop(leader, ending, Reason::NodeDown);
    }

    /// The part of a job that runs its script, unless that has finished.
    fn leading_part(&self, id: JobId) -> JobId {
        let is_active =
            |leader: &JobId| self.table.jobs.get(leader).is_some_and(|entry| entry.job.state.is_active());
        self.table[id].job.het.map(|het| het.leader).filter(is_active).unwrap_or(id)
    }

    pub(crate) fn exited(&mut self, id: JobId, exit: Exit, usage: Option<Usage>, at: Timestamp) {
        let by_step =
            self.table[id].run.as_ref().is_some_and(|run| run.ran_out_of_memory) && exit != Exit::Code(0);
        let (ending, reason) = match exit {
            _ if by_step || usage.is_some_and(|usage| usage.oom_kills > 0) => {
                (JobState::OutOfMemory, Reason::OutOfMemory)
            }
            Exit::Code(0) => (JobState::Completed, Reason::None),
            Exit::Code(_) => (JobState::Failed, Reason::NonZeroExitCode),
            Exit::Signal(_) => (JobState::Failed, Reason::RaisedSignal),
        };
        // A script that leaves in its grace was preempted all the same.
        let evicted = self.table[id].job.eviction().map(|(_, ending)| (ending, Reason::Preempted));
        let (ending, reason) = evicted.unwrap_or((ending, reason));
        let in_time =
            limit_reached(&self.table[id].job, &self.table[id].spec.request).is_some_and(|limit| at < limit);
        let job = self.table.edit(id);
        let at = at.min(self.now).max(job.start.unwrap_or_default());
        (job.exit, job.usage, job.end) = (Some(exit), usage, Some(at));
        // It ended by itself, while the controller could not hear of it.
        if job.ending == Some(JobState::Timeout) && in_time {
            (job.ending, job.reason) = (Some(ending), reason);
        }
        self.stop(id, ending, reason);
    }

    /// It takes a script, and all the parts of a heterogeneous job.
    pub(crate) fn can_requeue(&self, id: JobId) -> bool {
        let parts = self.table.parts(id);
        let finished = parts.iter().filter(|&&part| self.table[part].job.state.is_finished()).count();
        self.table[id].spec.request.interactive.is_none()
            && parts.len() == self.table[id].job.het.map_or(1, |het| het.parts as usize)
            && (finished == 0 || finished == parts.len())
    }

    /// For a job whose script never began.
    fn requeue_held(&mut self, id: JobId, reason: Reason, note: String) {
        let job = self.table.edit(id);
        (job.hold, job.note) = (Some(Hold::User), Some(note));
        self.stop(id, if self.can_requeue(id) { JobState::Pending } else { JobState::Failed }, reason);
    }

    /// Drains a node that a hook found at fault, unless this job has drained its share already.
    /// Then the fault is taken to be the job's, and the rest of its array is held.
    pub(crate) fn drain_for(&mut self, node: u32, job: Option<JobId>, reason: String, by: String) {
        if self.cluster.nodes[node as usize].record.outage.is_some() {
            return;
        }
        if let Some(id) = job.filter(|id| self.table.jobs.contains_key(id)) {
            let leader = self.table[id].job.leader();
            let drained = self.drains.entry(leader).or_default();
            *drained += 1;
            if *drained > MAX_DRAINS {
                let note = format!("the hooks failed on {MAX_DRAINS} nodes and then another: {reason}");
                for task in self.table.family(id).map(|family| family.pending.clone()).unwrap_or_default() {
                    let job = self.table.edit(task);
                    (job.hold, job.reason, job.note) =
                        (Some(Hold::User), Reason::LaunchFailedHeld, Some(note.clone()));
                }
                return;
            }
        }
        self.edit_node(node, |record, since| {
            record.outage = Some(Outage { down: false, reason, by, since, by_check: false })
        });
    }
}

pub fn stop_cause(ending: JobState) -> StopCause {
    match ending {
        JobState::Cancelled | JobState::Preempted => StopCause::Cancelled,
        JobState::Timeout => StopCause::TimeLimit,
        JobState::Pending => StopCause::Requeued,
        JobState::NodeFail => StopCause::NodeFailure,
        _ => StopCause::Finished,
    }
}
