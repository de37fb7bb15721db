//! Dependencies. A term is settled as soon as it can be, and stored so, since its job will leave memory.

use crate::table::name_hash;
use crate::{Core, Past};
use muster_model::*;
use std::collections::BTreeSet;

/// Of a longer list of terms, only every so many that are met are stored, since each time costs the
/// whole list. A restart works the rest out again.
const STORE_EVERY: usize = 64;

/// What a term waits to hear of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Whole(JobId),
    Tasks(JobId),
    Namesakes,
}

impl Subject {
    fn of(term: &Dependency) -> Self {
        match (term.kind, term.task) {
            (DependencyKind::Singleton, _) => Self::Namesakes,
            (DependencyKind::AfterCorresponding, _) | (_, Some(_)) => Self::Tasks(term.job),
            _ => Self::Whole(term.job),
        }
    }
}

/// What is known of the job, task or array that a term names.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// When it started, or ended without starting.
    began: Option<Timestamp>,
    /// Whether it succeeded, once it has finished.
    succeeded: Option<bool>,
}

impl Facts {
    fn of(job: &Job) -> Self {
        let began = job.start.or(job.end).filter(|_| job.state != JobState::Pending);
        Self { began, succeeded: job.state.is_finished().then_some(job.state == JobState::Completed) }
    }

    fn of_all(jobs: &[Job]) -> Self {
        let all = || jobs.iter().map(Self::of);
        Self {
            began: all().filter_map(|facts| facts.began).max(),
            succeeded: Some(all().all(|facts| facts.succeeded == Some(true))),
        }
    }

    /// Whether a term is met, if that is known, and how long the job must still wait.
    fn judge(self, kind: DependencyKind) -> Option<(bool, Option<Timestamp>)> {
        match kind {
            DependencyKind::After { delay_seconds } => self
                .began
                .map(|at| (true, (delay_seconds > 0).then(|| at.plus_seconds(delay_seconds.into())))),
            DependencyKind::AfterAny => self.succeeded.map(|_| (true, None)),
            DependencyKind::AfterOk | DependencyKind::AfterCorresponding => {
                self.succeeded.map(|ok| (ok, None))
            }
            DependencyKind::AfterNotOk => self.succeeded.map(|ok| (!ok, None)),
            DependencyKind::Singleton => None,
        }
    }
}

fn has_task(job: &Job, task: u32) -> bool {
    job.array.as_ref().is_some_and(|array| array.tasks.contains(task))
}

fn open_terms(job: &Job) -> impl Iterator<Item = &Dependency> {
    job.dependencies.iter().flat_map(|all| &all.terms).filter(|term| !term.failed)
}

impl Core {
    /// `dependent` is the job that is to have them, if it exists already.
    pub(crate) fn check_dependencies(
        &self,
        dependencies: Option<&Dependencies>,
        dependent: Option<JobId>,
        past: Past,
    ) -> Result<(), Refusal> {
        let terms = || {
            dependencies
                .iter()
                .flat_map(|all| &all.terms)
                .filter(|term| term.kind != DependencyKind::Singleton)
        };
        if let Some(term) = terms().find(|term| self.facts(term, past).is_none()) {
            let job = term.task.map_or(term.job.to_string(), |task| format!("{}_{task}", term.job));
            let why = if term.job > self.counters.job || term.task.is_some() {
                "there has never been"
            } else {
                "history no longer has"
            };
            return Err(RefusalCode::InvalidDependency.because(format!("{why} a job {job}.")));
        }
        let Some(dependent) = dependent.map(|id| self.table[id].job.leader()) else { return Ok(()) };
        let (mut seen, mut next) = (BTreeSet::new(), terms().map(|term| term.job).collect::<Vec<_>>());
        while let Some(id) = next.pop() {
            if id == dependent {
                return Err(
                    RefusalCode::InvalidDependency.because(format!("job {dependent} would wait for itself."))
                );
            }
            if seen.insert(id)
                && let Some(entry) = self.table.jobs.get(&id)
            {
                next.extend(open_terms(&entry.job).map(|term| term.job));
            }
        }
        Ok(())
    }

