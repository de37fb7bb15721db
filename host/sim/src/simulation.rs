//! Joins the core and the planner as the controller does, and stands in for the nodes.

use crate::{Machine, Policy, Result, SimError};
use muster_core::{Admitted, Answer, Core, Effect};
use muster_model::record::{Stored, Write};
use muster_model::*;
use muster_runtime::{Pass, Planner};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A policy that makes more passes than this at one moment, with nothing started, will never stop.
const MAX_FRUITLESS_PASSES: u32 = 10_000;
const SIGTERM: u8 = 15;

#[derive(Debug)]
pub enum Event {
    Started(Box<Job>),
    Suspended(JobId),
    Resumed(JobId),
    /// An attempt has ended, and holds nothing any more.
    Ended(Arc<Job>),
}

struct Script {
    run: RunId,
    node: u32,
    end: Timestamp,
    suspended_at: Option<Timestamp>,
}

pub struct Simulation {
    pub core: Core,
    now: Timestamp,
    planner: Planner,
    /// How long each unfinished submission's script runs, in seconds.
    lengths: FxHashMap<JobId, u32>,
    scripts: FxHashMap<JobId, Script>,
    ends: BTreeSet<(Timestamp, JobId)>,
    events: Vec<Event>,
    /// The faults of plugins that were contained.
    pub faults: Vec<String>,
}

impl Simulation {
    pub fn new(machine: &Machine, policy: &Policy, now: Timestamp) -> Result<Self> {
        let stored = Stored { accounts: machine.accounts.clone(), ..Stored::default() };
        let mut config = machine.config.clone();
        (config.settings.keep_finished_seconds, config.settings.max_jobs) = (0, u32::MAX);
        let mut core = Core::load(config, stored, 0, now).finish();
        for (index, hardware) in (0..).zip(&machine.hardware) {
            core.register(
                index,
                String::new(),
                Registration { hardware: hardware.clone(), keeper: 1, ..Registration::default() },
            );
        }
        let (planner, lengths, scripts, ends, events, faults) = Default::default();
        let mut simulation = Self { core, now, planner, lengths, scripts, ends, events, faults };
        let first = simulation.planner.start(policy.lineup()?, now);
        simulation.heed(first)?;
        Ok(simulation)
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Its script, or that of each of its tasks, runs for `seconds` unless it is stopped.
    pub fn submit(
        &mut self,
        owner: User,
        parts: Vec<JobRequest>,
        seconds: u32,
    ) -> std::result::Result<JobId, Refusal> {
        let parts = parts.into_iter().map(|request| (request, Origin::default())).collect();
        let job = Admitted {
            owner,
            parts,
            script: Default::default(),
            environment: Default::default(),
            test_only: false,
        };
        match self.core.submit(job, &|_| Vec::new())? {
            Answer::Queued(id) => {
                self.lengths.insert(id, seconds);
                Ok(id)
            }
            Answer::Trial(trial) => Ok(trial.id),
        }
    }

    /// When a script next ends, or the core has something to do.
    pub fn next_event(&self) -> Option<Timestamp> {
        self.ends.first().map(|&(at, _)| at).into_iter().chain(self.core.next_timer()).min()
    }

    /// Moves the clock, no further than the next event, and ends the scripts that are due.
    pub fn advance(&mut self, to: Timestamp) {
        self.now = to;
        self.core.advance(to);
        self.deliver();
        while let Some(&(_, job)) = self.ends.first().filter(|(at, _)| *at <= to) {
            self.end_script(job, Exit::Code(0));
            self.deliver();
        }
    }

    /// Makes passes until nothing more happens at this moment.
    pub fn plan(&mut self) -> Result {
        let mut fruitless = 0;
        self.deliver();
        while let Some(request) = self.core.take_pass_request() {
            let pass = self.planner.pass(request.changes, request.now);
            let plan = self.heed(pass)?;
            fruitless = if plan.starts.is_empty() { fruitless + 1 } else { 0 };
            if fruitless > MAX_FRUITLESS_PASSES {
                return Err(SimError::Fault("the policy goes round in circles, and starts nothing".into()));
            }
            self.core.apply_plan(plan, Default::default());
            self.deliver();
        }
        Ok(())
    }

    /// In the order in which they happened.
    pub fn take_events(&mut self) -> std::vec::Drain<'_, Event> {
        self.events.drain(..)
    }

    fn heed(&mut self, Pass { plan, faults, gave_way }: Pass) -> Result<plan::Plan> {
        self.faults.extend(faults.into_iter().map(|(_, fault)| fault));
        gave_way.map_or(Ok(plan), |fault| Err(SimError::Fault(format!("{fault}, whatever the job"))))
    }

    fn deliver(&mut self) {
        loop {
            for write in self.core.take_writes() {
                if let Write::History { job, .. } = write {
                    if job.state != JobState::Requeued && job.array.is_none() {
                        self.lengths.remove(&job.id);
                    }
                    self.events.push(Event::Ended(job));
                }
            }
            let effects = self.core.take_effects();
            if effects.is_empty() {
                return;
            }
            for effect in effects {
                match effect {
                    Effect::Launch { node, launch, .. } => self.launch(node, *launch),
                    Effect::Order { node, run, order } => self.obey(node, run, order),
                    _ => {}
                }
            }
        }
    }

    fn launch(&mut self, node: u32, Launch { job, batch, other_parts }: Launch) {
        if !batch {
            return self.core.report(node, vec![(job.run(), RunReport::Ready)]);
        }
        let end = self.now.plus_seconds(self.lengths.get(&job.leader()).copied().unwrap_or(0).into());
        self.ends.insert((end, job.id));
        self.scripts.insert(job.id, Script { run: job.run(), node, end, suspended_at: None });
        let parts = [job].into_iter().chain(other_parts.into_iter().map(|(part, _)| part));
        self.events.extend(parts.map(|part| Event::Started(Box::new(part))));
    }

    /// A script takes no notice of signals, and so uses all its grace.
    fn obey(&mut self, node: u32, run: RunId, order: RunOrder) {
        let script = self.scripts.get_mut(&run.job).filter(|script| (script.node, script.run) == (node, run));
        match (order, script) {
            (RunOrder::Stop(_), Some(_)) => self.end_script(run.job, Exit::Signal(SIGTERM)),
            (RunOrder::Stop(_), None) => {
                self.core.report(node, vec![(run, RunReport::Ended(RunEnd::Released))])
            }
            (RunOrder::Suspend, Some(script)) => {
                self.ends.remove(&(script.end, run.job));
                script.suspended_at = Some(self.now);
                self.events.push(Event::Suspended(run.job));
            }
            (RunOrder::Resume, Some(script)) => {
                script.end.0 += script.suspended_at.take().map_or(0, |since| self.now.0 - since.0);
                self.ends.insert((script.end, run.job));
                self.events.push(Event::Resumed(run.job));
            }
            _ => {}
        }
    }

    fn end_script(&mut self, job: JobId, exit: Exit) {
        let Some(Script { run, node, end, .. }) = self.scripts.remove(&job) else { return };
        self.ends.remove(&(end, job));
        let ended = RunEnd::Exited { exit, usage: Usage::default(), at: self.now };
        self.core.report(node, vec![(run, RunReport::Ended(ended))]);
    }
}
