//! The steps of the node's runs. Each is a helper process, which the keeper starts and holds the end of.

use super::Runs;
use super::run::Stage;
use crate::keeper::protocol::{Helper, Standing, ToKeeper};
use muster_confine::Limits;
use muster_model::TaskSetup;
use muster_model::{Exit, JobSpec, RunEnd, RunId, StepEnd, StepId, StepLaunch, StepOrder, StopCause};
use muster_runtime::Hook;
use muster_step::{Binding, Brief, GpuBinding, Order, Seat, TIMED_OUT, Variables, pack, unpack};
use muster_wire::FromNode;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How long a helper has, once it has killed its tasks, to pass their last output on.
const HELPER_GRACE_SECONDS: u32 = 5;

pub enum Step {
    /// The run's prolog is not done. A daemon that restarts forgets it, and the controller then ends it.
    Waiting(Pending),
    /// The same, while hooks set it up.
    SettingUp(Pending),
    Running,
    Ended(StepEnd),
}

pub struct Pending {
    launch: Arc<StepLaunch>,
    outfit: Result<Outfit, String>,
    options: BTreeMap<String, String>,
    /// What its hooks gave, if its run was suspended meanwhile.
    setup: Option<Result<TaskSetup, String>>,
}

/// What a step is given of the node.
#[derive(Default)]
pub struct Outfit {
    /// For each task.
    pub variables: Vec<Variables>,
    /// The same, or none if they are not bound.
    pub seats: Vec<Seat>,
    pub limits: Limits,
}

/// All that the daemon reads of what a user's client sends to the helper.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wishes {
    pub gpu_bindings: Vec<GpuBinding>,
    pub work: Bindings,
    pub options: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Bindings {
    pub bindings: Vec<Binding>,
}

impl Step {
    pub fn recover(standing: Standing) -> Self {
        match standing {
            Standing::Running => Self::Running,
            Standing::Ended(end) => Self::Ended(step_end(end)),
            Standing::Noted => Self::Ended(StepEnd::default()),
        }
    }

    pub fn end(&self) -> Option<StepEnd> {
        if let Self::Ended(end) = self { Some(*end) } else { None }
    }
}

impl Runs {
    /// `equip` is told the node's name, and whether the step's job is confined.
    pub fn on_step(
        &mut self,
        launch: Arc<StepLaunch>,
        equip: impl Fn(&str, &JobSpec, bool, &StepLaunch, &Wishes) -> Result<Outfit, String>,
    ) {
        let Some(id) =
            launch.world.get(launch.part).map(|step| step.id).filter(|id| !self.steps.contains_key(id))
        else {
            return;
        };
        let Some(run) = self.runs.get(&id.run) else { return self.end_step(id, StepEnd::default()) };
        let wishes: Wishes = unpack(&launch.payload).unwrap_or_default();
        let outfit = match self.site.unserved(wishes.options.keys()) {
            Some(cause) => Err(cause),
            None => equip(&self.site.node, &run.spec, run.provision.limits.is_some(), &launch, &wishes),
        };
        self.steps
            .insert(id, Step::Waiting(Pending { launch, outfit, options: wishes.options, setup: None }));
        self.settle(id.run);
    }

    pub fn on_step_order(&mut self, id: StepId, order: StepOrder) {
        match (self.steps.get(&id), order) {
            (Some(Step::Running), StepOrder::Stop) => self.stop_step(id, StopCause::Cancelled),
            (Some(Step::Running), StepOrder::Signal(signal)) => self.tell_step(id, &Order::Signal(signal)),
            (Some(Step::Running), StepOrder::Attach(ticket)) => self.tell_step(id, &Order::Attach(ticket)),
            (Some(Step::Waiting(_) | Step::SettingUp(_)) | None, StepOrder::Stop) => {
                self.end_step(id, StepEnd::default())
            }
            (Some(Step::Ended(_)), StepOrder::Forget) => {
                self.steps.remove(&id);
                self.outbox.forget(id.into());
            }
            _ => {}
        }
    }

    pub(super) fn on_step_ended(&mut self, id: StepId, end: RunEnd) {
        if let RunEnd::JobFault(cause) | RunEnd::NodeFault(cause) = &end {
            tracing::error!("step {}.{} did not start: {cause}", id.run.job, id.number);
        }
        self.end_step(id, step_end(end));
        self.settle(id.run);
    }

    /// Brings a run's steps into line with its stage, and finishes a run that was waiting for them.
    pub(super) fn settle(&mut self, id: RunId) {
        let Some(run) = self.runs.get(&id) else { return };
        let (may_start, is_over) = match run.stage {
            Stage::Ready | Stage::Started => (!run.is_suspended, false),
            Stage::Prolog { .. } | Stage::Suspended(..) => (false, false),
            Stage::Closing(_) | Stage::Epilog(_) | Stage::Printing(..) | Stage::Ended(..) => (false, true),
        };
        for step in self.steps_of(id, |step| {
            matches!(step, Step::Waiting(_)) || is_over && matches!(step, Step::SettingUp(_))
        }) {
            if may_start {
                self.set_step_up(step);
            } else if is_over {
                self.end_step(step, StepEnd::default());
            }
        }
        let is_held = |step: &Step| matches!(step, Step::SettingUp(Pending { setup: Some(_), .. }));
        for step in self.steps_of(id, |step| may_start && is_held(step)) {
            self.start_step(step);
        }
        if !is_over {
            return;
        }
        let running = self.running_steps(id);
        running.iter().for_each(|&step| self.stop_step(step, StopCause::Finished));
        if let Some(run) = self.runs.get_mut(&id) {
            self.outbox.close(&self.site, run, running.is_empty());
        }
    }

