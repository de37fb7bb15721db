//! Messages on a byte stream.
//!
//! A frame is the protocol version in one byte, the length in four (big-endian), and that many bytes of
//! MessagePack. Fields go by name, so a message can gain one.

use crate::weight::Weight;
use crate::{PROTOCOL_VERSION, WireError};
use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest message. A plugin has to fit in one, and those written in Python take 18 MB.
pub const MAX_FRAME_BYTES: usize = 64 << 20;

/// The most memory that a user's message may take once decoded.
pub const MAX_WEIGHT: usize = 4 * MAX_FRAME_BYTES;

const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 8 << 10;
/// For a stream that is one of thousands, and mostly idle.
const SPARING_BYTES: usize = 512;
/// A buffer that grew past this for one large message is given back afterwards.
const IDLE_BUFFER_BYTES: usize = 1 << 20;

/// The frames of one version of a protocol.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    pub version: u8,
}

impl Framing {
    /// What clients, nodes and controllers speak.
    pub const CLUSTER: Self = Self { version: PROTOCOL_VERSION };

    /// Appends one frame. On an error `out` is left as it was.
    pub fn encode<T: Serialize + ?Sized>(self, out: &mut Vec<u8>, message: &T) -> Result<(), WireError> {
        let start = out.len();
        out.extend_from_slice(&[self.version, 0, 0, 0, 0]);
        let written = rmp_serde::encode::write_named(out, message).map_err(WireError::from);
        let length = out.len() - start - HEADER_BYTES;
        let written = written.and(check_length(length));
        match written {
            Ok(()) => out[start + 1..start + HEADER_BYTES].copy_from_slice(&(length as u32).to_be_bytes()),
            Err(_) => out.truncate(start),
        }
        written
    }

    /// The first message in `bytes` and the size of its frame, or None if not all of it is there.
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<Option<(T, usize)>, WireError> {
        let Some(length) = self.length(bytes)? else { return Ok(None) };
        let Some(body) = bytes[HEADER_BYTES..].get(..length) else { return Ok(None) };
        Ok(Some((rmp_serde::from_slice(body)?, HEADER_BYTES + length)))
    }

    fn length(self, bytes: &[u8]) -> Result<Option<usize>, WireError> {
        let Some(&[version, ref length @ ..]) = bytes.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        if version != self.version {
            return Err(WireError::Version { theirs: version, ours: self.version });
        }
        let length = u32::from_be_bytes(*length) as usize;
        check_length(length).map(|()| Some(length))
    }

    pub fn reader<R>(self, reader: R) -> FrameReader<R> {
        FrameReader { framing: self, reader, buffer: BytesMut::new(), first_read: READ_BYTES }
    }

    pub fn writer<W>(self, writer: W) -> FrameWriter<W> {
        FrameWriter { framing: self, writer, buffer: Vec::new(), written: 0, kept: IDLE_BUFFER_BYTES }
    }
}

fn check_length(length: usize) -> Result<(), WireError> {
    if length > MAX_FRAME_BYTES { Err(WireError::TooLarge(length)) } else { Ok(()) }
}

/// Reads frames. Its buffer grows with the bytes that arrive, whatever length a header claims.
pub struct FrameReader<R> {
    framing: Framing,
    reader: R,
    buffer: BytesMut,
    first_read: usize,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(reader: R) -> Self {
        Framing::CLUSTER.reader(reader)
    }

    /// It keeps next to no memory between messages.
    pub fn sparing(self) -> Self {
        Self { buffer: BytesMut::from(&self.buffer[..]), first_read: SPARING_BYTES, ..self }
    }

    /// The next message, or None if the stream ended between two. Cancelling it loses nothing.
    pub async fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>, WireError> {
        self.read_until(Self::buffered).await
    }

    /// The length of the next message, which is left to be read.
    pub async fn next_length(&mut self) -> Result<Option<usize>, WireError> {
        self.read_until(|reader| reader.framing.length(&reader.buffer)).await
    }

    /// Fails if the next message would take too much memory. It is left to be read.
    pub async fn check_weight(&mut self) -> Result<(), WireError> {
        match self.next_length().await? {
            Some(length) if Weight::at_most(length) > MAX_WEIGHT => self.next_weight().await.map(drop),
            _ => Ok(()),
        }
    }

    /// About how much memory the next message will take. It is left to be read.
    pub async fn next_weight(&mut self) -> Result<Option<usize>, WireError> {
        match self.read_until(|reader| reader.framing.decode(&reader.buffer)).await? {
            Some((Weight(weight), _)) if weight > MAX_WEIGHT => Err(WireError::TooHeavy),
            weighed => Ok(weighed.map(|(Weight(weight), _)| weight)),
        }
    }

