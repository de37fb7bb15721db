//! Joins the node's PMI server to those of the other nodes, with the client as the hub.

use bytes::Bytes;
use muster_model::Step;
use muster_pmi::{Exchange, Offer, Server, World};
use muster_step::link::Port;
use muster_step::{Brief, FromHelper, Work};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

/// A server's thread lasts as long as the process. So a helper can go on to another step only with no
/// server, or with one that the next step can use: for a lone task, which never called on it.
pub struct Mpi {
    serving: Option<Serving>,
    /// The last step's server, if this step has no use for it.
    idle: Option<Serving>,
    /// It has the number at which tasks look for their PMI socket, until a step's tasks have been given one.
    slot: Option<OwnedFd>,
    is_spent: bool,
}

struct Serving {
    server: Server,
    exchange: Arc<ThroughClient>,
    gathered: mpsc::Sender<Vec<Bytes>>,
    /// It is made when a task first connects.
    dir: PathBuf,
    environment: Bytes,
}

struct ThroughClient {
    client: Mutex<Port<FromHelper>>,
    answers: Mutex<mpsc::Receiver<Vec<Bytes>>>,
}

impl ThroughClient {
    fn client(&self) -> std::sync::MutexGuard<'_, Port<FromHelper>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Exchange for ThroughClient {
    fn allgather(&self, data: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
        let answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        self.client().post(FromHelper::Contribution(data.into()));
        Ok(answers.recv().map_err(io::Error::other)?.into_iter().map(Vec::from).collect())
    }

    fn abort(&self, status: i32, message: &str) {
        self.client().post(FromHelper::Abort { status, message: message.into() });
    }
}

impl Mpi {
    pub fn new(slot: OwnedFd) -> Self {
        Self { serving: None, idle: None, slot: Some(slot), is_spent: false }
    }

    /// `here` is this helper's place among the step's.
    pub fn begin(
        &mut self,
        brief: &Brief,
        here: usize,
        work: &Work,
        client: Port<FromHelper>,
    ) -> io::Result<()> {
        let offer = work.mpi.as_deref().map_or(Ok(Offer::Auto), str::parse).map_err(io::Error::other)?;
        if offer == Offer::None {
            return Ok(());
        }
        let is_lone = offer == Offer::Auto && brief.step.world.iter().map(Step::tasks).sum::<u32>() == 1;
        self.serving = self.idle.take_if(|idle| is_lone && idle.environment == work.environment);
        self.is_spent = !is_lone || self.idle.is_some();
        match &self.serving {
            Some(serving) => *serving.exchange.client() = client,
            None => {
                self.serving = Some(Serving::start(brief, here, offer, work.environment.clone(), client)?)
            }
        }
        Ok(())
    }

    /// The next task to be started inherits the slot.
    pub fn prepare(&mut self, rank: u32, command: &mut Command) -> io::Result<()> {
        let Some(Serving { server, .. }) = &self.serving else { return Ok(()) };
        let setup = server.prepare(rank).map_err(io::Error::other)?;
        command.envs(setup.environment);
        let handed = setup.socket.zip(self.slot.as_mut());
        Ok(handed.map_or(Ok(()), |(socket, slot)| nix::unistd::dup2(socket, slot))?)
    }

    /// Lets go of the last task's socket.
    pub fn tasks_started(&mut self) {
        self.slot.take_if(|_| self.is_spent);
    }

    pub fn gathered(&self, all: Vec<Bytes>) {
        if let Some(Serving { gathered, .. }) = &self.serving {
            let _ = gathered.send(all);
        }
    }

    /// Whether the others would wait for it for ever. A server that may be used again has no others.
    pub fn task_ended(&self, rank: u32) -> bool {
        self.is_spent && self.serving.as_ref().is_some_and(|serving| serving.server.task_ended(rank))
    }

    /// Says whether another step can follow. If not, the server's files are removed.
    pub fn end(&mut self) -> bool {
        let serving = self.serving.take();
        if self.is_spent || serving.as_ref().is_some_and(|serving| serving.dir.exists()) {
            return false;
        }
        self.idle = serving.or(self.idle.take());
        true
    }
}

impl Serving {
    fn start(
        brief: &Brief,
        here: usize,
        offer: Offer,
        environment: Bytes,
        client: Port<FromHelper>,
    ) -> io::Result<Self> {
        let steps = &brief.step.world;
        let nodes =
            steps.iter().flat_map(|step| &step.nodes).map(|share| (share.node.clone(), share.ranks.clone()));
        let (id, key) = (steps[0].id, steps[0].key);
        let name = format!("muster.{}.{}.{}", id.run.job, id.run.attempt, id.number);
        let dir = std::env::temp_dir().join(format!("{name}.{here}.{:x}", key as u32));
        let pmix_program = std::env::current_exe()?.with_file_name("musterd");
        let world = World {
            name,
            nodes: nodes.collect(),
            here,
            dir: dir.clone(),
            pmix_program,
            environment: environment.clone(),
        };
        let (gathered, answers) = mpsc::channel();
        let exchange = Arc::new(ThroughClient { client: Mutex::new(client), answers: Mutex::new(answers) });
        let server = Server::start(world, offer, exchange.clone()).map_err(io::Error::other)?;
        Ok(Self { server, exchange, gathered, dir, environment })
    }
}
