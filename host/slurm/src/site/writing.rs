//! An imported site as a `muster.toml` for people to read and edit.

use muster_model::config::{Config, ConfigError, Emulation, Settings};
use serde::Serialize;
use std::collections::BTreeMap;

const HEADING: &str = "\
# Made by `muster import-slurm`. After an edit, `muster config check FILE` finds the mistakes,
# and `muster config apply FILE` changes the running cluster.
";
const NODES: &str = "\
Nodes report their own CPUs, memory and GPUs. One that has fewer devices than `gres` says is drained.
With `confine = false` its jobs are not kept to what they were given.";

/// The nodes' hardware becomes comments, since real nodes report theirs.
pub fn commented(mut config: Config) -> Result<String, ConfigError> {
    let mut text = Text(HEADING.into());
    text.section("", "cluster", &config.cluster)?;
    text.section("Each daemon keeps its state in a folder beneath this.", "state_dir", &config.state_dir)?;
    text.section("Where nodes reach the controller, over UDP.", "controller", &config.controller)?;

    let (defaults, settings) = (toml::to_string(&Settings::default())?, toml::to_string(&config.settings)?);
    text.comment("Those that differ from Muster's defaults.");
    text.0 += "[settings]\n";
    text.0.extend(
        settings.split_inclusive('\n').filter(|line| !defaults.split_inclusive('\n').any(|it| it == *line)),
    );
    if !config.licenses.is_empty() {
        text.section("How many there are of each.", "licenses", &config.licenses)?;
    }

    text.comment(NODES);
    for group in &mut config.nodes {
        let declared = group.emulate.take().map(hardware).unwrap_or_default();
        // Real GPUs have their own numbers.
        group.gres.iter_mut().filter(|gres| gres.name == "gpu").for_each(|gres| gres.indices.clear());
        text.section(&declared, "nodes", &[group])?;
    }
    if !config.partitions.is_empty() {
        text.section("Times are spelled as for `sbatch --time`.", "partitions", &config.partitions)?;
    }
    if !config.switches.is_empty() {
        text.section("From topology.conf. `muster topology show` draws them.", "switches", &config.switches)?;
    }
    for (name, plugin) in &config.plugins {
        let comment = match name.as_str() {
            "multifactor" => "The weights of priority.",
            "scripts" => "Prolog and Epilog. A plugin runs only the programs that it is granted.",
            "mail" => "No mail is sent until this has a sendmail, and the grant to run it.",
            _ => "",
        };
        text.section(comment, "plugins", &BTreeMap::from([(name, plugin)]))?;
    }
    Ok(text.0)
}

fn hardware(Emulation { sockets, cores_per_socket, threads_per_core, memory_mib, .. }: Emulation) -> String {
    format!(
        "slurm.conf has sockets x cores x threads = {sockets} x {cores_per_socket} x {threads_per_core}, and {memory_mib} MiB."
    )
}

struct Text(String);

impl Text {
    fn comment(&mut self, comment: &str) {
        self.0.push('\n');
        self.0.extend(comment.lines().map(|line| format!("# {line}\n")));
    }

    fn section(&mut self, comment: &str, key: &str, value: &impl Serialize) -> Result<(), ConfigError> {
        self.comment(comment);
        self.0 += &toml::to_string(&BTreeMap::from([(key, value)]))?;
        Ok(())
    }
}
