//! `muster config` and `muster import-slurm`.

use anyhow::{Context, Result, bail};
use muster_model::config::{Config, ConfigError, MAX_CONFIG_BYTES, Mistake};
use muster_model::hostlist;
use muster_wire::{Client, Reply, Request};
use serde_json::json;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find every mistake in a muster.toml. It needs no cluster
    Check {
        /// Or - for standard input
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change the running cluster, all or nothing
    Apply {
        /// It takes the place of the controller's muster.toml. Without it, the controller reads its own again
        file: Option<PathBuf>,
    },
    /// Print the muster.toml that is in force
    Show,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let ask = |request| crate::controllers::settle(Client::from_env()?.call(&request)?);
        let text = match self {
            Self::Check { file, json } => return check(&file, json),
            Self::Apply { file: None } => ask(Request::Reconfigure).map(|_| APPLIED.into())?,
            Self::Apply { file: Some(file) } => {
                let text = read(&file)?;
                Config::parse(&text, Path::new("/")).map_err(|error| report(&file, error))?;
                ask(Request::ApplyConfig(text)).map(|_| APPLIED.into())?
            }
            Self::Show => match ask(Request::ShowConfig)? {
                Reply::Config(text) => text,
                _ => bail!("the controller answered another question"),
            },
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

const APPLIED: &str = "The configuration is in force.\n";

fn read(file: &Path) -> Result<String> {
    let read = || -> Result<String> {
        let source: Box<dyn Read> =
            if file == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
        let mut bytes = Vec::new();
        source.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        anyhow::ensure!(bytes.len() <= MAX_CONFIG_BYTES, "it is larger than {} MiB", MAX_CONFIG_BYTES >> 20);
        String::from_utf8(bytes).context("it is not UTF-8, as TOML has to be")
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Prints each mistake as a compiler would, and gives the error that sums them up.
fn report(file: &Path, error: ConfigError) -> anyhow::Error {
    let ConfigError::Mistakes(mistakes) = error else { return error.into() };
    for mistake in &mistakes {
        let line = mistake.line.map(|line| format!(":{line}")).unwrap_or_default();
        eprintln!("{}{line}: {}", file.display(), Mistake { line: None, ..mistake.clone() });
    }
    anyhow::anyhow!("{} has {}", file.display(), counted(mistakes.len(), "mistake"))
}

fn check(file: &Path, as_json: bool) -> Result<()> {
    let parsed = Config::parse(&read(file)?, Path::new("/"));
    let count = |config: &Config| {
        let nodes =
            config.nodes.iter().flat_map(|group| hostlist::expand(&group.names)).map(|names| names.len());
        (nodes.sum::<usize>(), config.partitions.len())
    };
    let counts = parsed.as_ref().ok().map(count);
    if as_json {
        let mistakes = if let Err(ConfigError::Mistakes(all)) = &parsed { &all[..] } else { &[] };
        let (nodes, partitions) = counts.unzip();
        let all = json!({ "valid": parsed.is_ok(), "nodes": nodes, "partitions": partitions, "mistakes": mistakes });
        writeln!(std::io::stdout(), "{all:#}")?;
    } else if let Some((nodes, partitions)) = counts {
        let (nodes, partitions) = (counted(nodes, "node"), counted(partitions, "partition"));
        writeln!(std::io::stdout(), "{} is valid: {nodes} and {partitions}.", file.display())?;
    }
    parsed.map(drop).map_err(|error| report(file, error))
}

pub fn import_slurm(dir: &Path) -> Result<()> {
    let is_main_file = dir.is_file() && dir.ends_with("slurm.conf");
    let dir = dir.parent().filter(|_| is_main_file).unwrap_or(dir);
    let (text, notes) = muster_slurm::site::import(dir)
        .with_context(|| format!("cannot import the site in {}", dir.display()))?;
    Config::parse(&text, Path::new("/")).context("the site does not make a valid muster.toml")?;
    notes.iter().for_each(|note| eprintln!("{note}"));
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
