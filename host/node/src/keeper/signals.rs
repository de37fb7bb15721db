//! The system calls for signals and exits that nix does not offer in the form needed.

#![allow(unsafe_code)]

use muster_model::{Exit, Usage};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::io;
use tokio::io::unix::AsyncFd;

/// Leaves the keeper with no handler and nothing ignored, since its children would inherit both.
/// The signals that it acts on come through the file instead. Call it before there is a second thread.
pub fn take_over() -> Result<SignalFd, Errno> {
    SigSet::all().thread_set_mask()?;
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours. Signals that cannot be changed are refused.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let wanted = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT]);
    SignalFd::with_flags(&wanted, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

pub struct Signals(AsyncFd<SignalFd>);

impl Signals {
    /// Needs a runtime.
    pub fn watch(file: SignalFd) -> io::Result<Self> {
        // SAFETY: a SignalFd owns its descriptor, and this one is never replaced.
        Ok(Self(unsafe { AsyncFd::register(file) }?))
    }

    /// Waits for a child to end, or for the keeper to be told to. Says whether it was told.
    pub async fn next(&self) -> io::Result<bool> {
        self.0.readable().await?.clear_ready();
        let mut told_to_end = false;
        while let Some(signal) = self.0.get_ref().read_signal()? {
            told_to_end |= signal.ssi_signo != Signal::SIGCHLD as u32;
        }
        Ok(told_to_end)
    }
}

/// Takes a number, so that real-time signals work too. A negative id means a process group.
pub fn send(pid: i32, signal: i32) -> Result<(), Errno> {
    // SAFETY: it takes no pointer.
    Errno::result(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// Collects one child that has ended, if there is any.
pub fn reap() -> Option<(Pid, Exit, Usage)> {
    // SAFETY: rusage is plain numbers, for which zeros are valid.
    let (mut status, mut used) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: it writes only to those two.
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut used) };
    let exit = match libc::WIFSIGNALED(status) {
        true => Exit::Signal(libc::WTERMSIG(status) as u8),
        false => Exit::Code(libc::WEXITSTATUS(status) as u8),
    };
    let ms = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    let usage = Usage {
        user_ms: ms(used.ru_utime),
        system_ms: ms(used.ru_stime),
        max_rss_kib: used.ru_maxrss as u64,
        oom_kills: 0,
    };
    (pid > 0).then_some((Pid::from_raw(pid), exit, usage))
}
