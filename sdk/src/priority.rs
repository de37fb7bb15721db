//! Order the queue. A job's priority is its group's rank plus its own key; the highest goes first.

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::priority::exports::muster::plugin::prioritize;

pub use prioritize::{Group, Job, Rank};

pub trait Priority {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    /// Called before the group's first job.
    fn add_group(&mut self, _group: Group) {}

    /// Asked when a job joins the queue or is changed, and not as time passes.
    fn key(&mut self, job: &Job) -> i64;

    /// The ranks that changed since the last call. A group starts at 0.
    fn ranks(&mut self, _now: u64) -> Vec<Rank> {
        Vec::new()
    }
}

impl<E: Exported<dyn Priority>> prioritize::Guest for E {
    fn add_groups(groups: Vec<Group>) {
        E::with(|plugin| groups.into_iter().for_each(|group| plugin.add_group(group)));
    }

    fn keys(jobs: Vec<Job>) -> Vec<i64> {
        E::with(|plugin| jobs.iter().map(|job| plugin.key(job)).collect())
    }

    fn ranks(now: u64) -> Vec<Rank> {
        E::with(|plugin| plugin.ranks(now))
    }
}

#[macro_export]
macro_rules! export_priority {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(priority, Priority, $($plugin_and_manifest)*);
    };
}
