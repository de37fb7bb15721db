//! Keeps several controllers' stores the same. Raft carries the leader's groups of writes, and the
//! others only store them: no core runs there, and no plugin.

mod leadership;
mod log;
mod machine;
mod members;
mod network;
mod types;

pub use leadership::Leadership;

use muster_model::config::Controller;
use muster_store::{Group, Store, StoreError};
use muster_wire::{Credentials, WireError};
use network::{Network, Standing};
use openraft::{Raft, SnapshotPolicy};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use types::{Member, Types};

/// A follower stands for election after the longest of these and then a time between them: 0.7 to 0.9 s.
const ELECTION_MS: (u64, u64) = (250, 450);
const HEARTBEAT_MS: u64 = 60;
/// A follower that lacks more groups than this is sent the whole store.
const KEPT_GROUPS: u64 = 2000;

/// Drawn at random by each store, so that one which was emptied cannot vote again under its old self.
const ID: &str = "id";
/// Drawn at random by the first member, so that two clusters that began apart never mix their logs.
const ORIGIN: &str = "origin";

#[derive(Debug, thiserror::Error)]
pub enum ReplicaError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("replication failed: {0}")]
    Raft(String),
    #[error("{0}")]
    Refused(String),
    #[error(
        "this store has state of its own, and {0} is already one of a group of controllers. To join them, \
         remove this one's store and store.made; to start afresh from this one, remove theirs"
    )]
    Apart(String),
    #[error("this controller no longer leads: {0}")]
    Deposed(String),
}

fn raft_error(error: impl std::fmt::Display) -> ReplicaError {
    ReplicaError::Raft(error.to_string())
}

/// This member, as it tells others.
struct Identity {
    id: u64,
    member: Member,
    origin: Mutex<Option<u64>>,
    store: Store,
    credentials: Arc<Credentials>,
    folder: PathBuf,
}

impl Identity {
    /// Takes the first origin that it is offered, and says whether this is that.
    fn adopt(&self, offered: u64) -> Result<bool, StoreError> {
        let mut origin = self.origin.lock();
        if origin.is_none() {
            set_mark(&self.store, ORIGIN, &offered)?;
        }
        Ok(*origin.get_or_insert(offered) == offered)
    }
}

fn set_mark(store: &Store, name: &str, value: &impl serde::Serialize) -> Result<(), StoreError> {
    let mut group = Group::default();
    group.set_mark(name, value)?;
    store.commit_group(group)
}

#[derive(Clone)]
pub struct Replica {
    raft: Raft<Types, machine::Machine>,
    network: Network,
}

impl Replica {
    /// One controller alone needs none, unless it has been one of several.
    pub fn is_needed(store: &Store, controllers: &Controller) -> Result<bool, StoreError> {
        Ok(controllers.members.len() > 1 || store.mark::<u64>(ID)?.is_some())
    }

    /// `members` has each one's address by name, with that of the credentials' holder. `folder` is its own.
    pub async fn start(
        store: Store,
        folder: &Path,
        members: BTreeMap<String, String>,
        credentials: Arc<Credentials>,
    ) -> Result<Self, ReplicaError> {
        let name = credentials.holder().name.clone();
        let member = Member { address: members.get(&name).cloned().unwrap_or_default(), name };
        let id = store.mark(ID)?.unwrap_or_else(|| fastrand::u64(..));
        set_mark(&store, ID, &id)?;
        let origin = Mutex::new(store.mark(ORIGIN)?);
        let own = Arc::new(Identity {
            id,
            member,
            origin,
            store: store.clone(),
            credentials,
            folder: folder.into(),
        });
        let network = Network::new(own.clone());
        machine::finish_install(&own)?;
        if own.origin.lock().is_none() && store.is_in_use() {
            if let Some((name, _)) =
                network.survey(&members).await.into_iter().find(|(_, other)| other.origin.is_some())
            {
                return Err(ReplicaError::Apart(name));
            }
            machine::seed(&own)?;
        }
        let config = openraft::Config {
            election_timeout_min: ELECTION_MS.0,
            election_timeout_max: ELECTION_MS.1,
            heartbeat_interval: HEARTBEAT_MS,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(KEPT_GROUPS / 4),
            max_in_snapshot_log_to_keep: KEPT_GROUPS,
            // A member that was cut off then unseats nobody when it comes back.
            enable_pre_vote: Some(true),
            // A leader that restarts has lost its core, and its nodes.
            enable_leader_restore: Some(false),
            ..Default::default()
        };
        let (config, log) = (Arc::new(config.validate().map_err(raft_error)?), log::Log::open(store)?);
        let raft = Raft::new(id, config, network.clone(), log, machine::Machine::open(own.clone())?)
            .await
            .map_err(raft_error)?;
        let replica = Self { raft, network };
        if members.keys().next() == Some(&own.member.name) {
            tokio::spawn(replica.clone().found_if_all_are_new(members));
        }
        Ok(replica)
    }

    /// It waits to hear from every other member, since one that is silent may hold the cluster's state.
    async fn found_if_all_are_new(self, members: BTreeMap<String, String>) -> Result<(), ReplicaError> {
        let own = &self.network.own;
        while !self.raft.is_initialized().await.map_err(raft_error)? {
            let others = self.network.survey(&members).await;
            let is_new = |standing: &Standing| standing.origin.is_none() && !standing.is_in_use;
            // Its own id serves as the origin, so that it can finish this after a crash.
            if others.len() + 1 == members.len() && others.values().all(is_new) && own.adopt(own.id)? {
                return self
                    .raft
                    .initialize(BTreeMap::from([(own.id, own.member.clone())]))
                    .await
                    .map_err(raft_error);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
