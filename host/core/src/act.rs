//! Cancelling, signalling, holding, requeuing and suspending jobs.

use crate::Core;
use muster_model::*;

const SIGKILL: i32 = 9;

impl Core {
    /// For every action but an update, which goes through admission.
    pub fn act(&mut self, caller: &User, filter: &JobFilter, action: &JobAction) -> Acted {
        let acted = self.for_each_named(caller, filter, |core, id, tasks| {
            let state = core.table[id].job.state;
            check_state(id, state, action)?;
            let id = tasks.filter(|_| state == JobState::Pending).map_or(id, |tasks| core.split(id, tasks));
            core.act_on(caller, id, action)
        });
        self.settle();
        acted
    }

    /// Applies `act` to each record that the filter means and the caller may change. A job named
    /// by id is refused only if none of its records could be acted on.
    pub(crate) fn for_each_named(
        &mut self,
        caller: &User,
        filter: &JobFilter,
        mut act: impl FnMut(&mut Self, JobId, Option<&TaskSet>) -> Result<(), Refusal>,
    ) -> Acted {
        let mut acted = Acted::default();
        let admitted = |core: &Self, id: JobId| filter.admits(&core.table[id].job, &core.table[id].spec);
        if filter.jobs.is_empty() {
            let (mut own, mut others) = (Vec::new(), Vec::new());
            let unfinished = self.table.jobs.iter().filter(|(_, entry)| !entry.state().is_finished());
            for record in unfinished.filter_map(|(_, entry)| entry.candidate_for(filter)) {
                if filter.admits(&record.job, &record.spec) {
                    let is_own = self.roles.reaches(caller, Operation::Manage, &record.spec);
                    if is_own { &mut own } else { &mut others }.push(record.job.id);
                }
            }
            if let Some(&id) = others.first().filter(|_| !filter.uids.is_empty()) {
                acted.refused.extend(
                    self.require_reach(caller, Operation::Manage, id).err().map(|refusal| (id, refusal)),
                );
            }
            acted.changed = own.into_iter().filter(|&id| act(self, id, None).is_ok()).count() as u64;
        }
        for named in &filter.jobs {
            let records = self.resolve(named);
            let mut refusal = records.is_empty().then(|| {
                RefusalCode::InvalidJobId
                    .because(format!("the queue has no such job or task as {}", named.id))
            });
            let before = acted.changed;
            for id in records.into_iter().filter(|&id| admitted(self, id)).collect::<Vec<_>>() {
                match self
                    .require_reach(caller, Operation::Manage, id)
                    .and_then(|()| act(self, id, named.tasks.as_ref()))
                {
                    Ok(()) => acted.changed += 1,
                    Err(why) if why.code == RefusalCode::AlreadyFinished => refusal = refusal.or(Some(why)),
                    Err(why) => refusal = Some(why),
                }
            }
            acted
                .refused
                .extend(refusal.filter(|_| acted.changed == before).map(|refusal| (named.id, refusal)));
        }
        acted
    }

    fn act_on(&mut self, caller: &User, id: JobId, action: &JobAction) -> Result<(), Refusal> {
        let is_pending = self.table[id].job.state == JobState::Pending;
        match *action {
            JobAction::Cancel => self.cancel(caller, id),
            JobAction::Signal { .. } if is_pending => self.cancel(caller, id),
            JobAction::Signal { signal, target } => {
                if signal == SIGKILL && target != SignalTarget::Batch {
                    self.cancel(caller, id);
                } else if !self.is_reachable(id) && self.table[id].job.state != JobState::Completing {
                    return Err(RefusalCode::NotRunning.because(format!(
                        "job {id} is still starting, or one of its nodes cannot be reached"
                    )));
                }
                self.order(id, RunOrder::Signal { signal, target });
            }
            JobAction::Hold { as_user } => {
                let may_favour = self.roles.may(caller, Operation::Favour);
                let by_admin = may_favour && !as_user;
                if self.table[id].job.hold == Some(Hold::Admin) && !may_favour {
                    return Ok(());
                }
                let job = self.table.edit(id);
                job.hold = Some(if by_admin { Hold::Admin } else { Hold::User });
                if is_pending {
                    job.reason = if by_admin { Reason::HeldByAdmin } else { Reason::HeldByUser };
                }
            }
            JobAction::Release => {
                if self.table[id].job.hold == Some(Hold::Admin) && !self.roles.may(caller, Operation::Favour)
                {
                    return Err(RefusalCode::AccessDenied.because(format!("an administrator holds job {id}")));
                }
                let job = self.table.edit(id);
                if job.hold.take().is_some() && is_pending {
                    (job.reason, job.note) = (Reason::None, None);
                }
            }
            JobAction::Requeue { hold } => self.requeue_on_request(id, hold)?,
            JobAction::Suspend => {
                self.roles.require(caller, Operation::Favour, "suspend a job")?;
                self.suspend(id, Suspension::UntilResumed);
            }
            JobAction::Resume => {
                self.roles.require(caller, Operation::Favour, "resume a job")?;
                self.resume_when_free(id);
            }
            JobAction::Update(_) => return Err(RefusalCode::Invalid.because("an update must pass admission")),
        }
        Ok(())
    }

