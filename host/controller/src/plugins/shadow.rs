//! Candidates that see the live inputs and decide nothing. Each has a thread that nothing waits for.

use super::Faults;
use crate::driver::Handle;
use crate::now;
use muster_model::plan::{Change, Plan, Site};
use muster_model::*;
use muster_runtime::{AdmissionPlugin, Planner, PluginError, Review};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

/// How many submissions, or passes, a shadow may fall behind.
const MAX_BACKLOG: usize = 1024;

/// The shadow ends when the last of these is dropped.
pub type Findings = Arc<Mutex<Comparison>>;

/// Where a candidate stands in the admission chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stage {
    /// How many of the live plugins come before it.
    pub at: usize,
    /// The live plugin there is another version of it.
    pub replaces: bool,
}

impl Stage {
    pub fn of(candidate: &Candidate, roster: &Roster) -> Result<Self, Refusal> {
        let position = |all: &[Loaded]| {
            let mut chain = all.iter().filter(|loaded| loaded.plugin.kind == PluginKind::Admission);
            chain.position(|loaded| loaded.plugin.name == candidate.loaded.plugin.name)
        };
        let (live, proposed) = (position(&roster.with([])?), position(&roster.with([candidate])?));
        Ok(Self { at: live.or(proposed).unwrap_or(0), replaces: live.is_some() })
    }
}

/// A job as it reached a candidate's stage, and what the live chain made of it there.
pub struct Sample {
    pub input: Review,
    pub live: Result<Review, Refusal>,
    pub site: Arc<Site>,
    pub job: Option<JobId>,
}

impl Sample {
    pub fn compare(self, at: Timestamp, candidate: &AdmissionPlugin, findings: &Mutex<Comparison>) {
        let failed = |error: PluginError| Err(RefusalCode::Policy.because(error.to_string()));
        let outcome = candidate.review(self.input.clone(), &self.site).unwrap_or_else(failed);
        let (live, candidate) = (describe(&self.input, &self.live), describe(&self.input, &outcome));
        let mut findings = findings.lock();
        findings.compared += 1;
        if live != candidate {
            findings.refused += u64::from(outcome.is_err());
            findings.disagree(Difference {
                at,
                job: self.job,
                user: Some(self.input.owner.name),
                live,
                candidate,
            });
        }
    }
}

fn describe(input: &Review, outcome: &Result<Review, Refusal>) -> String {
    let Review { request, warnings, .. } = match outcome {
        Ok(review) => review,
        Err(refusal) => return format!("refuses: {refusal}"),
    };
    let changed = request.differences(&input.request);
    let values =
        (!changed.is_empty()).then(|| serde_json::to_value(request.minus(&input.request)).ok()).flatten();
    let change = |field: &&str| match values.as_ref().and_then(|values| values.get(field)) {
        Some(value) => format!("sets {field}={value}"),
        None => format!("unsets {field}"),
    };
    let warnings = warnings.iter().skip(input.warnings.len()).map(|warning| format!("warns: {warning}"));
    let deeds: Vec<_> = changed.iter().map(change).chain(warnings).collect();
    if deeds.is_empty() { "accepts".into() } else { deeds.join("; ") }
}

pub struct AdmissionShadow {
    pub stage: Stage,
    samples: mpsc::SyncSender<Sample>,
    missed: Arc<AtomicU64>,
}

impl AdmissionShadow {
    pub fn start(candidate: AdmissionPlugin, stage: Stage, findings: Findings) -> io::Result<Self> {
        let (samples, backlog) = mpsc::sync_channel::<Sample>(MAX_BACKLOG);
        let this = Self { stage, samples, missed: Arc::default() };
        let missed = this.missed.clone();
        std::thread::Builder::new().name("shadow".into()).spawn(move || {
            for sample in backlog {
                sample.compare(now(), &candidate, &findings);
                findings.lock().missed = missed.load(Relaxed);
            }
        })?;
        Ok(this)
    }

    pub fn show(&self, sample: Sample) {
        if self.samples.try_send(sample).is_err() {
            self.missed.fetch_add(1, Relaxed);
        }
    }
}

/// The nodes on which each job is started.
type Starts = BTreeMap<JobId, BTreeSet<u32>>;

