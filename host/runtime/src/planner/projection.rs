//! Plays the queue forward with the live plugins, as if every job used all its time.

use super::mirror::Mirror;
use super::{Lineup, Team};
use muster_model::plan::{Change, Plan, Queued, Running, Start};
use muster_model::{JobId, Timestamp};
use std::collections::BTreeSet;
use std::sync::Arc;

/// With nothing running, how many openings and closings of reservations are waited through.
const MAX_IDLE_ROUNDS: u32 = 256;

pub struct Projection {
    team: Team,
    mirror: Mirror,
    pub now: Timestamp,
    plan: Plan,
    ends: BTreeSet<(u64, JobId)>,
    /// Counts down, since the core's ids count up.
    next_id: u32,
    idle_rounds: u32,
}

impl Projection {
    pub fn new(lineup: Lineup, mut mirror: Mirror, now: Timestamp) -> Option<Self> {
        let (team, plan) = Team::rehearse(lineup, &mut mirror, now).ok()?;
        let ends = mirror.running.values().map(|running| (running.end, running.job)).collect();
        Some(Self { team, mirror, now, plan, ends, next_id: u32::MAX - 1, idle_rounds: 0 })
    }

    /// What starts at [`Self::now`], by preemption too.
    pub fn starts(&self) -> impl Iterator<Item = &Start> {
        self.plan.starts.iter().chain(self.plan.preemptions.iter().map(|preemption| &preemption.start))
    }

    /// Plans again at the same moment, after these changes.
    pub fn amend(&mut self, changes: Vec<Change>) -> Option<()> {
        changes.iter().for_each(|change| self.mirror.apply(change));
        self.team.update(changes, &self.mirror, self.now).ok()?;
        self.team.take_priorities();
        self.plan = self.team.pass(&mut self.mirror, self.now).ok()?;
        Some(())
    }

    /// Carries the plan out, or else moves on in time. None once nothing more can start.
    pub fn step(&mut self) -> Option<()> {
        let Plan { starts, preemptions, waits, .. } = std::mem::take(&mut self.plan);
        let mut changes = Vec::new();
        // The next pass starts a job whose victims have gone.
        for victim in preemptions.iter().flat_map(|preemption| &preemption.victims) {
            self.mirror.running.get(victim).map(|running| self.ends.remove(&(running.end, *victim)));
            changes.push(Change::Ended(*victim));
        }
        for start in &starts {
            self.begin(start, &mut changes);
        }
        if changes.is_empty() {
            let now = self.now.seconds();
            let next = self.ends.first().map(|&(end, _)| end);
            let next = next.into_iter().chain(self.mirror.ledger.calendar.next_change(now)).min()?;
            let promised = waits.first().and_then(|wait| wait.start).filter(|_| self.mirror.queue.len() == 1);
            self.now = Timestamp::from_seconds(next.max(promised.map_or(now + 1, Timestamp::seconds)));
            self.idle_rounds = if self.ends.is_empty() { self.idle_rounds + 1 } else { 0 };
            while let Some(&(end, job)) = self.ends.first()
                && end <= self.now.seconds()
            {
                self.ends.pop_first();
                changes.push(Change::Ended(job));
            }
        }
        (!self.mirror.queue.is_empty() && self.idle_rounds < MAX_IDLE_ROUNDS).then(|| self.amend(changes))?
    }

    fn begin(&mut self, start: &Start, changes: &mut Vec<Change>) {
        let (ledger, now) = (&self.mirror.ledger, self.now.seconds());
        for (shape, part) in start.class.choices[start.choice].iter().zip(&start.parts) {
            self.next_id -= 1;
            let (job, claim) = (JobId(self.next_id), ledger.claim(shape, &part.shares));
            let end = ledger.calendar.window(shape, now).map_or(now, |window| window.end);
            self.ends.insert((end, job));
            changes.push(Change::Running(Arc::new(Running { job, end, claim, ..Running::default() })));
        }
        let rest = self.mirror.queue.get(start.job.0).filter(|queued| queued.count > 1);
        let rest = rest.map_or(Change::Unqueued(start.job), |queued| {
            Change::Queued(Queued { count: queued.count - 1, ..*queued })
        });
        self.mirror.apply(&rest);
        changes.push(rest);
    }
}
