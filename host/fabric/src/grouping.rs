//! From cables to a tree. A real fabric is no tree, so switches that serve the same hosts count as one.

use crate::cables::Cables;
use crate::{Fabric, FabricError};
use muster_model::config::Switch;
use muster_model::hostlist;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A switch of the tree, and the real ones at and beneath it.
struct Part {
    name: String,
    switches: BTreeSet<u64>,
}

pub fn group(cables: &Cables, is_wanted: &dyn Fn(&str) -> bool) -> Result<Fabric, FabricError> {
    let (mut fabric, mut hosts, mut unnamed) = (Fabric::default(), BTreeMap::<&str, BTreeSet<u64>>::new(), 0);
    // A switch that can do reductions lists that part of itself as an adapter.
    for (&(_, leaf), description) in cables.adapters.iter().filter(|(_, it)| !it.contains("Aggregation Node"))
    {
        match host_name(description) {
            Some(host) => drop(hosts.entry(host).or_default().insert(leaf)),
            None => unnamed += 1,
        }
    }
    if hosts.is_empty() {
        return Err(FabricError::NoHosts);
    }
    hosts.retain(|host, _| is_wanted(host));
    if unnamed > 0 {
        fabric.notes.push(format!(
            "{unnamed} adapters are left out, since their descriptions name no host. rdma-ndd sets those"
        ));
    }

    let mut parts = Vec::new();
    for (number, (switches, members)) in (1..).zip(leaf_groups(hosts, &mut fabric.notes)) {
        let name = format!("leaf{number}");
        fabric.add(
            Switch { name: name.clone(), nodes: hostlist::fold(members), ..Switch::default() },
            &switches,
            cables,
        );
        parts.push(Part { name, switches });
    }
    let mut spines = 0;
    while parts.len() > 1 {
        let before: BTreeSet<u64> = parts.iter().flat_map(|part| &part.switches).copied().collect();
        let Some(joined) = climb(&parts, &cables.trunks) else {
            fabric.notes.push(format!("the fabric is in {} pieces that no cable joins", parts.len()));
            break;
        };
        let mut next = Vec::new();
        for (members, switches) in joined {
            let mut name = parts[members[0]].name.clone();
            if members.len() > 1 {
                spines += 1;
                name = format!("spine{spines}");
                let below = hostlist::fold(members.iter().map(|&at| &parts[at].name));
                fabric.add(
                    Switch { name: name.clone(), switches: below, ..Switch::default() },
                    &(&switches - &before),
                    cables,
                );
            }
            next.push(Part { name, switches });
        }
        parts = next;
    }
    Ok(fabric)
}

/// `node1 HCA-1` and `node1.lab mlx5_0` name a host. `MT4129 ConnectX7 Mellanox Technologies` is the firmware's default.
fn host_name(description: &str) -> Option<&str> {
    let words: Vec<&str> = description.split_whitespace().collect();
    let name = words.first()?.split('.').next()?;
    let is_part_number = name.strip_prefix("MT").is_some_and(|rest| rest.parse::<u32>().is_ok());
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (words.len() <= 2 && is_plain && !is_part_number && name != "localhost").then_some(name)
}

/// The hosts that share their leaves, with those leaves, in the order of the hosts' names.
///
/// The commonest sets of leaves found the groups. So a host with a dead rail joins its neighbours, and one
/// that is cabled to two groups does not make them one.
fn leaf_groups<'a>(
    hosts: BTreeMap<&'a str, BTreeSet<u64>>,
    notes: &mut Vec<String>,
) -> Vec<(BTreeSet<u64>, Vec<&'a str>)> {
    let mut alike: BTreeMap<BTreeSet<u64>, Vec<&str>> = BTreeMap::new();
    hosts.into_iter().for_each(|(host, leaves)| alike.entry(leaves).or_default().push(host));
    let mut alike: Vec<_> = alike.into_iter().collect();
    alike.sort_by_key(|(leaves, members)| (Reverse(members.len()), leaves.len()));

    let (mut groups, mut odd) = (Vec::<(BTreeSet<u64>, Vec<&str>)>::new(), Vec::<&str>::new());
    for (leaves, members) in alike {
        let shared = |at: &usize| groups[*at].0.intersection(&leaves).count();
        let Some(nearest) = (0..groups.len()).rev().max_by_key(shared).filter(|at| shared(at) > 0) else {
            groups.push((leaves, members));
            continue;
        };
        let unclaimed: Vec<u64> =
            leaves.into_iter().filter(|leaf| groups.iter().all(|group| !group.0.contains(leaf))).collect();
        groups[nearest].0.extend(unclaimed);
        groups[nearest].1.extend(&members);
        odd.extend(members);
    }
    if !odd.is_empty() {
        odd.sort_by(|a, b| hostlist::compare(a, b));
        notes.push(format!(
            "these hosts are not on quite the same leaves as the rest of their group: {}",
            hostlist::fold(odd)
        ));
    }
    // By a founder's name, which is still first.
    groups.sort_by(|a, b| hostlist::compare(a.1[0], b.1[0]));
    groups.iter_mut().for_each(|(_, members)| members.sort_by(|a, b| hostlist::compare(a, b)));
    groups
}

/// Each part takes the switches one cable further, and parts that then share one are joined. Gives the
/// positions and the switches of each new part, or None if no part has grown.
fn climb(parts: &[Part], trunks: &BTreeSet<(u64, u64)>) -> Option<Vec<(Vec<usize>, BTreeSet<u64>)>> {
    let owners: BTreeMap<u64, usize> = parts
        .iter()
        .enumerate()
        .flat_map(|(at, part)| part.switches.iter().map(move |&it| (it, at)))
        .collect();
    let mut reach: Vec<BTreeSet<u64>> = parts.iter().map(|part| part.switches.clone()).collect();
    let mut has_grown = false;
    for (from, to) in trunks.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        has_grown |= owners.get(&from).is_some_and(|&at| reach[at].insert(to));
    }
    let mut joined: Vec<(Vec<usize>, BTreeSet<u64>)> = Vec::new();
    for (at, mut switches) in reach.into_iter().enumerate() {
        let mut members = vec![at];
        let met: Vec<_> = joined.extract_if(.., |(_, others)| !others.is_disjoint(&switches)).collect();
        for (more, others) in met {
            members.extend(more);
            switches.extend(others);
        }
        members.sort_unstable();
        joined.push((members, switches));
    }
    joined.sort();
    has_grown.then_some(joined)
}

impl Fabric {
    fn add(&mut self, switch: Switch, real: &BTreeSet<u64>, cables: &Cables) {
        // Mellanox writes `MF0;NAME:MODEL/U1`.
        let name = |guid: &u64| {
            let description = &cables.switches[guid];
            let name = description
                .strip_prefix("MF0;")
                .map_or(&**description, |rest| rest.split(':').next().unwrap_or(rest));
            name.replace(char::is_control, " ")
        };
        let mut names: Vec<String> = real.iter().map(name).collect();
        names.sort_by(|a, b| hostlist::compare(a, b));
        self.real_switches.insert(switch.name.clone(), names);
        self.switches.push(switch);
    }
}
