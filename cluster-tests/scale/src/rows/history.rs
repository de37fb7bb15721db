//! Accounting over a long history, which is written straight into the store since it has to span months.

use super::{check_listing, timed};
use crate::Options;
use crate::login::Login;
use crate::report::{Target, percentile, row};
use crate::site::Site;
use crate::workload;
use anyhow::Result;
use fastrand::Rng;
use muster_model::record::{Counters, Write};
use muster_model::*;
use muster_store::Store;
use std::time::{Instant, SystemTime};

const DAYS: u64 = 365;
const DAY: u64 = 86_400;
const JOBS_A_COMMIT: usize = 200;
const SAMPLES: usize = 100;

/// A job's id, its owner, and when it was submitted and ended.
type Span = (JobId, usize, u64, u64);

pub async fn run(options: &Options) -> Result<()> {
    let (mut site, mut random) = (Site::new(1000, "")?, Rng::with_seed(options.seed));
    let now = Timestamp::from(SystemTime::now()).seconds();
    let first_day = now / DAY - DAYS - 30;
    let spans = write(&site, options, first_day * DAY, &mut random)?;
    let began = Instant::now();
    site.start()?;
    Login::connect(&site).await?;
    let work = format!("history: a start with {} finished jobs", spans.len());
    row(&work, began.elapsed().as_secs_f64(), "s", Target::None);

    let mut times = Vec::new();
    // The owner and day of a job that is drawn at random, so busy users are asked about most.
    for _ in 0..options.scaled(SAMPLES) {
        let (_, user, _, end) = spans[random.usize(..spans.len())];
        let (since, until) = (end / DAY * DAY, end / DAY * DAY + DAY - 1);
        let mut sacct = site.command("sacct")?;
        sacct.args(["--noheader", "--user", &workload::user(user).uid.to_string()]);
        let (took, listing) =
            timed(sacct.args(["--starttime", &spelled(since)?, "--endtime", &spelled(until)?]))?;
        let wanted = spans.iter().filter(|span| span.1 == user && span.2 <= until && span.3 >= since);
        let mut wanted: Vec<JobId> = wanted.map(|span| span.0).collect();
        wanted.sort_unstable();
        let jobs: Vec<&str> = listing.lines().filter(|line| !line.contains(".bat")).collect();
        check_listing("sacct", &jobs.join("\n"), &wanted)?;
        times.push(took);
    }
    row("history: sacct for one user's day, median", percentile(&mut times, 50), "ms", Target::Under(50.0));
    row("history: the same at its slowest", percentile(&mut times, 100), "ms", Target::Under(50.0));
    row("history: memory", site.memory_mib("VmRSS")?, "MiB", Target::None);
    row("history: store", site.store_mib()?, "MiB", Target::None);
    Ok(())
}

fn spelled(seconds: u64) -> Result<String> {
    Ok(jiff::Timestamp::from_second(seconds as i64)?.strftime("%FT%T").to_string())
}

/// In the order of their ends, as a controller would have. Most wait for minutes, and a few for weeks.
fn write(site: &Site, options: &Options, first_end: u64, random: &mut Rng) -> Result<Vec<Span>> {
    let (store, count) = (Store::open(&site.controller_dir().join("store"))?, options.scaled(5_000_000));
    let (mut workload, mut spans, mut writes) = (site.workload(options.seed), Vec::new(), Vec::new());
    for number in 1..=count {
        let (user, id, spec) = (workload.next_user(), JobId(number as u32), SpecId(number as u64));
        let (owner, request) = (workload::user(user), workload.job(user).job.request);
        let end = first_end + number as u64 * DAYS * DAY / count as u64;
        let start = end - random.u64(..=request.time_limit.map_or(0, |limit| limit.0.into()));
        let submit = start - (random.f64().powi(16) * 20.0 * DAY as f64) as u64;
        spans.push((id, user, submit, end));
        let [submit, start, end] = [submit, start, end].map(Timestamp::from_seconds);
        let node = format!("n{}", random.usize(1..=site.nodes));
        let share = NodeShare { node, tasks: 1, cpus: 4, memory_mib: 4000, ..NodeShare::default() };
        let job = Job {
            id,
            spec,
            state: JobState::Completed,
            submit,
            eligible: Some(submit),
            start: Some(start),
            end: Some(end),
            size: Size { nodes: 1, tasks: 1, cpus: 4, memory_mib: 4000 },
            allocation: Some(Allocation { partition: "cpu".into(), nodes: vec![share] }),
            exit: Some(Exit::Code(0)),
            usage: Some(Usage::default()),
            ..Job::default()
        };
        writes.push(Write::History { uid: owner.uid, job: job.into() });
        writes.push(Write::Spec(JobSpec { id: spec, owner, request, origin: Some(Box::default()) }.into()));
        writes.push(Write::SpecRetired(spec, end));
        if number % JOBS_A_COMMIT == 0 || number == count {
            writes.push(Write::Counters(Counters { job: id, spec, era: 0 }));
            store.commit(std::mem::take(&mut writes))?;
        }
    }
    Ok(spans)
}
