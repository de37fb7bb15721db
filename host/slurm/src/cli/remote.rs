//! Reading options inside a daemon, for a caller who is somewhere else.
//!
//! The daemon's files, folder and stderr are not the caller's, so what would use them asks here first.

use super::Opt;
use std::cell::RefCell;
use std::path::PathBuf;

pub struct Remote {
    pub work_dir: PathBuf,
    pub declared: &'static [Opt],
    /// What would have gone to stderr.
    pub said: Vec<String>,
}

thread_local!(static REMOTE: RefCell<Option<Remote>> = const { RefCell::new(None) });

impl Remote {
    /// Gives what `read` does, and what it said.
    pub fn within<T>(self, read: impl FnOnce() -> T) -> (T, Vec<String>) {
        REMOTE.set(Some(self));
        (read(), REMOTE.take().map(|remote| remote.said).unwrap_or_default())
    }
}

/// None for a command that its user runs.
pub fn with<T>(act: impl FnOnce(&mut Remote) -> T) -> Option<T> {
    REMOTE.with_borrow_mut(|remote| remote.as_mut().map(act))
}
