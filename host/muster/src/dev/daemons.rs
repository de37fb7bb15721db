//! Starting and stopping a development cluster's daemons. A daemon is running if its lock is held.

use super::folder::{self, Folder};
use anyhow::{Context, Result, bail, ensure};
use muster_model::config::{Config, Controller};
use muster_model::{ClusterView, ControllerRole, Timestamp};
use muster_wire::{Client, Reply, Request, SOCKET, lock};
use nix::sys::signal::{Signal, kill};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

const POLL_EVERY: Duration = Duration::from_millis(10);
const START_PATIENCE: Duration = Duration::from_secs(120);
const TERM_PATIENCE: Duration = Duration::from_secs(5);
/// A daemon that was just killed may hold its port or its store for a moment longer than its lock.
const MOST_STARTS: u32 = 3;

struct Daemon {
    /// None for a controller, whose name is that of its folder.
    node: Option<String>,
    state: PathBuf,
    child: Option<Child>,
    starts: u32,
    started_at: Timestamp,
}

/// Starts the daemons that are not running, and waits for every node to register. Says how many it started.
pub fn start(folder: &Folder, config: &Config, nodes: &[String]) -> Result<usize> {
    let mut controllers: Vec<_> =
        config.controller.all().keys().map(|name| Daemon::new(None, config.controller_dir(name))).collect();
    let mut nodes: Vec<_> = nodes.iter().map(|name| Daemon::new(Some(name), config.node_dir(name))).collect();
    let outcome = supervise(folder, &mut controllers, &mut nodes);
    let daemons = || controllers.iter().chain(&nodes);
    let mut pids = String::new();
    for daemon in daemons() {
        if let Some(pid) = lock::holder(&daemon.state.join(lock::DAEMON))? {
            pids += &format!("{} {pid}\n", daemon.label());
        }
    }
    folder::write(&folder.path.join("pids"), &pids)?;
    if outcome.is_err() && !pids.is_empty() {
        eprintln!(
            "muster: some daemons are running; `muster dev down --dir {}` stops them",
            crate::quoted(&folder.path)?
        );
    }
    outcome.map(|()| daemons().filter(|daemon| daemon.starts > 0).count())
}

fn supervise(folder: &Folder, controllers: &mut [Daemon], nodes: &mut [Daemon]) -> Result<()> {
    let (began, mut reconfigured) = (Instant::now(), false);
    loop {
        controllers.iter_mut().try_for_each(|controller| controller.keep_running(folder))?;
        let ask = |request| controllers.iter().filter_map(|controller| controller.ask(&request)).next();
        // The nodes come second, to find the plugins compiled and the port open.
        let late = match ask(Request::Cluster { nodes: true }).zip(ask(Request::Status)) {
            Some((Reply::Cluster(view), Reply::Status(status))) => {
                let is_unknown =
                    |node: &Daemon| !view.nodes.iter().any(|known| Some(&known.name) == node.node.as_ref());
                let role = |daemon: &Daemon| {
                    status
                        .controllers
                        .iter()
                        .find(|known| known.name == daemon.label())
                        .map(|known| known.role)
                };
                if !reconfigured
                    && (nodes.iter().any(is_unknown)
                        || controllers.iter().any(|daemon| role(daemon).is_none()))
                {
                    match ask(Request::Reconfigure) {
                        Some(Reply::Refused(refusal)) => {
                            bail!("the controller refuses the added daemons: {refusal}")
                        }
                        reply => reconfigured = reply.is_some(),
                    }
                }
                nodes.iter_mut().try_for_each(|node| node.keep_running(folder))?;
                let lacks_vote = |daemon: &&Daemon| {
                    !matches!(role(daemon), Some(ControllerRole::Leader | ControllerRole::Follower))
                };
                let late = controllers
                    .iter()
                    .find(lacks_vote)
                    .or_else(|| nodes.iter().find(|node| !node.is_registered(&view)));
                let Some(late) = late else { return Ok(()) };
                late.label()
            }
            _ => controllers[0].label(),
        };
        ensure!(
            began.elapsed() < START_PATIENCE,
            "{late} did not come up; see {}",
            folder.log_path(&late).display()
        );
        std::thread::sleep(POLL_EVERY);
    }
}