/// One live pass.
#[derive(Clone)]
pub struct Turn {
    changes: Vec<Change>,
    now: Timestamp,
    starts: Starts,
}

impl Turn {
    pub fn new(changes: Vec<Change>, now: Timestamp, plan: &Plan) -> Self {
        Self { changes, now, starts: starts(plan) }
    }
}

fn starts(plan: &Plan) -> Starts {
    let mut starts = Starts::new();
    for start in &plan.starts {
        starts
            .entry(start.job)
            .or_default()
            .extend(start.parts.iter().flat_map(|part| &part.shares).map(|share| share.node));
    }
    starts
}

/// A second planner. What it plans is never carried out, so each pass starts from the live state.
pub struct PlanningShadow {
    pub planner: Planner,
    pub turns: mpsc::Receiver<Turn>,
    pub core: Handle,
    pub faults: Faults,
}

impl PlanningShadow {
    pub fn start(self, findings: &Findings) -> io::Result<()> {
        let findings = Arc::downgrade(findings);
        std::thread::Builder::new().name("shadow".into()).spawn(move || self.follow(&findings)).map(drop)
    }

    fn follow(mut self, findings: &std::sync::Weak<Mutex<Comparison>>) -> Option<()> {
        // The queued jobs that it has disagreed on, and would again at each pass.
        let mut known = HashSet::new();
        loop {
            let mut turns: Vec<Turn> = self.turns.recv().into_iter().chain(self.turns.try_iter()).collect();
            let findings = findings.upgrade()?;
            if turns.len() > MAX_BACKLOG {
                findings.lock().missed += turns.len() as u64 - 1;
                let changes = turns.iter_mut().flat_map(|turn| std::mem::take(&mut turn.changes)).collect();
                turns = vec![Turn { changes, ..turns.pop()? }];
            }
            turns.first()?;
            turns.into_iter().try_for_each(|turn| self.compare(turn, &mut known, &findings))?;
        }
    }

    fn compare(
        &mut self,
        Turn { changes, now, starts: live }: Turn,
        known: &mut HashSet<JobId>,
        findings: &Findings,
    ) -> Option<()> {
        for change in &changes {
            if let Change::Unqueued(job) = change {
                known.remove(job);
            }
        }
        let pass = self.planner.pass(changes, now);
        let name = format!("{} (shadow)", findings.lock().candidate.name);
        pass.faults
            .into_iter()
            .for_each(|(_, fault)| self.faults.record(&name, format!("in the shadow, {fault}")));
        if let Some(fault) = pass.gave_way {
            let (live, candidate) = ("goes on".into(), format!("stops, and would give way: {fault}"));
            findings.lock().disagree(Difference { at: now, job: None, user: None, live, candidate });
            return None;
        }
        let (own, held): (_, BTreeMap<_, _>) = (starts(&pass.plan), pass.plan.held.into_iter().collect());
        let jobs: BTreeSet<_> =
            live.keys().chain(own.keys()).chain(held.keys()).filter(|job| !known.contains(job)).collect();
        findings.lock().compared += jobs.len() as u64;
        let differing =
            jobs.into_iter().filter(|job| live.get(job) != own.get(job) || held.contains_key(job));
        let differing: Vec<_> =
            differing.map(|job| (*job, live.get(job).cloned(), own.get(job).cloned())).collect();
        if differing.is_empty() {
            return Some(());
        }
        known.extend(differing.iter().map(|(job, ..)| *job));
        let differences = self.core.ask_blocking(move |driver| {
            let words = |nodes: Option<BTreeSet<u32>>| {
                nodes.map_or("lets it wait".into(), |nodes| {
                    format!("starts it on {}", driver.core.host_list(nodes.into_iter()))
                })
            };
            let difference = |(job, live, own)| {
                let candidate =
                    held.get(&job).map_or_else(|| words(own), |cause| format!("holds it: {cause}"));
                Difference {
                    at: now,
                    job: Some(job),
                    user: driver.core.owner_name(job),
                    live: words(live),
                    candidate,
                }
            };
            differing.into_iter().map(difference).collect::<Vec<_>>()
        });
        differences.ok()?.into_iter().for_each(|difference| findings.lock().disagree(difference));
        Some(())
    }
}
