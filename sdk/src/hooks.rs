//! Act before and after jobs on their nodes, and on their events at the controller.

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::hooks::exports::muster::plugin::{around_job, job_events, subscribe};

pub use crate::bindings::host::programs;
pub use crate::bindings::host::runs::Run;
pub use crate::job::Job;
pub use around_job::Fault;
pub use job_events::{Event, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Prolog,
    Epilog,
    JobEvents,
    /// The events of just those jobs that ask for mail.
    MailEvents,
}

/// Calls for different jobs may go to different instances, so fields carry nothing between them.
pub trait Hooks {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    /// Asked once, after `configure`. Only these are called.
    fn hooks(&self) -> Vec<Hook>;

    /// Gives variables to add to the job's environment.
    fn prolog(&mut self, _job: &Job, _run: &Run) -> Result<Vec<(String, String)>, Fault> {
        Ok(Vec::new())
    }

    fn epilog(&mut self, _job: &Job, _run: &Run) -> Result<(), Fault> {
        Ok(())
    }

    /// An error goes to the controller's log.
    fn event(&mut self, _event: Event, _job: &Job, _run: &Run) -> Result<(), String> {
        Ok(())
    }
}

/// Runs a granted program, and makes any status but 0 an error with the end of what it printed.
pub fn run_checked(
    path: &str,
    arguments: &[String],
    environment: &[(String, String)],
    input: &[u8],
) -> Result<(), String> {
    let outcome = programs::run(path, arguments, environment, input)?;
    if outcome.status == 0 {
        return Ok(());
    }
    let output = String::from_utf8_lossy(&outcome.output);
    let last_line = output.trim_end().lines().next_back().map(|line| format!(": {line}"));
    Err(format!("{path} exited with {}{}", outcome.status, last_line.unwrap_or_default()))
}

impl<E: Exported<dyn Hooks>> subscribe::Guest for E {
    fn hooks() -> Vec<String> {
        let name = |hook| match hook {
            Hook::Prolog => "prolog",
            Hook::Epilog => "epilog",
            Hook::JobEvents => "job-events",
            Hook::MailEvents => "mail-events",
        };
        E::with(|plugin| plugin.hooks()).into_iter().map(name).map(String::from).collect()
    }
}

impl<E: Exported<dyn Hooks>> around_job::Guest for E {
    fn prolog(job: &Job, run: &Run) -> Result<Vec<(String, String)>, Fault> {
        E::with(|plugin| plugin.prolog(job, run))
    }

    fn epilog(job: &Job, run: &Run) -> Result<(), Fault> {
        E::with(|plugin| plugin.epilog(job, run))
    }
}

impl<E: Exported<dyn Hooks>> job_events::Guest for E {
    fn notify(event: Event, job: &Job, run: &Run) -> Result<(), String> {
        E::with(|plugin| plugin.event(event, job, run))
    }
}

#[macro_export]
macro_rules! export_hooks {
    ($plugin:expr) => {
        $crate::export_world!(hooks, Hooks, $plugin);
    };
}
