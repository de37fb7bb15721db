//! The job that has been eligible for longest goes first. Nice makes a job count as younger.

use muster_sdk::Settings;
use muster_sdk::priority::{Job, Priority};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Age {
    seconds_per_nice: u32,
}

impl Default for Age {
    fn default() -> Self {
        Self { seconds_per_nice: 60 }
    }
}

impl Priority for Age {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn key(&mut self, job: &Job) -> i64 {
        // Counted down from the top, so that listings show a positive priority.
        let delay = i64::from(job.nice).saturating_mul(self.seconds_per_nice.into());
        (i64::from(u32::MAX) - job.eligible as i64).saturating_sub(delay)
    }
}

muster_sdk::export_priority!(Age::default(), muster_sdk::Manifest::new().settings(&Age::default()));
