//! Accepts local clients and other hosts, and decides whom a host may speak for.

use crate::driver::Driver;
use crate::requests::Service;
use crate::sessions::SessionId;
use bytes::Bytes;
use muster_model::{Refusal, RefusalCode, User};
use muster_replica::Replica;
use muster_wire::ToNode;
use muster_wire::leader::{Controllers, pass_on};
use muster_wire::local::Callers;
use muster_wire::relay::Relay;
use muster_wire::{
    FrameReader, FrameWriter, FromNode, Opening, Peer, PluginRequest, Reply, Request, Scope, WireError, quic,
};
use quinn::{Connection, Endpoint, RecvStream, SendStream};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};

/// The pause after a failed accept, which mostly means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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
}

pub async fn serve_local(listener: UnixListener, front: Arc<Front>) {
    let callers = Arc::new(Callers::default());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_client(stream, callers.clone(), front.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a client: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve_client(
    mut stream: UnixStream,
    callers: Arc<Callers>,
    front: Arc<Front>,
) -> Result<(), WireError> {
    let mut caller = callers.identify(&stream).await?;
    let (reader, writer) = stream.split();
    let (mut reader, mut writer) = (FrameReader::new(reader), FrameWriter::new(writer));
    loop {
        match reader.read().await {
            Ok(Some(Request::Dial(meeting))) => {
                return front.relay.dial(meeting, caller.uid, &mut reader, &mut writer).await;
            }
            Ok(Some(Request::Here)) => writer.send(&front.relay.here()).await?,
            Ok(Some(Request::ActFor(user))) => {
                writer.send(&crate::tokens::act_for(&mut caller, user)).await?
            }
            Ok(Some(request)) => {
                // A client sends nothing while it waits, so anything to read means that it has gone.
                let gone = async {
                    drop(reader.read::<Request>().await);
                    true
                };
                match front.route().await {
                    Ok(service) => service.serve(caller.clone(), request, &mut writer, gone).await?,
                    Err(leader) => tokio::select! {
                        passed = pass_on(leader, caller.clone(), request, &mut writer) => passed?,
                        _ = gone => return Ok(()),
                    },
                }
            }
            Ok(None) => return Ok(()),
            Err(error) => {
                return writer.send(&Reply::Refused(RefusalCode::Invalid.because(error.to_string()))).await;
            }
        }
    }
}

pub async fn serve_hosts(endpoint: Endpoint, front: Arc<Front>) {
    while let Some(incoming) = endpoint.accept().await {
        let (address, front) = (incoming.remote_address(), front.clone());
        tokio::spawn(async move {
            let served = async { serve_host(incoming.await?, front).await };
            if let Err(error) = served.await {
                tracing::info!("the connection from {address} ended: {error}");
            }
        });
    }
}

async fn serve_host(connection: Connection, front: Arc<Front>) -> Result<(), WireError> {
    let peer = Arc::new(quic::peer(&connection)?);
    loop {
        let (send, receive) = connection.accept_bi().await?;
        tokio::spawn(serve_stream(
            FrameWriter::new(send),
            FrameReader::new(receive),
            connection.clone(),
            peer.clone(),
            front.clone(),
        ));
    }
}

async fn serve_stream(
    mut writer: FrameWriter<SendStream>,
    mut reader: FrameReader<RecvStream>,
    connection: Connection,
    peer: Arc<Peer>,
    front: Arc<Front>,
) -> Result<(), WireError> {
    let opening = reader.read().await.inspect_err(|error| {
        if let WireError::Version { theirs, ours } = error {
            let reason = format!(
                "{} speaks version {theirs} of the protocol, and this controller version {ours}",
                peer.name
            );
            tracing::error!("{reason}");
            connection.close(0u32.into(), reason.as_bytes());
        }
    })?;
    match opening {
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
            Some(service) = front.once_leading() => writer.send(&service.leadership.as_ref().map_or(0, |it| it.term)).await,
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
        Opening::Session => {
            let ended = session(writer, reader, &connection, &peer, &service).await;
            service.users.nodes.leave(&peer.name, &connection);
            let reason = ended.unwrap_or_else(|error| error.to_string());
            tracing::info!("{} has left: {reason}", peer.name);
            connection.close(0u32.into(), reason.as_bytes());
            Ok(())
        }
        Opening::Forward { caller, request } => {
            // A token would outlast the job for whose sake a compute node may speak for its owner.
            if peer.scope == Scope::Compute && matches!(request, Request::Token(_)) {
                let refusal = RefusalCode::AccessDenied.because("tokens are not to be had on a compute node");
                return writer.send(&Reply::Refused(refusal)).await;
            }
            if !is_public(&request)
                && let Err(refusal) = vouch(&service, peer, caller.clone()).await
            {
                return writer.send(&Reply::Refused(refusal)).await;
            }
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

/// Whether the answer is the same for everyone, so that it does not matter who asks.
fn is_public(request: &Request) -> bool {
    use Request::*;
    matches!(
        request,
        Jobs(_)
            | BriefJobs(_)
            | Find(_)
            | Watch
            | Steps(_)
            | FollowStep(_)
            | History(_)
            | Cluster { .. }
            | Wait(_)
            | Status
            | Diagnostics { reset: false }
            | Plugin(PluginRequest::List | PluginRequest::Options)
    )
}

async fn vouch(service: &Service, peer: Arc<Peer>, caller: User) -> Result<(), Refusal> {
    let check = move |Driver { core, .. }: &mut Driver| {
        let whom = match peer.scope {
            Scope::Admin | Scope::Controller => return Ok(()),
            _ if core.is_admin(caller.uid) || caller.gid == 0 => "an administrator",
            Scope::Login => return Ok(()),
            Scope::Compute
                if core.node_index(&peer.name).is_some_and(|node| core.has_job_on(node, &caller)) =>
            {
                return Ok(());
            }
            Scope::Compute => "a user who has no job on it",
        };
        Err(RefusalCode::AccessDenied
            .because(format!("the certificate of {} does not let it speak for {whom}", peer.name)))
    };
    service.users.core.ask(check).await?
}

/// Gives the reason why it ended.
async fn session(
    mut writer: FrameWriter<SendStream>,
    mut reader: FrameReader<RecvStream>,
    connection: &Connection,
    peer: &Peer,
    service: &Service,
) -> Result<String, WireError> {
    let (core, (sender, mut outgoing)) = (&service.users.core, mpsc::unbounded_channel());
    let (name, must_be_node) = (peer.name.clone(), peer.scope == Scope::Compute);
    let open = move |Driver { core, sessions, confirmed, .. }: &mut Driver| {
        // The node may have served a later leader, and must not be sent a launch that is long over.
        *confirmed = None;
        let is_node = core.node_index(&name).is_some();
        (is_node || !must_be_node).then(|| (sessions.open(core, name, sender), is_node))
    };
    let Ok(Some((id, is_node))) = core.ask(open).await else {
        return Ok(format!("the configuration has no node {}", peer.name));
    };
    if is_node {
        service.users.nodes.join(peer.name.clone(), connection.clone());
    }
    let address = connection.remote_address().ip().to_canonical().to_string();
    let send = async {
        while let Some(messages) = outgoing.recv().await {
            messages.iter().try_for_each(|message| writer.push(message))?;
            writer.flush().await?;
        }
        Ok("it connected again, or the configuration changed".into())
    };
    let receive = async {
        while let Some(first) = reader.read().await? {
            let mut messages = vec![first];
            while let Some(next) = reader.buffered()? {
                messages.push(next);
            }
            // Waiting for the commit bounds what a node can queue, and makes the next batch larger.
            let address = address.clone();
            let _ = core
                .ask(move |driver| {
                    messages.into_iter().for_each(|message| hear(driver, id, &address, message))
                })
                .await;
        }
        Ok("it closed its session".into())
    };
    let ended = tokio::select! { ended = send => ended, ended = receive => ended };
    core.tell(move |driver| driver.sessions.close(&mut driver.core, id));
    ended
}

fn hear(Driver { core, sessions, .. }: &mut Driver, id: SessionId, address: &str, message: FromNode) {
    let node =
        if matches!(message, FromNode::Register(_)) { sessions.register(id) } else { sessions.node(id) };
    let Some(node) = node else { return };
    match message {
        FromNode::Register(registration) => core.register(node, address.into(), *registration),
        FromNode::Reports(reports) => core.report(node, reports),
        FromNode::GpuUse(run, gpus) => core.gpu_use(node, run, gpus),
        FromNode::StepsEnded(ends) => core.steps_ended(node, ends),
        FromNode::Status { hardware, system } => core.node_status(node, *hardware, *system),
        FromNode::Drain { reason, by, run } => core.drain(node, reason, by, run),
        FromNode::Checked { by, sickness } => core.checked(node, by, sickness),
        FromNode::Sampled { token, usage } => sessions.sampled(id, token, usage),
    }
}
