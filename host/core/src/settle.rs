//! Works out all that follows from a job's record and the time: whether it is queued, what is due,
//! and when to look at it again.

use crate::Core;
use crate::classes::Needs;
use crate::submit::latest_start;
use muster_model::plan::Queued;
use muster_model::*;

/// The most finished jobs that stay in memory, however recent.
const MAX_FINISHED: usize = 100_000;

impl Core {
    /// Ends every input. It loops where it could recurse, since dependency chains are long.
    pub(crate) fn settle(&mut self) {
        loop {
            if let Some(id) = self.news.pop() {
                self.tell_dependents(id);
            } else if let Some(id) = self.table.unsettled.pop_first() {
                self.settle_job(id);
            } else if std::mem::take(&mut self.sleepers_stirred) && !self.sleepers.is_empty() {
                self.wake_sleepers();
            } else {
                return;
            }
        }
    }

    pub(crate) fn settle_job(&mut self, id: JobId) {
        let Some(entry) = self.table.jobs.get(&id) else { return };
        let state = entry.job.state;
        if entry.preempting_until.is_some_and(|until| until <= self.now) {
            self.end_preempting(id);
        }
        let (queued, timer) = match state {
            JobState::Pending => self.settle_pending(id),
            JobState::Running => {
                (None, self.settle_running(id).into_iter().chain(self.settle_preemption(id)).min())
            }
            JobState::Suspended => (None, self.settle_preemption(id)),
            _ => (None, None),
        };
        if queued.is_none() {
            self.end_preempting(id);
        }
        let timer =
            timer.into_iter().chain(self.settle_attendance(id)).chain(self.table[id].preempting_until).min();
        self.count_submitted(id);
        self.changed(id);
        self.tell_planner_of_run(id);
        self.set_queued(id, queued);
        let entry = &mut self.table[id];
        if entry.state() != JobState::Pending
            && let Some(class) = entry.class.take()
        {
            self.classes.release(class, &mut self.changes);
        }
        let old = std::mem::replace(&mut entry.timer, timer);
        if old != timer {
            old.map(|at| self.timers.remove(&(at, id)));
            self.timers.extend(timer.map(|at| (at, id)));
        }
        self.table.stow(id);
    }

    fn settle_pending(&mut self, id: JobId) -> (Option<Queued>, Option<Timestamp>) {
        let (now, entry) = (self.now, &self.table[id]);
        let (job, spec) = (&entry.job, entry.spec.clone());
        let latest = latest_start(&spec.request);
        if latest.is_some_and(|latest| latest < now) {
            self.end_pending(id, JobState::Deadline, Reason::Deadline);
            return (None, None);
        }
        let deadline = latest.map(|latest| Timestamp(latest.0 + 1));
        let parts = self.table.parts(id);
        if job.het.is_some_and(|het| het.offset > 0) {
            self.table.unsettled.insert(parts[0]);
            return (None, deadline);
        }

        let is_free = |part: &JobId| {
            self.table[*part].job.hold.is_none() && self.table[*part].job.state == JobState::Pending
        };
        let begin =
            parts.iter().filter_map(|&part| self.table[part].spec.request.begin).chain(job.not_before).max();
        let since = job.eligible.filter(|&at| at <= now).unwrap_or(now);
        let eligible = (parts.iter().all(is_free) && job.dependencies.is_none())
            .then(|| since.max(begin.unwrap_or_default()));
        let most_wait = self.cluster.config.settings.max_switch_wait_seconds;
        let wait = parts
            .iter()
            .filter_map(|&part| self.table[part].spec.request.switches)
            .map(|limit| limit.wait_seconds.unwrap_or(most_wait).min(most_wait))
            .max();
        let gives_up = eligible.zip(wait).map(|(since, wait)| since.plus_seconds(wait.into()));
        let patient = gives_up.is_some_and(|at| at > now);
        let class = match entry.class.filter(|_| entry.patient == patient) {
            Some(class) => class,
            None => {
                let preempting = entry.preempting_until.is_some();
                let needs =
                    parts.iter().map(|&part| Needs { preempting, ..self.needs_of(part, patient) }).collect();
                let class = self.classes.hold(needs, &self.cluster, &mut self.changes);
                self.drop_class(id);
                (self.table[id].class, self.table[id].patient) = (Some(class), patient);
                class
            }
        };
        if self.table[id].job.eligible != eligible {
            self.table.edit(id).eligible = eligible;
            self.table.unsettled.remove(&id);
        }

        let (count, size) = (self.startable_tasks(id), self.table[id].job.size);
        let (group, resolved) = (self.group_of(id), self.classes.get(class));
        let queued = eligible.filter(|&at| at <= now && count > 0).map(|eligible| Queued {
            job: id,
            class,
            group,
            count,
            eligible,
            nice: spec.request.nice.unwrap_or(0),
            time_limit: spec.request.time_limit.unwrap_or(TimeLimit::UNLIMITED).0,
            nodes: size.nodes,
            cpus: size.cpus,
            billing: resolved.billing,
            partition_priority: resolved.partition_priority,
        });
        (queued, [eligible, gives_up, deadline].into_iter().flatten().filter(|&at| at > now).min())
    }

