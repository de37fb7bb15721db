//! Checking that a configuration makes sense.

use super::flaws::{Flaws, Part};
use super::{Config, Controller, DeclaredGres, Emulation, NodeGroup, Partition, Settings};
use crate::accounts::Resource;
use crate::constraint::Constraint;
use std::collections::HashSet;

const MAX_NODES: usize = 200_000;
const MAX_CONTROLLERS: usize = 7;
const MAX_CPUS: u64 = 65_535;
/// One pebibyte.
const MAX_MEMORY_MIB: u64 = 1 << 30;
const MAX_GPUS: u64 = 1024;
const MAX_BILLING_WEIGHT: f64 = 1e6;

impl Config {
    /// Checks what the cluster is made of. `state_dir`, `controller` and `web` are left out.
    pub(super) fn check_cluster(&self, flaws: &mut Flaws) {
        flaws.part(&[], "cluster").name("cluster", "cluster", &self.cluster);
        check_settings(&mut flaws.part(&["settings"], "settings"), &self.settings);
        let nodes = self.check_nodes(flaws);
        self.check_partitions(flaws, nodes.as_ref());
        self.check_switches(flaws, nodes.as_ref());
        for name in self.licenses.keys() {
            flaws.part(&["licenses"], "licenses").word(name, name, ",:*|");
        }
        for (name, plugin) in &self.plugins {
            flaws.part(&["plugins"], "plugins").name(name, "plugin", name);
            plugin.check_limits(name, flaws);
        }
    }

    /// None if not all of the nodes' names could be read.
    fn check_nodes(&self, flaws: &mut Flaws) -> Option<HashSet<String>> {
        let (mut nodes, mut is_whole) = (HashSet::new(), true);
        for (at, group) in self.nodes.iter().enumerate() {
            let mut part = flaws.part(&["nodes", &at.to_string()], format!("group {} of nodes", at + 1));
            let Some(names) = part.host_list("names", &group.names) else {
                is_whole = false;
                continue;
            };
            part.require("names", !names.is_empty() || group.pattern.is_some(), || {
                "names is empty, and there is no pattern".into()
            });
            check_pattern(&mut part, group.pattern.as_deref());
            if nodes.len() + names.len() > MAX_NODES {
                part.require("names", false, || format!("a cluster has at most {MAX_NODES} nodes"));
                return None;
            }
            let _ = names.iter().all(|name| part.name("names", "node", name));
            let repeated: Vec<_> = names.into_iter().filter_map(|name| nodes.replace(name)).collect();
            if !repeated.is_empty() {
                part.add("names", format!("node {} is defined twice", crate::hostlist::fold(repeated)));
            }
            part.place = format!(
                "nodes {}",
                group.pattern.as_ref().filter(|_| group.names.is_empty()).unwrap_or(&group.names)
            );
            check_group(&mut part, group);
        }
        is_whole.then_some(nodes)
    }

    fn check_partitions(&self, flaws: &mut Flaws, nodes: Option<&HashSet<String>>) {
        flaws.names("partitions", "partition", self.partitions.iter().map(|partition| &partition.name));
        let mut default = None;
        for (at, partition @ Partition { name, .. }) in self.partitions.iter().enumerate() {
            let mut part = flaws.part(&["partitions", &at.to_string()], format!("partition {name}"));
            if partition.nodes != "ALL" {
                part.members("nodes", "node", &partition.nodes, |name| {
                    nodes.is_none_or(|all| all.contains(name))
                });
            }
            check_pattern(&mut part, partition.pattern.as_deref());
            match partition.features.as_deref().map(str::parse) {
                Some(Ok(Constraint { every_node, alternatives, counts })) => {
                    let is_plain = every_node.is_some() && alternatives.is_empty() && counts.is_empty();
                    part.require("features", is_plain, || {
                        "features is a constraint on one node, with no brackets or counts".into()
                    });
                }
                Some(Err(error)) => part.add("features", format!("features cannot be read: {error}")),
                None => {}
            }
            check_limits(&mut part, partition);
            if let Some(first) = partition.default.then(|| default.replace(name)).flatten() {
                part.add("default", format!("partitions {first} and {name} are both the default"));
            }
        }
    }

    fn check_switches(&self, flaws: &mut Flaws, nodes: Option<&HashSet<String>>) {
        let index = flaws.names("switches", "switch", self.switches.iter().map(|switch| &switch.name));
        let mut children = Vec::new();
        for (at, switch) in self.switches.iter().enumerate() {
            let mut part = flaws.part(&["switches", &at.to_string()], format!("switch {}", switch.name));
            part.members("nodes", "node", &switch.nodes, |name| nodes.is_none_or(|all| all.contains(name)));
            let names = part.members("switches", "switch", &switch.switches, |name| index.contains_key(name));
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
                    Some(child) if on_path[child] => flaws
                        .part(&["switches", &switch.to_string()], "")
                        .add("switches", format!("switch {} lies beneath itself", self.switches[child].name)),
                    Some(child) => path.extend((!seen[child]).then_some(child)),
                    None => {
                        on_path[switch] = false;
                        path.pop();
                    }
                }
            }
        }
    }
}

