//! `NodeName` and `NodeSet` lines.

use super::devices::Devices;
use super::lines::{Line, Setting};
use super::{Notes, SiteError, with_defaults};
use crate::spelling::{gres, items, number, positive, size};
use muster_model::config::{Emulation, NodeGroup};
use muster_model::constraint::Constraint;
use muster_model::{Per, hostlist};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Nodes {
    pub groups: Vec<NodeGroup>,
    /// Each node in order, with the position of its group.
    all: Vec<(String, usize)>,
    known: HashSet<String>,
    sets: HashMap<String, Vec<String>>,
}

pub fn read<'a>(
    lines: impl Iterator<Item = &'a Line>,
    devices: &Devices,
    notes: &mut Notes,
) -> Result<Nodes, SiteError> {
    let mut nodes = Nodes::default();
    for (head, settings) in with_defaults(lines) {
        let mut group = NodeGroup { emulate: Some(hardware(head, &settings, notes)?), ..Default::default() };
        let mut declared = Vec::new();
        for setting in settings {
            match &*setting.key.to_ascii_lowercase() {
                "weight" => group.weight = Some(setting.read(number)?),
                "feature" | "features" => group.features = items(&setting.value).map(String::from).collect(),
                "gres" => {
                    if setting.value.contains(":no_consume") {
                        notes.add(&setting.place, "no_consume is not carried over".into());
                    }
                    declared =
                        setting.read(|text| gres::parse(&text.replace(":no_consume", ""), Per::Node))?;
                }
                "state"
                    if ["UNKNOWN", "IDLE"].iter().any(|word| setting.value.eq_ignore_ascii_case(word)) => {}
                _ if setting.is(HARDWARE) => {}
                _ => notes.not_carried(setting),
            }
        }
        if head.value.is_empty() {
            return Err(head.place.error("NodeName is empty"));
        }
        let mut members = Vec::new();
        for name in head.names()? {
            if !nodes.known.insert(name.clone()) {
                return Err(head.place.error(format!("node {name} is defined twice")));
            }
            members.push((devices.of(&name, &declared, notes), name));
        }
        if nodes.known.len() as u64 > hostlist::MAX_NAMES {
            return Err(head.place.error(format!("there are more than {} nodes", hostlist::MAX_NAMES)));
        }
        for alike in members.chunk_by(|a, b| a.0 == b.0) {
            let names = alike.iter().map(|(_, name)| name);
            nodes.all.extend(names.clone().map(|name| (name.clone(), nodes.groups.len())));
            nodes.groups.push(NodeGroup {
                names: hostlist::fold(names),
                gres: alike[0].0.clone(),
                ..group.clone()
            });
        }
    }
    Ok(nodes)
}

const HARDWARE: &str =
    "CPUs Procs Boards Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore RealMemory TmpDisk";

fn hardware(head: &Setting, settings: &[&Setting], notes: &mut Notes) -> Result<Emulation, SiteError> {
    let find = |keys| settings.iter().rfind(|setting| setting.is(keys));
    let count = |keys| find(keys).map(|setting| setting.read(positive)).transpose();
    let mib = |keys| find(keys).map(|setting| setting.read(size::parse_mib)).transpose();
    let (cores, threads) = (count("CoresPerSocket")?.unwrap_or(1), count("ThreadsPerCore")?.unwrap_or(1));
    let (boards, mut cpus) = (count("Boards")?.unwrap_or(1), count("CPUs Procs")?);
    let sockets = count("SocketsPerBoard")?.map(|each| each.saturating_mul(boards)).or(count("Sockets")?);
    let sockets = sockets.unwrap_or((cpus.unwrap_or(0) / cores / threads).max(boards));
    let all_threads = sockets.saturating_mul(cores).saturating_mul(threads);
    if let Some(given) =
        cpus.take_if(|cpus| ![sockets, sockets.saturating_mul(cores), all_threads].contains(cpus))
    {
        let words =
            format!("{} has CPUs={given}, but {all_threads} threads, which are used instead", head.value);
        notes.add(&head.place, words);
    }
    let memory_mib = mib("RealMemory")?.unwrap_or_else(|| {
        notes.add(&head.place, format!("{} has no RealMemory, so it has 1 MiB, as in Slurm", head.value));
        1
    });
    Ok(Emulation {
        sockets,
        cores_per_socket: cores,
        threads_per_core: threads,
        cpus: cpus.filter(|&cpus| cpus != all_threads),
        memory_mib,
        tmp_mib: mib("TmpDisk")?.unwrap_or(0),
    })
}

impl Nodes {
    pub fn add_set(&mut self, line: &Line, notes: &mut Notes) -> Result<(), SiteError> {
        let mut members = Vec::new();
        for setting in line.rest() {
            if setting.is("Nodes") {
                members.extend(self.resolve(setting, notes)?);
            } else if setting.is("Feature") {
                let wanted = setting.read(|text| Ok(text.parse::<Constraint>()?))?.every_node;
                let has =
                    |group: usize| wanted.as_ref().is_some_and(|e| e.matches(&self.groups[group].features));
                members
                    .extend(self.all.iter().filter(|(_, group)| has(*group)).map(|(name, _)| name.clone()));
            } else {
                notes.not_carried(setting);
            }
        }
        self.sets.insert(line.head().value.clone(), members);
        Ok(())
    }

    /// The nodes that a list of nodes, sets and `ALL` means, once each. Unknown ones are noted and left out.
    pub fn resolve(&self, setting: &Setting, notes: &mut Notes) -> Result<Vec<String>, SiteError> {
        let (mut members, mut unknown, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for name in setting.names()?.into_iter().filter(|name| seen.insert(name.clone())) {
            match self.sets.get(&name) {
                Some(set) => members.extend(set.iter().cloned()),
                None if self.known.contains(&name) => members.push(name),
                None if name.eq_ignore_ascii_case("ALL") => {
                    members.extend(self.all.iter().map(|n| n.0.clone()))
                }
                None => unknown.push(name),
            }
        }
        if !unknown.is_empty() {
            notes.add(&setting.place, format!("no node is named {}; left out", hostlist::fold(unknown)));
        }
        seen.clear();
        members.retain(|name| seen.insert(name.clone()));
        Ok(members)
    }
}
