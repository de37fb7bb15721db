//! Tells each job its node, runs a program that was not granted for one, and fails on marked jobs.

use muster_sdk::Settings;
use muster_sdk::hooks::{Fault, Hook, Hooks, Job, Run};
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
            muster_sdk::powers::run("/bin/true", &[""; 0], &[], &[]).map_err(Fault::Job)?;
        }
        if job.name().as_deref() == Some("count") {
            let count = muster_sdk::store::update("count", |count: u32| count + 1).map_err(Fault::Job)?;
            return Ok(vec![("COUNT".into(), count.to_string())]);
        }
        if job.name().as_deref() == Some("sick") {
            return Err(Fault::Node("it looks sick".into()));
        }
        let (name, count) = match (self.0.meet(job.time_limit() == Some(MARK)), self.0.bulk()) {
            (true, 1) => ("A=B", 1),
            (true, bulk) => ("HOOKED", bulk),
            (false, _) => ("HOOKED", 1),
        };
        Ok(vec![(name.into(), run.node().unwrap_or_default()); count])
    }
}

muster_sdk::export_hooks!(Plugin(Faulty::default()), muster_test_faults::manifest());
