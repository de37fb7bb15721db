//! Answers that change nothing.

use crate::finish::exit_of;
use crate::table::Entry;
use crate::{Core, Past};
use muster_fit::{CPUS, MEMORY};
use muster_model::*;

pub enum Waited {
    Finished(Exit),
    /// [`crate::Effect::Finished`] will follow.
    Later,
}

impl Core {
    /// The records in memory that a name means.
    pub(crate) fn resolve(&self, named: &JobRef) -> Vec<JobId> {
        let ids = match (self.table.families.get(&named.id), self.table.jobs.get(&named.id)) {
            (Some(family), _) => family.members.iter().copied().collect(),
            (_, Some(entry)) if entry.job.leader() == named.id => self.table.parts(named.id),
            (_, entry) => entry.map(|_| named.id).into_iter().collect(),
        };
        ids.into_iter().filter(|&id| named.selects(&self.table[id].job)).collect()
    }

    /// The tree of accounts and users, each with its id as a member.
    pub fn shares(&self) -> Vec<(u32, ShareRow)> {
        self.members.rows(self.now)
    }

    /// The first record that a name means, for its owner or an administrator.
    fn own_job(
        &self,
        caller: &User,
        operation: Operation,
        named: &JobRef,
        wanted: impl Fn(&Job) -> bool,
    ) -> Result<Option<&Entry>, Refusal> {
        let ids = self.resolve(named);
        let first = *ids
            .first()
            .ok_or_else(|| RefusalCode::InvalidJobId.because(format!("the queue has no job {}", named.id)))?;
        self.require_reach(caller, operation, first)?;
        Ok(ids.into_iter().map(|id| &self.table[id]).find(|entry| wanted(&entry.job)))
    }

    pub fn script(&self, caller: &User, named: &JobRef) -> Result<Digest, Refusal> {
        Ok(self
            .own_job(caller, Operation::Inside, named, |_| true)?
            .map(|entry| entry.origin.script)
            .unwrap_or_default())
    }

    /// The node that runs a job's script, and the run.
    pub fn script_node(&self, caller: &User, named: &JobRef) -> Result<(u32, RunId), Refusal> {
        let entry = self.own_job(caller, Operation::Manage, named, |job| job.state.is_active())?;
        let found = entry.and_then(|entry| Some((entry.run.as_ref()?.nodes().next()?, entry.job.run())));
        found.ok_or_else(|| RefusalCode::NotRunning.because(format!("job {} is not running", named.id)))
    }

    pub fn wait(&mut self, id: JobId, past: Past) -> Result<Waited, Refusal> {
        let exit = match (self.table.families.get(&id), self.table.jobs.get(&id)) {
            (Some(family), _) => {
                family.is_finished().then(|| family.summary.worst.map_or(Exit::Code(0), |(_, exit)| exit))
            }
            (_, Some(entry)) => entry.job.state.is_finished().then(|| exit_of(&entry.job)),
            _ => {
                let worst = past(id).iter().map(exit_of).max_by_key(|&exit| exit.status());
                Some(
                    worst
                        .ok_or_else(|| RefusalCode::InvalidJobId.because(format!("there is no job {id}")))?,
                )
            }
        };
        if exit.is_none() {
            self.waited_for.insert(id);
        }
        Ok(exit.map_or(Waited::Later, Waited::Finished))
    }

    pub fn cluster_view(&self, with_nodes: bool) -> ClusterView {
        let cluster = &self.cluster;
        let open: Vec<_> =
            cluster.reservations.iter().filter(|booked| booked.reservation.is_open(self.now)).collect();
        let node_view = |&index: &u32| {
            let node = &cluster.nodes[index as usize];
            NodeView {
                name: node.name.clone(),
                hardware: node.hardware.for_listing(),
                weight: node.weight(),
                system: node.system.clone(),
                address: node.link.as_ref().map(|link| link.address.clone()),
                connected: node.link.is_some(),
                outage: node.record.outage.clone(),
                comment: node.record.comment.clone(),
                reservation: (open.iter().filter(|booked| booked.nodes.contains(index)))
                    .max_by_key(|booked| booked.reservation.maintenance)
                    .map(|booked| (booked.reservation.name.clone(), booked.reservation.maintenance)),
                used_cpus: cluster.ledger.used(index, CPUS) as u32,
                used_memory_mib: cluster.ledger.used(index, MEMORY),
                used_gres: node.pool.used.clone(),
                jobs: node.jobs.len() as u32,
                completing_jobs: node
                    .jobs
                    .iter()
                    .filter(|&&id| self.table[id].job.state == JobState::Completing)
                    .count() as u32,
            }
        };
        let licenses = cluster
            .licenses
            .iter()
            .zip(cluster.ledger.licenses())
            .filter_map(|(name, counts)| Some((name.as_ref()?, counts)))
            .filter(|(name, _)| cluster.config.licenses.contains_key(*name));
        ClusterView {
            now: self.now,
            started: self.started,
            controller_host: cluster.config.controller.all().into_values().collect::<Vec<_>>().join(","),
            name: cluster.config.cluster.clone(),
            settings: cluster.config.settings.clone(),
            next_job: JobId(self.counters.job.0 + 1),
            nodes: cluster.order.iter().filter(|_| with_nodes).map(node_view).collect(),
            partitions: cluster.partitions.iter().map(|(partition, _)| partition.clone()).collect(),
            switches: cluster.config.switches.clone(),
            licenses: licenses
                .map(|(name, &(total, used))| LicenseView { name: name.clone(), total, used })
                .collect(),
            reservations: cluster.reservations.iter().map(|booked| booked.reservation.clone()).collect(),
        }
    }

    pub fn diagnostics(&mut self, reset: bool) -> Diagnostics {
        if reset {
            self.counts = Diagnostics { since: self.now, ..Diagnostics::default() };
        }
        Diagnostics {
            now: self.now,
            pending: self.table.pending,
            running: self.table.active,
            ..self.counts.clone()
        }
    }

    pub fn record_commit(&mut self, took: std::time::Duration) {
        self.counts.commits.record(took);
    }
}
