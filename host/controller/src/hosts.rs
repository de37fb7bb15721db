//! Accepts local clients and other hosts, and decides whom a host may speak for.

use crate::driver::Driver;
use crate::requests::Service;
use bytes::Bytes;
use muster_model::{Refusal, RefusalCode, Role, User};
use muster_replica::Replica;
use muster_wire::callers::{self, Visit};
use muster_wire::leader::{Controllers, Reign, pass_on};
use muster_wire::relay::Relay;
use muster_wire::{
    Credentials, FrameReader, FrameWriter, Opening, Pace, Peer, Reply, Request, Scope, ToNode, WireError,
    quic,
};
use quinn::{Connection, Endpoint, RecvStream, SendStream};
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWrite};

use tokio::sync::{Semaphore, watch};

/// What hosts with no certificate may have: this many connections, each for so long and so many bytes.
const MAX_NEWCOMERS: usize = 256;
const NEWCOMER_TIME: Duration = Duration::from_secs(10);
const NEWCOMER_BYTES: u64 = 4096;

/// How long a request waits for some controller to lead, before its client is told to try again.
const PATIENCE: Duration = Duration::from_secs(1);

/// What takes connections, whether or not this controller leads.
pub struct Front {
    pub relay: Arc<Relay>,
    pub replica: Option<Replica>,
    /// Once it leads.
    pub service: watch::Sender<Option<Arc<Service>>>,
    /// Until then.
    pub others: watch::Sender<Option<Arc<Controllers>>>,
    pub addresses: watch::Sender<Vec<String>>,
}

impl Front {
    async fn once_leading(&self) -> Option<Arc<Service>> {
        self.service.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }

    /// One that is alone only has to load its state.
    async fn leading(&self) -> Option<Arc<Service>> {
        if self.replica.is_some() { self.service.borrow().clone() } else { self.once_leading().await }
    }

    /// This controller's own service, or else the way to the leader, if there is one.
    async fn route(&self) -> Result<Arc<Service>, Option<Connection>> {
        if let Some(service) = self.service.borrow().clone() {
            return Ok(service);
        }
        let others = self.others.borrow().clone();
        tokio::select! {
            Some(service) = self.once_leading() => Ok(service),
            Some(leader) = async { others?.leader().await.ok() } => Err(Some(leader)),
            () = tokio::time::sleep(PATIENCE) => Err(None),
        }
    }

    /// `gone` is as [`Service::serve`] has it.
    async fn serve(
        &self,
        caller: User,
        request: Request,
        replies: &mut FrameWriter<impl AsyncWrite + Unpin>,
        gone: impl Future<Output = bool>,
    ) -> Result<(), WireError> {
        match self.route().await {
            Ok(service) => service.serve(caller, request, replies, gone).await,
            Err(leader) => tokio::select! {
                passed = pass_on(leader, caller, request, replies) => passed,
                _ = gone => Err(WireError::Truncated),
            },
        }
    }
}

pub async fn serve_local(listener: muster_wire::Listener, front: Arc<Front>) {
    callers::accept(listener, move |stream, visit| serve_client(stream, visit, front.clone())).await
}

async fn serve_client(
    stream: muster_wire::Stream,
    mut visit: Visit,
    front: Arc<Front>,
) -> Result<(), WireError> {
    let (reader, writer) = stream.split();
    let (mut reader, mut writer) = (FrameReader::new(reader), FrameWriter::new(writer));
    while let Some((request, _counted)) = visit.request(&mut reader, &mut writer).await {
        match request {
            Request::Dial(meeting) => {
                return front.relay.dial(meeting, visit.user.uid, &mut reader, &mut writer).await;
            }
            Request::Here => writer.send(&front.relay.here()).await?,
            Request::ActFor(user) => writer.send(&crate::tokens::act_for(&mut visit.user, user)).await?,
            request => {
                // A client sends nothing while it waits, so anything to read means that it has gone.
                let gone = async {
                    drop(reader.next_length().await);
                    true
                };
                front.serve(visit.user.clone(), request, &mut writer, gone).await?
            }
        }
    }
    Ok(())
}

