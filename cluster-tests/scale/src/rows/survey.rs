//! Each command and each kind of HTTP request, on a full cluster and on one ten times its size.

use super::deep::{until_quiet, without_sockets};
use super::{cluster, timed};
use crate::Options;
use crate::nodes::Jobs;
use crate::report::percentile;
use crate::site::{Site, output};
use anyhow::{Context, Result, ensure};
use std::process::Command;

const REPEATS: usize = 3;
/// `JOB` is one that waits, and `USER` the busiest. Those that change the queue come last.
const COMMANDS: &[&str] = &[
    "squeue",
    "squeue --user USER",
    "squeue --format %i,%Z",
    "squeue --json --user USER",
    "squeue --start --user USER",
    "sinfo",
    "sinfo --Node --long",
    "scontrol show job JOB",
    "scontrol show node",
    "scontrol show topology",
    "sprio --user USER",
    "sshare --all",
    "sacct --user USER",
    "sacct --allusers",
    "sacctmgr show associations",
    "sreport cluster utilization end=now",
    "sdiag",
    "muster why JOB",
    "muster plugin list",
    "muster config check muster.toml",
    "muster backup backup",
    "GET api/v1/jobs?order=queue&limit=50",
    "GET api/v1/jobs?order=queue&limit=50&search=study7",
    "GET api/v1/jobs?order=start&state=R,S&limit=1000",
    "GET api/v1/nodes",
    "GET metrics",
    "sbatch --test-only --nodes 2 --wrap true",
    "sbatch --nodes 2 --wrap true",
    "scontrol update JobId=JOB Comment=changed",
    "scontrol reconfigure",
    "muster plugin load fifo",
    "scancel --state PENDING --user USER",
];

pub async fn run(options: &Options) -> Result<()> {
    let mut columns = Vec::new();
    for size in [1, 10] {
        let (site, login, nodes) = cluster(options.scaled(100 * size), "", Jobs::RunUntilEnded).await?;
        let ids =
            login.submit(&mut site.workload(options.seed), options.scaled(10_000 * size).max(1000)).await?;
        until_quiet(&nodes).await?;
        let launched = nodes.launched()?;
        let waiting = ids.iter().rfind(|id| launched.binary_search(id).is_err()).context("no job waits")?;
        let mut times = Vec::new();
        without_sockets(|| {
            COMMANDS.iter().try_for_each(|line| {
                time(&site, &line.replace("JOB", &waiting.to_string())).map(|took| times.push(took))
            })
        })?;
        columns.push((format!("{} nodes, {} jobs", site.nodes, ids.len()), times));
    }
    println!("{:56}{:>24}{:>28}", "survey: ms", columns[0].0, columns[1].0);
    for (at, line) in COMMANDS.iter().enumerate() {
        println!("  {line:54}{:24.1}{:28.1}", columns[0].1[at], columns[1].1[at]);
    }
    Ok(())
}

/// The median of a few runs, or one run of a change. A query has to print something.
fn time(site: &Site, line: &str) -> Result<f64> {
    let line = line.replace("USER", &crate::workload::user(0).uid.to_string());
    let words: Vec<&str> = line.split(' ').collect();
    let mut command = site.command(words[0])?;
    command.args(&words[1..]);
    if let ["GET", path] = words[..] {
        let link = output(site.command("muster")?.args(["token", "--link"]))?;
        let (url, token) = link.trim().split_once("#token=").context("the link has no token")?;
        command = Command::new("curl");
        if output(Command::new("curl").arg("--version")).is_err() {
            eprintln!("skipped: {line} needs curl");
            return Ok(f64::NAN);
        }
        command.args([
            "--silent",
            "--show-error",
            "--fail",
            "--noproxy",
            "*",
            "--oauth2-bearer",
            token,
            &format!("{url}{path}"),
        ]);
    }
    let is_silent = ["update", "reconfigure", "scancel", "backup", "--test-only", "load"]
        .iter()
        .any(|word| line.contains(word));
    let mut times = Vec::new();
    for _ in 0..if is_silent { 1 } else { REPEATS } {
        let (took, text) = timed(&mut command)?;
        ensure!(is_silent || !text.is_empty(), "{line} printed nothing");
        times.push(took);
    }
    Ok(percentile(&mut times, 50))
}