    pub(super) fn running_steps(&self, run: RunId) -> Vec<StepId> {
        self.steps_of(run, |step| matches!(step, Step::Running))
    }

    pub(super) fn steps_of(&self, run: RunId, wanted: impl Fn(&Step) -> bool) -> Vec<StepId> {
        let all = self.steps.range(StepId { run, number: 0 }..=StepId { run, number: u32::MAX });
        all.filter(|(_, step)| wanted(step)).map(|(&id, _)| id).collect()
    }

    /// The helper does it gently. The keeper makes sure, since the helper is the user's process.
    pub(super) fn stop_step(&mut self, id: StepId, cause: StopCause) {
        self.tell_step(id, &Order::Stop(cause));
        let kill_wait_seconds = self.site.kill_wait_seconds.saturating_add(HELPER_GRACE_SECONDS);
        self.outbox.keeper.push(ToKeeper::Stop { key: id.into(), notice: None, kill_wait_seconds });
    }

    pub(super) fn tell_step(&mut self, id: StepId, order: &Order) {
        self.outbox.keeper.extend(pack(order).ok().map(|bytes| ToKeeper::Tell { key: id.into(), bytes }));
    }

    fn set_step_up(&mut self, id: StepId) {
        let (Some(run), Some(Step::Waiting(mut step))) = (self.runs.get(&id.run), self.steps.remove(&id))
        else {
            return;
        };
        let options =
            (step.outfit.is_ok() && run.wants(Hook::SetUp)).then(|| std::mem::take(&mut step.options));
        self.steps.insert(id, Step::SettingUp(step));
        match options {
            Some(options) => {
                self.outbox.call_with(&self.site, run, Hook::SetUp, Some((Some(id.number), options)))
            }
            None => self.on_step_set_up(id, Ok(TaskSetup::default())),
        }
    }

    pub(super) fn on_step_set_up(&mut self, id: StepId, setup: Result<TaskSetup, String>) {
        // It may have been stopped meanwhile.
        if let Some(Step::SettingUp(step)) = self.steps.get_mut(&id) {
            step.setup = Some(setup);
        }
        if self.runs.get(&id.run).is_some_and(|run| !run.is_suspended) {
            self.start_step(id);
        }
    }

    fn start_step(&mut self, id: StepId) {
        let waiting = self.steps.get_mut(&id).filter(|step| matches!(step, Step::SettingUp(_)));
        let (Some(run), Some(Step::SettingUp(Pending { launch: step, outfit, setup: Some(setup), .. }))) =
            (self.runs.get(&id.run), waiting.map(|step| std::mem::replace(step, Step::Running)))
        else {
            return;
        };
        let site = &self.site;
        let (variables, seats, limits) = match outfit {
            Ok(Outfit { variables, seats, limits }) => (Ok(variables), seats, limits),
            Err(cause) => (Err(cause), Vec::new(), Limits::default()),
        };
        let task_variables = variables.and_then(|mut all| {
            let from_hooks = [&run.provision.from_prologs[..], &setup.as_ref()?.variables].concat();
            all.iter_mut().for_each(|variables| variables.extend_from_slice(&from_hooks));
            Ok(all)
        });
        let TaskSetup { mounts, prefix, printed, .. } = setup.unwrap_or_default();
        let brief = Brief {
            cluster: site.cluster.clone(),
            node: site.node.clone(),
            socket: site.socket.clone(),
            kill_wait_seconds: site.kill_wait_seconds,
            job: run.launch.clone(),
            spec: run.spec.clone(),
            step,
            task_variables,
            seats,
            prefix,
            printed,
        };
        match pack(&Order::Begin(Box::new(brief))) {
            Ok(brief) => {
                let helper =
                    Helper { enclosure: run.enclosure(limits), ..run.helper(site, id.into(), brief, mounts) };
                self.outbox.keeper.push(ToKeeper::StartHelper(helper));
            }
            Err(error) => self.on_step_ended(id, RunEnd::JobFault(error.to_string())),
        }
    }

    fn end_step(&mut self, id: StepId, end: StepEnd) {
        self.steps.entry(id).and_modify(|step| *step = Step::Ended(end));
        match self.outbox.controller.last_mut() {
            Some(FromNode::StepsEnded(ends)) => ends.push((id, end)),
            _ => self.outbox.controller.push(FromNode::StepsEnded(vec![(id, end)])),
        }
    }
}

fn step_end(end: RunEnd) -> StepEnd {
    match end {
        RunEnd::Exited { exit: TIMED_OUT, usage, .. } => {
            StepEnd { exit: Some(Exit::Signal(libc::SIGTERM as u8)), usage, timed_out: true }
        }
        RunEnd::Exited { exit, usage, .. } => StepEnd { exit: Some(exit), usage, timed_out: false },
        _ => StepEnd::default(),
    }
}
