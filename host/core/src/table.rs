//! The jobs in memory, what they share, and which of them changed.

use crate::accounts::Counted;
use crate::runs::Run;
use muster_model::plan::Queued;
use muster_model::record::{ArraySummary, Write};
use muster_model::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

pub struct Entry {
    /// Shared with listings and writes that are under way, so it is copied on a change.
    pub job: Arc<Job>,
    /// Without its origin.
    pub spec: Arc<JobSpec>,
    pub origin: Arc<Origin>,
    /// Held while the job is pending. Of a heterogeneous job, only the leader has one.
    pub class: Option<u32>,
    /// Whether that class limits the switches.
    pub patient: bool,
    /// It has preempted jobs, and goes first until it starts or this passes.
    pub preempting_until: Option<Timestamp>,
    /// Looked up when it is first needed.
    pub group: Option<u32>,
    pub counted: Counted,
    pub queued: Option<Queued>,
    /// From the priority plugin.
    pub key: Option<i64>,
    pub timer: Option<Timestamp>,
    pub run: Option<Box<Run>>,
}

/// The records of one array.
#[derive(Default)]
pub struct Family {
    pub members: BTreeSet<JobId>,
    pub pending: BTreeSet<JobId>,
    pub active: u32,
    pub summary: ArraySummary,
}

impl Family {
    pub fn is_finished(&self) -> bool {
        self.pending.is_empty() && self.active == 0
    }
}

#[derive(Default)]
pub struct Table {
    pub jobs: BTreeMap<JobId, Box<Entry>>,
    pub families: FxHashMap<JobId, Family>,
    /// Jobs whose queue entry, timer and the like must be worked out again.
    pub unsettled: BTreeSet<JobId>,
    /// In the order in which they finished.
    pub finished: VecDeque<(Timestamp, JobId)>,
    /// The unfinished jobs, by a hash of owner and name and then by leader.
    pub namesakes: BTreeSet<(u64, JobId, JobId)>,
    /// How many of those each user has.
    pub unfinished: FxHashMap<u32, u32>,
    /// The submissions in memory, by owner and key, each with its job and its number of records.
    keys: HashMap<(u32, u128), (JobId, u32)>,
    /// How many unfinished jobs name each spec.
    spec_users: FxHashMap<SpecId, u32>,
    /// How many jobs in memory name each script and environment.
    blob_users: HashMap<Digest, u32>,
    unsaved: FxHashSet<JobId>,
}

impl Index<JobId> for Table {
    type Output = Entry;

    fn index(&self, id: JobId) -> &Entry {
        &self.jobs[&id]
    }
}

impl IndexMut<JobId> for Table {
    fn index_mut(&mut self, id: JobId) -> &mut Entry {
        self.jobs.get_mut(&id).expect("ids come from the table")
    }
}

pub fn name_hash(spec: &JobSpec) -> u64 {
    FxBuildHasher.hash_one((spec.owner.uid, &spec.request.name))
}

impl Table {
    /// Adds a job as it was stored.
    pub fn restore(&mut self, job: Job, spec: Arc<JobSpec>, origin: Arc<Origin>) {
        let id = job.id;
        self.keys.entry((spec.owner.uid, origin.key)).or_insert((job.leader(), 0)).1 += 1;
        [origin.script, origin.environment]
            .into_iter()
            .for_each(|blob| *self.blob_users.entry(blob).or_default() += 1);
        if let Some(array) = &job.array {
            self.families.entry(array.job).or_default().members.insert(id);
        }
        let entry = Entry {
            job: Arc::new(job),
            spec,
            origin,
            class: None,
            patient: false,
            preempting_until: None,
            group: None,
            counted: Counted::default(),
            queued: None,
            key: None,
            timer: None,
            run: None,
        };
        self.jobs.insert(id, Box::new(entry));
        self.count_in(id);
        self.unsettled.insert(id);
    }

    pub fn insert(&mut self, job: Job, spec: Arc<JobSpec>, origin: Arc<Origin>) {
        self.unsaved.insert(job.id);
        self.restore(job, spec, origin);
    }

    /// Takes a finished job out of memory.
    pub fn remove(&mut self, id: JobId, writes: &mut Vec<Write>) {
        let Some(entry) = self.jobs.remove(&id) else { return };
        let key = (entry.spec.owner.uid, entry.origin.key);
        if self.keys.get_mut(&key).is_some_and(|(_, records)| count_down(records)) {
            self.keys.remove(&key);
        }
        for blob in [entry.origin.script, entry.origin.environment] {
            if self.blob_users.get_mut(&blob).is_some_and(count_down) {
                self.blob_users.remove(&blob);
                writes.push(Write::Blob(blob, None));
            }
        }
        if let Some(array) = &entry.job.array
            && self
                .families
                .get_mut(&array.job)
                .is_some_and(|family| family.members.remove(&id) && family.members.is_empty())
        {
            self.families.remove(&array.job);
            writes.push(Write::Array(array.job, None));
        }
    }

