//! One process to a state folder, and a way to learn which.
//!
//! These are POSIX record locks. No child inherits one, and the kernel names the holder, so unlike a pid
//! file a lock never points at a process that took over a dead one's id.

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The lock of a controller or a node daemon, in its state folder.
pub const DAEMON: &str = "daemon.lock";
/// The lock of a keeper, in its node's state folder.
pub const KEEPER: &str = "keeper.lock";

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("{} is held by another process", .0.display())]
    Held(PathBuf),
    #[error("cannot lock {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// Held until it is dropped, or the process ends.
pub struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    pub fn take(path: &Path) -> Result<Self, LockError> {
        let failed = |cause| LockError::Io { path: path.to_owned(), cause };
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
        let file = file.map_err(failed)?;
        match fcntl(&file, FcntlArg::F_SETLK(&whole_file())) {
            Ok(_) => Ok(Self { file, path: path.to_owned() }),
            Err(Errno::EAGAIN | Errno::EACCES) => Err(LockError::Held(path.to_owned())),
            Err(errno) => Err(failed(errno.into())),
        }
    }

    /// For a process that is about to start afresh, and take the lock again, with no moment at which it is free.
    pub fn keep_through_exec(&self) -> io::Result<()> {
        Ok(fcntl(&self.file, FcntlArg::F_SETFD(nix::fcntl::FdFlag::empty())).map(drop)?)
    }

    /// False once the folder has been removed, or another is mounted in its place.
    pub fn is_in_place(&self) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        fs::metadata(&self.path).map(identity).ok() == self.file.metadata().map(identity).ok()
    }
}

/// The process that holds a lock. That process must not ask, since closing the file would free the lock.
pub fn holder(path: &Path) -> Result<Option<Pid>, LockError> {
    let failed = |cause| LockError::Io { path: path.to_owned(), cause };
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.map_err(failed)?,
    };
    let mut lock = whole_file();
    fcntl(&file, FcntlArg::F_GETLK(&mut lock)).map_err(|errno| failed(errno.into()))?;
    match (i32::from(lock.l_type), lock.l_pid) {
        (libc::F_UNLCK, _) => Ok(None),
        (_, pid @ 1..) => Ok(Some(Pid::from_raw(pid))),
        // The holder is in another pid namespace, and signalling 0 would hit our own group.
        _ => Err(LockError::Held(path.to_owned())),
    }
}

fn whole_file() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}
