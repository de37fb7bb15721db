//! Slurm's dialect: its commands, their options and output, a job's variables, and `slurm.conf`.
#![allow(dead_code)]

pub mod job_env;
pub mod job_files;
pub mod site;

mod spelling;

pub const COMMANDS: &[&str] = &[];

pub fn run(_command: &str, _args: Vec<std::ffi::OsString>) -> Option<std::process::ExitCode> {
    None
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
