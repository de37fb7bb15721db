//! Puts the newest job first, and fails on marked jobs.

use muster_sdk::Settings;
use muster_sdk::priority::{Job, Priority};
use muster_test_faults::{Faulty, MARK};

struct Plugin(Faulty);

impl Priority for Plugin {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.0.configure(settings)
    }

    fn key(&mut self, job: &Job) -> i64 {
        self.0.meet(job.time_limit == MARK);
        job.id.into()
    }
}

muster_sdk::export_priority!(Plugin(Faulty::default()), muster_test_faults::manifest());
