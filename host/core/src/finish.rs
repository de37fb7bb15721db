//! The end of an attempt: history, requeues, and telling those who wait.

use crate::runs::Progress;
use crate::{Core, Effect};
use muster_model::record::{ArraySummary, Write};
use muster_model::*;
use std::sync::Arc;

/// What `sbatch --wait` gives for a finished job.
pub fn exit_of(job: &Job) -> Exit {
    match (job.state, job.exit) {
        (JobState::Completed, _) => Exit::Code(0),
        (_, None | Some(Exit::Code(0))) => Exit::Code(1),
        (_, Some(exit)) => exit,
    }
}

impl Core {
    /// Ends a completing job once no node can still be running it.
    pub(crate) fn try_finish(&mut self, id: JobId) {
        let entry = &self.table[id];
        let Some((run, ending)) = entry.run.as_ref().zip(entry.job.ending) else { return };
        let is_over = |(at, node): (usize, u32)| match run.progress[at] {
            Progress::Ended | Progress::Unsent => true,
            // A silent node stops the run when it returns. Only the script's exit is worth the
            // wait, unless another run is to write the same files.
            _ => at > 0 && ending != JobState::Pending && self.cluster.nodes[node as usize].link.is_none(),
        };
        if !run.nodes().enumerate().all(is_over) {
            return;
        }
        let ended = run.nodes().zip(&run.progress).filter(|(_, progress)| **progress == Progress::Ended);
        self.effects.extend(ended.map(|(node, _)| Effect::Order {
            node,
            run: entry.job.run(),
            order: RunOrder::Forget,
        }));
        self.finish_steps(id);
        self.vacate(id);
        self.table.edit(id).ending = None;
        match (ending, self.table[id].job.reason) {
            (JobState::Pending, _) if self.has_every_part(id) => self.requeue(id),
            (JobState::Pending, Reason::NodeDown) => self.finish(id, JobState::NodeFail),
            (JobState::Pending, Reason::Preempted) => self.finish(id, JobState::Preempted),
            (JobState::Pending, _) => self.finish(id, JobState::Failed),
            _ => self.finish(id, ending),
        }
        if self.table[id].job.het.is_some() {
            // The script may have been waiting for this part's nodes.
            self.launch(id);
        }
    }

    /// A heterogeneous job can start again only if none of its parts has ended for good, or is about to.
    fn has_every_part(&self, id: JobId) -> bool {
        let stays = |job: &Job| {
            !job.state.is_finished() && job.ending.is_none_or(|ending| ending == JobState::Pending)
        };
        let staying = self.table.parts(id).into_iter().filter(|&part| stays(&self.table[part].job));
        staying.count() == self.table[id].job.het.map_or(1, |het| het.parts as usize)
    }

    /// Ends a job that has not started, with all of its parts.
    pub(crate) fn end_pending(&mut self, id: JobId, state: JobState, reason: Reason) {
        for part in self.table.parts(id) {
            match self.table[part].job.state {
                JobState::Pending => {
                    self.unwatch(part);
                    let job = self.table.edit(part);
                    (job.end, job.reason, job.hold) = (Some(self.now), reason, None);
                    self.finish(part, state);
                }
                // It was being requeued with the others.
                JobState::Completing => self.table.edit(part).ending = Some(state),
                _ => {}
            }
        }
    }

