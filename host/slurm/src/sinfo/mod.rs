//! `sinfo`.

mod fields;

pub use fields::FIELDS;

use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, no_effect, works};
use crate::job_row::chosen_nodes;
use crate::json;
use crate::listing::{self, Field, Layout, Listing, Order, Text};
use crate::node_state::{self, NodeState};
use crate::spelling::date;
use fields::Group;
use muster_model::{ClusterView, NodeView, hostlist};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

pub static COMMAND: Command = Command {
    name: "sinfo",
    summary: "List partitions and nodes.",
    operands: "",
    options: &[OPTIONS, cli::QUERY, cli::CLUSTER, cli::FEDERATION, cli::LONG_HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-a --all $SINFO_ALL", "No partition is hidden, so all are always shown."),
    works("-d --dead", "Only nodes that do not answer."),
    works("-e --exact", "Keep nodes apart if any figure that is shown differs."),
    works("-o --format =FORMAT $SINFO_FORMAT", "The columns, as `%[.][WIDTH]LETTER`."),
    works("-O --Format =FORMAT", "The columns, as `NAME[:[.][WIDTH][SUFFIX]],...`."),
    no_effect("-F --future $SINFO_FUTURE", "no node is in the state FUTURE"),
    works("--helpformat --helpFormat", "List the fields."),
    works("--hide", "No partition is hidden, so all are always shown."),
    works("-i --iterate =SECONDS", "List again and again."),
    works("-R --list-reasons", "Show why nodes are down or drained."),
    works("-l --long", "Show more columns."),
    works("--noconvert", "Memory is always shown in MiB."),
    works("-N --Node", "One line for each node in each partition."),
    works("-n --nodes =NODES", "Only these nodes."),
    works("-h --noheader", "Leave out the header."),
    works("-p --partition =NAMES $SINFO_PARTITION", "Only these partitions."),
    works("-T --reservation", "List reservations."),
    works("-r --responding", "Only nodes that answer."),
    works("-S --sort =FIELDS $SINFO_SORT", "Sort by these fields. `-` before one reverses it."),
    works(
        "-t --states =STATES",
        "Only nodes in any of these states, or with `&` in all. `~` before one negates it.",
    ),
    works("-s --summarize", "Count the nodes of each partition by state."),
];

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    given.no_operands()?;
    if given.has("helpformat") {
        return listing::print_fields(FIELDS);
    }
    if given.has("reservation") {
        let cluster = Daemon::new(&given, "slurm_load_reservations: ")?.cluster(false)?;
        return match json::is_asked(&given)? {
            true => json::print_reservations(&Vec::from_iter(&cluster.reservations), cluster.now),
            false => crate::scontrol::reservation::table(&cluster, !given.has("noheader")).print(),
        };
    }
    let mut layout = Layout::chosen(&given, default_format(&given), FIELDS)?;
    let default_order = if given.has("Node") {
        "N"
    } else if given.has("list-reasons") {
        "E,N"
    } else {
        "#P,-t"
    };
    let order = Order::parse(&given.get("sort").unwrap_or(default_order).replace("#P", "Position"), FIELDS);
    let order = order.map_err(|cause| Failure::error("Invalid sort specification").because(cause.0))?;
    let selection = Selection::read(&given)?;
    let mut daemon = Daemon::new(&given, "slurm_load_partitions: ")?;
    cli::iterate(&given, || {
        let cluster = Rc::new(daemon.cluster(true)?);
        let members = selection.members(&cluster);
        if json::is_asked(&given)? {
            let nodes: BTreeSet<usize> = members.iter().flat_map(|(_, nodes)| nodes).copied().collect();
            return json::print_cluster(
                &cluster,
                Some(nodes.into_iter().collect()),
                Some(members.iter().map(|m| m.0).collect()),
            );
        }
        let groups = group(&cluster, members, &layout, &given);
        layout.stretch(&groups);
        let mut text = Text::default();
        if !given.has("noheader") {
            if given.has("long") || given.has("iterate") {
                text.line(date::banner(cluster.now));
            }
            layout.write_header(&mut text);
        }
        let mut listing = Listing::new(&layout, &order);
        groups.iter().for_each(|group| listing.add(group));
        listing.print(&mut text)
    })
}

