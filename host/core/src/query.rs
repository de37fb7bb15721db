//! Answers that change nothing.

use crate::finish::exit_of;
use crate::outlook::Outlook;
use crate::table::Entry;
use crate::{Core, Past};
use muster_fit::{CPUS, MEMORY};
use muster_model::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Few enough to stay in the nearest cache.
const PREFETCHED_JOBS: usize = 32;

/// A job in a listing. Rows are cheap to make, and are turned into jobs off the core's thread.
pub struct Row {
    job: Arc<Job>,
    pub spec: Arc<JobSpec>,
    pending: Option<Outlook>,
    /// The tasks that were asked about.
    tasks: Option<TaskSet>,
}

impl Row {
    pub fn run(&self) -> RunId {
        self.job.run()
    }

    /// As it is stored, without what [`Self::to_job`] adds to one that waits.
    pub fn record(&self) -> &Job {
        &self.job
    }

    pub fn priority(&self) -> u32 {
        self.pending.as_ref().map_or(self.job.priority, |outlook| outlook.priority)
    }

    /// Actual, or else expected.
    pub fn start(&self) -> Option<Timestamp> {
        self.pending.as_ref().map_or(self.job.start, |outlook| outlook.start)
    }

    pub fn to_job(&self) -> Job {
        let mut job = Job::clone(&self.job);
        if let Some(outlook) = &self.pending {
            (job.reason, job.priority, job.start) = (outlook.reason, outlook.priority, outlook.start);
            job.note = outlook.problem.clone().or(job.note);
        }
        if let Some((array, tasks)) = job.array.as_mut().zip(self.tasks.clone()) {
            array.tasks = tasks;
        }
        job
    }
}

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

    /// In rising order of id.
    pub fn list(&mut self, filter: &JobFilter) -> Result<Vec<Row>, Refusal> {
        self.list_unless(filter, |_, _| false)
    }

    /// The waiting jobs that fit brief pages, and the rest as rows.
    pub fn list_briefly(&mut self, filter: &JobFilter) -> Result<(Vec<BriefPage>, Vec<Row>), Refusal> {
        let (mut pages, mut page) = (Vec::new(), BriefPage::default());
        let rows = self.list_unless(filter, |entry, outlook| {
            if page.is_full() {
                pages.push(std::mem::take(&mut page));
            }
            page.add(&entry.job, &entry.spec, outlook.reason, outlook.priority)
        })?;
        pages.push(page);
        Ok((pages, rows))
    }

    /// A waiting job that `takes` takes gets no row.
    fn list_unless(
        &mut self,
        filter: &JobFilter,
        mut takes: impl FnMut(&Entry, &Outlook) -> bool,
    ) -> Result<Vec<Row>, Refusal> {
        self.classes.follow(&mut self.cluster, &mut self.changes);
        let mut class_reasons = FxHashMap::default();
        let mut row = |entry: &Entry, tasks| {
            let pending =
                (entry.job.state == JobState::Pending).then(|| self.outlook(entry, &mut class_reasons));
            let is_taken = pending.as_ref().is_some_and(|outlook| takes(entry, outlook));
            (!is_taken).then(|| Row { job: entry.job.clone(), spec: entry.spec.clone(), pending, tasks })
        };
        let admitted = |entry: &Entry| filter.admits(&entry.job, &entry.spec);
        if filter.jobs.is_empty() {
            let (mut entries, mut rows) = (self.table.jobs.values(), Vec::new());
            while entries.len() > 0 {
                let ahead = entries.clone().take(PREFETCHED_JOBS);
                ahead.for_each(|entry| BriefPage::prefetch(&entry.job, &entry.spec));
                let batch = entries.by_ref().take(PREFETCHED_JOBS).filter(|entry| admitted(entry));
                rows.extend(batch.filter_map(|entry| row(entry, None)));
            }
            return Ok(rows);
        }
        let mut named: BTreeMap<JobId, Vec<&JobRef>> = BTreeMap::new();
        for name in &filter.jobs {
            self.resolve(name).into_iter().for_each(|id| named.entry(id).or_default().push(name));
        }
        if named.is_empty() {
            return Err(RefusalCode::InvalidJobId
                .because("the queue has no such job; sacct lists those that have left it"));
        }
        let entries = named
            .into_iter()
            .map(|(id, names)| (&self.table[id], names))
            .filter(|(entry, _)| admitted(entry));
        Ok(entries.filter_map(|(entry, names)| row(entry, narrowed_tasks(&entry.job, names))).collect())
    }

    /// A row for each job that these writes have changed, and for each attempt that they end.
    pub fn rows_of(&self, writes: &[record::Write]) -> Vec<Row> {
        let mut class_reasons = FxHashMap::default();
        let row = |write: &record::Write| {
            let (record::Write::Job(_, Some(job)) | record::Write::History { job, .. }) = write else {
                return None;
            };
            let entry = self.table.jobs.get(&job.id)?;
            let pending = (job.state == JobState::Pending).then(|| self.outlook(entry, &mut class_reasons));
            Some(Row { job: job.clone(), spec: entry.spec.clone(), pending, tasks: None })
        };
        writes.iter().filter_map(row).collect()
    }

    /// The running steps of the jobs of a listing.
    pub fn steps_of(&self, row: &Row) -> Vec<Step> {
        self.table[row.job.id]
            .run
            .iter()
            .flat_map(|run| run.steps.values())
            .map(|live| Step::clone(&live.step))
            .collect()
    }

    /// The queued jobs among those of a listing.
    pub fn queued_of(&self, rows: &[Row]) -> Vec<plan::Queued> {
        rows.iter().filter_map(|row| self.table[row.job.id].queued).collect()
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
        let count = |wanted: fn(JobState) -> bool| {
            self.table.jobs.values().filter(|entry| wanted(entry.job.state)).count() as u64
        };
        Diagnostics {
            now: self.now,
            pending: count(|state| state == JobState::Pending),
            running: count(JobState::is_active),
            ..self.counts.clone()
        }
    }

    pub fn record_commit(&mut self, took: std::time::Duration) {
        self.counts.commits.record(took);
    }
}
