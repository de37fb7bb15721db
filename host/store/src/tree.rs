//! sled, with the precautions that it needs.

use crate::journal::{CAPACITY, Entry, Journal};
use crate::keys::{self, Key, Kind};
use crate::{StoreError, io_at};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::ops::Bound;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, Weak};

/// sled moves a page that outgrows its share of a segment to a file that it never syncs. A page
/// holds up to 16 values, which at this size stay clear of that.
const PIECE_BYTES: usize = 3500;
/// sled uses about four times this.
const CACHE_BYTES: u64 = 16 << 20;
/// sled is given the writes once there are this many, which takes it a few milliseconds.
const MAX_BEHIND: usize = 1500;
/// Begins a value that is kept in pieces. MessagePack never uses this byte.
const IN_PIECES: u8 = 0xc1;

/// The last write to each key.
#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
pub struct Group(pub(crate) BTreeMap<Bytes, Option<Bytes>>);

impl Group {
    /// Its writes come after these.
    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Bytes::len)).sum()
    }

    pub(crate) fn put<T: Serialize>(&mut self, key: Key, value: Option<&T>) -> Result<(), StoreError> {
        self.0.insert(key.0.into(), value.map(rmp_serde::to_vec_named).transpose()?.map(Bytes::from));
        Ok(())
    }

    pub(crate) fn removing(keys: impl IntoIterator<Item = Key>) -> Self {
        Self(keys.into_iter().map(|key| (key.0.into(), None)).collect())
    }

    /// Whether it leaves alone what a store keeps for itself, such as the pieces of long values.
    pub(crate) fn is_shared_state(&self) -> bool {
        let spans = keys::shared();
        self.0.iter().all(|(key, value)| {
            spans.iter().any(|(start, end)| (&start.0[..]..&end.0[..]).contains(&&key[..]))
                && value.as_ref().is_none_or(|value| value.first() != Some(&IN_PIECES))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

#[derive(Clone)]
pub struct Tree {
    db: sled::Db,
    writer: Arc<Mutex<Writer>>,
    /// Of the two locks, this is taken last.
    behind: Arc<Mutex<Behind>>,
}

/// The writes that sled has not had yet, and the number of their last group. Many never reach it, since a key
/// is often written again soon.
#[derive(Default)]
struct Behind(Group, u64);

struct Writer {
    journal: Journal,
    last_group: u64,
    sled_log: File,
    /// How much sled has had since its last sync that the journal has not.
    unjournalled: usize,
    /// For each dump that is under way, what was written since it began.
    taps: Vec<Weak<Mutex<Group>>>,
}

impl Writer {
    fn tell_taps(&mut self, group: &Group) {
        self.taps.retain(|tap| tap.upgrade().map(|tap| tap.lock().0.extend(group.0.clone())).is_some());
    }
}

/// A key and its value, which is decoded only if it is wanted.
pub struct Record<'a> {
    tree: &'a Tree,
    key: sled::IVec,
    head: sled::IVec,
}

impl Record<'_> {
    pub fn key(&self) -> Key {
        Key(self.key.to_vec())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        self.tree.decode(&self.key, &self.head)
    }
}

fn damaged(key: &[u8], cause: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(format!("the record {}: {cause}", key.escape_ascii()))
}

fn piece_key(key: &[u8], number: u32) -> Vec<u8> {
    Key::of(Kind::Piece).u32(key.len() as u32).bytes(key).u32(number).0
}

fn piece_count(head: &[u8]) -> u32 {
    if let &[IN_PIECES, a, b, c, d] = head { u32::from_be_bytes([a, b, c, d]) } else { 0 }
}

impl Tree {
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(io_at(folder))?;
        let lacks = |name| fs::metadata(folder.join(name)).map_or(true, |found| found.len() == 0);
        let lacks_journal = lacks("journal");
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        if lacks_journal && !db.is_empty() {
            return Err(StoreError::Damaged("its journal is missing".into()));
        }
        db.flush()?;
        let (journal, entries) = Journal::open(&folder.join("journal")).map_err(io_at(folder))?;
        let sync_all = || {
            let files =
                fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
            files
                .iter()
                .map(AsRef::as_ref)
                .chain(folder.ancestors().take(2))
                .try_for_each(|path: &Path| File::open(path)?.sync_all())?;
            File::open(folder.join("db"))
        };
        let sled_log = sync_all().map_err(io_at(folder))?;
        let writer = Writer { journal, last_group: 0, sled_log, unjournalled: 0, taps: Vec::new() };
        let tree = Self { db, writer: Arc::new(writer.into()), behind: Arc::default() };
        tree.replay(entries)?;
        Ok(tree)
    }

    fn replay(&self, entries: Vec<Entry>) -> Result<(), StoreError> {
        let writer = &mut *self.writer.lock();
        writer.last_group = self.get(&Key::of(Kind::Group))?.unwrap_or(0);
        for (number, bytes) in entries {
            if number > writer.last_group + 1 {
                return Err(StoreError::Damaged(format!(
                    "the groups of writes between {} and {number} are missing",
                    writer.last_group
                )));
            }
            if number > writer.last_group {
                let group = rmp_serde::from_slice(&bytes)
                    .map_err(|error| StoreError::Damaged(format!("its journal: {error}")))?;
                self.hold(Group(group), number);
                writer.last_group = number;
            }
        }
        self.checkpoint(writer)
    }

    pub fn is_empty(&self) -> bool {
        self.behind.lock().0.is_empty() && self.db.is_empty()
    }

    pub fn commit(&self, group: Group) -> Result<(), StoreError> {
        let writer = &mut *self.writer.lock();
        self.tidy_with(writer)?;
        writer.tell_taps(&group);
        writer.last_group += 1;
        let journal = &mut writer.journal;
        if journal.append(writer.last_group, &rmp_serde::to_vec(&group.0)?).map_err(sled::Error::from)? {
            self.hold(group, writer.last_group);
            return Ok(());
        }
        self.catch_up()?;
        let mut batch = sled::Batch::default();
        for (key, value) in self.edits(&group, writer.last_group)? {
            match value {
                Some(value) => batch.insert(&*key, &*value),
                None => batch.remove(&*key),
            }
        }
        self.db.apply_batch(batch)?;
        self.checkpoint(writer)
    }

    pub fn tidy(&self) -> Result<(), StoreError> {
        self.writer.try_lock().map_or(Ok(()), |mut writer| self.tidy_with(&mut writer))
    }

    fn tidy_with(&self, writer: &mut Writer) -> Result<(), StoreError> {
        if writer.journal.is_nearly_full() || writer.unjournalled > CAPACITY {
            return self.checkpoint(writer);
        }
        let is_far_behind = self.behind.lock().0.len() > MAX_BEHIND;
        if is_far_behind { self.catch_up() } else { Ok(()) }
    }

    /// For a group that can be had again, so that after a crash any first part of it may be all there is.
    pub fn write_unsynced(&self, group: Group) -> Result<(), StoreError> {
        let writer = &mut *self.writer.lock();
        writer.tell_taps(&group);
        writer.unjournalled += group.bytes();
        self.hold(group, writer.last_group);
        self.tidy_with(writer)
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.checkpoint(&mut self.writer.lock())
    }

    /// It gathers every write from now on, for as long as it lasts.
    pub fn tap(&self) -> Arc<Mutex<Group>> {
        let tap = Arc::default();
        self.writer.lock().taps.push(Arc::downgrade(&tap));
        tap
    }

    /// Whole values from `start` on, until they are a few. Writers wait meanwhile.
    pub fn some_values(&self, start: Key, end: &Key) -> Result<Group, StoreError> {
        const MAX_VALUES: usize = 256;
        const MAX_BYTES: usize = 128 << 10;
        let (_writer, mut found, mut bytes) = (self.writer.lock(), Group::default(), 0);
        for record in self.range(start, end.clone()).take(MAX_VALUES) {
            let Record { key, head, .. } = record?;
            let value = self.whole(&key, &head)?.into_owned();
            bytes += value.len();
            found.0.insert(Bytes::copy_from_slice(&key), Some(value.into()));
            if bytes > MAX_BYTES {
                break;
            }
        }
        Ok(found)
    }

    fn hold(&self, group: Group, number: u64) {
        let Behind(held, last) = &mut *self.behind.lock();
        held.0.extend(group.0);
        *last = number;
    }

    /// The journal has these writes, so they need no batch, which would have sled write at once:
    /// sled recovers a prefix of its edits, and a replay makes them all again.
    fn catch_up(&self) -> Result<(), StoreError> {
        let Behind(held, last) = &mut *self.behind.lock();
        if held.is_empty() && *last == 0 {
            return Ok(());
        }
        for (key, value) in self.edits(held, *last)? {
            match value {
                Some(value) => self.db.insert(key, &*value)?,
                None => self.db.remove(key)?,
            };
        }
        // Only now, so that after an error no reader is shown older values.
        (*held, *last) = Default::default();
        Ok(())
    }

    fn checkpoint(&self, writer: &mut Writer) -> Result<(), StoreError> {
        self.catch_up()?;
        self.db.flush()?;
        // This does not rest on `syncing`, and costs next to nothing after it.
        writer.sled_log.sync_data().map_err(sled::Error::from)?;
        writer.journal.rewind();
        writer.unjournalled = 0;
        Ok(())
    }

    /// A value's pieces come before its head, and the group's number comes last.
    fn edits(&self, group: &Group, number: u64) -> Result<Vec<(Bytes, Option<Bytes>)>, StoreError> {
        let mut edits = Vec::with_capacity(group.len() + 1);
        for (key, mut value) in group.0.iter().map(|(key, value)| (key.clone(), value.clone())) {
            let mut pieces = 0;
            if let Some(whole) = value.take_if(|value| value.len() > PIECE_BYTES) {
                for piece in whole.chunks(PIECE_BYTES) {
                    edits.push((piece_key(&key, pieces).into(), Some(whole.slice_ref(piece))));
                    pieces += 1;
                }
                value = Some([&[IN_PIECES][..], &pieces.to_be_bytes()].concat().into());
            }
            let old_head =
                if keys::may_replace_pieces(&key, value.is_some()) { self.db.get(&key)? } else { None };
            let old_pieces = old_head.map_or(0, |head| piece_count(&head));
            edits.extend((pieces..old_pieces).map(|number| (piece_key(&key, number).into(), None)));
            edits.push((key, value));
        }
        edits.push((Key::of(Kind::Group).0.into(), Some(rmp_serde::to_vec(&number)?.into())));
        Ok(edits)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, StoreError> {
        let held = self.behind.lock().0.0.get(&key.0[..]).cloned();
        match held {
            Some(value) => value
                .map(|value| rmp_serde::from_slice(&value).map_err(|error| damaged(&key.0, error)))
                .transpose(),
            None => self.db.get(&key.0)?.map(|head| self.decode(&key.0, &head)).transpose(),
        }
    }

    /// From `start` until just before `end`.
    pub fn range(&self, start: Key, end: Key) -> impl Iterator<Item = Result<Record<'_>, StoreError>> {
        let is_behind = start < end && {
            let span = (Bound::Included(&start.0[..]), Bound::Excluded(&end.0[..]));
            self.behind.lock().0.0.range::<[u8], _>(span).next().is_some()
        };
        let failure = is_behind.then(|| self.catch_up().err()).flatten();
        let records = self
            .db
            .range(start.0..end.0)
            .map(|entry| Ok(entry.map(|(key, head)| Record { tree: self, key, head })?));
        failure.map(Err).into_iter().chain(records)
    }

    pub fn all<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, StoreError> {
        self.range(Key::of(kind), Key::after(kind)).map(|record| record?.decode()).collect()
    }

    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = Result<Key, StoreError>> {
        self.range(Key::of(kind), Key::after(kind)).map(|record| Ok(record?.key()))
    }

    fn decode<T: DeserializeOwned>(&self, key: &[u8], head: &[u8]) -> Result<T, StoreError> {
        rmp_serde::from_slice(&self.whole(key, head)?).map_err(|error| damaged(key, error))
    }

    fn whole<'a>(&self, key: &[u8], head: &'a [u8]) -> Result<Cow<'a, [u8]>, StoreError> {
        let mut whole = Vec::new();
        for number in 0..piece_count(head) {
            whole.extend_from_slice(
                &self.db.get(piece_key(key, number))?.ok_or_else(|| damaged(key, "a piece is missing"))?,
            );
        }
        Ok(if whole.is_empty() { head.into() } else { whole.into() })
    }
}