/// A controller that is alone loads its state first, or the nodes' handshakes would take the time from that.
pub async fn listen(
    socket: UdpSocket,
    pace: Pace,
    credentials: Arc<Credentials>,
    front: Arc<Front>,
) -> Result<(), WireError> {
    front.leading().await;
    tokio::spawn(serve_hosts(quic::listen_on(socket, &credentials, pace)?, front));
    Ok(())
}

async fn serve_hosts(endpoint: Endpoint, front: Arc<Front>) {
    let newcomers = Arc::new(Semaphore::new(MAX_NEWCOMERS));
    while let Some(incoming) = endpoint.accept().await {
        let (address, front, newcomers) = (incoming.remote_address(), front.clone(), newcomers.clone());
        // What lasts only a moment is boxed, here and below, so that no host's task keeps room for it.
        let handshake = Box::pin(incoming.into_future());
        tokio::spawn(async move {
            let served = async {
                let connection = handshake.await?;
                if let Ok(peer) = quic::peer(&connection) {
                    return serve_host(connection, peer.into(), front).await;
                }
                if let Ok(_place) = newcomers.try_acquire() {
                    let _ =
                        Box::pin(tokio::time::timeout(NEWCOMER_TIME, serve_newcomer(&connection, &front)))
                            .await;
                }
                connection.close(0u32.into(), b"the controller is busy; try again");
                Ok(())
            };
            if let Err(error) = served.await {
                tracing::info!("the connection from {address} ended: {error}");
            }
        });
    }
}

async fn serve_newcomer(connection: &Connection, front: &Front) -> Result<(), WireError> {
    let (send, receive) = connection.accept_bi().await?;
    let mut writer = FrameWriter::new(send);
    match FrameReader::new(receive.take(NEWCOMER_BYTES)).read().await {
        Ok(Some(request @ Request::Join(_))) => {
            let nobody = User { uid: u32::MAX, gid: u32::MAX, name: String::new() };
            front.serve(nobody, request, &mut writer, std::future::pending()).await?
        }
        Err(error @ WireError::Version { .. }) => return Err(refuse_version(connection, "this host", error)),
        _ => {
            let denied = RefusalCode::AccessDenied.because("a host with no certificate may only join");
            writer.send(&Reply::Refused(denied)).await?
        }
    }
    Err(connection.closed().await.into())
}

async fn serve_host(connection: Connection, peer: Arc<Peer>, front: Arc<Front>) -> Result<(), WireError> {
    let shut_out = async {
        front.once_leading().await?.host_keys.until_shut_out(&peer).await;
        Some(())
    };
    let serve = |writer, reader| {
        Box::pin(serve_stream(writer, reader, connection.clone(), peer.clone(), front.clone()))
    };
    tokio::select! {
        biased;
        Some(()) = shut_out => {
            let reason = format!("the certificate of {} has been revoked", peer.name);
            connection.close(0u32.into(), reason.as_bytes());
            Ok(())
        }
        error = quic::serve_streams(&connection, serve) => Err(error),
    }
}

/// In the words that close the connection, which every version can read.
fn refuse_version(connection: &Connection, name: &str, error: WireError) -> WireError {
    if let WireError::Version { theirs, ours } = error {
        let reason =
            format!("{name} speaks version {theirs} of the protocol, and this controller version {ours}");
        tracing::error!("{reason}");
        connection.close(0u32.into(), reason.as_bytes());
    }
    error
}

