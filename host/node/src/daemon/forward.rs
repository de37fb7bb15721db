//! The node's own socket: requests go on to the controller, with the caller that the kernel names.

use muster_model::RefusalCode;
use muster_wire::callers::{self, Visit};
use muster_wire::leader::pass_on;
use muster_wire::relay::Relay;
use muster_wire::{FrameReader, FrameWriter, Listener, Reply, Request, Stream, WireError};
use quinn::Connection;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

type Online = watch::Receiver<Option<Connection>>;

/// A login that is to join its user's job.
pub struct Adoption {
    pub uid: u32,
    pub pid: i32,
    pub reply: oneshot::Sender<Reply>,
}

pub async fn serve(listener: Listener, online: Online, relay: Arc<Relay>, adoptions: mpsc::Sender<Adoption>) {
    let serve =
        move |stream, visit| serve_client(stream, visit, online.clone(), relay.clone(), adoptions.clone());
    callers::accept(listener, serve).await
}

async fn serve_client(
    stream: Stream,
    visit: Visit,
    online: Online,
    relay: Arc<Relay>,
    adoptions: mpsc::Sender<Adoption>,
) -> Result<(), WireError> {
    let caller = &visit.user;
    let (read, write) = stream.split();
    let (mut requests, mut replies) = (FrameReader::new(read), FrameWriter::new(write));
    while let Some((request, _counted)) = visit.request(&mut requests, &mut replies).await {
        match request {
            Request::Here => replies.send(&relay.here()).await?,
            Request::Dial(meeting) => {
                return relay.dial(meeting, caller.uid, &mut requests, &mut replies).await;
            }
            Request::Adopt { .. } if caller.uid != 0 => {
                let denied = RefusalCode::AccessDenied.because("only root may move a process into a job");
                replies.send(&Reply::Refused(denied)).await?
            }
            Request::Adopt { uid, pid } => {
                let (reply, answer) = oneshot::channel();
                let _ = adoptions.send(Adoption { uid, pid, reply }).await;
                let lost = Reply::Refused(RefusalCode::Unavailable.because("the node has lost its keeper"));
                replies.send(&answer.await.unwrap_or(lost)).await?
            }
            request => {
                let connection = online.borrow().clone();
                tokio::select! {
                    passed = pass_on(connection, caller.clone(), request, &mut replies) => passed?,
                    // A client says nothing while it waits, so it has gone, and its request goes with it.
                    _ = requests.next_length() => break,
                }
            }
        }
    }
    Ok(())
}
