//! Finding the controller that leads, and passing a local user's request on to it.
//!
//! A dead connection takes seconds to notice. So with several controllers a host stays connected to each, and
//! hears from a new leader the moment that it serves.

use crate::{Credentials, FrameWriter, Opening, Pace, Reply, Request, Scope, WireError, quic};
use muster_model::{RefusalCode, User};
use quinn::Connection;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio::task::JoinSet;

const PAUSE: Duration = Duration::from_millis(100);
/// After this long with no leader, the caller is told, so that it can say so.
const PATIENCE: Duration = Duration::from_secs(5);

/// A leader's era and term. Of two, the greater is the later.
pub type Reign = (u64, u64);

type Announced = watch::Sender<Option<(Reign, Connection)>>;

pub struct Controllers {
    pub addresses: BTreeSet<String>,
    pub pace: Pace,
    credentials: Arc<Credentials>,
    announced: Announced,
    _listeners: JoinSet<()>,
}

impl Controllers {
    /// If `may_follow` is false, there is only one controller. It needs a tokio runtime.
    pub fn new(
        addresses: BTreeSet<String>,
        may_follow: bool,
        pace: Pace,
        credentials: Arc<Credentials>,
    ) -> Self {
        let announced = Announced::new(None);
        let listen = |address: &String| listen(address.clone(), pace, credentials.clone(), announced.clone());
        let _listeners = addresses.iter().filter(|_| may_follow).map(listen).collect();
        Self { addresses, pace, credentials, announced, _listeners }
    }

    /// The connection is closed as soon as another controller leads.
    pub async fn leader(&self) -> Result<Connection, WireError> {
        if let Some(only) = self.addresses.first().filter(|_| self._listeners.is_empty()) {
            return quic::dial_at(self.pace, only, Scope::Controller, &self.credentials).await;
        }
        let mut announced = self.announced.subscribe();
        let open = |leader: &Option<(Reign, Connection)>| {
            leader.clone().filter(|(_, connection)| connection.close_reason().is_none())
        };
        let found = tokio::time::timeout(PATIENCE, announced.wait_for(|leader| open(leader).is_some())).await;
        let found = found.ok().and_then(|leader| open(&*leader.ok()?));
        Ok(found.ok_or_else(|| io::Error::other("none of the controllers leads"))?.1)
    }
}

/// With nobody to hear of the next leader, a request to a dead one would wait for QUIC's timeout.
impl Drop for Controllers {
    fn drop(&mut self) {
        if let Some((_, leader)) = self.announced.send_replace(None) {
            leader.close(0u32.into(), b"the controllers have changed");
        }
    }
}

async fn listen(address: String, pace: Pace, credentials: Arc<Credentials>, announced: Announced) {
    loop {
        let hear = async {
            let connection = quic::dial_at(pace, &address, Scope::Controller, &credentials).await?;
            let (_asking, mut replies) = quic::open(&connection, &Opening::AwaitLeadership).await?;
            Ok::<_, WireError>((replies.read::<Reign>().await?.ok_or(WireError::Truncated)?, connection))
        };
        if let Ok((term, connection)) = hear.await {
            announced.send_modify(|leader| {
                let is_outdated = leader
                    .as_ref()
                    .is_some_and(|(later, theirs)| *later > term && theirs.close_reason().is_none());
                let former = if is_outdated {
                    Some((term, connection.clone()))
                } else {
                    leader.replace((term, connection.clone()))
                };
                former
                    .into_iter()
                    .for_each(|(_, former)| former.close(0u32.into(), b"another controller leads"));
            });
            connection.closed().await;
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// An error hangs up on the client, which then knows that the request may have taken effect.
pub async fn pass_on(
    leader: Option<Connection>,
    caller: User,
    request: Request,
    client: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Result<(), WireError> {
    let away = || Reply::Refused(RefusalCode::Unavailable.because("this host cannot reach the controller"));
    let safe_to_repeat = request.is_safe_to_repeat();
    let Some(leader) = leader else { return client.send(&away()).await };
    let Ok((_sending, mut replies)) = quic::open(&leader, &Opening::Forward { caller, request }).await else {
        return client.send(&away()).await;
    };
    let mut reply = match replies.read::<Reply>().await {
        Ok(Some(reply)) => reply,
        Ok(None) | Err(WireError::Io(_) | WireError::Truncated) if safe_to_repeat => away(),
        other => other?.ok_or(WireError::Truncated)?,
    };
    while reply.has_more() {
        client.send(&reply).await?;
        reply = replies.read().await?.ok_or(WireError::Truncated)?;
    }
    client.send(&reply).await
}
