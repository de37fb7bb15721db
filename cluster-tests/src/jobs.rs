//! Submitting jobs, and watching them.

use crate::{Cluster, assert_contains, expect, succeed};
use nix::unistd::User;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A line of shell that waits for [`Cluster::open_gate`], in the work folder.
pub const AWAIT_GATE: &str = "until [ -e gate ]; do sleep 0.05; done";

const FINISHED: [&str; 7] =
    ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE"];

impl Cluster {
    /// Submits a bash script, and gives the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, body: &str) -> String {
        succeed(&mut self.sbatch(options, body))
    }

    /// The command that [`Self::submit`] runs.
    pub fn sbatch(&self, options: &str, body: &str) -> Command {
        let mut command =
            self.command(&format!(r#"printf '#!/bin/bash\n%s\n' "$1" | sbatch --parsable {options}"#));
        command.arg(body);
        command
    }

    /// Submits a job, and returns once its script has begun.
    #[track_caller]
    pub fn running(&self, options: &str, body: &str) -> String {
        let job = self.submit(options, &format!("echo yes > began.$SLURM_JOB_ID\n{body}"));
        self.expect_file(&format!("began.{job}"), "yes");
        job
    }

    pub fn open_gate(&self) {
        std::fs::write(self.path("gate"), "").unwrap();
    }

    /// A job's values for a format of `squeue`.
    #[track_caller]
    pub fn field(&self, job: &str, format: &str) -> String {
        self.sh(&format!("squeue -h -t all -j {job} -o '{format}'"))
    }

    /// Waits for a job, or every task of an array, to end, and checks how it did.
    #[track_caller]
    pub fn finish(&self, job: &str, state: &str) {
        let states = || self.sh(&format!("squeue -h -t all -j {job} -o %T | sort -u"));
        expect(&format!("job {job} has ended"), true, || {
            states().lines().all(|state| FINISHED.contains(&state))
        });
        assert_eq!(
            states(),
            state,
            "{}\n{}",
            self.sh(&format!("scontrol show job {job} | head -50 || true")),
            self.output(job)
        );
    }

    /// Waits for a job to fail with this exit code and signal, such as `3:0`.
    #[track_caller]
    pub fn finish_with(&self, job: &str, exit: &str) {
        self.finish(job, "FAILED");
        assert_contains(&self.sh(&format!("scontrol show job {job}")), &format!(" ExitCode={exit}"));
    }

    /// Runs a job that has to succeed, and gives what it printed.
    #[track_caller]
    pub fn batch(&self, options: &str, body: &str) -> String {
        let job = self.submit(options, body);
        self.finish(&job, "COMPLETED");
        self.output(&job)
    }

    /// The job's default output file.
    pub fn output(&self, job: &str) -> String {
        self.read(&format!("slurm-{job}.out"))
    }

    /// Waits for a script to write a process id to this file.
    #[track_caller]
    pub fn pid_in(&self, name: &str) -> i32 {
        expect(name, false, || self.read(name).is_empty());
        self.read(name).parse().unwrap()
    }

    /// Has a command run as the user `nobody`. See [`crate::has_root`].
    pub fn as_nobody(&self, command: Command) -> Command {
        self.as_user("nobody", command)
    }

    /// Debian and Red Hat both have `nobody`, `daemon`, `bin`, `lp` and `mail`.
    pub fn as_user(&self, name: &str, mut command: Command) -> Command {
        let user =
            User::from_name(name).unwrap().unwrap_or_else(|| panic!("this machine has no user {name}"));
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        command
    }
}
