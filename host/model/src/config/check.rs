//! Reading a configuration, and checking that it makes sense.

use super::{Config, DeclaredGres, Emulation, NodeGroup, Partition};
use crate::accounts::Resource;
use crate::hostlist::{self, HostlistError};
use std::collections::{HashMap, HashSet};
use std::path::Path;

const MAX_NODES: usize = 200_000;
const MAX_CONTROLLERS: usize = 7;
const MAX_CPUS: u64 = 65_535;
/// One pebibyte.
const MAX_MEMORY_MIB: u64 = 1 << 30;
const MAX_GPUS: u64 = 1024;
const MAX_BILLING_WEIGHT: f64 = 1e6;
const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    #[error(transparent)]
    Unwritable(#[from] toml::ser::Error),
    #[error("{place} has a bad host list: {cause}")]
    Hostlist { place: String, cause: HostlistError },
    #[error(
        "{name:?} cannot name a {what}: a name has 1 to {MAX_NAME_BYTES} letters, digits, '.', '-' or '_', \
         and does not begin with '.' or '-'"
    )]
    Name { what: &'static str, name: String },
    #[error("{what} {name} is defined twice")]
    Duplicate { what: &'static str, name: String },
    #[error("{place} names {what} {name:?}, which is not defined")]
    Unknown { place: String, what: &'static str, name: String },
    #[error("switch {0} lies beneath itself")]
    SwitchCycle(String),
    #[error("partitions {0} and {1} are both the default")]
    TwoDefaults(String, String),
    #[error("{place}: {problem}")]
    Value { place: String, problem: String },
}

impl Config {
    /// Reads and checks the text of a `muster.toml` that lies in `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, ConfigError> {
        let mut config: Self = toml::from_str(text)?;
        config.state_dir = folder.join(&config.state_dir);
        config.check()?;
        config.controller.check()?;
        Ok(config)
    }

    pub fn to_toml(&self) -> Result<String, ConfigError> {
        Ok(toml::to_string(self)?)
    }

    /// Checks what the cluster is made of. `state_dir` and `controller` may still be empty.
    pub fn check(&self) -> Result<(), ConfigError> {
        check_name("cluster", &self.cluster)?;
        self.check_settings()?;
        let nodes = self.check_nodes()?;
        self.check_partitions(&nodes)?;
        self.check_switches(&nodes)?;
        for name in self.licenses.keys() {
            check_word("licenses", name, ",:*|")?;
        }
        for (name, plugin) in &self.plugins {
            check_name("plugin", name)?;
            plugin.check(name)?;
        }
        Ok(())
    }

    fn check_settings(&self) -> Result<(), ConfigError> {
        let settings = &self.settings;
        check_range("settings", "max_jobs", settings.max_jobs.into(), u32::MAX.into())?;
        check_defaults(
            "settings",
            [
                settings.default_memory_per_cpu_mib,
                settings.default_memory_per_node_mib,
                settings.default_memory_per_gpu_mib,
            ],
            settings.default_cpus_per_gpu,
        )
    }

    fn check_nodes(&self) -> Result<HashSet<String>, ConfigError> {
        let mut nodes = HashSet::new();
        for (at, group) in self.nodes.iter().enumerate() {
            let place = format!("group {} of nodes", at + 1);
            let names = expand(&place, &group.names)?;
            require(!names.is_empty(), &place, || "names is empty".into())?;
            require(nodes.len() + names.len() <= MAX_NODES, &place, || {
                format!("a cluster has at most {MAX_NODES} nodes")
            })?;
            for name in names {
                check_name("node", &name)?;
                if let Some(name) = nodes.replace(name) {
                    return Err(ConfigError::Duplicate { what: "node", name });
                }
            }
            check_group(&format!("nodes {}", group.names), group)?;
        }
        Ok(nodes)
    }

    fn check_partitions(&self, nodes: &HashSet<String>) -> Result<(), ConfigError> {
        check_names("partition", self.partitions.iter().map(|partition| &partition.name))?;
        for partition in &self.partitions {
            let place = format!("partition {}", partition.name);
            if partition.nodes != "ALL" {
                check_members(&place, "node", &partition.nodes, |name| nodes.contains(name))?;
            }
            check_limits(&place, partition)?;
        }
        let mut defaults = self.partitions.iter().filter(|partition| partition.default);
        match (defaults.next(), defaults.next()) {
            (Some(a), Some(b)) => Err(ConfigError::TwoDefaults(a.name.clone(), b.name.clone())),
            _ => Ok(()),
        }
    }

    fn check_switches(&self, nodes: &HashSet<String>) -> Result<(), ConfigError> {
        let index = check_names("switch", self.switches.iter().map(|switch| &switch.name))?;
        let mut children = Vec::new();
        for switch in &self.switches {
            let place = format!("switch {}", switch.name);
            check_members(&place, "node", &switch.nodes, |name| nodes.contains(name))?;
            let names = check_members(&place, "switch", &switch.switches, |name| index.contains_key(name))?;
            children.push(names.iter().map(|name| index[name.as_str()]).collect::<Vec<_>>());
        }
        // Depth first, with a stack of its own, since a chain of switches can be long.
        let (mut on_path, mut seen) = (vec![false; children.len()], vec![false; children.len()]);
        let mut path = Vec::new();
        for root in 0..children.len() {
            path.push(root);
            while let Some(&switch) = path.last() {
                (on_path[switch], seen[switch]) = (true, true);
                match children[switch].pop() {
                    Some(child) if on_path[child] => {
                        return Err(ConfigError::SwitchCycle(self.switches[child].name.clone()));
                    }
                    Some(child) => path.extend((!seen[child]).then_some(child)),
                    None => {
                        on_path[switch] = false;
                        path.pop();
                    }
                }
            }
        }
        Ok(())
    }
}

impl super::Controller {
    fn check(&self) -> Result<(), ConfigError> {
        require(self.address.is_empty() || self.members.is_empty(), "controller", || {
            "it has both an address and members".into()
        })?;
        require(self.members.len() <= MAX_CONTROLLERS, "controller", || {
            format!("it has more than {MAX_CONTROLLERS} members")
        })?;
        let mut addresses = HashSet::new();
        for (name, address) in self.all() {
            check_name("controller", &name)?;
            require(name.starts_with(Self::NAME), &name, || {
                format!("a controller's name begins with {}", Self::NAME)
            })?;
            let has_port = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
            require(address.rsplit_once(':').is_some_and(has_port), &name, || {
                format!("address {address:?} is not HOST:PORT")
            })?;
            require(addresses.insert(address.to_lowercase()), &name, || {
                format!("another controller has the address {address}")
            })?;
        }
        Ok(())
    }
}

impl super::PluginConfig {
    pub fn check(&self, name: &str) -> Result<(), ConfigError> {
        let place = format!("plugin {name}");
        self.limits()
            .iter()
            .try_for_each(|&(field, value, most)| check_range(&place, field, value.unwrap_or(1), most))
    }
}

fn check_group(place: &str, group: &NodeGroup) -> Result<(), ConfigError> {
    for feature in &group.features {
        check_word(place, feature, "&|,()[]*<>")?;
    }
    let (mut models, mut devices) = (HashSet::new(), HashSet::new());
    for gres @ DeclaredGres { name, model, count, indices, .. } in &group.gres {
        gres.check_files().or_else(|problem| require(false, place, || problem))?;
        for word in [name].into_iter().chain(model) {
            check_word(place, word, ",:")?;
        }
        require(models.insert((name, model)), place, || format!("gres {name} has the same model twice"))?;
        let most = if name == "gpu" { MAX_GPUS } else { 1 << 56 };
        check_range(place, &format!("the count of {name}"), *count, most)?;
        require(indices.is_empty() || indices.len() as u64 == *count, place, || {
            format!("gres {name} has a count of {count} but {} indices", indices.len())
        })?;
        for index in indices {
            require(devices.insert((name, index)), place, || format!("gres {name} has index {index} twice"))?;
        }
    }
    let Some(Emulation { sockets, cores_per_socket, threads_per_core, cpus, memory_mib, .. }) = group.emulate
    else {
        return Ok(());
    };
    let mut threads = 1;
    for (field, value) in
        [("sockets", sockets), ("cores_per_socket", cores_per_socket), ("threads_per_core", threads_per_core)]
    {
        check_range(place, field, value.into(), MAX_CPUS)?;
        threads *= u64::from(value);
    }
    check_range(place, "sockets × cores × threads", threads, MAX_CPUS)?;
    check_range(place, "cpus", cpus.map_or(threads, u64::from), threads)?;
    check_range(place, "memory_mib", memory_mib, MAX_MEMORY_MIB)
}

fn check_limits(place: &str, partition: &Partition) -> Result<(), ConfigError> {
    if let (Some(default), Some(max)) = (partition.default_time, partition.max_time) {
        require(default <= max, place, || format!("default_time {default} is above max_time {max}"))?;
    }
    for (name, weight) in &partition.billing_weights {
        require(Resource::named(name).is_some_and(|resource| resource != Resource::Billing), place, || {
            format!(
                "billing_weights names {name:?}, which is none of cpu, mem, node, gres/NAME and license/NAME"
            )
        })?;
        require((0.0..=MAX_BILLING_WEIGHT).contains(weight), place, || {
            format!("the billing weight of {name} is {weight}; it must be from 0 to {MAX_BILLING_WEIGHT}")
        })?;
    }
    check_range(place, "max_nodes", partition.max_nodes.unwrap_or(1).into(), u32::MAX.into())?;
    check_defaults(
        place,
        [
            partition.default_memory_per_cpu_mib,
            partition.default_memory_per_node_mib,
            partition.default_memory_per_gpu_mib,
        ],
        partition.default_cpus_per_gpu,
    )
}

/// `memory` is for a CPU, a node and a GPU.
fn check_defaults(place: &str, memory: [Option<u64>; 3], cpus: Option<u32>) -> Result<(), ConfigError> {
    require(memory[0].is_none() || memory[1].is_none(), place, || {
        "default_memory_per_cpu_mib and default_memory_per_node_mib rule each other out".into()
    })?;
    require(memory.iter().flatten().all(|&mib| mib <= MAX_MEMORY_MIB), place, || {
        format!("default memory is above {MAX_MEMORY_MIB} MiB")
    })?;
    check_range(place, "default_cpus_per_gpu", cpus.unwrap_or(1).into(), MAX_CPUS)
}

fn require(holds: bool, place: &str, problem: impl FnOnce() -> String) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::Value { place: place.into(), problem: problem() }) }
}

