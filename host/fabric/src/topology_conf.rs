//! Slurm's `topology.conf`, of a tree or of blocks.

use crate::{Fabric, FabricError, bad_line};
use muster_model::config::Switch;
use muster_model::hostlist;
use std::collections::{BTreeMap, HashSet};

pub fn is_entry(line: &str) -> bool {
    line.split_once('=').is_some_and(|(key, _)| {
        ["SwitchName", "BlockName"].iter().any(|known| known.eq_ignore_ascii_case(key.trim()))
    })
}

pub fn read<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
    is_wanted: &dyn Fn(&str) -> bool,
) -> Result<Fabric, FabricError> {
    let (mut fabric, mut places, mut whole) = (Fabric::default(), BTreeMap::new(), String::new());
    for (number, line) in lines.chain([(0, "")]) {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        whole += line.trim_end_matches('\\');
        if line.ends_with('\\') {
            continue;
        }
        let line = std::mem::take(&mut whole).split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let mut switch = Switch::default();
        for word in line.split_whitespace() {
            let (key, value) =
                word.split_once('=').ok_or_else(|| bad_line(number, format!("{word:?} is not KEY=VALUE")))?;
            let value = value.trim_matches('"');
            let names =
                || hostlist::expand(value).map_err(|error| bad_line(number, format!("{key}: {error}")));
            match &*key.to_ascii_lowercase() {
                kind @ ("switchname" | "blockname") => {
                    switch.name = value.into();
                    fabric.is_blocks |= kind == "blockname";
                }
                "nodes" => switch.nodes = hostlist::fold(names()?.into_iter().filter(|name| is_wanted(name))),
                "switches" => switch.switches = hostlist::fold(names()?),
                "linkspeed" | "blocksizes" => fabric.notes.push(format!("{key} is not carried over")),
                _ => return Err(bad_line(number, format!("topology.conf has no key {key:?}"))),
            }
        }
        if switch == Switch::default() {
            continue;
        }
        if switch.name.is_empty() || switch.name.contains(|c: char| c.is_control() || ",[]".contains(c)) {
            return Err(bad_line(number, "it needs a SwitchName or a BlockName that is one plain name"));
        }
        if let Some(earlier) = places.insert(switch.name.clone(), number) {
            return Err(bad_line(number, format!("{} is on line {earlier} too", switch.name)));
        }
        fabric.switches.push(switch);
    }
    fabric.notes.dedup();

    // Each round settles the switches whose children are settled.
    let (mut settled, mut rest): (HashSet<&str>, Vec<_>) = (HashSet::new(), fabric.switches.iter().collect());
    while let Some(&first) = rest.first() {
        let below = |switch: &Switch| hostlist::expand(&switch.switches).unwrap_or_default();
        let count = rest.len();
        rest.retain(|switch| {
            !(below(switch).iter().all(|name| settled.contains(&**name)) && settled.insert(&switch.name))
        });
        if rest.len() == count {
            let unknown = rest.iter().find_map(|&switch| {
                Some((switch, below(switch).into_iter().find(|name| !places.contains_key(name))?))
            });
            let (switch, problem) = unknown
                .map_or((first, "the switches beneath it form a loop".into()), |(switch, name)| {
                    (switch, format!("no switch is named {name}"))
                });
            return Err(bad_line(places[&switch.name], problem));
        }
    }
    if fabric.is_blocks {
        fabric
            .notes
            .push("each block becomes a leaf; `muster plugin load block` keeps jobs within them".into());
    }
    Ok(fabric)
}
