//! One self-contained page about a simulation.

mod plot;

use crate::replay::{Outcome, Replay};
use crate::summary::{self, Summary, duration, mean};
use crate::trace::Trace;
use plot::Plot;
use std::collections::BTreeMap;

/// The points of a plot over time.
const POINTS: usize = 180;
/// The users who are named at either end.
const NAMED: usize = 10;
const LENGTHS: [(u64, &str); 5] = [
    (60, "Up to 1 min"),
    (600, "Up to 10 min"),
    (3600, "Up to 1 h"),
    (6 * 3600, "Up to 6 h"),
    (u64::MAX, "Longer"),
];

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// The first row is the heading.
fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let row = |(at, cells): (usize, Vec<String>)| {
        let tag = if at == 0 { "th" } else { "td" };
        format!(
            "<tr>{}</tr>\n",
            cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell))).collect::<String>()
        )
    };
    format!("<table>\n{}</table>\n", rows.into_iter().enumerate().map(row).collect::<String>())
}

/// The mean over each part of the span of a sum of steps, each with its start, end and height.
fn over_time((first, last): (u64, u64), steps: impl Iterator<Item = (u64, u64, f64)>) -> Vec<f64> {
    let (mut points, width) = (vec![0.0; POINTS], (last - first).max(1) as f64 / POINTS as f64);
    for (start, end, height) in steps {
        let (start, end) = ((start - first) as f64 / width, (end - first) as f64 / width);
        for (at, point) in points.iter_mut().enumerate().take(end as usize + 1).skip(start as usize) {
            *point += height * (end.min(at as f64 + 1.0) - start.max(at as f64)).max(0.0);
        }
    }
    points
}

/// For each key: how many jobs have it, and their mean wait under each policy. Only jobs that ran under all count.
fn waits_by<K: Ord>(replays: &[Replay], key: impl Fn(&Outcome) -> K) -> BTreeMap<K, (usize, Vec<f64>)> {
    let mut jobs = BTreeMap::<K, Vec<usize>>::new();
    for (at, outcome) in replays[0].outcomes.iter().enumerate() {
        if let Some(outcome) = outcome.filter(|_| replays.iter().all(|replay| replay.outcomes[at].is_some()))
        {
            jobs.entry(key(&outcome)).or_default().push(at);
        }
    }
    let wait = |replay: &Replay, jobs: &[usize]| {
        mean(jobs.iter().filter_map(|&at| replay.outcomes[at]).map(|job| job.wait() as f64))
    };
    jobs.into_iter()
        .map(|(key, jobs)| (key, (jobs.len(), replays.iter().map(|replay| wait(replay, &jobs)).collect())))
        .collect()
}

/// By how much less a group waits than under the other policy, or with none than the mean of all jobs.
fn gain(waits: &[f64], overall: f64) -> f64 {
    waits.get(1).unwrap_or(&overall) - waits[0]
}

