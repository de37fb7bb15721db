//! Preempting jobs, and suspending and resuming them.
//!
//! A suspended job lends its CPUs and keeps all else. One that is to go on takes each of its CPUs
//! back as it comes free, so that other jobs cannot keep it suspended for ever.

use crate::Core;
use crate::holding::cpu_ids;
use muster_fit::{NodeSet, Prey};
use muster_model::accounts::NORMAL;
use muster_model::config::PreemptMode;
use muster_model::plan::Preemption;
use muster_model::*;
use std::cmp::Reverse;
use std::sync::Arc;

const SIGTERM: i32 = 15;
/// How long after its victims should have gone a job keeps its place at the head of the queue.
const PREEMPTING_SECONDS: u64 = 60;

/// How a running job would be preempted.
#[derive(Clone, Copy, Debug)]
pub struct Exposure {
    qos: Option<u32>,
    tier: Option<u32>,
    mode: PreemptMode,
    grace_seconds: u32,
    exempt_seconds: u32,
}

impl Core {
    /// None if no job could preempt it.
    pub(crate) fn exposure(&self, group: u32, partition: Option<&config::Partition>) -> Option<Exposure> {
        let group = &self.book.groups[group as usize];
        let is_on = |mode: &PreemptMode| *mode != PreemptMode::Off;
        let by_partition = partition.and_then(|partition| partition.preempt_mode).filter(is_on);
        if by_partition.is_none() && group.standing.0.prey_as.is_none() {
            return None;
        }
        let qos = self.cluster.accounts.qos.get(group.told.qos.as_deref().unwrap_or(NORMAL));
        let by_cluster = self.cluster.config.settings.preempt_mode;
        let by_qos =
            Some(qos.and_then(|qos| qos.preempt_mode).or(by_partition).unwrap_or(by_cluster)).filter(is_on);
        Some(Exposure {
            qos: by_qos.and(group.standing.0.prey_as),
            tier: by_partition.and(partition).map(|partition| partition.tier().into()),
            mode: by_qos.or(by_partition)?,
            grace_seconds: qos
                .map_or(0, |qos| qos.grace_seconds)
                .max(partition.map_or(0, |own| own.grace_seconds)),
            exempt_seconds: qos.map_or(0, |qos| qos.exempt_seconds),
        })
    }

    /// When a running job's exemption ends.
    fn exposed_from(&self, id: JobId) -> Option<Timestamp> {
        let entry = &self.table[id];
        Some(entry.job.start?.plus_seconds(entry.run.as_ref()?.exposure?.exempt_seconds.into()))
    }

    pub(crate) fn prey(&self, id: JobId) -> Option<Prey> {
        let (job, Exposure { qos, tier, mode, .. }) =
            (&self.table[id].job, self.table[id].run.as_ref()?.exposure?);
        let leaving = job.eviction().is_some() || job.state == JobState::Completing;
        let suspends = mode == PreemptMode::Suspend && !leaving;
        let is_open = self.exposed_from(id)? <= self.now
            && !(suspends && job.suspension == Some(Suspension::UntilResumed));
        is_open.then_some(Prey { qos, tier, suspends, leaving, started: job.start?.seconds() })
    }

    /// False if it is no longer possible.
    pub(crate) fn preempt(&mut self, Preemption { start, victims }: &Preemption) -> bool {
        let queued = self.still_queued(start.job);
        let yields = |&victim: &JobId| {
            let prey = self.table.jobs.contains_key(&victim).then(|| self.prey(victim)).flatten();
            prey.is_some_and(|prey| {
                start.class.choices[start.choice].iter().any(|shape| prey.yields_to(shape))
            })
        };
        if !queued.is_some_and(|queued| Arc::ptr_eq(&self.classes.get(queued.class).class, &start.class))
            || !victims.iter().all(yields)
        {
            return false;
        }
        let mut longest_grace = 0;
        for &victim in victims {
            // An earlier victim may have been another part of it.
            let is_staying = self.prey(victim).is_some_and(|prey| !prey.leaving);
            if let Some(exposure) =
                self.table[victim].run.as_ref().and_then(|run| run.exposure).filter(|_| is_staying)
            {
                longest_grace = longest_grace.max(exposure.grace_seconds);
                self.evict(victim, start.job, exposure);
            }
        }
        let wait = u64::from(longest_grace)
            + u64::from(self.cluster.config.settings.kill_wait_seconds)
            + PREEMPTING_SECONDS;
        if self.table[start.job].preempting_until.replace(self.now.plus_seconds(wait)).is_none() {
            self.drop_class(start.job);
        }
        self.table.unsettled.insert(start.job);
        true
    }

    fn evict(&mut self, victim: JobId, by: JobId, Exposure { mode, grace_seconds, .. }: Exposure) {
        let allows_requeue =
            self.table[victim].spec.request.requeue.unwrap_or(self.cluster.config.settings.requeue);
        let requeues = mode == PreemptMode::Requeue && allows_requeue && self.can_requeue(victim);
        let ending = if requeues { JobState::Pending } else { JobState::Preempted };
        let ends =
            (mode != PreemptMode::Suspend).then(|| (self.now.plus_seconds(grace_seconds.into()), ending));
        for part in self.table.parts(victim) {
            if !matches!(self.table[part].job.state, JobState::Running | JobState::Suspended) {
                continue;
            }
            let job = self.table.edit(part);
            job.preempted = Some(Box::new(Preempted { at: self.now, by, ends }));
            job.note = Some(format!("preempted by job {by}"));
            if ends.is_none() {
                self.suspend(part, Suspension::UntilCpusAreFree);
            } else if grace_seconds > 0 {
                self.order(part, RunOrder::Signal { signal: SIGTERM, target: SignalTarget::All });
            }
        }
    }

