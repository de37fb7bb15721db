//! The jobs in memory, what they share, and which of them changed.

use crate::accounts::Counted;
use crate::classes::Line;
use crate::runs::Run;
use crate::stowage::{Packer, Record, Stowable};
use ahash::HashMap;
use muster_fit::IdMap;
use muster_model::plan::Queued;
use muster_model::record::{ArraySummary, Write};
use muster_model::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::sync::Arc;

/// With more jobs in memory, they are packed. Up to here that would save too little to be worth the time.
const MAX_WHOLE_JOBS: usize = 128_000;
/// How many jobs each commit looks at, beyond its own, to pack those that were unpacked to be read.
const SWEPT_JOBS: usize = 16;

pub struct Entry {
    record: Stowable,
    /// Held while the job is pending. Of a heterogeneous job, only the leader has one.
    pub class: Option<u32>,
    /// Whether that class limits the switches.
    pub patient: bool,
    /// It has preempted jobs, and goes first until it starts or this passes.
    pub preempting_until: Option<Timestamp>,
    /// Looked up when it is first needed.
    pub group: Option<u32>,
    pub counted: Option<Box<Counted>>,
    pub queued: Option<Queued>,
    /// Where it is seated, while it is queued and has a key.
    pub line: Option<Arc<Line>>,
    /// From the priority plugin.
    pub key: Option<i64>,
    pub timer: Option<Timestamp>,
    pub run: Option<Box<Run>>,
}

impl Deref for Entry {
    type Target = Stowable;

    fn deref(&self) -> &Stowable {
        &self.record
    }
}

impl DerefMut for Entry {
    fn deref_mut(&mut self) -> &mut Stowable {
        &mut self.record
    }
}

#[derive(Default)]
pub struct Jobs(IdMap<Box<Entry>>);

impl Jobs {
    pub fn get(&self, id: &JobId) -> Option<&Entry> {
        self.0.get(id.0).map(|entry| &**entry)
    }

    pub fn get_mut(&mut self, id: &JobId) -> Option<&mut Entry> {
        self.0.get_mut(id.0).map(|entry| &mut **entry)
    }

    pub fn contains_key(&self, id: &JobId) -> bool {
        self.get(id).is_some()
    }

    pub fn iter_from(&self, first: JobId) -> impl Iterator<Item = (JobId, &Entry)> + Clone {
        self.0.iter_from(first.0).map(|(id, entry)| (JobId(id), &**entry))
    }

    pub fn iter(&self) -> impl Iterator<Item = (JobId, &Entry)> {
        self.iter_from(JobId(0))
    }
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
    pub jobs: Jobs,
    pub pending: u64,
    pub active: u64,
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
    keys: HashMap<SubmissionKey, (JobId, u32)>,
    /// How many unfinished records of an array name each spec. No other job shares its own.
    spec_users: FxHashMap<SpecId, u32>,
    /// How many jobs in memory name each script and environment.
    blob_users: HashMap<Digest, u32>,
    unsaved: FxHashSet<JobId>,
    packer: Packer,
    next_swept: JobId,
}

/// The key is in bytes, since a `u128` would be padded.
type SubmissionKey = (u32, [u8; 16]);

impl Index<JobId> for Table {
    type Output = Entry;

    fn index(&self, id: JobId) -> &Entry {
        self.jobs.get(&id).expect("ids come from the table")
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
        self.keys.entry((spec.owner.uid, origin.key.to_le_bytes())).or_insert((job.leader(), 0)).1 += 1;
        [origin.script, origin.environment]
            .into_iter()
            .for_each(|blob| *self.blob_users.entry(blob).or_default() += 1);
        if let Some(array) = &job.array {
            self.families.entry(array.job).or_default().members.insert(id);
        }
        let entry = Entry {
            record: Stowable::new(Record { job: Arc::new(job), spec, origin }),
            class: None,
            patient: false,
            preempting_until: None,
            group: None,
            counted: None,
            queued: None,
            line: None,
            key: None,
            timer: None,
            run: None,
        };
        self.jobs.0.insert(id.0, Box::new(entry));
        self.count_in(id);
        self.unsettled.insert(id);
    }

    pub fn insert(&mut self, job: Job, spec: Arc<JobSpec>, origin: Arc<Origin>) {
        self.unsaved.insert(job.id);
        self.restore(job, spec, origin);
    }

