//! What plugins have done: their logs, their figures, and where a candidate disagrees.

use crate::{JobId, PluginVersion, Timestamp};
use serde::{Deserialize, Serialize};

/// One plugin on one host, since that host's daemon started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginReport {
    pub plugin: String,
    /// None for the controller.
    pub node: Option<String>,
    pub stats: PluginStats,
    pub log: Vec<LogLine>,
}

impl PluginReport {
    pub fn host(&self) -> &str {
        self.node.as_deref().unwrap_or("controller")
    }

    /// As `muster plugin stats --json` and the API give them.
    pub fn figures(&self) -> serde_json::Value {
        let stats = &self.stats;
        serde_json::json!({
            "plugin": self.plugin, "host": self.host(), "calls": stats.calls, "total_ns": stats.total_ns,
            "median_ns": stats.within_ns(0.5), "p99_ns": stats.within_ns(0.99), "max_ns": stats.max_ns,
            "traps": stats.traps, "memory_bytes": stats.memory_bytes,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginStats {
    pub calls: u64,
    pub traps: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    /// The most that one instance has had.
    pub memory_bytes: u64,
    /// How many calls took each length of time. See [`Self::record`].
    buckets: Vec<u64>,
}

/// Each doubling of time is cut into `1 << FINE_BITS` buckets.
const FINE_BITS: u32 = 3;

impl PluginStats {
    pub fn record(&mut self, nanoseconds: u64) {
        self.calls += 1;
        self.total_ns = self.total_ns.saturating_add(nanoseconds);
        self.max_ns = self.max_ns.max(nanoseconds);
        let shift = nanoseconds.max(1).ilog2().saturating_sub(FINE_BITS);
        self.count(((u64::from(shift) << FINE_BITS) + (nanoseconds >> shift)) as usize, 1);
    }

    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.traps = self.traps.saturating_add(other.traps);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.memory_bytes = self.memory_bytes.max(other.memory_bytes);
        other.buckets.iter().enumerate().for_each(|(bucket, &calls)| self.count(bucket, calls));
    }

    /// A time that this share of the calls stayed within. It is up to an eighth too high.
    pub fn within_ns(&self, share: f64) -> u64 {
        let mut left = (self.calls as f64 * share).ceil() as u64;
        let is_last = |&calls: &u64| {
            left = left.saturating_sub(calls);
            left == 0
        };
        let bucket = self.buckets.iter().position(is_last).unwrap_or(0) as u64;
        let shift = (bucket >> FINE_BITS).saturating_sub(1);
        (bucket - (shift << FINE_BITS) + 1).unbounded_shl(shift as u32).min(self.max_ns)
    }

    fn count(&mut self, bucket: usize, calls: u64) {
        self.buckets.resize(self.buckets.len().max(bucket + 1), 0);
        self.buckets[bucket] = self.buckets[bucket].saturating_add(calls);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    pub at: Timestamp,
    pub level: LogLevel,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

/// A candidate's decisions beside those that counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub candidate: PluginVersion,
    /// How many jobs were compared.
    pub compared: u64,
    /// On how many of them it disagreed.
    pub differing: u64,
    /// How many of those it would have refused.
    pub refused: u64,
    /// Inputs that it was too slow to be shown.
    pub missed: u64,
    /// The latest [`Self::MAX_KEPT`].
    pub differences: std::collections::VecDeque<Difference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub at: Timestamp,
    /// None if the submission made no job.
    pub job: Option<JobId>,
    pub user: Option<String>,
    pub live: String,
    pub candidate: String,
}

impl Comparison {
    pub const MAX_KEPT: usize = 10_000;

    pub fn new(candidate: PluginVersion) -> Self {
        Self { candidate, compared: 0, differing: 0, refused: 0, missed: 0, differences: Default::default() }
    }

    pub fn disagree(&mut self, difference: Difference) {
        self.differing += 1;
        if self.differences.len() == Self::MAX_KEPT {
            self.differences.pop_front();
        }
        self.differences.push_back(difference);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_never_low_and_at_most_an_eighth_high() {
        let mut stats = PluginStats::default();
        (1..=100_000).for_each(|time| stats.record(time));
        for (share, exact) in [(0.0001, 10), (0.5, 50_000), (0.99, 99_000), (1.0, 100_000)] {
            assert!((exact..=exact + exact / 8).contains(&stats.within_ns(share)), "{share}");
        }
    }
}
