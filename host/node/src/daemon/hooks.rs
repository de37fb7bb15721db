//! A run's chain of prologs or of epilogs. These calls may take minutes.

use muster_model::{PluginSetup, RunEnd, RunId};
use muster_runtime::{Compiled, Hook, HookFailure, HookJob, HooksPlugin, PluginError, Runtime};
use muster_wire::FromNode;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One version of a hooks plugin. A run keeps those it began with, so its epilog matches its prolog.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hooks {
    pub setup: Arc<PluginSetup>,
    pub prolog: bool,
    pub epilog: bool,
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
    pub hook: Hook,
    pub chain: Vec<Hooks>,
    pub job: HookJob,
}

pub enum Outcome {
    /// With variables for the job.
    Prolog(RunId, Result<Vec<(String, String)>, RunEnd>),
    Epilog(RunId, Option<Fault>),
}

impl Hooks {
    /// None if the plugin has nothing to do around jobs.
    pub fn start(build: &Compiled, setup: &PluginSetup) -> Result<Option<Self>, PluginError> {
        let plugin = HooksPlugin::start(build, setup)?;
        let (prolog, epilog) = (plugin.wants(Hook::Prolog), plugin.wants(Hook::Epilog));
        let hooks = Self { setup: Arc::new(setup.clone()), prolog, epilog, running: Some(Arc::new(plugin)) };
        Ok((prolog || epilog).then_some(hooks))
    }

    fn plugin(&self, runtime: &Runtime) -> Result<Arc<HooksPlugin>, HookFailure> {
        if let Some(running) = &self.running {
            return Ok(running.clone());
        }
        let build = runtime.find(self.setup.plugin.digest);
        let build =
            build.ok_or_else(|| HookFailure::Node("the version that began this job is gone".into()))?;
        let plugin = HooksPlugin::start(&build, &self.setup);
        plugin.map(Arc::new).map_err(|error| HookFailure::Node(error.to_string()))
    }
}

impl Fault {
    pub fn drain(self, run: Option<RunId>) -> FromNode {
        FromNode::Drain { reason: self.reason, by: self.by, run }
    }
}

impl Call {
    pub fn make(self, runtime: &Runtime) -> Outcome {
        match self.hook {
            Hook::Prolog => Outcome::Prolog(self.job.job.run(), self.prologs(runtime)),
            _ => Outcome::Epilog(self.job.job.run(), self.epilogs(runtime)),
        }
    }

    /// Stops at the first that fails.
    fn prologs(&self, runtime: &Runtime) -> Result<Vec<(String, String)>, RunEnd> {
        let mut variables = Vec::new();
        for hooks in self.chain.iter().filter(|hooks| hooks.prolog) {
            let name = &hooks.setup.plugin.name;
            let given = hooks.plugin(runtime).and_then(|plugin| plugin.prolog(&self.job));
            variables.extend(given.map_err(|failure| match failure {
                HookFailure::Job(cause) => RunEnd::JobFault(format!("{name}: {cause}")),
                HookFailure::Node(cause) => RunEnd::NodeFault(format!("{name}: {cause}")),
                HookFailure::Plugin(cause) => RunEnd::PluginFault(format!("{name}: {cause}")),
            })?);
        }
        Ok(variables)
    }

    /// Runs them all, since each may have something to clean up.
    fn epilogs(&self, runtime: &Runtime) -> Option<Fault> {
        let mut fault = None;
        for hooks in self.chain.iter().filter(|hooks| hooks.epilog) {
            let name = &hooks.setup.plugin.name;
            let Err(failure) = hooks.plugin(runtime).and_then(|plugin| plugin.epilog(&self.job)) else {
                continue;
            };
            let (HookFailure::Job(cause) | HookFailure::Node(cause) | HookFailure::Plugin(cause)) = &failure;
            tracing::error!("the epilog of {name} failed for job {}: {cause}", self.job.job.id);
            if let HookFailure::Node(reason) = failure {
                fault.get_or_insert(Fault { by: name.clone(), reason });
            }
        }
        fault
    }
}
