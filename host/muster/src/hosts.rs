//! `muster init`, `muster join` and `muster host`: how hosts come into a cluster, and are put out.

use crate::controllers::settle;
use crate::quoted;
use anyhow::{Context, Result, bail, ensure};
use muster_model::TimeLimit;
use muster_model::config::{Config, Controller, NodeGroup, Partition};
use muster_wire::{Authority, Client, Joined, Reply, Request, SOCKET, SOCKET_VARIABLE, Scope, Token};
use std::io::Write;
use std::path::{Path, PathBuf};

const CONFIG: &str = "muster.toml";
const HOME: &str = "/var/lib/muster";
pub const DEFAULT_CONFIG: &str = "/var/lib/muster/muster.toml";
/// In the state folder, a link to that of the node which this host is. So no unit has to name it.
pub const OWN_NODE: &str = "node";
/// The packages make this user.
const CONTROLLER_USER: &str = "muster";
const DAY: u32 = 86_400;

#[derive(clap::Args)]
pub struct Init {
    /// The cluster's name
    cluster: String,
    /// Where nodes reach this host
    #[arg(long, value_name = "HOST:PORT")]
    address: String,
    /// The only hosts that may be compute nodes, such as node[01-16] [default: any that joins]
    #[arg(long, value_name = "LIST")]
    nodes: Option<String>,
    /// For muster.toml and all state. Root gives it to the user `muster`, if there is one
    #[arg(long, value_name = "FOLDER", default_value = HOME)]
    dir: PathBuf,
}

#[derive(clap::Args)]
pub struct Join {
    /// Of any controller
    #[arg(value_name = "HOST:PORT")]
    address: String,
    /// From `muster init` or `muster host invite`, or - to read it from standard input
    token: String,
    /// This host's name in the cluster [default: its own, without the domain]
    #[arg(long)]
    name: Option<String>,
    /// For muster.toml and all state
    #[arg(long, value_name = "FOLDER", default_value = HOME)]
    dir: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a line that lets hosts join
    Invite {
        /// The only host that may use it. Without this, any compute node may that has not joined yet
        name: Option<String>,
        /// For whom it may speak: its jobs' owners, any user but an administrator, or anyone
        #[arg(long, default_value = "compute", value_parser = ["compute", "login", "admin"])]
        scope: String,
        /// How long the line works, written as a time limit
        #[arg(long, value_name = "TIME", default_value = "1-00:00:00", value_parser = TimeLimit::parse_exact)]
        valid: TimeLimit,
    },
    /// Shut a host out at once, and free its name for another to join under
    Revoke { name: String },
}

fn join_line(address: &str, token: &Token, name: Option<&str>) -> Result<String> {
    let (token, name) = (token.to_string(), name.into_iter().flat_map(|name| ["--name", name]));
    Ok(shlex::try_join(["muster", "join", address, &token].into_iter().chain(name))?)
}

/// Unless there is one, since a host may be both the controller and a node.
fn link(dir: &Path, name: &str, target: &Path) -> Result<()> {
    match std::os::unix::fs::symlink(target.strip_prefix(dir).unwrap_or(target), dir.join(name)) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot make {}", dir.join(name).display()))
        }
        _ => Ok(()),
    }
}

/// How to start a daemon, and what commands then need.
fn next_steps(daemon: &str, dir: &Path, options: &str) -> Result<String> {
    let command = format!("musterd {daemon} --config {}{options}", quoted(&dir.join(CONFIG))?);
    Ok(match dir == HOME {
        true => {
            format!("Start it with `systemctl enable --now muster-{daemon}`, or by hand:\n\n    {command}\n")
        }
        false => format!(
            "Start it:\n\n    {command}\n\nCommands on this host need:\n\n    export {SOCKET_VARIABLE}={}\n",
            quoted(&dir.join(SOCKET))?
        ),
    })
}

/// It is checked first, and never takes the place of one that is there.
fn write_config(config: &Config, dir: &Path) -> Result<Config> {
    let text = config.to_toml()?;
    let checked = Config::parse(&text, dir)?;
    let write = || {
        std::fs::create_dir_all(dir)?;
        let mut file = std::fs::File::create_new(dir.join(CONFIG))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    };
    write().with_context(|| format!("cannot make {}", dir.join(CONFIG).display())).map(|()| checked)
}

