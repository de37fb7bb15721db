//! The client's side of the local socket. It blocks, since starting a runtime would cost more than a call.

use crate::{FrameReader, FrameWriter, Framing, Reply, Request, WireError, local};
use muster_model::RefusalCode;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Names the socket that commands use.
pub const SOCKET_VARIABLE: &str = "MUSTER_SOCKET";

const DEFAULT_SOCKET: &str = "/var/lib/muster/muster.sock";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const FIRST_READ_BYTES: usize = 4 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("MUSTER_TIMEOUT must be a number of seconds, and is {0:?}")]
    Timeout(String),
    #[error("cannot reach musterd at {}: {cause}. Is it running, and does MUSTER_SOCKET name it?", path.display())]
    Unreachable { path: PathBuf, cause: io::Error },
    /// The local daemon is there, and the controller is not.
    #[error("{0}")]
    Unavailable(String),
    #[error("musterd went away before it had answered ({0}); the request may have taken effect")]
    Interrupted(io::Error),
    #[error(transparent)]
    Protocol(#[from] WireError),
}

pub struct Client {
    path: PathBuf,
    /// Tried in turn if nothing listens at `path`.
    others: Vec<PathBuf>,
    patience: Duration,
    stream: Option<UnixStream>,
    /// Replies to the last request are still to be read.
    replies_due: bool,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl Client {
    /// Uses `$MUSTER_SOCKET`, which may name several sockets as `PATH` does, and `$MUSTER_TIMEOUT`. It connects at the first call.
    pub fn from_env() -> Result<Self, ClientError> {
        let path = std::env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty());
        let mut paths = path.iter().flat_map(std::env::split_paths);
        let first = Self::at(paths.next().unwrap_or_else(|| DEFAULT_SOCKET.into()));
        let client = Self { others: paths.collect(), ..first };
        let Ok(text) = std::env::var("MUSTER_TIMEOUT") else { return Ok(client) };
        let patience = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(client.with_patience(patience.ok_or(ClientError::Timeout(text))?))
    }

    pub fn at(path: impl Into<PathBuf>) -> Self {
        let (path, patience) = (path.into(), DEFAULT_PATIENCE);
        Self {
            path,
            others: Vec::new(),
            patience,
            stream: None,
            replies_due: false,
            buffer: Vec::new(),
            unread: 0..0,
        }
    }

    /// For another cluster, with the same patience.
    pub fn moved_to(self, path: impl Into<PathBuf>) -> Self {
        Self::at(path).with_patience(self.patience)
    }

    /// Another client, which takes over the open connection.
    pub fn split_off(&mut self) -> Self {
        Self {
            stream: self.stream.take(),
            replies_due: self.replies_due,
            others: self.others.clone(),
            ..Self::at(&self.path)
        }
    }

    /// How long a call keeps trying while the daemon or the controller is away.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sends a request and gives its first reply. A refusal is a reply, and not an error.
    pub fn call(&mut self, request: &Request) -> Result<Reply, ClientError> {
        let mut bytes = Vec::with_capacity(1024);
        Framing::CLUSTER.encode(&mut bytes, request)?;
        let endless = request.outlasts_outages();
        let (mut first_failure, mut pause) = (None, FIRST_PAUSE);
        loop {
            let error = match self.send(&bytes).and_then(|()| self.next()) {
                Ok(Reply::Refused(refusal)) if refusal.code == RefusalCode::Unavailable => {
                    ClientError::Unavailable(refusal.detail)
                }
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let may_pass = match &error {
                ClientError::Unreachable { cause, .. } => self.may_come_back(cause),
                ClientError::Unavailable(_) => true,
                ClientError::Interrupted(_) => request.is_safe_to_repeat(),
                ClientError::Timeout(_) | ClientError::Protocol(_) => false,
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            if !may_pass || (waited >= self.patience && !endless) {
                return Err(error);
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// The next reply, after one that [`Reply::has_more`].
    #[allow(clippy::should_implement_trait)]
    pub fn next(&mut self) -> Result<Reply, ClientError> {
        loop {
            if let Some((reply, size)) =
                Framing::CLUSTER.decode::<Reply>(&self.buffer[self.unread.clone()])?
            {
                self.unread.start += size;
                self.replies_due = reply.has_more();
                return Ok(reply);
            }
            self.fill().map_err(ClientError::Interrupted)?;
        }
    }

    /// For a request that [`Request::outlasts_outages`], from within a runtime: hands over each reply as it
    /// comes. If the connection breaks it asks again, so a reply may come twice.
    pub async fn follow(
        mut self,
        mut request: Request,
        mut take: impl FnMut(Reply),
    ) -> Result<(), ClientError> {
        let mut pause = FIRST_PAUSE;
        loop {
            let exchange = async {
                let kept = self.stream.take().filter(|_| !self.replies_due);
                let mut stream = crate::Stream::new(kept.map_or_else(|| self.connect(), Ok)?)?;
                FrameWriter::new(&mut stream).send(&request).await?;
                let mut replies = FrameReader::new(stream);
                loop {
                    let reply = replies.read::<Reply>().await?.ok_or(WireError::Truncated)?;
                    match &reply {
                        Reply::Refused(refusal) if refusal.code == RefusalCode::Unavailable => {
                            return Ok(false);
                        }
                        Reply::StepStarted(world) => {
                            request = Request::FollowStep(world.iter().map(|step| step.id).collect())
                        }
                        _ => {}
                    }
                    let has_more = reply.has_more();
                    take(reply);
                    if !has_more {
                        return Ok(true);
                    }
                }
            };
            match exchange.await {
                Ok(true) => return Ok(()),
                Err(WireError::Io(cause)) if !self.may_come_back(&cause) => {
                    return Err(ClientError::Unreachable { path: self.path.clone(), cause });
                }
                Ok(false) | Err(WireError::Io(_) | WireError::Truncated) => tokio::time::sleep(pause).await,
                Err(error) => return Err(error.into()),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A daemon acts on whole frames only, so a request that fails here has had no effect.
    fn send(&mut self, bytes: &[u8]) -> Result<(), ClientError> {
        let unreachable = |cause| ClientError::Unreachable { path: self.path.clone(), cause };
        let kept = self.stream.take().filter(|_| !self.replies_due);
        let mut stream = kept.map_or_else(|| self.connect(), Ok).map_err(unreachable)?;
        stream.write_all(bytes).map_err(unreachable)?;
        (self.stream, self.replies_due, self.unread) = (Some(stream), true, 0..0);
        Ok(())
    }

    fn connect(&self) -> io::Result<UnixStream> {
        local::connect(&self.path)
            .or_else(|error| self.others.iter().find_map(|other| local::connect(other).ok()).ok_or(error))
    }

    fn fill(&mut self) -> io::Result<()> {
        let stream = self.stream.as_mut().filter(|_| self.replies_due).ok_or(ErrorKind::NotConnected)?;
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end == self.buffer.len() {
            self.buffer.resize(FIRST_READ_BYTES.max(self.buffer.len() * 4), 0);
        }
        match stream.read(&mut self.buffer[self.unread.end..]) {
            Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection closed")),
            Ok(count) => self.unread.end += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Waiting is of no use where access is denied, or no daemon has ever made the folder.
    fn may_come_back(&self, cause: &io::Error) -> bool {
        match cause.kind() {
            ErrorKind::NotFound => self.path.parent().is_some_and(|folder| folder.is_dir()),
            kind => matches!(
                kind,
                ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
            ),
        }
    }
}
