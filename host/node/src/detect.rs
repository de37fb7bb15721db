//! `muster detect`: this machine's facts, and what the built-in plugins make of them.

use crate::daemon::equipment;
use crate::error::{Doing, NodeError};
use muster_hardware::{Root, Surveyor};
use muster_model::config::{Config, NodeGroup};
use muster_model::{Gres, Machine, PciSlot, PluginSetup, hostlist};
use muster_runtime::{Description, GresPlugin, NodeDevice, Runtime};
use serde_json::{Value, json};
use std::io;

const PLUGINS: [&str; 3] = ["gpu", "nic", "count"];

/// With a configuration and a node's name, its declarations and the plugins' settings count too.
pub fn detect(node: Option<(Config, String)>, as_json: bool) -> Result<String, NodeError> {
    let (mut declared, mut config) = (NodeGroup::default(), Config::default());
    if let Some((given, name)) = node {
        let group = given
            .nodes
            .iter()
            .find(|group| hostlist::expand(&group.names).is_ok_and(|all| all.contains(&name)))
            .or_else(|| given.group_matching(&name));
        declared = NodeGroup { emulate: None, ..group.ok_or(NodeError::UnknownNode(name))?.clone() };
        config = given;
    }
    let program = std::env::current_exe().doing("find this program")?;
    let survey = Surveyor::new(Root::from_env(), program, None).survey(&declared.tmp_dir());

    let cache = tempfile::tempdir().doing("make a folder for the plugins")?;
    let runtime = Runtime::new(cache.path()).map_err(io::Error::other).doing("start the plugin runtime")?;
    let mut plugins = Vec::new();
    for (name, compiled) in PLUGINS.into_iter().filter_map(|name| Some((name, runtime.built_in_named(name)?)))
    {
        let config = config.plugins.get(name).cloned().unwrap_or_default();
        let started = compiled.and_then(|built| {
            GresPlugin::start(&built, &PluginSetup { plugin: built.plugin.clone(), config })
        });
        plugins.push(started.map_err(io::Error::other).doing(format_args!("start plugin {name}"))?);
    }
    let (found, failures) = Description::of(&plugins, &equipment::facts(&declared, Some(&survey)));
    let mut problems = found.hardware.health.problems();
    problems.extend(failures.iter().map(|(_, error)| error.to_string()));
    Ok(if as_json {
        format!("{:#}\n", to_json(&survey.machine, &found, problems))
    } else {
        to_text(&survey.machine, &found, problems)
    })
}

fn amounts(found: &Description) -> Vec<String> {
    let amount = |Gres { name, model, count, .. }: &Gres| {
        model.as_ref().map_or(format!("{name}:{count}"), |model| format!("{name}:{model}:{count}"))
    };
    found.hardware.gres.iter().map(amount).collect()
}

fn to_json(machine: &Machine, found: &Description, problems: Vec<String>) -> Value {
    let device = |NodeDevice { resource, model, device, files, fault, .. }: &NodeDevice| {
        json!({
            "resource": resource, "index": device.index, "id": device.id, "model": model, "files": files,
            "cpus": device.cpus, "links": device.links, "fault": fault,
        })
    };
    let hardware = &found.hardware;
    json!({
        "facts": machine,
        "cpus": hardware.cpus,
        "sockets": hardware.sockets,
        "cores_per_socket": hardware.cores_per_socket,
        "threads_per_core": hardware.threads_per_core,
        "memory_mib": hardware.memory_mib,
        "gres": amounts(found),
        "features": hardware.features,
        "devices": found.devices.iter().filter(|it| it.device.part_of.is_none()).map(device).collect::<Value>(),
        "options": hardware.options.iter().map(|support| (support.option.clone(), json!(support.accepted))).collect::<Value>(),
        "problems": problems,
    })
}

fn to_text(machine: &Machine, found: &Description, problems: Vec<String>) -> String {
    let (sockets, cores, threads) = machine.grid();
    let count = |number: u32, what| format!("{number} {what}{}", if number == 1 { "" } else { "s" });
    let or_none = |items: &[String]| if items.is_empty() { "none".into() } else { items.join(",") };
    let place = |slot: &PciSlot| {
        slot.numa_node.map_or(slot.address.clone(), |node| format!("{} on NUMA node {node}", slot.address))
    };
    let parts = |parts: &[String]| {
        parts.iter().filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join(", ")
    };
    let labelled =
        |label: &str, value: &str| if value.is_empty() { String::new() } else { format!("{label} {value}") };

    let grid = format!(
        "{}, {} each, {} each",
        count(sockets, "socket"),
        count(cores, "core"),
        count(threads, "thread")
    );
    let mut lines = vec![
        ("CPUs".to_owned(), parts(&[machine.cpus.len().to_string(), grid, machine.cpu_model.clone()])),
        (
            "Memory".into(),
            format!(
                "{} MiB in {}",
                machine.memory_mib,
                count(machine.numa_nodes.len().max(1) as u32, "NUMA node")
            ),
        ),
        ("Scratch".into(), format!("{} MiB", machine.tmp_mib)),
    ];
    for gpu in &machine.gpus {
        let links = if gpu.links.is_empty() { String::new() } else { count(gpu.links.len() as u32, "link") };
        let what = [
            gpu.model.clone(),
            format!("{} MiB", gpu.memory_mib),
            labelled("capability", &gpu.capability),
            labelled("driver", &gpu.driver),
        ];
        lines.push((format!("GPU {}", gpu.index), parts(&what)));
        lines.push((String::new(), parts(&[gpu.uuid.clone(), gpu.file.clone(), place(&gpu.slot), links])));
        for instance in gpu.instances.iter().flatten() {
            lines.push((
                format!("  MIG {}", instance.index),
                format!("{}, {} MiB, {}", instance.profile, instance.memory_mib, instance.uuid),
            ));
        }
    }
    for port in &machine.ports {
        let rate =
            format!("{} Gb/s {}", f64::from(port.megabits) / 1000.0, port.generation).trim_end().into();
        let name = format!("{}:{}", port.adapter, port.number);
        lines.push((
            format!("Port {}", port.index),
            parts(&[name, port.link_layer.clone(), port.state.clone(), rate, place(&port.slot)]),
        ));
    }
    lines.extend([
        Default::default(),
        ("Gres".into(), or_none(&amounts(found))),
        ("Features".into(), or_none(&found.hardware.features)),
    ]);
    lines.extend(
        found
            .hardware
            .options
            .iter()
            .map(|support| (format!("--{}", support.option), or_none(&support.accepted))),
    );
    lines.extend(problems.into_iter().map(|problem| ("Problem".into(), problem)));
    lines.iter().map(|(label, value)| format!("{label:10}{value}").trim_end().to_owned() + "\n").collect()
}
