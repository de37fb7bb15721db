//! Finished attempts, by owner and time and by id.

use crate::keys::{Key, Kind};
use crate::tree::Group;
use crate::{Store, StoreError};
use muster_model::{Job, JobId, JobRef, RunId, SpecId, Timestamp};

/// In the index, in place of a task: a job that is not exactly one task, or is filed by its own id.
const NO_TASK: u32 = u32::MAX;
const DAY: u64 = 86_400;
/// The last is for any life from 90 years up.
const DOUBLINGS: u32 = 16;
/// Of a group that is made aside, so that the core does other work between two.
const MAX_KEYS: usize = 500;

fn owner_and_time(uid: u32, end: Timestamp) -> Key {
    Key::of(Kind::History).u32(uid).u64(end.0)
}

fn long_lived(uid: u32, doubling: u32, end: Timestamp) -> Key {
    Key::of(Kind::LongLived).u32(uid).u32(doubling).u64(end.0)
}

/// For an attempt that ended a day or more after its job was submitted.
fn long_lived_key(uid: u32, job: &Job) -> Option<Key> {
    let end = job.end?;
    let doubling = (end.seconds().saturating_sub(job.submit.seconds()) / DAY).checked_ilog2()?;
    Some(long_lived(uid, doubling.min(DOUBLINGS - 1), end).u32(job.id.0).u32(job.attempt))
}

fn index_keys(job: &Job) -> impl Iterator<Item = Key> {
    let own = (job.leader() != job.id).then_some((job.id, NO_TASK));
    let names = [(job.leader(), job.task().unwrap_or(NO_TASK))].into_iter().chain(own);
    names.map(|(id, task)| Key::of(Kind::HistoryById).u32(id.0).u32(task).u32(job.id.0).u32(job.attempt))
}

/// Each kind of key ends with the run.
fn run_in(key: &Key) -> Result<RunId, StoreError> {
    let number =
        |from_end: usize| key.array_at(key.0.len().saturating_sub(1 + from_end)).map(u32::from_be_bytes);
    Ok(RunId { job: JobId(number(8)?), attempt: number(4)? })
}

pub fn put(group: &mut Group, uid: u32, job: &Job) -> Result<(), StoreError> {
    let end = job.end.unwrap_or_default();
    group.put(owner_and_time(uid, end).u32(job.id.0).u32(job.attempt), Some(job))?;
    long_lived_key(uid, job).map_or(Ok(()), |key| group.put(key, Some(&job.submit)))?;
    index_keys(job).try_for_each(|key| group.put(key, Some(&(uid, end))))
}

fn in_groups<E: From<StoreError>>(
    writes: impl Iterator<Item = Result<Group, StoreError>>,
    mut commit: impl FnMut(Group) -> Result<(), E>,
) -> Result<(), E> {
    let mut group = Group::default();
    for more in writes {
        group.0.extend(more?.0);
        if group.len() >= MAX_KEYS {
            commit(std::mem::take(&mut group))?;
        }
    }
    if group.is_empty() { Ok(()) } else { commit(group) }
}

