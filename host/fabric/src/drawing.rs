//! A tree of switches, for a terminal.

use muster_model::config::Switch;
use muster_model::hostlist;
use std::collections::{BTreeSet, HashMap, HashSet};

/// `describe` says something of all the nodes beneath a switch, such as how many they are. A switch
/// that is beneath several is drawn in full only once.
pub fn draw(switches: &[Switch], describe: impl Fn(&BTreeSet<String>) -> String) -> String {
    let expand = |list: &str| hostlist::expand(list).unwrap_or_default();
    let positions: HashMap<&str, usize> = switches.iter().map(|switch| &*switch.name).zip(0..).collect();
    let below = |switch: &Switch| {
        expand(&switch.switches).iter().filter_map(|name| positions.get(&**name).copied()).collect()
    };
    let children: Vec<Vec<usize>> = switches.iter().map(below).collect();
    let nodes_under = |top: usize| {
        let (mut nodes, mut seen, mut open) = (BTreeSet::new(), HashSet::new(), vec![top]);
        while let Some(at) = open.pop() {
            nodes.extend(expand(&switches[at].nodes));
            open.extend(children[at].iter().filter(|&&child| seen.insert(child)));
        }
        nodes
    };

    let has_parent: HashSet<usize> = children.iter().flatten().copied().collect();
    let roots = (0..switches.len()).rev().filter(|at| !has_parent.contains(at));
    // Each with what goes before its own line, and before the lines beneath it.
    let mut open: Vec<(usize, String, String)> = roots.map(|at| (at, String::new(), String::new())).collect();
    let (mut text, mut drawn) = (String::new(), HashSet::new());
    while let Some((at, lead, indent)) = open.pop() {
        let Switch { name, nodes, .. } = &switches[at];
        if !drawn.insert(at) {
            text += &format!("{lead}{name}  (as above)\n");
            continue;
        }
        text += format!("{lead}{name}  ({})  {nodes}", describe(&nodes_under(at))).trim_end();
        text.push('\n');
        for (from_last, &child) in children[at].iter().rev().enumerate() {
            let (branch, trunk) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            open.push((child, format!("{indent}{branch}"), format!("{indent}{trunk}")));
        }
    }
    text
}
