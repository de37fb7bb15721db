//! What the `muster` and `musterd` programs share, and `muster`'s own commands.
//!
//! Nothing here may name the controller or node crates, or `muster` would link wasmtime and sled.

pub mod adopt;
pub mod config;
pub mod controllers;
pub mod detect;
pub mod dev;
pub mod doctor;
pub mod hosts;
pub mod manuals;
pub mod plugin;
pub mod token;
pub mod topology;

use anyhow::{Context, Result};
use muster_model::config::Config;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

pub fn read_config(path: &Path) -> Result<Config> {
    let read = || -> Result<Config> {
        let path = std::path::absolute(path)?;
        Ok(Config::parse(&std::fs::read_to_string(&path)?, path.parent().unwrap_or(&path))?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// Has `musterd` carry out this command line in place of this program.
pub fn hand_over() -> Result<()> {
    use std::os::unix::process::CommandExt;
    let musterd = std::env::current_exe()?.with_file_name("musterd");
    let error = std::process::Command::new(&musterd).args(std::env::args_os().skip(1)).exec();
    Err(error).with_context(|| format!("cannot run {}", musterd.display()))
}

/// Prints an error with its causes. A reader that stopped early, as `head` does, is no error.
pub fn exit_code(program: &str, outcome: Result<()>) -> ExitCode {
    let is_closed_pipe = |error: &std::io::Error| error.kind() == ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            eprintln!("{program}: error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// For a shell.
fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
    Ok(shlex::try_quote(text)?.into_owned())
}
