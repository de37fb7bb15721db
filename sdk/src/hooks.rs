//! Act before and after jobs on their nodes, and on their events at the controller.

use crate::Settings;
use crate::bindings::hooks::exports::muster::plugin as wit;

pub use crate::host::launches::Launch;
pub use crate::host::runs::{Run, Usage};
pub use crate::job::Job;
pub use wit::around_job::Fault;
pub use wit::health::Condition;
pub use wit::job_events::{Event, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Prolog,
    Epilog,
    SetUp,
    Health,
    JobEvents,
    /// The events of just those jobs that ask for mail.
    MailEvents,
}

/// Calls for different jobs may go to different instances, so use [`crate::store`] to carry anything between them.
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

    /// For the batch script, and for each step on each node. An error fails that.
    fn set_up(&mut self, _job: &Job, _run: &Run, _launch: &Launch) -> Result<(), String> {
        Ok(())
    }

    /// An error is no verdict, and only goes to the log.
    fn check(&mut self, _node: &str) -> Result<Condition, String> {
        Ok(Condition::Well)
    }

    /// On the controller. An error goes to the log.
    fn event(&mut self, _event: Event, _job: &Job, _run: &Run) -> Result<(), String> {
        Ok(())
    }
}

#[cfg(target_arch = "wasm32")]
mod glue {
    use super::*;
    use crate::bindings::Exported;

    impl<E: Exported<dyn Hooks>> wit::subscribe::Guest for E {
        fn hooks() -> Vec<String> {
            let name = |hook| match hook {
                Hook::Prolog => "prolog",
                Hook::Epilog => "epilog",
                Hook::SetUp => "set-up",
                Hook::Health => "health",
                Hook::JobEvents => "job-events",
                Hook::MailEvents => "mail-events",
            };
            E::with(|plugin| plugin.hooks()).into_iter().map(name).map(String::from).collect()
        }
    }

    impl<E: Exported<dyn Hooks>> wit::around_job::Guest for E {
        fn prolog(job: &Job, run: &Run) -> Result<Vec<(String, String)>, Fault> {
            E::with(|plugin| plugin.prolog(job, run))
        }

        fn epilog(job: &Job, run: &Run) -> Result<(), Fault> {
            E::with(|plugin| plugin.epilog(job, run))
        }
    }

    impl<E: Exported<dyn Hooks>> wit::task_set_up::Guest for E {
        fn set_up(job: &Job, run: &Run, launch: &Launch) -> Result<(), String> {
            E::with(|plugin| plugin.set_up(job, run, launch))
        }
    }

    impl<E: Exported<dyn Hooks>> wit::health::Guest for E {
        fn check(node: String) -> Result<Condition, String> {
            E::with(|plugin| plugin.check(&node))
        }
    }

    impl<E: Exported<dyn Hooks>> wit::job_events::Guest for E {
        fn notify(event: Event, job: &Job, run: &Run) -> Result<(), String> {
            E::with(|plugin| plugin.event(event, job, run))
        }
    }
}

#[macro_export]
macro_rules! export_hooks {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(hooks, Hooks, $($plugin_and_manifest)*);
    };
}