    /// Gives a pending job its terms, and settles those that can be.
    pub(crate) fn set_dependencies(&mut self, id: JobId, dependencies: Option<Dependencies>, past: Past) {
        let mut dependencies = dependencies.filter(|all| !all.terms.is_empty());
        if dependencies.is_none() && self.table[id].job.dependencies.is_none() {
            return;
        }
        dependencies.iter_mut().flat_map(|all| &mut all.terms).for_each(|term| term.failed = false);
        self.unwatch(id);
        self.table.edit(id).dependencies = dependencies;
        self.watch(id);

        let mut records = vec![id];
        let paired: Vec<JobId> = open_terms(&self.table[id].job)
            .filter(|term| term.kind == DependencyKind::AfterCorresponding)
            .map(|term| term.job)
            .collect();
        for array in paired {
            let done = past(array).into_iter().filter(|job| !self.table.jobs.contains_key(&job.id));
            let recent = self
                .table
                .families
                .get(&array)
                .into_iter()
                .flat_map(|family| &family.members)
                .map(|&member| Job::clone(&self.table[member].job));
            let finished: Vec<Job> = done.chain(recent.filter(|job| job.state.is_finished())).collect();
            for succeeded in [true, false] {
                let alike = finished
                    .iter()
                    .filter(|job| (job.state == JobState::Completed) == succeeded)
                    .flat_map(|job| &job.array);
                let tasks = TaskSet::try_from(
                    alike.flat_map(|array| array.tasks.ranges()).copied().collect::<Vec<_>>(),
                )
                .unwrap_or_default();
                let parted: Vec<_> = records
                    .iter()
                    .filter_map(|&record| self.pair_tasks(record, array, &tasks, succeeded))
                    .collect();
                records.extend(parted);
            }
        }
        for record in records {
            self.settle_terms(record, |core, term| core.facts(term, past)?.judge(term.kind));
            self.settle_singleton(record);
        }
    }

    pub(crate) fn watch(&mut self, id: JobId) {
        let job = &self.table[id].job;
        for term in open_terms(job).filter(|_| job.state == JobState::Pending) {
            self.dependents.entry(Subject::of(term)).or_default().insert(id);
        }
    }

    pub(crate) fn unwatch(&mut self, id: JobId) {
        let job = self.table[id].job.clone();
        open_terms(&job).for_each(|term| self.unwatch_subject(id, Subject::of(term)));
    }

    fn unwatch_subject(&mut self, id: JobId, subject: Subject) {
        if self
            .dependents
            .get_mut(&subject)
            .is_some_and(|dependents| dependents.remove(&id) && dependents.is_empty())
        {
            self.dependents.remove(&subject);
        }
    }

    /// Settles again the long lists of terms, whose progress is not always stored.
    pub(crate) fn resettle_long_lists(&mut self, past: Past) {
        let is_long = |job: &Job| job.dependencies.as_ref().is_some_and(|all| all.terms.len() >= STORE_EVERY);
        for id in self
            .table
            .jobs
            .iter()
            .filter_map(|(_, entry)| entry.whole())
            .filter(|entry| is_long(&entry.job))
            .map(|entry| entry.job.id)
            .collect::<Vec<_>>()
        {
            self.settle_terms(id, |core, term| core.facts(term, past)?.judge(term.kind));
        }
    }

    /// After a job has started or finished.
    pub(crate) fn tell_dependents(&mut self, id: JobId) {
        let Some(entry) = self.table.jobs.get(&id).filter(|_| !self.dependents.is_empty()) else { return };
        let (parent, spec) = (entry.job.clone(), entry.spec.clone());
        let (leader, facts) = (parent.leader(), Facts::of(&parent));
        // An array as a whole changes only when its last task starts, or ends.
        let has_run = parent.state.is_finished() && parent.allocation.is_some();
        let whole_changed = self
            .table
            .family(id)
            .is_none_or(|family| family.is_finished() || family.pending.is_empty() && !has_run);
        let subjects = [
            (id != leader, Subject::Whole(id)),
            (whole_changed, Subject::Whole(leader)),
            (true, Subject::Tasks(leader)),
            (id != leader, Subject::Tasks(id)),
        ];
        let concerned = subjects
            .iter()
            .filter(|(changed, _)| *changed)
            .filter_map(|(_, subject)| self.dependents.get(subject));
        let dependents: BTreeSet<JobId> = concerned.flatten().copied().collect();
        for dependent in dependents {
            if let Some((array, succeeded)) = parent.array.as_ref().zip(facts.succeeded) {
                self.pair_tasks(dependent, leader, &array.tasks, succeeded);
            }
            self.settle_terms(dependent, |core, term| match term.task {
                Some(task) => {
                    facts.judge(term.kind).filter(|_| term.job == leader && has_task(&parent, task))
                }
                None if term.job == id || term.job == leader => {
                    core.facts(term, &|_| Vec::new())?.judge(term.kind)
                }
                None => None,
            });
        }
        if facts.succeeded.is_some() {
            self.free_next_singleton(&spec);
        }
    }

    /// After a job has stopped being an unfinished one with this owner and name.
    pub(crate) fn free_next_singleton(&mut self, spec: &JobSpec) {
        let any_waits = self.dependents.contains_key(&Subject::Namesakes);
        if let Some(next) = any_waits.then(|| self.namesakes(spec).map(Job::leader).next()).flatten() {
            let records = self
                .table
                .families
                .get(&next)
                .map_or(BTreeSet::from([next]), |family| family.pending.clone());
            records.into_iter().for_each(|record| self.settle_singleton(record));
        }
    }