fn check_range(place: &str, field: &str, value: u64, most: u64) -> Result<(), ConfigError> {
    require((1..=most).contains(&value), place, || format!("{field} is {value}; it must be from 1 to {most}"))
}

/// A word that requests must be able to spell, so it holds none of their `operators`.
fn check_word(place: &str, word: &str, operators: &str) -> Result<(), ConfigError> {
    let breaks = |c: char| c.is_whitespace() || c.is_control() || operators.contains(c);
    require(!word.is_empty() && !word.contains(breaks), place, || {
        format!("{word:?} is empty, or holds a space or one of {operators}")
    })
}

/// Names become folders, files and words on command lines.
fn check_name(what: &'static str, name: &str) -> Result<(), ConfigError> {
    let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b));
    if plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    Err(ConfigError::Name { what, name: name.chars().take(2 * MAX_NAME_BYTES).collect() })
}

/// Gives each name's position.
fn check_names<'a>(
    what: &'static str,
    names: impl Iterator<Item = &'a String>,
) -> Result<HashMap<&'a str, usize>, ConfigError> {
    let mut index = HashMap::new();
    for (at, name) in names.enumerate() {
        check_name(what, name)?;
        if index.insert(name.as_str(), at).is_some() {
            return Err(ConfigError::Duplicate { what, name: name.clone() });
        }
    }
    Ok(index)
}

