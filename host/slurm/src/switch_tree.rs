//! Each switch with its height and all the nodes beneath it.

use muster_model::config::Switch;
use muster_model::hostlist;
use std::collections::HashMap;

pub struct Tier<'a> {
    pub switch: &'a Switch,
    /// 0 for a leaf.
    pub level: usize,
    pub nodes: Vec<String>,
}

pub fn resolve(switches: &[Switch]) -> Vec<Tier<'_>> {
    let expand = |list| hostlist::expand(list).unwrap_or_default();
    let positions: HashMap<&str, usize> = switches.iter().map(|switch| &*switch.name).zip(0..).collect();
    let position = |name: String| positions.get(&*name).copied();
    let children: Vec<Vec<usize>> =
        switches.iter().map(|s| expand(&s.switches).into_iter().filter_map(position).collect()).collect();
    let mut tiers: Vec<Option<Tier>> = switches.iter().map(|_| None).collect();
    // Each round settles the switches whose children are settled.
    let mut progress = true;
    while std::mem::take(&mut progress) {
        for (at, switch) in switches.iter().enumerate() {
            let below: Option<Vec<&Tier>> = children[at].iter().map(|&child| tiers[child].as_ref()).collect();
            let Some(below) = below.filter(|_| tiers[at].is_none()) else { continue };
            let mut nodes = expand(&switch.nodes);
            nodes.extend(below.iter().flat_map(|tier| tier.nodes.iter().cloned()));
            nodes.sort_by(|a, b| hostlist::compare(a, b));
            nodes.dedup();
            let level = below.iter().map(|tier| tier.level + 1).max().unwrap_or(0);
            (tiers[at], progress) = (Some(Tier { switch, level, nodes }), true);
        }
    }
    tiers.into_iter().flatten().collect()
}
