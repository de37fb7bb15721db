//! Changes as a scheduler takes them.

use super::topology::{wit_node, wit_spread};
use crate::bindings::guest::schedule;
use muster_fit::{Amount, Cap, Charge, Prey, Reserved, Shape};
use muster_model::plan::{Change, Running};

pub fn wit_change(change: &Change, keys: &mut impl Iterator<Item = i64>) -> Option<schedule::Change> {
    use schedule::Change as Wit;
    Some(match change {
        Change::Resources(_) | Change::Switches(_) | Change::Group(_) => return None,
        Change::Yardsticks(_) | Change::Member(..) | Change::Tally(..) => return None,
        Change::Calendar(calendar) => Wit::Reservations(calendar.0.iter().map(wit_reserved).collect()),
        Change::Node { index, node, .. } => Wit::Node(wit_node(*index, node)),
        Change::License(total) => Wit::License(wit_amount(total)),
        Change::Class { id, class } => {
            let choices = class.choices.iter().map(|parts| parts.iter().map(wit_shape).collect());
            Wit::Class(schedule::Class { id: *id, choices: choices.collect(), precedence: class.precedence })
        }
        Change::ClassGone(id) => Wit::ClassGone(*id),
        Change::Queued(job) => Wit::Queued(schedule::Queued {
            job: job.job.0,
            class: job.class,
            group: job.group,
            key: keys.next()?,
            count: job.count,
        }),
        Change::Unqueued(job) => Wit::Unqueued(job.0),
        Change::Running(running) => {
            let Running { job, end, claim, prey, .. } = &**running;
            let holdings = claim
                .holdings
                .iter()
                .map(|holding| schedule::Holding { node: holding.node, usage: holding.usage.clone() });
            Wit::Running(schedule::Running {
                job: job.0,
                end: *end,
                holdings: holdings.collect(),
                licenses: claim.licenses.iter().map(wit_amount).collect(),
                prey: prey.map(wit_prey),
            })
        }
        Change::Ended(job) => Wit::Ended(job.0),
    })
}

fn wit_amount(&Amount { resource, count }: &Amount) -> schedule::Amount {
    schedule::Amount { resource, count }
}

fn wit_shape(shape: &Shape) -> schedule::Shape {
    let demand = |demand: &muster_fit::Demand| schedule::Demand {
        resource: demand.resource,
        per_node: demand.per_node,
        per_unit: demand.per_unit,
        at_least: demand.at_least,
    };
    schedule::Shape {
        partition: shape.partition,
        time_limit: shape.time_limit,
        eligible: shape.eligible.words().to_vec(),
        spread: wit_spread(&shape.spread),
        max_units_per_node: shape.max_units_per_node,
        demands: shape.demands.iter().map(demand).collect(),
        memory_per_cpu: shape.memory_per_cpu,
        whole_cores: shape.whole_cores,
        exclusive: shape.exclusive,
        all_memory: shape.all_memory,
        licenses: shape.licenses.iter().map(wit_amount).collect(),
        charges: shape.charges.iter().map(wit_charge).collect(),
        reservation: shape.reservation,
        tier: shape.tier,
        preempts: shape.preempts.clone(),
    }
}

fn wit_charge(&Charge { cap, per_job, per_node, ref rates, least }: &Charge) -> schedule::Charge {
    let cap = match cap {
        Cap::Shared(counter) => schedule::Cap::Shared(counter),
        Cap::Each(most) => schedule::Cap::Each(most),
    };
    schedule::Charge { cap, per_job, per_node, rates: rates.iter().map(wit_amount).collect(), least }
}

fn wit_reserved(&Reserved { id, ref nodes, first, period, maintenance }: &Reserved) -> schedule::Reserved {
    schedule::Reserved {
        id,
        nodes: nodes.words().to_vec(),
        start: first.start,
        end: first.end,
        period,
        maintenance,
    }
}

fn wit_prey(Prey { qos, tier, suspends, leaving, started }: Prey) -> schedule::Prey {
    schedule::Prey { qos, tier, suspends, leaving, started }
}
