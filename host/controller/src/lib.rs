//! The loop that joins core, runtime, store and wire.
//!
//! One thread serves sockets and one owns the core and commits. Admission, planning and event
//! hooks have a thread each, so that a slow plugin holds up only its own kind of work.

mod admission;
mod crowd;
mod driver;
mod events;
mod groups;
mod hosts;
mod insight;
mod listing;
mod planning;
mod plugins;
mod requests;
mod sessions;
mod steps;
mod worker;

use driver::{Driver, Handle};
use muster_core::Core;
use muster_model::Timestamp;
use muster_model::config::{Config, ConfigError};
use muster_runtime::PluginError;
use muster_store::{Store, StoreError};
use muster_wire::{Credentials, SOCKET, WireError, local, quic};
use plugins::{Faults, Plugins};
use requests::Service;
use std::io;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::signal::unix::{SignalKind, signal};
use worker::Worker;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("{}: {cause}", path.display())]
    Config { path: PathBuf, cause: Box<ConfigError> },
    #[error("{what}: {cause}")]
    Io { what: String, cause: io::Error },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Load(#[from] muster_core::MissingSpec),
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error(transparent)]
    Refused(#[from] muster_model::Refusal),
    #[error(transparent)]
    Wire(#[from] WireError),
}

fn failed(what: impl std::fmt::Display) -> impl FnOnce(io::Error) -> ControllerError {
    move |cause| ControllerError::Io { what: what.to_string(), cause }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn read_config(path: &Path) -> Result<Config, ControllerError> {
    let text = std::fs::read_to_string(path).map_err(failed(path.display()))?;
    let parsed = Config::parse(&text, path.parent().unwrap_or(path));
    parsed.map_err(|cause| ControllerError::Config { path: path.to_owned(), cause: Box::new(cause) })
}

/// Serves until TERM or INT, or until the store fails. The caller holds the state folder's lock.
pub fn run(config_path: &Path) -> Result<(), ControllerError> {
    let config_path = std::path::absolute(config_path).map_err(failed(config_path.display()))?;
    let config = read_config(&config_path)?;
    let folder = config.controller_dir();
    let credentials = Arc::new(Credentials::load(&folder)?);
    let relay = muster_wire::relay::Relay::new(credentials.clone());
    relay.advertise(config.controller.address.clone());
    let store = Store::open(&folder.join("store"))?;
    let mut stored = store.load(now().minus_seconds(config.settings.keep_finished_seconds.max(60).into()))?;
    let roster = stored.roster.take();
    let own_uid = nix::unistd::geteuid();
    if let Some(own) =
        nix::unistd::User::from_uid(own_uid).ok().flatten().filter(|_| stored.accounts.version == 0)
    {
        stored.accounts.enrol(&own.name);
    }
    let core = Core::load(config.clone(), stored, own_uid.as_raw(), now())?;

    let (faults, threads) = (Faults::default(), failed("cannot start a thread"));
    let start_threads = || {
        let (handle, inbox) = Handle::new();
        let (planner, gave_way) = planning::start(handle.clone(), faults.clone())?;
        let admission = Worker::start("admission", admission::Chain::new(handle.clone(), faults.clone()))?;
        let events = events::Events::start(config.cluster.clone(), handle.clone(), faults.clone())?;
        let users =
            plugins::Users { core: handle, planner, admission, events, nodes: plugins::Nodes::default() };
        Ok((users.clone(), gave_way, Driver::start(core, store.clone(), users, inbox)?))
    };
    let (users, gave_way, stopped) = start_threads().map_err(threads)?;
    let plugins = Plugins::start(&config, store.clone(), roster, users.clone(), faults)?;
    plugins.replace_those_that_give_way(gave_way).map_err(failed("cannot start a thread"))?;
    let service =
        Arc::new(Service { config_path, store, plugins, users, relay, estimates: Default::default() });

    let io = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failed("cannot start tokio"))?;
    let outcome = io.block_on(async {
        let socket = folder.join(SOCKET);
        let endpoint = quic::listen(listen_address(&config)?, &credentials)?;
        tokio::spawn(hosts::serve_local(local::bind(&socket).map_err(failed(socket.display()))?, service.clone()));
        tokio::spawn(hosts::serve_hosts(endpoint.clone(), service.clone()));
        tokio::spawn(expire_history(service.users.core.clone()));
        let mut term = signal(SignalKind::terminate()).map_err(failed("cannot catch signals"))?;
        tracing::info!("controller of {} is serving at {}", config.cluster, config.controller.address);
        tokio::select! {
            _ = term.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
            error = stopped => Err(error.unwrap_or_else(|_| StoreError::Damaged("its writer stopped".into())).into()),
        }
    });
    // Whatever was acknowledged is durable, so nothing needs to be waited for.
    io.shutdown_background();
    outcome
}

fn listen_address(config: &Config) -> Result<std::net::SocketAddr, ControllerError> {
    let address = &config.controller.address;
    let resolve = || address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound.into());
    config.controller.listen.map_or_else(resolve, Ok).map_err(failed(format!("cannot resolve {address}")))
}

async fn expire_history(core: Handle) {
    loop {
        // In small steps, between which the core does other work.
        while core.ask(Driver::expire_history).await == Ok(true) {}
        tokio::time::sleep(EXPIRY_INTERVAL).await;
    }
}
