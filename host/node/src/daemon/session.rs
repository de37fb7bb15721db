//! Staying connected to the controller, and hearing what it says.

use super::plugin_host::PluginHost;
use super::plugins::Plugins;
use super::surveys::Surveys;
use muster_wire::leader::Controllers;
use muster_wire::{Credentials, FrameWriter, FromNode, NodeSetup, Opening, Pace, ToNode, WireError, quic};
use quinn::{Connection, SendStream};
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub enum Event {
    /// The plugins of a `Setup` are running. The first of a session brings the way to answer.
    Prepared {
        setup: Box<NodeSetup>,
        plugins: Arc<Plugins>,
        opened: Option<FrameWriter<SendStream>>,
    },
    Message(ToNode),
    /// For the controller, if there is a session.
    Tell(FromNode),
    Closed,
}

pub struct Dialer {
    /// As the node's own configuration has them.
    pub addresses: Vec<String>,
    /// Holds those that the controller last named.
    pub learned: std::path::PathBuf,
    /// Holds the latest era that a controller has named.
    pub era: std::path::PathBuf,
    pub credentials: Arc<Credentials>,
    pub relay: Arc<muster_wire::relay::Relay>,
    pub plugins: PluginHost,
    pub surveys: Surveys,
    /// The connection, while there is one.
    pub online: watch::Sender<Option<Connection>>,
}

impl Dialer {
    pub async fn stay_connected(&self, events: mpsc::Sender<Event>) -> Infallible {
        let (mut plugins, mut pause, mut last_cause) = (Arc::default(), FIRST_PAUSE, String::new());
        let mut pace = Pace::default();
        let mut controllers = self.controllers(pace);
        loop {
            if controllers.addresses != self.known_addresses() || controllers.pace != pace {
                controllers = self.controllers(pace);
            }
            let began = Instant::now();
            let cause = match controllers.leader().await {
                Ok(connection) => {
                    let Err(error) = self.session(&connection, &events, &mut plugins, &mut pace).await;
                    // A stream's own error says only that the connection was lost.
                    let cause =
                        connection.close_reason().map_or_else(|| error.to_string(), |it| it.to_string());
                    connection.close(0u32.into(), b"the node hung up");
                    cause
                }
                Err(error) => error.to_string(),
            };
            self.hang_up();
            let _ = events.send(Event::Closed).await;
            if cause != last_cause {
                tracing::warn!("no session with the controller at {}: {cause}", self.addresses.join(", "));
                last_cause = cause;
            }
            // Only a controller that turns the node away at once is given a rest.
            pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            // With several controllers, the connection to the next is open already.
            let must_dial_again = controllers.addresses.len() == 1 && controllers.pace == pace;
            sleep(if must_dial_again { pause + pace.stagger() } else { pause }).await;
        }
    }

    pub fn hang_up(&self) {
        if let Some(connection) = self.online.send_replace(None) {
            connection.close(0u32.into(), b"the node hung up");
        }
    }

    fn known_addresses(&self) -> std::collections::BTreeSet<String> {
        let learned = std::fs::read_to_string(&self.learned).unwrap_or_default();
        learned.lines().map(String::from).chain(self.addresses.clone()).collect()
    }

    fn controllers(&self, pace: Pace) -> Controllers {
        let addresses = self.known_addresses();
        Controllers::new(addresses.clone(), addresses.len() > 1, pace, self.credentials.clone())
    }

    /// An error ends the session, so that the next begins with all of them.
    fn learn(&self, addresses: &[String]) -> io::Result<()> {
        let known = self.known_addresses();
        if addresses.iter().all(|address| known.contains(address)) {
            return Ok(());
        }
        match std::fs::write(&self.learned, addresses.join("\n")) {
            Ok(()) => return Err(io::Error::other("there are more controllers now")),
            Err(error) => tracing::error!(
                "cannot keep the controllers' addresses in {}: {error}",
                self.learned.display()
            ),
        }
        Ok(())
    }

    async fn session(
        &self,
        connection: &Connection,
        events: &mpsc::Sender<Event>,
        plugins: &mut Arc<Plugins>,
        pace: &mut Pace,
    ) -> Result<Infallible, WireError> {
        tokio::select! {
            ended = self.listen(connection, events, plugins, pace) => ended,
            ended = self.plugins.answer_questions(connection, &self.relay) => ended,
            never = self.keep_renewing(connection) => match never {},
        }
    }

    async fn keep_renewing(&self, connection: &Connection) -> Infallible {
        loop {
            let renew = async {
                let (_asking, mut replies) = quic::open(connection, &Opening::Renew).await?;
                self.credentials.renew(&replies.read::<String>().await?.ok_or(WireError::Truncated)?)
            };
            if self.credentials.are_due()
                && let Err(error) = renew.await
            {
                tracing::warn!("cannot renew this host's certificate yet: {error}");
            }
            sleep(muster_wire::RENEWAL_CHECK).await;
        }
    }

    /// A controller from before a restore knows nothing of the jobs since, and would have them killed.
    fn check_era(&self, era: u64) -> io::Result<()> {
        let latest = std::fs::read_to_string(&self.era).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
        if era < latest {
            let path = self.era.display();
            return Err(io::Error::other(format!(
                "its store is from before a restore that this node has seen; to go back to it, remove {path}"
            )));
        }
        if era > latest
            && let Err(error) = std::fs::write(&self.era, era.to_string())
        {
            tracing::error!("cannot write {}: {error}", self.era.display());
        }
        Ok(())
    }

    async fn listen(
        &self,
        connection: &Connection,
        events: &mpsc::Sender<Event>,
        plugins: &mut Arc<Plugins>,
        pace: &mut Pace,
    ) -> Result<Infallible, WireError> {
        let (writer, mut reader) = quic::open(connection, &Opening::Session).await?;
        let mut unregistered = Some(writer);
        loop {
            let event = match reader.read().await?.ok_or_else(|| io::Error::other("it ended the session"))? {
                // Nothing more is read meanwhile, since the launches that follow are to use these plugins.
                ToNode::Setup(setup) => {
                    self.check_era(setup.era)?;
                    if unregistered.is_some() && std::mem::replace(pace, setup.pace) != setup.pace {
                        return Err(io::Error::other("a cluster of this size takes another pace").into());
                    }
                    self.online.send_replace(Some(connection.clone()));
                    let started = plugins.follow(&setup, &self.plugins, connection);
                    let ((), started) = tokio::join!(self.surveys.follow(&setup.declared), started);
                    *plugins = Arc::new(started?);
                    tracing::info!("set up by the controller at {}", connection.remote_address());
                    Event::Prepared { setup, plugins: plugins.clone(), opened: unregistered.take() }
                }
                ToNode::Controllers(addresses) => {
                    self.learn(&addresses)?;
                    continue;
                }
                message => Event::Message(message),
            };
            let _ = events.send(event).await;
        }
    }
}