    async fn read_until<T>(
        &mut self,
        find: impl Fn(&mut Self) -> Result<Option<T>, WireError>,
    ) -> Result<Option<T>, WireError> {
        loop {
            if let Some(message) = find(self)? {
                return Ok(Some(message));
            }
            self.buffer.reserve(if self.buffer.is_empty() { self.first_read } else { READ_BYTES });
            if self.reader.read_buf(&mut self.buffer).await? == 0 {
                return if self.buffer.is_empty() { Ok(None) } else { Err(WireError::Truncated) };
            }
        }
    }

    /// The next message, if it has already been read from the stream.
    pub fn buffered<T: DeserializeOwned>(&mut self) -> Result<Option<T>, WireError> {
        let Some((message, size)) = self.framing.decode(&self.buffer)? else { return Ok(None) };
        self.buffer.advance(size);
        if size > IDLE_BUFFER_BYTES
            || self.buffer.is_empty() && size > self.first_read && self.first_read == SPARING_BYTES
        {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(message))
    }

    pub fn get_mut(&mut self) -> &mut R {
        &mut self.reader
    }
}

/// Writes frames, any number of them in one system call.
pub struct FrameWriter<W> {
    framing: Framing,
    writer: W,
    buffer: Vec<u8>,
    written: usize,
    kept: usize,
}

impl<W: AsyncWrite + Unpin> FrameWriter<W> {
    pub fn new(writer: W) -> Self {
        Framing::CLUSTER.writer(writer)
    }

    /// It keeps next to no memory between flushes.
    pub fn sparing(self) -> Self {
        Self { kept: 0, ..self }
    }

    /// Queues a message for the next flush.
    pub fn push<T: Serialize + ?Sized>(&mut self, message: &T) -> Result<(), WireError> {
        self.framing.encode(&mut self.buffer, message)
    }

    /// Bytes that were pushed and are not yet written.
    pub fn pending(&self) -> usize {
        self.buffer.len() - self.written
    }

    /// If it is cancelled, the next flush goes on where it stopped.
    pub async fn flush(&mut self) -> Result<(), WireError> {
        while self.pending() > 0 {
            match self.writer.write(&self.buffer[self.written..]).await? {
                0 => return Err(WireError::Io(std::io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        self.written = 0;
        self.buffer.clear();
        self.buffer.shrink_to(self.kept);
        Ok(self.writer.flush().await?)
    }

    pub async fn send<T: Serialize + ?Sized>(&mut self, message: &T) -> Result<(), WireError> {
        self.push(message)?;
        self.flush().await
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.writer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn framed(message: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        Framing::CLUSTER.encode(&mut bytes, message).unwrap();
        bytes
    }

    #[tokio::test]
    async fn messages_arrive_in_order_through_a_narrow_pipe() {
        let (near, far) = tokio::io::duplex(3);
        let long = "x".repeat(20_000);
        let write = async {
            let mut writer = FrameWriter::new(near);
            writer.push("first").unwrap();
            writer.send(&long).await.unwrap();
        };
        let read = async {
            let (mut reader, mut seen) = (FrameReader::new(far), Vec::<String>::new());
            while let Some(message) = reader.read().await.unwrap() {
                seen.push(message);
            }
            seen
        };
        assert_eq!(tokio::join!(write, read).1, ["first", &long]);
    }

    #[tokio::test]
    async fn a_cancelled_read_loses_nothing() {
        let (mut near, far) = tokio::io::duplex(64);
        let (mut reader, bytes) = (FrameReader::new(far), framed("whole"));
        near.write_all(&bytes[..7]).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(5), reader.read::<String>()).await.is_err());
        near.write_all(&bytes[7..]).await.unwrap();
        assert_eq!(reader.read::<String>().await.unwrap().unwrap(), "whole");
    }

    #[tokio::test]
    async fn a_claimed_length_allocates_nothing() {
        let mut reader = FrameReader::new(&[PROTOCOL_VERSION, 3, 0, 0, 0, 1][..]);
        assert!(matches!(reader.read::<String>().await, Err(WireError::Truncated)));
        assert!(reader.buffer.capacity() <= 4 * READ_BYTES);
    }

    #[test]
    fn another_version_or_too_great_a_length_is_refused_by_name() {
        assert!(matches!(
            Framing::CLUSTER.decode::<String>(&[9, 0, 0, 0, 0]),
            Err(WireError::Version { theirs: 9, .. })
        ));
        assert!(matches!(
            Framing::CLUSTER.decode::<String>(&[PROTOCOL_VERSION, 255, 0, 0, 0]),
            Err(WireError::TooLarge(_))
        ));
    }

    #[test]
    fn a_message_that_is_too_large_leaves_those_before_it_intact() {
        let mut bytes = framed("kept");
        assert!(matches!(
            Framing::CLUSTER.encode(&mut bytes, &"x".repeat(MAX_FRAME_BYTES)),
            Err(WireError::TooLarge(_))
        ));
        assert_eq!(bytes, framed("kept"));
    }
}
