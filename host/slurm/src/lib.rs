//! Slurm's dialect: its commands, their options and output, a job's variables, and `slurm.conf`.

// A job in JSON is one long `json!`.
#![recursion_limit = "256"]

pub mod api;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod job_env;
pub mod job_files;
pub mod site;

mod allocation;
mod cli;
#[cfg(test)]
mod compatibility;
mod job_row;
mod json;
mod listing;
mod node_state;
mod sacct;
mod sacctmgr;
mod salloc;
mod sattach;
mod sbatch;
mod sbcast;
mod scancel;
mod scontrol;
mod sdiag;
mod seff;
mod sinfo;
mod spelling;
mod sprio;
mod squeue;
mod sreport;
mod srun;
mod sshare;
mod sstat;
mod step_row;
mod switch_tree;
mod why;

pub use cli::declared::option_begun_by;
pub use cli::users::uid_of_name;
pub use cli::{Command, Opt};
pub use srun::task_env;

use std::ffi::OsString;
use std::process::ExitCode;

pub const ALL: [&cli::Command; 17] = [
    &sbatch::COMMAND,
    &srun::COMMAND,
    &salloc::COMMAND,
    &sattach::COMMAND,
    &sbcast::COMMAND,
    &squeue::COMMAND,
    &sinfo::COMMAND,
    &scancel::COMMAND,
    &scontrol::COMMAND,
    &sacct::COMMAND,
    &sstat::COMMAND,
    &seff::COMMAND,
    &sdiag::COMMAND,
    &sacctmgr::COMMAND,
    &sshare::COMMAND,
    &sprio::COMMAND,
    &sreport::COMMAND,
];

/// The names that [`run`] answers to.
pub const COMMANDS: &[&str] = &{
    let (mut names, mut at) = ([""; ALL.len()], 0);
    while at < ALL.len() {
        names[at] = ALL[at].name;
        at += 1;
    }
    names
};

/// Runs one of Slurm's commands with the arguments after its name. None if there is no such command.
pub fn run(command: &str, args: Vec<OsString>) -> Option<ExitCode> {
    Some(ALL.into_iter().find(|known| known.name == command)?.run(args))
}

/// A time as the commands show it.
pub fn show_time(time: muster_model::Timestamp) -> String {
    spelling::date::show(Some(time), "").to_string()
}

/// A past time: `90s`, `30m`, `12h`, `7d` or `2w` ago, or as `sacct --starttime` spells it.
pub fn past_time(text: &str) -> Result<muster_model::Timestamp, String> {
    let units = [('s', "seconds"), ('m', "minutes"), ('h', "hours"), ('d', "days"), ('w', "weeks")];
    let ago = units.iter().find_map(|(letter, unit)| {
        Some(format!("now-{}{unit}", text.to_ascii_lowercase().strip_suffix(*letter)?.parse::<u32>().ok()?))
    });
    let parsed = spelling::date::parse(ago.as_deref().unwrap_or(text), spelling::date::Tense::Past);
    parsed.map_err(|spelling::Cause(cause)| {
        format!("it is neither an age such as 7d or 12h, nor a time: {cause}")
    })
}

/// Runs `muster rsh` with the arguments after its name.
pub fn rsh(args: Vec<OsString>) -> ExitCode {
    srun::rsh::COMMAND.run(args)
}

/// Runs `muster why` with the arguments after its name.
pub fn why(args: Vec<OsString>) -> ExitCode {
    why::COMMAND.run(args)
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