impl Controller {
    pub(super) fn check(&self, flaws: &mut Flaws) {
        let mut part = flaws.part(&["controller"], "controller");
        part.require("address", self.address.is_empty() || self.members.is_empty(), || {
            "it has both an address and members".into()
        });
        part.require("members", self.members.len() <= MAX_CONTROLLERS, || {
            format!("it has more than {MAX_CONTROLLERS} members")
        });
        let mut addresses = HashSet::new();
        for (name, address) in self.all() {
            let (mut part, key) = match self.members.is_empty() {
                true => (flaws.part(&["controller"], &name), "address"),
                false => (flaws.part(&["controller", "members"], &name), &*name),
            };
            part.name(key, "controller", &name);
            part.require(key, name.starts_with(Self::NAME), || {
                format!("a controller's name begins with {}", Self::NAME)
            });
            let has_port = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
            part.require(key, address.rsplit_once(':').is_some_and(has_port), || {
                format!("address {address:?} is not HOST:PORT")
            });
            part.require(key, addresses.insert(address.to_lowercase()), || {
                format!("another controller has the address {address}")
            });
        }
    }
}

impl super::PluginConfig {
    pub(super) fn check_limits(&self, name: &str, flaws: &mut Flaws) {
        let mut part = flaws.part(&["plugins", name], format!("plugin {name}"));
        self.limits()
            .into_iter()
            .for_each(|(key, value, most)| _ = part.range(key, value.unwrap_or(1), most));
    }
}

fn check_settings(part: &mut Part, settings: &Settings) {
    part.range("max_jobs", settings.max_jobs.into(), u32::MAX.into());
    let memory = [
        settings.default_memory_per_cpu_mib,
        settings.default_memory_per_node_mib,
        settings.default_memory_per_gpu_mib,
    ];
    check_defaults(part, memory, settings.default_cpus_per_gpu);
}

fn check_group(part: &mut Part, group: &NodeGroup) {
    group.features.iter().for_each(|feature| part.word("features", feature, "&|,()[]*<>"));
    let (mut models, mut devices) = (HashSet::new(), HashSet::new());
    for (at, gres @ DeclaredGres { name, model, count, indices, .. }) in group.gres.iter().enumerate() {
        let mut part = part.inside(&["gres", &at.to_string()]);
        gres.check_files().unwrap_or_else(|problem| _ = part.require("files", false, || problem));
        part.word("name", name, ",:");
        model.iter().for_each(|model| part.word("model", model, ",:"));
        part.require("model", models.insert((name, model)), || {
            format!("gres {name} has the same model twice")
        });
        let most = if name == "gpu" { MAX_GPUS } else { 1 << 56 };
        part.amount("count", &format!("the count of {name}"), *count, most);
        part.require("indices", indices.is_empty() || indices.len() as u64 == *count, || {
            format!("gres {name} has a count of {count} but {} indices", indices.len())
        });
        for index in indices {
            part.require("indices", devices.insert((name, index)), || {
                format!("gres {name} has index {index} twice")
            });
        }
    }
    let Some(Emulation { sockets, cores_per_socket, threads_per_core, cpus, memory_mib, .. }) = group.emulate
    else {
        return;
    };
    let mut part = part.inside(&["emulate"]);
    let shape = [
        ("sockets", sockets),
        ("cores_per_socket", cores_per_socket),
        ("threads_per_core", threads_per_core),
    ];
    if shape.iter().all(|&(key, value)| part.range(key, value.into(), MAX_CPUS)) {
        let threads = shape.iter().map(|&(_, value)| u64::from(value)).product();
        part.amount("sockets", "sockets × cores × threads", threads, MAX_CPUS);
        part.range("cpus", cpus.map_or(threads, u64::from), threads);
    }
    part.range("memory_mib", memory_mib, MAX_MEMORY_MIB);
}

fn check_pattern(part: &mut Part, pattern: Option<&str>) {
    let fits = |c: char| c.is_ascii_alphanumeric() || "*?-_.".contains(c);
    part.require("pattern", pattern.is_none_or(|it| !it.is_empty() && it.chars().all(fits)), || {
        "a pattern is one name, in which * stands for any characters and ? for one".into()
    });
}

fn check_limits(part: &mut Part, partition: &Partition) {
    if let (Some(default), Some(max)) = (partition.default_time, partition.max_time) {
        part.require("default_time", default <= max, || {
            format!("default_time {default} is above max_time {max}")
        });
    }
    for (name, weight) in &partition.billing_weights {
        let mut part = part.inside(&["billing_weights"]);
        part.require(name, Resource::named(name).is_some_and(|resource| resource != Resource::Billing), || {
            format!("billing_weights names {name:?}, which is none of cpu, mem, node, gres/NAME and license/NAME")
        });
        part.require(name, (0.0..=MAX_BILLING_WEIGHT).contains(weight), || {
            format!("the billing weight of {name} is {weight}; it must be from 0 to {MAX_BILLING_WEIGHT}")
        });
    }
    part.range("max_nodes", partition.max_nodes.unwrap_or(1).into(), u32::MAX.into());
    let memory = [
        partition.default_memory_per_cpu_mib,
        partition.default_memory_per_node_mib,
        partition.default_memory_per_gpu_mib,
    ];
    check_defaults(part, memory, partition.default_cpus_per_gpu);
}

/// `memory` is for a CPU, a node and a GPU.
fn check_defaults(part: &mut Part, memory: [Option<u64>; 3], cpus: Option<u32>) {
    let keys = ["default_memory_per_cpu_mib", "default_memory_per_node_mib", "default_memory_per_gpu_mib"];
    part.require(keys[1], memory[0].is_none() || memory[1].is_none(), || {
        format!("{} and {} rule each other out", keys[0], keys[1])
    });
    for (key, mib) in keys.into_iter().zip(memory) {
        part.require(key, mib <= Some(MAX_MEMORY_MIB), || {
            format!("default memory is above {MAX_MEMORY_MIB} MiB")
        });
    }
    part.range("default_cpus_per_gpu", cpus.unwrap_or(1).into(), MAX_CPUS);
}