fn gains(trace: &Trace, replays: &[Replay]) -> String {
    let overall = mean(replays[0].ran().map(|job| job.wait() as f64));
    let rows = |what: &str, groups: Vec<(String, (usize, Vec<f64>))>| {
        let policies = replays.iter().map(|replay| replay.policy.name());
        let heading =
            [what.into(), "Jobs".into()].into_iter().chain(policies).chain(["Change".into()]).collect();
        let row = |(name, (jobs, waits)): (String, (usize, Vec<f64>))| {
            let change = 0.0 - gain(&waits, overall);
            let change = format!("{}{}", if change > 0.0 { "+" } else { "" }, duration(change));
            [name, jobs.to_string()]
                .into_iter()
                .chain(waits.into_iter().map(duration))
                .chain([change])
                .collect()
        };
        if groups.is_empty() {
            "<p>None.</p>\n".into()
        } else {
            table([heading].into_iter().chain(groups.into_iter().map(row)))
        }
    };
    let by_length = waits_by(replays, |job| LENGTHS.partition_point(|&(most, _)| job.ran > most));
    let by_length =
        rows("Run time", by_length.into_iter().map(|(at, group)| (LENGTHS[at].1.into(), group)).collect());
    let users = waits_by(replays, |job| job.user)
        .into_iter()
        .map(|(user, group)| (trace.users[user].name.clone(), group));
    let total = |(_, (jobs, waits)): &(String, (usize, Vec<f64>))| gain(waits, overall) * *jobs as f64;
    let (mut winners, mut losers): (Vec<_>, Vec<_>) =
        users.filter(|user| total(user) != 0.0).partition(|user| total(user) > 0.0);
    let counts = (winners.len(), losers.len());
    for users in [&mut winners, &mut losers] {
        users.sort_by(|a, b| total(b).abs().total_cmp(&total(a).abs()));
        users.truncate(NAMED);
    }
    let than = replays
        .get(1)
        .map_or("the mean of all jobs".into(), |other| format!("under {}", escaped(&other.policy.name())));
    format!(
        "<h2>Who gains and who loses</h2>\n<p>Mean waits. {} users wait less than {than}, and {} wait more.</p>\n{by_length}\
         <h3>The users who gain most in all</h3>\n{}<h3>The users who lose most in all</h3>\n{}",
        counts.0,
        counts.1,
        rows("User", winners),
        rows("User", losers)
    )
}

fn plots(replays: &[Replay]) -> String {
    let spans = replays.iter().map(|replay| Summary::of(replay).span).filter(|span| span.1 > 0);
    let span = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let series = |step: fn(&Outcome, u64) -> (u64, u64, f64)| -> Vec<Vec<f64>> {
        replays.iter().map(|replay| over_time(span, replay.ran().map(|job| step(job, replay.cpus)))).collect()
    };
    let since_start = |place: f64| match (span.1 - span.0) as f64 {
        seconds @ 600_000.0.. => format!("day {:.0}", place * seconds / 86_400.0),
        seconds => duration(place * seconds),
    };
    let plain = |value: f64| format!("{}", (value * 100.0).round() / 100.0);
    let busy = series(|job, cpus| {
        (
            job.start,
            job.end,
            100.0 * f64::from(job.cpus) / cpus as f64 * job.ran as f64 / (job.end - job.start).max(1) as f64,
        )
    });
    let queued = series(|job, _| (job.submit, job.start, 1.0));

    let by_size = waits_by(replays, |job| job.cpus.next_power_of_two());
    let size = |&most: &u32| if most <= 2 { most.to_string() } else { format!("{}–{most}", most / 2 + 1) };
    let waits: Vec<Vec<f64>> =
        (0..replays.len()).map(|at| by_size.values().map(|(_, waits)| waits[at] / 60.0).collect()).collect();
    [
        Plot { title: "Utilisation over time", series: &busy, show: &|value| plain(value) + "%" }
            .lines(since_start),
        Plot { title: "Queue length over time, in jobs", series: &queued, show: &plain }.lines(since_start),
        Plot {
            title: "Mean wait by job size, in CPUs",
            series: &waits,
            show: &|value| plain(value) + " min",
        }
        .bars(&Vec::from_iter(by_size.keys().map(size))),
    ]
    .concat()
}

pub fn page(source: &str, trace: &Trace, replays: &[Replay], notes: &[String]) -> String {
    let (title, style) =
        (format!("{} on {} CPUs", escaped(source), replays[0].cpus), include_str!("style.css"));
    let name = |(at, replay): (usize, &Replay)| {
        format!(r#"<span class="policy{at}">■ {}</span>"#, escaped(&replay.policy.name()))
    };
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n{}{}<p class=\"legend\">{}</p>\n{}{}</html>\n",
        table(summary::table(replays)),
        notes.iter().map(|note| format!("<p>{}</p>\n", escaped(note))).collect::<String>(),
        replays.iter().enumerate().map(name).collect::<String>(),
        plots(replays),
        gains(trace, replays),
    )
}
