//! Real processes, on this machine as a node that confines them.

use crate::Options;
use crate::report::{Target, row};
use crate::site::{output, program};
use anyhow::{Result, ensure};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// Each task notes its index and its cgroups.
const TASK: &str = r#"#!/bin/sh
while read -r group; do groups="$groups $group"; done < /proc/self/cgroup
echo "${SLURM_ARRAY_TASK_ID:-$1}$groups" >> ledger
"#;

pub fn run(options: &Options) -> Result<()> {
    let folder = tempfile::TempDir::with_prefix("muster-scale-")?;
    let dev = |verb| output(Command::new(program("muster")?).args(["dev", verb, "--dir"]).arg(folder.path()));
    dev("up")?;
    let measured = measure(folder.path(), options.scaled(5000));
    dev("down").and(measured)
}

fn measure(folder: &Path, tasks: usize) -> Result<()> {
    let sh = |line: &str| {
        output(Command::new("sh").args(["-c", &format!(". ./env && {line}")]).current_dir(folder))
    };
    fs::write(folder.join("task"), TASK)?;
    // Gives the rate, and how many tasks were in a cgroup that this program is not.
    let rate = |line: &str| {
        fs::write(folder.join("ledger"), "")?;
        let began = Instant::now();
        sh(line)?;
        let rate = tasks as f64 / began.elapsed().as_secs_f64();
        let (ledger, own) =
            (fs::read_to_string(folder.join("ledger"))?, fs::read_to_string("/proc/self/cgroup")?);
        let marks = || ledger.lines().filter_map(|line| line.split_once(' '));
        let mut indices = marks().map(|(index, _)| index.parse()).collect::<Result<Vec<usize>, _>>()?;
        indices.sort_unstable();
        ensure!(indices.into_iter().eq(1..=tasks), "not every task ran exactly once");
        Ok((rate, marks().filter(|(_, groups)| !groups.split(' ').eq(own.lines())).count()))
    };
    let (floor, _) = rate(&format!("chmod +x task && seq {tasks} | xargs -n1 -P$(nproc) ./task"))?;
    let (array, confined) = rate(&format!("sbatch --wait --output=/dev/null --array=1-{tasks} task"))?;
    if confined < tasks {
        println!("real: skipped, since this user cannot confine jobs here; `muster doctor` says why");
        return Ok(());
    }
    row("real: the floor, a process for each task and no manager", floor, "tasks/s", Target::None);
    row(
        &format!("real: an array of {tasks}, in cgroups"),
        array,
        "tasks/s",
        Target::AtLeast((floor / 2.0).round()),
    );
    Ok(())
}