    /// Stops a job whose grace is over. Gives when to look at it again.
    pub(crate) fn settle_preemption(&mut self, id: JobId) -> Option<Timestamp> {
        match self.table[id].job.eviction() {
            Some((until, ending)) if until <= self.now => {
                self.stop(id, ending, Reason::Preempted);
                None
            }
            Some((until, _)) => Some(until),
            None => self.exposed_from(id).filter(|&at| at > self.now),
        }
    }

    /// A job that has started, or has given up, no longer keeps its victims' CPUs from them.
    pub(crate) fn end_preempting(&mut self, id: JobId) {
        if self.table[id].preempting_until.take().is_some() {
            self.drop_class(id);
            self.table.unsettled.insert(id);
            self.sleepers_stirred = true;
        }
    }

    pub(crate) fn suspend(&mut self, id: JobId, until: Suspension) {
        self.table.edit(id).suspension = Some(until);
        if self.table[id].job.state == JobState::Running {
            self.table.edit(id).suspended_at = Some(self.now);
            self.table.set_state(id, JobState::Suspended, self.now, &mut self.writes);
            self.order(id, RunOrder::Suspend);
        }
        self.lend_cpus(id);
        self.rebook(id);
        self.sleepers.insert(id);
        self.sleepers_stirred = true;
    }

    pub(crate) fn resume_when_free(&mut self, id: JobId) {
        let job = self.table.edit(id);
        job.suspension = Some(Suspension::UntilCpusAreFree);
        job.note = Some("it goes on as soon as other jobs have left its CPUs".into());
        self.sleepers_stirred = true;
    }

    fn lend_cpus(&mut self, id: JobId) {
        self.release_cpus(id);
        let entry = &mut self.table[id];
        let shares = entry.job.allocation.iter().flat_map(|allocation| &allocation.nodes);
        let lent = shares.map(|share| cpu_ids(share).collect()).collect();
        if let Some(run) = &mut entry.run {
            run.lent = lent;
        }
    }

    /// They take their CPUs afresh and in one order, so that no two wait for each other's.
    pub(crate) fn wake_sleepers(&mut self) {
        let table = &self.table;
        self.sleepers
            .retain(|id| table.jobs.get(id).is_some_and(|entry| entry.job.state == JobState::Suspended));
        let nodes = |id: &JobId| table[*id].run.iter().flat_map(|run| run.nodes());
        let is_yielding = |id: &&JobId| {
            let by = table[**id].job.preempted.as_ref().and_then(|preempted| table.jobs.get(&preempted.by));
            by.is_some_and(|by| by.preempting_until.is_some())
        };
        let promised: NodeSet = self.sleepers.iter().filter(is_yielding).flat_map(nodes).collect();
        // What is left of a job that ended while its node was away may still be using the CPUs.
        let may_linger = |node: u32| {
            let node = &self.cluster.nodes[node as usize];
            node.link.is_none() || !node.stale.is_empty()
        };
        let may_wake = |id: &JobId| {
            table[*id].job.suspension == Some(Suspension::UntilCpusAreFree)
                && !nodes(id).any(|node| promised.contains(node) || may_linger(node))
        };
        let mut waking: Vec<JobId> = self.sleepers.iter().copied().filter(may_wake).collect();
        // A part that runs may not end without the others, and meanwhile holds CPUs that a sleeper waits for.
        let is_awaited =
            |id| table.parts(id).into_iter().any(|part| table[part].job.state == JobState::Running);
        waking.sort_by_key(|&id| Reverse((is_awaited(id), table[id].job.start)));
        waking.iter().for_each(|&id| self.lend_cpus(id));
        for id in waking {
            if self.take_back_cpus(id) {
                let job = self.table.edit(id);
                job.suspended_ms +=
                    job.suspended_at.take().map_or(0, |since| self.now.0.saturating_sub(since.0)).max(1);
                (job.suspension, job.note) = (None, None);
                self.table.set_state(id, JobState::Running, self.now, &mut self.writes);
                self.order(id, RunOrder::Resume);
                self.launch(id);
            }
            self.rebook(id);
        }
    }

    /// Whether it has them all again.
    fn take_back_cpus(&mut self, id: JobId) -> bool {
        let Some(run) = &mut self.table[id].run else { return false };
        for (holding, lent) in run.running.claim.holdings.iter().zip(&mut run.lent) {
            let busy = &mut self.cluster.nodes[holding.node as usize].pool.busy_cpus;
            let still_lent = lent.intersection(busy);
            lent.iter().for_each(|cpu| busy.insert(cpu));
            *lent = still_lent;
        }
        run.lent.iter().all(NodeSet::is_empty)
    }
}
