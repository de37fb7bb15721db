//! Tells each job its node, runs a program that was not granted for one, and fails on marked jobs.

use muster_sdk::Settings;
use muster_sdk::hooks::{Fault, Hook, Hooks, Job, Run, run_checked};
use muster_test_faults::{Faulty, MARK};

struct Plugin(Faulty);

impl Hooks for Plugin {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.0.configure(settings)
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Prolog]
    }

    fn prolog(&mut self, job: &Job, run: &Run) -> Result<Vec<(String, String)>, Fault> {
        if job.name().as_deref() == Some("ungranted") {
            run_checked("/bin/true", &[], &[], &[]).map_err(Fault::Job)?;
        }
        let name = if self.0.meet(job.time_limit() == Some(MARK)) { "A=B" } else { "HOOKED" };
        Ok(vec![(name.into(), run.node().unwrap_or_default())])
    }
}

muster_sdk::export_hooks!(Plugin(Faulty::default()));