impl Init {
    pub fn run(self) -> Result<()> {
        let dir = std::path::absolute(&self.dir)?;
        let layout = Config { state_dir: dir.clone(), ..Config::default() };
        ensure!(!Authority::is_in(&layout.authority_dir()), "{} already holds a cluster", dir.display());
        let main =
            Partition { name: "main".into(), nodes: "ALL".into(), default: true, ..Partition::default() };
        let config = Config {
            cluster: self.cluster,
            state_dir: ".".into(),
            controller: Controller { address: self.address.clone(), ..Controller::default() },
            nodes: vec![NodeGroup {
                pattern: self.nodes.is_none().then(|| "*".into()),
                names: self.nodes.unwrap_or_default(),
                ..NodeGroup::default()
            }],
            partitions: vec![main],
            ..Config::default()
        };
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        if let Some(uid) =
            nix::unistd::geteuid().is_root().then(|| muster_slurm::uid_of_name(CONTROLLER_USER)).flatten()
        {
            std::fs::create_dir_all(&dir)
                .and_then(|()| std::os::unix::fs::chown(&dir, Some(uid), None))
                .with_context(|| format!("cannot give {} to {CONTROLLER_USER}", dir.display()))?;
            nix::unistd::setuid(uid.into())?;
        }
        write_config(&config, &dir)?;
        link(&dir, SOCKET, &layout.controller_dir(Controller::NAME).join(SOCKET))?;
        let authority = Authority::create(&layout.authority_dir(), &config.cluster)?;
        let token = authority.invite(Scope::Compute, None, std::time::SystemTime::now().into(), DAY);
        Ok(write!(
            std::io::stdout(),
            "The controller is set up. {}\nThen, within a day, run this as root on each node. Keep it secret.\n\n    {}\n",
            next_steps("controller", &dir, "")?,
            join_line(&self.address, &token, None)?,
        )?)
    }
}

impl Join {
    /// Not in the client, which cannot look up hosts.
    pub fn run(self) -> Result<()> {
        let token = if self.token == "-" { std::io::read_to_string(std::io::stdin())? } else { self.token };
        let own =
            nix::unistd::gethostname()?.to_string_lossy().split('.').next().unwrap_or_default().to_owned();
        let (name, dir) = (self.name.unwrap_or(own), std::path::absolute(&self.dir)?);
        ensure!(
            Path::new(&name).file_name().is_some_and(|last| *last == *name),
            "{name:?} cannot name a host"
        );
        let path = dir.join(CONFIG);
        let present = path.exists().then(|| crate::read_config(&path)).transpose()?;
        let layout = Config { state_dir: dir.clone(), ..Config::default() };
        let folder = present.as_ref().unwrap_or(&layout).node_dir(&name);
        let (token, trusted): (Token, _) =
            (token.parse()?, [&folder, &dir.join(OWN_NODE), &layout.authority_dir()]);
        ensure!(
            trusted.into_iter().all(|folder| token.fits_authority_in(folder)),
            "{} is for another cluster than this token; give a folder beneath it as --dir",
            dir.display()
        );
        // Users have to reach the socket and their scripts.
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let joined = runtime.block_on(muster_wire::join(&self.address, token, &name, &folder));
        let Joined { cluster, controllers, .. } =
            joined.with_context(|| format!("cannot join {}", self.address))?;
        let controller = match controllers.len() {
            1 => Controller { address: self.address, ..Controller::default() },
            _ => Controller { members: controllers, ..Controller::default() },
        };
        let config = Config { cluster, state_dir: ".".into(), controller, ..Config::default() };
        match present {
            None => drop(write_config(&config, &dir)?),
            Some(Config { cluster, .. }) if cluster == config.cluster => {}
            Some(Config { cluster, .. }) => {
                bail!("{} is for cluster {cluster}; give another --dir", path.display())
            }
        }
        if dir.parent() == Some(Path::new(HOME)) {
            let clusters = Path::new(HOME).join("clusters");
            std::fs::create_dir_all(&clusters)
                .with_context(|| format!("cannot make {}", clusters.display()))?;
            link(&clusters, &config.cluster, &folder.join(SOCKET))?;
        }
        link(&dir, OWN_NODE, &folder)?;
        link(&dir, SOCKET, &folder.join(SOCKET))?;
        let steps = next_steps("node", &dir, &format!(" --name {name}"))?;
        Ok(write!(std::io::stdout(), "{name} has joined {}. {steps}", config.cluster)?)
    }
}

impl Command {
    pub fn run(self) -> Result<()> {
        let mut client = Client::from_env()?;
        let text = match self {
            Self::Invite { name, scope, valid } => {
                let scope = Scope::named(&scope).context("there is no such scope")?;
                let request = Request::Invite { scope, name: name.clone(), seconds: valid.0 };
                let Reply::Invited(address, token) = settle(client.call(&request)?)? else {
                    bail!("the controller answered another question")
                };
                join_line(&address, &token, name.as_deref())?
            }
            Self::Revoke { name } => {
                settle(client.call(&Request::Revoke(name.clone()))?)?;
                format!("{name} is shut out. Any jobs on it stay until it is set down or joins again.")
            }
        };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}
