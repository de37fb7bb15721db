//! The keeper: a small process that starts a node's jobs and holds their ends, and outlives the daemon.

mod account;
mod cgroups;
pub(crate) mod environment;
mod jobs;
mod journal;
mod launch;
mod mounts;
mod processes;
pub mod protocol;
mod scripts;
mod signals;
mod spawn;

use crate::error::{Doing, NodeError};
use crate::until_flushed;
use jobs::Jobs;
use muster_wire::lock::{self, Lock, LockError};
use muster_wire::{FrameReader, FrameWriter, Stream, WireError, local};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use processes::Orphans;
use protocol::{FRAMING, FromKeeper};
use signals::Signals;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

const SETTLE_EVERY: Duration = Duration::from_millis(20);
const TIDY_EVERY: Duration = Duration::from_secs(5);
/// How long a keeper that is told to end waits for killed processes to go.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// A job whose files are on a hung mount keeps a thread. They are made only as needed.
const MAX_THREADS: usize = 4096;

/// Keeps the jobs of the node whose state is in `folder`. TERM ends the keeper, and its jobs with it.
///
/// It takes over the process's signals and children, so call it from a `main` that has no other thread.
pub fn run(folder: &Path) -> Result<(), NodeError> {
    let lock = Lock::take(&folder.join(lock::KEEPER))?;
    // It fails only if the keeper leads a group already, which is as good.
    let _ = nix::unistd::setsid();
    let signals = signals::take_over().doing("take over signals")?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(MAX_THREADS).build();
    let runtime = runtime.doing("start a runtime")?;
    let outcome = runtime.block_on(serve(folder, &lock, signals));
    runtime.shutdown_background();
    outcome
}

/// Ends the keeper of `folder` and its jobs, or what a keeper that died has left running.
pub fn stop(folder: &Path) -> Result<(), NodeError> {
    let (path, began) = (folder.join(lock::KEEPER), Instant::now());
    let _lock = loop {
        match Lock::take(&path) {
            Err(LockError::Held(_)) if began.elapsed() < 2 * KILL_PATIENCE => {
                if let Some(keeper) = lock::holder(&path)? {
                    let _ = kill(keeper, Signal::SIGTERM);
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            lock => break lock?,
        }
    };
    kill_all(&mut recover(folder, mpsc::unbounded_channel().0)?);
    Ok(())
}

fn recover(folder: &Path, events: mpsc::UnboundedSender<jobs::Event>) -> Result<Jobs, NodeError> {
    let orphans = Orphans::adopt().doing("watch for orphaned processes in /proc/thread-self/children")?;
    Jobs::recover(folder, orphans, events).doing(format_args!("use the state in {}", folder.display()))
}

fn kill_all(jobs: &mut Jobs) {
    let began = Instant::now();
    while !jobs.kill_all() && began.elapsed() < KILL_PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
}

async fn serve(folder: &Path, lock: &Lock, signals: SignalFd) -> Result<(), NodeError> {
    let mut random = [0; 8];
    let id = getrandom::getrandom(&mut random)
        .map(|()| u64::from_ne_bytes(random))
        .map_err(|error| std::io::Error::other(error.to_string()))
        .doing("draw an id")?
        .max(1);
    let (sender, mut events) = mpsc::unbounded_channel();
    let mut jobs = recover(folder, sender)?;
    let signals = Signals::watch(signals).doing("watch signals")?;
    let listener =
        local::bind_with_mode(&folder.join(protocol::SOCKET), 0o600).doing("bind the keeper's socket")?;
    let (mut reader, mut writer) = (None, None::<FrameWriter<Stream>>);
    let (mut settle, mut tidy) = (interval(SETTLE_EVERY), interval(TIDY_EVERY));
    settle.set_missed_tick_behavior(MissedTickBehavior::Delay);
    tracing::info!("keeper {id:x} is ready");

    loop {
        tokio::select! {
            biased;
            // A failed write is not acted on: the reader still has the daemon's last words to deliver.
            flushed = until_flushed(writer.as_mut()) => drop(writer.take_if(|_| flushed.is_err())),
            told_to_end = signals.next() => {
                jobs.reap();
                if told_to_end.doing("read a signal")? {
                    jobs.commit().for_each(drop);
                    kill_all(&mut jobs);
                    return Ok(());
                }
            }
            Some(event) = events.recv() => jobs.on_event(event),
            _ = settle.tick(), if jobs.is_unsettled() => jobs.settle(),
            _ = tidy.tick() => {
                jobs.tidy();
                if reader.is_none() && !jobs.has_processes() && !lock.is_in_place() {
                    tracing::info!("the state folder is gone, so no daemon can come back");
                    kill_all(&mut jobs);
                    return Ok(());
                }
            }
            heard = listen(reader.as_mut(), &mut jobs) => if !matches!(heard, Ok(true)) {
                tracing::info!("the daemon has gone{}", heard.err().map_or(String::new(), |error| format!(": {error}")));
                (reader, writer) = (None, None);
            },
            // Only once all that the last daemon sent has been read, so the next one is told of every run.
            accepted = listener.accept(), if reader.is_none() => {
                let (read, write) = accepted.doing("accept a daemon")?.split();
                reader = Some(FRAMING.reader(read));
                let writer = writer.insert(FRAMING.writer(write));
                for message in jobs.kept().map(FromKeeper::Kept).chain([FromKeeper::Ready { id }]) {
                    writer.push(&message)?;
                }
            }
        }
        for message in jobs.commit() {
            writer.as_mut().map(|writer| writer.push(&message)).transpose()?;
        }
    }
}

/// Acts on all that the daemon has sent, and says whether it is still there.
async fn listen(reader: Option<&mut FrameReader<Stream>>, jobs: &mut Jobs) -> Result<bool, WireError> {
    let Some(reader) = reader else { return std::future::pending().await };
    let Some(first) = reader.read().await? else { return Ok(false) };
    jobs.on_message(first);
    while let Some(message) = reader.buffered()? {
        jobs.on_message(message);
    }
    Ok(true)
}