/// The controller goes first, so that it starts nothing more, and the keepers last, or the nodes would
/// start new ones.
pub fn stop(folder: &Folder) -> Result<()> {
    let layout = folder.layout();
    let nodes = match fs::read_dir(layout.node_dir("")) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?,
    };
    let states = layout.state_dir.read_dir().into_iter().flatten().flatten();
    let controllers =
        states.filter(|entry| entry.file_name().to_string_lossy().starts_with(Controller::NAME));
    end(&controllers.map(|entry| entry.path()).collect::<Vec<_>>())?;
    end(&nodes)?;
    let stop_keeper =
        |state| Command::new(&folder.musterd).args(["keeper", "--stop", "--dir"]).arg(state).spawn();
    let mut all_stopped = true;
    for stopping in nodes.iter().map(stop_keeper).collect::<Vec<_>>() {
        all_stopped &= stopping?.wait()?.success();
    }
    ensure!(all_stopped, "some jobs may still be running");
    folder::write(&folder.path.join("pids"), "")
}

/// Ends the daemons of these state folders.
fn end(states: &[PathBuf]) -> Result<()> {
    let began = Instant::now();
    loop {
        let holders: Result<Vec<_>, _> =
            states.iter().map(|state| lock::holder(&state.join(lock::DAEMON))).collect();
        let running: Vec<_> = holders?.into_iter().flatten().collect();
        let Some(first) = running.first() else { return Ok(()) };
        ensure!(began.elapsed() < 3 * TERM_PATIENCE, "process {first} does not end");
        for pid in running {
            // It may have ended since.
            let _ =
                kill(pid, if began.elapsed() < TERM_PATIENCE { Signal::SIGTERM } else { Signal::SIGKILL });
        }
        std::thread::sleep(POLL_EVERY);
    }
}

impl Daemon {
    fn new(node: Option<&String>, state: PathBuf) -> Self {
        Self { node: node.cloned(), state, child: None, starts: 0, started_at: Timestamp(0) }
    }

    fn label(&self) -> String {
        let own = || self.state.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.node.as_ref().map_or_else(own, |name| format!("node-{name}"))
    }

    fn keep_running(&mut self, folder: &Folder) -> Result<()> {
        let is_starting =
            self.child.as_mut().map(Child::try_wait).transpose()?.is_some_and(|exit| exit.is_none());
        if is_starting || lock::holder(&self.state.join(lock::DAEMON))?.is_some() {
            return Ok(());
        }
        let log_path = folder.log_path(&self.label());
        if self.starts == MOST_STARTS {
            let log = String::from_utf8_lossy(&fs::read(&log_path)?).into_owned();
            let last = log.rfind("musterd: error: ").map_or("", |at| log[at..].trim_end());
            bail!("{} does not start; see {}\n{last}", self.label(), log_path.display());
        }
        std::thread::sleep(10 * POLL_EVERY * self.starts);

        let mut command = Command::new(&folder.musterd);
        match &self.node {
            Some(name) => command.args(["node", "--name", name]),
            None => command.args(["controller", "--name", &self.label()]),
        };
        command.arg("--config").arg(folder.config_path()).current_dir("/").process_group(0);
        let log = File::options().append(true).create(true).open(&log_path)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        (self.starts, self.started_at) = (self.starts + 1, SystemTime::now().into());
        self.child =
            Some(command.spawn().with_context(|| format!("cannot run {}", folder.musterd.display()))?);
        Ok(())
    }

    /// None if the daemon is not there, or cannot reach the controller.
    fn ask(&self, request: &Request) -> Option<Reply> {
        Client::at(self.state.join(SOCKET)).with_patience(Duration::ZERO).call(request).ok()
    }

    /// The controller's word is not enough, since it takes a while to miss a node that was killed.
    fn is_registered(&self, view: &ClusterView) -> bool {
        let node = view.nodes.iter().find(|node| Some(&node.name) == self.node.as_ref() && node.connected);
        let system = node.and_then(|node| node.system.as_ref());
        system.is_some_and(|system| system.daemon_start >= self.started_at)
            && self.ask(&Request::Cluster { nodes: false }).is_some()
    }
}
