//! Serves PMI-1, PMI-2 and PMIx to the tasks of a step on one node.
//!
//! Every task is offered all three, so that no MPI silently runs as worlds of one. Until a task
//! uses one, that costs a socket for each task, a listener and a sleeping thread.

mod board;
mod mapping;
mod pmi1;
mod pmi2;
mod pmix;

pub use pmix::host::{PMIX_COMMAND, serve_pmix};

use board::Board;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

/// Where a task finds its PMI socket. Shells leave single digits to their scripts.
pub const TASK_FD: i32 = 13;

#[derive(Debug, thiserror::Error)]
pub enum PmiError {
    #[error("there is no MPI type {0}; the types are none, pmi2 and pmix, and none need be given")]
    UnknownOffer(String),
    #[error("rank {0} is not on this node, or was prepared before")]
    NoSuchRank(u32),
    #[error("PMIx needs libpmix on every node of the step, and {node} cannot load it: {cause}")]
    NoLibrary { node: String, cause: String },
    #[error("libpmix failed in {call}, with status {status}")]
    Pmix { call: &'static str, status: i32 },
    #[error("{0}")]
    Host(String),
    #[error("cannot serve PMI: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct World {
    /// Unique to the step.
    pub name: String,
    /// Each participant's host name and ranks, in the same order everywhere.
    pub nodes: Vec<(String, Vec<u32>)>,
    /// Which of them this is.
    pub here: usize,
    /// A folder that is made, and removed again, if a task uses PMIx. It must not exist.
    pub dir: PathBuf,
    /// A dynamically linked program that hosts libpmix. See [`PMIX_COMMAND`].
    pub pmix_program: PathBuf,
    /// The tasks' environment, as `NAME=value` entries that each end with a NUL.
    pub environment: bytes::Bytes,
}

impl World {
    fn size(&self) -> u32 {
        self.nodes.iter().map(|(_, ranks)| ranks.len() as u32).sum()
    }

    fn local_ranks(&self) -> &[u32] {
        &self.nodes[self.here].1
    }
}

/// How the participants reach each other.
pub trait Exchange: Send + Sync {
    /// Blocks until every participant has made as many calls, and gives what each gave, in order.
    fn allgather(&self, data: Vec<u8>) -> io::Result<Vec<Vec<u8>>>;
    /// Ends the whole step.
    fn abort(&self, status: i32, message: &str);
}

/// What `--mpi` asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Offer {
    #[default]
    Auto,
    None,
    Pmi,
    Pmix,
}

impl std::str::FromStr for Offer {
    type Err = PmiError;

    fn from_str(text: &str) -> Result<Self, PmiError> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "pmi" | "pmi1" | "pmi2" => Ok(Self::Pmi),
            name if name == "pmix" || name.starts_with("pmix_v") => Ok(Self::Pmix),
            _ => Err(PmiError::UnknownOffer(text.into())),
        }
    }
}

pub struct TaskSetup {
    pub environment: Vec<(String, String)>,
    /// To be the task's [`TASK_FD`].
    pub socket: Option<OwnedFd>,
}

pub struct Server {
    board: Arc<Board>,
    offers_pmi: bool,
    sockets: Mutex<HashMap<u32, UnixStream>>,
    pmix: Option<Arc<pmix::Gate>>,
}

impl Server {
    pub fn start(world: World, offer: Offer, exchange: Arc<dyn Exchange>) -> Result<Self, PmiError> {
        let board = Arc::new(Board::new(world, exchange));
        // Alone, MPICH needs no server, and with one it could run only once in a task such as a shell.
        let offers_pmi = offer == Offer::Pmi || offer == Offer::Auto && board.world.size() > 1;
        let (mut ours, mut theirs) = (Vec::new(), HashMap::new());
        for &rank in board.world.local_ranks().iter().filter(|_| offers_pmi) {
            let (our_end, their_end) = UnixStream::pair()?;
            ours.push((rank, our_end));
            theirs.insert(rank, their_end);
        }
        let listener = matches!(offer, Offer::Auto | Offer::Pmix)
            .then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
            .transpose()?;
        let pmix =
            listener.map(|listener| pmix::Gate::new(listener, board.clone()).map(Arc::new)).transpose()?;
        if offer != Offer::None {
            let (board, pmix) = (board.clone(), pmix.clone());
            spawn(move || {
                if let Err(error) = await_callers(&board, ours, pmix) {
                    board.exchange.abort(1, &PmiError::Io(error).to_string());
                }
            })?;
        }
        Ok(Self { board, offers_pmi, sockets: theirs.into(), pmix })
    }

    pub fn prepare(&self, rank: u32) -> Result<TaskSetup, PmiError> {
        let mut environment = self.pmix.as_ref().map(|gate| gate.environment(rank)).unwrap_or_default();
        if !self.offers_pmi {
            return Ok(TaskSetup { environment, socket: None });
        }
        let (socket, world) =
            (self.sockets.lock().remove(&rank).ok_or(PmiError::NoSuchRank(rank))?, &self.board.world);
        let variables = [
            ("PMI_FD", TASK_FD.to_string()),
            ("PMI_RANK", rank.to_string()),
            ("PMI_SIZE", world.size().to_string()),
            ("PMI_JOBID", world.name.clone()),
        ];
        environment.extend(variables.map(|(name, value)| (name.to_owned(), value)));
        Ok(TaskSetup { environment, socket: Some(socket.into()) })
    }

    /// Whether the task had joined and left without finalizing, so that the others would wait for ever.
    pub fn task_ended(&self, rank: u32) -> bool {
        self.board.end(rank)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.pmix.iter().for_each(|gate| gate.clean_up());
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name("pmi".into()).stack_size(256 << 10).spawn(work).map(drop)
}

/// Gives each task a thread of its own once it speaks.
fn await_callers(
    board: &Arc<Board>,
    mut silent: Vec<(u32, UnixStream)>,
    pmix: Option<Arc<pmix::Gate>>,
) -> io::Result<()> {
    while !silent.is_empty() || pmix.is_some() {
        let sources = silent
            .iter()
            .map(|(_, socket)| socket.as_fd())
            .chain(pmix.iter().map(|gate| gate.listener.as_fd()));
        let mut polled: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut polled, PollTimeout::NONE) {
            Err(nix::errno::Errno::EINTR) => continue,
            outcome => outcome?,
        };
        let ready: Vec<bool> = polled.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        let hung_up: Vec<bool> = polled
            .iter()
            .map(|fd| fd.revents().is_some_and(|events| events.contains(PollFlags::POLLHUP)))
            .collect();
        if let Some(gate) = pmix.as_ref().filter(|_| ready[silent.len()]) {
            gate.admit()?;
        }
        for at in (0..silent.len()).rev().filter(|&at| ready[at]) {
            let ((rank, socket), board) = (silent.swap_remove(at), board.clone());
            if !hung_up[at] {
                // A task that breaks off has ended, which the step hears of in its own way.
                spawn(move || drop(pmi1::serve(&board, rank, &socket)))?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
