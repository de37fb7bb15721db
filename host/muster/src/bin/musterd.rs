//! The daemons.

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use muster::controllers::Restore;
use muster::hosts::{DEFAULT_CONFIG, OWN_NODE};
use muster::plugin::Authoring;
use muster_controller::Ending;
use muster_wire::lock::{self, Lock};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

/// Most of what one thread makes another frees, at which the C library's is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Muster's daemons. They stay in the foreground, and log to stderr.
#[derive(Parser)]
#[command(name = "musterd", version)]
struct Arguments {
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, global = true, env = "MUSTER_LOG", default_value = "info")]
    log: Level,
    /// Log a line of JSON for each event
    #[arg(long, global = true, env = "MUSTER_LOG_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    log_json: bool,
    #[command(subcommand)]
    daemon: Daemon,
}

#[derive(clap::Subcommand)]
enum Daemon {
    /// Hold the queue, and decide what runs where
    Controller {
        /// The cluster's muster.toml
        #[arg(long, value_name = "FILE", env = "MUSTER_CONFIG", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
        /// Which of several controllers this is
        #[arg(long, env = "MUSTER_CONTROLLER", default_value = muster_model::config::Controller::NAME)]
        name: String,
    },
    #[command(hide = true)]
    Restore(Restore),
    #[command(hide = true)]
    Join(muster::hosts::Join),
    /// Run the controller's jobs on this host, and serve its users
    Node {
        /// The cluster's muster.toml
        #[arg(long, value_name = "FILE", env = "MUSTER_CONFIG", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
        /// The node's name, as its certificate has it [default: the one that this host joined under]
        #[arg(long)]
        name: Option<String>,
        /// Start no keeper, since it has a unit of its own
        #[arg(long)]
        no_keeper: bool,
        /// Where other nodes send the output of steps whose srun runs here, such as an address on
        /// InfiniBand. Port 0 is any [default: the address that reaches the controller]
        #[arg(long, value_name = "ADDRESS:PORT", env = "MUSTER_ADVERTISE")]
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
    /// For `muster detect`
    #[command(hide = true)]
    Detect(muster::detect::Command),
    /// Print what NVML says
    #[command(name = muster_node::PROBE_COMMAND, hide = true)]
    Nvml,
    /// Try a policy on a log of jobs, or on this cluster's history, with a virtual clock
    #[command(hide = true, override_usage = "muster sim <TRACE|--history AGE> [OPTIONS]")]
    Sim(Box<muster_sim::Arguments>),
    /// Write manual pages and completions beneath a folder
    #[command(hide = true)]
    Manuals { share: PathBuf },
    /// Compile a plugin for a daemon
    #[command(name = muster_runtime::COMPILE_COMMAND, hide = true)]
    Compile,
    /// Host libpmix for a step
    #[command(name = muster_pmi::PMIX_COMMAND, hide = true)]
    Pmix,
}

fn main() -> ExitCode {
    let Arguments { log, log_json, daemon } = Arguments::parse();
    // Raft warns of each heartbeat that a stopped controller misses.
    let quiet_raft = Targets::new()
        .with_default(log)
        .with_target("openraft", if log > Level::INFO { LevelFilter::INFO } else { LevelFilter::OFF });
    let lines = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(log);
    match log_json {
        true => lines.json().flatten_event(true).finish().with(quiet_raft).init(),
        false => lines
            .with_target(false)
            .fmt_fields(debug_fn(on_one_line).delimited(" "))
            .finish()
            .with(quiet_raft)
            .init(),
    }
    // Users type `muster` for what it hands over.
    muster::exit_code(
        if matches!(
            daemon,
            Daemon::Plugin(_) | Daemon::Join(_) | Daemon::Restore(_) | Daemon::Detect(_) | Daemon::Sim(_)
        ) {
            "muster"
        } else {
            "musterd"
        },
        run(daemon),
    )
}

/// A message may quote a user's text, which must not pass for a line of its own or move the cursor.
fn on_one_line(
    out: &mut Writer,
    field: &tracing::field::Field,
    value: &dyn std::fmt::Debug,
) -> std::fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    let shown =
        |c: char| if c.is_control() { write!(out, "{}", c.escape_default()) } else { out.write_char(c) };
    format!("{value:?}").chars().try_for_each(shown)
}

