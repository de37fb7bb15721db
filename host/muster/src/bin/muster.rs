//! The thin client. It answers to Slurm's command names too.

#![no_main]

use clap::{CommandFactory, Parser, Subcommand};
use nix::sys::signal::{SigHandler, Signal, signal};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

/// A workload manager with Slurm's command line, and policies that are swapped while jobs run.
#[derive(Parser)]
#[command(name = "muster", version, after_help = slurm_help())]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write, test, try out and swap policies
    #[command(subcommand)]
    Plugin(muster::plugin::Command),
    /// Check, apply and show muster.toml
    #[command(subcommand)]
    Config(muster::config::Command),
    /// Print a muster.toml for a Slurm site, and on stderr what it leaves out
    ImportSlurm {
        /// The folder with slurm.conf, and perhaps gres.conf, topology.conf and cgroup.conf
        dir: std::path::PathBuf,
    },
    /// Print a token that stands for you at the HTTP API, or a link to the dashboard
    Token(muster::token::Command),
    /// Make a new cluster's configuration and certificate authority, on its controller's host
    Init(muster::hosts::Init),
    /// Get this host its certificate, with the line that `init` or `host invite` printed
    Join(muster::hosts::Join),
    /// Let hosts in, and shut them out
    #[command(subcommand)]
    Host(muster::hosts::Command),
    /// Show the controllers, and which of them leads
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Save the queue, accounting, accounts and plugins, as of one moment, while jobs run
    Backup {
        /// Or - for standard output
        file: std::path::PathBuf,
    },
    /// Put a backup in the place of a stopped controller's store
    Restore(muster::controllers::Restore),
    /// Print this machine's hardware, and the resources and features that it comes to
    Detect(muster::detect::Command),
    /// Say what is wrong with the cluster, and how to mend it
    Doctor(muster::doctor::Command),
    /// Import and draw the tree of switches
    #[command(subcommand)]
    Topology(muster::topology::Command),
    /// Run a whole cluster on this machine
    #[command(subcommand)]
    Dev(muster::dev::Command),
    /// Run a command on another node of this job, as a remote shell for mpirun
    #[command(disable_help_flag = true)]
    Rsh {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "HOST COMMAND")]
        words: Vec<OsString>,
    },
    /// Say what a job waits for, when it should start, and what would start it sooner
    #[command(disable_help_flag = true)]
    Why {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "JOB")]
        words: Vec<OsString>,
    },
    /// Try a policy on a log of jobs, or on this cluster's history
    #[command(disable_help_flag = true)]
    Sim {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "TRACE")]
        words: Vec<OsString>,
    },
    /// Write manual pages and completions beneath two folders: Muster's own, and those for Slurm's names
    #[command(hide = true)]
    Manuals { own: std::path::PathBuf, slurms: std::path::PathBuf },
    /// For pam_exec: move a login into its user's job on this node, or refuse it if they have none
    Adopt(muster::adopt::Command),
}

/// In place of Rust's own start, which reads `/proc/self/maps` and maps a signal stack: a twentieth
/// of what a whole `sbatch` takes.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    // SAFETY: ignoring a signal installs no handler. A closed pipe is then an error, as Rust has it.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) };
    // If a standard stream is closed, a socket would get its number and its output.
    while let Ok(null) =
        nix::fcntl::open("/dev/null", nix::fcntl::OFlag::O_RDWR, nix::sys::stat::Mode::empty())
        && std::os::fd::AsRawFd::as_raw_fd(&null) <= 2
    {
        std::mem::forget(null);
    }
    let code = run();
    let _ = std::io::stdout().flush();
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).map_or(1, Into::into)
}

fn run() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    if arguments.get(1).is_some_and(|first| first == muster_step::HELPER_COMMAND) {
        return muster_stepd::main();
    }
    // Slurm's commands come first, so that they never pay for building clap's parser.
    for (position, argument) in arguments.iter().enumerate().take(2) {
        let name = Path::new(argument).file_name().and_then(OsStr::to_str);
        if let Some(name) = name.filter(|name| muster_slurm::COMMANDS.contains(name))
            && let Some(code) = muster_slurm::run(name, arguments[position + 1..].to_vec())
        {
            return code;
        }
    }
    let outcome = match Arguments::parse_from(arguments).command {
        Command::Plugin(command) => command.run(),
        Command::Config(command) => command.run(),
        Command::ImportSlurm { dir } => muster::config::import_slurm(&dir),
        Command::Token(command) => command.run(),
        Command::Init(command) => command.run(),
        Command::Join(_) => muster::hand_over(),
        Command::Host(command) => command.run(),
        Command::Status { json } => muster::controllers::status(json),
        Command::Backup { file } => muster::controllers::backup(&file),
        Command::Restore(_) => muster::hand_over(),
        Command::Detect(_) => muster::hand_over(),
        Command::Doctor(command) => command.run(),
        Command::Topology(command) => command.run(),
        Command::Dev(command) => command.run(),
        Command::Rsh { words } => return muster_slurm::rsh(words),
        Command::Why { words } => return muster_slurm::why(words),
        Command::Sim { .. } => muster::hand_over(),
        Command::Manuals { own, slurms } => muster::manuals::write(Arguments::command(), &own)
            .and_then(|()| muster::manuals::write_slurms(&slurms)),
        Command::Adopt(command) => command.run(),
    };
    muster::exit_code("muster", outcome)
}

fn slurm_help() -> String {
    format!(
        "Slurm's commands, as `muster NAME` or through a link called NAME:\n  {}",
        muster_slurm::COMMANDS.join(" ")
    )
}