    /// For any change but one of state or spec.
    pub fn edit(&mut self, id: JobId) -> &mut Job {
        self.unsaved.insert(id);
        self.edit_unsaved(id)
    }

    /// For a change that a restart would make again.
    pub fn edit_unsaved(&mut self, id: JobId) -> &mut Job {
        self.unsettled.insert(id);
        Arc::make_mut(&mut self[id].job)
    }

    pub fn set_state(&mut self, id: JobId, state: JobState, now: Timestamp, writes: &mut Vec<Write>) {
        if self[id].job.state.is_finished() == state.is_finished() {
            self.count_in_family(id, false);
            self.edit(id).state = state;
            self.count_in_family(id, true);
        } else {
            self.count_out(id, now, writes);
            self.edit(id).state = state;
            self.count_in(id);
        }
    }

    pub fn set_spec(&mut self, id: JobId, spec: Arc<JobSpec>, now: Timestamp, writes: &mut Vec<Write>) {
        self.count_out(id, now, writes);
        self.edit(id).spec = spec.id;
        (self[id].spec, self[id].group) = (spec, None);
        self.count_in(id);
    }

    pub fn submitted_with(&self, uid: u32, key: u128) -> Option<JobId> {
        self.keys.get(&(uid, key)).filter(|_| key != 0).map(|&(job, _)| job)
    }

    pub fn has_blob(&self, blob: &Digest) -> bool {
        self.blob_users.contains_key(blob)
    }

    /// The parts of a heterogeneous job that are in memory, or else just this job.
    pub fn parts(&self, id: JobId) -> Vec<JobId> {
        match self[id].job.het {
            Some(het) => {
                self.jobs.range(het.leader..JobId(het.leader.0 + het.parts)).map(|(&part, _)| part).collect()
            }
            None => vec![id],
        }
    }

    pub fn family(&self, id: JobId) -> Option<&Family> {
        self.families.get(&self[id].job.array.as_ref()?.job)
    }

    pub fn save(&mut self, writes: &mut Vec<Write>) {
        for id in std::mem::take(&mut self.unsaved) {
            let unfinished =
                self.jobs.get(&id).map(|entry| &entry.job).filter(|job| !job.state.is_finished());
            writes.push(Write::Job(id, unfinished.cloned()));
        }
    }

    fn count_in(&mut self, id: JobId) {
        let Entry { job, spec, .. } = &*self.jobs[&id];
        if !job.state.is_finished() {
            self.namesakes.insert((name_hash(spec), job.leader(), id));
            *self.unfinished.entry(spec.owner.uid).or_default() += 1;
            *self.spec_users.entry(spec.id).or_default() += 1;
            self.count_in_family(id, true);
        }
    }

    fn count_out(&mut self, id: JobId, now: Timestamp, writes: &mut Vec<Write>) {
        let Entry { job, spec, .. } = &*self.jobs[&id];
        if !job.state.is_finished() {
            self.namesakes.remove(&(name_hash(spec), job.leader(), id));
            self.unfinished.entry(spec.owner.uid).and_modify(|count| *count -= 1);
            if self.spec_users.get_mut(&spec.id).is_some_and(count_down) {
                self.spec_users.remove(&spec.id);
                writes.push(Write::SpecRetired(spec.id, now));
            }
            self.count_in_family(id, false);
        }
    }

    fn count_in_family(&mut self, id: JobId, add: bool) {
        let job = &self.jobs[&id].job;
        let Some((array, family)) =
            job.array.as_ref().and_then(|array| Some((array, self.families.get_mut(&array.job)?)))
        else {
            return;
        };
        match (job.state, add) {
            (JobState::Pending, true) => drop(family.pending.insert(id)),
            (JobState::Pending, false) => drop(family.pending.remove(&id)),
            (state, _) if state.is_active() => {
                family.active = if add { family.active + 1 } else { family.active - 1 };
                if array.throttle.is_some() {
                    self.unsettled.extend(&family.pending);
                }
            }
            _ => {}
        }
    }
}

/// Whether that was the last.
fn count_down(count: &mut u32) -> bool {
    *count -= 1;
    *count == 0
}
