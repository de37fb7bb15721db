//! `muster dev`: a whole cluster on loopback, with everything under one folder.

mod daemons;
mod folder;
mod new_config;

use anyhow::{Context, Result, ensure};
use folder::Folder;
use nix::sys::stat::{Mode, umask};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a cluster, or whichever of its daemons are not running
    Up {
        #[command(flatten)]
        place: Place,
        /// Emulate the nodes of the site whose slurm.conf is in this folder. Without it, the one node is
        /// this machine
        #[arg(long, value_name = "SITE")]
        from_slurm: Option<PathBuf>,
        /// Use ::1 in place of 127.0.0.1
        #[arg(long)]
        ipv6: bool,
        /// How many controllers a new cluster has [default: 1]
        #[arg(long, value_parser = clap::value_parser!(u8).range(1..=7))]
        controllers: Option<u8>,
    },
    /// Stop a cluster's daemons and jobs, and keep its state
    Down {
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
pub struct Place {
    /// The cluster's folder [default: ~/.local/state/muster/dev, or /var/lib/muster-dev for root]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Up { place, from_slurm, ipv6, controllers } => {
                up(&place.path()?, from_slurm.as_deref(), ipv6, controllers)
            }
            Self::Down { place } => down(&place.path()?),
        }
    }
}

impl Place {
    fn path(self) -> Result<PathBuf> {
        match self.dir {
            Some(path) => Ok(path),
            // Root's home is closed to the other users, whose jobs need to reach their scripts.
            None if nix::unistd::geteuid().is_root() => Ok("/var/lib/muster-dev".into()),
            None => Ok(std::env::home_dir()
                .context("there is no home folder; give --dir")?
                .join(".local/state/muster/dev")),
        }
    }
}

fn up(path: &Path, site: Option<&Path>, ipv6: bool, controllers: Option<u8>) -> Result<()> {
    // What must be private is made so by name, and users have to reach the rest.
    umask(Mode::from_bits_truncate(0o022));
    // Read first, so that a mistyped site leaves no folder behind.
    let fresh = (!Folder::holds_cluster(path))
        .then(|| new_config::make(site, ipv6, controllers.unwrap_or(1)))
        .transpose()?;
    let folder = Folder::open(path)?;
    match fresh {
        Some((config, notes)) => folder.create(&config, &notes)?,
        None if site.is_some() || ipv6 || controllers.is_some() => {
            eprintln!("muster: the cluster exists, so it keeps its {}", folder.config_path().display());
        }
        None => {}
    }
    let (config, nodes) = folder.prepare()?;
    let started = daemons::start(&folder, &config, &nodes)?;
    let (count, env) = (nodes.len(), crate::quoted(&folder.env_path())?);
    let nodes = if count == 1 { "node" } else { "nodes" };
    let verb = if started == 0 { "was already up" } else { "is up" };
    Ok(writeln!(
        std::io::stdout(),
        "Cluster {} {verb}, with {count} {nodes}. To use it:\n\n    . {env}",
        config.cluster
    )?)
}

fn down(path: &Path) -> Result<()> {
    ensure!(Folder::holds_cluster(path), "there is no cluster in {}", path.display());
    daemons::stop(&Folder::open(path)?)
}
