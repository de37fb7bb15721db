//! The clusters that this host has joined, and `--clusters`.
//!
//! Each has a daemon of its own here, and a link with its name to that daemon's socket.

use super::{Failure, Given, Outcome, say};
use crate::listing::Text;
use muster_wire::{Client, ClientError, Reply, Request};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

const FOLDER_VARIABLE: &str = "MUSTER_CLUSTERS";
const DEFAULT_FOLDER: &str = "/var/lib/muster/clusters";
/// Tells a command that is run again for each cluster whose turn it is.
const TURN_VARIABLE: &str = "MUSTER_CLUSTER_TURN";
/// For which one cluster may hold up the others, unless `MUSTER_TIMEOUT` says.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Cluster {
    /// Empty for the host's own, until it has been asked.
    pub name: String,
    /// None for the host's own.
    pub socket: Option<PathBuf>,
}

impl Cluster {
    pub const OWN: Self = Self { name: String::new(), socket: None };

    pub fn client(&self) -> Result<Client, ClientError> {
        Ok(self.socket.iter().fold(Client::from_env()?, Client::moved_to))
    }

    /// One that has no link can only be the host's own.
    pub fn named(name: &str) -> Self {
        joined()
            .into_iter()
            .find(|it| it.name == name)
            .unwrap_or_else(|| Self { name: name.into(), socket: None })
    }

    /// `real` is what its controller calls it.
    pub fn confirm(&self, real: &str) -> Outcome {
        if self.name.is_empty() || self.name == real {
            return Ok(());
        }
        let failure = Failure::error(format!("No cluster '{}' known by database.", self.name));
        if let Some(link) = &self.socket {
            return Err(failure.because(format!("{} leads to {real}", link.display())));
        }
        let others = joined().into_iter().map(|it| it.name).filter(|name| name != real);
        let all: Vec<_> = [real.into()].into_iter().chain(others).collect();
        Err(failure.because(format!("this host reaches only {}", all.join(", "))))
    }
}

/// By name.
pub fn joined() -> Vec<Cluster> {
    let folder = std::env::var_os(FOLDER_VARIABLE).map_or(DEFAULT_FOLDER.into(), PathBuf::from);
    let links =
        std::path::absolute(folder).and_then(|folder| folder.read_dir()).into_iter().flatten().flatten();
    let cluster = |link: std::fs::DirEntry| Cluster {
        name: link.file_name().to_string_lossy().into(),
        socket: Some(link.path()),
    };
    let mut all: Vec<_> = links.map(cluster).filter(|it| !it.name.starts_with('.')).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

/// Those that the options mean. Empty if they say nothing.
pub fn chosen(given: &Given) -> Vec<Cluster> {
    let names = given.list("clusters");
    let wants_all = given.has("allclusters") || given.has("all_clusters");
    if names.is_empty() && !wants_all {
        Vec::new()
    } else if let Ok(name) = std::env::var(TURN_VARIABLE) {
        vec![Cluster::named(&name)]
    } else if wants_all || names.iter().any(|name| name.eq_ignore_ascii_case("all") || name == "-1") {
        [Cluster::OWN].into_iter().chain(joined()).collect()
    } else {
        names.iter().map(|name| Cluster::named(name)).collect()
    }
}

/// Asks all at once, and waits only so long. It gives each one's reply in order, or why there is none.
pub fn ask_each(clusters: &[Cluster], request: Request) -> Vec<Result<Reply, String>> {
    let patience = std::env::var("MUSTER_TIMEOUT")
        .ok()
        .and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
    let (request, began, patience) =
        (Arc::new(request), Instant::now(), patience.unwrap_or_default().max(PATIENCE));
    let start = |cluster: &Cluster| {
        let (cluster, request, (sender, reply)) = (cluster.clone(), request.clone(), mpsc::channel());
        let ask = move || cluster.client()?.with_patience(Duration::ZERO).call(&request);
        std::thread::Builder::new().spawn(move || drop(sender.send(ask()))).map(|_| reply)
    };
    let wait = |reply: std::io::Result<mpsc::Receiver<Result<Reply, ClientError>>>| {
        let reply =
            reply.map_err(|error| error.to_string())?.recv_timeout(patience.saturating_sub(began.elapsed()));
        reply
            .map_err(|_| format!("it has not answered within {patience:?}"))?
            .map_err(|error| error.to_string())
    };
    clusters.iter().map(start).collect::<Vec<_>>().into_iter().map(wait).collect()
}

/// Those that answer, once each and with their names, and whether those are all. The others are warned of.
pub fn reachable(clusters: &[Cluster]) -> Result<(Vec<Cluster>, bool), Failure> {
    let (mut up, mut down) = (Vec::<Cluster>::new(), Vec::new());
    for (cluster, reply) in clusters.iter().zip(ask_each(clusters, Request::Status)) {
        match reply {
            Ok(Reply::Status(status)) => {
                cluster.confirm(&status.cluster)?;
                if !up.iter().any(|other| other.name == status.cluster) {
                    up.push(Cluster { name: status.cluster, ..cluster.clone() });
                }
            }
            Ok(Reply::Refused(refusal)) => down.push((&cluster.name, refusal.detail)),
            other => down.push((&cluster.name, other.err().unwrap_or_default())),
        }
    }
    for (name, cause) in &down {
        let called =
            if name.is_empty() { "this host's own cluster".into() } else { format!("cluster {name}") };
        say(format_args!("{called} is left out: {cause}"));
    }
    if up.is_empty() {
        Err(Failure::error("None of the clusters can be reached"))
    } else {
        Ok((up, down.is_empty()))
    }
}

/// Runs this command line again for each cluster, and gives how to end.
pub fn in_turn(given: &Given, clusters: &[Cluster]) -> Result<u8, Failure> {
    let name = given.command_name();
    if given.has("iterate") {
        return Err(Failure::error("--iterate takes only one cluster"));
    }
    let (up, is_whole) = reachable(clusters)?;
    if name == "scontrol" && (up.len() > 1 || !is_whole) {
        return Err(Failure::error("Only one cluster can be used at a time with scontrol"));
    }
    // It may have been called as `muster NAME`.
    let is_name = |word: &std::ffi::OsString| Path::new(word).ends_with(name);
    let arguments: Vec<_> = std::env::args_os().skip_while(|word| !is_name(word)).skip(1).collect();
    let mut worst = u8::from(!is_whole);
    for (at, cluster) in up.iter().enumerate() {
        if at > 0 && has_heading(given) {
            Text::of_line("").print()?;
        }
        let mut command = Command::new(std::env::current_exe().map_err(Failure::error)?);
        // As in Slurm, the accounting of all is one table.
        command.arg0(name).args((at > 0 && name == "sacct").then_some("--noheader")).args(&arguments);
        let status = command.env(TURN_VARIABLE, &cluster.name).status().map_err(Failure::error)?;
        worst = worst.max(status.code().map_or(1, |code| code as u8));
    }
    Ok(worst)
}

/// Whether each cluster's output begins with its name.
pub fn has_heading(given: &Given) -> bool {
    let is_listing = ["squeue", "sinfo", "sprio", "sshare", "sdiag"].contains(&given.command_name());
    is_listing && !given.has("json") && !given.has("noheader")
}
