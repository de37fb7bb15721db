//! Runs the programs that a plugin was granted.

use crate::bindings::host::programs::{Host, Outcome};
use crate::instance::State;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::sync::mpsc;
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
        if !self.programs.contains(&path) {
            return Ok(Err(format!(
                "{path} is not granted: add it to `programs` under [plugins.{}]",
                self.name
            )));
        }
        let mut command = Command::new(&path);
        command.args(arguments).env_clear().envs(environment).current_dir("/").process_group(0);
        Ok(run(command, &input, self.deadline).map_err(|error| format!("{path}: {error}")))
    }
}

fn run(mut command: Command, input: &[u8], deadline: Instant) -> io::Result<Outcome> {
    // Files and not pipes, so that a daemon which the program leaves behind holds nothing up.
    let (mut stdin, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut child = command.stdin(stdin).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let group = Pid::from_raw(child.id() as i32);
    let (ended, end) = mpsc::channel();
    std::thread::Builder::new().name("program".into()).spawn(move || ended.send(child.wait()).is_ok())?;
    let Ok(status) = end.recv_timeout(deadline.saturating_duration_since(Instant::now())) else {
        killpg(group, Signal::SIGKILL)?;
        return Err(io::Error::new(io::ErrorKind::TimedOut, "it was killed at the plugin's deadline"));
    };
    let status = status?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.take(MAX_OUTPUT_BYTES).read_to_end(&mut printed)?;
    Ok(Outcome {
        status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(255) as u32,
        output: printed,
    })
}
