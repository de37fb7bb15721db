//! Rebuilds the core from what was stored.

use crate::Core;
use crate::accounts::{Book, Members};
use crate::cluster::Cluster;
use muster_model::config::Config;
use muster_model::record::{Stored, Write};
use muster_model::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::HashSet;
use std::sync::Arc;

/// A stored job names a spec that is not there.
#[derive(Debug, thiserror::Error)]
#[error("the store is damaged: the request of job {0} is missing")]
pub struct MissingSpec(JobId);

impl Core {
    /// `own_uid` is the user who runs the controller.
    pub fn load(config: Config, stored: Stored, own_uid: u32, now: Timestamp) -> Result<Self, MissingSpec> {
        let (mut cluster, mut changes) = (Cluster::default(), Vec::new());
        cluster.partition_updates = stored.partitions;
        let mut records: FxHashMap<_, _> = stored.nodes.into_iter().collect();
        let configured =
            config.nodes.iter().flat_map(|group| hostlist::expand(&group.names).unwrap_or_default());
        let in_use = stored
            .jobs
            .iter()
            .filter(|job| job.state.is_active())
            .flat_map(|job| &job.allocation)
            .flat_map(|allocation| &allocation.nodes);
        let mut joined =
            Vec::from_iter(records.iter().filter(|(_, record)| record.joined).map(|(name, _)| name.clone()));
        joined.sort_by(|a, b| hostlist::compare(a, b));
        for name in configured.chain(joined).chain(in_use.map(|share| share.node.clone())) {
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
        let share = |mut spec: JobSpec| {
            (spec.id, (Arc::from(spec.origin.take().unwrap_or_default()), Arc::new(spec)))
        };
        let specs: FxHashMap<SpecId, (Arc<Origin>, Arc<JobSpec>)> =
            stored.specs.into_iter().map(share).collect();
        let blobs: HashSet<&Digest> = stored.blobs.iter().collect();
        let arrays: FxHashSet<JobId> = stored.arrays.iter().map(|(array, _)| *array).collect();
        for job in stored.jobs {
            let (origin, spec) = specs.get(&job.spec).cloned().ok_or(MissingSpec(job.id))?;
            let (id, state, end) = (job.id, job.state, job.end);
            // A job that has left memory looks recent again after the clock is set back, and what it
            // shared with others may have gone with it.
            let has_blobs = || blobs.contains(&origin.script) && blobs.contains(&origin.environment);
            let has_summary = || job.array.as_ref().is_none_or(|array| arrays.contains(&array.job));
            if state.is_finished() && !(has_blobs() && has_summary()) {
                continue;
            }
            core.table.restore(job, spec, origin);
            if state.is_finished() {
                core.table.finished.push_back((end.unwrap_or(now), id));
            } else if state.is_active() {
                core.occupy(id, true);
            }
            core.watch(id);
        }
        stored.steps.into_iter().for_each(|step| drop(core.restore_step(step)));
        core.table.finished.make_contiguous().sort_unstable();
        for (array, summary) in stored.arrays {
            match core.table.families.get_mut(&array) {
                Some(family) => family.summary = summary,
                None => core.writes.push(Write::Array(array, None)),
            }
        }
        let orphans = stored.blobs.into_iter().filter(|blob| !core.table.has_blob(blob));
        core.writes.extend(orphans.map(|blob| Write::Blob(blob, None)));
        Ok(core)
    }

    /// The first input after loading.
    pub fn resume(&mut self, past: crate::Past) {
        self.resettle_long_lists(past);
        self.settle();
    }
}
