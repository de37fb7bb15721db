//! What the planner is told, and what comes of its plans.

use crate::Core;
use crate::places::Places;
use muster_fit::{Class, IdMap};
use muster_model::plan::{Change, Plan, Priorities, Queued, Scale, Start, Wait};
use muster_model::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// With nothing queued, changes wait until there are this many.
const MAX_IDLE_CHANGES: usize = 1024;

#[derive(Default)]
pub struct Queue {
    /// How many jobs are queued.
    pub len: usize,
    pub waits: FxHashMap<JobId, Wait>,
    pub places: Places,
    pub scale: Scale,
    /// When jobs would start, as last worked out, and when that was.
    pub estimates: (FxHashMap<JobId, Timestamp>, Timestamp),
    /// The latest state of each job that the planner has not heard.
    untold: IdMap<Option<Queued>>,
    pass_under_way: bool,
    pass_wanted: bool,
    /// Whether the last plan started a job.
    last_started: bool,
    /// How many changes there were after a complete plan, if they only told of its starts.
    echoes: Option<usize>,
}

/// Passes alternate with plans: the next is asked for only once [`Core::apply_plan`] has been called.
pub struct PassRequest {
    pub changes: Vec<Change>,
    pub now: Timestamp,
}

/// A job that is only being tested.
pub struct Trial {
    /// The id that it would get.
    pub id: JobId,
    pub class: Arc<Class>,
    pub not_before: Timestamp,
}

fn as_changes(untold: &IdMap<Option<Queued>>) -> impl Iterator<Item = Change> {
    untold.iter_from(0).map(|(id, queued)| queued.map_or(Change::Unqueued(JobId(id)), Change::Queued))
}

impl Core {
    /// Asks for a pass even if nothing has changed, as after a swap.
    pub fn replan(&mut self) {
        self.queue.pass_wanted = true;
    }

    /// Whether a pass is under way that is likely to start a job within this time.
    pub fn expects_plan_within(&self, time: std::time::Duration) -> bool {
        let is_backed_up = !self.queue.waits.is_empty() && !self.queue.last_started;
        self.queue.pass_under_way
            && !is_backed_up
            && u128::from(self.counts.passes.last_us) <= time.as_micros()
    }

    pub fn take_pass_request(&mut self) -> Option<PassRequest> {
        if self.queue.pass_under_way {
            return None;
        }
        self.classes.follow(&mut self.cluster, &mut self.changes);
        let changed = self.changes.len() + self.queue.untold.len();
        let can_wait = changed <= if self.queue.len == 0 { MAX_IDLE_CHANGES } else { 0 }
            || self.queue.echoes == Some(self.changes.len());
        if can_wait && !self.queue.pass_wanted {
            return None;
        }
        (self.queue.pass_under_way, self.queue.pass_wanted, self.queue.echoes) = (true, false, None);
        self.members.tell(&mut self.changes);
        let mut changes = std::mem::take(&mut self.changes);
        changes.reserve_exact(self.queue.untold.len());
        changes.extend(as_changes(&std::mem::take(&mut self.queue.untold)));
        Some(PassRequest { changes, now: self.now })
    }

    /// The planner has checked the plan against what it was told, so a start that does not fit now
    /// lost a race, and is dropped.
    pub fn apply_plan(&mut self, plan: Plan, took: std::time::Duration) {
        (self.queue.pass_under_way, self.queue.last_started) = (false, !plan.starts.is_empty());
        self.counts.passes.record(took);
        self.queue.waits = plan.waits.into_iter().map(|wait| (wait.job, wait)).collect();
        self.show_priorities(plan.priorities);
        self.classes.follow(&mut self.cluster, &mut self.changes);
        let mut is_whole = plan.complete && plan.preemptions.is_empty() && plan.held.is_empty();
        is_whole &= self.changes.is_empty() && self.queue.untold.is_empty();
        let started = plan.starts.len();
        for start in plan.starts {
            if !self.start(&start) {
                is_whole = false;
                self.counts.stale_decisions += 1;
            }
        }
        for preemption in plan.preemptions {
            if !self.preempt(&preemption) {
                self.counts.stale_decisions += 1;
            }
        }
        self.hold_harmful(plan.held);
        // A start may free a dependent job, leave tasks of an array behind, or give a waiting job a victim.
        is_whole &= self.queue.untold.len() == started && self.queue.untold.values().all(Option::is_none);
        is_whole &= self.changes.iter().all(|change| match change {
            Change::Running(running) => running.prey.is_none(),
            change => matches!(change, Change::ClassGone(_)),
        });
        self.queue.echoes = is_whole.then_some(self.changes.len());
    }

    /// None if an earlier decision of the same plan has taken the job out of its class.
    pub(crate) fn still_queued(&self, id: JobId) -> Option<Queued> {
        let entry = self.table.jobs.get(&id).filter(|entry| entry.job.state == JobState::Pending)?;
        entry.queued.filter(|queued| entry.class == Some(queued.class))
    }

    pub fn show_priorities(&mut self, Priorities { keys, ranks, scale }: Priorities) {
        ranks.into_iter().for_each(|(group, rank)| self.queue.places.set_rank(group, rank));
        self.queue.scale = scale.unwrap_or(self.queue.scale);
        for (id, key) in keys {
            self.reseat(id, |entry| entry.key = Some(key));
        }
    }

    /// What the next pass will be told, for a copy of the planner that is wanted before then.
    pub fn untold_changes(&mut self) -> Vec<Change> {
        self.classes.follow(&mut self.cluster, &mut self.changes);
        self.members.tell(&mut self.changes);
        self.changes.iter().cloned().chain(as_changes(&self.queue.untold)).collect()
    }

    pub fn set_estimates(&mut self, starts: FxHashMap<JobId, Timestamp>) {
        self.queue.estimates = (starts, self.now);
    }

    /// Holds the jobs on which a plugin fails, each with the reason.
    pub fn hold_harmful(&mut self, jobs: Vec<(JobId, String)>) {
        for (id, note) in jobs {
            if self.table.jobs.get(&id).is_some_and(|entry| entry.job.state == JobState::Pending) {
                let job = self.table.edit(id);
                (job.hold, job.reason, job.note) = (Some(Hold::User), Reason::PluginFailed, Some(note));
            }
        }
        self.settle();
    }

    /// Puts the planner's answer for a trial into words.
    pub fn forecast(&self, at: Timestamp, start: &Start) -> Option<Forecast> {
        let (shape, part) = (start.class.choices.get(start.choice)?.first()?, start.parts.first()?);
        let claim = self.cluster.ledger.claim(shape, &part.shares);
        Some(Forecast {
            start: at,
            partition: self.cluster.partitions.get(shape.partition as usize)?.0.name.clone(),
            cpus: claim.holdings.iter().map(|holding| holding.usage[muster_fit::CPUS] as u32).sum(),
            nodes: part
                .shares
                .iter()
                .map(|share| self.cluster.nodes[share.node as usize].name.clone())
                .collect(),
        })
    }

    pub(crate) fn set_queued(&mut self, id: JobId, queued: Option<Queued>) {
        let old = self.table[id].queued;
        if old != queued {
            self.queue.len = self.queue.len + usize::from(queued.is_some()) - usize::from(old.is_some());
            self.reseat(id, |entry| entry.queued = queued);
            self.queue.untold.insert(id.0, queued);
            self.queue.echoes = None;
        }
    }
}
