//! What one of several controllers keeps for itself: its log, and marks such as its vote.

use crate::keys::{self, Key, Kind};
use crate::{Group, Store, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn mark(name: &str) -> Key {
    Key::of(Kind::Mark).bytes(name.as_bytes())
}

impl Group {
    /// Of all of a group's writes, the marks are made last.
    pub fn set_mark(&mut self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        self.put(mark(name), Some(value))
    }

    pub fn set_log_entry<T: Serialize>(&mut self, index: u64, entry: Option<&T>) -> Result<(), StoreError> {
        self.put(Key::of(Kind::LogEntry).u64(index), entry)
    }
}

impl Store {
    pub fn mark<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.0.get(&mark(name))
    }

    /// In order.
    pub fn log<T: DeserializeOwned>(&self) -> Result<Vec<T>, StoreError> {
        self.0.all(Kind::LogEntry)
    }

    /// For a group that the log has. It is durable only after [`Self::sync`].
    pub fn apply(&self, group: Group) -> Result<(), StoreError> {
        self.0.write_unsynced(group)
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.0.sync()
    }

    /// Whether it holds any of a cluster's state.
    pub fn is_in_use(&self) -> bool {
        // One key names the format.
        keys::shared().into_iter().flat_map(|(start, end)| self.0.range(start, end)).nth(1).is_some()
    }
}
