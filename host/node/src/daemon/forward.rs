//! The node's own socket: requests go on to the controller, with the caller that the kernel names.

use muster_model::RefusalCode;
use muster_wire::local::Callers;
use muster_wire::leader::pass_on;
use muster_wire::relay::Relay;
use muster_wire::{FrameReader, FrameWriter, Reply, Request, WireError};
use quinn::Connection;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

type Online = watch::Receiver<Option<Connection>>;

pub async fn serve(listener: UnixListener, online: Online, relay: Arc<Relay>) {
    let callers = Arc::new(Callers::default());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(tokio::spawn(serve_client(stream, callers.clone(), online.clone(), relay.clone())))
            }
            // Out of files, most likely, which passes as clients leave.
            Err(error) => {
                tracing::warn!("cannot accept a client: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

async fn serve_client(
    mut stream: UnixStream,
    callers: Arc<Callers>,
    online: Online,
    relay: Arc<Relay>,
) -> Result<(), WireError> {
    let caller = callers.identify(&stream).await?;
    let (read, write) = stream.split();
    let (mut requests, mut replies) = (FrameReader::new(read), FrameWriter::new(write));
    loop {
        let request = match requests.read::<Request>().await {
            Ok(Some(Request::Here)) => {
                replies.send(&relay.here()).await?;
                continue;
            }
            Ok(Some(Request::Dial(meeting))) => {
                return relay.dial(meeting, caller.uid, &mut requests, &mut replies).await;
            }
            Ok(Some(request)) => request,
            Ok(None) => return Ok(()),
            Err(error) => {
                return replies.send(&Reply::Refused(RefusalCode::Invalid.because(error.to_string()))).await;
            }
        };
        let connection = online.borrow().clone();
        tokio::select! {
            passed = pass_on(connection, caller.clone(), request, &mut replies) => passed?,
            // A client says nothing while it waits, so it has gone, and its request goes with it.
            _ = requests.read::<Request>() => return Ok(()),
        }
    }
}

