//! The unix socket on which a host serves its own users.

use crate::{Listener, Stream};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

/// The socket's file name in a host's state folder.
pub const SOCKET: &str = "muster.sock";

/// `sun_path` holds 108 bytes, the last of them a NUL.
const MAX_ADDRESS_BYTES: usize = 107;

/// Listens for any user, in place of whatever socket was there. The caller holds the folder's lock.
pub fn bind(path: &Path) -> io::Result<Listener> {
    bind_with_mode(path, 0o666)
}

/// As [`bind`], for those whom `mode` lets write.
pub fn bind_with_mode(path: &Path, mode: u32) -> io::Result<Listener> {
    // Renamed into place, so that no caller finds it missing or with the wrong mode.
    let fresh = path.with_extension("new");
    match fs::remove_file(&fresh) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = with_address(&fresh, |address| UnixListener::bind(address))?;
    fs::set_permissions(&fresh, Permissions::from_mode(mode))?;
    fs::rename(&fresh, path)?;
    Listener::new(listener)
}

/// Connects to a socket, however long its path.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_address(path, |address| UnixStream::connect(address))
}

/// As [`connect`], for use in a runtime.
pub fn connect_async(path: &Path) -> io::Result<Stream> {
    Stream::new(connect(path)?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_with_a_long_path_replaces_a_stale_one() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("long".repeat(40));
        fs::create_dir(&folder).unwrap();
        let path = folder.join(SOCKET);
        drop(bind(&path).unwrap());
        let listener = bind(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o666);

        let _client = connect(&path).unwrap();
        listener.accept().await.unwrap();
    }
}
