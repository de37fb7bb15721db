//! `salloc`.

pub mod held;
pub mod sections;
pub mod waiting;

use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, no_effect, refused, say, works};
use crate::spelling::signal;
use crate::{allocation, job_env, task_env};
use held::{Held, Wish};
use muster_model::{Exit, Interactive, Job, JobState};
use muster_wire::{Reply, Request};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, Signal::*, kill};
use nix::unistd::Pid;
use sections::Sections;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use waiting::{Happening, Inbox};

pub static COMMAND: Command = Command {
    name: "salloc",
    summary: "Get an allocation, run a command or a shell on this host, and give the allocation back.",
    operands: "[: OPTIONS]... [COMMAND [ARGUMENT]...]",
    options: &[OPTIONS, INTERACTIVE, allocation::OPTIONS, cli::CLUSTER, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("--bell $SALLOC_BELL", "Ring the terminal's bell when the allocation is granted."),
    no_effect("--get-user-env [=MODE]", "the command has salloc's own environment"),
    works("-K --kill-command [=SIGNAL] $SALLOC_KILL_CMD", "Signal the command if the allocation is revoked."),
    works("--no-bell $SALLOC_NO_BELL", "Do not ring it."),
    works("--no-shell", "Leave the allocation for `srun --jobid`, until it is cancelled or its time is up."),
];

/// What `srun` has too.
pub const INTERACTIVE: &[Opt] = &[
    works(
        "-I --immediate [=SECONDS] $SBATCH_IMMEDIATE",
        "Give up if it cannot start within this time, or 1 second.",
    ),
    works("-Q --quiet", "Say only what is wrong."),
    works("--test-only", "Check the job and say when it could start, but submit nothing."),
    works("-v --verbose", "Say more of what is being done."),
    refused("--x11 [=WHICH]", "X11 is not forwarded; use `ssh -X` to a node of the job"),
];

fn main(args: Vec<String>) -> Outcome {
    let Sections { whole, parts } = Sections::read(&COMMAND, args, false)?;
    whole.screen()?;
    let on_revoke = whole.read("kill-command", |text| match text {
        "" if std::io::stdin().is_terminal() => Ok(SIGHUP),
        "" => Ok(SIGTERM),
        text => Signal::try_from(signal::parse(text)?).map_err(|_| "it cannot be a real-time signal".into()),
    })?;
    let inbox = Inbox::new(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCHLD])?;
    let mut daemon = Daemon::to_submit(&whole, "salloc: error: Job submit/allocate failed: ")?;
    let command = whole.operands.first().map(String::as_str);
    let (name, kind) = match whole.has("no-shell") {
        true => ("no-shell", Interactive::Detached),
        false => (command.map_or("interactive", base_name), Interactive::Attended),
    };
    let announce = |id, waits| match waits {
        true => {
            say(format_args!("Pending job allocation {id}"));
            say(format_args!("job {id} queued and waiting for resources"));
        }
        false => say(format_args!("job {id} has been allocated resources")),
    };
    let held = Held::obtain(
        &Wish { parts: &parts, name, command, kind, starts_step: false, announce },
        &whole,
        &mut daemon,
        &inbox,
    )?;
    let tell = |line: String| (!whole.has("quiet")).then(|| say(line));
    tell(format!("Granted job allocation {}", held.id));
    if whole.has("verbose") {
        say(format_args!("Nodes {} are ready for job", held.nodes()));
    }
    if whole.last_of(&["bell", "no-bell"]).is_some_and(|entry| entry.name == "bell") {
        eprint!("\x07");
    }
    if kind == Interactive::Detached {
        return Ok(());
    }

    let ran =
        hostfile(&held).and_then(|file| attend(start(&whole, &held, &file, &mut daemon)?, &inbox, on_revoke));
    if !matches!(ran, Ok((_, true))) {
        tell(format!("Relinquishing job allocation {}", held.id));
        daemon.lead = "salloc: error: Unable to clean up job allocation: ";
        daemon.call(&Request::Release(held.id, ran.as_ref().map_or(Exit::Code(1), |&(exit, _)| exit)))?;
    }
    Err(Failure::Exit(ran?.0.status() as u8))
}

