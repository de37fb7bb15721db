//! Fits a shape to the limits of its owner, account, QOS and partition.

use crate::accounts::{Access, Bound, Meterage, scaled, words};
use crate::cluster::Cluster;
use muster_fit::{Cap, Charge, Shape};
use muster_model::Refusal;
use muster_model::accounts::{Measure, Resource, Scope};

fn meterage<'a>(shape: &'a Shape, cluster: &'a Cluster) -> Meterage<'a> {
    let partition = Some(&cluster.partitions[shape.partition as usize].0);
    Meterage { cluster, partition, licenses: &shape.licenses, seconds: muster_fit::end(0, shape.time_limit) }
}

/// Narrows a shape that idle nodes could hold, and gives it its charges.
pub fn apply(shape: &mut Shape, access: &Access, cluster: &Cluster) -> Result<(), Refusal> {
    for bound in &access.bounds {
        let Bound::Each(rule, most) = bound else { continue };
        let (limit, allowed) = (&rule.limit, scaled(&rule.limit, *most));
        if limit.measure == Measure::Wall && u64::from(shape.time_limit) > allowed {
            return Err(words::breach(rule, *most, Some(shape.time_limit.into())));
        }
        let charge = meterage(shape, cluster).charge(limit, Cap::Each(allowed));
        let Some(charge) = charge.filter(|_| limit.scope != Scope::Least) else { continue };
        let asked = (limit.scope == Scope::Job)
            .then(|| least(&charge, shape, cluster))
            .filter(|&least| least > allowed);
        if limit.measure == Measure::Held(Resource::Node) && limit.scope == Scope::Job {
            shape.spread.max_nodes = shape.spread.max_nodes.min(allowed.try_into().unwrap_or(u32::MAX));
        }
        keep_each_node_within(shape, &charge, allowed, limit.scope == Scope::Node, cluster);
        if asked.is_some() || !shape.spread.could_fit(&cluster.ledger.idle_offers(shape, true)) {
            return Err(words::breach(rule, *most, asked));
        }
    }
    let mut charges = Vec::new();
    for bound in &access.bounds {
        let (limit, cap) = match bound {
            Bound::Shared(counter, limit) => (limit, Cap::Shared(*counter)),
            Bound::Each(rule, most) => (&rule.limit, Cap::Each(scaled(&rule.limit, *most))),
        };
        let Some(charge) = meterage(shape, cluster).charge(limit, cap) else { continue };
        let least = least(&charge, shape, cluster);
        match (bound, limit.scope) {
            (Bound::Each(rule, most), Scope::Least) if least < scaled(limit, *most) => {
                return Err(words::breach(rule, *most, Some(least)));
            }
            (_, Scope::Least | Scope::Node) => {}
            (Bound::Each(..), _) if limit.measure == Measure::Wall => {}
            _ => charges.push(Charge { least, ..charge }),
        }
    }
    shape.charges = charges;
    Ok(())
}

/// What the job is billed at the least, if the partition has weights.
pub fn billing(shape: &Shape, cluster: &Cluster) -> Option<f64> {
    meterage(shape, cluster).billing(|charge| least(charge, shape, cluster))
}

/// Drops the nodes on which even one unit is too much, and with `cap_units` limits the units on the others.
fn keep_each_node_within(
    shape: &mut Shape,
    charge: &Charge,
    allowed: u64,
    cap_units: bool,
    cluster: &Cluster,
) {
    for index in shape.eligible.clone().iter() {
        let node = cluster.ledger.node(index);
        let is_within = |units| charge.of(1, |resource| shape.usage(node, resource, units)) <= allowed;
        let room = shape.capacity(node, &node.total);
        match (1..=if cap_units { room } else { 1 }).find(|&units| !is_within(units)) {
            Some(1) => shape.eligible.remove(index),
            Some(too_many) => shape.max_units_per_node = too_many - 1,
            None => {}
        }
    }
}

/// The charge for the job when it is dealt evenly over as few nodes as can hold it.
fn least(charge: &Charge, shape: &Shape, cluster: &Cluster) -> u64 {
    let offers = cluster.ledger.idle_offers(shape, true);
    let (units, roomiest) = (shape.spread.units, offers.iter().map(|offer| offer.units).max().unwrap_or(1));
    let nodes = units.div_ceil(roomiest).max(shape.spread.min_nodes).max(1);
    let on_one = |resource, units: u32| {
        let able = offers.iter().filter(|offer| offer.units >= units);
        able.map(|offer| shape.usage(cluster.ledger.node(offer.node), resource, units)).min().unwrap_or(0)
    };
    charge.of(nodes.into(), |resource| {
        let counts = [(units / nodes + 1, units % nodes), (units / nodes, nodes - units % nodes)];
        let parts = counts.into_iter().filter(|&(_, count)| count > 0);
        parts
            .map(|(units, count)| on_one(resource, units).saturating_mul(count.into()))
            .fold(0, u64::saturating_add)
    })
}
