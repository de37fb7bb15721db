//! Calls into a hooks plugin.

use crate::bindings::guest::{around_job, job_events, subscribe};
use crate::engine::Compiled;
use crate::error::{PluginError, one_line};
use crate::imports::JobHandle;
use crate::instance::{Resident, State, exports, lend};
use muster_model::{Exit, Job, JobEvent, JobSpec, JobState, PluginKind, PluginSetup};
use std::sync::Arc;
use wasmtime::Store;
use wasmtime::component::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Prolog,
    Epilog,
    JobEvents,
    /// The events of just those jobs that ask for mail.
    MailEvents,
}

/// What a hook may know of a run.
#[derive(Clone, Debug)]
pub struct HookJob {
    pub cluster: String,
    /// Empty on the controller.
    pub node: String,
    pub job: Job,
    pub spec: Arc<JobSpec>,
    /// What the gres plugins set for the job.
    pub environment: Vec<(String, String)>,
    pub exit: Option<Exit>,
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

impl From<around_job::Fault> for HookFailure {
    fn from(fault: around_job::Fault) -> Self {
        match fault {
            around_job::Fault::Job(reason) => Self::Job(one_line(&reason)),
            around_job::Fault::Node(reason) => Self::Node(one_line(&reason)),
        }
    }
}

/// Many threads may call it at once.
pub struct HooksPlugin {
    resident: Resident<Exports>,
    hooks: Vec<Hook>,
}

struct Exports {
    subscribe: subscribe::Guest,
    around_job: Option<around_job::Guest>,
    job_events: Option<job_events::Guest>,
}

impl HooksPlugin {
    pub fn start(compiled: &Compiled, setup: &PluginSetup) -> Result<Self, PluginError> {
        let resident = Resident::start(compiled, setup, PluginKind::Hooks, |instance| {
            let (around_job, job_events) =
                (exports!(instance, around_job).ok(), exports!(instance, job_events).ok());
            Ok(Exports { subscribe: exports!(instance, subscribe)?, around_job, job_events })
        })?;
        let hooks = resident.with(|instance, exports| {
            let hook = |name: String| match (name.as_str(), &exports.around_job, &exports.job_events) {
                ("prolog", Some(_), _) => Ok(Hook::Prolog),
                ("epilog", Some(_), _) => Ok(Hook::Epilog),
                ("job-events", _, Some(_)) => Ok(Hook::JobEvents),
                ("mail-events", _, Some(_)) => Ok(Hook::MailEvents),
                _ => Err(PluginError::Contract(format!(
                    "it subscribes to {:?}, which is not a hook that it exports",
                    one_line(&name)
                ))),
            };
            instance.call(|store| exports.subscribe.call_hooks(store))?.into_iter().map(hook).collect()
        })?;
        Ok(Self { resident, hooks })
    }

    pub fn name(&self) -> &str {
        self.resident.name()
    }

    pub fn wants(&self, hook: Hook) -> bool {
        self.hooks.contains(&hook)
    }

    /// Gives variables to add to the job's environment.
    pub fn prolog(&self, job: &HookJob) -> Result<Vec<(String, String)>, HookFailure> {
        let variables = self.call(job, |exports, store, job, run| match &exports.around_job {
            Some(around_job) => around_job.call_prolog(store, job, run),
            None => Ok(Ok(Vec::new())),
        })??;
        if !variables.iter().all(|(name, value)| is_variable(name, value)) {
            return Err(HookFailure::Plugin(format!(
                "plugin {} gave a variable that no environment can hold",
                self.name()
            )));
        }
        Ok(variables)
    }

    pub fn epilog(&self, job: &HookJob) -> Result<(), HookFailure> {
        Ok(self.call(job, |exports, store, job, run| match &exports.around_job {
            Some(around_job) => around_job.call_epilog(store, job, run),
            None => Ok(Ok(())),
        })??)
    }

    pub fn notify(&self, event: JobEvent, job: &HookJob) -> Result<(), PluginError> {
        let answer = self.call(job, |exports, store, job, run| match &exports.job_events {
            Some(job_events) => job_events.call_notify(store, wit_event(event), job, run),
            None => Ok(Ok(())),
        })?;
        answer.map_err(|cause| PluginError::Failed { name: self.name().into(), cause: one_line(&cause) })
    }

    fn call<T>(
        &self,
        run: &HookJob,
        call: impl FnOnce(
            &Exports,
            &mut Store<State>,
            Resource<JobHandle>,
            Resource<HookJob>,
        ) -> wasmtime::Result<T>,
    ) -> Result<T, PluginError> {
        self.resident.with(|instance, exports| {
            let with_run = |store: &mut Store<State>, job| {
                Ok(lend(store, run.clone(), |store, run| call(exports, store, job, run))?.0)
            };
            instance.call(|store| Ok(lend(store, JobHandle::Fixed(run.spec.clone()), with_run)?.0))
        })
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