pub fn base_name(command: &str) -> &str {
    command.rsplit('/').next().unwrap_or(command)
}

/// Says why an allocation has ended under its holder.
pub fn say_revoked(job: &Job) {
    if job.ending.unwrap_or(job.state) == JobState::Timeout {
        say(format_args!("Job {} has exceeded its time limit and its allocation has been revoked.", job.id));
    } else {
        let note = job.note.as_ref().map_or(String::new(), |note| format!(" ({note})"));
        say(format_args!("Job allocation {} has been revoked.{note}", job.id));
    }
}

/// It has no name but salloc's own for it under /proc, so it goes when salloc does, however that is.
fn hostfile(held: &Held) -> Result<File, Failure> {
    let file = memfd_create("hostfile", MFdFlags::MFD_CLOEXEC).map(File::from).map_err(Failure::error)?;
    (&file).write_all(task_env::hostfile(&held.launch).as_bytes()).map(|()| file).map_err(Failure::error)
}

fn start(given: &Given, held: &Held, hostfile: &File, daemon: &mut Daemon) -> Result<Child, Failure> {
    let hostfile = format!("/proc/{}/fd/{}", std::process::id(), hostfile.as_raw_fd());
    let shell = std::env::var("SHELL").unwrap_or_else(|_| "/bin/sh".into());
    let (program, arguments) = given.operands.split_first().unwrap_or((&shell, &[]));
    let mut command = std::process::Command::new(program);
    command.args(arguments).env(muster_step::HOSTFILE_VARIABLE, hostfile);
    // So that its commands reach the cluster that has the job.
    command.envs(
        daemon
            .chosen
            .iter()
            .flat_map(|cluster| &cluster.socket)
            .map(|socket| (muster_wire::SOCKET_VARIABLE, socket)),
    );
    if let Some(folder) = given.get("chdir") {
        command.current_dir(folder);
    }
    for (name, _) in std::env::vars_os().filter(|(name, _)| job_env::is_inherited(name.as_bytes())) {
        command.env_remove(name);
    }
    let mut variables = task_env::job_variables(&daemon.cluster(false)?.name, "", &held.launch, &held.spec);
    variables.extend(task_env::master_variables(&held.launch.job, |name| std::env::var(name).ok()));
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.envs(
        allocation::STEP_VARIABLES.iter().filter_map(|&(option, name)| Some((name, given.get(option)?))),
    );
    // A child inherits the signals that are blocked.
    let blocked = SigSet::empty().thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(Failure::error)?;
    let child = command.spawn();
    blocked.thread_set_mask().map_err(Failure::error)?;
    child.map_err(|error| Failure::error(format!("Unable to exec command \"{program}\"")).because(error))
}

/// Gives the command's exit, and whether the allocation ended first.
fn attend(mut child: Child, inbox: &Inbox, on_revoke: Option<Signal>) -> Result<(Exit, bool), Failure> {
    let (pid, mut is_revoked) = (Pid::from_raw(child.id() as i32), false);
    loop {
        if let Some(status) = child.try_wait().map_err(Failure::error)? {
            let code = Exit::Code(status.code().unwrap_or(1) as u8);
            return Ok((status.signal().map_or(code, |signal| Exit::Signal(signal as u8)), is_revoked));
        }
        let signal = match inbox.next(None) {
            Some(Happening::Reply(Ok(Reply::Over(job)))) => {
                is_revoked = true;
                say_revoked(&job);
                on_revoke
            }
            Some(Happening::Reply(Err(failure))) => {
                failure.report();
                None
            }
            Some(Happening::Signal(signal @ (SIGHUP | SIGTERM))) => Some(signal),
            // The terminal sends its own signals to the command too.
            _ => None,
        };
        let _ = signal.map(|signal| kill(pid, signal));
    }
}
