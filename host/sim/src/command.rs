//! `muster sim`.

use crate::replay::Replay;
use crate::trace::{self, Trace};
use crate::{Library, Machine, Policy, Result, SimError, at, report, summary, unusable};
use muster_model::config::Config;
use muster_model::{PluginKind, PluginState, Timestamp};
use muster_wire::{Client, PluginReply, PluginRequest, Reply, Request};
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

const DEFAULTS: [(PluginKind, &str); 3] = [
    (PluginKind::Scheduler, "backfill"),
    (PluginKind::Priority, "multifactor"),
    (PluginKind::Topology, "tree"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A log in the Standard Workload Format, or the output of `sacct -P`. It may be gzipped
    #[arg(required_unless_present = "history")]
    trace: Option<PathBuf>,
    /// This cluster's jobs since then, such as 30d, with its nodes, accounts and plugins
    #[arg(long, value_name = "AGE", value_parser = muster_slurm::past_time, conflicts_with_all = ["trace", "cpus", "nodes"])]
    history: Option<Timestamp>,
    /// [default: backfill]
    #[arg(long, value_name = "NAME|FILE")]
    scheduler: Option<String>,
    /// [default: multifactor]
    #[arg(long, value_name = "NAME|FILE")]
    priority: Option<String>,
    /// [default: tree]
    #[arg(long, value_name = "NAME|FILE")]
    topology: Option<String>,
    /// A setting, such as backfill.reservations=8
    #[arg(long, value_name = "PLUGIN.KEY=VALUE")]
    set: Vec<String>,
    /// Compare with the policy that differs in these plugins or settings
    #[arg(long, value_name = "NAME|FILE|PLUGIN.KEY=VALUE", value_delimiter = ',')]
    against: Vec<String>,
    /// The machine's size [default: the log's header, or else its peak use]
    #[arg(long, value_name = "COUNT")]
    cpus: Option<u32>,
    /// Divide the CPUs among this many nodes [default: one pool]
    #[arg(long, value_name = "COUNT")]
    nodes: Option<u32>,
    /// Take the machine and plugins' settings from a muster.toml with emulated nodes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cpus", "nodes", "from_slurm"])]
    config: Option<PathBuf>,
    /// The same from a folder with slurm.conf
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["cpus", "nodes"])]
    from_slurm: Option<PathBuf>,
    /// Write a page with plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print one object
    #[arg(long)]
    json: bool,
}

fn note(words: impl std::fmt::Display) {
    eprintln!("muster sim: {}", words.to_string().replace(char::is_control, "?"));
}

fn unexpected<T>(reply: Reply) -> Result<T> {
    match reply {
        Reply::Refused(refusal) => Err(refusal.into()),
        _ => unusable("the controller answered another question"),
    }
}

impl Arguments {
    pub fn run(self, out: &mut impl Write) -> Result {
        let mut names = DEFAULTS.map(|(_, name)| name.to_owned());
        let (trace, machine) = match (&self.trace, self.history) {
            (Some(path), _) => {
                let trace = trace::read(path)?;
                let machine = self.described_machine()?.map_or_else(|| self.machine_for(&trace), Ok)?;
                (trace, machine)
            }
            (None, since) => {
                let mut client = Client::from_env()?;
                let live = live_machine(&mut client, &mut names)?;
                let described = self
                    .described_machine()?
                    .map(|machine| Machine { accounts: live.accounts.clone(), ..machine });
                (trace::of_history(&mut client, since.unwrap_or_default())?, described.unwrap_or(live))
            }
        };
        let policies = self.policies(&names, &machine)?;
        if machine.hardware.len() == 1
            && policies.iter().any(|policy| self.topology.is_some() || policy.plugin_names()[2] != names[2])
        {
            note(
                "the machine is one pool of CPUs, so the topology has nothing to choose; see --nodes and --config",
            );
        }
        let replays = replay_all(&trace, &machine, &policies)?;

        let notes = notes(&trace, &replays);
        notes.iter().for_each(note);
        if replays[0].ran().next().is_none() {
            return unusable("no job ran");
        }
        if let Some(path) = &self.report {
            let source = self
                .trace
                .as_ref()
                .and_then(|path| path.file_name())
                .map_or(machine.config.cluster.clone(), |name| name.to_string_lossy().into());
            std::fs::write(path, report::page(&source, &trace, &replays, &notes)).map_err(at(path))?;
        }
        if !self.json {
            return Ok(write!(out, "{}", summary::text(&replays))?);
        }
        let mut object = summary::json(&trace, &replays[0]);
        if let Some(other) = replays.get(1) {
            object["against"] = summary::json(&trace, other);
        }
        Ok(writeln!(out, "{object:#}")?)
    }

    fn described_machine(&self) -> Result<Option<Machine>> {
        let config = match (&self.config, &self.from_slurm) {
            (Some(path), _) => {
                let text = std::fs::read_to_string(path).map_err(at(path))?;
                Config::parse(&text, path.parent().unwrap_or(path))
                    .or_else(|error| unusable(format!("{}: {error}", path.display())))?
            }
            (_, Some(site)) => {
                muster_slurm::site::read(site).or_else(|error| unusable(error.to_string()))?.config
            }
            _ => return Ok(None),
        };
        Machine::of_config(config).map(Some)
    }

