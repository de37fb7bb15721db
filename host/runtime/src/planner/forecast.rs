//! What-if questions, put to fresh instances of the live plugins.

use super::mirror::Mirror;
use super::{Lineup, Team, triage};
use muster_fit::Class;
use muster_model::Timestamp;
use muster_model::plan::Start;
use std::sync::Arc;

/// A copy of the cluster with nothing queued.
pub struct Forecaster {
    pub(super) lineup: Lineup,
    pub(super) mirror: Mirror,
}

impl Forecaster {
    /// When and where a job of this class would start, if running jobs use all their time.
    pub fn forecast(mut self, class: Arc<Class>, not_before: Timestamp) -> Option<(Timestamp, Start)> {
        triage::trial_job(class, not_before).iter().for_each(|change| self.mirror.apply(change));
        let mut ends: Vec<_> =
            self.mirror.running.values().map(|running| (running.end, running.job)).collect();
        ends.sort_unstable();
        let attempt = |ended: usize| {
            let mut mirror = self.mirror.clone();
            ends[..ended].iter().for_each(|&(_, job)| mirror.end(job));
            let at = ends[..ended]
                .last()
                .map_or(not_before, |&(end, _)| Timestamp::from_seconds(end).max(not_before));
            Some((at, Team::rehearse(self.lineup.clone(), &mut mirror, at).ok()?.1.starts.pop()?))
        };
        let counts: Vec<usize> = (0..ends.len()).collect();
        attempt(counts.partition_point(|&ended| attempt(ended).is_none()))
    }
}
