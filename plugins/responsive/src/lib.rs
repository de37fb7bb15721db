//! Puts first the jobs that a wait would hurt most and that cost others least: short, small ones.
//!
//! A run time is predicted from the user's last runs. Waiting raises a job's score, and once it is
//! overdue it goes ahead of all that are not. The constants were fitted on a year of one centre's
//! log, resampled; `docs/scheduling.md` has the method.

use muster_sdk::priority::{Cluster, Group, Job, PastRun, Priority, Usage};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::num::NonZeroU32;

/// A run counts as at least this long, or a crash would outweigh all else.
const SHORTEST_RUN: f64 = 10.0;
const LONGEST_LIMIT: u32 = 365 * 86_400;
/// A job counts as having waited this long when it arrives.
const HEAD_START: u64 = 3000;
/// The wait from which the score climbs steeply, as a part of the patience.
const IMPATIENT: f64 = 3.0 / 7.0;
/// How much sooner a job as wide as the cluster is overdue, since the cluster must still drain for it.
const WIDE_DISCOUNT: f64 = 0.5;

/// How much a past run counts with the same time limit, and with the same CPUs; and how much the limit itself does.
const SAME_LIMIT: f64 = 30.0;
const SAME_SIZE: f64 = 7.0;
const LIMIT_ITSELF: f64 = 0.4;
/// The power of its age in hours by which a past run fades.
const FADING: f64 = 0.2;

/// The powers of the harmonic and geometric means of the run times, of the time limit, and of the size.
const HARMONIC: f64 = 0.25;
const GEOMETRIC: f64 = 0.5;
const LIMIT: f64 = 1.0;
const SIZE: f64 = 0.2;

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    patience_hours: NonZeroU32,
}

impl Default for Options {
    fn default() -> Self {
        Self { patience_hours: const { NonZeroU32::new(7 * 24).unwrap() } }
    }
}

#[derive(Default)]
struct Responsive {
    options: Options,
    cpus: u64,
    /// By group.
    members: BTreeMap<u32, u32>,
    /// By member.
    history: BTreeMap<u32, Vec<PastRun>>,
}

impl Responsive {
    fn patience(&self) -> f64 {
        f64::from(self.options.patience_hours.get()) * 3600.0
    }

    /// The wait after which the job is overdue.
    fn bound(&self, job: &Job) -> u64 {
        let width = (f64::from(job.cpus) / self.cpus.max(1) as f64).min(1.0);
        (self.patience() * (1.0 - WIDE_DISCOUNT * width)) as u64
    }

    /// The logarithm of how long the job looks. The harmonic mean shows a user whose jobs often fail at once.
    fn length(&self, job: &Job) -> f64 {
        let limit = f64::from(job.time_limit.min(LONGEST_LIMIT));
        let likeness = |run: &PastRun| {
            let hours = job.eligible.saturating_sub(run.end) as f64 / 3600.0;
            (1.0 + hours).powf(-FADING)
                * if run.time_limit == job.time_limit { SAME_LIMIT } else { 1.0 }
                * if run.cpus == job.cpus { SAME_SIZE } else { 1.0 }
        };
        let runs =
            self.members.get(&job.group).and_then(|member| self.history.get(member)).into_iter().flatten();
        let (mut weights, mut inverses, mut logarithms) = (0.0, 0.0, 0.0);
        for (weight, ran) in
            runs.map(|run| (likeness(run), f64::from(run.ran))).chain([(LIMIT_ITSELF, limit)])
        {
            let seconds = ran.min(limit).max(SHORTEST_RUN);
            weights += weight;
            inverses += weight / seconds;
            logarithms += weight * seconds.ln();
        }
        HARMONIC * (weights / inverses).ln() + GEOMETRIC * logarithms / weights + LIMIT * limit.max(1.0).ln()
    }
}

impl Priority for Responsive {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|options| self.options = options)
    }

    fn add_group(&mut self, group: Group) {
        self.members.insert(group.id, group.member);
    }

    fn set_cluster(&mut self, cluster: Cluster) {
        self.cpus = cluster.cpus;
    }

    fn set_usage(&mut self, usage: Usage) {
        self.history.insert(usage.member, usage.recent);
    }

    fn key(&mut self, job: &Job) -> i64 {
        let bound = self.bound(job);
        if job.waited >= bound {
            // Above every score, and the longest overdue first.
            return i64::from(u32::MAX) - (job.eligible + bound) as i64;
        }
        let impatience = (job.waited as f64 / (self.patience() * IMPATIENT)).powi(2);
        let score = ((job.waited + HEAD_START) as f64).ln() + impatience
            - self.length(job)
            - SIZE * f64::from(job.billing.max(1)).ln()
            - f64::from(job.nice) / 100.0;
        ((score.min(100.0) + 100.0) * 1e6) as i64
    }

    /// Each key lasts a quarter of the wait so far, so a job gets some twenty at most.
    fn key_expires(&mut self, job: &Job) -> Option<u64> {
        let bound = self.bound(job);
        (job.waited < bound).then(|| job.eligible + bound.min(job.waited + (job.waited + HEAD_START) / 4))
    }
}

muster_sdk::export_priority!(Responsive::default(), Manifest::new().settings(&Options::default()));