    /// Takes a finished job out of memory.
    pub fn remove(&mut self, id: JobId, writes: &mut Vec<Write>) {
        let Some(entry) = self.jobs.0.remove(id.0) else { return };
        let key = (entry.spec.owner.uid, entry.origin.key.to_le_bytes());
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
            self.count_state(id, false);
            self.edit(id).state = state;
            self.count_state(id, true);
        } else {
            self.count_out(id, now, writes);
            self.edit(id).state = state;
            self.count_in(id);
        }
    }

    pub fn set_spec(&mut self, id: JobId, spec: Arc<JobSpec>, now: Timestamp, writes: &mut Vec<Write>) {
        self.count_out(id, now, writes);
        self.edit(id).spec = spec.id;
        self[id].spec = spec;
        self[id].group = None;
        self.count_in(id);
    }

    pub fn submitted_with(&self, uid: u32, key: u128) -> Option<JobId> {
        self.keys.get(&(uid, key.to_le_bytes())).filter(|_| key != 0).map(|&(job, _)| job)
    }

    pub fn has_blob(&self, blob: &Digest) -> bool {
        self.blob_users.contains_key(blob)
    }

    /// The parts of a heterogeneous job that are in memory, or else just this job.
    pub fn parts(&self, id: JobId) -> Vec<JobId> {
        match self[id].job.het {
            Some(het) => (het.leader.0..het.leader.0 + het.parts)
                .map(JobId)
                .filter(|part| self.jobs.contains_key(part))
                .collect(),
            None => vec![id],
        }
    }

    pub fn family(&self, id: JobId) -> Option<&Family> {
        self.families.get(&self[id].job.array.as_ref()?.job)
    }

    pub fn save(&mut self, writes: &mut Vec<Write>) {
        let saved = self.unsaved.len();
        for id in std::mem::take(&mut self.unsaved) {
            let unfinished =
                self.jobs.get(&id).map(|entry| &entry.job).filter(|job| !job.state.is_finished());
            writes.push(Write::Job(id, unfinished.cloned()));
            self.stow(id);
        }
        self.sweep(SWEPT_JOBS + saved);
    }

    /// Packs the next few jobs in turn.
    pub fn sweep(&mut self, count: usize) {
        if self.is_crowded() {
            let swept: Vec<JobId> =
                self.jobs.iter_from(self.next_swept).take(count).map(|(id, _)| id).collect();
            self.next_swept = swept.last().map_or(JobId(0), |last| JobId(last.0.wrapping_add(1)));
            swept.into_iter().for_each(|id| self.stow(id));
        }
    }

    /// Packs those that came before there were too many.
    pub fn sweep_if_newly_crowded(&mut self) {
        if self.jobs.0.len() == MAX_WHOLE_JOBS + 1 {
            self.sweep(usize::MAX);
        }
    }

    /// Packs a job that nothing is about to read, if memory calls for that.
    pub fn stow(&mut self, id: JobId) {
        if self.is_crowded()
            && !self.unsaved.contains(&id)
            && let Some(entry) = self.jobs.get_mut(&id)
        {
            self.packer.stow(entry);
        }
    }

    fn is_crowded(&self) -> bool {
        self.jobs.0.len() > MAX_WHOLE_JOBS
    }

    fn count_in(&mut self, id: JobId) {
        let Some(Record { job, spec, .. }) = self.jobs.get(&id).map(|entry| &***entry) else { return };
        if !job.state.is_finished() {
            self.namesakes.insert((name_hash(spec), job.leader(), id));
            *self.unfinished.entry(spec.owner.uid).or_default() += 1;
            if job.array.is_some() {
                *self.spec_users.entry(spec.id).or_default() += 1;
            }
            self.count_state(id, true);
        }
    }

    fn count_out(&mut self, id: JobId, now: Timestamp, writes: &mut Vec<Write>) {
        let Some(Record { job, spec, .. }) = self.jobs.get(&id).map(|entry| &***entry) else { return };
        if !job.state.is_finished() {
            self.namesakes.remove(&(name_hash(spec), job.leader(), id));
            self.unfinished.entry(spec.owner.uid).and_modify(|count| *count -= 1);
            if self.spec_users.get_mut(&spec.id).is_none_or(count_down) {
                self.spec_users.remove(&spec.id);
                writes.push(Write::SpecRetired(spec.id, now));
            }
            self.count_state(id, false);
        }
    }

    fn count_state(&mut self, id: JobId, add: bool) {
        let Some(job) = self.jobs.get(&id).map(|entry| &entry.job) else { return };
        if !job.state.is_finished() {
            let count = if job.state.is_active() { &mut self.active } else { &mut self.pending };
            *count = if add { *count + 1 } else { *count - 1 };
        }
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
