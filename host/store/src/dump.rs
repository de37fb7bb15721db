//! The cluster's state as a stream, which is a backup and also what a new controller is sent.
//!
//! It is `MUSTER-BACKUP`, a line end and the store's format in four bytes, and then blocks. A block is
//! its length and its CRC-32 from a start of 1, in four bytes each, and a MessagePack map from keys to records, in which
//! nil removes. Numbers are big-endian. A later block outranks an earlier one, and an empty block ends it.

use crate::keys::{self, Key, Kind};
use crate::{FORMAT, Group, Store, StoreError};
use std::io::{self, Read, Write};

const MAGIC: &[u8] = b"MUSTER-BACKUP\n";

impl Store {
    /// Writes the state as it stands when this returns, while others go on writing.
    ///
    /// sled cannot be read as of one moment, so this is a scan and then all that was written during it.
    pub fn dump(&self, out: &mut impl Write) -> Result<(), StoreError> {
        let meanwhile = self.0.tap();
        out.write_all(&[MAGIC, &FORMAT.to_be_bytes()].concat())?;
        self.each_shared(|group| write_block(out, &rmp_serde::to_vec(&group)?))?;
        let mut late = std::mem::take(&mut *meanwhile.lock());
        late.0.retain(|key, _| key.first().is_some_and(u8::is_ascii_uppercase));
        write_block(out, &rmp_serde::to_vec(&late)?)?;
        write_block(out, &[])?;
        Ok(out.flush()?)
    }

    /// Takes a dump in place of the cluster's state. If it fails halfway, so is the state.
    pub fn replace_with(&self, dump: impl Read) -> Result<(), StoreError> {
        self.each_shared(|mut group| {
            group.0.remove(&Key::of(Kind::Format).0[..]);
            group.0.values_mut().for_each(|value| *value = None);
            self.apply(group)
        })?;
        Self::read_dump(dump, |group| self.apply(group))?;
        self.sync()
    }

    /// Hands over each block, and fails unless the dump is whole.
    pub fn read_dump(
        mut dump: impl Read,
        mut take: impl FnMut(Group) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let bad = |cause: &str| StoreError::Backup(cause.into());
        let mut read = |length: u32| {
            let mut bytes = Vec::new();
            dump.by_ref().take(length.into()).read_to_end(&mut bytes)?;
            Ok::<_, io::Error>((bytes.len() == length as usize).then_some(bytes))
        };
        if read(MAGIC.len() as u32)?.as_deref() != Some(MAGIC) {
            return Err(bad("it does not begin as one does"));
        }
        let mut whole = |length| read(length)?.ok_or_else(|| bad("it is cut short"));
        let number = |bytes: Vec<u8>| bytes.iter().fold(0, |number, &byte| number << 8 | u32::from(byte));
        if let format @ NEWER.. = number(whole(4)?) {
            return Err(StoreError::Backup(format!(
                "it has format {format}, and this release reads only up to {FORMAT}"
            )));
        }
        loop {
            let (length, checksum) = (number(whole(4)?), number(whole(4)?));
            match whole(length)? {
                block if checksum_of(&block) != checksum => return Err(bad("a checksum is wrong")),
                block if block.is_empty() => return Ok(()),
                block => {
                    match rmp_serde::from_slice::<Group>(&block).map_err(|error| bad(&error.to_string()))? {
                        group if group.is_shared_state() => take(group)?,
                        _ => return Err(bad("it holds something that is no record of a cluster")),
                    }
                }
            }
        }
    }

    fn each_shared(&self, mut take: impl FnMut(Group) -> Result<(), StoreError>) -> Result<(), StoreError> {
        for (mut start, end) in keys::shared() {
            loop {
                let some = self.0.some_values(start, &end)?;
                let Some((last, _)) = some.0.last_key_value() else { break };
                start = Key(last.to_vec()).bytes(&[0]);
                take(some)?;
            }
        }
        Ok(())
    }
}

const NEWER: u32 = FORMAT + 1;

/// Begun from 1, so that a run of zeros is not the end.
fn checksum_of(block: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(1);
    hasher.update(block);
    hasher.finalize()
}

pub(crate) fn write_block(out: &mut impl Write, block: &[u8]) -> Result<(), StoreError> {
    let length = u32::try_from(block.len()).map_err(io::Error::other)?;
    Ok(out.write_all(&[&length.to_be_bytes(), &checksum_of(block).to_be_bytes(), block].concat())?)
}
