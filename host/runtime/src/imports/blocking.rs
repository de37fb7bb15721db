//! Work for a plugin that may hang, as on a dead mount, and must still end at the call's deadline.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Instant;

/// A thread that hangs cannot be ended, so only this many are put up with.
const MAX_THREADS: usize = 1024;
static THREADS: AtomicUsize = AtomicUsize::new(0);

pub fn until<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, "it was cut off at the plugin's deadline");
    // The plugin itself is stopped only at the next tick, and could begin much until then.
    if Instant::now() >= deadline {
        return Err(late());
    }
    if THREADS.load(SeqCst) >= MAX_THREADS {
        return Err(io::Error::other(format!("{MAX_THREADS} earlier calls by plugins have not returned")));
    }
    let (done, outcome) = mpsc::channel();
    std::thread::Builder::new().name("for a plugin".into()).spawn(move || {
        THREADS.fetch_add(1, SeqCst);
        drop(done.send(work()));
        THREADS.fetch_sub(1, SeqCst);
    })?;

    outcome.recv_timeout(deadline.saturating_duration_since(Instant::now())).map_err(|_| late())?
}