fn run(daemon: Daemon) -> Result<()> {
    if matches!(daemon, Daemon::Controller { .. } | Daemon::Node { .. }) {
        muster_runtime::compile_in_child_processes();
    }
    match daemon {
        Daemon::Controller { config, name } => {
            // Asked now, since after an upgrade the kernel would name a file that is gone.
            let program = std::env::current_exe()?;
            let settings = muster::read_config(&config)?;
            let folder = settings.controller_dir(&name);
            if settings.controller.all().contains_key(&name) {
                std::fs::create_dir_all(&folder)
                    .with_context(|| format!("cannot make {}", folder.display()))?;
            }
            let lock = Lock::take(&folder.join(lock::DAEMON))?;
            let web_url = muster_web::start(settings, &name, muster_controller::STORE)?;
            if muster_controller::run(&config, &name, web_url)? == Ending::StartAfresh {
                lock.keep_through_exec()?;
                return Err(std::process::Command::new(program).args(std::env::args_os().skip(1)).exec())
                    .context("cannot start afresh");
            }
        }
        Daemon::Restore(command) => restore(command)?,
        Daemon::Join(command) => command.run()?,
        Daemon::Compile => muster_runtime::serve_compile()?,
        Daemon::Manuals { share } => muster::manuals::write(Arguments::command(), &share)?,
        Daemon::Node { config, name, no_keeper, advertise } => {
            let config = muster::read_config(&config)?;
            let joined =
                || config.state_dir.join(OWN_NODE).read_link().ok()?.file_name()?.to_str().map(String::from);
            let name = name
                .or_else(joined)
                .context("this host has not joined a cluster; run `muster join`, or give --name")?;
            muster_node::run(config, muster_node::Options { name, advertise, starts_keeper: !no_keeper })?
        }
        Daemon::Keeper { dir, stop: false } => muster_node::keeper::run(
            &dir.canonicalize().with_context(|| format!("cannot find {}", dir.display()))?,
        )?,
        Daemon::Plugin(command) => author(command)?,
        Daemon::Detect(command) => command.run(muster_node::detect)?,
        Daemon::Nvml => muster_node::probe(),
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

fn restore(Restore { file, config, name }: Restore) -> Result<()> {
    let folder = muster::read_config(&config)?.controller_dir(&name);
    let _lock = Lock::take(&folder.join(lock::DAEMON))
        .with_context(|| format!("{name} has to be set up on this host, and stopped"))?;
    let backup = std::fs::File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
    // As the controller's user, who has to be able to open what is made.
    let owner = std::fs::metadata(&folder)
        .map(|it| (std::os::unix::fs::MetadataExt::uid(&it), std::os::unix::fs::MetadataExt::gid(&it)))?;
    let in_use = std::fs::read_to_string(&config)?;
    if nix::unistd::geteuid().is_root() {
        nix::unistd::setgid(owner.1.into()).and_then(|()| nix::unistd::setuid(owner.0.into()))?;
    }
    let store = folder.join(muster_controller::STORE);
    let restored =
        muster_store::restore(std::io::BufReader::new(backup), &store, std::time::SystemTime::now().into())?;
    println!("The store is restored, and the next job is {}.", restored.next_job);
    if restored.held > 0 {
        println!(
            "{} unfinished jobs are held, since they may have run after the backup. `scontrol release` frees them.",
            restored.held
        );
    }
    restored.set_aside.iter().for_each(|old| println!("The store that was there is now {}.", old.display()));
    if let Some(text) = restored.config.filter(|text| *text != in_use) {
        let path = folder.join("muster.toml.from-backup");
        std::fs::write(&path, text)?;
        println!("The backup was made under another configuration, which is in {}.", path.display());
    }
    Ok(())
}
