//! The plugin's copy of the cluster, kept up by the host's changes.

use super::classes::Classes;
use super::queue::Queue;
use super::rooms::Rooms;
use super::timeline::{Key, Timeline};
use super::wit;
use muster_fit::{
    Amount, Calendar, Cap, Charge, Claim, Class, Demand, Holding, NodeSet, Prey, Reserved, Shape, Window,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Cluster {
    pub timeline: Timeline,
    pub rooms: Rooms,
    pub classes: Classes,
    /// How many have begun.
    pub passes: u64,
    pub queue: Queue,
    /// The running jobs that may be preempted.
    pub prey: BTreeMap<u32, Victim>,
    ends: FxHashMap<u32, u64>,
}

pub struct Victim {
    pub prey: Prey,
    pub end: u64,
    pub frees: Claim,
}

fn key(job: u32, end: u64) -> Key {
    (end, job.into())
}

impl Cluster {
    pub fn apply(&mut self, change: wit::Change) {
        let ledger = &mut self.timeline.ledger;
        match change {
            wit::Change::Node(node) => {
                self.rooms.stale.insert(node.index);
                ledger.set_node(node.index, node.into())
            }
            wit::Change::License(total) => ledger.set_license(amount(total)),
            wit::Change::Reservations(all) => {
                ledger.calendar = Calendar(all.into_iter().map(reserved).collect())
            }
            wit::Change::Class(wit::Class { id, choices, precedence }) => {
                let choices = choices.into_iter().map(|parts| parts.into_iter().map(shape).collect());
                self.classes.insert(id, Class { choices: choices.collect(), precedence });
                self.queue.set_precedence(id, precedence);
            }
            wit::Change::ClassGone(id) => {
                self.classes.remove(id);
                self.queue.set_precedence(id, 0);
            }
            wit::Change::Rank(rank) => self.queue.set_rank(rank.group, rank.rank),
            wit::Change::Queued(job) => self.queue.insert(job),
            wit::Change::Unqueued(job) => self.queue.remove(job),
            wit::Change::Running(wit::Running { job, end, holdings, licenses, prey }) => {
                self.end(job);
                let holdings =
                    holdings.into_iter().map(|wit::Holding { node, usage }| Holding { node, usage });
                let claim = Claim {
                    holdings: holdings.collect(),
                    licenses: licenses.into_iter().map(amount).collect(),
                };
                if let Some(wit::Prey { qos, tier, suspends, leaving, started }) = prey {
                    let prey = Prey { qos, tier, suspends, leaving, started };
                    self.prey.insert(job, Victim { prey, end, frees: prey.frees(&claim) });
                }
                self.take(key(job, end), claim);
                self.ends.insert(job, end);
            }
            wit::Change::Ended(job) => self.end(job),
        }
    }

    pub fn take(&mut self, key: Key, claim: Claim) {
        claim.holdings.iter().for_each(|holding| self.rooms.stale.insert(holding.node));
        self.timeline.begin(key, claim);
    }

    pub fn release(&mut self, key: Key) {
        self.timeline.end(key).holdings.iter().for_each(|holding| self.rooms.stale.insert(holding.node));
    }

    fn end(&mut self, job: u32) {
        if let Some(end) = self.ends.remove(&job) {
            self.release(key(job, end));
            self.prey.remove(&job);
        }
    }
}

fn reserved(wit::Reserved { id, nodes, start, end, period, maintenance }: wit::Reserved) -> Reserved {
    Reserved { id, nodes: NodeSet::from_words(nodes), first: Window { start, end }, period, maintenance }
}

fn charge(wit::Charge { cap, per_job, per_node, rates, least }: wit::Charge) -> Charge {
    let cap = match cap {
        wit::Cap::Shared(counter) => Cap::Shared(counter),
        wit::Cap::Each(most) => Cap::Each(most),
    };
    Charge { cap, per_job, per_node, rates: rates.into_iter().map(amount).collect(), least }
}

fn amount(wit::Amount { resource, count }: wit::Amount) -> Amount {
    Amount { resource, count }
}

fn shape(shape: wit::Shape) -> Shape {
    let demand = |wit::Demand { resource, per_node, per_unit, at_least }| Demand {
        resource,
        per_node,
        per_unit,
        at_least,
    };
    Shape {
        partition: shape.partition,
        time_limit: shape.time_limit,
        eligible: NodeSet::from_words(shape.eligible),
        spread: shape.spread.into(),
        max_units_per_node: shape.max_units_per_node,
        demands: shape.demands.into_iter().map(demand).collect(),
        memory_per_cpu: shape.memory_per_cpu,
        whole_cores: shape.whole_cores,
        exclusive: shape.exclusive,
        all_memory: shape.all_memory,
        licenses: shape.licenses.into_iter().map(amount).collect(),
        charges: shape.charges.into_iter().map(charge).collect(),
        reservation: shape.reservation,
        tier: shape.tier,
        preempts: shape.preempts,
    }
}
