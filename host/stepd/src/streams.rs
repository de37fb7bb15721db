//! Moves bytes between the tasks' pipes and the clients.

use crate::clients::Clients;
use bytes::{Bytes, BytesMut};
use muster_step::link::Port;
use muster_step::{FromHelper, Labels, Stream};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

const FIRST_READ_BYTES: usize = 4 << 10;
/// All that a pipe holds. A longer line is passed on in pieces.
const MAX_READ_BYTES: usize = 64 << 10;
/// Once the tasks are over, a pipe that some other process holds open is read until it is quiet for this
/// long, or this many more times.
const QUIET: Duration = Duration::from_millis(50);
const LAST_READS: u32 = 64;

/// One task's output or errors.
pub struct Outflow {
    pub rank: u32,
    pub stream: Stream,
    pub whole_lines: bool,
    /// So that another task's label does not come in the middle of a line.
    pub ends_last_line: bool,
    pub clients: Arc<Clients>,
    /// It goes here, with labels, and not to the clients.
    pub file: Option<(File, Labels)>,
}

impl Outflow {
    /// `over` changes when the last task has ended.
    pub fn start(mut self, source: OwnedFd, mut over: watch::Receiver<bool>) -> io::Result<JoinHandle<()>> {
        let mut source = Receiver::from_owned_fd_unchecked(non_blocking(source)?)?;
        Ok(tokio::spawn(async move {
            let (mut buffer, mut wanted, mut reads_left) = (BytesMut::new(), FIRST_READ_BYTES, LAST_READS);
            while reads_left > 0 {
                buffer.reserve(wanted);
                let quiet = async {
                    let _ = over.wait_for(|&over| over).await;
                    tokio::time::sleep(QUIET).await;
                };
                // A terminal says that its last user has gone with an error.
                let count = tokio::select! {
                    biased;
                    read = source.read_buf(&mut buffer) => read.unwrap_or(0),
                    () = quiet => 0,
                };
                reads_left = if count == 0 { 0 } else { reads_left - u32::from(*over.borrow()) };
                wanted = (2 * count).clamp(FIRST_READ_BYTES, MAX_READ_BYTES);
                if reads_left == 0 && self.ends_last_line && !buffer.is_empty() {
                    buffer.extend_from_slice(b"\n");
                }
                let ready = match self.whole_lines && reads_left > 0 {
                    true => whole_lines(&buffer),
                    false => buffer.len(),
                };
                if ready > 0
                    && let Err(error) = self.pass(buffer.split_to(ready).freeze()).await
                {
                    let message = format!("cannot write the output file of task {}: {error}", self.rank);
                    return self.clients.post(&FromHelper::Abort { status: 1, message });
                }
            }
        }))
    }

    async fn pass(&mut self, bytes: Bytes) -> io::Result<()> {
        let Self { rank, stream, .. } = *self;
        match &mut self.file {
            Some((file, labels)) => file.write_all(&labels.apply(rank, stream, &bytes))?,
            None => self.clients.send(FromHelper::Printed { rank, stream, bytes }).await,
        }
        Ok(())
    }
}

fn whole_lines(buffer: &[u8]) -> usize {
    let whole = buffer.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    if buffer.len() - whole >= MAX_READ_BYTES { buffer.len() } else { whole }
}

/// The tasks that take the client's input. Each goes at its own pace.
#[derive(Default)]
pub struct Inflow(Vec<mpsc::UnboundedSender<Arc<Chunk>>>);

/// The client sends only so much ahead of these being dropped, which bounds the queues.
struct Chunk {
    bytes: Bytes,
    from: Port<FromHelper>,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.from.post(FromHelper::InputTaken(self.bytes.len()));
    }
}

impl Inflow {
    pub fn add(&mut self, pipe: OwnedFd) -> io::Result<()> {
        let mut pipe = Sender::from_owned_fd_unchecked(non_blocking(pipe)?)?;
        let (sender, mut chunks) = mpsc::unbounded_channel::<Arc<Chunk>>();
        self.0.push(sender);
        tokio::spawn(async move {
            while let Some(chunk) = chunks.recv().await
                && pipe.write_all(&chunk.bytes).await.is_ok()
            {}
        });
        Ok(())
    }

    pub fn feed(&mut self, bytes: Bytes, from: Port<FromHelper>) {
        let chunk = Arc::new(Chunk { bytes, from });
        self.0.retain(|task| task.send(chunk.clone()).is_ok());
    }

    pub fn end(&mut self) {
        self.0.clear();
    }
}

fn non_blocking(file: OwnedFd) -> io::Result<OwnedFd> {
    nix::fcntl::fcntl(&file, nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
    Ok(file)
}