async fn serve_stream(
    mut writer: FrameWriter<SendStream>,
    mut reader: FrameReader<RecvStream>,
    connection: Connection,
    peer: Arc<Peer>,
    front: Arc<Front>,
) -> Result<(), WireError> {
    reader.check_weight().await.map_err(|error| refuse_version(&connection, &peer.name, error))?;
    match reader.read().await? {
        Some(Opening::Relay { place, uid }) => muster_wire::relay::receive(place, uid, reader, writer).await,
        Some(Opening::Replication) => {
            if let Some(replica) = front.replica.as_ref().filter(|_| peer.scope == Scope::Controller)
                && let Err(error) = replica.serve(writer, reader).await
            {
                tracing::debug!("a call from {} failed: {error}", peer.name);
            }
            Ok(())
        }
        Some(Opening::AwaitLeadership) => tokio::select! {
            Some(service) = front.once_leading() => {
                writer.send::<Reign>(&(service.era, service.leadership.as_ref().map_or(0, |it| it.term))).await
            }
            _ = connection.closed() => Ok(()),
        },
        Some(opening) => match front.leading().await {
            Some(service) => serve_as_leader(opening, writer, reader, connection, peer, service).await,
            // A node that was away when the cluster grew knows of no other.
            None if opening == Opening::Session => {
                let addresses = front.addresses.borrow().clone();
                writer.send(&ToNode::Controllers(addresses)).await
            }
            None => Ok(()),
        },
        None => Ok(()),
    }
}

async fn serve_as_leader(
    opening: Opening,
    mut writer: FrameWriter<SendStream>,
    reader: FrameReader<RecvStream>,
    connection: Connection,
    peer: Arc<Peer>,
    service: Arc<Service>,
) -> Result<(), WireError> {
    match opening {
        // Its connection is about to be closed.
        _ if service.host_keys.shuts_out(&peer) => Ok(()),
        Opening::Renew => writer.send(&service.own.authority.certify(&peer)?).await,
        Opening::Session => {
            // In a task of its own, which is far smaller than one that could serve any request.
            tokio::spawn(crate::node_session::serve(
                writer.sparing(),
                reader.sparing(),
                connection,
                peer,
                service,
            ));
            Ok(())
        }
        Opening::Forward { caller, request } => {
            // A token would outlast the job for whose sake a compute node may speak for its owner.
            if peer.scope == Scope::Compute && matches!(request, Request::Token(_)) {
                let refusal = RefusalCode::AccessDenied.because("tokens are not to be had on a compute node");
                return writer.send(&Reply::Refused(refusal)).await;
            }
            let caller = match Role::Node.reach(request.operation()) {
                Some(_) => caller,
                None => match vouch(&service, peer, caller).await {
                    Ok(caller) => caller,
                    Err(refusal) => return writer.send(&Reply::Refused(refusal)).await,
                },
            };
            let stopped = writer.get_mut().stopped();
            service.serve(caller, request, &mut writer, async { stopped.await.is_ok() }).await
        }
        Opening::FetchPlugin(digest) => {
            let read = tokio::task::spawn_blocking(move || service.plugins.component(digest)).await;
            writer.send::<Option<Bytes>>(&read.ok().flatten()).await
        }
        Opening::Relay { .. } | Opening::Replication | Opening::AwaitLeadership => Ok(()),
    }
}

/// The user for whom a host is taken to speak, if its certificate lets it.
async fn vouch(service: &Service, peer: Arc<Peer>, mut caller: User) -> Result<User, Refusal> {
    let denied = |whom| {
        RefusalCode::AccessDenied
            .because(format!("the certificate of {} does not let it speak for {whom}", peer.name))
    };
    let roles = service.roles.borrow().clone();
    let is_administrator = |user: &User| roles.role(user) == Role::Administrator || user.gid == 0;
    match peer.scope {
        Scope::Admin | Scope::Controller => return Ok(caller),
        Scope::Compute if !is_administrator(&caller) => {
            // Accounts and roles go by name, so the name is the job's and not the node's to give.
            let node = peer.name.clone();
            let owner = move |Driver { core, .. }: &mut Driver| {
                core.owner_on(core.node_index(&node)?, &caller).cloned()
            };
            caller =
                service.users.core.ask(owner).await?.ok_or_else(|| denied("a user who has no job on it"))?;
        }
        _ => {}
    }
    let is_appointed =
        service.appointed.has(roles.clone(), caller.uid).await.map_err(crate::requests::internal)?;
    if is_appointed || is_administrator(&caller) { Err(denied("an administrator")) } else { Ok(caller) }
}
