//! Raft's state machine, which is the store.
//!
//! A snapshot is no file: the store as it stands is sent, under the name of an entry that it has had. It may have
//! had later ones too. That does no harm, since writing a group again changes nothing in the end, and only a
//! member that has applied every committed entry loads a core.

use crate::types::{Applied, LogId, Snapshot, Types, Vote};
use crate::{Identity, ORIGIN, log};
use futures_util::{Stream, TryStreamExt};
use muster_store::{Group, StoreError};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, Membership, OptionalSend, StoredMembership};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::sync::Arc;

const APPLIED: &str = "applied";
const MEMBERS: &str = "members";
/// The name of a store that was sent, from before it is taken in until after.
const INSTALLING: &str = "installing";

#[derive(Clone)]
pub struct Machine {
    own: Arc<Identity>,
    applied: Applied,
}

/// Where a store that was sent waits.
pub fn incoming(own: &Identity) -> PathBuf {
    own.folder.join("incoming.backup")
}

fn set_applied(group: &mut Group, applied: &Applied) -> Result<(), StoreError> {
    group.set_mark(MEMBERS, &applied.last_membership)?;
    group.set_mark(APPLIED, &applied.last_log_id)
}

/// Makes the store of a controller that was alone the first entry of a log, which others can get only whole.
pub fn seed(own: &Identity) -> Result<(), StoreError> {
    let vote = Vote::new(1, own.id);
    let first = Some(LogId::new(vote.leader_id, 1));
    let members =
        Membership::new(vec![BTreeSet::from([own.id])], BTreeMap::from([(own.id, own.member.clone())]));
    let mut group = Group::default();
    set_applied(
        &mut group,
        &Applied {
            last_log_id: first,
            last_membership: StoredMembership::new(first, members.map_err(io::Error::other)?),
        },
    )?;
    group.set_mark(log::VOTE, &vote)?;
    group.set_mark(log::PURGED, &first)?;
    group.set_mark(ORIGIN, own.origin.lock().insert(own.id))?;
    own.store.commit_group(group)
}

/// Takes in the store that was sent, if one is waiting. After a crash it starts over.
pub fn finish_install(own: &Identity) -> Result<(), StoreError> {
    let Some(applied) = own.store.mark::<Option<Applied>>(INSTALLING)?.flatten() else { return Ok(()) };
    own.store.replace_with(BufReader::new(File::open(incoming(own))?))?;
    let mut group = Group::default();
    set_applied(&mut group, &applied)?;
    group.set_mark(INSTALLING, &None::<Applied>)?;
    own.store.commit_group(group)?;
    // Or a replay of the journal could undo what is applied next.
    own.store.sync()?;
    Ok(fs::remove_file(incoming(own))?)
}

impl Machine {
    pub fn open(own: Arc<Identity>) -> Result<Self, StoreError> {
        let (last_log_id, members) =
            (own.store.mark::<Option<LogId>>(APPLIED)?.flatten(), own.store.mark(MEMBERS)?);
        Ok(Self { applied: Applied { last_log_id, last_membership: members.unwrap_or_default() }, own })
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot { meta: self.applied.clone(), snapshot: () }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.snapshot())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (id, mut is_void) = (entry.log_id, false);
            let write = || {
                let mut group = Group::default();
                match entry.payload {
                    EntryPayload::Normal(command) if command.term == id.leader_id.term => {
                        group = command.group
                    }
                    EntryPayload::Normal(_) => is_void = true,
                    EntryPayload::Membership(members) => {
                        self.applied.last_membership = StoredMembership::new(Some(id), members);
                        let mut first = Group::default();
                        first.set_mark(MEMBERS, &self.applied.last_membership)?;
                        self.own.store.apply(first)?;
                    }
                    EntryPayload::Blank => {}
                }
                group.set_mark(APPLIED, self.applied.last_log_id.insert(id))?;
                self.own.store.apply(group)
            };
            write().map_err(io::Error::other)?;
            responder.into_iter().for_each(|responder| responder.send(!is_void));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, applied: &Applied, (): ()) -> io::Result<()> {
        self.applied = applied.clone();
        let Self { own, applied } = self.clone();
        let install = move || {
            crate::set_mark(&own.store, INSTALLING, &Some(applied)).and_then(|()| finish_install(&own))
        };
        tokio::task::spawn_blocking(install).await?.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.applied.last_log_id.map(|_| self.snapshot()))
    }
}