    fn machine_for(&self, trace: &Trace) -> Result<Machine> {
        let peak = || {
            trace.peak_cpus().inspect(|cpus| {
                note(format!("the machine is taken to have {cpus} CPUs, the most in use at once; see --cpus"))
            })
        };
        match self.cpus.or(trace.cpus).or_else(peak) {
            Some(cpus) => Machine::of_cpus(cpus, self.nodes.unwrap_or(1)),
            None => unusable(
                "the trace does not say how large its machine is; give --cpus, --config or --from-slurm",
            ),
        }
    }

    /// The one that is asked about, and any that it is compared with.
    fn policies(&self, defaults: &[String; 3], machine: &Machine) -> Result<Vec<Policy>> {
        let (library, given) = (Library::of_user()?, [&self.scheduler, &self.priority, &self.topology]);
        let names = std::array::from_fn(|at| given[at].as_ref().unwrap_or(&defaults[at]).as_str());
        let mut policy = Policy::new(&library, names, machine.config.plugins.clone())?;
        self.set.iter().try_for_each(|setting| policy.set(setting))?;
        let mut other = policy.clone();
        for change in &self.against {
            if change.contains('=') && !change.ends_with(".wasm") {
                other.set(change)?
            } else {
                other.swap(library.find(change)?)?
            }
        }
        Ok([policy].into_iter().chain((!self.against.is_empty()).then_some(other)).collect())
    }
}

/// `names` become those of the plugins that decide there.
fn live_machine(client: &mut Client, names: &mut [String; 3]) -> Result<Machine> {
    let mut machine =
        match (client.call(&Request::Cluster { nodes: true })?, client.call(&Request::Accounts)?) {
            (Reply::Cluster(view), Reply::Accounts(accounts)) => {
                Machine::of_cluster(*view, Arc::unwrap_or_clone(accounts))
            }
            (Reply::Cluster(_), other) | (other, _) => return unexpected(other),
        };
    let plugins = match client.call(&Request::Plugin(PluginRequest::List))? {
        Reply::Plugin(PluginReply::List(plugins)) => plugins,
        other => return unexpected(other),
    };
    for (name, (kind, _)) in names.iter_mut().zip(DEFAULTS) {
        let active =
            plugins.iter().find(|view| view.state == PluginState::Active && view.plugin.kind == kind);
        active.into_iter().for_each(|view| name.clone_from(&view.plugin.name));
        match client.call(&Request::Plugin(PluginRequest::Config { name: name.clone(), candidate: false }))? {
            Reply::Plugin(PluginReply::Config(view)) => {
                drop(machine.config.plugins.insert(name.clone(), view.file.beneath(&view.given)))
            }
            _ => note(format!(
                "{name} has its default settings, since only an administrator may read the cluster's"
            )),
        }
    }
    Ok(machine)
}

fn notes(trace: &Trace, replays: &[Replay]) -> Vec<String> {
    let mut notes: Vec<_> = trace.skipped.lines().map(|line| format!("rows skipped: {line}")).collect();
    notes.extend(trace.mended.lines().map(|line| format!("rows used: {line}")));
    for replay in replays {
        let under =
            if replays.len() > 1 { format!(" under {}", replay.policy.name()) } else { String::new() };
        notes.extend(replay.left_out.lines().map(|line| format!("jobs skipped{under}: {line}")));
        notes.extend(
            replay
                .faults
                .first()
                .map(|first| format!("faults of plugins{under}: {} (first: {first})", replay.faults.len())),
        );
    }
    notes
}

/// Each on a thread of its own, while this one shows their progress.
fn replay_all(trace: &Trace, machine: &Machine, policies: &[Policy]) -> Result<Vec<Replay>> {
    let (done, (working, all_ended)) = (AtomicUsize::new(0), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        let spawn = |policy| {
            let (working, done) = (working.clone(), &done);
            scope.spawn(move || {
                let _until_it_ends = working;
                Replay::run(trace, machine, policy, done)
            })
        };
        let threads: Vec<_> = policies.iter().map(spawn).collect();
        drop(working);
        // A terminal has one line that is written over. A log gets a line now and then.
        let (on_terminal, total) = (std::io::stderr().is_terminal(), trace.jobs.len() * policies.len());
        let (pause, end) =
            if on_terminal { (Duration::from_millis(500), '\r') } else { (Duration::from_secs(3), '\n') };
        while all_ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
            let done = done.load(Ordering::Relaxed);
            eprint!("muster sim: {}% done, {done} of {total} jobs{end}", done * 100 / total);
        }
        if on_terminal {
            eprint!("\x1b[K");
        }
        threads
            .into_iter()
            .map(|thread| {
                thread.join().unwrap_or_else(|_| Err(SimError::Fault("the simulation panicked".into())))
            })
            .collect()
    })
}
