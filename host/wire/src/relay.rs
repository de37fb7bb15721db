//! Byte streams between two processes of one user, carried from daemon to daemon.
//!
//! One process listens at a [`Meeting`], an abstract socket on its own host. The other asks its daemon
//! to dial that. The daemons keep no record of either, so a restart costs only the open streams, and each
//! has the kernel confirm that its end belongs to the same user.

use crate::{Credentials, FrameReader, FrameWriter, Opening, Reply, Scope, Stream, WireError, quic};
use muster_model::{Refusal, RefusalCode};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use quinn::{Connection, RecvStream, SendStream};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, copy_buf};

use tokio::sync::OnceCell;

const BUFFER_BYTES: usize = 64 << 10;
const IDLE_LIFETIME: Duration = Duration::from_secs(60);

/// A daemon, as others reach it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub scope: Scope,
    /// `HOST:PORT`.
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meeting {
    pub host: Host,
    /// Random, but no secret: every user of that host can list its sockets.
    pub place: u128,
}

pub fn listen(place: u128) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_name(place))?)
}

/// Connects to a place on this host, if this user listens there. Any refusal but `Unavailable` is final.
pub fn enter(place: u128, uid: u32) -> Result<Stream, Refusal> {
    let open = || {
        // A listener that accepts nobody must not hold up a daemon.
        let own = socket(
            AddressFamily::Unix,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            None,
        )?;
        connect(own.as_raw_fd(), &UnixAddr::new_abstract(socket_name(place).as_bytes())?).map(|()| own)
    };
    let stream = match open() {
        Err(Errno::ECONNREFUSED) => return Err(RefusalCode::AlreadyFinished.because("nobody is listening")),
        opened => Stream::new(opened.map_err(away)?.into()).map_err(away)?,
    };
    let is_theirs = stream.peer().map_err(away)?.uid() == uid;
    is_theirs.then_some(stream).ok_or_else(|| RefusalCode::AccessDenied.because("another user is listening"))
}

fn socket_name(place: u128) -> String {
    format!("muster-step-{place:032x}")
}

fn away(cause: impl std::fmt::Display) -> Refusal {
    RefusalCode::Unavailable.because(cause.to_string())
}

/// Serves [`Opening::Relay`] from another daemon.
pub async fn receive(
    place: u128,
    uid: u32,
    mut from_peer: FrameReader<RecvStream>,
    mut to_peer: FrameWriter<SendStream>,
) -> Result<(), WireError> {
    let stream = match enter(place, uid) {
        Ok(stream) => stream,
        Err(refusal) => return to_peer.send(&Reply::Refused(refusal)).await,
    };
    to_peer.send(&Reply::Done).await?;
    splice(stream.split(), (from_peer.get_mut(), to_peer.get_mut())).await
}

/// A daemon's connections to others. Each is shared by every stream to that host.
pub struct Relay {
    credentials: Arc<Credentials>,
    address: OnceLock<String>,
    pool: Mutex<HashMap<Host, Arc<OnceCell<Connection>>>>,
}

impl Relay {
    pub fn new(credentials: Arc<Credentials>) -> Arc<Self> {
        Arc::new(Self { credentials, address: OnceLock::new(), pool: Mutex::default() })
    }

    /// Says where this daemon accepts [`Opening::Relay`].
    pub fn advertise(&self, address: String) {
        self.address.get_or_init(|| address);
    }

    /// The answer to [`crate::Request::Here`].
    pub fn here(&self) -> Reply {
        let crate::Peer { name, scope, .. } = self.credentials.holder().clone();
        match self.address.get().cloned() {
            Some(address) => Reply::Here(Host { name, scope, address }),
            None => Reply::Refused(away("this host has no route to the controller yet")),
        }
    }

    /// What is wrong, if this daemon cannot reach that one.
    pub async fn probe(&self, Host { name, scope, address }: &Host) -> Option<String> {
        let reached = quic::dial(address, *scope, &self.credentials).await;
        let cause = reached.map(|connection| connection.close(0u32.into(), b"")).err()?;
        Some(format!(
            "{name} cannot be reached at {address} ({cause}), so srun would hang; open that UDP port, \
             or choose one with `musterd node --advertise`"
        ))
    }

    /// Serves [`crate::Request::Dial`] from a local user, until either end hangs up.
    pub async fn dial(
        self: &Arc<Self>,
        Meeting { host, place }: Meeting,
        uid: u32,
        from_client: &mut FrameReader<impl AsyncRead + Unpin>,
        to_client: &mut FrameWriter<impl AsyncWrite + Unpin>,
    ) -> Result<(), WireError> {
        let pooled = self.pooled(&host);
        let open = async {
            let connect = || quic::dial(&host.address, host.scope, &self.credentials);
            let connection = pooled.get_or_try_init(connect).await?;
            if quic::peer(connection)?.name != host.name {
                return Err(io::Error::other("another host answers at its address").into());
            }
            let (to_peer, mut from_peer) = quic::open(connection, &Opening::Relay { place, uid }).await?;
            Ok::<_, WireError>((from_peer.read().await?.ok_or(WireError::Truncated)?, from_peer, to_peer))
        };
        match open.await {
            Ok((Reply::Done, mut from_peer, mut to_peer)) => {
                to_client.send(&Reply::Done).await?;
                splice((from_client.get_mut(), to_client.get_mut()), (from_peer.get_mut(), to_peer.get_mut()))
                    .await
            }
            Ok((refused, ..)) => to_client.send(&refused).await,
            Err(error) => {
                to_client.send(&Reply::Refused(away(format!("cannot reach {}: {error}", host.name)))).await
            }
        }
    }

    fn pooled(self: &Arc<Self>, host: &Host) -> Arc<OnceCell<Connection>> {
        let mut pool = self.pool();
        if !pool.contains_key(host) {
            tokio::spawn(self.clone().close_when_idle(host.clone()));
        }
        let entry = pool.entry(host.clone()).or_default();
        if entry.get().is_some_and(|connection| connection.close_reason().is_some()) {
            *entry = Arc::default();
        }
        entry.clone()
    }

    async fn close_when_idle(self: Arc<Self>, host: Host) {
        loop {
            tokio::time::sleep(IDLE_LIFETIME).await;
            let mut pool = self.pool();
            if pool.get(&host).is_none_or(|entry| Arc::strong_count(entry) == 1) {
                return drop(pool.remove(&host));
            }
        }
    }

    fn pool(&self) -> MutexGuard<'_, HashMap<Host, Arc<OnceCell<Connection>>>> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// No frame reader holds unread bytes at this point, since the dialler speaks first, and only once answered.
async fn splice(
    mut near: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    mut far: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
) -> Result<(), WireError> {
    let mut from_near = BufReader::with_capacity(BUFFER_BYTES, near.0);
    let mut from_far = BufReader::with_capacity(BUFFER_BYTES, far.0);
    tokio::select! {
        copied = copy_buf(&mut from_near, &mut far.1) => copied,
        copied = copy_buf(&mut from_far, &mut near.1) => copied,
    }?;
    Ok(())
}
