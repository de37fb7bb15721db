//! PMIx, through libpmix, which is loaded and started only when a task first connects.
//!
//! Starting it takes tens of milliseconds, and most steps never use it. So tasks are given the
//! address of a gate, which relays to libpmix's own listener once there is one.

pub mod host;
mod library;

use crate::board::Board;
use crate::{PmiError, spawn};
use host::Host;
use parking_lot::Mutex;
use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::sync::{Arc, OnceLock};

/// A client looks for the newest of these that it knows.
const ADDRESS_VARIABLES: [&str; 5] =
    ["PMIX_SERVER_URI2", "PMIX_SERVER_URI21", "PMIX_SERVER_URI3", "PMIX_SERVER_URI4", "PMIX_SERVER_URI41"];

pub struct Gate {
    pub listener: TcpListener,
    address: SocketAddr,
    board: Arc<Board>,
    server: OnceLock<Result<Host, PmiError>>,
    made_dir: Mutex<bool>,
}

/// The names of the nodes, which to PMIx must differ even if two parts of a step share a host.
fn host_names(world: &crate::World) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let names = world.nodes.iter().map(|(name, _)| name).enumerate();
    names
        .map(|(at, name)| if seen.insert(name) { name.clone() } else { format!("{name}-part{at}") })
        .collect()
}

fn server_name(world: &crate::World) -> String {
    format!("{}-server", world.name)
}

impl Gate {
    pub fn new(listener: TcpListener, board: Arc<Board>) -> io::Result<Self> {
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            board,
            server: OnceLock::new(),
            made_dir: Mutex::new(false),
        })
    }

    /// What `PMIx_server_setup_fork` would give, with the gate's address.
    pub fn environment(&self, rank: u32) -> Vec<(String, String)> {
        let world = &self.board.world;
        let address = format!("{}.{};tcp4://{}", server_name(world), world.here, self.address);
        let variables = [
            ("PMIX_NAMESPACE", world.name.clone()),
            ("PMIX_RANK", rank.to_string()),
            ("PMIX_HOSTNAME", host_names(world).swap_remove(world.here)),
            ("PMIX_SECURITY_MODE", "native".into()),
            // The one store that needs nothing set up before the task starts.
            ("PMIX_GDS_MODULE", "hash".into()),
            ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC".into()),
            ("PMIX_SERVER_TMPDIR", world.dir.display().to_string()),
        ];
        let addresses = ADDRESS_VARIABLES.map(|name| (name, address.clone()));
        variables.into_iter().chain(addresses).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// Takes a caller that is waiting.
    pub fn admit(self: &Arc<Self>) -> io::Result<()> {
        let (gate, (caller, _)) = (self.clone(), self.listener.accept()?);
        // libpmix needs more stack than a relay does.
        std::thread::Builder::new().name("pmix".into()).spawn(move || gate.relay(caller)).map(drop)
    }

    pub fn clean_up(&self) {
        if *self.made_dir.lock() {
            // Nobody is left to tell, and the folder is beneath the job's own.
            let _ = fs::remove_dir_all(&self.board.world.dir);
        }
    }

    fn relay(&self, mut caller: TcpStream) -> io::Result<()> {
        // A lone task may be a shell that runs many programs, and libpmix takes no rank back that it lost.
        let own = OnceLock::new();
        let host = if self.board.world.size() == 1 { &own } else { &self.server };
        let mut server = match host.get_or_init(|| self.start()) {
            Ok(host) => TcpStream::connect(host.address)?,
            Err(error) => {
                // A task names its namespace when it connects. Anything else must not end the step.
                let (mut greeting, name) = ([0; 1024], self.board.world.name.as_bytes());
                let length = caller.read(&mut greeting)?;
                if greeting[..length].windows(name.len()).any(|window| window == name) {
                    self.board.exchange.abort(1, &error.to_string());
                }
                // Closing would let the task go on as a world of one.
                return io::copy(&mut caller, &mut io::sink()).map(drop);
            }
        };
        [&caller, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
        let (mut from_caller, mut to_server) = (caller.try_clone()?, server.try_clone()?);
        spawn(move || {
            drop((io::copy(&mut from_caller, &mut to_server), to_server.shutdown(Shutdown::Write)))
        })?;
        io::copy(&mut server, &mut caller).and(caller.shutdown(Shutdown::Write))
    }

    fn start(&self) -> Result<Host, PmiError> {
        let mut made_dir = self.made_dir.lock();
        if !*made_dir {
            DirBuilder::new().mode(0o700).create(&self.board.world.dir)?;
            *made_dir = true;
        }
        host::start(&self.board)
    }
}
