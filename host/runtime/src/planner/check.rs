//! Checks a plan against what the scheduler was told, so that any misfit is its own fault.

use super::mirror::Mirror;
use super::topology::fit_shares;
use crate::bindings::guest::schedule;
use muster_fit::Claim;
use muster_model::JobId;
use muster_model::plan::{Part, Preemption, Start};
use rustc_hash::FxHashMap;

/// The mirror is left as it was.
pub fn check(
    starts: Vec<schedule::Start>,
    preemptions: Vec<schedule::Preemption>,
    mirror: &mut Mirror,
    now: u64,
) -> Result<(Vec<Start>, Vec<Preemption>), String> {
    let mut checker = Checker { mirror, now, started: FxHashMap::default(), claims: Vec::new() };
    let starts: Result<_, _> = starts.into_iter().map(|start| checker.start(start)).collect();
    // A preemption was planned before the starts that follow it, which keep clear of its booking.
    checker.undo();
    Ok((
        starts?,
        preemptions.into_iter().map(|preemption| checker.preemption(preemption)).collect::<Result<_, _>>()?,
    ))
}

struct Checker<'a> {
    mirror: &'a mut Mirror,
    now: u64,
    started: FxHashMap<u32, u32>,
    claims: Vec<Claim>,
}

impl Checker<'_> {
    fn undo(&mut self) {
        self.claims.drain(..).for_each(|claim| self.mirror.ledger.release(&claim));
    }

    fn start(&mut self, schedule::Start { job, choice, parts }: schedule::Start) -> Result<Start, String> {
        let Mirror { ledger, queue, classes, .. } = &mut *self.mirror;
        let count = self.started.entry(job).or_default();
        *count += 1;
        let queued = queue.get(job).filter(|queued| *count <= queued.count);
        let class = queued
            .and_then(|queued| classes.get(&queued.class))
            .ok_or_else(|| format!("it started job {job}, which is not queued"))?;
        let shapes = class.choices.get(choice as usize).filter(|shapes| shapes.len() == parts.len());
        let shapes =
            shapes.ok_or_else(|| format!("it started job {job} in a shape that the job does not have"))?;
        let mut checked = Vec::new();
        for (shape, shares) in shapes.iter().zip(parts) {
            let mut shares = fit_shares(&shares);
            shares.sort_by_key(|share| share.node);
            ledger
                .check(shape, &shares)
                .and_then(|()| ledger.check_calendar(shape, &shares, self.now))
                .map_err(|misfit| format!("its placement of job {job} is impossible: {misfit}"))?;
            let claim = ledger.claim(shape, &shares);
            ledger.take(&claim);
            self.claims.push(claim);
            checked.push(Part { shares, gres: Vec::new() });
        }
        Ok(Start { job: JobId(job), class: class.clone(), choice: choice as usize, parts: checked })
    }

    fn preemption(
        &mut self,
        schedule::Preemption { start, victims }: schedule::Preemption,
    ) -> Result<Preemption, String> {
        let mut victims: Vec<JobId> = victims.into_iter().map(JobId).collect();
        victims.sort_unstable();
        victims.dedup();
        let (job, mut freed) = (start.job, Vec::new());
        let forbidden = |victim| format!("it preempted job {victim} for job {job}, which may not do that");
        for victim in &victims {
            let running = self.mirror.running.get(victim).ok_or_else(|| forbidden(victim))?;
            let prey = running.prey.ok_or_else(|| forbidden(victim))?;
            freed.push((prey, prey.frees(&running.claim)));
        }
        freed.iter().for_each(|(_, claim)| self.mirror.ledger.release(claim));
        let start = self.start(start);
        self.undo();
        freed.iter().for_each(|(_, claim)| self.mirror.ledger.take(claim));
        let start = start?;
        let shapes = &start.class.choices[start.choice];
        match victims
            .iter()
            .zip(&freed)
            .find(|(_, (prey, _))| !shapes.iter().any(|shape| prey.yields_to(shape)))
        {
            Some((victim, _)) => Err(forbidden(victim)),
            None => Ok(Preemption { start, victims }),
        }
    }
}
