//! The node's own socket: requests go on to the controller, with the caller that the kernel names.

use muster_model::RefusalCode;
use muster_wire::leader::pass_on;
use muster_wire::local::Callers;
use muster_wire::relay::Relay;
use muster_wire::{FrameReader, FrameWriter, Reply, Request, WireError};
use quinn::Connection;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};

type Online = watch::Receiver<Option<Connection>>;

/// A login that is to join its user's job.
pub struct Adoption {
    pub uid: u32,
    pub pid: i32,
    pub reply: oneshot::Sender<Reply>,
}

pub async fn serve(
    listener: UnixListener,
    online: Online,
    relay: Arc<Relay>,
    adoptions: mpsc::Sender<Adoption>,
) {
    let callers = Arc::new(Callers::default());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_client(
                stream,
                callers.clone(),
                online.clone(),
                relay.clone(),
                adoptions.clone(),
            ))),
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
    adoptions: mpsc::Sender<Adoption>,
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
            Ok(Some(Request::Adopt { .. })) if caller.uid != 0 => {
                return replies
                    .send(&Reply::Refused(
                        RefusalCode::AccessDenied.because("only root may move a process into a job"),
                    ))
                    .await;
            }
            Ok(Some(Request::Adopt { uid, pid })) => {
                let (reply, answer) = oneshot::channel();
                let _ = adoptions.send(Adoption { uid, pid, reply }).await;
                let lost = Reply::Refused(RefusalCode::Unavailable.because("the node has lost its keeper"));
                replies.send(&answer.await.unwrap_or(lost)).await?;
                continue;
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
