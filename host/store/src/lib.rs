//! The controller's durable state, in sled.
//!
//! One tree, since a batch is atomic only within one, and one writer. Any thread may read.

mod dump;
mod history;
mod journal;
mod keys;
mod local;
mod plugin_files;
mod restore;
mod syncing;
mod tree;

pub use plugin_files::PluginFiles;
pub use restore::{Restored, restore};
pub use tree::Group;

use bytes::Bytes;
use keys::{Key, Kind};
use muster_model::record::{HostKey, Stored, StoredJob, Write};
use muster_model::{Digest, Job, JobSpec, JobState, RunId, SpecId, Step, StepId, Timestamp};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tree::Tree;

/// The version of the keys and records. A release opens every earlier one.
pub const FORMAT: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Sled(#[from] sled::Error),
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    #[error("the store has format {0}, and this release reads only up to {FORMAT}")]
    NewerFormat(u32),
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error("the backup cannot be used: {0}")]
    Backup(String),
    #[error("{0}")]
    Stream(#[from] std::io::Error),
    #[error("cannot encode a record: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
}

impl StoreError {
    /// Whether only a restore can help.
    pub fn is_damage(&self) -> bool {
        use sled::Error::{Corruption, ReportableBug, Unsupported};
        matches!(self, Self::Damaged(_) | Self::Sled(Corruption { .. } | ReportableBug(_) | Unsupported(_)))
    }
}

fn io_at(path: &Path) -> impl Fn(std::io::Error) -> StoreError {
    |source| StoreError::Io { path: path.to_owned(), source }
}

fn steps_of(run: RunId) -> Key {
    Key::of(Kind::Step).u32(run.job.0).u32(run.attempt)
}

fn pieces_of(component: Digest) -> Key {
    Key::of(Kind::Component).bytes(&component.0)
}

/// With 1 for `border`, it lies above all of that plugin's keys.
fn values_of(plugin: &str, border: u8) -> Key {
    Key::of(Kind::PluginValue).bytes(plugin.as_bytes()).bytes(&[border])
}

#[derive(Clone)]
pub struct Store(Tree);

