//! Runs the programs that a plugin was granted.

use super::blocking;
use crate::bindings::host::programs::{Host, Outcome};
use crate::instance::State;
use muster_model::Power;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::Instant;

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

impl Host for State {
    fn run(
        &mut self,
        path: String,
        arguments: Vec<String>,
        environment: Vec<(String, String)>,
        input: Vec<u8>,
    ) -> wasmtime::Result<Result<Outcome, String>> {
        Ok(self.powers.require(Power::Program, &path).and_then(|()| {
            let mut command = Command::new(&path);
            command.args(arguments).env_clear().envs(environment).current_dir("/");
            run(command, &input, self.deadline).map_err(|error| format!("{path}: {error}"))
        }))
    }
}

pub(super) fn run(mut command: Command, input: &[u8], deadline: Instant) -> io::Result<Outcome> {
    // Files and not pipes, so that a daemon which the program leaves behind holds nothing up.
    let (mut stdin, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    command.process_group(0).stdin(stdin).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let mut child = blocking::until(deadline, move || command.spawn())?;
    let group = Pid::from_raw(child.id() as i32);
    let status = blocking::until(deadline, move || child.wait()).inspect_err(|_| {
        let _ = killpg(group, Signal::SIGKILL);
    })?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.take(MAX_OUTPUT_BYTES).read_to_end(&mut printed)?;
    Ok(Outcome {
        status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(255) as u32,
        output: printed,
    })
}
