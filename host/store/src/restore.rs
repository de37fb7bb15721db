//! Puts a backup in the place of a store that no controller has open.

use crate::keys::{Key, Kind};
use crate::{Store, StoreError, io_at};
use muster_model::record::{Counters, Write};
use muster_model::{Hold, Job, Reason, Timestamp};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Jobs that came after the backup had ids, which users and their files still know.
const SKIPPED_IDS: u32 = 1_000_000;
const NOTE: &str = "it was restored from a backup, and may have run since that was made";

pub struct Restored {
    pub held: usize,
    pub next_job: u32,
    pub config: Option<String>,
    /// Where the store that was there has gone.
    pub set_aside: Option<PathBuf>,
}

/// Nothing is touched until the whole backup has been read. Every unfinished job is held, so that none
/// runs twice. One that is still running goes on, and ends as usual.
pub fn restore(backup: impl Read, folder: &Path, now: Timestamp) -> Result<Restored, StoreError> {
    let parent = folder.parent().unwrap_or(folder);
    let scratch = tempfile::Builder::new().prefix("restoring-").tempdir_in(parent).map_err(io_at(parent))?;
    let fresh = scratch.path().join("store");
    let store = Store::open(&fresh)?;
    store.replace_with(backup)?;

    let jobs: Vec<Job> = store.0.all(Kind::Job)?;
    let held = jobs.len();
    let hold = |mut job: Job| {
        job.hold = Some(Hold::Admin);
        if job.allocation.is_none() {
            (job.reason, job.note) = (Reason::HeldByAdmin, Some(NOTE.into()));
        }
        // A node that no longer knows the run must not be taken never to have had it.
        job.allocation
            .iter_mut()
            .flat_map(|allocation| &mut allocation.nodes)
            .for_each(|share| share.keeper = 0);
        Write::Job(job.id, Some(Arc::new(job)))
    };
    let mut jobs = jobs.into_iter().map(hold).peekable();
    while jobs.peek().is_some() {
        store.commit(jobs.by_ref().take(256).collect())?;
    }
    let mut counters: Counters = store.0.get(&Key::of(Kind::Counters))?.unwrap_or_default();
    // The store that the last restore made may be unreadable by now, and it gave out ids too.
    let note = folder.with_extension("restored");
    let last_restore = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok());
    counters.job.0 = counters.job.0.max(last_restore.unwrap_or(0)).saturating_add(SKIPPED_IDS);
    counters.era = now.0.max(counters.era + 1);
    store.commit(vec![Write::Counters(counters)])?;
    store.sync()?;
    let config = store.config()?;
    drop(store);

    let set_aside = folder.exists().then(|| folder.with_extension(format!("before-{}", now.0)));
    let swap = || {
        fs::write(&note, counters.job.0.to_string())?;
        set_aside.iter().try_for_each(|aside| fs::rename(folder, aside))?;
        fs::rename(&fresh, folder)?;
        File::open(parent)?.sync_all()
    };
    swap().map_err(io_at(folder))?;
    Ok(Restored { held, next_job: counters.job.0.saturating_add(1), config, set_aside })
}
