//! Staying connected to the controller, and hearing what it says.

use super::plugin_host::PluginHost;
use super::plugins::Plugins;
use super::surveys::Surveys;
use muster_wire::leader::Controllers;
use muster_wire::{Credentials, FrameWriter, FromNode, NodeSetup, Opening, ToNode, WireError, quic};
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
    pub credentials: Arc<Credentials>,
    pub plugins: PluginHost,
    pub surveys: Surveys,
    /// The connection, while there is one.
    pub online: watch::Sender<Option<Connection>>,
}

impl Dialer {
    pub async fn stay_connected(&self, events: mpsc::Sender<Event>) -> Infallible {
        let (mut plugins, mut pause, mut last_cause) = (Arc::default(), FIRST_PAUSE, String::new());
        let mut controllers = self.controllers();
        loop {
            if controllers.addresses != self.known_addresses() {
                controllers = self.controllers();
            }
            let began = Instant::now();
            let Err(error) = self.session(&controllers, &events, &mut plugins).await;
            // A stream's own error says only that the connection was lost.
            let closed = self.online.borrow().as_ref().and_then(Connection::close_reason);
            let cause = closed.map_or_else(|| error.to_string(), |reason| reason.to_string());
            self.hang_up();
            let _ = events.send(Event::Closed).await;
            if cause != last_cause {
                tracing::warn!("no session with the controller at {}: {cause}", self.addresses.join(", "));
                last_cause = cause;
            }
            // Only a controller that turns the node away at once is given a rest.
            pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            sleep(pause).await;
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

    fn controllers(&self) -> Controllers {
        let addresses = self.known_addresses();
        Controllers::new(addresses.clone(), addresses.len() > 1, self.credentials.clone())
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
        controllers: &Controllers,
        events: &mpsc::Sender<Event>,
        plugins: &mut Arc<Plugins>,
    ) -> Result<Infallible, WireError> {
        let connection = controllers.leader().await?;
        tokio::select! {
            ended = self.listen(&connection, events, plugins) => ended,
            ended = self.plugins.answer_questions(&connection) => ended,
        }
    }

    async fn listen(
        &self,
        connection: &Connection,
        events: &mpsc::Sender<Event>,
        plugins: &mut Arc<Plugins>,
    ) -> Result<Infallible, WireError> {
        let (writer, mut reader) = quic::open(connection, &Opening::Session).await?;
        self.online.send_replace(Some(connection.clone()));
        let mut unregistered = Some(writer);
        loop {
            let event = match reader.read().await?.ok_or_else(|| io::Error::other("it ended the session"))? {
                // Nothing more is read meanwhile, since the launches that follow are to use these plugins.
                ToNode::Setup(setup) => {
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
