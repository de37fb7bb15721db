//! The controller's disk: keeping clear of its end, expiry, snapshots, and what to say of a damaged store.

use crate::requests::Service;
use crate::{STORE, now};
use muster_model::config::Config;
use muster_model::{Refusal, RefusalCode};
use muster_store::{Store, StoreError};
use std::fs::{self, DirBuilder, File};
use std::io::BufWriter;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A file of this size is given up when others fill the disk, so that running jobs' ends can still be recorded.
const RESERVE_MIB: u64 = 16;
const RESERVE: &str = "reserve";
const LOOK_EVERY: Duration = Duration::from_millis(20);
const LOOK_AT_SETTINGS: Duration = Duration::from_secs(5);
const LONGEST_EXPIRY_PAUSE: Duration = Duration::from_secs(3600);
const SNAPSHOTS: &str = "snapshots";
const KEPT_SNAPSHOTS: usize = 4;

/// A file system that cannot say is taken to have room.
fn free_mib(folder: &Path) -> u64 {
    nix::sys::statvfs::statvfs(folder)
        .map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()) >> 20)
}

/// Keeps the reserve while there is room for it, and gives how much is free.
pub fn make_room(folder: &Path) -> u64 {
    let (free, reserve) = (free_mib(folder), folder.join(RESERVE));
    if free < RESERVE_MIB / 2 {
        let _ = fs::remove_file(reserve);
    } else if free > 2 * RESERVE_MIB && !reserve.exists() {
        let _ = File::create(reserve)
            .map(|file| nix::fcntl::posix_fallocate(file, 0, (RESERVE_MIB << 20) as i64));
    }
    free
}

pub struct Disk {
    folder: PathBuf,
    free_mib: u64,
    looked: Instant,
}

impl Disk {
    pub fn new(folder: PathBuf) -> Self {
        Self { free_mib: make_room(&folder), looked: Instant::now(), folder }
    }

    pub fn look(&mut self) {
        if self.looked.elapsed() > LOOK_EVERY {
            (self.free_mib, self.looked) = (make_room(&self.folder), Instant::now());
        }
    }

    pub fn require(&mut self, least_mib: u64) -> Result<(), Refusal> {
        self.look();
        let full = || {
            format!(
                "the controller's disk is nearly full: it has {} MiB free, and takes no new work below {least_mib}",
                self.free_mib
            )
        };
        (self.free_mib >= least_mib).then_some(()).ok_or_else(|| RefusalCode::Limit.because(full()))
    }
}

/// In small groups, between which the core does other work.
pub async fn expire_history(service: Arc<Service>) -> Option<()> {
    let mut last: Option<Instant> = None;
    loop {
        let keep = service.users.core.ask(|driver| driver.core.config().settings.history()).await.ok()?;
        if let Some(keep) =
            keep.filter(|&keep| last.is_none_or(|last| last.elapsed() >= LONGEST_EXPIRY_PAUSE.min(keep / 10)))
        {
            last = Some(Instant::now());
            let (store, core) = (service.store.clone(), service.users.core.clone());
            let commit = move |group| {
                core.ask_blocking(|driver| driver.expired = group)
                    .map_err(std::io::Error::other)
                    .map_err(StoreError::from)
            };
            let expire = move || store.expire(now().minus_seconds(keep.as_secs()), commit);
            if let Err(error) = tokio::task::spawn_blocking(expire).await.ok()? {
                tracing::error!("cannot remove old history: {error}");
            }
        }
        tokio::time::sleep(LOOK_AT_SETTINGS).await;
    }
}

/// Oldest first, since they are named by their time.
fn snapshots(folder: &Path) -> Vec<PathBuf> {
    let all = folder.join(SNAPSHOTS).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all: Vec<_> =
        all.filter(|path| path.extension().is_some_and(|ending| ending == "backup")).collect();
    all.sort();
    all
}

pub async fn take_snapshots(service: Arc<Service>) -> Option<()> {
    let folder = &service.own.folder;
    let age = |path: &PathBuf| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    let mut last = snapshots(folder).last().and_then(age).and_then(|age| Instant::now().checked_sub(age));
    loop {
        let settings = service.users.core.ask(|driver| driver.core.config().settings.clone()).await.ok()?;
        let interval = Duration::from_secs(60 * u64::from(settings.snapshot_minutes));
        if !interval.is_zero() && last.is_none_or(|last| last.elapsed() >= interval) {
            last = Some(Instant::now());
            let (store, folder) = (service.store.clone(), folder.clone());
            if let Err(error) =
                tokio::task::spawn_blocking(move || snapshot(&store, &folder, settings.min_free_mib))
                    .await
                    .ok()?
            {
                tracing::error!("cannot take a snapshot: {error}");
            }
        }
        tokio::time::sleep(LOOK_AT_SETTINGS).await;
    }
}

fn snapshot(store: &Store, folder: &Path, least_mib: u64) -> Result<(), StoreError> {
    let size_mib = fs::metadata(folder.join(STORE).join("db"))?.len() >> 20;
    if free_mib(folder) < least_mib.saturating_add(size_mib) {
        return Err(std::io::Error::other("it would leave the disk nearly full").into());
    }
    let home = folder.join(SNAPSHOTS);
    DirBuilder::new().recursive(true).mode(0o700).create(&home)?;
    let unfinished = home.join("unfinished");
    let file = File::create(&unfinished)?;
    store.dump(&mut BufWriter::new(&file))?;
    file.sync_all()?;
    fs::rename(unfinished, home.join(format!("{:015}.backup", now().0)))?;
    File::open(&home)?.sync_all()?;
    Ok(snapshots(folder).iter().rev().skip(KEPT_SNAPSHOTS).try_for_each(fs::remove_file)?)
}

pub fn how_to_restore(config: &Config, config_path: &Path, name: &str) -> String {
    let folder = config.controller_dir(name);
    let store = folder.join(STORE).display().to_string();
    let afresh = format!("move {store} away and remove {store}.made");
    if config.controller.members.len() > 1 {
        return format!("If the other controllers are well, {afresh}: this one is then sent their state.");
    }
    let backup = snapshots(&folder).last().map_or("BACKUP".into(), |last| last.display().to_string());
    format!(
        "To go on from a backup or the last snapshot, run\n    muster restore {backup} --config {}\nTo start with nothing, {afresh}.",
        config_path.display()
    )
}

/// sled panics on some damage, and a release cannot catch that.
pub fn explain_panics(advice: String) {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.location().is_some_and(|place| place.file().contains("/sled-")) {
            eprintln!(
                "musterd: error: the store is damaged: {}\n{advice}",
                panic.payload_as_str().unwrap_or("sled cannot read it")
            );
            std::process::exit(1);
        }
        usual(panic);
    }));
}