fn expand(place: &str, list: &str) -> Result<Vec<String>, ConfigError> {
    hostlist::expand(list).map_err(|cause| ConfigError::Hostlist { place: place.into(), cause })
}

fn check_members(
    place: &str,
    what: &'static str,
    list: &str,
    exists: impl Fn(&str) -> bool,
) -> Result<Vec<String>, ConfigError> {
    let names = expand(place, list)?;
    match names.iter().find(|name| !exists(name)) {
        Some(name) => Err(ConfigError::Unknown { place: place.into(), what, name: name.clone() }),
        None => Ok(names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = r#"
        cluster = "lab"
        state_dir = "state"
        controller.address = "[::1]:6817"
        nodes = [{ names = "n[1-4]", features = ["ib"], gres = [{ name = "gpu", count = 2, indices = [0, 3] }], emulate = { sockets = 2, cores_per_socket = 4, threads_per_core = 1, memory_mib = 1000 } }]
        partitions = [{ name = "a", nodes = "ALL", default = true, max_time = "2-0" }, { name = "b", nodes = "n1" }]
        switches = [{ name = "leaf", nodes = "n[1-2]" }, { name = "top", switches = "leaf" }]
        plugins.scripts.grants = ["program=/bin/true"]
    "#;

    #[test]
    fn a_configuration_survives_being_written_and_read() {
        let config = Config::parse(GOOD, Path::new("/etc/muster")).unwrap();
        assert_eq!(config.state_dir, Path::new("/etc/muster/state"));
        assert_eq!(Config::parse(&config.to_toml().unwrap(), Path::new("/elsewhere")).unwrap(), config);
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        for (good, bad, cause) in [
            ("n[1-4]", "n[4-1]", "group 1 of nodes has a bad host list"),
            ("n[1-4]", "n[1-4],n2", "node n2 is defined twice"),
            ("n[1-4]", "n[1-4],../etc", "\"../etc\" cannot name a node"),
            ("\"b\"", "\"a\"", "partition a is defined twice"),
            ("\"n1\"", "\"n9\"", "partition b names node \"n9\""),
            ("\"n1\"", "\"n1\", default = true", "a and b are both the default"),
            ("\"2-0\"", "\"5\", default_time = \"6\"", "default_time 00:06:00 is above"),
            ("\"n[1-2]\"", "\"n5\"", "switch leaf names node \"n5\""),
            ("\"n[1-2]\"", "\"n1\", switches = \"top\"", "lies beneath itself"),
            ("sockets = 2", "sockets = 0", "sockets is 0"),
            ("sockets = 2", "sockets = 60000", "threads is 240000"),
            ("[0, 3]", "[3, 3]", "index 3 twice"),
            ("\"ib\"", "\"i&b\"", "\"i&b\" is empty, or holds"),
            ("/bin/true", "true", "with an absolute path"),
            ("[::1]:6817", "head", "is not HOST:PORT"),
        ] {
            let error = Config::parse(&GOOD.replace(good, bad), Path::new("/")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
