//! Calls into a hooks plugin.

use crate::bindings::guest::{around_job, health, job_events, subscribe, task_set_up};
use crate::engine::Compiled;
use crate::error::{PluginError, one_line};
use crate::imports::{JobHandle, LastOfUser};
use crate::instance::{Resident, State, exports, lend};
use crate::powers::Powers;
use muster_model::{Exit, Job, JobEvent, JobSpec, JobState, PluginKind, PluginSetup, Power, TaskSetup};
use std::collections::BTreeMap;
use std::sync::Arc;
use wasmtime::Store;
use wasmtime::component::Resource;

const MAX_VARIABLES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Hook {
    Prolog,
    Epilog,
    SetUp,
    Health,
    JobEvents,
    /// The events of just those jobs that ask for mail.
    MailEvents,
}

/// What a hook may know of a run, and what it has to say.
#[derive(Clone, Debug, Default)]
pub struct HookJob {
    pub cluster: String,
    /// Empty on the controller.
    pub node: String,
    pub job: Job,
    pub spec: Arc<JobSpec>,
    /// What the gres plugins set for the job.
    pub environment: Vec<(String, String)>,
    pub exit: Option<Exit>,
    pub node_cpus: u32,
    pub last_of_user: Option<LastOfUser>,
    /// Whole lines, for the job's output.
    pub printed: String,
    pub admin_comment: Option<String>,
}

/// A batch script or a step, on its way through the hooks that set it up.
#[derive(Clone, Debug, Default)]
pub struct HookLaunch {
    pub step: Option<u32>,
    pub options: BTreeMap<String, String>,
    pub node_folder: std::path::PathBuf,
    pub setup: TaskSetup,
}

/// Whose fault it is that a hook failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HookFailure {
    #[error("{0}")]
    Job(String),
    #[error("{0}")]
    Node(String),
    /// The plugin trapped or passed a limit.
    #[error("{0}")]
    Plugin(String),
}

impl From<PluginError> for HookFailure {
    fn from(error: PluginError) -> Self {
        Self::Plugin(error.to_string())
    }
}

/// Many threads may call it at once.
pub struct HooksPlugin {
    resident: Resident<Exports>,
    hooks: Vec<Hook>,
    powers: Powers,
}

struct Exports {
    subscribe: subscribe::Guest,
    around_job: Option<around_job::Guest>,
    set_up: Option<task_set_up::Guest>,
    health: Option<health::Guest>,
    job_events: Option<job_events::Guest>,
}

impl Exports {
    fn hook(&self, name: &str) -> Option<Hook> {
        match name {
            "prolog" => self.around_job.as_ref().map(|_| Hook::Prolog),
            "epilog" => self.around_job.as_ref().map(|_| Hook::Epilog),
            "set-up" => self.set_up.as_ref().map(|_| Hook::SetUp),
            "health" => self.health.as_ref().map(|_| Hook::Health),
            "job-events" => self.job_events.as_ref().map(|_| Hook::JobEvents),
            "mail-events" => self.job_events.as_ref().map(|_| Hook::MailEvents),
            _ => None,
        }
    }
}

fn exported<G>(interface: &Option<G>) -> wasmtime::Result<&G> {
    interface.as_ref().ok_or_else(|| wasmtime::format_err!("it does not export that hook"))
}

impl HooksPlugin {
    pub fn start(compiled: &Compiled, setup: &PluginSetup) -> Result<Self, PluginError> {
        let resident = Resident::start(compiled, setup, PluginKind::Hooks, |instance| {
            Ok(Exports {
                subscribe: exports!(instance, subscribe)?,
                around_job: exports!(instance, around_job).ok(),
                set_up: exports!(instance, task_set_up).ok(),
                health: exports!(instance, health).ok(),
                job_events: exports!(instance, job_events).ok(),
            })
        })?;
        let hooks = resident.with(|instance, exports| {
            let hook = |name: &String| {
                let cause =
                    || format!("it subscribes to {:?}, which is not a hook that it exports", one_line(name));
                exports.hook(name).ok_or_else(|| PluginError::Contract(cause()))
            };
            instance.call(|store| exports.subscribe.call_hooks(store))?.iter().map(hook).collect()
        })?;
        Ok(Self { resident, hooks, powers: Powers::new(compiled, &setup.config.grants) })
    }

    pub fn name(&self) -> &str {
        self.resident.name()
    }

    pub fn hooks(&self) -> &[Hook] {
        &self.hooks
    }

    pub fn wants(&self, hook: Hook) -> bool {
        self.hooks.contains(&hook)
    }

