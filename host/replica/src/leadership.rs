//! One term as the leader, which is as long as a core may last.

use crate::types::{Command, Types};
use crate::{Replica, ReplicaError, raft_error};
use muster_store::Group;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics, ServerState};
use std::time::Duration;
use tokio::runtime::Handle;

/// A leader that has not heard from a majority for this long gives up. The others have long had an election.
const MAX_SILENCE: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Leadership {
    pub(crate) replica: Replica,
    pub term: u64,
    runtime: Handle,
}

impl Replica {
    /// Returns once this member leads, and its store has all that was ever committed.
    pub async fn until_leader(&self) -> Result<Leadership, ReplicaError> {
        let mut changes = self.raft.server_metrics();
        loop {
            let (state, term) = self.metrics(|metrics| (metrics.state, metrics.current_term));
            self.metrics(|metrics| metrics.running_state.clone()).map_err(raft_error)?;
            let leadership = Leadership { replica: self.clone(), term, runtime: Handle::current() };
            if state == ServerState::Leader && leadership.write(Group::default()).await.is_ok() {
                return Ok(leadership);
            }
            let _ = tokio::time::timeout(LOOK_EVERY, changes.changed()).await;
        }
    }

    pub(crate) fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }
}

impl Leadership {
    /// Once this returns, a majority has the group durably, and it can be read here. It blocks, and never
    /// returns if the majority is gone; [`Self::lost`] tells of that.
    pub fn commit(&self, group: Group) -> Result<(), ReplicaError> {
        self.runtime.block_on(self.write(group))
    }

    async fn write(&self, group: Group) -> Result<(), ReplicaError> {
        let written = loop {
            let written =
                self.replica.raft.client_write(Command { term: self.term, group: group.clone() }).await;
            let turned_away = written.as_ref().err().and_then(|error| error.forward_to_leader());
            // It still leads, has appended nothing, and only has not heard from a majority for a moment.
            if turned_away.is_none_or(|why| why.reason != openraft::errors::ForwardReason::LeaseExpired) {
                break written;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        };
        let was_applied = written.map_err(|error| match error.fatal() {
            Some(fatal) => raft_error(fatal),
            None => ReplicaError::Deposed("a write was turned away".into()),
        })?;
        was_applied
            .data
            .then_some(())
            .ok_or_else(|| ReplicaError::Deposed("another has led meanwhile".into()))
    }

    pub async fn lost(&self) -> ReplicaError {
        loop {
            let lost = self.replica.metrics(|metrics| match &metrics.running_state {
                Err(fatal) => Some(raft_error(fatal)),
                _ if (metrics.state, metrics.current_term) != (ServerState::Leader, self.term) => {
                    Some(ReplicaError::Deposed("there has been an election".into()))
                }
                // The only voter has no heartbeats to hear, and may take long to load its core.
                _ if metrics.membership_config.membership().voter_ids().count() == 1 => None,
                _ if metrics.last_quorum_acked.is_some_and(|at| at.elapsed() > MAX_SILENCE) => {
                    Some(ReplicaError::Deposed("most of the controllers do not answer".into()))
                }
                _ => None,
            });
            match lost {
                Some(cause) => return cause,
                None => tokio::time::sleep(LOOK_EVERY).await,
            }
        }
    }
}
