//! A short log in front of sled, which makes a group durable with one write and one sync.
//!
//! sled's own flush hops through its threads and grows its file, which costs a commit of the file
//! system's journal too. This file never grows: it is written over from the start, each time sled
//! has synced all that it holds.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// A burst of submissions fits, and all of it is replayed in a twentieth of a second.
pub const CAPACITY: usize = 2 << 20;

/// A group's number and bytes.
pub type Entry = (u64, Vec<u8>);

/// Each entry is a checksum of the rest, its group's number, its length and its bytes.
pub struct Journal {
    file: File,
    end: usize,
}

impl Journal {
    /// Also gives the whole entries from the start, for as long as their numbers count up. The
    /// caller syncs the file and its folder, and has sled sync before it appends.
    pub fn open(path: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // Real zeros, since a write into a hole has to allocate.
        file.write_all_at(&vec![0; CAPACITY.saturating_sub(bytes.len())], bytes.len() as u64)?;
        let (mut entries, mut rest) = (Vec::<Entry>::new(), &bytes[..]);
        while let Some((number, group, after)) =
            read_entry(rest).filter(|(number, ..)| entries.last().is_none_or(|(last, _)| *number == last + 1))
        {
            entries.push((number, group.to_vec()));
            rest = after;
        }
        Ok((Self { file, end: 0 }, entries))
    }

    /// False, with nothing written, if there is no room.
    pub fn append(&mut self, number: u64, group: &[u8]) -> io::Result<bool> {
        let mut entry =
            [&[0; 4][..], &number.to_be_bytes(), &(group.len() as u32).to_be_bytes(), group].concat();
        if self.end + entry.len() > CAPACITY {
            return Ok(false);
        }
        let checksum = crc32fast::hash(&entry[4..]);
        entry[..4].copy_from_slice(&checksum.to_be_bytes());
        self.file.write_all_at(&entry, self.end as u64)?;
        self.file.sync_data()?;
        self.end += entry.len();
        Ok(true)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.end > CAPACITY / 4 * 3
    }

    /// Once sled has synced every group.
    pub fn rewind(&mut self) {
        self.end = 0;
    }
}

fn read_entry(bytes: &[u8]) -> Option<(u64, &[u8], &[u8])> {
    let (checksum, checked) = bytes.split_first_chunk()?;
    let (number, rest) = checked.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (group, after) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    let is_whole = crc32fast::hash(&checked[..checked.len() - after.len()]) == u32::from_be_bytes(*checksum);
    is_whole.then_some((u64::from_be_bytes(*number), group, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_stops_at_a_torn_entry_and_at_one_left_from_an_earlier_lap() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let numbers =
            || Journal::open(&path).unwrap().1.into_iter().map(|(number, _)| number).collect::<Vec<_>>();
        let (mut journal, _) = Journal::open(&path).unwrap();
        assert!((1..=4).all(|number| journal.append(number, b"group").unwrap()));
        assert!(!journal.append(5, &[0; CAPACITY]).unwrap());
        journal.rewind();
        assert!((6..=7).all(|number| journal.append(number, b"group").unwrap()));
        assert_eq!(numbers(), [6, 7]);
        journal.file.write_all_at(b"?", journal.end as u64 - 1).unwrap();
        assert_eq!(numbers(), [6]);
    }
}
