//! Finished attempts, by owner and time and by id.

use crate::keys::{Key, Kind};
use crate::tree::Group;
use crate::{Store, StoreError};
use muster_model::{Job, JobId, JobRef, RunId, SpecId, Timestamp};

/// In the index, in place of a task: a job that is not exactly one task, or is filed by its own id.
const NO_TASK: u32 = u32::MAX;

fn owner_and_time(uid: u32, end: Timestamp) -> Key {
    Key::of(Kind::History).u32(uid).u64(end.0)
}

fn index_keys(job: &Job) -> impl Iterator<Item = Key> {
    let own = (job.leader() != job.id).then_some((job.id, NO_TASK));
    let names = [(job.leader(), job.task().unwrap_or(NO_TASK))].into_iter().chain(own);
    names.map(|(id, task)| Key::of(Kind::HistoryById).u32(id.0).u32(task).u32(job.id.0).u32(job.attempt))
}

/// Both kinds of key end with the run.
fn run_in(key: &Key) -> Result<RunId, StoreError> {
    let number =
        |from_end: usize| key.array_at(key.0.len().saturating_sub(1 + from_end)).map(u32::from_be_bytes);
    Ok(RunId { job: JobId(number(8)?), attempt: number(4)? })
}

pub fn put(group: &mut Group, uid: u32, job: &Job) -> Result<(), StoreError> {
    let end = job.end.unwrap_or_default();
    group.put(owner_and_time(uid, end).u32(job.id.0).u32(job.attempt), Some(job))?;
    index_keys(job).try_for_each(|key| group.put(key, Some(&(uid, end))))
}

impl Store {
    /// Gives `visit` each `wanted` attempt of these owners, or of anyone, that ended at or after
    /// `since`, until it answers false.
    pub fn scan_history(
        &self,
        uids: &[u32],
        since: Timestamp,
        wanted: impl Fn(RunId) -> bool,
        mut visit: impl FnMut(Job) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let mut owners = if uids.is_empty() { self.owners()? } else { uids.to_vec() };
        owners.sort_unstable();
        owners.dedup();
        for uid in owners {
            for record in self.0.range(owner_and_time(uid, since), owner_and_time(uid, Timestamp(u64::MAX))) {
                let record = record?;
                if wanted(run_in(&record.key())?) && !visit(record.decode()?)? {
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

    /// The removal of some of the history from before `cutoff`. It is empty once none is left.
    pub fn expired(&self, cutoff: Timestamp) -> Result<Group, StoreError> {
        const MAX_KEYS: usize = 2000;
        let mut group = Group::default();
        let owners = self.owners()?.into_iter();
        let mut attempts = owners
            .flat_map(|uid| self.0.range(owner_and_time(uid, Timestamp(0)), owner_and_time(uid, cutoff)));
        while group.len() < MAX_KEYS
            && let Some(record) = attempts.next().transpose()?
        {
            let job: Job = record.decode()?;
            let steps = (0..job.steps).map(|number| crate::steps_of(job.run()).u32(number));
            index_keys(&job).chain(steps).chain([record.key()]).for_each(|key| group.remove(key));
        }
        // Only after the attempts that name them.
        let mut specs = self.0.range(Key::of(Kind::RetiredSpec), Key::of(Kind::RetiredSpec).u64(cutoff.0));
        while group.len() < MAX_KEYS
            && let Some(record) = specs.next().transpose()?
        {
            [record.key(), Key::of(Kind::Spec).u64(record.decode::<SpecId>()?.0)]
                .into_iter()
                .for_each(|key| group.remove(key));
        }
        Ok(group)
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
