//! The plugin's copy of the cluster, kept up by the host's changes.

use super::queue::Queue;
use super::wit;
use muster_fit::{Amount, Claim, Class, Demand, Holding, Ledger, NodeSet, Shape};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Cluster {
    pub ledger: Ledger,
    pub classes: FxHashMap<u32, Rc<Class>>,
    pub queue: Queue,
    /// By end, then by job. Starts that a pass proposes count up from `1 << 32`.
    pub running: BTreeMap<(u64, u64), Claim>,
    ends: FxHashMap<u32, u64>,
}

impl Cluster {
    pub fn apply(&mut self, change: wit::Change) {
        match change {
            wit::Change::Node(node) => self.ledger.set_node(node.index, node.into()),
            wit::Change::License(total) => self.ledger.set_license(amount(total)),
            wit::Change::Class(class) => {
                let choices = class.choices.into_iter().map(|parts| parts.into_iter().map(shape).collect());
                self.classes.insert(class.id, Rc::new(Class { choices: choices.collect() }));
            }
            wit::Change::ClassGone(id) => drop(self.classes.remove(&id)),
            wit::Change::Rank(rank) => self.queue.set_rank(rank.group, rank.rank),
            wit::Change::Queued(job) => self.queue.insert(job),
            wit::Change::Unqueued(job) => self.queue.remove(job),
            wit::Change::Running(wit::Running { job, end, holdings, licenses }) => {
                self.end(job);
                let holdings =
                    holdings.into_iter().map(|wit::Holding { node, usage }| Holding { node, usage });
                let claim = Claim {
                    holdings: holdings.collect(),
                    licenses: licenses.into_iter().map(amount).collect(),
                };
                self.ledger.take(&claim);
                self.running.insert((end, job.into()), claim);
                self.ends.insert(job, end);
            }
            wit::Change::Ended(job) => self.end(job),
        }
    }

    fn end(&mut self, job: u32) {
        if let Some(claim) = self.ends.remove(&job).and_then(|end| self.running.remove(&(end, job.into()))) {
            self.ledger.release(&claim);
        }
    }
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
    }
}
