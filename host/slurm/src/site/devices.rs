//! `gres.conf`: the models and numbers of the devices that `slurm.conf` counts.

use super::lines::{Line, Place};
use super::{Notes, SiteError};
use crate::spelling::size;
use muster_model::GresRequest;
use muster_model::config::DeclaredGres;
use std::collections::HashSet;

pub struct Devices(Vec<Entry>);

struct Entry {
    place: Place,
    /// None is every node.
    nodes: Option<HashSet<String>>,
    gres: DeclaredGres,
}

impl Devices {
    /// Only real nodes have the devices' files.
    pub fn read(lines: &[Line], is_real: bool, notes: &mut Notes) -> Result<Self, SiteError> {
        let mut entries = Vec::new();
        for line in lines {
            let (mut nodes, mut name, mut model, mut count, mut files) = (None, None, None, None, Vec::new());
            for setting in line.all() {
                match &*setting.key.to_ascii_lowercase() {
                    "nodename" => nodes = Some(setting.names()?.into_iter().collect()),
                    "name" => name = Some(setting.value.clone()),
                    "type" => model = Some(setting.value.clone()),
                    "count" => count = Some(setting.read(size::count)?),
                    "file" | "files" => files = setting.names()?,
                    _ => notes.not_carried(setting),
                }
            }
            let Some(name) = name else { continue };
            let count = count.unwrap_or(files.len().max(1) as u64);
            let index = |file: &String| file.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
            let indices = files.iter().filter_map(index).collect();
            // A GPU's files are found, and its shares have none of their own.
            let keeps_files = is_real && !["gpu", "mps", "shard"].contains(&&*name);
            files.retain(|_| keeps_files);
            let gres = DeclaredGres { name, model, count, indices, files };
            entries.push(Entry { place: line.head().place.clone(), nodes, gres });
        }
        Ok(Self(entries))
    }

    /// What a node has. `slurm.conf` decides how many.
    pub fn of(&self, node: &str, declared: &[GresRequest], notes: &mut Notes) -> Vec<DeclaredGres> {
        let here =
            self.0.iter().filter(|entry| entry.nodes.as_ref().is_none_or(|nodes| nodes.contains(node)));
        let describes = |entry: &Entry, gres: &GresRequest| {
            let same_model = entry.gres.model.as_ref().zip(gres.model.as_ref()).is_none_or(|(a, b)| a == b);
            entry.gres.name == gres.name && same_model
        };
        let mut all: Vec<DeclaredGres> = Vec::new();
        for gres in declared {
            let entries: Vec<_> = here.clone().filter(|entry| describes(entry, gres)).collect();
            let found = entries.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.gres.count));
            let GresRequest { name, model, count, .. } = gres.clone();
            if found == count {
                for Entry { gres, .. } in entries {
                    merge(
                        &mut all,
                        DeclaredGres { model: model.clone().or(gres.model.clone()), ..gres.clone() },
                    );
                }
                continue;
            }
            if let Some(entry) = entries.first() {
                notes.add(&entry.place, format!("{found} of {name} here, but slurm.conf's {count} are used"));
            }
            merge(&mut all, DeclaredGres { name, model, count, ..DeclaredGres::default() });
        }
        for entry in
            here.filter(|entry| entry.nodes.is_some() && !declared.iter().any(|g| describes(entry, g)))
        {
            let gres = crate::spelling::gres::amount(&entry.gres.name, &entry.gres.model, entry.gres.count);
            notes.add(&entry.place, format!("{gres} is not in slurm.conf's Gres; left out"));
        }
        // Numbers name devices only where each has its own: shares of one GPU, or /dev/null, do not.
        let mut seen = HashSet::new();
        all.iter_mut().filter(|gres| gres.check_files().is_err()).for_each(|gres| gres.files.clear());
        for DeclaredGres { name, count, indices, .. } in &mut all {
            if indices.len() as u64 != *count
                || !indices.iter().all(|&index| seen.insert((name.clone(), index)))
            {
                indices.clear();
            }
        }
        all
    }
}

fn merge(all: &mut Vec<DeclaredGres>, new: DeclaredGres) {
    match all.iter_mut().find(|old| old.name == new.name && old.model == new.model) {
        Some(old) => {
            old.count = old.count.saturating_add(new.count);
            old.indices.extend(new.indices);
            old.files.extend(new.files);
        }
        None => all.push(new),
    }
}
