//! The life of a run on this node, with no I/O: inputs come as calls, and outputs go to an [`Outbox`].
//!
//! Each [`Run`] is left with the keeper as a note whenever it changes, and that is all that a new
//! daemon needs. A hook that was under way is made again; a script is never started again.

mod outbox;
mod run;
mod steps;
#[cfg(test)]
mod tests;

pub use super::batch::Site;
pub use super::hooks::{Call, Fault, Hooks, Outcome, Prepared};
pub use run::Provision;
pub use steps::{Outfit, Wishes};

use super::batch;
use crate::keeper::protocol::{FRAMING, Kept, Key, Reach, Standing, ToKeeper};
use bytes::Bytes;
use muster_hardware::Sample;
use muster_model::{
    JobSpec, Launch, NodeShare, RunEnd, RunId, RunOrder, RunReport, SignalTarget, StepEnd, StepId, Timestamp,
};
use muster_runtime::{Hook, LastOfUser};
use muster_step::Order;
use muster_wire::NodeSetup;
use outbox::Outbox;
use run::{Run, Stage};
use std::collections::BTreeMap;
use std::sync::Arc;
use steps::Step;

/// What is known of a run's GPUs goes in its note after this many samples, in case the daemon dies.
const SAMPLES_IN_NOTE: u32 = 20;

pub struct Runs {
    site: Site,
    runs: BTreeMap<RunId, Run>,
    steps: BTreeMap<StepId, Step>,
    /// The users whose last jobs here have had epilogs.
    absent: BTreeMap<u32, LastOfUser>,
    outbox: Outbox,
}

