use muster_sdk::priority::{Job, Priority};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};

/// The oldest job goes first, and a short one counts as older. Its fields are its settings.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct ShortFirst {
    short_minutes: u32,
    head_start_minutes: u32,
}

impl Default for ShortFirst {
    fn default() -> Self {
        Self { short_minutes: 30, head_start_minutes: 120 }
    }
}

impl ShortFirst {
    fn head_start(&self, limit_seconds: u32) -> i64 {
        if limit_seconds.div_ceil(60) <= self.short_minutes {
            i64::from(self.head_start_minutes) * 60
        } else {
            0
        }
    }
}

impl Priority for ShortFirst {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    /// The highest key goes first. Time does not change a key.
    fn key(&mut self, job: &Job) -> i64 {
        i64::from(u32::MAX) - job.eligible as i64 + self.head_start(job.time_limit) - 60 * i64::from(job.nice)
    }
}

muster_sdk::export_priority!(ShortFirst::default(), Manifest::new().settings(&ShortFirst::default()));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_job_gets_a_head_start() {
        assert_eq!([1800, 1801].map(|limit| ShortFirst::default().head_start(limit)), [7200, 0]);
    }
}