impl Store {
    /// Makes the store if it is not there.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        // Beside the folder, so that a store which has been emptied or lost is not taken for a new one.
        let witness = folder.with_extension("made");
        let lost = || {
            StoreError::Damaged(format!("it is empty, though {} says that it was in use", witness.display()))
        };
        if witness.exists() && !folder.exists() {
            return Err(lost());
        }
        let tree = Tree::open(folder)?;
        match tree.get(&Key::of(Kind::Format))? {
            Some(..=FORMAT) => {}
            Some(other) => return Err(StoreError::NewerFormat(other)),
            None if tree.is_empty() && witness.exists() => return Err(lost()),
            None if tree.is_empty() => {
                let mut group = Group::default();
                group.put(Key::of(Kind::Format), Some(&FORMAT))?;
                tree.commit(group)?;
            }
            None => return Err(StoreError::Damaged("it names no format".into())),
        }
        if !witness.exists() {
            std::fs::write(&witness, "").map_err(io_at(&witness))?;
        }
        Ok(Self(tree))
    }

    /// Hands over the groups that bring a store of an earlier format up to this one. It is for a leader to
    /// call, so that every controller gets them at the same point. After a crash it starts over.
    pub fn upgrade<E: From<StoreError>>(
        &self,
        mut commit: impl FnMut(Group) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.0.get(&Key::of(Kind::Format))? == Some(FORMAT) {
            return Ok(());
        }
        self.index_long_lived(&mut commit)?;
        let mut group = Group::default();
        group.put(Key::of(Kind::Format), Some(&FORMAT))?;
        commit(group)
    }

    /// Once this returns, all of the writes will survive a power cut. After an error, none may.
    pub fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit_group(Self::encode(writes)?)
    }

    pub fn commit_group(&self, group: Group) -> Result<(), StoreError> {
        self.0.commit(group)
    }

    /// Does the work that would otherwise fall to the next commit.
    pub fn tidy(&self) -> Result<(), StoreError> {
        self.0.tidy()
    }

    pub fn encode(writes: Vec<Write>) -> Result<Group, StoreError> {
        let mut group = Group::default();
        for write in writes {
            match write {
                Write::Counters(counters) => group.put(Key::of(Kind::Counters), Some(&counters))?,
                Write::Job(id, job) => group.put(Key::of(Kind::Job).u32(id.0), job.as_deref())?,
                Write::History { uid, job } => history::put(&mut group, uid, &job)?,
                Write::Step(step) => group.put(steps_of(step.id.run).u32(step.id.number), Some(&step))?,
                Write::Spec(spec) => group.put(Key::of(Kind::Spec).u64(spec.id.0), Some(&spec))?,
                Write::SpecRetired(spec, at) => {
                    group.put(Key::of(Kind::RetiredSpec).u64(at.0).u64(spec.0), Some(&spec))?
                }
                Write::Blob(digest, bytes) => {
                    group.put(Key::of(Kind::Blob).bytes(&digest.0), bytes.as_ref())?
                }
                Write::Array(id, summary) => group
                    .put(Key::of(Kind::Array).u32(id.0), summary.map(|summary| (id, summary)).as_ref())?,
                Write::Node(name, record) => {
                    group.put(Key::of(Kind::Node).bytes(name.as_bytes()), Some(&(name, record)))?
                }
                Write::Partitions(updates) => group.put(Key::of(Kind::Partitions), Some(&updates))?,
                Write::Roster(roster) => group.put(Key::of(Kind::Roster), Some(&roster))?,
                Write::Config(text) => group.put(Key::of(Kind::Config), Some(&text))?,
                Write::TokenKey(uid, key) => group.put(Key::of(Kind::TokenKey).u32(uid), key.as_ref())?,
                Write::Component { digest, piece, bytes } => {
                    group.put(pieces_of(digest).u32(piece), bytes.as_ref())?
                }
                Write::PluginValue { plugin, key, value } => {
                    let place = values_of(&plugin, 0).bytes(key.as_bytes());
                    group.put(place, value.map(|value| (key, value)).as_ref())?
                }
                Write::Accounts(accounts) => group.put(Key::of(Kind::Accounts), Some(&accounts))?,
                Write::Tally(names, tally) => {
                    let key =
                        Key::of(Kind::Tally).bytes(names.0.as_bytes()).bytes(&[0]).bytes(names.1.as_bytes());
                    group.put(key, tally.map(|tally| (names, tally)).as_ref())?
                }
                Write::Spent(rule, spent) => {
                    let key = Key::of(Kind::Spent).bytes(&rmp_serde::to_vec(&rule)?);
                    group.put(key, spent.map(|spent| (rule, spent)).as_ref())?
                }
                Write::Reservations(all) => group.put(Key::of(Kind::Reservations), Some(&all))?,
                Write::HostKey(name, key) => {
                    group.put(Key::of(Kind::HostKey).bytes(name.as_bytes()), Some(&(name, key)))?
                }
            }
        }
        Ok(group)
    }

    /// What the core is loaded from, but for the jobs.
    pub fn load(&self) -> Result<Stored, StoreError> {
        let digest = |key: Result<Key, StoreError>| Ok(Digest(key?.array_at(0)?));
        Ok(Stored {
            counters: self.0.get(&Key::of(Kind::Counters))?.unwrap_or_default(),
            blobs: self.0.keys(Kind::Blob).map(digest).collect::<Result<_, StoreError>>()?,
            arrays: self.0.all(Kind::Array)?,
            nodes: self.0.all(Kind::Node)?,
            partitions: self.0.get(&Key::of(Kind::Partitions))?.unwrap_or_default(),
            roster: self.roster()?,
            accounts: self.0.get(&Key::of(Kind::Accounts))?.unwrap_or_default(),
            tallies: self.0.all(Kind::Tally)?,
            spent: self.0.all(Kind::Spent)?,
            reservations: self.0.get(&Key::of(Kind::Reservations))?.unwrap_or_default(),
        })
    }

    /// Each unfinished job, and then those that finished after `finished_since`. Another thread reads ahead.
    pub fn load_jobs(
        &self,
        finished_since: Timestamp,
        visit: impl FnMut(StoredJob),
    ) -> Result<(), StoreError> {
        const JOBS_AT_A_TIME: usize = 256;
        let (sender, batches) = std::sync::mpsc::sync_channel(4);
        let read = move || {
            let mut batch = Vec::new();
            let mut add = |job: Job| {
                let missing = || StoreError::Damaged(format!("the request of job {} is missing", job.id));
                let spec = self.spec(job.spec)?.ok_or_else(missing)?;
                let mut steps = if job.state.is_active() { self.steps(&job)? } else { Vec::new() };
                steps.retain(|step| step.end.is_none());
                batch.push(StoredJob { job, spec, steps });
                Ok::<_, StoreError>(batch.len() < JOBS_AT_A_TIME || sender.send(batch.split_off(0)).is_ok())
            };
            for record in self.0.range(Key::of(Kind::Job), Key::after(Kind::Job)) {
                add(record?.decode()?)?;
            }
            let last_attempts = |job: Job| if job.state == JobState::Requeued { Ok(true) } else { add(job) };
            self.scan_history(&[], finished_since, None, |_| true, last_attempts)?;
            let _ = sender.send(batch);
            Ok(())
        };
        std::thread::scope(|scope| {
            let reader = scope.spawn(read);
            batches.into_iter().flatten().for_each(visit);
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn step(&self, id: StepId) -> Result<Option<Step>, StoreError> {
        self.0.get(&steps_of(id.run).u32(id.number))
    }

    /// The steps of a job's attempt, in order.
    pub fn steps(&self, job: &Job) -> Result<Vec<Step>, StoreError> {
        if job.steps == 0 {
            return Ok(Vec::new());
        }
        self.0
            .range(steps_of(job.run()), steps_of(job.run()).u32(job.steps))
            .map(|record| record?.decode())
            .collect()
    }

    pub fn roster(&self) -> Result<Option<muster_model::Roster>, StoreError> {
        self.0.get(&Key::of(Kind::Roster))
    }

    pub fn host_keys(&self) -> Result<Vec<(String, HostKey)>, StoreError> {
        self.0.all(Kind::HostKey)
    }

    pub fn config(&self) -> Result<Option<String>, StoreError> {
        self.0.get(&Key::of(Kind::Config))
    }

    pub fn token_key(&self, uid: u32) -> Result<Option<Bytes>, StoreError> {
        self.0.get(&Key::of(Kind::TokenKey).u32(uid))
    }

    /// None unless all of it is there.
    pub fn component(&self, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        let pieces = self.0.range(pieces_of(digest), pieces_of(digest).u32(u32::MAX));
        let whole = pieces.map(|record| record?.decode()).collect::<Result<Vec<Bytes>, _>>()?.concat();
        Ok((Digest::of(&whole) == digest).then(|| whole.into()))
    }

    /// The digest and number of every piece of a component.
    pub fn component_pieces(&self) -> Result<Vec<(Digest, u32)>, StoreError> {
        let piece = |key: Key| Ok((Digest(key.array_at(0)?), u32::from_be_bytes(key.array_at(32)?)));
        self.0.keys(Kind::Component).map(|key| piece(key?)).collect()
    }

    pub fn plugin_values(&self, plugin: &str) -> Result<BTreeMap<String, Bytes>, StoreError> {
        self.0.range(values_of(plugin, 0), values_of(plugin, 1)).map(|record| record?.decode()).collect()
    }

    pub fn spec(&self, id: SpecId) -> Result<Option<JobSpec>, StoreError> {
        self.0.get(&Key::of(Kind::Spec).u64(id.0))
    }

    /// The script or environment of a job that is in memory.
    pub fn blob(&self, digest: Digest) -> Result<Bytes, StoreError> {
        let bytes = self.0.get(&Key::of(Kind::Blob).bytes(&digest.0))?;
        bytes.ok_or_else(|| StoreError::Damaged(format!("the script or environment {digest} is missing")))
    }
}

#[cfg(test)]
mod tests;
