//! `PartitionName` lines.

use super::lines::Line;
use super::nodes::Nodes;
use super::settings::JobDefaults;
use super::{Notes, SiteError, with_defaults};
use crate::spelling::{choice, items, names_or_all, number, tres, words, yes_or_no};
use muster_model::config::Partition;
use muster_model::hostlist;

pub fn read<'a>(
    lines: impl Iterator<Item = &'a Line>,
    nodes: &Nodes,
    whole_nodes: bool,
    notes: &mut Notes,
) -> Result<Vec<Partition>, SiteError> {
    let mut all: Vec<Partition> = Vec::new();
    for (head, settings) in with_defaults(lines) {
        let name = &head.value;
        let mut new = Partition { name: name.clone(), exclusive: whole_nodes, ..Default::default() };
        let mut defaults = JobDefaults::default();
        for setting in settings {
            let is = |word| setting.value.eq_ignore_ascii_case(word);
            match &*setting.key.to_ascii_lowercase() {
                "nodes" if is("ALL") => new.nodes = "ALL".into(),
                "nodes" => new.nodes = hostlist::fold(nodes.resolve(setting, notes)?),
                "default" => new.default = setting.read(yes_or_no)?,
                "state" => new.state = setting.read(|word| choice(word, words::PARTITION_STATES))?,
                "defaulttime" => new.default_time = setting.unless_unlimited(|text| Ok(text.parse()?))?,
                "maxtime" => new.max_time = setting.unless_unlimited(|text| Ok(text.parse()?))?,
                "maxnodes" => new.max_nodes = setting.unless_unlimited(number)?,
                "oversubscribe" | "shared" if is("EXCLUSIVE") || is("NO") => {
                    new.exclusive = whole_nodes || is("EXCLUSIVE");
                }
                "allowaccounts" => new.allow_accounts = names_or_all(&setting.value),
                "allowqos" => new.allow_qos = names_or_all(&setting.value),
                "allowgroups" => new.allow_groups = names_or_all(&setting.value),
                "denyaccounts" => new.deny_accounts = items(&setting.value).map(String::from).collect(),
                "denyqos" => new.deny_qos = items(&setting.value).map(String::from).collect(),
                "qos" => {
                    new.qos =
                        (!setting.value.is_empty() && !is("N/A")).then(|| setting.value.to_ascii_lowercase())
                }
                "prioritytier" => new.priority_tier = Some(setting.read(number)?),
                "priorityjobfactor" => new.priority_factor = Some(setting.read(number)?),
                "priority" => {
                    (new.priority_tier, new.priority_factor) =
                        setting.read(number).map(|both| (Some(both), Some(both)))?
                }
                "gracetime" => new.grace_seconds = setting.read(number)?,
                "preemptmode" if words::parse_preempt_mode(&setting.value).is_ok() => {
                    new.preempt_mode = Some(setting.read(words::parse_preempt_mode)?);
                }
                "tresbillingweights" if tres::parse_weights(&setting.value).is_ok() => {
                    new.billing_weights = setting.read(tres::parse_weights)?;
                }
                _ if defaults.take(setting)? => {}
                _ => notes.not_carried(setting),
            }
        }
        if new.max_time.is_some() && new.default_time > new.max_time {
            notes.add(
                &head.place,
                format!("the DefaultTime of {name} is above its MaxTime, which is used instead"),
            );
            new.default_time = new.max_time;
        }
        if let Some(old) = all.iter_mut().find(|old| old.default && new.default) {
            notes.add(&head.place, format!("{} and {name} are both the default; the later one is", old.name));
            old.default = false;
        }
        all.push(Partition {
            default_memory_per_cpu_mib: defaults.memory_per_cpu,
            default_memory_per_node_mib: defaults.memory_per_node,
            default_memory_per_gpu_mib: defaults.memory_per_gpu,
            default_cpus_per_gpu: defaults.cpus_per_gpu,
            ..new
        });
    }
    Ok(all)
}