    /// Gives variables to add to the job's environment.
    pub fn prolog(&self, run: &mut HookJob) -> Result<Vec<(String, String)>, HookFailure> {
        let answer = self.call(run, |exports, store, job, run| {
            let answer = exported(&exports.around_job)?.call_prolog(store, job, run)?;
            let mut variables = answer.iter().flatten().enumerate();
            let are_sound =
                variables.all(|(count, (name, value))| count < MAX_VARIABLES && is_variable(name, value));
            wasmtime::ensure!(are_sound, "it gave variables that no environment can hold");
            Ok(answer)
        })?;
        answer.map_err(|fault| self.blame(fault))
    }

    pub fn epilog(&self, run: &mut HookJob) -> Result<(), HookFailure> {
        let answer = self.call(run, |exports, store, job, run| {
            exported(&exports.around_job)?.call_epilog(store, job, run)
        })?;
        answer.map_err(|fault| self.blame(fault))
    }

    pub fn set_up(&self, run: &mut HookJob, launch: HookLaunch) -> Result<HookLaunch, HookFailure> {
        let (answer, launch) = self.call(run, |exports, store, job, run| {
            lend(store, launch, |store, launch| {
                exported(&exports.set_up)?.call_set_up(store, job, run, launch)
            })
        })?;
        answer.map(|()| launch).map_err(|cause| HookFailure::Job(one_line(&cause)))
    }

    /// Gives what is wrong with the node, if anything. An error is no verdict.
    pub fn check(&self, node: &str) -> Result<Option<String>, PluginError> {
        let answer = self.resident.with(|instance, exports| {
            instance.call(|store| exported(&exports.health)?.call_check(store, node))
        })?;
        let verdict = answer.and_then(|condition| match condition {
            health::Condition::Well => Ok(None),
            health::Condition::Sick(reason) => self.may_drain(&reason).map(Some),
        });
        verdict.map_err(|cause| self.resident.complain(&cause))
    }

    pub fn notify(&self, event: JobEvent, run: &mut HookJob) -> Result<(), PluginError> {
        let answer = self.call(run, |exports, store, job, run| {
            exported(&exports.job_events)?.call_notify(store, wit_event(event), job, run)
        })?;
        answer.map_err(|cause| self.resident.complain(&format!("on job {}: {cause}", run.job.id)))
    }

    fn blame(&self, fault: around_job::Fault) -> HookFailure {
        let (around_job::Fault::Job(reason) | around_job::Fault::Node(reason)) = &fault;
        self.resident.complain(reason);
        match fault {
            around_job::Fault::Job(reason) => HookFailure::Job(one_line(&reason)),
            around_job::Fault::Node(reason) => {
                self.may_drain(&reason).map_or_else(HookFailure::Plugin, HookFailure::Node)
            }
        }
    }

    fn may_drain(&self, reason: &str) -> Result<String, String> {
        let reason = one_line(reason);
        match self.powers.require(Power::Drain, "") {
            Ok(()) => Ok(reason),
            Err(denial) => Err(format!("{reason}; the node stays in service, since {denial}")),
        }
    }

    fn call<T>(
        &self,
        run: &mut HookJob,
        call: impl FnOnce(
            &Exports,
            &mut Store<State>,
            Resource<JobHandle>,
            Resource<HookJob>,
        ) -> wasmtime::Result<T>,
    ) -> Result<T, PluginError> {
        let (answer, after) = self.resident.with(|instance, exports| {
            let with_run = |store: &mut Store<State>, job| {
                lend(store, run.clone(), |store, run| call(exports, store, job, run))
            };
            instance.call(|store| Ok(lend(store, JobHandle::Fixed(run.spec.clone()), with_run)?.0))
        })?;
        *run = after;
        Ok(answer)
    }
}

pub(crate) fn is_variable(name: &str, value: &str) -> bool {
    // The kernel's MAX_ARG_STRLEN.
    const MAX_BYTES: usize = 128 << 10;
    !name.is_empty()
        && !name.contains(['=', '\0'])
        && !value.contains('\0')
        && name.len() + value.len() + 2 <= MAX_BYTES
}

fn wit_event(event: JobEvent) -> job_events::Event {
    use job_events::{Event, Outcome};
    let outcome = |state| match state {
        JobState::Completed => Outcome::Completed,
        JobState::Cancelled => Outcome::Cancelled,
        JobState::Timeout => Outcome::Timeout,
        JobState::NodeFail => Outcome::NodeFail,
        JobState::OutOfMemory => Outcome::OutOfMemory,
        JobState::Deadline => Outcome::Deadline,
        JobState::Preempted => Outcome::Preempted,
        _ => Outcome::Failed,
    };
    match event {
        JobEvent::Started => Event::Started,
        JobEvent::Ended(state) => Event::Ended(outcome(state)),
        JobEvent::Requeued => Event::Requeued,
        JobEvent::DependencyFailed => Event::DependencyFailed,
        JobEvent::TimeUsed(percent) => Event::TimeUsed(percent),
        JobEvent::ArrayStarted => Event::ArrayStarted,
        JobEvent::ArrayEnded(state) => Event::ArrayEnded(outcome(state)),
    }
}
