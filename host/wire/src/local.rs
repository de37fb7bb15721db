//! The unix socket on which a host serves its own users.

use muster_model::User;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tokio::net::{UnixListener, UnixStream};

/// The socket's file name in a host's state folder.
pub const SOCKET: &str = "muster.sock";

/// `sun_path` holds 108 bytes, the last of them a NUL.
const MAX_ADDRESS_BYTES: usize = 107;
const NAME_LIFETIME: Duration = Duration::from_secs(60);

/// Listens for any user, in place of whatever socket was there. The caller holds the folder's lock.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    bind_with_mode(path, 0o666)
}

/// As [`bind`], for those whom `mode` lets write.
pub fn bind_with_mode(path: &Path, mode: u32) -> io::Result<UnixListener> {
    // Renamed into place, so that no caller finds it missing or with the wrong mode.
    let fresh = path.with_extension("new");
    match fs::remove_file(&fresh) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = with_address(&fresh, |address| UnixListener::bind(address))?;
    fs::set_permissions(&fresh, Permissions::from_mode(mode))?;
    fs::rename(&fresh, path)?;
    Ok(listener)
}

/// Connects to a socket, however long its path.
pub fn connect(path: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    with_address(path, |address| std::os::unix::net::UnixStream::connect(address))
}

/// As [`connect`], for use in a runtime.
pub fn connect_async(path: &Path) -> io::Result<UnixStream> {
    for_runtime(connect(path)?)
}

pub fn for_runtime(stream: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// A path that is too long for a socket address is reached through a handle on its folder.
fn with_address<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > MAX_ADDRESS_BYTES => {
            let folder = open(folder, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
            act(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => act(path),
    }
}

/// Finds out who is calling. Names are kept for a minute, since a look-up may go to a directory server.
#[derive(Default)]
pub struct Callers {
    names: Mutex<HashMap<u32, (String, Instant)>>,
}

impl Callers {
    /// A user who has no name goes by their number.
    pub async fn identify(&self, stream: &UnixStream) -> io::Result<User> {
        let caller = stream.peer_cred()?;
        let (uid, gid) = (caller.uid(), caller.gid());
        let known = self.names().get(&uid).filter(|(_, at)| at.elapsed() < NAME_LIFETIME).cloned();
        if let Some((name, _)) = known {
            return Ok(User { uid, gid, name });
        }
        let entry = tokio::task::spawn_blocking(move || nix::unistd::User::from_uid(uid.into())).await??;
        let name = entry.map_or_else(|| uid.to_string(), |entry| entry.name);
        let mut names = self.names();
        names.retain(|_, (_, at)| at.elapsed() < NAME_LIFETIME);
        names.insert(uid, (name.clone(), Instant::now()));
        Ok(User { uid, gid, name })
    }

    fn names(&self) -> MutexGuard<'_, HashMap<u32, (String, Instant)>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_with_a_long_path_replaces_a_stale_one_and_knows_its_caller() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("long".repeat(40));
        fs::create_dir(&folder).unwrap();
        let path = folder.join(SOCKET);
        drop(bind(&path).unwrap());
        let listener = bind(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o666);

        let _client = connect(&path).unwrap();
        let caller = Callers::default().identify(&listener.accept().await.unwrap().0).await.unwrap();
        assert_eq!((caller.uid, caller.gid), (nix::unistd::geteuid().into(), nix::unistd::getegid().into()));
        assert!(!caller.name.is_empty());
    }
}
