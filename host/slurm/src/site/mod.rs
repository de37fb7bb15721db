//! A Slurm site's configuration files, read into a [`Config`].
//!
//! Only the shape of the cluster is carried. The site's addresses, ports, paths and programs never are.

mod devices;
mod lines;
mod nodes;
mod partitions;
mod policy;
mod settings;
mod switches;
#[cfg(test)]
mod tests;

use lines::{Line, Place};
use muster_model::config::{Config, ConfigError};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Site {
    /// Its `state_dir` and `controller` are empty.
    pub config: Config,
    /// Each setting that is not carried, and each inconsistency.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SiteError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{place}: {problem}")]
    Line { place: String, problem: String },
    #[error("slurm.conf defines no nodes")]
    NoNodes,
    #[error(transparent)]
    Config(#[from] ConfigError),
}

/// Reads `slurm.conf` in `dir`, and `gres.conf` and `topology.conf` if they are there.
pub fn read(dir: &Path) -> Result<Site, SiteError> {
    let optional = |name| if dir.join(name).exists() { lines::read(dir, name) } else { Ok(Vec::new()) };
    let lines = lines::read(dir, "slurm.conf")?;
    let of = |key: &'static str| lines.iter().filter(move |line| line.head().is(key));
    let (mut config, mut notes) = (Config::default(), Notes::default());

    let others = lines.iter().filter(|line| !line.head().is("NodeName NodeSet PartitionName DownNodes"));
    let mut policy = policy::Policy::default();
    let whole_nodes = settings::read(others, &mut config, &mut policy, &mut notes)?;
    of("DownNodes").for_each(|line| notes.not_carried(line.head()));
    let devices = devices::Devices::read(&optional("gres.conf")?, &mut notes)?;
    let mut nodes = nodes::read(of("NodeName"), &devices, &mut notes)?;
    if nodes.groups.is_empty() {
        return Err(SiteError::NoNodes);
    }
    of("NodeSet").try_for_each(|line| nodes.add_set(line, &mut notes))?;
    config.partitions = partitions::read(of("PartitionName"), &nodes, whole_nodes, &mut notes)?;
    policy.apply(&mut config, &mut notes);
    config.switches = switches::read(&optional("topology.conf")?, &nodes, &mut notes)?;
    config.nodes = nodes.groups;
    config.check()?;
    Ok(Site { config, notes: notes.list })
}

#[derive(Default)]
struct Notes {
    list: Vec<String>,
    seen: HashSet<String>,
}

impl Notes {
    /// The same words are noted once, at their first place.
    fn add(&mut self, place: &Place, words: String) {
        if self.seen.insert(words.to_ascii_lowercase()) {
            self.list.push(format!("{place}: {words}"));
        }
    }

    fn not_carried(&mut self, setting: &lines::Setting) {
        self.add(&setting.place, format!("{} is not carried over", setting.key));
    }
}

/// Each line with the settings of the `DEFAULT` lines above it put before its own.
fn with_defaults<'a>(
    lines: impl Iterator<Item = &'a Line>,
) -> Vec<(&'a lines::Setting, Vec<&'a lines::Setting>)> {
    let (mut defaults, mut all) = (Vec::<&lines::Setting>::new(), Vec::new());
    for line in lines {
        let mut settings = defaults.clone();
        settings.retain(|old| !line.rest().iter().any(|new| new.is(&old.key)));
        settings.extend(line.rest());
        match line.head().value.eq_ignore_ascii_case("DEFAULT") {
            true => defaults = settings,
            false => all.push((line.head(), settings)),
        }
    }
    all
}
