//! Changing a job. An update passes through admission and the checks of a submission.

use crate::submit::check_text;
use crate::{Core, Past};
use muster_model::*;
use std::sync::Arc;

/// What may change once a job has started.
const FREE_TO_CHANGE: [&str; 7] =
    ["name", "comment", "time_limit", "mail_user", "mail_events", "requeue", "wckey"];
/// What belongs to the submission, or has a command of its own.
const FIXED: [&str; 8] = [
    "interactive",
    "array",
    "hold",
    "submit_dir",
    "submit_host",
    "command",
    "arguments",
    "login_environment",
];
/// What another user may change. The rest can decide which files the job opens, or what it runs, as its owner.
const SCHEDULING: [&str; 22] = [
    "partitions",
    "account",
    "qos",
    "reservation",
    "comment",
    "time_limit",
    "nodes",
    "tasks",
    "tasks_per_node",
    "cpus_per_task",
    "min_cpus_per_node",
    "memory",
    "gres",
    "licenses",
    "constraint",
    "required_nodes",
    "excluded_nodes",
    "nice",
    "dependencies",
    "begin",
    "deadline",
    "requeue",
];
const MAX_COMMENT_BYTES: usize = 64 << 10;

/// One record's request as it would be, on its way through admission.
pub struct Proposal {
    pub job: JobId,
    pub stored: Arc<JobSpec>,
    pub request: JobRequest,
}

impl Core {
    pub fn propose(
        &mut self,
        caller: &User,
        filter: &JobFilter,
        update: &JobUpdate,
    ) -> (Vec<Proposal>, Acted) {
        let mut proposals = Vec::new();
        let acted = self.for_each_named(caller, filter, |core, id, tasks| {
            let request = core.proposed_request(caller, id, update)?;
            let job = tasks
                .filter(|_| core.table[id].job.state == JobState::Pending)
                .map_or(id, |tasks| core.split(id, tasks));
            proposals.push(Proposal { job, stored: core.table[job].spec.clone(), request });
            Ok(())
        });
        self.settle();
        (proposals, Acted { changed: 0, ..acted })
    }

    /// Applies a proposal, whose request admission may have changed.
    pub fn update(
        &mut self,
        caller: &User,
        proposal: Proposal,
        update: &JobUpdate,
        past: Past,
    ) -> Result<(), Refusal> {
        let Proposal { job: id, stored, mut request } = proposal;
        if self.table.jobs.get(&id).is_none_or(|entry| entry.spec.id != stored.id) {
            return Err(RefusalCode::Invalid.because(format!("job {id} changed meanwhile; try again")));
        }
        self.check_change(caller, id, &request)?;
        let is_pending = self.table[id].job.state == JobState::Pending;
        if is_pending {
            self.enrol(&stored.owner, &mut request, true);
        }
        let new_dependencies = is_pending
            && (update.request.dependencies.is_some() || request.dependencies != stored.request.dependencies);
        if request != stored.request {
            // Only what changed is checked against the caller's rights and the partition's state.
            let unchanged = JobRequest {
                nice: request.nice.filter(|_| request.nice != stored.request.nice),
                array: None,
                ..request.clone()
            };
            let settled = JobRequest { partitions: None, deadline: None, ..unchanged.clone() };
            self.check_request(
                caller,
                if is_pending && request.partitions != stored.request.partitions {
                    &unchanged
                } else {
                    &settled
                },
            )?;
        }
        if new_dependencies {
            self.check_dependencies(request.dependencies.as_ref(), Some(id), past)?;
        }
        let parts = self.table.parts(id);
        if is_pending {
            let tasks = self.table[id].job.array.as_ref().map_or(1, |array| array.tasks.len());
            self.check_submitted(&stored.owner, &[(&request, tasks)], Some(id))?;
        }
        if is_pending && self.needs(&stored.owner, &request, true) != self.needs_of(id, true) {
            let needs = |&part: &JobId| {
                if part == id {
                    self.needs(&stored.owner, &request, false)
                } else {
                    self.needs_of(part, false)
                }
            };
            let needs = parts.iter().map(needs).collect();
            let class = self.hold_class(needs, &request)?;
            let sizes = self.classes.get(class).sizes.clone();
            parts.iter().zip(sizes).for_each(|(&part, size)| self.table.edit(part).size = size);
            self.classes.release(class, &mut self.changes);
            self.drop_class(parts[0]);
        }

        let dependencies = request.dependencies.clone();
        if request != stored.request {
            let origin = self.table[id].origin.clone();
            let spec = self.new_spec(stored.owner.clone(), request, &origin);
            self.table.set_spec(id, spec.clone(), self.now, &mut self.writes);
            self.rebook(id);
            [&stored, &spec].into_iter().for_each(|named| self.free_next_singleton(named));
        }
        let job = self.table.edit(id);
        job.admin_comment =
            update.admin_comment.clone().or(job.admin_comment.take()).filter(|comment| !comment.is_empty());
        if update.request.begin.is_some() {
            job.not_before = None;
        }
        if let Some((array, throttle)) = job.array.as_mut().zip(update.array_throttle) {
            array.throttle = (throttle > 0).then_some(throttle);
        }
        if new_dependencies {
            self.set_dependencies(parts[0], dependencies, past);
        }
        self.settle();
        Ok(())
    }

