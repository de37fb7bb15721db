//! What-if questions, put to fresh instances of the live plugins.

use super::mirror::Mirror;
use super::projection::Projection;
use super::ranker::Ranker;
use super::team::CHANGES_A_CALL;
use super::{Lineup, triage};
use crate::PluginError;
use crate::instance::Instance;
use muster_fit::Class;
use muster_model::plan::{Change, Queued, Start, Variant};
use muster_model::{Factors, JobId, PluginKind, Remedy, TimeLimit, Timestamp};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long one question is worked on. The jobs that it does not reach get no answer.
const PATIENCE: Duration = Duration::from_secs(1);
/// An id that the core gives to no class.
const VARIANT: u32 = u32::MAX - 1;

/// A copy of the cluster.
pub struct Forecaster {
    pub(super) lineup: Lineup,
    pub(super) mirror: Mirror,
}

pub struct Explained {
    pub factors: Factors,
    /// By member: its level, and a user's factor.
    pub standings: FxHashMap<u32, (f64, Option<f64>)>,
}

fn as_variant(queued: Queued, class: Arc<Class>) -> Vec<Change> {
    vec![Change::Class { id: VARIANT, class }, Change::Queued(Queued { class: VARIANT, ..queued })]
}

impl Forecaster {
    /// When and where a job of this class would start, if running jobs use all their time.
    pub fn forecast(mut self, class: Arc<Class>, not_before: Timestamp) -> Option<(Timestamp, Start)> {
        triage::trial_job(class, not_before).iter().for_each(|change| self.mirror.apply(change));
        let ended = self.mirror.running.values().filter(|running| running.end <= not_before.seconds());
        ended.map(|running| running.job).collect::<Vec<_>>().into_iter().for_each(|job| self.mirror.end(job));
        let mut projection = Projection::new(self.lineup, self.mirror, not_before)?;
        loop {
            if let Some(start) = projection.starts().next() {
                return Some((projection.now, start.clone()));
            }
            projection.step()?;
        }
    }

    /// When each queued job, or an array's first task, would start.
    pub fn starts(&self, now: Timestamp) -> FxHashMap<JobId, Timestamp> {
        let mut starts = FxHashMap::default();
        let Some(mut projection) = self.project(now) else { return starts };
        let began = Instant::now();
        loop {
            projection.starts().for_each(|start| _ = starts.entry(start.job).or_insert(projection.now));
            if starts.len() == self.mirror.queue.len()
                || began.elapsed() > PATIENCE
                || projection.step().is_none()
            {
                return starts;
            }
        }
    }

    /// The changes to a queued job that would start it before `expected`, soonest first.
    pub fn remedies(
        &self,
        job: JobId,
        variants: Vec<Variant>,
        expected: Option<Timestamp>,
        now: Timestamp,
    ) -> Vec<Remedy> {
        let shorter = self.longest_that_starts(job, now);
        let shorter = shorter.map(|limit| Remedy {
            change: format!("a time limit of {limit} or less (--time={limit})"),
            start: Some(now),
        });
        let began = Instant::now();
        let tried = variants.into_iter().take_while(|_| began.elapsed() < PATIENCE).filter_map(|variant| {
            let mut projection = self.project(now)?;
            projection.amend(as_variant(variant.queued, variant.class))?;
            let began = Instant::now();
            while expected.is_none_or(|expected| projection.now.plus_seconds(60) <= expected)
                && began.elapsed() < PATIENCE / 4
            {
                if projection.starts().any(|start| start.job == job) {
                    return Some(Remedy { change: variant.change, start: Some(projection.now) });
                }
                projection.step()?;
            }
            None
        });
        let mut remedies: Vec<Remedy> = shorter.into_iter().chain(tried).collect();
        remedies.sort_by_key(|remedy| remedy.start);
        remedies
    }

    /// What the priority plugin makes of these jobs, and of every member.
    pub fn explain(&self, jobs: &[Queued], now: Timestamp) -> Result<Explained, PluginError> {
        let (compiled, setup) = &self.lineup.priority;
        let mut ranker = Ranker::new(Instance::start(compiled, setup, PluginKind::Priority)?)?;
        let groups = self.mirror.groups.values().cloned().map(Change::Group);
        let changes: Vec<_> =
            self.mirror.shares().chain(groups).chain(jobs.iter().copied().map(Change::Queued)).collect();
        changes.chunks(CHANGES_A_CALL).try_for_each(|changes| ranker.update(changes, now).map(drop))?;
        let given = std::mem::take(&mut ranker.given);
        let ranks: FxHashMap<u32, i64> = given.ranks.into_iter().collect();
        let mut factors = Vec::new();
        for jobs in jobs.chunks(CHANGES_A_CALL) {
            factors.extend(ranker.explain(jobs, now)?.factors);
        }
        let jobs = jobs.iter().zip(given.keys).zip(factors).map(|((queued, (job, key)), factors)| {
            let sum = key.saturating_add(ranks.get(&queued.group).copied().unwrap_or(0));
            (job, given.scale.unwrap_or_default().show(sum), factors)
        });
        let report = ranker.explain(&[], now)?;
        let weights = report.weights.into_iter().map(|weight| (weight.name, weight.weight)).collect();
        Ok(Explained {
            factors: Factors { weights, jobs: jobs.collect() },
            standings: report.standings.iter().map(|of| (of.member, (of.level, of.factor))).collect(),
        })
    }

    fn project(&self, now: Timestamp) -> Option<Projection> {
        Projection::new(self.lineup.clone(), self.mirror.clone(), now)
    }

    /// The longest time limit, in whole minutes, with which the job would start at once.
    fn longest_that_starts(&self, job: JobId, now: Timestamp) -> Option<TimeLimit> {
        let queued = *self.mirror.queue.get(job.0)?;
        let (class, mut projection) = (self.mirror.classes.get(&queued.class)?, self.project(now)?);
        let mut starts_with = |minutes: u32| {
            let (mut class, time_limit) = (Class::clone(class), minutes * 60);
            class
                .choices
                .iter_mut()
                .flatten()
                .for_each(|shape| shape.time_limit = shape.time_limit.min(time_limit));
            projection.amend(as_variant(Queued { time_limit, ..queued }, Arc::new(class))).is_some()
                && projection.starts().any(|start| start.job == job)
        };
        let (mut low, mut high) = (1, queued.time_limit / 60);
        if high <= low || !starts_with(low) || starts_with(high) {
            return None;
        }
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if starts_with(middle) { low = middle } else { high = middle }
        }
        // Less a minute, which passes while the user reads this.
        Some(TimeLimit((low - 1).max(1) * 60))
    }
}
