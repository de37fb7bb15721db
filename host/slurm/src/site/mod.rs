//! A Slurm site's configuration files, read into a [`Config`].
//!
//! An emulation takes only the shape of the cluster, and none of the site's addresses, paths or programs.

mod advice;
mod cgroups;
mod deployment;
mod devices;
mod lines;
mod nodes;
mod partitions;
mod policy;
mod settings;
mod switches;
#[cfg(test)]
mod tests;
mod writing;

use lines::{Line, Place};
use muster_model::config::{Config, ConfigError};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Site {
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

/// Reads `slurm.conf` in `dir`, and `gres.conf` and `topology.conf` if they are there, to emulate the site.
/// `state_dir` and `controller` are left empty.
pub fn read(dir: &Path) -> Result<Site, SiteError> {
    read_with(dir, false)
}

/// The text of a `muster.toml` for the site's own machines, and the notes on it. It reads `cgroup.conf` too.
pub fn import(dir: &Path) -> Result<(String, Vec<String>), SiteError> {
    let Site { config, notes } = read_with(dir, true)?;
    Ok((writing::commented(config)?, notes))
}

fn read_with(dir: &Path, is_real: bool) -> Result<Site, SiteError> {
    let optional = |name| if dir.join(name).exists() { lines::read(dir, name) } else { Ok(Vec::new()) };
    let lines = lines::read(dir, "slurm.conf")?;
    let of = |key: &'static str| lines.iter().filter(move |line| line.head().is(key));
    let (mut config, mut notes) = (Config::default(), Notes::default());

    let mut deployment = is_real.then(deployment::Deployment::default);
    let others = lines.iter().filter(|line| !line.head().is("NodeName NodeSet PartitionName DownNodes"));
    let others =
        others.flat_map(Line::all).filter(|it| !deployment.as_mut().is_some_and(|real| real.take(it)));
    let mut policy = policy::Policy::default();
    let whole_nodes = settings::read(others, &mut config, &mut policy, &mut notes)?;
    of("DownNodes").for_each(|line| notes.not_carried(line.head()));
    let devices = devices::Devices::read(&optional("gres.conf")?, is_real, &mut notes)?;
    let mut nodes = nodes::read(of("NodeName"), &devices, &mut notes)?;
    if nodes.groups.is_empty() {
        return Err(SiteError::NoNodes);
    }
    of("NodeSet").try_for_each(|line| nodes.add_set(line, &mut notes))?;
    config.partitions = partitions::read(of("PartitionName"), &nodes, whole_nodes, &mut notes)?;
    policy.apply(&mut config, &mut notes);
    config.switches = switches::read(&optional("topology.conf")?, &nodes, &mut notes)?;
    config.nodes = nodes.groups;
    let names_topology =
        |it: &&lines::Setting| it.is("TopologyPlugin") && it.value.to_lowercase().ends_with("tree");
    if let Some(setting) =
        lines.iter().flat_map(Line::all).rfind(names_topology).filter(|_| config.switches.is_empty())
    {
        notes.add(
            &setting.place,
            "the topology is a tree, but no topology.conf here gives its switches".into(),
        );
    }
    if let Some(deployment) = deployment {
        let cgroups =
            dir.join("cgroup.conf").exists().then(|| lines::read(dir, "cgroup.conf")).transpose()?;
        deployment.apply(cgroups.as_deref(), &mut config, &mut notes)?;
    }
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
            self.list.push(format!("{place}: {words}").replace(char::is_control, " "));
        }
    }

    fn not_carried(&mut self, setting: &lines::Setting) {
        let advice = advice::on(setting).map(|advice| format!(": {advice}")).unwrap_or_default();
        self.add(&setting.place, format!("{} is not carried over{advice}", setting.key));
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
