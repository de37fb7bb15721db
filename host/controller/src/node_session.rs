//! One host's session: orders go out, and reports come in.

use crate::driver::Driver;
use crate::requests::Service;
use crate::sessions::SessionId;
use muster_wire::{FrameReader, FrameWriter, FromNode, Peer, Scope, WireError};
use quinn::{Connection, RecvStream, SendStream};
use std::sync::Arc;
use tokio::sync::mpsc;

pub async fn serve(
    writer: FrameWriter<SendStream>,
    reader: FrameReader<RecvStream>,
    connection: Connection,
    peer: Arc<Peer>,
    service: Arc<Service>,
) {
    let ended = converse(writer, reader, &connection, &peer, &service).await;
    service.users.nodes.leave(&peer.name, &connection);
    let reason = ended.unwrap_or_else(|error| error.to_string());
    tracing::info!("{} has left: {reason}", peer.name);
    connection.close(0u32.into(), reason.as_bytes());
}

/// Gives the reason why it ended.
async fn converse(
    mut writer: FrameWriter<SendStream>,
    mut reader: FrameReader<RecvStream>,
    connection: &Connection,
    peer: &Peer,
    service: &Service,
) -> Result<String, WireError> {
    let (core, (sender, mut outgoing)) = (&service.users.core, mpsc::unbounded_channel());
    let (name, scope) = (peer.name.clone(), peer.scope);
    let open = move |Driver { core, sessions, confirmed, .. }: &mut Driver| {
        // The node may have served a later leader, and must not be sent a launch that is long over.
        *confirmed = None;
        let is_node = core.node_index(&name).is_some();
        if scope == Scope::Compute && !is_node {
            return Err(format!("the configuration has no node {name}"));
        }
        Ok((sessions.open(core, name, sender), is_node))
    };
    let (id, is_node) = match core.ask(open).await? {
        Ok(opened) => opened,
        Err(reason) => return Ok(reason),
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