    /// Puts a job's attempt in history, and begins the next.
    pub(crate) fn requeue(&mut self, id: JobId) {
        self.announce(id, JobEvent::Requeued);
        let (old, entry) = (self.table[id].job.clone(), &self.table[id]);
        let job = Arc::new(Job { state: JobState::Requeued, ..Job::clone(&old) });
        self.writes.push(Write::History { uid: entry.spec.owner.uid, job });
        if old.state.is_finished() {
            // Its spec is retired, and will go with its history.
            let (spec, origin) = (entry.spec.clone(), entry.origin.clone());
            let spec = self.new_spec(spec.owner.clone(), spec.request.clone(), &origin);
            self.table.set_spec(id, spec, self.now, &mut self.writes);
        }
        let by_failure = matches!(old.reason, Reason::LaunchFailedHeld | Reason::PluginFailed);
        let was_ousted = matches!(old.reason, Reason::NodeDown | Reason::Preempted);
        let reason = match old.hold {
            Some(_) if by_failure => old.reason,
            Some(Hold::User) => Reason::HeldByUser,
            Some(Hold::Admin) => Reason::HeldByAdmin,
            None => Reason::None,
        };
        *self.table.edit(id) = Job {
            id,
            spec: self.table[id].spec.id,
            state: old.state,
            array: old.array.clone(),
            het: old.het,
            attempt: old.attempt + 1,
            hold: old.hold,
            reason,
            note: old.note.clone().filter(|_| by_failure || was_ousted),
            admin_comment: old.admin_comment.clone(),
            submit: old.submit,
            // A job that lost its node, or was preempted, keeps its place in the queue.
            eligible: old.eligible.filter(|_| was_ousted),
            size: old.size,
            ..Job::default()
        };
        self.table.set_state(id, JobState::Pending, self.now, &mut self.writes);
    }

    fn finish(&mut self, id: JobId, state: JobState) {
        self.table.set_state(id, state, self.now, &mut self.writes);
        let (job, uid) = (self.table[id].job.clone(), self.table[id].spec.owner.uid);
        self.writes.push(Write::History { uid, job: job.clone() });
        self.table.finished.push_back((job.end.unwrap_or(self.now), id));
        self.news.push(id);
        *match state {
            JobState::Completed => &mut self.counts.completed,
            JobState::Cancelled => &mut self.counts.cancelled,
            _ => &mut self.counts.failed,
        } += 1;
        let leader = job.leader();
        if job.het.is_none() || leader == id {
            self.announce(id, JobEvent::Ended(state));
        }
        self.tell_waiters(id, exit_of(&job), job.array.is_none() || leader != id);

        let Some(family) = self.table.families.get_mut(&leader) else {
            self.drains.remove(&id);
            return;
        };
        let is_worse = family.summary.worst.is_none_or(|(_, worst)| exit_of(&job).status() > worst.status());
        if state != JobState::Completed && is_worse {
            family.summary.worst = Some((state, exit_of(&job)));
            self.writes.push(Write::Array(leader, Some(family.summary)));
        }
        if family.is_finished() {
            let (state, exit) = family.summary.worst.unwrap_or((JobState::Completed, Exit::Code(0)));
            self.announce(id, JobEvent::ArrayEnded(state));
            self.tell_waiters(leader, exit, true);
            self.drains.remove(&leader);
        }
    }

    /// After a finished task is requeued, since its failure may have been the array's only one.
    /// Tasks that have left memory cannot be looked at again, so then the verdict stands.
    pub(crate) fn rejudge_array(&mut self, id: JobId) {
        let (Some(family), Some(asked)) = (self.table.family(id), &self.table[id].spec.request.array) else {
            return;
        };
        let jobs = || family.members.iter().map(|&member| &self.table[member].job);
        if jobs().flat_map(|job| &job.array).map(|array| array.tasks.len()).sum::<u32>() == asked.tasks.len()
        {
            let failed = jobs().filter(|job| job.state.is_finished() && job.state != JobState::Completed);
            let worst = failed.map(|job| (job.state, exit_of(job))).max_by_key(|&(_, exit)| exit.status());
            let (array, summary) = (self.table[id].job.leader(), ArraySummary { worst, ..family.summary });
            self.table.families.entry(array).and_modify(|family| family.summary = summary);
            self.writes.push(Write::Array(array, Some(summary)));
        }
    }

    fn tell_waiters(&mut self, job: JobId, exit: Exit, is_whole: bool) {
        if is_whole && self.waited_for.remove(&job) {
            self.effects.push(Effect::Finished { job, exit });
        }
    }
}
