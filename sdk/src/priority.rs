//! Order the queue. A job's priority is its group's rank plus its own key; the highest goes first.

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::priority::exports::muster::plugin::prioritize;

pub use prioritize::{Cluster, Group, Job, Member, PastRun, Rank, Scale, Standing, Usage, Weight};

pub trait Priority {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    /// Called before the group's first job, and again if the group changes.
    fn add_group(&mut self, _group: Group) {}

    /// Every key is asked for again afterwards.
    fn set_cluster(&mut self, _cluster: Cluster) {}

    /// An account, or a user in one, is new or has changed. None removes it.
    fn set_member(&mut self, _id: u32, _member: Option<Member>) {}

    /// Called when one of a member's jobs starts or ends.
    fn set_usage(&mut self, _usage: Usage) {}

    /// Asked when a job joins the queue or is changed, and not as time passes.
    fn key(&mut self, job: &Job) -> i64;

    /// When the key that was just given should be asked for again, in seconds since the epoch.
    fn key_expires(&mut self, _job: &Job) -> Option<u64> {
        None
    }

    /// A job has left the queue. It may come back, and is then asked about again.
    fn forget_job(&mut self, _id: u32) {}

    /// The ranks that changed since the last call. A group starts at 0.
    fn ranks(&mut self, _now: u64) -> Vec<Rank> {
        Vec::new()
    }

    /// How listings show a priority.
    fn scale(&self, _now: u64) -> Scale {
        Scale { zero: 0, unit: 1 }
    }

    /// The columns of `sprio`.
    fn weights(&self) -> Vec<Weight> {
        Vec::new()
    }

    /// One for each weight.
    fn factors(&mut self, _job: &Job) -> Vec<f64> {
        Vec::new()
    }

    /// For `sshare`.
    fn standings(&mut self, _now: u64) -> Vec<Standing> {
        Vec::new()
    }
}

impl Usage {
    /// The decayed billing-seconds at `now`.
    pub fn at(&self, now: u64, half_life: u64) -> f64 {
        muster_fit::Meter { usage: self.usage, since: self.since, rate: self.rate }
            .read(now as f64, half_life)
    }
}

impl<E: Exported<dyn Priority>> prioritize::Guest for E {
    fn update(facts: Vec<prioritize::Fact>, jobs: Vec<Job>, now: u64) -> prioritize::Ranking {
        use prioritize::{Fact, Key, Ranking};
        E::with(|plugin| {
            for fact in facts {
                match fact {
                    Fact::Cluster(cluster) => plugin.set_cluster(cluster),
                    Fact::Member(member) => plugin.set_member(member.id, Some(member)),
                    Fact::MemberGone(id) => plugin.set_member(id, None),
                    Fact::Usage(usage) => plugin.set_usage(usage),
                    Fact::Group(group) => plugin.add_group(group),
                    Fact::JobGone(id) => plugin.forget_job(id),
                }
            }
            let keys =
                jobs.iter().map(|job| Key { value: plugin.key(job), expires: plugin.key_expires(job) });
            Ranking { keys: keys.collect(), ranks: plugin.ranks(now), scale: plugin.scale(now) }
        })
    }

    fn explain(jobs: Vec<Job>, now: u64) -> prioritize::Report {
        E::with(|plugin| prioritize::Report {
            weights: plugin.weights(),
            factors: jobs.iter().map(|job| plugin.factors(job)).collect(),
            standings: plugin.standings(now),
        })
    }
}

#[macro_export]
macro_rules! export_priority {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(priority, Priority, $($plugin_and_manifest)*);
    };
}
