//! Which resource is short on which nodes.

use super::until;
use crate::Core;
use crate::accounts::words::counted;
use crate::classes::quantity;
use muster_fit::{CPUS, Class, MEMORY, Shape};
use std::collections::BTreeMap;

/// More are only counted.
const MAX_NAMED_NODES: usize = 100;

/// What keeps a job off a node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    /// Of this resource.
    Short(usize),
    /// By the reservation with this id.
    Reserved(u32),
    Unavailable,
}

impl Core {
    /// For the smallest choice in each of the job's partitions.
    pub(super) fn shortages(&self, class: &Class) -> Vec<String> {
        let mut smallest = BTreeMap::new();
        for shapes in &class.choices {
            smallest.insert(shapes[0].partition, shapes);
        }
        let causes: Vec<String> =
            smallest.into_values().flatten().flat_map(|shape| self.shortages_of(shape)).collect();
        let spoken_for = || {
            vec!["there is room for it now, but it would still be running when a job ahead of it is to start there".into()]
        };
        if causes.is_empty() { spoken_for() } else { causes }
    }

    fn shortages_of(&self, shape: &Shape) -> Vec<String> {
        let (cluster, ledger) = (&self.cluster, &self.cluster.ledger);
        let short_licenses =
            shape.licenses.iter().filter(|wanted| wanted.count > ledger.left(wanted.resource));
        let mut causes: Vec<String> = short_licenses
            .map(|wanted| {
                let (name, (total, used)) = (
                    cluster.licenses[wanted.resource as usize].as_deref(),
                    ledger.licenses()[wanted.resource as usize],
                );
                format!(
                    "it needs {} of the licence {}, and {used} of {total} are in use",
                    wanted.count,
                    name.unwrap_or_default()
                )
            })
            .collect();
        let window = ledger.calendar.window(shape, self.now.seconds()).unwrap_or_default();
        let closed =
            |node| ledger.calendar.in_the_way(shape, window).find(|reserved| reserved.nodes.contains(node));
        let mut offers = ledger.offers(shape);
        offers.retain(|offer| closed(offer.node).is_none());
        if shape.spread.could_fit(&offers) {
            return causes;
        }

        // The job as it would lie on as few nodes as can hold it.
        let able = ledger.idle_offers(shape, true);
        let roomiest = able.iter().map(|offer| offer.units).max().unwrap_or(1);
        let count = shape.spread.units.div_ceil(roomiest).max(shape.spread.min_nodes);
        let each = shape.spread.units.div_ceil(count);
        let mut obstacles = BTreeMap::<Obstacle, Vec<u32>>::new();
        for offer in &able {
            let (index, node) = (offer.node, ledger.node(offer.node));
            let short = self.scarcest(shape, index, each.min(offer.units)).map(Obstacle::Short);
            let reserved = closed(index).map(|reserved| Obstacle::Reserved(reserved.id));
            let obstacle = (!node.up).then_some(Obstacle::Unavailable).or(reserved).or(short);
            let matters =
                shape.spread.required.len() < shape.spread.max_nodes || shape.spread.required.contains(index);
            if let Some(obstacle) = obstacle.filter(|_| matters) {
                obstacles.entry(obstacle).or_default().push(index);
            }
        }
        let partition = &cluster.partitions[shape.partition as usize].0.name;
        let spread = if shape.spread.max_nodes > count { " or more" } else { "" };
        causes.push(format!(
            "it needs room on {}{spread} of partition {partition}",
            counted(count.into(), "node")
        ));
        for (obstacle, nodes) in obstacles {
            let names = match nodes.len() {
                ..=MAX_NAMED_NODES => cluster.host_list(nodes.iter().copied()),
                count => counted(count as u64, "node"),
            };
            causes.extend(match obstacle {
                Obstacle::Short(resource) => {
                    let free = |&node: &u32| ledger.free(node).get(resource).copied().unwrap_or(0);
                    let best = nodes.iter().copied().max_by_key(free).unwrap_or(0);
                    let node = ledger.node(best);
                    let needed = quantity(shape.usage(node, resource, each.min(shape.capacity(node, &node.total))), resource, cluster);
                    let most = if nodes.len() > 1 && free(&best) > 0 { "at most " } else { "" };
                    Some(format!("on {names} it needs {needed}, and finds {most}{} of {} free", free(&best), node.total(resource)))
                }
                Obstacle::Reserved(id) => cluster.reservations.iter().find(|booked| booked.id == id).and_then(|booked| {
                    let (reservation, during) = (&booked.reservation, booked.reservation.window(self.now)?);
                    let what = if reservation.maintenance { "maintenance reservation" } else { "reservation" };
                    let (opens, closes) = (until(during.start, self.now), until(during.end, self.now));
                    Some(match reservation.is_open(self.now) {
                        true => format!("{what} {} has {names}, and ends {closes}", reservation.name),
                        false => format!("{what} {} takes {names} {opens}, before the job's time limit would be up, and ends {closes}", reservation.name),
                    })
                }),
                Obstacle::Unavailable => Some(format!("down, drained or not answering: {names}")),
            });
        }
        causes
    }

    /// Of the resources that are short for these units, a device comes first: it is what users look for.
    fn scarcest(&self, shape: &Shape, index: u32, units: u32) -> Option<usize> {
        let devices =
            shape.demands.iter().map(|demand| demand.resource as usize).filter(|&resource| resource > MEMORY);
        // Most nodes of a busy cluster, which is told without reading their counts.
        if !self.cluster.ledger.open().contains(index) && devices.clone().next().is_none() {
            return Some(CPUS);
        }
        let (node, free) = (self.cluster.ledger.node(index), self.cluster.ledger.free(index));
        let is_short =
            |&resource: &usize| shape.usage(node, resource, units) > free.get(resource).copied().unwrap_or(0);
        devices.chain([CPUS]).find(is_short).or_else(|| shape.shortage(node, free, units))
    }
}