impl Store {
    /// Gives `visit` each `wanted` attempt of these owners, or of anyone, that ended at or after `since` and
    /// was submitted by the second of `until`, until it answers false.
    pub fn scan_history(
        &self,
        uids: &[u32],
        since: Timestamp,
        until: Option<Timestamp>,
        wanted: impl Fn(RunId) -> bool,
        mut visit: impl FnMut(Job) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let mut owners = if uids.is_empty() { self.owners()? } else { uids.to_vec() };
        owners.sort_unstable();
        owners.dedup();
        let too_new = until.map_or(Timestamp(u64::MAX), |until| Timestamp::from_seconds(until.seconds() + 1));
        // What ends after this has had a long life, and is looked up by how long.
        let border = too_new.plus_seconds(DAY).max(since);
        for uid in owners {
            for record in self.0.range(owner_and_time(uid, since), owner_and_time(uid, border)) {
                let record = record?;
                let job: Option<Job> = wanted(run_in(&record.key())?).then(|| record.decode()).transpose()?;
                if !job.filter(|job| job.submit < too_new).map_or(Ok(true), &mut visit)? {
                    return Ok(());
                }
            }
            let lives = (0..DOUBLINGS).filter(|_| until.is_some()).flat_map(|doubling| {
                let last_end = too_new.plus_seconds(DAY << (doubling + 1)).max(border);
                self.0.range(long_lived(uid, doubling, border), long_lived(uid, doubling, last_end))
            });
            for record in lives {
                let (key, submit) =
                    record.and_then(|record| Ok((record.key(), record.decode::<Timestamp>()?)))?;
                if submit < too_new
                    && wanted(run_in(&key)?)
                    && let Some(job) =
                        self.0.get(&Key::of(Kind::History).u32(uid).bytes(&key.array_at::<16>(8)?))?
                    && !visit(job)?
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The same for each attempt that a name means.
    pub fn scan_history_of(
        &self,
        named: &JobRef,
        wanted: impl Fn(RunId) -> bool,
        mut visit: impl FnMut(Job) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let spans: Vec<_> = match &named.tasks {
            Some(tasks) => tasks
                .ranges()
                .iter()
                .map(|range| (range.first, range.last))
                .chain([(NO_TASK, NO_TASK)])
                .collect(),
            None => vec![(0, NO_TASK)],
        };
        let task_key = |task| Key::of(Kind::HistoryById).u32(named.id.0).u32(task);
        for record in spans
            .into_iter()
            .flat_map(|(first, last)| self.0.range(task_key(first), task_key(last).u64(u64::MAX)))
        {
            let record = record?;
            let run = run_in(&record.key())?;
            if !wanted(run) {
                continue;
            }
            let (uid, end) = record.decode()?;
            let job = self.0.get(&owner_and_time(uid, end).u32(run.job.0).u32(run.attempt))?;
            if let Some(job) = job.filter(|job| named.selects(job))
                && !visit(job)?
            {
                break;
            }
        }
        Ok(())
    }

    /// Hands over, in small groups, the removal of the history from before `cutoff`.
    pub fn expire<E: From<StoreError>>(
        &self,
        cutoff: Timestamp,
        commit: impl FnMut(Group) -> Result<(), E>,
    ) -> Result<(), E> {
        let attempts = self.owners()?.into_iter().flat_map(|uid| {
            self.0.range(owner_and_time(uid, Timestamp(0)), owner_and_time(uid, cutoff)).map(move |record| {
                let (key, job) = record.and_then(|record| Ok((record.key(), record.decode::<Job>()?)))?;
                let steps = (0..job.steps).map(|number| crate::steps_of(job.run()).u32(number));
                Ok(Group::removing(
                    index_keys(&job).chain(long_lived_key(uid, &job)).chain(steps).chain([key]),
                ))
            })
        });
        let retired = self.0.range(Key::of(Kind::RetiredSpec), Key::of(Kind::RetiredSpec).u64(cutoff.0));
        let specs = retired.map(|record| {
            let record = record?;
            Ok(Group::removing([record.key(), Key::of(Kind::Spec).u64(record.decode::<SpecId>()?.0)]))
        });
        // The specs go only after the attempts that name them.
        in_groups(attempts.chain(specs), commit)
    }

    /// Format 1 has no such index.
    pub(crate) fn index_long_lived<E: From<StoreError>>(
        &self,
        commit: impl FnMut(Group) -> Result<(), E>,
    ) -> Result<(), E> {
        let entries = self.0.range(Key::of(Kind::History), Key::after(Kind::History)).map(|record| {
            let (record, mut group) = (record?, Group::default());
            let (uid, job) = (u32::from_be_bytes(record.key().array_at(0)?), record.decode::<Job>()?);
            long_lived_key(uid, &job).map_or(Ok(()), |key| group.put(key, Some(&job.submit)))?;
            Ok(group)
        });
        in_groups(entries, commit)
    }

    /// One seek for each.
    fn owners(&self) -> Result<Vec<u32>, StoreError> {
        let (mut owners, mut next) = (Vec::new(), Some(0));
        while let Some(record) = next
            .and_then(|uid| self.0.range(Key::of(Kind::History).u32(uid), Key::after(Kind::History)).next())
        {
            let uid = u32::from_be_bytes(record?.key().array_at(0)?);
            owners.push(uid);
            next = uid.checked_add(1);
        }
        Ok(owners)
    }
}