    pub(crate) fn cancel(&mut self, caller: &User, id: JobId) {
        let job = self.table[id].job.clone();
        let together = job.state == JobState::Pending || job.het.is_none_or(|het| het.offset == 0);
        for part in if together { self.table.parts(id) } else { vec![id] } {
            let other = &self.table[part].job;
            if !other.state.is_finished() && other.ending.is_none_or(|ending| ending == JobState::Pending) {
                self.table.edit(part).cancelled_by = Some(caller.uid);
            }
        }
        if job.state == JobState::Pending || job.ending == Some(JobState::Pending) {
            self.end_pending(id, JobState::Cancelled, Reason::None);
            self.try_finish(id);
        } else {
            self.stop(id, JobState::Cancelled, Reason::None);
        }
    }

    fn requeue_on_request(&mut self, id: JobId, hold: bool) -> Result<(), Refusal> {
        let entry = &self.table[id];
        if entry.spec.request.interactive.is_some() {
            return Err(RefusalCode::Invalid.because("only a batch job can be requeued"));
        }
        if !entry.spec.request.requeue.unwrap_or(self.cluster.config.settings.requeue) {
            return Err(RefusalCode::Invalid.because(format!("job {id} was not submitted with --requeue")));
        }
        if self.table.parts(id).iter().any(|&part| self.table[part].job.dependencies.is_some()) {
            return Err(RefusalCode::InvalidDependency
                .because(format!("job {id} ended with its dependencies unmet; submit it again")));
        }
        if !self.can_requeue(id) || entry.job.array.as_ref().is_some_and(|array| array.tasks.only().is_none())
        {
            return Err(RefusalCode::Invalid.because(format!("some of job {id} has ended, or it never ran")));
        }
        if let Some(node) = self.table.parts(id).into_iter().find_map(|part| self.may_linger_on(part)) {
            return Err(RefusalCode::Invalid.because(format!(
                "job {id} may still be running on {node}; wait until that node answers, or has been set down"
            )));
        }
        for part in self.table.parts(id) {
            let job = self.table.edit(part);
            job.hold = job.hold.or(hold.then_some(Hold::User));
            job.ending = job.ending.map(|_| JobState::Pending);
            if job.state.is_finished() {
                self.requeue(part);
                self.rejudge_array(part);
            }
        }
        self.stop(id, JobState::Pending, Reason::None);
        Ok(())
    }
}

fn check_state(id: JobId, state: JobState, action: &JobAction) -> Result<(), Refusal> {
    let refuse = |code: RefusalCode, why: &str| Err(code.because(format!("job {id} {why}")));
    match (action, state) {
        (JobAction::Requeue { .. }, JobState::Pending) => refuse(RefusalCode::NotRunning, "is still pending"),
        (JobAction::Requeue { .. }, _) => Ok(()),
        _ if state.is_finished() => refuse(RefusalCode::AlreadyFinished, "has finished"),
        (JobAction::Signal { signal, .. }, JobState::Pending) if *signal != SIGKILL => {
            refuse(RefusalCode::NotRunning, "has not started")
        }
        (JobAction::Suspend, state) if state != JobState::Running => {
            refuse(RefusalCode::NotRunning, "is not running")
        }
        (JobAction::Resume, state) if state != JobState::Suspended => {
            refuse(RefusalCode::NotSuspended, "is not suspended")
        }
        _ => Ok(()),
    }
}