    /// Settles `aftercorr` on `array` for those of a record's tasks whose partners have finished.
    /// Gives the record that they were split into, if they were.
    fn pair_tasks(&mut self, id: JobId, array: JobId, finished: &TaskSet, succeeded: bool) -> Option<JobId> {
        let is_paired =
            |term: &Dependency| term.kind == DependencyKind::AfterCorresponding && term.job == array;
        let job = &self.table[id].job;
        if job.state != JobState::Pending
            || !open_terms(job).any(is_paired)
            || job.array.as_ref()?.tasks.split(finished).0.is_empty()
        {
            return None;
        }
        let record = self.split(id, finished);
        self.settle_terms(record, |_, term| is_paired(term).then_some((succeeded, None)));
        (record != id).then_some(record)
    }

    fn namesakes<'a>(&'a self, spec: &'a JobSpec) -> impl Iterator<Item = &'a Job> {
        let hash = name_hash(spec);
        let entries = self
            .table
            .namesakes
            .range((hash, JobId(0), JobId(0))..=(hash, JobId(u32::MAX), JobId(u32::MAX)))
            .map(|&(_, _, id)| &self.table[id]);
        entries
            .filter(|entry| {
                entry.spec.owner.uid == spec.owner.uid && entry.spec.request.name == spec.request.name
            })
            .map(|entry| &*entry.job)
    }

    fn settle_singleton(&mut self, id: JobId) {
        self.settle_terms(id, |core, term| {
            let entry = &core.table[id];
            let leader = entry.job.leader();
            let is_ahead =
                |other: &Job| other.leader() < leader || other.leader() > leader && other.state.is_active();
            (term.kind == DependencyKind::Singleton && !core.namesakes(&entry.spec).any(is_ahead))
                .then_some((true, None))
        });
    }

    /// None if there is no such job.
    fn facts(&self, term: &Dependency, past: Past) -> Option<Facts> {
        let family = self.table.families.get(&term.job);
        match (term.task, family) {
            (Some(task), _) => {
                let mut members = family
                    .into_iter()
                    .flat_map(|family| &family.members)
                    .map(|&member| &self.table[member].job);
                members
                    .find(|job| has_task(job, task))
                    .map(|job| Facts::of(job))
                    .or_else(|| past(term.job).iter().find(|job| has_task(job, task)).map(Facts::of))
            }
            (None, Some(family)) => Some(Facts {
                began: family.pending.is_empty().then_some(self.now),
                succeeded: family.is_finished().then_some(family.summary.worst.is_none()),
            }),
            (None, None) => match self.table.jobs.get(&term.job) {
                Some(entry) => Some(Facts::of(&entry.job)),
                None => Some(past(term.job)).filter(|jobs| !jobs.is_empty()).map(|jobs| Facts::of_all(&jobs)),
            },
        }
    }

    fn settle_terms(
        &mut self,
        id: JobId,
        judge: impl Fn(&Self, &Dependency) -> Option<(bool, Option<Timestamp>)>,
    ) {
        let Some(job) = self
            .table
            .jobs
            .get(&id)
            .map(|entry| entry.job.clone())
            .filter(|job| job.state == JobState::Pending)
        else {
            return;
        };
        let Some(all) = &job.dependencies else { return };
        let verdicts: Vec<_> =
            all.terms.iter().map(|term| if term.failed { None } else { judge(self, term) }).collect();
        if verdicts.iter().all(Option::is_none) {
            return;
        }
        let unmet =
            all.terms.iter().zip(&verdicts).filter(|(_, verdict)| !matches!(verdict, Some((true, _))));
        let left = Dependencies {
            any: all.any,
            terms: unmet
                .map(|(term, verdict)| Dependency { failed: term.failed || verdict.is_some(), ..*term })
                .collect(),
        };
        let is_met = left.terms.is_empty() || all.any && left.terms.len() < all.terms.len();
        let has_failed = !is_met && is_hopeless(&left) && !is_hopeless(all);
        for (term, _) in all.terms.iter().zip(&verdicts).filter(|(_, verdict)| is_met || verdict.is_some()) {
            let subject = Subject::of(term);
            if is_met || !left.terms.iter().any(|other| !other.failed && Subject::of(other) == subject) {
                self.unwatch_subject(id, subject);
            }
        }
        let is_small_step = left.terms.len() >= STORE_EVERY
            && left.terms.len() / STORE_EVERY == all.terms.len() / STORE_EVERY;
        let edited = if is_small_step && !is_met && !has_failed {
            self.table.edit_unsaved(id)
        } else {
            self.table.edit(id)
        };
        edited.not_before =
            verdicts.iter().flatten().filter_map(|(_, until)| *until).chain(job.not_before).max();
        edited.dependencies = (!is_met).then_some(left);
        if has_failed {
            self.announce(id, JobEvent::DependencyFailed);
            if self.table[id].spec.request.kill_on_invalid_dependency == Some(true) {
                self.end_pending(id, JobState::Cancelled, Reason::DependencyNeverSatisfied);
            }
        }
    }
}

pub fn is_hopeless(all: &Dependencies) -> bool {
    if all.any { all.terms.iter().all(|term| term.failed) } else { all.terms.iter().any(|term| term.failed) }
}
