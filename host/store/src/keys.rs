//! The keys of the one tree. Numbers are big-endian, so that keys sort as they do.

use crate::StoreError;

/// The first byte of a key, and what follows it.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    /// The array's id.
    Array = b'A',
    /// The digest.
    Blob = b'B',
    Counters = b'C',
    /// The account, a NUL and the user.
    Tally = b'D',
    /// The budget's rule, encoded.
    Spent = b'E',
    Format = b'F',
    /// The number of the last group.
    Group = b'G',
    /// Owner, end time, job id and attempt: the order in which accounting asks.
    History = b'H',
    /// The id that users know, task, job id and attempt. It gives the owner and end time.
    HistoryById = b'I',
    /// The job id.
    Job = b'J',
    /// The uid.
    TokenKey = b'K',
    /// The host's name.
    HostKey = b'L',
    /// Owner, the doubling of a day that its life reaches, end time, job id and attempt. It gives the time of submission.
    LongLived = b'M',
    /// The name.
    Node = b'N',
    /// The key of a long value, and the number of a piece of it.
    Piece = b'O',
    Partitions = b'P',
    Roster = b'R',
    /// The spec id.
    Spec = b'S',
    /// The job id, attempt and number.
    Step = b'T',
    Accounts = b'U',
    /// The plugin's name, a NUL, and its own key.
    PluginValue = b'V',
    Reservations = b'W',
    /// The time of retirement, and the spec id.
    RetiredSpec = b'X',
    Config = b'Y',
    /// The digest, and the number of a piece.
    Component = b'Z',
    // A small letter marks what belongs to one controller, and is neither replicated nor backed up.
    /// The index.
    LogEntry = b'l',
    /// The name.
    Mark = b'm',
}

/// The spans of the keys that make up the cluster's state.
pub fn shared() -> [(Key, Key); 3] {
    [
        (Key::of(Kind::Array), Key::of(Kind::Group)),
        (Key::after(Kind::Group), Key::of(Kind::Piece)),
        (Key::after(Kind::Piece), Key::after(Kind::Component)),
    ]
}

/// False where values are always short, or a key always has the same one. That spares most writes a read.
pub fn may_replace_pieces(key: &[u8], is_put: bool) -> bool {
    let is_among = |kinds: &[Kind]| kinds.iter().any(|&kind| key.first() == Some(&(kind as u8)));
    !(is_among(&[Kind::Counters, Kind::Tally, Kind::HistoryById, Kind::LongLived, Kind::RetiredSpec])
        || is_put && is_among(&[Kind::Blob, Kind::Spec]))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Vec<u8>);

impl Key {
    pub fn of(kind: Kind) -> Self {
        Self(Vec::with_capacity(24)).bytes(&[kind as u8])
    }

    /// Above every key of the kind.
    pub fn after(kind: Kind) -> Self {
        Self(vec![kind as u8 + 1])
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u32(self, number: u32) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    pub fn u64(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// `offset` counts from after the kind.
    pub fn array_at<const N: usize>(&self, offset: usize) -> Result<[u8; N], StoreError> {
        let found = self.0.get(1 + offset..).and_then(<[u8]>::first_chunk);
        found.copied().ok_or_else(|| StoreError::Damaged(format!("the key {:?} is too short", self.0)))
    }
}
