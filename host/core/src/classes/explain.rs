//! Refusals that say which request cannot be met, and what the limit is.

use super::Needs;
use crate::accounts::words;
use crate::cluster::Cluster;
use muster_fit::{Amount, CPUS, MEMORY, Shape};
use muster_model::accounts::Resource;
use muster_model::config::Partition;
use muster_model::constraint::Constraint;
use muster_model::plan::FIRST_GRES;
use muster_model::{GresRequest, LicenseRequest, Per, Refusal, RefusalCode};
use std::collections::BTreeSet;

/// Lists what there is, in place of something that there is not.
fn choices<'a>(names: impl Iterator<Item = &'a String>) -> String {
    const MAX_NAMED: usize = 20;
    let names: BTreeSet<&str> = names.map(String::as_str).collect();
    let more = if names.len() > MAX_NAMED { " and more" } else { "" };
    let named = names.into_iter().take(MAX_NAMED).collect::<Vec<_>>().join(", ");
    if named.is_empty() { "the cluster has none.".into() } else { format!("the cluster has {named}{more}.") }
}

pub fn known_features(constraint: &Constraint, cluster: &Cluster) -> Result<(), Refusal> {
    let features = || cluster.order.iter().flat_map(|&node| &cluster.nodes[node as usize].hardware.features);
    match constraint.unknown(features()) {
        Some(unknown) => {
            Err(RefusalCode::InvalidFeature.because(format!("{unknown}; {}", choices(features()))))
        }
        None => Ok(()),
    }
}

pub fn license(asked: &LicenseRequest, cluster: &Cluster) -> Result<Amount, Refusal> {
    let LicenseRequest { name, count } = asked;
    let detail = match (cluster.license(asked), cluster.config.licenses.get(name)) {
        (Some(amount), Some(total)) if count <= total => return Ok(amount),
        (_, Some(total)) => {
            format!("the job asks for {count} of the licence {name}; the cluster has {total}.")
        }
        (_, None) => format!("there is no licence {name}; {}", choices(cluster.config.licenses.keys())),
    };
    Err(RefusalCode::InvalidLicense.because(detail))
}

/// The resources that a request counts towards: its name's, and its model's if it names one.
pub fn gres_resources(
    GresRequest { name, model, .. }: &GresRequest,
    cluster: &Cluster,
) -> Result<Vec<usize>, Refusal> {
    let Some(any) = cluster.resource(name, None) else {
        let known = choices(cluster.resources.iter().map(|resource| &resource.name));
        return Err(
            RefusalCode::InvalidGres.because(format!("no node has the generic resource {name}; {known}"))
        );
    };
    let Some(model) = model else { return Ok(vec![any]) };
    let typed = cluster.resource(name, Some(model)).ok_or_else(|| {
        let known = choices(
            cluster
                .resources
                .iter()
                .filter(|resource| resource.name == *name)
                .flat_map(|resource| &resource.model),
        );
        RefusalCode::ConfigurationUnavailable
            .because(format!("no node has a {name} of the type {model}; {known}"))
    })?;
    Ok(vec![typed, any])
}

pub fn too_many_nodes(nodes: u32, most: u32, partition: &Partition) -> Refusal {
    let verb = if partition.max_nodes == Some(most) { "allows" } else { "has" };
    RefusalCode::InvalidNodeCount
        .because(format!("the job asks for {nodes} nodes; partition {} {verb} {most}.", partition.name))
}

/// Why no idle nodes could hold `shape`.
pub fn unfit(needs: &Needs, shape: &Shape, cluster: &Cluster) -> Refusal {
    RefusalCode::ConfigurationUnavailable.because(cause(needs, shape, cluster))
}

