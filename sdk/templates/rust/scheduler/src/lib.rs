use muster_sdk::scheduler::{Pass, Reason, Scheduler};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};

/// Starts whatever fits, in the order of priority. Its fields are its settings.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Greedy {
    /// How many kinds of waiting job a later one may pass.
    max_passed: usize,
}

impl Default for Greedy {
    fn default() -> Self {
        Self { max_passed: 10 }
    }
}

impl Scheduler for Greedy {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn schedule(&mut self, pass: &mut Pass) {
        let mut passed = 0;
        while let Some(job) = pass.next_job().filter(|_| passed <= self.max_passed) {
            match pass.fit(&job, |_, _, _, _| {}) {
                Some(placement) => pass.start(&job, placement),
                None => {
                    pass.wait(&job, Reason::Resources, None);
                    passed += 1;
                }
            }
        }
    }
}

muster_sdk::export_scheduler!(Greedy::default(), Manifest::new().settings(&Greedy::default()));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_setting_is_refused() {
        assert!(Greedy::default().configure(&Settings::new(r#"{"max_past": 1}"#)).is_err());
    }
}
