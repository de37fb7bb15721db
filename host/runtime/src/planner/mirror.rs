//! The cluster as the plugins were told of it: what their plans are checked against, and what a
//! new instance is replayed from.

use muster_fit::{Amount, Class, IdMap, Ledger};
use muster_model::plan::{Change, Group, Member, Queued, ResourceName, Running, SwitchLinks, Yardsticks};
use muster_model::record::Tally;
use muster_model::{GresPool, JobId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Mirror {
    pub ledger: Ledger,
    pub pools: Vec<GresPool>,
    pub resources: Arc<[ResourceName]>,
    pub classes: FxHashMap<u32, Arc<Class>>,
    pub queue: IdMap<Queued>,
    pub running: FxHashMap<JobId, Arc<Running>>,
    switches: Vec<SwitchLinks>,
    pub groups: FxHashMap<u32, Group>,
    yardsticks: Yardsticks,
    members: BTreeMap<u32, Member>,
    tallies: FxHashMap<u32, Arc<Tally>>,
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
            Change::Calendar(calendar) => self.ledger.calendar.clone_from(calendar),
            Change::Yardsticks(yardsticks) => self.yardsticks = *yardsticks,
            Change::Member(id, Some(member)) => drop(self.members.insert(*id, *member)),
            Change::Member(id, None) => drop((self.members.remove(id), self.tallies.remove(id))),
            Change::Tally(id, tally) => drop(self.tallies.insert(*id, tally.clone())),
            Change::Class { id, class } => drop(self.classes.insert(*id, class.clone())),
            Change::ClassGone(id) => drop(self.classes.remove(id)),
            Change::Group(group) => drop(self.groups.insert(group.id, group.clone())),
            Change::Queued(job) => drop(self.queue.insert(job.job.0, *job)),
            Change::Unqueued(job) => drop(self.queue.remove(job.0)),
            Change::Running(running) => {
                self.end(running.job);
                self.ledger.take(&running.claim);
                running
                    .cpu_ids
                    .iter()
                    .for_each(|(node, cpus)| self.pools[*node as usize].set_busy(cpus, true));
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
        running.cpu_ids.iter().for_each(|(node, cpus)| self.pools[*node as usize].set_busy(cpus, false));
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
        self.shares()
            .chain(nodes)
            .chain([Change::Switches(self.switches.clone()), Change::Calendar(self.ledger.calendar.clone())])
            .chain(licenses)
            .chain(self.running.values().cloned().map(Change::Running))
            .chain(self.queue.values().copied().map(Change::Queued))
    }

    /// The changes that only the priority plugin hears.
    pub fn shares(&self) -> impl Iterator<Item = Change> {
        let members = self.members.iter().map(|(&id, &member)| Change::Member(id, Some(member)));
        let tallies = self.tallies.iter().map(|(&id, tally)| Change::Tally(id, tally.clone()));
        [Change::Yardsticks(self.yardsticks)].into_iter().chain(members).chain(tallies)
    }

    /// The same cluster with only these jobs queued.
    pub fn with_queue(&self, jobs: &[Queued]) -> Self {
        Self {
            ledger: self.ledger.clone(),
            pools: self.pools.clone(),
            resources: self.resources.clone(),
            classes: self.classes.clone(),
            queue: jobs.iter().map(|job| (job.job.0, *job)).collect(),
            running: self.running.clone(),
            switches: self.switches.clone(),
            groups: self.groups.clone(),
            yardsticks: self.yardsticks,
            members: self.members.clone(),
            tallies: self.tallies.clone(),
        }
    }
}
