//! Unix sockets that wake their process only when there is something to do.
//!
//! tokio's always ask to hear of room to write, and Linux says so each time that the peer reads. That is a
//! needless switch of process for every message, and a short step has a dozen.

#![allow(unsafe_code)]

use nix::libc;
use nix::sys::socket::{MsgFlags, UnixCredentials, getsockopt, send, sockopt::PeerCredentials};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

/// Clones share the socket, which closes with the last. One may read while another writes.
#[derive(Clone)]
pub struct Stream(Arc<Watched>);

struct Watched {
    readable: AsyncFd<UnixStream>,
    /// A second handle, made when a write first finds no room.
    writable: OnceLock<AsyncFd<OwnedFd>>,
}

pub struct Listener(AsyncFd<UnixListener>);

fn watch<T: AsRawFd + Into<OwnedFd>>(owner: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: it owns its descriptor, and nothing here replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(owner, interest) }?)
}

impl Listener {
    /// It needs a tokio runtime.
    pub fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        watch(listener, Interest::READABLE).map(Self)
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        Stream::new(self.0.async_io(Interest::READABLE, UnixListener::accept).await?.0)
    }
}

impl Stream {
    /// It needs a tokio runtime. The socket may be in blocking mode.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self(Arc::new(Watched {
            readable: watch(socket, Interest::READABLE)?,
            writable: OnceLock::new(),
        })))
    }

    pub fn split(self) -> (Self, Self) {
        (self.clone(), self)
    }

    /// Who is at the other end, as the kernel says.
    pub fn peer(&self) -> io::Result<UnixCredentials> {
        Ok(getsockopt(self.0.readable.get_ref(), PeerCredentials)?)
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.0.readable.poll_read_ready(context))?;
            // SAFETY: `recv` writes no more than there is room for, and only that much is marked as written.
            let received = readiness.try_io(|socket| unsafe {
                let room = buffer.unfilled_mut();
                let count =
                    libc::recv(socket.as_raw_fd(), room.as_mut_ptr().cast(), room.len(), libc::MSG_DONTWAIT);
                let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
                buffer.assume_init(count);
                Ok(count)
            });
            let Ok(count) = received else { continue };
            let count = count?;
            // A short read has emptied the socket, so another would only say so.
            if (1..buffer.remaining()).contains(&count) {
                readiness.clear_ready();
            }
            buffer.advance(count);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Watched { readable: socket, writable } = &*self.0;
        let write = || Ok(send(socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)?);
        let writable = match writable.get() {
            Some(writable) => writable,
            None => match write() {
                Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let watched = watch(socket.as_fd().try_clone_to_owned()?, Interest::WRITABLE)?;
                    writable.get_or_init(|| watched)
                }
                written => return Poll::Ready(written),
            },
        };
        loop {
            if let Ok(written) = ready!(writable.poll_write_ready(context))?.try_io(|_| write()) {
                return Poll::Ready(written);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.readable.get_ref().shutdown(std::net::Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    #[tokio::test]
    async fn far_more_than_the_socket_holds_arrives_whole_and_then_the_end() {
        let (near, far) = UnixStream::pair().unwrap();
        let [mut near, mut far] = [near, far].map(|end| Stream::new(end).unwrap());
        let (sent, mut received) = (Vec::from_iter((0..4_000_000u32).map(|at| (at % 251) as u8)), Vec::new());
        let write = async {
            near.write_all(&sent).await.unwrap();
            drop(near);
        };
        tokio::join!(write, far.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent);
        assert_eq!(far.write(b"late").await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
