//! Rebuilds the core from what was stored.

use crate::Core;
use crate::accounts::{Book, Members};
use crate::cluster::Cluster;
use ahash::HashSet;
use muster_model::config::Config;
use muster_model::record::{ArraySummary, NodeRecord, Stored, StoredJob, Write};
use muster_model::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A core that is still being given its jobs.
pub struct Loading {
    core: Core,
    /// Those of the nodes that have left the configuration.
    departed: FxHashMap<String, NodeRecord>,
    blobs: HashSet<Digest>,
    arrays: FxHashMap<JobId, ArraySummary>,
    /// What the records of an array share.
    shared: FxHashMap<SpecId, (Arc<JobSpec>, Arc<Origin>)>,
}

impl Core {
    /// `own_uid` is the user who runs the controller.
    pub fn load(config: Config, stored: Stored, own_uid: u32, now: Timestamp) -> Loading {
        let (mut cluster, mut changes) = (Cluster::default(), Vec::new());
        cluster.partition_updates = stored.partitions;
        let mut records: FxHashMap<_, _> = stored.nodes.into_iter().collect();
        let configured =
            config.nodes.iter().flat_map(|group| hostlist::expand(&group.names).unwrap_or_default());
        let mut joined =
            Vec::from_iter(records.iter().filter(|(_, record)| record.joined).map(|(name, _)| name.clone()));
        joined.sort_by(|a, b| hostlist::compare(a, b));
        for name in configured.chain(joined) {
            let index = cluster.intern_node(&name);
            let node = &mut cluster.nodes[index as usize];
            node.record = records.remove(&node.name).unwrap_or(std::mem::take(&mut node.record));
        }
        cluster.accounts = Arc::new(stored.accounts);
        stored.reservations.into_iter().for_each(|reservation| cluster.add_reservation(reservation));
        cluster.configure(config, &mut changes);
        let (mut members, mut book, mut writes) = (Members::default(), Book::default(), Vec::new());
        (members.half_life, book.spent) = (cluster.half_life(), stored.spent.into_iter().collect());
        stored.tallies.into_iter().for_each(|(names, tally)| members.restore(names, tally, now));
        members.follow(&cluster.accounts, &mut changes, &mut writes);
        let mut core = Self {
            now,
            own_uid,
            roles: Arc::default(),
            cluster,
            classes: Default::default(),
            table: Default::default(),
            queue: Default::default(),
            book,
            members,
            sleepers: Default::default(),
            sleepers_stirred: false,
            calendar_turns: Some(now),
            silence_due: Some(now),
            counters: stored.counters,
            saved_counters: stored.counters,
            timers: Default::default(),
            dependents: Default::default(),
            news: Vec::new(),
            waited_for: Default::default(),
            drains: Default::default(),
            followed: Default::default(),
            attendants: Default::default(),
            listeners: Default::default(),
            started: now,
            counts: Diagnostics { since: now, ..Diagnostics::default() },
            writes,
            effects: Vec::new(),
            changes,
        };

        core.update_roles();
        let (blobs, arrays) = (stored.blobs.into_iter().collect(), stored.arrays.into_iter().collect());
        Loading { core, departed: records, blobs, arrays, shared: FxHashMap::default() }
    }

    /// The first input after loading.
    pub fn resume(&mut self, past: crate::Past) {
        self.resettle_long_lists(past);
        self.settle();
    }
}

impl Loading {
    /// Of two with one id, the first counts.
    pub fn add(&mut self, StoredJob { job, mut spec, steps }: StoredJob) {
        let (core, id, state, end) = (&mut self.core, job.id, job.state, job.end);
        let origin = Arc::from(spec.origin.take().unwrap_or_default());
        let (spec, origin) = match job.array {
            Some(_) => self.shared.entry(spec.id).or_insert((Arc::new(spec), origin)).clone(),
            None => (Arc::new(spec), origin),
        };
        // A job that has left memory looks recent again after the clock is set back, and what it
        // shared with others may have gone with it.
        let has_blobs = || self.blobs.contains(&origin.script) && self.blobs.contains(&origin.environment);
        let has_summary = || job.array.as_ref().is_none_or(|array| self.arrays.contains_key(&array.job));
        if core.table.jobs.contains_key(&id) || state.is_finished() && !(has_blobs() && has_summary()) {
            return;
        }
        let shares = job.allocation.iter().filter(|_| state.is_active()).flat_map(|given| &given.nodes);
        for share in shares {
            let index = core.cluster.intern_node(&share.node);
            if core.cluster.ledger.get(index).is_none() {
                core.cluster.nodes[index as usize].record =
                    self.departed.remove(&share.node).unwrap_or_default();
                core.cluster.refresh(index, &mut core.changes);
            }
        }
        let stands_alone = job.array.is_none() && job.het.is_none() && !state.is_active();
        core.table.restore(job, spec, origin);
        if state.is_finished() {
            core.table.finished.push_back((end.unwrap_or(core.now), id));
        } else if state.is_active() {
            core.occupy(id, true);
        }
        core.watch(id);
        steps.into_iter().for_each(|step| drop(core.restore_step(step)));
        // At once, so that it can be packed and need not be read again.
        if stands_alone && core.table.unsettled.remove(&id) {
            core.settle_job(id);
        }
        core.table.sweep_if_newly_crowded();
    }

    pub fn finish(self) -> Core {
        let Self { mut core, blobs, arrays, .. } = self;
        core.table.finished.make_contiguous().sort_unstable();
        for (array, summary) in arrays {
            match core.table.families.get_mut(&array) {
                Some(family) => family.summary = summary,
                None => core.writes.push(Write::Array(array, None)),
            }
        }
        let orphans = blobs.into_iter().filter(|blob| !core.table.has_blob(blob));
        core.writes.extend(orphans.map(|blob| Write::Blob(blob, None)));
        core
    }
}
