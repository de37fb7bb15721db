//! What Raft is instantiated with.

use muster_store::Group;
use serde::{Deserialize, Serialize};
use std::fmt;

openraft::declare_raft_types!(pub Types: D = Command, R = bool, Node = Member);

pub type LogId = openraft::type_config::alias::LogIdOf<Types>;
pub type Entry = openraft::type_config::alias::EntryOf<Types>;
pub type Vote = openraft::type_config::alias::VoteOf<Types>;
/// The last entry that the store has had, and the members as of then.
pub type Applied = openraft::type_config::alias::SnapshotMetaOf<Types>;
/// It has no data of its own, since the store itself is sent.
pub type Snapshot = openraft::type_config::alias::SnapshotOf<Types, ()>;

/// Its answer is whether it was applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// In which the core that made it was loaded. In any other it is void, since that core has missed writes.
    pub term: u64,
    pub group: Group,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: String,
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of writes", self.group.bytes())
    }
}
