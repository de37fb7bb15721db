//! Jobs that flow in, and through.

use super::{check_listing, cluster};
use crate::Options;
use crate::login::Login;
use crate::nodes::Jobs;
use crate::report::{Target, row};
use crate::site::{output, until};
use anyhow::{Result, ensure};
use std::time::Instant;

/// Both retention settings, so that a run is many times as long as what is kept.
const BRIEF_RETENTION: &str = "keep_finished_seconds = 10\nhistory_days = 0.0002";
const CHURN_ROUNDS: usize = 20;

pub async fn submit(options: &Options) -> Result<()> {
    let (mut site, login, nodes) = cluster(options.scaled(100), "", Jobs::RunUntilEnded).await?;
    let (mut workload, count) = (site.workload(options.seed), options.scaled(200_000));
    let began = Instant::now();
    let ids = login.submit(&mut workload, count).await?;
    let rate = count as f64 / began.elapsed().as_secs_f64();
    site.kill()?;
    site.start()?;
    check_listing("after kill -9, squeue", &output(site.command("squeue")?.arg("--noheader"))?, &ids)?;
    nodes.launched()?;
    row(
        &format!("submit: {count} durable jobs, 100 to a message"),
        rate,
        "jobs/s",
        Target::AtLeast(22_000.0),
    );
    Ok(())
}

async fn until_completed(login: &Login, count: usize) -> Result<()> {
    until("the jobs complete", async || {
        let counts = login.counts().await?;
        ensure!(counts.failed + counts.cancelled == 0, "jobs failed: {counts:?}");
        Ok(counts.completed >= count as u64)
    })
    .await
}

pub async fn throughput(options: &Options) -> Result<()> {
    let (site, login, nodes) = cluster(options.scaled(1000), "", Jobs::EndAtOnce).await?;
    let (mut workload, count) = (site.workload(options.seed), options.scaled(100_000));
    let began = Instant::now();
    let ids = login.submit(&mut workload, count).await?;
    until_completed(&login, count).await?;
    let rate = count as f64 / began.elapsed().as_secs_f64();
    ensure!(nodes.launched()? == ids, "the jobs that were launched are not those that were submitted");
    let sacct = ["--noheader", "--allusers", "--allocations", "--state=COMPLETED", "--starttime=now-1hour"];
    check_listing(
        "sacct",
        &output(site.command("sacct")?.args(sacct).args(["--endtime=now+1hour", "--format=JobID"]))?,
        &ids,
    )?;
    let work = format!("throughput: {count} jobs from submission to finish on {} pretend nodes", site.nodes);
    row(&work, rate, "jobs/s", Target::AtLeast(5000.0));
    Ok(())
}

pub async fn churn(options: &Options) -> Result<()> {
    let (site, login, nodes) = cluster(options.scaled(1000), BRIEF_RETENTION, Jobs::EndAtOnce).await?;
    let (mut workload, round) = (site.workload(options.seed), options.scaled(1_000_000 / CHURN_ROUNDS));
    let (mut ids, mut memory, mut disk) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..CHURN_ROUNDS {
        ids.extend(login.submit(&mut workload, round).await?);
        until_completed(&login, ids.len()).await?;
        memory.push(site.memory_mib("VmRSS")?);
        disk.push(site.store_mib()?);
    }
    ensure!(nodes.launched()? == ids, "the jobs that were launched are not those that were submitted");
    for (what, samples) in [("memory", memory), ("store", disk)] {
        let halves = samples.split_at(CHURN_ROUNDS / 2);
        let [first, second] = [halves.0, halves.1].map(|half| half.iter().copied().fold(0.0, f64::max));
        let work = format!("churn: {what} at most, in the first half of {} pretend jobs", ids.len());
        row(&work, first, "MiB", Target::None);
        row("churn: the same in the second half", second, "MiB", Target::Under((1.1 * first).round()));
    }
    Ok(())
}
