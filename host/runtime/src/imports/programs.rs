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
    let kill = |group| killpg(group, Signal::SIGKILL).unwrap_or(());
    let (started, group) = mpsc::channel();
    let ended = blocking::until(deadline, move || {
        let mut child = command.spawn()?;
        let group = Pid::from_raw(child.id() as i32);
        // The caller may have given up before there was anything to kill.
        if started.send(group).is_err() || Instant::now() >= deadline {
            kill(group);
        }
        child.wait()
    });
    let status = ended.inspect_err(|_| group.try_iter().for_each(kill))?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.take(MAX_OUTPUT_BYTES).read_to_end(&mut printed)?;
    Ok(Outcome {
        status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(255) as u32,
        output: printed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn no_program_outlives_the_deadline_however_soon_that_comes() {
        let folder = tempfile::tempdir().unwrap();
        for micros in (0..2000).step_by(50) {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", "sleep 1; touch survived"]).current_dir(&folder);
            let outcome = run(command, &[], Instant::now() + Duration::from_micros(micros));
            assert_eq!(outcome.map_or(137, |outcome| outcome.status), 137);
        }
        std::thread::sleep(Duration::from_millis(1500));
        assert!(!folder.path().join("survived").exists());
    }
}
