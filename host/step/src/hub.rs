//! The client's end of a step.
//!
//! It runs on the client's own runtime. A thread costs a short step much of its time, so one is made only for
//! input or output that may block: the client was handed those files, and may not make them non-blocking.

use crate::link::{Link, Port};
use crate::{FromHelper, Hello, Labels, Route, Stream, Ticket, ToHelper};
use bytes::Bytes;
use muster_model::{Exit, Step};
use muster_wire::relay::{self, Host, Meeting};
use muster_wire::{FrameReader, Listener, Stream as Socket};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;
use tokio::io::{AsyncReadExt, Take};

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

/// Has a cluster on one machine carry its steps' streams as a real one would, for tests and timings.
const ALWAYS_RELAY_VARIABLE: &str = "MUSTER_ALWAYS_RELAY";
const INPUT_CHUNK_BYTES: usize = 64 << 10;
/// How far input may run ahead of the slowest task that takes it.
const INPUT_WINDOW_BYTES: usize = 4 << 20;
/// Anyone on the host can connect, so a caller gets little until it has shown the secret.
const HELLO_BYTES: u64 = 1024;
const HELLO_PATIENCE: Duration = Duration::from_secs(30);

/// Each comes after the output that was printed before it has been written.
#[derive(Debug)]
pub enum Event {
    /// From one helper.
    Started,
    Ended {
        rank: u32,
        exit: Exit,
        fatal: bool,
    },
    Notice(String),
    Remark(String),
    Abort {
        status: i32,
        message: String,
    },
    /// Output cannot be written, or input read. The rest of it is dropped.
    Failed(io::Error),
    /// Every helper has said all that it has to.
    Finished,
}

pub struct Streams {
    pub input: Option<File>,
    /// Which tasks take the input.
    pub input_route: Route,
    pub output: File,
    pub error: File,
    pub label: bool,
    /// Only this task's output is written, and only that one's errors.
    pub only: [Option<u32>; 2],
}

/// A place for a step's helpers to come to. They wait there until it is opened.
pub struct Venue {
    pub ticket: Ticket,
    listener: std::os::unix::net::UnixListener,
}

pub struct Hub {
    ports: Vec<Port<ToHelper>>,
}

impl Venue {
    /// `host` is this one.
    pub fn new(host: Host) -> io::Result<Self> {
        let mut random = [[0; 16]; 2];
        getrandom::getrandom(random.as_flattened_mut())
            .map_err(|error| io::Error::other(error.to_string()))?;
        let always_relay = std::env::var_os(ALWAYS_RELAY_VARIABLE).is_some();
        let [place, secret] = random.map(u128::from_ne_bytes);
        Ok(Self {
            listener: relay::listen(place)?,
            ticket: Ticket { meeting: Meeting { host, place }, secret, always_relay },
        })
    }

    /// Serves the helpers of these steps for as long as the runtime that it is called in runs.
    pub fn open(
        self,
        world: &[Step],
        streams: Streams,
        tell: impl Fn(Event) + Clone + Send + 'static,
    ) -> io::Result<Hub> {
        let shares = || world.iter().flat_map(|step| &step.nodes);
        let (links, ports): (Vec<_>, Vec<_>) = shares().map(|_| Link::new()).unzip();
        let (deliver, heard) = mpsc::channel(16);
        tokio::spawn(accept(Listener::new(self.listener)?, self.ticket.secret, links, deliver));

        let Streams { input, input_route, output, error, label, only } = streams;
        let takes_input = |ranks: &[u32]| ranks.iter().any(|&rank| input_route.reaches_client(rank));
        let ahead = shares().map(|share| takes_input(&share.ranks).then_some(0)).collect();
        let feed = Arc::new(Feed { ahead: Mutex::new(ahead), taken: Condvar::new(), ports: ports.clone() });
        if input.as_ref().is_some_and(is_empty) {
            feed.pass(0, ToHelper::InputEnd);
        } else if let Some(input) = input {
            let (feed, tell) = (feed.clone(), tell.clone());
            thread::Builder::new()
                .spawn(move || feed.run(input).unwrap_or_else(|error| tell(Event::Failed(error))))?;
        }
        let labels = label.then(|| Labels::new(world.iter().map(Step::tasks).sum()));
        let (contributions, done) = (vec![VecDeque::new(); ports.len()], vec![false; ports.len()]);
        let ear = Ear { files: [Some(output), Some(error)], only, labels, feed, contributions, done };
        tokio::spawn(ear.run(heard, tell));
        Ok(Hub { ports })
    }
}

