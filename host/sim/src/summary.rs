//! The figures of a replay, as a table and as JSON.

use crate::replay::{Outcome, Replay};
use crate::trace::Trace;
use serde_json::{Value, json};

pub struct Summary {
    jobs: usize,
    mean_wait: f64,
    median_wait: u64,
    p95_wait: u64,
    max_wait: u64,
    mean_bounded_slowdown: f64,
    utilization: f64,
    preempted: u64,
    /// From the first submission to the last end.
    pub span: (u64, u64),
}

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    if count > 0.0 { sum / count } else { 0.0 }
}

pub fn duration(seconds: f64) -> String {
    match seconds.abs() {
        ..120.0 => format!("{seconds:.0} s"),
        ..36_000.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// A figure's name, its value, and how that is shown.
type Figure = (&'static str, f64, fn(f64) -> String);

impl Summary {
    pub fn of(replay: &Replay) -> Self {
        let mut waits: Vec<u64> = replay.ran().map(Outcome::wait).collect();
        waits.sort_unstable();
        let percentile = |percent: usize| {
            waits.get((waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
        };
        let span = (
            replay.ran().map(|job| job.submit).min().unwrap_or(0),
            replay.ran().map(|job| job.end).max().unwrap_or(0),
        );
        let work = replay.ran().fold(0.0, |sum, job| sum + f64::from(job.cpus) * job.ran as f64);
        Self {
            jobs: waits.len(),
            mean_wait: mean(waits.iter().map(|&wait| wait as f64)),
            median_wait: percentile(50),
            p95_wait: percentile(95),
            max_wait: percentile(100),
            mean_bounded_slowdown: mean(replay.ran().map(Outcome::bounded_slowdown)),
            utilization: work / (replay.cpus as f64 * (span.1 - span.0) as f64).max(1.0),
            preempted: replay.preempted,
            span,
        }
    }

    fn figures(&self) -> [Figure; 8] {
        let whole = |value| format!("{value:.0}");
        [
            ("Jobs", self.jobs as f64, whole),
            ("Mean wait", self.mean_wait, duration),
            ("Median wait", self.median_wait as f64, duration),
            ("95th percentile", self.p95_wait as f64, duration),
            ("Longest wait", self.max_wait as f64, duration),
            ("Mean bounded slowdown", self.mean_bounded_slowdown, |value| format!("{value:.1}")),
            ("Utilisation", self.utilization, |value| format!("{:.1}%", value * 100.0)),
            ("Preempted", self.preempted as f64, whole),
        ]
    }
}

/// A heading, and a row for each figure. With two replays, the last column is the first's change from the second's.
pub fn table(replays: &[Replay]) -> Vec<Vec<String>> {
    let all: Vec<_> = replays.iter().map(|replay| Summary::of(replay).figures()).collect();
    let names = replays.iter().map(|replay| replay.policy.name());
    let mut rows = vec![
        [String::new()].into_iter().chain(names).chain((all.len() > 1).then(|| "Change".into())).collect(),
    ];
    for (at, &(name, value, show)) in all[0].iter().enumerate() {
        let change = all.get(1).map(|other| match other[at].1 {
            before if before == value || before == 0.0 => String::new(),
            before => format!("{:+.1}%", (value / before - 1.0) * 100.0),
        });
        if name != "Preempted" || all.iter().any(|figures| figures[at].1 > 0.0) {
            rows.push(
                [name.into()]
                    .into_iter()
                    .chain(all.iter().map(|figures| show(figures[at].1)))
                    .chain(change)
                    .collect(),
            );
        }
    }
    rows
}

pub fn text(replays: &[Replay]) -> String {
    let rows = table(replays);
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let figures: String =
            (1..row.len()).map(|column| format!("  {:>1$}", row[column], width(column))).collect();
        format!("{}\n", format!("{:1$}{figures}", row[0], width(0)).trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn json(trace: &Trace, replay: &Replay) -> Value {
    let (summary, [scheduler, priority, topology]) = (Summary::of(replay), replay.policy.plugin_names());
    let reasons = trace
        .skipped
        .0
        .iter()
        .chain(&replay.left_out.0)
        .map(|(kind, (count, _))| (kind.clone(), json!(count)));
    json!({
        "scheduler": scheduler,
        "priority": priority,
        "topology": topology,
        "cpus": replay.cpus,
        "jobs": summary.jobs,
        "mean_wait_s": summary.mean_wait,
        "median_wait_s": summary.median_wait,
        "p95_wait_s": summary.p95_wait,
        "max_wait_s": summary.max_wait,
        "mean_bounded_slowdown": summary.mean_bounded_slowdown,
        "utilization": summary.utilization,
        "span_s": summary.span.1 - summary.span.0,
        "preempted": summary.preempted,
        "skipped": trace.skipped.total() + replay.left_out.total(),
        "skipped_by_reason": reasons.collect::<serde_json::Map<_, _>>(),
        "plugin_faults": replay.faults.len(),
    })
}
