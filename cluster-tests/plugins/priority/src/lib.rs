//! Puts the newest job first, and fails on marked jobs.

use muster_sdk::Settings;
use muster_sdk::priority::{Job, Priority, Rank};
use muster_test_faults::{Faulty, MARK};

#[derive(Default)]
struct Plugin {
    faulty: Faulty,
    is_astray: bool,
}

impl Priority for Plugin {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.faulty.configure(settings)
    }

    fn key(&mut self, job: &Job) -> i64 {
        self.is_astray |= self.faulty.meet(job.time_limit == MARK);
        job.id.into()
    }

    fn ranks(&mut self, _now: u64) -> Vec<Rank> {
        vec![Rank { group: 1_000_000, rank: 1 }; if self.is_astray { self.faulty.bulk() } else { 0 }]
    }
}

muster_sdk::export_priority!(Plugin::default(), muster_test_faults::manifest());
