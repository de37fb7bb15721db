//! `muster adopt`: moves a login into its user's job on this node, or refuses it. `pam_exec` calls it.

use anyhow::{Context, Result, bail, ensure};
use muster_model::{JobFilter, JobState};
use muster_wire::{Client, Reply, Request};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Command {
    /// Who is logging in
    #[arg(long, env = "PAM_USER")]
    user: String,
    /// The node's muster.sock, since PAM passes no environment on
    #[arg(long, env = "MUSTER_SOCKET", value_name = "PATH")]
    socket: std::path::PathBuf,
    /// Which of PAM's stacks is calling
    #[arg(long, env = "PAM_TYPE", hide = true)]
    phase: Option<String>,
    /// End this process and its descendants once the user has no job here
    #[arg(long, hide = true)]
    watch: Option<i32>,
}

impl Command {
    pub fn run(self) -> Result<()> {
        if self.phase.as_deref() == Some("close_session") {
            return Ok(());
        }
        let uid = muster_slurm::uid_of_name(&self.user)
            .with_context(|| format!("there is no user {}", self.user))?;
        // Root has to be able to reach a node whose daemon is broken.
        if uid == 0 {
            return Ok(());
        }
        let mut client = Client::at(&self.socket);
        if let Some(login) = self.watch {
            return watch(Pid::from_raw(login), || has_job_here(&mut client, uid));
        }
        match client.call(&Request::Adopt { uid, pid: getppid().as_raw() })? {
            Reply::Adopted { is_confined: true } => return Ok(()),
            Reply::Adopted { is_confined: false } => {}
            Reply::Refused(refusal) => bail!("Access denied to {}: {}", self.user, refusal.detail),
            _ => bail!("the daemon did not say whether it took the login"),
        }
        // No cgroup will end it with the job.
        let mut watcher = std::process::Command::new(std::env::current_exe()?);
        watcher
            .args(["adopt", "--user", &self.user, "--watch", &getppid().to_string(), "--socket"])
            .arg(self.socket);
        watcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
        Ok(())
    }
}

fn has_job_here(client: &mut Client, uid: u32) -> Result<bool> {
    let Reply::Here(host) = client.call(&Request::Here)? else {
        bail!("the daemon does not say which host it is")
    };
    let (uids, states) = (vec![uid], vec![JobState::Running, JobState::Suspended]);
    match client.call(&Request::Jobs(JobFilter {
        uids,
        states,
        nodes: vec![host.name],
        ..JobFilter::default()
    }))? {
        Reply::Jobs(page) => Ok(!page.jobs.is_empty()),
        Reply::Refused(refusal) => Err(refusal.into()),
        _ => Ok(false),
    }
}

fn watch(login: Pid, mut has_job: impl FnMut() -> Result<bool>) -> Result<()> {
    ensure!(login.as_raw() > 1, "the login has ended already");
    // This stays the file of that one process, whichever takes its id later.
    let status = File::open(format!("/proc/{login}/stat"))?;
    let is_there = || status.read_at(&mut [0], 0).is_ok();
    // A daemon that is away says nothing about the job.
    while is_there() && has_job().unwrap_or(true) {
        std::thread::sleep(LOOK_EVERY);
    }
    if is_there() {
        for pid in muster_stepd::descendants(login) {
            let _ = kill(pid, Signal::SIGKILL);
        }
        kill(login, Signal::SIGTERM)?;
    }
    Ok(())
}
