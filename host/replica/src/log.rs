//! Raft's log and vote: in the store, and for reading also in memory.

use crate::types::{Entry, LogId, Types, Vote};
use muster_store::{Group, Store, StoreError};
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::{EntryPayload, OptionalSend};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, mpsc};
use tokio::sync::oneshot;

pub const VOTE: &str = "vote";
pub const PURGED: &str = "purged";
/// One message carries about this much, so that a slow link still shows progress.
const BATCH_BYTES: usize = 1 << 20;

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub struct Log {
    held: Arc<Mutex<Held>>,
    /// To a thread that syncs, in order, while entries are already on their way to the others.
    writer: mpsc::Sender<(Group, Done)>,
    store: Store,
}

struct Held {
    entries: BTreeMap<u64, Entry>,
    vote: Option<Vote>,
    purged: Option<LogId>,
}

impl Log {
    pub fn open(store: Store) -> Result<Self, StoreError> {
        let entries = store.log::<Entry>()?.into_iter().map(|entry| (entry.log_id.index, entry)).collect();
        let held = Held { entries, vote: store.mark(VOTE)?, purged: store.mark(PURGED)? };
        let ((writer, groups), written) = (mpsc::channel::<(Group, Done)>(), store.clone());
        std::thread::Builder::new().name("log".into()).spawn(move || {
            while let Ok((mut all, first)) = groups.recv() {
                let mut waiting = vec![first];
                for (group, done) in groups.try_iter() {
                    all.append(group);
                    waiting.push(done);
                }
                let outcome = written.commit_group(all).and_then(|()| {
                    waiting.drain(..).for_each(|done| done(Ok(())));
                    written.tidy()
                });
                if let Err(error) = outcome {
                    return waiting
                        .into_iter()
                        .for_each(|done| done(Err(io::Error::other(error.to_string()))));
                }
            }
        })?;
        Ok(Self { held: Arc::new(held.into()), writer, store })
    }

    fn write(
        &self,
        fill: impl FnOnce(&mut Group, &mut Held) -> Result<(), StoreError>,
        done: Done,
    ) -> io::Result<()> {
        let mut group = Group::default();
        fill(&mut group, &mut self.held.lock()).map_err(io::Error::other)?;
        self.writer.send((group, done)).map_err(|_| io::Error::other("the store has failed"))
    }

    async fn write_now(
        &self,
        fill: impl FnOnce(&mut Group, &mut Held) -> Result<(), StoreError>,
    ) -> io::Result<()> {
        let (done, written) = oneshot::channel();
        self.write(fill, Box::new(|outcome| drop(done.send(outcome))))?;
        written.await.map_err(io::Error::other)?
    }
}

fn remove(group: &mut Group, held: &mut Held, range: impl RangeBounds<u64>) -> Result<(), StoreError> {
    held.entries
        .extract_if(range, |_, _| true)
        .try_for_each(|(index, _)| group.set_log_entry::<()>(index, None))
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + OptionalSend>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.held.lock().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let has_room = |entry: &&Entry| {
            let size =
                if let EntryPayload::Normal(command) = &entry.payload { command.group.bytes() } else { 0 };
            bytes += size;
            bytes - size < BATCH_BYTES
        };
        Ok(self
            .held
            .lock()
            .entries
            .range(start..end)
            .map(|(_, entry)| entry)
            .take_while(has_room)
            .cloned()
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.held.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let Held { entries, purged, .. } = &*self.held.lock();
        Ok(LogState {
            last_purged_log_id: *purged,
            last_log_id: entries.values().next_back().map(|entry| entry.log_id).or(*purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write_now(|group, held| group.set_mark(VOTE, held.vote.insert(*vote))).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let fill = |group: &mut Group, held: &mut Held| {
            entries.into_iter().try_for_each(|entry| {
                group.set_log_entry(entry.log_id.index, Some(&entry))?;
                held.entries.insert(entry.log_id.index, entry);
                Ok(())
            })
        };
        self.write(fill, Box::new(|outcome| flushed.io_completed(outcome)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write_now(|group, held| remove(group, held, last.map_or(0, |last| last.index + 1)..)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        // What these entries wrote has to last without them.
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || store.sync()).await?.map_err(io::Error::other)?;
        self.write_now(|group, held| {
            remove(group, held, ..=last.index).and(group.set_mark(PURGED, held.purged.insert(last)))
        })
        .await
    }
}
