//! A run's chain of hooks, and a plugin's health checks. These calls may take minutes.

use super::plugin_host::PluginHost;
use super::session::Event;
use muster_model::{PluginSetup, RunEnd, RunId, StepId, TaskSetup};
use muster_runtime::{Compiled, Hook, HookFailure, HookJob, HookLaunch, HooksPlugin, PluginError};
use muster_wire::FromNode;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;

const DEFAULT_CHECK_SECONDS: u64 = 60;

/// One version of a hooks plugin. A run keeps those it began with, so its epilog matches its prolog.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hooks {
    pub setup: Arc<PluginSetup>,
    pub wanted: Vec<Hook>,
    /// None if the run began under an earlier daemon.
    #[serde(skip)]
    pub running: Option<Arc<HooksPlugin>>,
}

/// Why a plugin finds the node unfit for jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub by: String,
    pub reason: String,
}

pub struct Call {
    /// `SetUp` alone is for a step. That of a script follows its `Prolog`.
    pub hook: Hook,
    pub chain: Vec<Hooks>,
    pub job: HookJob,
    pub launch: Option<HookLaunch>,
}

/// What a run's prologs gave, and what is to be done for its script.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Prepared {
    pub variables: Vec<(String, String)>,
    pub script: TaskSetup,
}

pub enum Outcome {
    Prolog(RunId, Result<Prepared, RunEnd>),
    SetUp(StepId, Result<TaskSetup, String>),
    /// With what it printed.
    Epilog(RunId, Option<Fault>, String),
}

impl Hooks {
    pub fn start(build: &Compiled, setup: &PluginSetup) -> Result<Self, PluginError> {
        let plugin = HooksPlugin::start(build, setup)?;
        Ok(Self {
            setup: Arc::new(setup.clone()),
            wanted: plugin.hooks().to_vec(),
            running: Some(Arc::new(plugin)),
        })
    }

    pub fn wants(&self, hook: Hook) -> bool {
        self.wanted.contains(&hook)
    }

    /// Tells the controller of every verdict, so that one lost with a connection does not matter.
    pub async fn keep_checking(self, node: String, events: mpsc::Sender<Event>) -> Option<()> {
        let pause = Duration::from_secs(self.setup.config.check_seconds.unwrap_or(DEFAULT_CHECK_SECONDS));
        loop {
            let (plugin, node) = (self.running.clone()?, node.clone());
            if let Ok(sickness) = tokio::task::spawn_blocking(move || plugin.check(&node)).await.ok()? {
                let by = self.setup.plugin.name.clone();
                events.send(Event::Tell(FromNode::Checked { by, sickness })).await.ok()?;
            }
            tokio::time::sleep(pause).await;
        }
    }

    fn plugin(&self, host: &PluginHost) -> Result<Arc<HooksPlugin>, HookFailure> {
        if let Some(running) = &self.running {
            return Ok(running.clone());
        }
        let gone = |cause| HookFailure::Node(format!("the version that began this job is gone: {cause}"));
        let plugin = HooksPlugin::start(&host.compiled(self.setup.plugin.digest).map_err(gone)?, &self.setup);
        plugin.map(Arc::new).map_err(|error| HookFailure::Node(error.to_string()))
    }

    fn end(&self, failure: HookFailure) -> RunEnd {
        let cause = format!("{}: {failure}", self.setup.plugin.name);
        match failure {
            HookFailure::Job(_) => RunEnd::JobFault(cause),
            HookFailure::Node(_) => RunEnd::NodeFault(cause),
            HookFailure::Plugin(_) => RunEnd::PluginFault(cause),
        }
    }
}

impl Fault {
    pub fn drain(self, run: Option<RunId>) -> FromNode {
        FromNode::Drain { reason: self.reason, by: self.by, run }
    }
}

/// In words, for the user of a step that cannot start.
pub fn cause(end: RunEnd) -> String {
    match end {
        RunEnd::JobFault(cause) | RunEnd::PluginFault(cause) | RunEnd::NodeFault(cause) => cause,
        other => format!("{other:?}"),
    }
}

impl Call {
    pub fn make(mut self, host: &PluginHost) -> Outcome {
        let run = self.job.job.run();
        match (self.hook, self.launch.as_ref().and_then(|launch| launch.step)) {
            (Hook::SetUp, Some(number)) => {
                Outcome::SetUp(StepId { run, number }, self.set_ups(host).map_err(cause))
            }
            (Hook::Epilog, _) => Outcome::Epilog(run, self.epilogs(host), self.job.printed),
            _ => Outcome::Prolog(run, self.prologs(host)),
        }
    }

    /// Stops at the first that fails.
    fn prologs(&mut self, host: &PluginHost) -> Result<Prepared, RunEnd> {
        let mut variables = Vec::new();
        for hooks in self.chain.iter().filter(|hooks| hooks.wants(Hook::Prolog)) {
            let given = hooks.plugin(host).and_then(|plugin| plugin.prolog(&mut self.job));
            variables.extend(given.map_err(|failure| hooks.end(failure))?);
        }
        Ok(Prepared { variables, script: self.set_ups(host)? })
    }

    fn set_ups(&mut self, host: &PluginHost) -> Result<TaskSetup, RunEnd> {
        let Some(mut launch) = self.launch.take() else { return Ok(TaskSetup::default()) };
        for hooks in self.chain.iter().filter(|hooks| hooks.wants(Hook::SetUp)) {
            let set_up = hooks.plugin(host).and_then(|plugin| plugin.set_up(&mut self.job, launch));
            launch = set_up.map_err(|failure| hooks.end(failure))?;
        }
        Ok(TaskSetup { printed: std::mem::take(&mut self.job.printed), ..launch.setup })
    }

    /// Runs them all, since each may have something to clean up. They go in the reverse order, as they undo.
    fn epilogs(&mut self, host: &PluginHost) -> Option<Fault> {
        let mut fault = None;
        for hooks in self.chain.iter().rev().filter(|hooks| hooks.wants(Hook::Epilog)) {
            let name = &hooks.setup.plugin.name;
            let Err(failure) = hooks.plugin(host).and_then(|plugin| plugin.epilog(&mut self.job)) else {
                continue;
            };
            tracing::error!("the epilog of {name} failed for job {}: {failure}", self.job.job.id);
            if let HookFailure::Node(reason) = failure {
                fault.get_or_insert(Fault { by: name.clone(), reason });
            }
        }
        fault
    }
}
