//! `topology.conf`.

use super::lines::Line;
use super::nodes::Nodes;
use super::{Notes, SiteError};
use muster_model::config::Switch;
use muster_model::hostlist;
use std::collections::HashSet;

pub fn read(lines: &[Line], nodes: &Nodes, notes: &mut Notes) -> Result<Vec<Switch>, SiteError> {
    let (lines, others): (Vec<_>, Vec<_>) =
        lines.iter().partition(|line| line.head().is("SwitchName BlockName"));
    others.iter().for_each(|line| notes.not_carried(line.head()));
    let names: HashSet<_> = lines.iter().map(|line| &line.head().value).collect();
    let mut all = Vec::new();
    for line in lines {
        if line.head().is("BlockName") {
            notes.add(
                &line.head().place,
                "each block becomes a leaf switch; `muster plugin load block` keeps jobs within them".into(),
            );
        }
        let mut switch = Switch { name: line.head().value.clone(), ..Default::default() };
        for setting in line.rest() {
            if setting.is("Nodes") {
                switch.nodes = hostlist::fold(nodes.resolve(setting, notes)?);
            } else if setting.is("Switches") {
                let (known, unknown): (Vec<_>, Vec<_>) =
                    setting.names()?.into_iter().partition(|name| names.contains(name));
                if !unknown.is_empty() {
                    notes.add(
                        &setting.place,
                        format!("no switch is named {}; left out", hostlist::fold(unknown)),
                    );
                }
                switch.switches = hostlist::fold(known);
            } else {
                notes.not_carried(setting);
            }
        }
        all.push(switch);
    }
    Ok(all)
}
