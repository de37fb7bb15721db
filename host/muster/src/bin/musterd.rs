//! The daemons.

use anyhow::Result;
use clap::Parser;
use muster::plugin::Authoring;
use muster_wire::lock::{self, Lock};
use std::path::PathBuf;
use std::process::ExitCode;
use tracing::Level;

/// Muster's daemons. They stay in the foreground, and log to stderr.
#[derive(Parser)]
#[command(name = "musterd", version)]
struct Arguments {
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, global = true, env = "MUSTER_LOG", default_value = "info")]
    log: Level,
    #[command(subcommand)]
    daemon: Daemon,
}

#[derive(clap::Subcommand)]
enum Daemon {
    /// Hold the queue, and decide what runs where
    Controller {
        /// The cluster's muster.toml
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Run the controller's jobs on this host, and serve its users
    Node {
        /// The cluster's muster.toml
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The node's name, as its certificate has it
        #[arg(long)]
        name: String,
        /// Where other nodes send the output of steps whose srun runs here, such as an address on
        /// InfiniBand. Port 0 is any [default: the address that reaches the controller]
        #[arg(long, value_name = "ADDRESS:PORT")]
        advertise: Option<std::net::SocketAddr>,
    },
    /// Start a node's jobs and hold their exit codes. A node starts one if none is running
    Keeper {
        /// The node's state folder
        #[arg(long, value_name = "FOLDER")]
        dir: PathBuf,
        /// End the keeper that is running, and its jobs
        #[arg(long)]
        stop: bool,
    },
    /// The part of `muster plugin` that needs no cluster
    #[command(subcommand, hide = true)]
    Plugin(Authoring),
    /// Try a policy on a log of jobs, or on this cluster's history, with a virtual clock
    #[command(hide = true, override_usage = "muster sim <TRACE|--history AGE> [OPTIONS]")]
    Sim(Box<muster_sim::Arguments>),
    /// Host libpmix for a step
    #[command(name = muster_pmi::PMIX_COMMAND, hide = true)]
    Pmix,
}

fn main() -> ExitCode {
    let Arguments { log, daemon } = Arguments::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(log).with_target(false).init();
    // Users type `muster` for what it hands over.
    muster::exit_code(
        if matches!(daemon, Daemon::Plugin(_) | Daemon::Sim(_)) { "muster" } else { "musterd" },
        run(daemon),
    )
}

fn run(daemon: Daemon) -> Result<()> {
    match daemon {
        Daemon::Controller { config } => {
            let _lock = Lock::take(&muster::read_config(&config)?.controller_dir().join(lock::DAEMON))?;
            muster_controller::run(&config)?;
        }
        Daemon::Node { config, name, advertise } => {
            muster_node::run(muster::read_config(&config)?, name, advertise)?
        }
        Daemon::Keeper { dir, stop: false } => muster_node::keeper::run(&std::path::absolute(dir)?)?,
        Daemon::Plugin(command) => author(command)?,
        Daemon::Sim(arguments) => arguments.run(&mut std::io::stdout())?,
        Daemon::Pmix => muster_pmi::serve_pmix()?,
        Daemon::Keeper { dir, stop: true } => muster_node::keeper::stop(&dir)?,
    }
    Ok(())
}

fn author(command: Authoring) -> Result<()> {
    let out = &mut std::io::stdout();
    Ok(match command {
        Authoring::New { dir, kind, lang } => {
            muster_author::new(&dir, kind, lang.eq_ignore_ascii_case("python"), out)
        }
        Authoring::Build { dir } => {
            muster_author::build(&dir).map(|component| println!("{}", component.display()))
        }
        Authoring::Test { dir, component } => muster_author::test(&dir, component, out),
        Authoring::Inspect { file, json } => muster_author::inspect(&file, json, out),
    }?)
}