fn default_format(given: &Given) -> &'static str {
    match (given.has("Node"), given.has("list-reasons"), given.has("long")) {
        _ if given.has("summarize") => "%#P %.5a %.10l %.16F %N",
        (true, _, false) => "%#N %.6D %#P %6t",
        (true, _, true) => "%#N %.6D %#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
        (_, true, false) => "%20E %9u %19H %N",
        (_, true, true) => "%20E %12U %19H %6t %N",
        (_, _, false) => "%#P %.5a %.10l %.6D %.6t %N",
        (_, _, true) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N",
    }
}

struct Selection {
    partitions: Vec<String>,
    nodes: Vec<String>,
    /// Each state, and whether a node must be in it or not.
    states: Vec<(String, bool)>,
    all_states: bool,
    connected: Option<bool>,
    out_of_use: bool,
}

impl Selection {
    fn read(given: &Given) -> Result<Self, Failure> {
        let list = given.get("states").unwrap_or_default();
        let words = list.split([',', '&', '+']).filter(|word| !word.is_empty());
        let states: Vec<_> =
            words.map(|word| (word.trim_start_matches('~').to_owned(), !word.starts_with('~'))).collect();
        if let Some((word, _)) =
            states.iter().find(|(word, _)| NodeState::of(&NodeView::default()).is(word).is_none())
        {
            let known = "the states are idle, mixed, allocated, completing, drain, draining, drained, down, maint, reserved, no_respond and unknown";
            return Err(Failure::error(format!("Bad state string: \"{word}\"")).because(known));
        }
        Ok(Self {
            partitions: given.list("partition"),
            nodes: chosen_nodes(given, "nodes")?,
            states,
            all_states: list.contains(['&', '+']),
            connected: given.last_of(&["dead", "responding"]).map(|entry| entry.name == "responding"),
            out_of_use: given.has("list-reasons"),
        })
    }

    fn admits(&self, node: &NodeView) -> bool {
        let mut matches =
            self.states.iter().map(|(word, wanted)| NodeState::of(node).is(word) == Some(*wanted));
        (self.nodes.is_empty() || self.nodes.binary_search(&node.name).is_ok())
            && self.connected.is_none_or(|connected| node.connected == connected)
            && (!self.out_of_use || node.outage.is_some())
            && if self.all_states || self.states.is_empty() {
                matches.all(|is| is)
            } else {
                matches.any(|is| is)
            }
    }

    /// The positions of the chosen partitions, each with those of its chosen nodes.
    fn members(&self, cluster: &ClusterView) -> Vec<(usize, Vec<usize>)> {
        let all = node_state::members(cluster).into_iter().enumerate();
        let chosen = all.filter(|(_, (partition, _))| {
            self.partitions.is_empty() || self.partitions.contains(&partition.name)
        });
        chosen
            .map(|(at, (_, nodes))| {
                (at, nodes.into_iter().filter(|&node| self.admits(&cluster.nodes[node])).collect())
            })
            .collect()
    }
}

/// Nodes share a line if they are alike in every column that cannot sum them up.
fn group(
    cluster: &Rc<ClusterView>,
    members: Vec<(usize, Vec<usize>)>,
    layout: &Layout<Group>,
    given: &Given,
) -> Vec<Group> {
    let (by_node, exact) = (given.has("Node"), given.has("exact"));
    let splits = |field: &&Field<Group>| {
        !fields::SUMMED.contains(field.letter) && (exact || !fields::RANGED.contains(field.letter))
    };
    let splitting: Vec<_> = layout.columns.iter().map(|column| column.field).filter(splits).collect();
    let shows_empty = layout.shows(&["Partition", "PartitionName"]) && !by_node && !given.has("list-reasons");
    let (mut groups, mut positions, mut key) =
        (Vec::<Group>::new(), HashMap::<String, usize>::new(), Text::default());
    for (partition, nodes) in members {
        let with = |nodes| Group { cluster: cluster.clone(), partition, nodes };
        groups.extend((nodes.is_empty() && shows_empty).then(|| with(Vec::new())));
        for node in nodes {
            let alone = with(vec![node]);
            if by_node {
                groups.push(alone);
                continue;
            }
            key.truncate(0);
            for field in &splitting {
                field.show(&alone, &mut key);
                key.raw("\n");
            }
            if let Some(&at) = positions.get(key.as_str()) {
                groups[at].nodes.push(node);
            } else {
                positions.insert(key.as_str().into(), groups.len());
                groups.push(alone);
            }
        }
    }
    for Group { nodes, .. } in &mut groups {
        nodes.sort_by(|&a, &b| hostlist::compare(&cluster.nodes[a].name, &cluster.nodes[b].name));
        nodes.dedup();
    }
    groups
}
