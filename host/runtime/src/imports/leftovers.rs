//! The processes that a user's last job left on a node.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Stands for a user's having no job on the node, until one arrives.
#[derive(Clone, Debug, Default)]
pub struct LastOfUser(Arc<AtomicBool>);

impl LastOfUser {
    /// Call it before any process of the new job is started.
    pub fn supersede(self) {
        self.0.store(true, SeqCst);
    }

    pub(super) fn signal(&self, uid: u32, signal: u8) -> std::io::Result<u32> {
        let signal = (signal != 0).then(|| Signal::try_from(i32::from(signal))).transpose()?;
        let found: Vec<_> =
            fs::read_dir("/proc")?.flatten().filter_map(|entry| living_process_of(uid, &entry)).collect();
        // Asked only now, so that all that were found are older than any new job. Its own epilog will see to them.
        if self.0.load(SeqCst) || uid == 0 || uid == nix::unistd::geteuid().as_raw() {
            return Ok(0);
        }
        Ok(found.into_iter().filter(|&pid| kill(pid, signal).is_ok()).count() as u32)
    }
}

/// By the real uid, since a process can change who owns its folder.
fn living_process_of(uid: u32, entry: &fs::DirEntry) -> Option<Pid> {
    let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    let status = String::from_utf8_lossy(&fs::read(entry.path().join("status")).ok()?).into_owned();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next();
    (field("Uid:")?.parse() == Ok(uid) && (field("State:")? != "Z" || field("Threads:")? != "1"))
        .then_some(pid)
}
