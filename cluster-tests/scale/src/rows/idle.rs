//! Many nodes with nothing to do.

use super::cluster;
use crate::Options;
use crate::nodes::{Jobs, Nodes};
use crate::report::{Target, row};
use crate::site::{Site, output, until};
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};

pub async fn run(options: &Options) -> Result<()> {
    let (mut site, _login, nodes) = cluster(options.scaled(10_000), "", Jobs::EndAtOnce).await?;
    // Each node reports its status once in this time.
    let span = Duration::from_secs(options.scaled(30) as u64);
    tokio::time::sleep(span / 10).await;
    let (before, registrations) = (site.cpu_time()?, nodes.seen.lock().registrations);
    tokio::time::sleep(span).await;
    let share = 100.0 * (site.cpu_time()? - before).div_duration_f64(span);
    ensure!(nodes.seen.lock().registrations == registrations, "nodes lost their connections while idle");
    row(&format!("idle: {} pretend nodes", site.nodes), share, "% core", Target::Under(20.0));
    row("idle: memory", site.memory_mib("VmRSS")?, "MiB", Target::None);

    site.kill()?;
    let (began, registrations) = (Instant::now(), nodes.seen.lock().registrations);
    site.start()?;
    until_back(&site, &nodes, registrations).await?;
    row("idle: all reconnect after kill -9", began.elapsed().as_secs_f64(), "s", Target::Under(30.0));
    Ok(())
}

/// Until each node has registered again, and the controller says so too.
pub async fn until_back(site: &Site, nodes: &Nodes, registrations_before: usize) -> Result<()> {
    until("the nodes reconnect", async || {
        let seen = nodes.seen.lock();
        Ok(seen.registered == site.nodes && seen.registrations >= registrations_before + site.nodes)
    })
    .await?;
    until("sinfo has them all", async || {
        let listing =
            output(site.command("sinfo")?.args(["--noheader", "--Node", "--responding", "--format=%N"]))?;
        Ok(listing.lines().count() == site.nodes)
    })
    .await
}
