//! The benches.

pub mod deep;
pub mod flow;
pub mod history;
pub mod idle;
pub mod real;
pub mod survey;

use crate::login::Login;
use crate::nodes::{Jobs, Nodes};
use crate::site::{Site, output};
use anyhow::{Result, ensure};
use muster_model::JobId;
use std::process::Command;
use std::time::{Duration, Instant};

/// A controller with its users enrolled, and its nodes connected.
async fn cluster(nodes: usize, settings: &str, jobs: Jobs) -> Result<(Site, Login, Nodes)> {
    let mut site = Site::new(nodes, settings)?;
    site.start()?;
    let login = Login::connect(&site).await?;
    login.enrol_users().await?;
    let nodes = Nodes::boot(&site, jobs).await?;
    Ok((site, login, nodes))
}

fn timed(command: &mut Command) -> Result<(Duration, String)> {
    let began = Instant::now();
    output(command).map(|text| (began.elapsed(), text))
}

/// That a listing begins its lines with just these ids, which are in rising order.
fn check_listing(what: &str, listing: &str, wanted: &[JobId]) -> Result<()> {
    let ids = listing.lines().map(|line| line.split_whitespace().next().unwrap_or(line).parse().map(JobId));
    let mut ids = ids.collect::<Result<Vec<_>, _>>()?;
    ids.sort_unstable();
    ensure!(
        ids == wanted,
        "{what} has {} jobs, which are not the {} that it should",
        ids.len(),
        wanted.len()
    );
    Ok(())
}
