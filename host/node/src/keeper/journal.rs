//! What the keeper knows, on disk, for the keeper that follows it.
//!
//! It is never synced. A power cut ends the jobs too, and the controller counts a run that a new keeper
//! does not know as lost, so losing the tail never starts a run twice.

use super::processes;
use super::protocol::{FRAMING, Key};
use super::spawn::Announcement;
use bytes::Bytes;
use muster_model::RunEnd;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const FILE: &str = "keeper.journal";
const LEAST_REWRITE_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// Process ids mean something only within this [`processes::era`].
    Era(String),
    Note {
        run: Key,
        note: Bytes,
    },
    Began {
        run: Key,
        leader: Leader,
    },
    /// `cleared` says that no process is left.
    Ended {
        run: Key,
        end: RunEnd,
        cleared: bool,
    },
    Forgotten(Key),
}

/// A script's own process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leader {
    pub pid: i32,
    pub uid: u32,
    /// In ticks since boot, and no earlier than the truth.
    pub began: u64,
}

/// What an earlier keeper knew of a run.
#[derive(Debug, Default, PartialEq)]
pub struct Remembered {
    pub note: Bytes,
    /// Set if processes may be left.
    pub leader: Option<Leader>,
    pub end: Option<RunEnd>,
}

/// Reads as far as the records are whole.
pub fn read(folder: &Path) -> io::Result<BTreeMap<Key, Remembered>> {
    let bytes = match fs::read(folder.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    let (mut rest, mut runs, mut same_era) = (&bytes[..], BTreeMap::<Key, Remembered>::new(), false);
    while let Ok(Some((record, size))) = FRAMING.decode(rest) {
        rest = &rest[size..];
        match record {
            Record::Era(era) => same_era = era == processes::era(),
            Record::Note { run, note } => runs.entry(run).or_default().note = note,
            Record::Began { run, leader } => runs.entry(run).or_default().leader = same_era.then_some(leader),
            Record::Ended { run, end, cleared } => {
                let run = runs.entry(run).or_default();
                run.end = Some(end);
                run.leader.take_if(|_| cleared);
            }
            Record::Forgotten(run) => drop(runs.remove(&run)),
        }
    }
    if !rest.is_empty() {
        tracing::warn!("the last {} bytes of the journal cannot be read", rest.len());
    }
    Ok(runs)
}

pub struct Journal {
    folder: PathBuf,
    file: Arc<File>,
    pending: Vec<u8>,
    /// How much more may be appended before the file is rewritten.
    room: usize,
}

impl Journal {
    /// Replaces the journal in `folder` with one that holds these records.
    pub fn create(folder: &Path, records: impl Iterator<Item = Record>) -> io::Result<Self> {
        let mut bytes = Vec::new();
        for record in [Record::Era(processes::era())].into_iter().chain(records) {
            FRAMING.encode(&mut bytes, &record).map_err(io::Error::other)?;
        }
        let fresh = folder.join(FILE).with_extension("fresh");
        let _ = fs::remove_file(&fresh);
        let mut file = File::options().append(true).create_new(true).mode(0o600).open(&fresh)?;
        file.write_all(&bytes)?;
        fs::rename(fresh, folder.join(FILE))?;
        let room = LEAST_REWRITE_BYTES.max(2 * bytes.len());
        Ok(Self { folder: folder.to_owned(), file: Arc::new(file), pending: Vec::new(), room })
    }

    pub fn push(&mut self, record: &Record) {
        if let Err(error) = FRAMING.encode(&mut self.pending, record) {
            tracing::error!("a record is missing from the journal: {error}");
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = (&*self.file).write_all(&self.pending);
        // Nothing can be read past a record that was cut short, so a failure calls for a rewrite.
        self.room = if written.is_ok() { self.room.saturating_sub(self.pending.len()) } else { 0 };
        self.pending.clear();
        written
    }

    pub fn wants_rewrite(&self) -> bool {
        self.room == 0
    }

    pub fn rewrite(&mut self, records: impl Iterator<Item = Record>) -> io::Result<()> {
        *self = Self::create(&self.folder, records)?;
        Ok(())
    }

    /// The child writes its own record, so that no script can run without one.
    pub fn announcement(&self, run: Key, uid: u32) -> Beginning {
        Beginning { file: self.file.clone(), run, uid, buffer: Vec::with_capacity(256) }
    }
}

pub struct Beginning {
    file: Arc<File>,
    run: Key,
    uid: u32,
    /// Has room for the record already.
    buffer: Vec<u8>,
}

impl Announcement for Beginning {
    fn announce(&mut self, pid: Pid, ticks_since_boot: u64) {
        let leader = Leader { pid: pid.as_raw(), uid: self.uid, began: ticks_since_boot };
        if FRAMING.encode(&mut self.buffer, &Record::Began { run: self.run, leader }).is_ok() {
            let _ = nix::unistd::write(&self.file, &self.buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::{JobId, RunId};

    fn run(job: u32) -> Key {
        RunId { job: JobId(job), attempt: 0 }.into()
    }

    #[test]
    fn a_torn_tail_costs_only_the_last_record() {
        let folder = tempfile::tempdir().unwrap();
        let notes = (1..=2).map(|job| Record::Note { run: run(job), note: "note".into() });
        let mut journal = Journal::create(folder.path(), notes).unwrap();
        journal.push(&Record::Forgotten(run(1)));
        journal.push(&Record::Ended { run: run(2), end: RunEnd::Released, cleared: true });
        journal.push(&Record::Forgotten(run(2)));
        journal.pending.pop();
        journal.flush().unwrap();
        let wanted = Remembered { note: "note".into(), leader: None, end: Some(RunEnd::Released) };
        assert_eq!(read(folder.path()).unwrap(), [(run(2), wanted)].into());
    }

    #[test]
    fn process_ids_from_before_a_reboot_are_not_used() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::create(folder.path(), [].into_iter()).unwrap();
        journal.announcement(run(1), 5).announce(Pid::from_raw(77), 9);
        journal.push(&Record::Era("another".into()));
        journal.flush().unwrap();
        journal.announcement(run(2), 5).announce(Pid::from_raw(78), 9);
        let leaders: Vec<_> = read(folder.path()).unwrap().into_values().map(|run| run.leader).collect();
        assert_eq!(leaders, [Some(Leader { pid: 77, uid: 5, began: 9 }), None]);
    }

    #[test]
    fn the_childs_record_fits_its_buffer_whatever_the_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::create(folder.path(), [].into_iter()).unwrap();
        let mut beginning = journal.announcement(
            Key { run: RunId { job: JobId(u32::MAX), attempt: u32::MAX }, step: Some(u32::MAX) },
            u32::MAX,
        );
        let capacity = beginning.buffer.capacity();
        beginning.announce(Pid::from_raw(i32::MAX), u64::MAX);
        assert!((1..=capacity).contains(&beginning.buffer.len()));
    }
}