fn cause(needs: &Needs, shape: &Shape, cluster: &Cluster) -> String {
    let (spread, ledger) = (&shape.spread, &cluster.ledger);
    let (Partition { name: partition, .. }, members) = &cluster.partitions[shape.partition as usize];
    let conditions = conditions(needs);
    let named =
        members.iter().map(|node| &cluster.nodes[node as usize]).map(|node| (&*node.name, &node.hardware));
    if let Some(why) = muster_model::explain_options(&needs.options, named.collect::<Vec<_>>().into_iter()) {
        return format!("no node of partition {partition} can serve {why}");
    }
    if let Some(node) = spread.required.iter().find(|&node| !shape.eligible.contains(node)) {
        let name = &cluster.nodes[node as usize].name;
        let why = if members.contains(node) {
            format!("does not meet {conditions}")
        } else {
            format!("is not in partition {partition}")
        };
        return format!("the job requires node {name}, which {why}.");
    }
    if shape.eligible.is_empty() {
        return format!("no node of partition {partition} meets {conditions}.");
    }
    let place = if shape.eligible == *members {
        format!("partition {partition}")
    } else {
        format!("given {conditions}, partition {partition}")
    };
    if spread.units < spread.min_nodes {
        let unit = needs.gres.iter().find(|gres| gres.per == Per::Job).map_or("task", |gres| &gres.name);
        return format!(
            "the job asks for {} nodes, and each needs a {unit}, but it asks for only {}.",
            spread.min_nodes, spread.units
        );
    }
    if u64::from(spread.units) > u64::from(spread.max_nodes) * u64::from(shape.max_units_per_node) {
        return format!(
            "{} tasks do not fit on {} nodes at {} a node.",
            spread.units, spread.max_nodes, shape.max_units_per_node
        );
    }

    let fullest = spread.units.div_ceil(spread.max_nodes);
    let usage = |node, resource| shape.usage(ledger.node(node), resource, fullest);
    let devices =
        shape.demands.iter().map(|demand| demand.resource as usize).filter(|&resource| resource > MEMORY);
    for resource in devices.chain([CPUS, MEMORY]) {
        let is_short = |node: &u32| usage(*node, resource) > ledger.node(*node).total(resource);
        if let Some(node) = spread
            .required
            .iter()
            .find(is_short)
            .filter(|_| spread.units == spread.min_nodes || spread.max_nodes == 1)
        {
            let (asked, name) =
                (quantity(usage(node, resource), resource, cluster), &cluster.nodes[node as usize].name);
            return format!(
                "the job asks for {asked} on node {name}, which has {}.",
                ledger.node(node).total(resource)
            );
        }
        let in_all: u64 = shape.eligible.iter().map(|node| ledger.node(node).total(resource)).sum();
        let asked = shape.asked(resource, spread.units);
        // The job names no number of nodes, so its share of one is no fact about it.
        if spread.min_nodes < spread.max_nodes && asked > in_all && in_all > 0 {
            return format!(
                "the job asks for {}; {place} has {in_all} in all.",
                quantity(asked, resource, cluster)
            );
        }
        if shape.eligible.iter().all(|node| is_short(&node)) {
            let most = shape.eligible.iter().map(|node| ledger.node(node).total(resource)).max().unwrap_or(0);
            let largest = cluster
                .host_list(shape.eligible.iter().filter(|&node| ledger.node(node).total(resource) == most));
            let asked = quantity(
                shape.eligible.iter().map(|node| usage(node, resource)).min().unwrap_or(0),
                resource,
                cluster,
            );
            let has = if most == 0 { "has none".into() } else { format!("has at most {most} ({largest})") };
            return format!("the job asks for {asked} on one node; {place} {has}.");
        }
    }
    if let Some(quota) = spread.quotas.iter().find(|quota| quota.nodes.len() < quota.count) {
        return format!(
            "the constraint asks for {} nodes with one feature; partition {partition} has {}.",
            quota.count,
            quota.nodes.len()
        );
    }
    let offers = ledger.idle_offers(shape, true);
    if spread.segment > 0 && (muster_fit::Spread { segment: 0, ..spread.clone() }).could_fit(&offers) {
        let (size, nodes, room) = (spread.segment, spread.min_nodes, spread.segments(&offers).concat().len());
        return match nodes == spread.max_nodes && !nodes.is_multiple_of(size) {
            true => format!("{nodes} nodes are no whole number of segments of {size}."),
            false => format!(
                "a segment lies under one leaf switch; {place} has room for {room} segments of {size} nodes."
            ),
        };
    }
    if (muster_fit::Spread { quotas: Vec::new(), ..spread.clone() }).could_fit(&offers) {
        return format!(
            "on at most {} nodes, the job cannot meet the counts in {conditions} and have room for its tasks.",
            spread.max_nodes
        );
    }
    let able = if offers.is_empty() {
        String::new()
    } else {
        format!(" ({})", cluster.host_list(offers.iter().map(|offer| offer.node)))
    };
    if offers.len() < spread.min_nodes as usize {
        return format!(
            "the job asks for {} nodes; {place} has {} with all that it needs on each{able}.",
            spread.min_nodes,
            offers.len()
        );
    }
    let mut room: Vec<u64> = offers.iter().map(|offer| offer.units.into()).collect();
    room.sort_unstable_by(|a, b| b.cmp(a));
    room.truncate(spread.max_nodes as usize);
    let (units, nodes, room) = (spread.units, room.len(), room.iter().sum::<u64>());
    format!(
        "the job spreads {units} tasks or devices; {place} has room for {room} on the {nodes} nodes that it may use{able}."
    )
}

/// The options that rule nodes out, as the user would write them.
fn conditions(needs: &Needs) -> String {
    let text =
        |option: &str, value: &Option<String>| value.as_ref().map(|value| format!("--{option}={value}"));
    let number = |option: &str, value: u64| (value > 0).then(|| format!("--{option}={value}"));
    let given = [
        text("constraint", &needs.constraint),
        text("exclude", &needs.excluded_nodes),
        text("nodelist", &needs.required_nodes),
        text("reservation", &needs.reservation.as_ref().map(|(name, _)| name.clone())),
        number("tmp", needs.min_tmp_mib),
        number("sockets-per-node", needs.min_sockets.into()),
        number("cores-per-socket", needs.min_cores_per_socket.into()),
        number("threads-per-core", needs.threads_per_core.unwrap_or(0).into()),
    ];
    let options = needs.options.iter().map(|(option, value)| format!("--{option}={value}"));
    let given: Vec<_> = given.into_iter().flatten().chain(options).collect();
    if given.is_empty() { "the request".into() } else { given.join(" and ") }
}

pub fn quantity(count: u64, resource: usize, cluster: &Cluster) -> String {
    let resource = match resource.checked_sub(FIRST_GRES).map(|at| &cluster.resources[at]) {
        None if resource == CPUS => Resource::Cpu,
        None => Resource::Memory,
        Some(gres) => Resource::Gres { name: gres.name.clone(), model: gres.model.clone() },
    };
    words::held(count, &resource)
}