impl Runs {
    pub fn recover(site: Site, kept: Vec<Kept>) -> Self {
        let mut this = Self {
            site,
            runs: BTreeMap::new(),
            steps: BTreeMap::new(),
            absent: BTreeMap::new(),
            outbox: Outbox::default(),
        };
        for Kept { key: Key { run: id, step }, note, standing } in kept {
            if let Some(number) = step {
                this.steps.insert(StepId { run: id, number }, Step::recover(standing));
                continue;
            }
            let mut run = match FRAMING.decode::<Run>(&note) {
                Ok(Some((run, _))) => run,
                _ => Run::bare(id, if standing == Standing::Noted { Stage::Ready } else { Stage::Started }),
            };
            match (&run.stage, standing) {
                (Stage::Closing(_) | Stage::Ended(..), _) => {}
                (Stage::Epilog(_), _) => this.outbox.call(&this.site, &run, Hook::Epilog),
                (_, Standing::Ended(end)) => this.outbox.finish(&mut run, end),
                (_, Standing::Running) => run.stage = Stage::Started,
                (Stage::Prolog { .. }, Standing::Noted) => this.outbox.call(&this.site, &run, Hook::Prolog),
                (_, Standing::Noted) => {}
            }
            this.runs.insert(id, run);
        }
        this.runs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| this.settle(id));
        this
    }

    pub fn take_outbox(&mut self) -> Outbox {
        let mut outbox = std::mem::take(&mut self.outbox);
        for call in outbox.hooks.iter_mut().filter(|call| call.hook == Hook::Epilog) {
            let is_live =
                |run: &&Run| !matches!(run.stage, Stage::Epilog(_) | Stage::Printing(..) | Stage::Ended(..));
            let uid = call.job.spec.owner.uid;
            let is_last = !self.runs.values().filter(is_live).any(|run| run.spec.owner.uid == uid);
            call.job.last_of_user = is_last.then(|| self.absent.entry(uid).or_default().clone());
        }
        outbox
    }

    pub fn node(&self) -> &str {
        &self.site.node
    }

    /// Those that runs began with, and need until they end.
    pub fn plugins_in_use(&self) -> impl Iterator<Item = muster_model::Digest> {
        self.runs.values().flat_map(|run| &run.provision.hooks).map(|hooks| hooks.setup.plugin.digest)
    }

    pub fn set_cpus(&mut self, cpus: u32) {
        self.site.cpus = cpus;
    }

    pub fn on_setup(&mut self, setup: &NodeSetup) {
        self.site.options.clone_from(&setup.options);
        self.site.cluster.clone_from(&setup.cluster);
        self.site.kill_wait_seconds = setup.kill_wait_seconds;
    }

    /// Every run, with its last report. An end that has to follow a drain, or the use of GPUs, is held back, and sent after it.
    pub fn on_register(&mut self) -> Vec<(RunId, Option<RunReport>)> {
        self.outbox.controller.clear();
        let mut listed = Vec::new();
        for (&id, run) in &self.runs {
            listed.push(match &run.stage {
                Stage::Ready => (id, Some(RunReport::Ready)),
                Stage::Ended(end, None) if run.gpu_use().is_empty() => {
                    (id, Some(RunReport::Ended(end.clone())))
                }
                Stage::Ended(end, fault) => {
                    self.outbox.report_end(run, end, fault);
                    (id, None)
                }
                _ => (id, None),
            });
        }
        listed
    }

    /// Every step, with its end if it has had one.
    pub fn steps(&self) -> Vec<(StepId, Option<StepEnd>)> {
        self.steps.iter().map(|(&id, step)| (id, step.end())).collect()
    }

    pub fn on_launch(
        &mut self,
        spec: &Arc<JobSpec>,
        script: Bytes,
        environment: Bytes,
        launches: Vec<Launch>,
        provide: impl Fn(&NodeShare) -> Result<Provision, RunEnd>,
    ) {
        self.absent.remove(&spec.owner.uid).into_iter().for_each(LastOfUser::supersede);
        let program = Arc::new(batch::program(spec, script, &environment));
        for launch in launches {
            let id = launch.job.run();
            if self.runs.contains_key(&id) {
                continue;
            }
            let mut shares = launch.job.allocation.iter().flat_map(|allocation| &allocation.nodes);
            let provision =
                provide(shares.find(|share| share.node == self.site.node).unwrap_or(&NodeShare::default()));
            let unserved = self.site.unserved(spec.request.options.iter().flat_map(BTreeMap::keys));
            let provision = unserved.map_or(provision, |cause| Err(RunEnd::PluginFault(cause)));
            let program = launch.batch.then(|| program.clone());
            let mut run = Run {
                launch,
                spec: spec.clone(),
                provision: Provision::default(),
                stage: Stage::Ready,
                is_known: false,
                is_suspended: false,
            };
            match provision.map(|provision| run.provision = provision) {
                Err(fault) => self.outbox.finish(&mut run, fault),
                Ok(()) if run.wants(Hook::Prolog) || run.launch.batch && run.wants(Hook::SetUp) => {
                    self.outbox.enter(&mut run, Stage::Prolog { program, stopped: false, suspended: false });
                    self.outbox.call(&self.site, &run, Hook::Prolog);
                }
                Ok(()) => self.outbox.begin(&self.site, &mut run, program, Prepared::default()),
            }
            self.runs.insert(id, run);
            self.settle(id);
        }
    }

    pub fn on_order(&mut self, id: RunId, order: RunOrder, now: Timestamp) {
        for step in self.running_steps(id) {
            match order {
                RunOrder::Stop(cause) => self.stop_step(step, cause),
                RunOrder::Signal { signal, target: SignalTarget::Steps | SignalTarget::All } => {
                    self.tell_step(step, &Order::Signal(signal));
                }
                RunOrder::Suspend => self.outbox.signal(step.into(), libc::SIGSTOP, Reach::Everything),
                RunOrder::Resume => self.outbox.signal(step.into(), libc::SIGCONT, Reach::Everything),
                RunOrder::Signal { .. } | RunOrder::Forget => {}
            }
        }
        self.order_run(id, order, now);
        self.settle(id);
    }

    fn order_run(&mut self, id: RunId, order: RunOrder, now: Timestamp) {
        let (site, outbox) = (&self.site, &mut self.outbox);
        let Some(run) = self.runs.get_mut(&id) else {
            if let RunOrder::Stop(_) = order {
                outbox.report(id, RunReport::Ended(RunEnd::Released));
            }
            return;
        };
        if matches!(order, RunOrder::Suspend | RunOrder::Resume) {
            run.is_suspended = order == RunOrder::Suspend;
        }
        match (&mut run.stage, order) {
            (Stage::Started, RunOrder::Stop(cause)) => outbox.stop(site, run, cause, now),
            (Stage::Started, RunOrder::Signal { signal, target }) => match target {
                SignalTarget::Steps => {}
                SignalTarget::Batch => outbox.signal(id.into(), signal, Reach::Script),
                SignalTarget::All => outbox.signal(id.into(), signal, Reach::Everything),
            },
            (Stage::Started, RunOrder::Suspend) => outbox.signal(id.into(), libc::SIGSTOP, Reach::Everything),
            (Stage::Started, RunOrder::Resume) => outbox.signal(id.into(), libc::SIGCONT, Reach::Everything),

            (Stage::Prolog { stopped, .. }, RunOrder::Stop(_)) => {
                *stopped = true;
                outbox.note(run);
            }
            (Stage::Prolog { suspended, .. }, order @ (RunOrder::Suspend | RunOrder::Resume)) => {
                *suspended = order == RunOrder::Suspend;
                outbox.note(run);
            }
            (Stage::Suspended(program, given), RunOrder::Resume) => {
                let (program, given) = (program.clone(), std::mem::take(given));
                outbox.begin(site, run, Some(program), given);
            }
            (Stage::Ready | Stage::Suspended(..), RunOrder::Stop(_)) => outbox.finish(run, RunEnd::Released),

            (Stage::Ended(..), RunOrder::Forget) => {
                self.runs.remove(&id);
                outbox.forget(id.into());
            }
            // Its end has been reported, or will be, and there is no process to act on.
            _ => {}
        }
    }

    pub fn on_gpu_samples(&mut self, samples: &[Sample]) {
        for run in self.runs.values_mut().filter(|run| run.is_under_way()) {
            let mut is_due = false;
            for (uuid, used) in &mut run.provision.gpus {
                let Some(sample) = samples.iter().find(|sample| sample.uuid == *uuid) else { continue };
                used.add(sample.busy_percent, sample.used_mib, sample.memory_mib);
                is_due |= used.samples.is_multiple_of(SAMPLES_IN_NOTE);
            }
            if is_due {
                self.outbox.note(run);
            }
        }
    }

    /// Has the keeper move a process into a user's newest run. None if they have none, and false if that is not confined.
    pub fn adopt(&mut self, uid: u32, pid: i32) -> Option<bool> {
        let own = self.runs.values().filter(|run| run.spec.owner.uid == uid && run.is_under_way());
        let run = own.max_by_key(|run| run.launch.job.start)?;
        self.outbox.keeper.extend(run.provision.limits.clone().map(|limits| ToKeeper::Adopt {
            run: run.id(),
            limits,
            pid,
        }));
        Some(run.provision.limits.is_some())
    }

    pub fn ask_to_confine(&mut self) {
        self.outbox.keeper.push(ToKeeper::Confine);
    }

    pub fn on_sample(&mut self, token: u64, key: Key) {
        self.outbox.keeper.push(ToKeeper::Sample { token, key });
    }

    /// The keeper says that no process of the run is left.
    pub fn on_ended(&mut self, Key { run: id, step }: Key, end: RunEnd) {
        if let Some(number) = step {
            return self.on_step_ended(StepId { run: id, number }, end);
        }
        if let Some(run) = self.runs.get_mut(&id).filter(|run| matches!(run.stage, Stage::Started)) {
            self.outbox.finish(run, end);
        }
        self.settle(id);
    }

    pub fn on_hooks(&mut self, outcome: Outcome) {
        let id = match outcome {
            Outcome::SetUp(step, setup) => return self.on_step_set_up(step, setup),
            Outcome::Prolog(id, _) | Outcome::Epilog(id, ..) => id,
        };
        let (site, outbox) = (&self.site, &mut self.outbox);
        let Some(run) = self.runs.get_mut(&id) else { return };
        match (&run.stage, outcome) {
            (Stage::Prolog { .. }, Outcome::Prolog(_, Err(fault))) => outbox.finish(run, fault),
            (Stage::Prolog { stopped: true, .. }, _) => outbox.finish(run, RunEnd::Released),
            (Stage::Prolog { program, suspended, .. }, Outcome::Prolog(_, Ok(given))) => {
                match program.clone() {
                    Some(program) if *suspended => outbox.enter(run, Stage::Suspended(program, given)),
                    program => outbox.begin(site, run, program, given),
                }
            }
            (Stage::Epilog(end), Outcome::Epilog(_, fault, printed))
                if run.launch.batch && !printed.is_empty() =>
            {
                run.stage = Stage::Printing(end.clone(), fault);
                outbox.append(site, run, printed);
            }
            (Stage::Epilog(end), Outcome::Epilog(_, fault, _)) => outbox.conclude(run, end.clone(), fault),
            _ => {}
        }
        self.settle(id);
    }

    pub fn on_appended(&mut self, id: RunId) {
        if let Some(run) = self.runs.get_mut(&id)
            && let Stage::Printing(end, fault) = &run.stage
        {
            self.outbox.conclude(run, end.clone(), fault.clone());
        }
    }
}
