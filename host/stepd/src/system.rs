//! Processes, signals and terminals.

#![allow(unsafe_code)]

use muster_model::{Exit, Usage};
use muster_step::{Keyboard, WindowSize};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{InputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::Pid;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

pub enum Reaped {
    Ended(Pid, Exit, Usage),
    /// By this signal.
    Stopped(i32),
    /// There are children, and none has ended.
    Nothing,
    NoChildren,
}

/// Has every orphan of the tasks become a child of this process, so that not even `setsid` escapes.
pub fn take_charge() -> io::Result<()> {
    nix::sys::prctl::set_name(c"muster-stepd")?;
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

pub fn reap() -> Reaped {
    // SAFETY: rusage is plain numbers, for which zeros are valid.
    let (mut status, mut used) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: it writes only to those two.
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut used) };
    let ms = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    let usage = Usage {
        user_ms: ms(used.ru_utime),
        system_ms: ms(used.ru_stime),
        max_rss_kib: used.ru_maxrss as u64,
        oom_kills: 0,
    };
    let ended = |exit| Reaped::Ended(Pid::from_raw(pid), exit, usage);
    match pid {
        0 => Reaped::Nothing,
        ..0 => Reaped::NoChildren,
        _ if libc::WIFSTOPPED(status) => Reaped::Stopped(libc::WSTOPSIG(status)),
        _ if libc::WIFSIGNALED(status) => ended(Exit::Signal(libc::WTERMSIG(status) as u8)),
        _ => ended(Exit::Code(libc::WEXITSTATUS(status) as u8)),
    }
}

/// Parents come before their children.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let children = |pid: Pid| {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let lists: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        lists
            .split_ascii_whitespace()
            .filter_map(|pid| pid.parse().ok())
            .map(Pid::from_raw)
            .collect::<Vec<_>>()
    };
    let (mut found, mut visited) = (children(root), 0);
    while let Some(&pid) = found.get(visited) {
        found.extend(children(pid));
        visited += 1;
    }
    found
}

/// Signals every process of the step but this one.
pub fn signal_all(signal: i32) {
    for pid in descendants(Pid::this()) {
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(pid.as_raw(), signal) };
    }
}

/// Makes a terminal for this session, and gives its master and its slave.
///
/// The task then needs no session of its own, and stays in the one that the keeper watches.
pub fn open_terminal(size: WindowSize, keyboard: Option<&Keyboard>) -> io::Result<(OwnedFd, OwnedFd)> {
    let pair = nix::pty::openpty(None, None)?;
    for end in [&pair.master, &pair.slave] {
        nix::fcntl::fcntl(end, nix::fcntl::FcntlArg::F_SETFD(nix::fcntl::FdFlag::FD_CLOEXEC))?;
    }
    resize(&pair.master, size);
    if let Some(Keyboard { keys, is_utf8 }) = keyboard {
        let mut modes = tcgetattr(&pair.slave)?;
        modes.control_chars.iter_mut().zip(keys).for_each(|(own, given)| *own = *given);
        modes.input_flags.set(InputFlags::IUTF8, *is_utf8);
        tcsetattr(&pair.slave, SetArg::TCSANOW, &modes)?;
    }
    // SAFETY: it takes no pointer.
    Errno::result(unsafe { libc::ioctl(pair.slave.as_raw_fd(), libc::TIOCSCTTY, 0) })?;
    Ok((pair.master, pair.slave))
}

pub fn resize(terminal: impl AsFd, WindowSize { rows, columns }: WindowSize) {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: it only reads `size`.
    unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) };
}

/// Has a task, which leads a process group, take the terminal on its standard input.
pub fn put_in_foreground(command: &mut Command) {
    let take = || {
        let asking = SigSet::from(Signal::SIGTTOU);
        asking.thread_block()?;
        // SAFETY: neither takes a pointer.
        Errno::result(unsafe { libc::tcsetpgrp(libc::STDIN_FILENO, libc::getpid()) })?;
        Ok(asking.thread_unblock()?)
    };
    // SAFETY: the closure makes only system calls, which is safe after a fork.
    unsafe { command.pre_exec(take) };
}

/// Takes a file number while it is free, so that tasks can be given a file under it without a `fork`.
pub fn reserve(number: RawFd) -> io::Result<OwnedFd> {
    let taken = nix::fcntl::fcntl(io::stdin(), nix::fcntl::FcntlArg::F_DUPFD_CLOEXEC(number))?;
    // SAFETY: it was made just now, and nothing else owns it.
    let file = unsafe { OwnedFd::from_raw_fd(taken) };
    if taken == number { Ok(file) } else { Err(io::ErrorKind::AddrInUse.into()) }
}

/// Each task takes three or four files here, and the usual soft limit is 1,024.
pub fn allow_files(tasks: usize) {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let needed = 64 + 6 * tasks as u64;
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE)
        && soft < needed
    {
        let _ = setrlimit(RLIMIT_NOFILE, needed.min(hard), hard);
    }
}
