//! `muster topology`.

use anyhow::{Context, Result, bail};
use muster_fabric::{Fabric, draw};
use muster_model::hostlist;
use muster_wire::{Client, Reply, Request};
use std::collections::{BTreeSet, HashSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the switch tree of a fabric, as configuration
    Import {
        /// The output of ibnetdiscover, with or without -p, or a topology.conf. `-` is standard input
        file: PathBuf,
        #[arg(long, value_enum, default_value = "toml")]
        format: Format,
        /// Leave out every other host, such as the storage servers
        #[arg(long, value_name = "LIST")]
        nodes: Option<String>,
    },
    /// Draw the cluster's switch tree
    Show {
        /// Draw the tree that importing this file would give
        file: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// For muster.toml
    Toml,
    /// For topology.conf
    Slurm,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let text = match self {
            Self::Import { file, format, nodes } => {
                let wanted =
                    nodes.as_deref().map(hostlist::expand).transpose().context("cannot use --nodes")?;
                let fabric = read(&file, wanted.map(HashSet::from_iter))?;
                match format {
                    Format::Toml => fabric.to_toml(),
                    Format::Slurm => fabric.to_slurm(),
                }
            }
            Self::Show { file: Some(file) } => draw(&read(&file, None)?.switches, count),
            Self::Show { file: None } => draw_cluster()?,
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

fn read(file: &Path, wanted: Option<HashSet<String>>) -> Result<Fabric> {
    let read = || -> Result<Fabric> {
        let mut bytes = Vec::new();
        let source: Box<dyn Read> = if file == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(file)?)
        };
        source.take(muster_fabric::MAX_BYTES + 1).read_to_end(&mut bytes)?;
        Ok(Fabric::read(&bytes, wanted.as_ref())?)
    };
    let fabric = read().with_context(|| format!("cannot use {}", file.display()))?;
    fabric.notes.iter().for_each(|note| eprintln!("muster: note: {note}"));
    Ok(fabric)
}

fn count(nodes: &BTreeSet<String>) -> String {
    format!("{} node{}", nodes.len(), if nodes.len() == 1 { "" } else { "s" })
}

fn draw_cluster() -> Result<String> {
    let cluster = match Client::from_env()?.call(&Request::Cluster { nodes: true })? {
        Reply::Cluster(cluster) => cluster,
        Reply::Refused(refusal) => return Err(refusal.into()),
        _ => bail!("the controller did not describe the cluster"),
    };
    let idle = cluster.nodes.iter().filter(|node| node.connected && node.outage.is_none() && node.jobs == 0);
    let idle: HashSet<&String> = idle.map(|node| &node.name).collect();
    let describe = |nodes: &BTreeSet<String>| {
        format!("{}, {} idle", count(nodes), nodes.iter().filter(|name| idle.contains(name)).count())
    };
    let mut text = draw(&cluster.switches, describe);

    let placed: HashSet<String> = cluster
        .switches
        .iter()
        .flat_map(|switch| hostlist::expand(&switch.nodes).unwrap_or_default())
        .collect();
    let loose: Vec<String> =
        cluster.nodes.iter().map(|node| node.name.clone()).filter(|name| !placed.contains(name)).collect();
    if !loose.is_empty() {
        text += &format!(
            "On no switch  ({})  {}\n",
            describe(&loose.iter().cloned().collect()),
            hostlist::fold(&loose)
        );
    }
    Ok(text)
}
