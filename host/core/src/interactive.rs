//! Jobs with no script, which last while a client attends them.

use crate::{Core, Effect};
use muster_model::*;
use std::sync::Arc;

/// How long an interactive job outlives its client's connection, so that a daemon can restart.
const GRACE_SECONDS: u64 = 120;

/// How an interactive job stands.
pub enum Attendance {
    /// Ask again after [`Effect::Changed`] for this job.
    Waiting(JobId),
    /// The same, and its parts may run steps.
    Granted(JobId, Vec<(Job, Arc<JobSpec>)>),
    /// It is ending, or has ended.
    Over(Box<Job>),
}

impl Core {
    /// Has [`Effect::Changed`] given once, for the id that it returns, when a job starts, is
    /// ready for steps, loses a step or ends.
    pub(crate) fn follow(&mut self, id: JobId) -> JobId {
        let leader = self.table[id].job.het.map_or(id, |het| het.leader);
        self.followed.insert(leader);
        leader
    }

    pub(crate) fn changed(&mut self, id: JobId) {
        let leader = self.table[id].job.het.map_or(id, |het| het.leader);
        if self.followed.remove(&leader) {
            self.effects.push(Effect::Changed(leader));
        }
    }

    /// Each call that succeeds needs a [`Self::leave`].
    pub fn attend(&mut self, caller: &User, id: JobId) -> Result<(), Refusal> {
        self.own_interactive(caller, id)?;
        self.attendants.entry(id).or_insert((0, self.now)).0 += 1;
        self.table.unsettled.insert(id);
        self.settle();
        Ok(())
    }

    /// The client has `vanished`, which ends the job, or has only lost its connection.
    pub fn leave(&mut self, id: JobId, vanished: bool) {
        let Some(entry) = self.table.jobs.get(&id).filter(|entry| !entry.job.state.is_finished()) else {
            return;
        };
        let (owner, (count, since)) = (entry.spec.owner.clone(), self.attendants.entry(id).or_default());
        (*count, *since) = (count.saturating_sub(1), self.now);
        if vanished && *count == 0 && entry.spec.request.interactive == Some(Interactive::Attended) {
            self.cancel(&owner, id);
        }
        self.table.unsettled.insert(id);
        self.settle();
    }

    pub fn attendance(&mut self, id: JobId) -> Result<Attendance, Refusal> {
        let job = &self
            .table
            .jobs
            .get(&id)
            .ok_or_else(|| RefusalCode::InvalidJobId.because(format!("job {id} has left the queue")))?
            .job;
        if job.state.is_finished() || job.state == JobState::Completing {
            return Ok(Attendance::Over(Box::new(Job::clone(job))));
        }
        let parts = self.table.parts(id);
        if !parts.iter().all(|&part| self.is_prepared(part)) {
            return Ok(Attendance::Waiting(self.follow(id)));
        }
        let parts = parts
            .into_iter()
            .map(|part| (Job::clone(&self.table[part].job), self.table[part].spec.clone()))
            .collect();
        Ok(Attendance::Granted(self.follow(id), parts))
    }

    /// The client's command has ended, and so does the job.
    pub fn release(&mut self, caller: &User, id: JobId, exit: Exit) -> Result<(), Refusal> {
        self.own_interactive(caller, id)?;
        match self.table[id].job.state {
            JobState::Pending => self.cancel(caller, id),
            JobState::Running | JobState::Suspended => self.exited(id, exit, None, self.now),
            _ => {}
        }
        self.settle();
        Ok(())
    }

    /// Cancels a job that nobody has attended for too long, or says when it will be.
    pub(crate) fn settle_attendance(&mut self, id: JobId) -> Option<Timestamp> {
        let entry = &self.table[id];
        entry.spec.request.interactive?;
        if entry.job.state.is_finished() || entry.job.ending.is_some() {
            self.attendants.remove(&id);
            return None;
        }
        if entry.spec.request.interactive != Some(Interactive::Attended) || entry.job.leader() != id {
            return None;
        }
        let (count, since) = *self.attendants.entry(id).or_insert((0, self.now));
        let until = since.plus_seconds(GRACE_SECONDS);
        if count == 0 && until <= self.now {
            let owner = entry.spec.owner.clone();
            self.table.edit(id).note = Some("its client went away".into());
            self.cancel(&owner, id);
        }
        (count == 0 && until > self.now).then_some(until)
    }

    fn own_interactive(&self, caller: &User, id: JobId) -> Result<(), Refusal> {
        let entry = self
            .table
            .jobs
            .get(&id)
            .filter(|entry| entry.spec.request.interactive.is_some() && entry.job.leader() == id);
        entry.ok_or_else(|| {
            RefusalCode::InvalidJobId.because(format!("the queue has no interactive job {id}"))
        })?;
        self.require_reach(caller, Operation::Step, id)
    }
}
