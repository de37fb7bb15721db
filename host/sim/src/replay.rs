//! Puts a trace through a simulation.

use crate::trace::{self, Tallies, Trace};
use crate::{Event, Machine, Policy, Result, Simulation};
use muster_model::{JobId, JobState, Timestamp};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What became of one job. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub user: usize,
    pub cpus: u32,
    pub submit: u64,
    /// Of its last attempt.
    pub start: u64,
    pub end: u64,
    pub ran: u64,
}

impl Outcome {
    /// With the time that it was suspended, and the attempts that were lost.
    pub fn wait(&self) -> u64 {
        (self.end - self.submit).saturating_sub(self.ran)
    }

    pub fn bounded_slowdown(&self) -> f64 {
        const SHORTEST_RUN: u64 = 10;
        ((self.wait() + self.ran) as f64 / self.ran.max(SHORTEST_RUN) as f64).max(1.0)
    }
}

pub struct Replay {
    pub policy: Policy,
    pub cpus: u64,
    /// For each job of the trace. None if it was refused, or never started.
    pub outcomes: Vec<Option<Outcome>>,
    pub left_out: Tallies,
    /// Attempts that preemption ended.
    pub preempted: u64,
    pub faults: Vec<String>,
}

impl Replay {
    pub fn ran(&self) -> impl Iterator<Item = &Outcome> + Clone {
        self.outcomes.iter().flatten()
    }

    /// `done` counts the jobs that have ended.
    pub fn run(trace: &Trace, machine: &Machine, policy: &Policy, done: &AtomicUsize) -> Result<Self> {
        let mut arrivals = trace.jobs.iter().enumerate().peekable();
        let first = trace.jobs.first().map_or(0, |job| job.submit);
        let mut simulation = Simulation::new(machine, policy, Timestamp::from_seconds(first))?;
        let (mut outcomes, mut left_out, mut preempted) =
            (vec![None; trace.jobs.len()], Tallies::default(), 0);
        let mut unfinished = FxHashMap::<JobId, usize>::default();
        loop {
            let arrival = arrivals.peek().map(|(_, job)| Timestamp::from_seconds(job.submit));
            let Some(now) = arrival.into_iter().chain(simulation.next_event()).min() else { break };
            simulation.advance(now);
            while let Some((at, job)) = arrivals.next_if(|(_, job)| job.submit <= now.seconds()) {
                match simulation.submit(
                    trace.users[job.user].clone(),
                    vec![trace::request(job, machine)],
                    job.seconds,
                ) {
                    Ok(id) => drop(unfinished.insert(id, at)),
                    Err(refusal) => {
                        left_out.add("that the machine refuses", || refusal.detail.replace('\n', " "))
                    }
                }
            }
            simulation.plan()?;
            for event in simulation.take_events() {
                let Event::Ended(job) = event else { continue };
                preempted += u64::from(job.eviction().is_some());
                let Some(at) =
                    (job.state != JobState::Requeued).then(|| unfinished.remove(&job.id)).flatten()
                else {
                    continue;
                };
                outcomes[at] = job.start.zip(job.end).map(|(start, end)| Outcome {
                    user: trace.jobs[at].user,
                    cpus: job.size.cpus,
                    submit: trace.jobs[at].submit,
                    start: start.seconds(),
                    end: end.seconds(),
                    ran: job.elapsed_ms(end).div_ceil(1000),
                });
                done.fetch_add(1, Ordering::Relaxed);
            }
        }
        let mut stuck: Vec<_> = unfinished.into_keys().collect();
        stuck.sort_unstable();
        for id in stuck {
            let why =
                || simulation.core.why(&id.into()).map(|(why, _)| why.causes.join("; ")).unwrap_or_default();
            left_out.add("that never started", why);
        }
        Ok(Self {
            policy: policy.clone(),
            cpus: machine.cpus(),
            outcomes,
            left_out,
            preempted,
            faults: simulation.faults,
        })
    }
}