    pub(crate) fn needs_of(&mut self, id: JobId, patient: bool) -> Needs {
        let (group, spec) = (self.group_of(id), self.table[id].spec.clone());
        self.needs_in(group, &spec.owner, &spec.request, patient)
    }

    pub(crate) fn needs(&mut self, owner: &User, request: &JobRequest, patient: bool) -> Needs {
        let group = self.group(owner, request);
        self.needs_in(group, owner, request, patient)
    }

    fn needs_in(&self, group: u32, owner: &User, request: &JobRequest, patient: bool) -> Needs {
        let standing = self.book.groups[group as usize].standing.clone();
        Needs::of(request, patient, standing, self.may_use_reservation(owner, request))
    }

    pub(crate) fn drop_class(&mut self, id: JobId) {
        if let Some(class) = self.table[id].class.take() {
            self.classes.release(class, &mut self.changes);
        }
    }

    /// How many of a pending record's tasks its array's throttle lets start.
    pub(crate) fn startable_tasks(&self, id: JobId) -> u32 {
        let Some((array, family)) = self.table[id].job.array.as_ref().zip(self.table.family(id)) else {
            return 1;
        };
        array.tasks.len().min(array.throttle.unwrap_or(u32::MAX).saturating_sub(family.active))
    }

    fn settle_running(&mut self, id: JobId) -> Option<Timestamp> {
        let entry = &self.table[id];
        let (now, end) = (self.now, limit_reached(&entry.job, &entry.spec.request)?);
        if end <= now {
            self.stop(id, JobState::Timeout, Reason::TimeLimit);
            return None;
        }
        let (mut next, spec) = (end, entry.spec.clone());
        if let Some(warning) = spec.request.signal.filter(|_| !entry.job.warned) {
            let at = end.minus_seconds(warning.lead_seconds.into());
            if at > now {
                next = at;
            } else if self.is_reachable(id) {
                self.table.edit(id).warned = true;
                self.order(
                    id,
                    RunOrder::Signal {
                        signal: warning.signal,
                        target: if warning.batch { SignalTarget::Batch } else { SignalTarget::Steps },
                    },
                );
            }
        }
        let limit_ms = u64::from(spec.request.time_limit.and_then(TimeLimit::seconds).unwrap_or(0)) * 1000;
        for event in spec.request.mail_events.iter().flatten() {
            let &MailEvent::TimeLimitPercent(percent) = event else { continue };
            let at =
                Timestamp(end.0.saturating_sub(limit_ms * u64::from(100u8.saturating_sub(percent)) / 100));
            if at > now {
                next = next.min(at);
            } else if self.table[id].run.as_ref().is_some_and(|run| run.announced_until < at) {
                self.announce(id, JobEvent::TimeUsed(percent));
            }
        }
        if let Some(run) = &mut self.table[id].run {
            run.announced_until = now;
        }
        Some(next)
    }

    pub(crate) fn next_purge(&self) -> Option<Timestamp> {
        let keep = self.cluster.config.settings.kept_in_memory_seconds();
        // On a whole second, so that a busy cluster purges in batches.
        self.table.finished.front().map(|(end, _)| Timestamp::from_seconds(end.seconds() + 1 + keep))
    }

    pub(crate) fn purge(&mut self) {
        while self.table.finished.len() > MAX_FINISHED || self.next_purge().is_some_and(|at| at <= self.now) {
            let Some((end, id)) = self.table.finished.pop_front() else { return };
            // It may have been requeued since.
            if self
                .table
                .jobs
                .get(&id)
                .is_some_and(|entry| entry.job.state.is_finished() && entry.job.end == Some(end))
            {
                self.table.remove(id, &mut self.writes);
            }
        }
    }
}

/// When a job that has started reaches its time limit, its deadline, or the end of its reservation.
pub fn limit_reached(job: &Job, request: &JobRequest) -> Option<Timestamp> {
    let by_limit = job.start.zip(request.time_limit.and_then(TimeLimit::seconds));
    by_limit
        .map(|(start, limit)| Timestamp(start.plus_seconds(limit.into()).0 + job.suspended_ms))
        .into_iter()
        .chain(request.deadline)
        .chain(job.cutoff)
        .min()
}
