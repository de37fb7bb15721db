//! A full cluster with a deep queue.

use super::{check_listing, cluster, idle, timed};
use crate::Options;
use crate::login::Login;
use crate::nodes::{Jobs, Nodes};
use crate::report::{Target, percentile, row};
use crate::site::{Site, output, until};
use anyhow::{Result, ensure};
use fastrand::Rng;
use muster_model::JobId;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// With no launch for this long, the scheduler has started all that it can.
const QUIET: Duration = Duration::from_secs(2);
const SAMPLES: usize = 500;

pub async fn run(options: &Options) -> Result<()> {
    let (mut site, login, nodes) = cluster(options.scaled(10_000), "", Jobs::RunUntilEnded).await?;
    let (mut workload, wanted) = (site.workload(options.seed), options.scaled(1_000_000));
    let began = Instant::now();
    let mut ids = login.submit(&mut workload, wanted).await?;
    let rate = wanted as f64 / began.elapsed().as_secs_f64();
    row("deep: submission, while the cluster fills", rate, "jobs/s", Target::None);
    let counts = loop {
        until_quiet(&nodes).await?;
        let counts = login.counts().await?;
        let Some(short @ 1..) = wanted.checked_sub(counts.pending as usize) else { break counts };
        ids.extend(login.submit(&mut workload, short + wanted / 1000).await?);
    };
    ensure!(
        nodes.launched()?.len() as u64 == counts.running,
        "the nodes do not run what the controller says"
    );
    let work =
        format!("{} pending and {} running on {} pretend nodes", counts.pending, counts.running, site.nodes);
    row(&format!("deep: {work}"), site.memory_mib("VmRSS")?, "MiB", Target::Under(1536.0));

    let (mut random, samples) = (Rng::with_seed(options.seed), options.scaled(SAMPLES));
    let ended = turnover(&nodes, &mut random, samples).await?;
    ids.retain(|id| !ended.contains(id));
    until_quiet(&nodes).await?;
    without_sockets(|| commands(&site, &mut ids, &mut random, samples))?;
    row("deep: memory at its peak", site.memory_mib("VmHWM")?, "MiB", Target::Under(1536.0));

    site.kill()?;
    let (began, registrations) = (Instant::now(), nodes.seen.lock().registrations);
    site.start()?;
    ids.push(sbatch(&site, &mut random)?.1);
    row("deep: from kill -9 until sbatch succeeds", began.elapsed().as_secs_f64(), "s", Target::Under(10.0));
    idle::until_back(&site, &nodes, registrations).await?;
    row("deep: until all nodes are back", began.elapsed().as_secs_f64(), "s", Target::Under(30.0));
    check_listing("after kill -9, squeue", &output(site.command("squeue")?.arg("--noheader"))?, &ids)?;
    until_quiet(&nodes).await?;
    let (running, launched) = (Login::connect(&site).await?.counts().await?.running, nodes.launched()?.len());
    ensure!(running as usize + ended.len() == launched, "running jobs were lost in the restart");
    row("deep: memory after the restart", site.memory_mib("VmRSS")?, "MiB", Target::Under(1536.0));
    Ok(())
}

pub async fn until_quiet(nodes: &Nodes) -> Result<()> {
    let began = Instant::now();
    until("no more jobs start", async || {
        Ok(nodes.seen.lock().launches.last().map_or(began, |last| last.2.max(began)).elapsed() > QUIET)
    })
    .await
}

/// Ends running jobs one at a time, and gives them. What one frees may suit no job, or be kept for a wide one.
async fn turnover(nodes: &Nodes, random: &mut Rng, samples: usize) -> Result<Vec<JobId>> {
    let mut running = nodes.seen.lock().launches.clone();
    random.shuffle(&mut running);
    running.truncate(samples);
    let mut times = Vec::new();
    for &(job, node, _) in &running {
        tokio::time::sleep(Duration::from_millis(random.u64(20..60))).await;
        let (before, began) = (nodes.seen.lock().launches.len(), Instant::now());
        nodes.end(node, job)?;
        let next = || nodes.seen.lock().launches.get(before).map(|launch| launch.2 - began);
        until("a job is launched", async || Ok(next().is_some() || began.elapsed() > QUIET / 2)).await?;
        times.extend(next());
    }
    ensure!(!times.is_empty(), "no end was followed by a launch");
    row(
        "deep: from an end to the next launch, median",
        percentile(&mut times, 50),
        "ms",
        Target::Under(10.0),
    );
    row("deep: the same at p99", percentile(&mut times, 99), "ms", Target::Under(100.0));
    let idle = 100.0 - 100.0 * times.len() as f64 / running.len() as f64;
    row("deep: ends after which no job started for a second", idle, "%", Target::None);
    Ok(running.into_iter().map(|(job, ..)| job).collect())
}

fn sbatch(site: &Site, random: &mut Rng) -> Result<(Duration, JobId)> {
    let request = [format!("--ntasks={}", random.u32(1..=64)), format!("--time={}", random.u32(10..=600))];
    let (took, id) = timed(site.command("sbatch")?.args(request).args(["--parsable", "--wrap=true"]))?;
    Ok((took, JobId(id.trim().parse()?)))
}

/// On a thread that has none of the nodes' sockets, which each process would take milliseconds to inherit and close.
pub fn without_sockets(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let apart = || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_FILES)?;
        let open = std::fs::read_dir("/proc/thread-self/fd")?.flatten();
        let open: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        open.into_iter().filter(|&file| file > 2).for_each(|file| _ = nix::unistd::close(file));
        work()
    };
    std::thread::scope(|scope| scope.spawn(apart).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Times each command as a process, while another user lists the whole queue over and over.
fn commands(site: &Site, ids: &mut Vec<JobId>, random: &mut Rng, samples: usize) -> Result<()> {
    let (least, done) = (ids.len(), AtomicBool::new(false));
    let mut times = [("sbatch", Vec::new()), ("squeue -j", Vec::new()), ("muster why", Vec::new())];
    let mut sample = || {
        std::thread::sleep(Duration::from_millis(random.u64(0..20)));
        let (took, id) = sbatch(site, random)?;
        times[0].1.push(took);
        ids.push(id);
        let id = ids[random.usize(..ids.len())];
        let (took, listing) = timed(site.command("squeue")?.args(["--noheader", "-j", &id.to_string()]))?;
        check_listing("squeue -j", &listing, &[id])?;
        times[1].1.push(took);
        let (took, why) = timed(site.command("muster")?.args(["why", &id.to_string()]))?;
        ensure!(why.starts_with(&format!("Job {id} is ")), "muster why said: {why}");
        times[2].1.push(took);
        Ok(())
    };
    let list = || {
        let mut times = Vec::new();
        while times.is_empty() || !done.load(Relaxed) {
            let (took, listing) = timed(site.command("squeue")?.arg("--noheader"))?;
            ensure!(listing.lines().count() >= least, "a full squeue lacks jobs");
            times.push(took);
        }
        Ok(times)
    };
    let (sampled, listings) = std::thread::scope(|scope| {
        let (lister, sampled) = (scope.spawn(list), (0..samples).try_for_each(|_| sample()));
        done.store(true, Relaxed);
        (sampled, lister.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    sampled?;
    row("deep: a full squeue, median", percentile(&mut listings?, 50), "ms", Target::None);
    for (name, mut times) in times {
        row(&format!("deep: {name} meanwhile, median"), percentile(&mut times, 50), "ms", Target::None);
        row("deep: the same at p99", percentile(&mut times, 99), "ms", Target::Under(10.0));
    }
    Ok(())
}