impl Hub {
    pub fn helpers(&self) -> usize {
        self.ports.len()
    }

    pub fn tell_all(&self, message: &ToHelper) {
        self.ports.iter().for_each(|port| port.post(message.clone()));
    }
}

type Connection = (FrameReader<Take<Socket>>, Socket);

async fn accept(
    listener: Listener,
    secret: u128,
    links: Vec<Link<ToHelper>>,
    deliver: mpsc::Sender<(usize, FromHelper)>,
) {
    let serve = |(helper, link)| {
        let (door, arrivals) = mpsc::channel(1);
        tokio::spawn(keep(helper, link, arrivals, deliver.clone()));
        door
    };
    let doors: Arc<[_]> = links.into_iter().enumerate().map(serve).collect();
    loop {
        match listener.accept().await {
            Ok(stream) => drop(tokio::spawn(admit(stream, secret, doors.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn admit(stream: Socket, secret: u128, doors: Arc<[mpsc::Sender<Connection>]>) -> Option<()> {
    let (read, write) = stream.split();
    let mut reader = FrameReader::new(read.take(HELLO_BYTES));
    let hello: Hello = tokio::time::timeout(HELLO_PATIENCE, reader.read()).await.ok()?.ok()??;
    reader.get_mut().set_limit(u64::MAX);
    doors.get(hello.helper).filter(|_| hello.secret == secret)?.send((reader, write)).await.ok()
}

/// A helper's new connection takes the place of its old one, whose end may not have been seen yet.
async fn keep(
    helper: usize,
    mut link: Link<ToHelper>,
    mut arrivals: mpsc::Receiver<Connection>,
    deliver: mpsc::Sender<(usize, FromHelper)>,
) {
    let mut next = arrivals.recv().await;
    while let Some((reader, writer)) = next {
        next = tokio::select! {
            _ = link.carry(reader, writer, &deliver, |message| (helper, message)) => arrivals.recv().await,
            newer = arrivals.recv() => newer,
        };
    }
}

/// Sends the input on, no faster than the tasks take it.
struct Feed {
    /// For each helper that takes input, how much it has yet to.
    ahead: Mutex<Vec<Option<usize>>>,
    taken: Condvar,
    ports: Vec<Port<ToHelper>>,
}

impl Feed {
    fn run(&self, mut input: File) -> io::Result<()> {
        // In the background, a read of the terminal then fails, and does not stop the whole client.
        SigSet::from(Signal::SIGTTIN).thread_block()?;
        let mut chunk = vec![0; INPUT_CHUNK_BYTES];
        let outcome = loop {
            match input.read(&mut chunk) {
                Ok(0) => break Ok(()),
                Ok(count) => self.pass(count, ToHelper::Input(Bytes::copy_from_slice(&chunk[..count]))),
                Err(error) if is_passing(&error) => {
                    _ = is_ready(&input, PollFlags::POLLIN, PollTimeout::NONE)
                }
                Err(_) if input.is_terminal() => thread::sleep(Duration::from_millis(250)),
                // `nohup` leaves an input that cannot be read.
                Err(error) if error.raw_os_error() == Some(nix::libc::EBADF) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        self.pass(0, ToHelper::InputEnd);
        outcome
    }

    fn pass(&self, count: usize, message: ToHelper) {
        let is_full =
            |ahead: &mut Vec<Option<usize>>| ahead.iter().flatten().any(|&bytes| bytes >= INPUT_WINDOW_BYTES);
        let ahead = self.ahead.lock().unwrap_or_else(PoisonError::into_inner);
        let mut ahead = self.taken.wait_while(ahead, is_full).unwrap_or_else(PoisonError::into_inner);
        for (ahead, port) in ahead.iter_mut().zip(&self.ports) {
            if let Some(bytes) = ahead {
                *bytes += count;
                port.post(message.clone());
            }
        }
    }

    /// With None, the helper takes no more.
    fn credit(&self, helper: usize, count: Option<usize>) {
        let ahead = &mut self.ahead.lock().unwrap_or_else(PoisonError::into_inner)[helper];
        *ahead = ahead.zip(count).map(|(ahead, count)| ahead.saturating_sub(count));
        self.taken.notify_one();
    }
}

/// Acts on what the helpers say.
struct Ear {
    /// By [`Stream`]. None once it has failed.
    files: [Option<File>; 2],
    only: [Option<u32>; 2],
    labels: Option<Labels>,
    feed: Arc<Feed>,
    contributions: Vec<VecDeque<Bytes>>,
    done: Vec<bool>,
}

impl Ear {
    async fn run(mut self, mut heard: mpsc::Receiver<(usize, FromHelper)>, tell: impl Fn(Event)) {
        while let Some((helper, message)) = heard.recv().await {
            match message {
                FromHelper::Printed { rank, stream, bytes } => {
                    self.print(rank, stream, bytes).await.unwrap_or_else(|error| tell(Event::Failed(error)));
                }
                FromHelper::InputTaken(count) => self.feed.credit(helper, Some(count)),
                FromHelper::Started => tell(Event::Started),
                FromHelper::Ended { rank, exit, fatal } => tell(Event::Ended { rank, exit, fatal }),
                FromHelper::Notice(notice) => tell(Event::Notice(notice)),
                FromHelper::Remark(remark) => tell(Event::Remark(remark)),
                FromHelper::Abort { status, message } => tell(Event::Abort { status, message }),
                FromHelper::Contribution(bytes) => {
                    self.contributions[helper].push_back(bytes);
                    self.gather().into_iter().for_each(&tell);
                }
                FromHelper::Done => {
                    self.done[helper] = true;
                    self.feed.credit(helper, None);
                    self.feed.ports[helper].post(ToHelper::Goodbye);
                    // So that the goodbye leaves before the client does.
                    tokio::task::yield_now().await;
                    let finished = self.done.iter().all(|&done| done).then_some(Event::Finished);
                    finished.or_else(|| self.gather()).into_iter().for_each(&tell);
                }
            }
        }
    }

    async fn print(&mut self, rank: u32, stream: Stream, bytes: Bytes) -> io::Result<()> {
        let is_wanted = self.only[stream as usize].is_none_or(|only| only == rank);
        let Some(file) = self.files[stream as usize].take_if(|_| is_wanted) else { return Ok(()) };
        let labelled = self.labels.as_mut().map(|labels| labels.apply(rank, stream, &bytes));
        let bytes = labelled.map_or(bytes, Bytes::from);
        let fits =
            bytes.len() <= nix::libc::PIPE_BUF && is_ready(&file, PollFlags::POLLOUT, PollTimeout::ZERO);
        let write = move || write_all(&file, &bytes).map(|()| file);
        self.files[stream as usize] = Some(if fits { write() } else { spawn_blocking(write).await? }?);
        Ok(())
    }

    /// Answers an exchange that is complete, and aborts on one that never can be.
    fn gather(&mut self) -> Option<Event> {
        let helpers = || self.contributions.iter().zip(&self.done);
        if helpers().all(|(given, _)| !given.is_empty()) {
            let all =
                ToHelper::Gathered(self.contributions.iter_mut().filter_map(VecDeque::pop_front).collect());
            self.feed.ports.iter().for_each(|port| port.post(all.clone()));
            return None;
        }
        let is_stuck = helpers().any(|(given, &done)| done && given.is_empty())
            && helpers().any(|(given, &done)| !done && !given.is_empty());
        is_stuck
            .then(|| Event::Abort { status: 1, message: "MPI is waiting for tasks that have ended".into() })
    }
}

/// Whoever shares a file may have made it non-blocking, as launchers do.
fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn is_ready(file: &File, event: PollFlags, patience: PollTimeout) -> bool {
    poll(&mut [PollFd::new(file.as_fd(), event)], patience) == Ok(1)
}

fn write_all(mut file: &File, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match file.write(rest) {
            Ok(count) => rest = &rest[count..],
            Err(error) if is_passing(&error) => _ = is_ready(file, PollFlags::POLLOUT, PollTimeout::NONE),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// `/dev/null`, or a pipe that was closed with nothing in it.
fn is_empty(file: &File) -> bool {
    let Ok(about) = file.metadata() else { return false };
    let mut polled = [PollFd::new(file.as_fd(), PollFlags::POLLIN)];
    if about.file_type().is_fifo() && poll(&mut polled, PollTimeout::ZERO).is_ok() {
        return polled[0].revents() == Some(PollFlags::POLLHUP);
    }
    about.file_type().is_char_device() && about.rdev() == nix::sys::stat::makedev(1, 3)
}
