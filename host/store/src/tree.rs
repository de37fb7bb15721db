//! sled, with the precautions that it needs.

use crate::keys::{Key, Kind};
use crate::{StoreError, io_at};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

/// sled moves a page that outgrows its share of a segment to a file that it never syncs. A page
/// holds up to 16 values, which at this size stay clear of that.
const PIECE_BYTES: usize = 3500;
/// sled uses about four times this.
const CACHE_BYTES: u64 = 32 << 20;
/// Begins a value that is kept in pieces. MessagePack never uses this byte.
const IN_PIECES: u8 = 0xc1;

/// The last write to each key.
#[derive(Default)]
pub struct Group(BTreeMap<Key, Option<Vec<u8>>>);

impl Group {
    pub fn put<T: Serialize>(&mut self, key: Key, value: Option<&T>) -> Result<(), StoreError> {
        self.0.insert(key, value.map(rmp_serde::to_vec_named).transpose()?);
        Ok(())
    }

    pub fn remove(&mut self, key: Key) {
        self.0.insert(key, None);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

#[derive(Clone)]
pub struct Tree {
    db: sled::Db,
    log: Arc<File>,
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

fn piece_key(key: &[u8], number: u32) -> Vec<u8> {
    Key::of(Kind::Piece).u32(key.len() as u32).bytes(key).u32(number).0
}

fn piece_count(head: &[u8]) -> u32 {
    if let &[IN_PIECES, a, b, c, d] = head { u32::from_be_bytes([a, b, c, d]) } else { 0 }
}

impl Tree {
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(io_at(folder))?;
        // With no flushes but ours, sled reuses no segment before what replaced it is synced.
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        db.flush()?;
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
        Ok(Self { log: Arc::new(sync_all().map_err(io_at(folder))?), db })
    }

    pub fn is_empty(&self) -> bool {
        self.db.is_empty()
    }

    pub fn commit(&self, group: Group) -> Result<(), StoreError> {
        let mut batch = sled::Batch::default();
        for (Key(key), value) in group.0 {
            let old_pieces = self.db.get(&key)?.map_or(0, |head| piece_count(&head));
            let mut pieces = 0;
            match value {
                None => batch.remove(&*key),
                Some(value) if value.len() <= PIECE_BYTES => batch.insert(&*key, value),
                Some(value) => {
                    for piece in value.chunks(PIECE_BYTES) {
                        batch.insert(piece_key(&key, pieces), piece);
                        pieces += 1;
                    }
                    batch.insert(&*key, [&[IN_PIECES][..], &pieces.to_be_bytes()].concat());
                }
            }
            (pieces..old_pieces).for_each(|number| batch.remove(piece_key(&key, number)));
        }
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        // sled's flush calls only sync_file_range, which a power cut undoes.
        self.log.sync_data().map_err(|error| StoreError::Sled(error.into()))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, StoreError> {
        self.db.get(&key.0)?.map(|head| self.decode(&key.0, &head)).transpose()
    }

    /// From `start` until just before `end`.
    pub fn range(&self, start: Key, end: Key) -> impl Iterator<Item = Result<Record<'_>, StoreError>> {
        self.db
            .range(start.0..end.0)
            .map(|entry| Ok(entry.map(|(key, head)| Record { tree: self, key, head })?))
    }

    pub fn all<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, StoreError> {
        self.range(Key::of(kind), Key::after(kind)).map(|record| record?.decode()).collect()
    }

    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = Result<Key, StoreError>> {
        self.range(Key::of(kind), Key::after(kind)).map(|record| Ok(record?.key()))
    }

    fn decode<T: DeserializeOwned>(&self, key: &[u8], head: &[u8]) -> Result<T, StoreError> {
        let damaged = |cause: &dyn std::fmt::Display| {
            StoreError::Damaged(format!("the record {}: {cause}", key.escape_ascii()))
        };
        let mut whole = Vec::new();
        for number in 0..piece_count(head) {
            whole.extend_from_slice(
                &self.db.get(piece_key(key, number))?.ok_or_else(|| damaged(&"a piece is missing"))?,
            );
        }
        rmp_serde::from_slice(if whole.is_empty() { head } else { &whole }).map_err(|error| damaged(&error))
    }
}
