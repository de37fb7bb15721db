//! The cluster as the plugins were told of it: what their plans are checked against, and what a
//! new instance is replayed from.

use muster_fit::{Amount, Class, Ledger};
use muster_model::JobId;
use muster_model::plan::{Change, GresPool, Group, Queued, ResourceName, Running, SwitchLinks};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Mirror {
    pub ledger: Ledger,
    pub pools: Vec<GresPool>,
    pub resources: Arc<[ResourceName]>,
    pub classes: FxHashMap<u32, Arc<Class>>,
    pub queue: FxHashMap<JobId, Queued>,
    pub running: FxHashMap<JobId, Arc<Running>>,
    switches: Vec<SwitchLinks>,
    pub groups: FxHashMap<u32, Group>,
}

impl Mirror {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Resources(resources) => self.resources = resources.clone(),
            Change::Node { index, node, gres } => {
                self.ledger.set_node(*index, node.clone());
                self.pools.resize(self.pools.len().max(*index as usize + 1), GresPool::default());
                self.pools[*index as usize].gres.clone_from(gres);
            }
            Change::Switches(switches) => self.switches.clone_from(switches),
            Change::License(total) => self.ledger.set_license(*total),
            Change::Class { id, class } => drop(self.classes.insert(*id, class.clone())),
            Change::ClassGone(id) => drop(self.classes.remove(id)),
            Change::Group(group) => drop(self.groups.insert(group.id, group.clone())),
            Change::Queued(job) => drop(self.queue.insert(job.job, *job)),
            Change::Unqueued(job) => drop(self.queue.remove(job)),
            Change::Running(running) => {
                self.end(running.job);
                self.ledger.take(&running.claim);
                for (node, shares) in &running.gres {
                    shares.iter().for_each(|share| self.pools[*node as usize].take(share));
                }
                self.running.insert(running.job, running.clone());
            }
            Change::Ended(job) => self.end(*job),
        }
    }

    pub fn end(&mut self, job: JobId) {
        let Some(running) = self.running.remove(&job) else { return };
        self.ledger.release(&running.claim);
        for (node, shares) in &running.gres {
            shares.iter().for_each(|share| self.pools[*node as usize].release(share));
        }
    }

    /// The changes that lead here from nothing, apart from classes and groups.
    pub fn replay(&self) -> impl Iterator<Item = Change> {
        let nodes = self.ledger.nodes().map(|(index, node)| Change::Node {
            index,
            node: node.clone(),
            gres: Vec::new(),
        });
        let licenses = (0..)
            .zip(self.ledger.licenses())
            .map(|(resource, &(count, _))| Change::License(Amount { resource, count }));
        nodes
            .chain([Change::Switches(self.switches.clone())])
            .chain(licenses)
            .chain(self.running.values().cloned().map(Change::Running))
            .chain(self.queue.values().copied().map(Change::Queued))
    }

    /// The same cluster with only these jobs queued.
    pub fn with_queue(&self, jobs: &[Queued]) -> Self {
        Self { queue: jobs.iter().map(|job| (job.job, *job)).collect(), ..self.clone() }
    }
}
