//! An ordered stream of messages that outlives the connections that carry it.
//!
//! Each side keeps what the other has not confirmed, and on a new connection sends that again. It keeps no
//! more than a window's worth, so a slow reader holds up the writer and grows nobody's memory.

use muster_wire::{FrameReader, Framing, WireError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

const WINDOW_BYTES: usize = 4 << 20;
const CONFIRM_EVERY_BYTES: usize = 512 << 10;
const QUEUED_BULK_MESSAGES: usize = 4;

#[derive(Serialize, Deserialize)]
enum Packet<T> {
    Message(T),
    /// Asks for `Received`.
    Confirm,
    /// How many messages have arrived in all. Each side opens a connection with it.
    Received(u64),
}

/// The way in to a [`Link`].
pub struct Port<T> {
    queue: mpsc::UnboundedSender<(T, Option<OwnedSemaphorePermit>)>,
    room: Arc<Semaphore>,
}

impl<T> Clone for Port<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), room: self.room.clone() }
    }
}

impl<T> Port<T> {
    /// For a message of which there can only be so many. It is dropped if the link has been.
    pub fn post(&self, message: T) {
        let _ = self.queue.send((message, None));
    }

    /// For bulk data. It waits while the link is behind.
    pub async fn send(&self, message: T) {
        let _ = self.queue.send((message, self.room.clone().acquire_owned().await.ok()));
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.queue.same_channel(&other.queue)
    }

    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }
}

pub struct Link<T> {
    queue: mpsc::UnboundedReceiver<(T, Option<OwnedSemaphorePermit>)>,
    unconfirmed: Unconfirmed,
    received: u64,
}

#[derive(Default)]
struct Unconfirmed {
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
    /// How many messages came before these.
    first: u64,
}

impl Unconfirmed {
    fn confirm(&mut self, count: u64) {
        while self.first < count
            && let Some(frame) = self.frames.pop_front()
        {
            (self.first, self.bytes) = (self.first + 1, self.bytes - frame.len());
        }
    }
}

impl<T: Serialize> Link<T> {
    pub fn new() -> (Self, Port<T>) {
        let (sender, queue) = mpsc::unbounded_channel();
        let port = Port { queue: sender, room: Arc::new(Semaphore::new(QUEUED_BULK_MESSAGES)) };
        (Self { queue, unconfirmed: Unconfirmed::default(), received: 0 }, port)
    }

    /// Carries messages both ways until the connection ends. Cancelling it loses and repeats nothing.
    pub async fn carry<U: DeserializeOwned, V>(
        &mut self,
        mut reader: FrameReader<impl AsyncRead + Unpin>,
        writer: impl AsyncWrite + Unpin,
        deliver: &mpsc::Sender<V>,
        wrap: impl Fn(U) -> V,
    ) -> Result<(), WireError> {
        let (Self { queue, unconfirmed, received }, mut writer) = (self, BufWriter::new(writer));
        // What the other side has of ours, and what we owe it word of.
        let (theirs, mut confirmed) = watch::channel(None);
        let (ours, mut to_confirm) = watch::channel(*received);
        to_confirm.mark_changed();

        let read = async {
            while let Some(packet) = reader.read().await? {
                match packet {
                    Packet::Message(message) => {
                        let _ = deliver.send(wrap(message)).await;
                        *received += 1;
                    }
                    Packet::Confirm => drop(ours.send_replace(*received)),
                    Packet::Received(count) => drop(theirs.send_replace(Some(count))),
                }
            }
            Ok(())
        };
        let write = async {
            let (mut caught_up, mut since_asking) = (false, 0);
            loop {
                tokio::select! {
                    biased;
                    _ = to_confirm.changed() => {
                        let count = *to_confirm.borrow_and_update();
                        writer.write_all(&frame(&Packet::<T>::Received(count))?).await?;
                    }
                    _ = confirmed.changed() => {
                        unconfirmed.confirm(confirmed.borrow_and_update().unwrap_or(0));
                        if !std::mem::replace(&mut caught_up, true) {
                            for frame in &unconfirmed.frames {
                                writer.write_all(frame).await?;
                            }
                            since_asking = unconfirmed.bytes;
                        }
                    }
                    Some((message, _room)) = queue.recv(), if caught_up && unconfirmed.bytes < WINDOW_BYTES => {
                        let frame = unconfirmed.frames.push_back_mut(frame(&Packet::Message(message))?);
                        unconfirmed.bytes += frame.len();
                        since_asking += frame.len();
                        writer.write_all(frame).await?;
                    }
                }
                if since_asking >= CONFIRM_EVERY_BYTES {
                    since_asking = 0;
                    writer.write_all(&frame(&Packet::<T>::Confirm)?).await?;
                }
                if !caught_up || queue.is_empty() || unconfirmed.bytes >= WINDOW_BYTES {
                    writer.flush().await?;
                }
            }
        };
        // A side that can no longer write still reads what has arrived, which may be the goodbye.
        let write = async {
            match write.await {
                Err::<(), _>(WireError::Io(_)) => std::future::pending().await,
                outcome => outcome,
            }
        };
        tokio::select! {
            outcome = read => outcome,
            outcome = write => outcome,
        }
    }
}

fn frame(packet: &impl Serialize) -> Result<Vec<u8>, WireError> {
    let mut bytes = Vec::new();
    Framing::CLUSTER.encode(&mut bytes, packet)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytes::Bytes;
    use std::time::Duration;
    use tokio::io::{AsyncReadExt, duplex, split};

    /// Joins two links by a connection that breaks once the second has read `bytes`.
    async fn join(links: [&mut Link<Bytes>; 2], bytes: u64, deliver: &mpsc::Sender<Bytes>) {
        let ([near, far], (near_end, far_end)) = (links, duplex(1 << 16));
        let ((near_read, near_write), (far_read, far_write)) = (split(near_end), split(far_end));
        tokio::select! {
            _ = near.carry(FrameReader::new(near_read), near_write, deliver, |message| message) => {}
            _ = far.carry(FrameReader::new(far_read.take(bytes)), far_write, deliver, |message| message) => {}
        }
    }

    #[tokio::test]
    async fn connections_that_break_anywhere_lose_and_repeat_nothing() {
        let ((mut near, port), (mut far, _)) = (Link::new(), Link::new());
        let (deliver, mut delivered) = mpsc::channel(1);
        let message = |number: usize| Bytes::from(vec![number as u8; number * 97]);
        (0..400).for_each(|number| port.post(message(number)));
        let carry = async {
            for cut in (1..).map(|turn: u64| turn * 7919 % 900_000) {
                join([&mut near, &mut far], cut, &deliver).await;
            }
        };
        let check = async {
            for number in 0..400 {
                assert_eq!(delivered.recv().await.unwrap(), message(number));
            }
        };
        tokio::select! { () = carry => unreachable!(), () = check => {} }
    }

    #[tokio::test]
    async fn a_reader_that_takes_nothing_stops_the_writer() {
        let ((mut near, port), (mut far, _)) = (Link::new(), Link::new());
        let (deliver, _unread) = mpsc::channel(1);
        let mut sent = 0;
        let flood = async {
            while sent < 4 * WINDOW_BYTES {
                port.send(Bytes::from(vec![0; 1 << 16])).await;
                sent += 1 << 16;
            }
        };
        let both = async { tokio::join!(flood, join([&mut near, &mut far], u64::MAX, &deliver)) };
        assert!(tokio::time::timeout(Duration::from_millis(200), both).await.is_err());
        assert!((1..=WINDOW_BYTES).contains(&sent), "{sent}");
    }
}
