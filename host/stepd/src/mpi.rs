//! Joins the node's PMI server to those of the other nodes, with the client as the hub.

use bytes::Bytes;
use muster_pmi::{Exchange, Offer, Server, World};
use muster_step::link::Port;
use muster_step::{Brief, FromHelper};
use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

#[derive(Default)]
pub struct Mpi(Option<(Server, mpsc::Sender<Vec<Bytes>>)>);

struct ThroughClient {
    client: Port<FromHelper>,
    answers: Mutex<mpsc::Receiver<Vec<Bytes>>>,
}

impl Exchange for ThroughClient {
    fn allgather(&self, data: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
        let answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        self.client.post(FromHelper::Contribution(data.into()));
        Ok(answers.recv().map_err(io::Error::other)?.into_iter().map(Vec::from).collect())
    }

    fn abort(&self, status: i32, message: &str) {
        self.client.post(FromHelper::Abort { status, message: message.into() });
    }
}

impl Mpi {
    /// `here` is this helper's place among the step's.
    pub fn start(
        brief: &Brief,
        here: usize,
        offer: Option<&str>,
        environment: Bytes,
        client: Port<FromHelper>,
    ) -> io::Result<Self> {
        let (steps, offer) =
            (&brief.step.world, offer.map_or(Ok(Offer::Auto), str::parse).map_err(io::Error::other)?);
        let nodes =
            steps.iter().flat_map(|step| &step.nodes).map(|share| (share.node.clone(), share.ranks.clone()));
        let (id, key) = (steps[0].id, steps[0].key);
        let name = format!("muster.{}.{}.{}", id.run.job, id.run.attempt, id.number);
        let dir = std::env::temp_dir().join(format!("{name}.{here}.{:x}", key as u32));
        let pmix_program = std::env::current_exe()?.with_file_name("musterd");
        let (gathered, answers) = mpsc::channel();
        let exchange = Arc::new(ThroughClient { client, answers: Mutex::new(answers) });
        let server = Server::start(
            World { name, nodes: nodes.collect(), here, dir, pmix_program, environment },
            offer,
            exchange,
        );
        Ok(Self(Some((server.map_err(io::Error::other)?, gathered))))
    }

    /// The next task to be started inherits `slot`, which has the number that PMI clients are told.
    pub fn prepare(&self, rank: u32, command: &mut Command, slot: &mut OwnedFd) -> io::Result<()> {
        let Some((server, _)) = &self.0 else { return Ok(()) };
        let setup = server.prepare(rank).map_err(io::Error::other)?;
        command.envs(setup.environment);
        Ok(setup.socket.map_or(Ok(()), |socket| nix::unistd::dup2(socket, slot))?)
    }

    pub fn gathered(&self, all: Vec<Bytes>) {
        if let Some((_, gathered)) = &self.0 {
            let _ = gathered.send(all);
        }
    }

    /// Whether the others would wait for it for ever.
    pub fn task_ended(&self, rank: u32) -> bool {
        self.0.as_ref().is_some_and(|(server, _)| server.task_ended(rank))
    }
}
