//! libpmix runs in a process of its own, since the step's helper is linked statically and so can
//! load no library. These are the two ends of the lines between them.

use super::library;
use crate::board::Board;
use crate::{PmiError, World, spawn};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::io::{self, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;

/// The argument on which [`World::pmix_program`] must call [`serve_pmix`].
pub const PMIX_COMMAND: &str = "pmix";

/// Each is acknowledged, so that it is known before its task can end.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Joined(u32, bool),
    Abort(i32, String),
}

struct Line(BufReader<UnixStream>);

impl Line {
    fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all(&rmp_serde::to_vec(message).map_err(io::Error::other)?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        rmp_serde::from_read(&mut self.0).map_err(io::Error::other)
    }

    fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(BufReader::new(ours)), theirs.into()))
    }
}

/// A running libpmix. Dropping it hangs up, at which its process ends.
pub struct Host {
    pub address: SocketAddr,
    line: UnixStream,
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.line.shutdown(std::net::Shutdown::Both);
    }
}

pub fn start(board: &Arc<Board>) -> Result<Host, PmiError> {
    // Two lines, since tasks come and go while a fence waits.
    let ((mut events, input), (mut fences, output)) = (Line::pair()?, Line::pair()?);
    let entries = board
        .world
        .environment
        .split(|&byte| byte == 0)
        .filter_map(|entry| Some(entry.split_at(entry.iter().position(|&byte| byte == b'=')?)));
    // Its own settings, and not those that an enclosing step gave to a client.
    let is_setting =
        |name: &[u8]| name.starts_with(b"PMIX_MCA_") || name == library::LIBRARY_VARIABLE.as_bytes();
    let settings = entries
        .filter(|(name, _)| is_setting(name))
        .map(|(name, rest)| (OsStr::from_bytes(name), OsStr::from_bytes(&rest[1..])));
    // The helper collects every child.
    drop(
        Command::new(&board.world.pmix_program)
            .envs(settings)
            .arg(PMIX_COMMAND)
            .stdin(input)
            .stdout(output)
            .spawn()?,
    );
    events.send(&board.world)?;
    let address = events.receive::<Result<SocketAddr, String>>()?.map_err(PmiError::Host)?;
    let line = events.0.get_ref().try_clone()?;
    let (for_events, for_fences) = (board.clone(), board.clone());
    let hear = move |events: &mut Line| {
        match events.receive()? {
            Event::Joined(rank, joined) => for_events.set_joined(rank, joined),
            Event::Abort(status, message) => for_events.abort(status, &message),
        }
        events.send(&())
    };
    let gather = move |fences: &mut Line| {
        let all = for_fences.exchange.allgather(fences.receive::<bytes::Bytes>()?.into())?;
        fences.send(&bytes::Bytes::from(all.concat()))
    };
    spawn(move || while hear(&mut events).is_ok() {})?;
    spawn(move || while gather(&mut fences).is_ok() {})?;
    Ok(Host { address, line })
}

/// The step's helper, as libpmix's process sees it.
pub struct Helper {
    pub world: World,
    events: Mutex<Line>,
    fences: Mutex<Line>,
}

impl Helper {
    pub fn tell(&self, event: &Event) -> io::Result<()> {
        let mut events = self.events.lock();
        events.send(event).and_then(|()| events.receive())
    }

    /// What every node gave, joined.
    pub fn gather(&self, ours: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut fences = self.fences.lock();
        fences.send(&bytes::Bytes::from(ours))?;
        fences.receive::<bytes::Bytes>().map(Vec::from)
    }
}

/// Hosts libpmix for the helper at the other end of standard input and output, until that goes.
pub fn serve_pmix() -> Result<(), PmiError> {
    let line = |fd: BorrowedFd| fd.try_clone_to_owned().map(|fd| Line(BufReader::new(fd.into())));
    let (mut events, fences) = (line(io::stdin().as_fd())?, line(io::stdout().as_fd())?);
    // What libpmix prints must not land on a line.
    nix::unistd::dup2_stdout(io::stderr()).map_err(io::Error::from)?;
    let helper = Arc::new(Helper { world: events.receive()?, events: events.into(), fences: fences.into() });
    let started = library::start(helper.clone()).map_err(|error| error.to_string());
    helper.events.lock().send(&started)?;
    // With no event asked for, only the hang-up ends the wait.
    while poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::empty())], PollTimeout::NONE).is_err() {}
    Ok(())
}