    fn proposed_request(&self, caller: &User, id: JobId, update: &JobUpdate) -> Result<JobRequest, Refusal> {
        let (job, mut request) = (&self.table[id].job, self.table[id].spec.request.clone());
        request.clear(&update.cleared);
        request.overlay(update.request.clone());
        let invalid = |why: &str| RefusalCode::InvalidTimeLimit.because(format!("job {id} {why}"));
        let limit = |seconds: Option<u32>| {
            seconds
                .filter(|&seconds| seconds > 0)
                .map(TimeLimit)
                .ok_or_else(|| invalid("cannot have that time limit"))
        };
        if let Some(more) = update.extend_seconds {
            let old = request
                .time_limit
                .and_then(TimeLimit::seconds)
                .ok_or_else(|| invalid("has no time limit to add to"))?;
            request.time_limit = Some(limit(i64::from(old).saturating_add(more).try_into().ok())?);
        }
        if let Some(end) = update.end {
            let start = job
                .start
                .filter(|_| job.state.is_active())
                .ok_or_else(|| invalid("is not running, so it has no end to set"))?;
            request.time_limit =
                Some(limit(end.0.saturating_sub(start.0 + job.suspended_ms).div_ceil(1000).try_into().ok())?);
        }
        if let Some(comment) = &update.admin_comment {
            self.roles.require(caller, Operation::Favour, "set AdminComment")?;
            check_text("the comment", comment, MAX_COMMENT_BYTES)?;
        }
        if update.array_throttle.is_some() && job.array.is_none() {
            return Err(RefusalCode::InvalidArray.because(format!("job {id} is not an array")));
        }
        let changed = request.differences(&self.table[id].spec.request);
        if let Some(field) = changed.iter().find(|field| !SCHEDULING.contains(field))
            && self.require_reach(caller, Operation::Inside, id).is_err()
        {
            return Err(RefusalCode::AccessDenied.because(format!(
                "only its owner or an administrator may change the {} of job {id}",
                field.replace('_', " ")
            )));
        }
        self.check_change(caller, id, &request)?;
        Ok(request)
    }

    fn check_change(&self, caller: &User, id: JobId, request: &JobRequest) -> Result<(), Refusal> {
        let (state, old) = (self.table[id].job.state, &self.table[id].spec.request);
        let changed = request.differences(old);
        if state.is_finished() {
            return Err(RefusalCode::AlreadyFinished.because(format!("job {id} has finished")));
        }
        if let Some(field) = changed.iter().find(|field| FIXED.contains(field)) {
            return Err(RefusalCode::Invalid
                .because(format!("an update cannot change a job's {}", field.replace('_', " "))));
        }
        if state == JobState::Pending {
            return Ok(());
        }
        if let Some(field) = changed.iter().find(|field| !FREE_TO_CHANGE.contains(field)) {
            return Err(RefusalCode::NotPending
                .because(format!("job {id} has started, so its {} cannot change", field.replace('_', " "))));
        }
        let limit = |request: &JobRequest| request.time_limit.unwrap_or(TimeLimit::UNLIMITED);
        if limit(request) > limit(old) {
            self.roles.require(caller, Operation::Favour, "give a running job more time")?;
        }
        Ok(())
    }
}
