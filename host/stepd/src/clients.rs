//! The helper's links: to the client that started the step, and to any that attach.

use muster_model::{Refusal, RefusalCode};
use muster_step::link::{Link, Port};
use muster_step::{FromHelper, Hello, Ticket, ToHelper};
use muster_wire::{FrameReader, FrameWriter, Reply, Request, WireError, local, relay};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// An onlooker that cannot be reached must not hold the tasks' output up for long.
const ONLOOKER_PATIENCE: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 32;

pub enum Heard {
    Message(Client, ToHelper),
    /// It will not be back.
    Gone(Client),
}

#[derive(Clone)]
pub struct Client {
    pub port: Port<FromHelper>,
    /// It started the step, which ends with it.
    pub is_first: bool,
}

pub struct Clients {
    node: String,
    socket: PathBuf,
    heard: mpsc::Sender<Heard>,
    ports: Mutex<Vec<Port<FromHelper>>>,
}

impl Clients {
    pub fn new(node: String, socket: PathBuf) -> (Arc<Self>, mpsc::Receiver<Heard>) {
        let (heard, receiver) = mpsc::channel(16);
        (Arc::new(Self { node, socket, heard, ports: Mutex::default() }), receiver)
    }

    /// `helper` is this one's place among those that the client expects.
    pub fn add(self: &Arc<Self>, ticket: Ticket, helper: usize, is_first: bool) -> Port<FromHelper> {
        let (link, port) = Link::new();
        let mut ports = self.ports();
        if ports.len() < MAX_CLIENTS {
            ports.push(port.clone());
            let (this, client) = (self.clone(), Client { port: port.clone(), is_first });
            tokio::spawn(async move {
                tokio::select! {
                    () = this.heard.closed() => {}
                    () = this.keep(link, ticket, helper, client) => {}
                }
            });
        }
        port
    }

    pub fn post(&self, message: &FromHelper) {
        self.ports().iter().for_each(|port| port.post(message.clone()));
    }

    /// Waits for the slowest of them.
    pub async fn send(&self, message: FromHelper) {
        let ports = self.ports().clone();
        for port in ports {
            port.send(message.clone()).await;
        }
    }

    /// For a client that has said goodbye.
    pub fn remove(&self, client: &Client) {
        self.ports().retain(|port| !port.is_same(&client.port));
    }

    pub fn are_gone(&self) -> bool {
        self.ports().is_empty()
    }

    fn ports(&self) -> MutexGuard<'_, Vec<Port<FromHelper>>> {
        let mut ports = self.ports.lock().unwrap_or_else(PoisonError::into_inner);
        ports.retain(|port| !port.is_closed());
        ports
    }

    /// Silence from the daemons never ends a step. Only word that its client has gone does.
    async fn keep(&self, mut link: Link<FromHelper>, ticket: Ticket, helper: usize, client: Client) {
        let (mut last_seen, mut pause) = (Instant::now(), FIRST_PAUSE);
        while client.is_first || last_seen.elapsed() < ONLOOKER_PATIENCE {
            match self.dial(&ticket).await {
                Ok(Ok(stream)) => {
                    let (began, (read, write)) = (Instant::now(), stream.split());
                    let mut writer = FrameWriter::new(write);
                    if writer.send(&Hello { secret: ticket.secret, helper }).await.is_ok() {
                        let wrap = |message| Heard::Message(client.clone(), message);
                        let _ = link.carry(FrameReader::new(read), writer.get_mut(), &self.heard, wrap).await;
                    }
                    last_seen = Instant::now();
                    pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
                }
                Ok(Err(refusal)) if refusal.code != RefusalCode::Unavailable => break,
                Ok(Err(_)) | Err(_) => {}
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        drop(link);
        let _ = self.heard.send(Heard::Gone(client)).await;
    }

    async fn dial(
        &self,
        Ticket { meeting, always_relay, .. }: &Ticket,
    ) -> Result<Result<muster_wire::Stream, Refusal>, WireError> {
        // Several daemons may share a machine. The place's name is random, so it is here only if the client is.
        let is_own_node = meeting.host.name == self.node;
        if is_own_node || !always_relay {
            let entered = relay::enter(meeting.place, nix::unistd::geteuid().as_raw());
            if is_own_node || entered.is_ok() {
                return Ok(entered);
            }
        }
        let mut stream = local::connect_async(&self.socket)?;
        FrameWriter::new(&mut stream).send(&Request::Dial(meeting.clone())).await?;
        match FrameReader::new(&mut stream).read().await?.ok_or(WireError::Truncated)? {
            Reply::Refused(refusal) => Ok(Err(refusal)),
            _ => Ok(Ok(stream)),
        }
    }
}
