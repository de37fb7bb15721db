//! The loop that joins core, runtime, store and wire.
//!
//! One thread serves sockets and one owns the core and commits. Admission, planning and event
//! hooks have a thread each, so that a slow plugin holds up only its own kind of work. Of several
//! controllers, only the leader has those.

mod admission;
mod appointed;
mod audit;
mod crowd;
mod disk;
mod driver;
mod enrolment;
mod events;
mod examine;
mod fence;
mod groups;
mod hosts;
mod insight;
mod leading;
mod listing;
mod node_session;
mod planning;
mod plugins;
mod reconfigure;
mod requests;
mod search;
mod sessions;
mod steps;
mod tokens;
mod turns;
mod worker;

use hosts::Front;
use muster_model::config::{Config, ConfigError};
use muster_model::{Timestamp, hostlist};
use muster_replica::{Leadership, Replica, ReplicaError};
use muster_runtime::PluginError;
use muster_store::{Store, StoreError};
use muster_wire::leader::Controllers;
use muster_wire::relay::Relay;
use muster_wire::{Authority, Credentials, Pace, SOCKET, Scope, WireError, local, quic};
use std::io;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// In a controller's folder.
pub const STORE: &str = "store";

#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("{}: {cause}", path.display())]
    Config { path: PathBuf, cause: Box<ConfigError> },
    #[error("{what}: {cause}")]
    Io { what: String, cause: io::Error },
    #[error("the configuration has no controller named {0}")]
    Unknown(String),
    #[error("the certificate in the folder of {name} is that of {certified}")]
    Certificate { name: String, certified: String },
    #[error("{0}\nEvery controller needs a copy of the folder that `muster init` made.")]
    NoAuthority(WireError),
    #[error("{cause}\n{advice}")]
    Damaged { cause: String, advice: String },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Replica(#[from] ReplicaError),
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error(transparent)]
    Refused(#[from] muster_model::Refusal),
    #[error(transparent)]
    Wire(#[from] WireError),
}

#[derive(PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// Its core has to go, and the surest way is a new process image.
    StartAfresh,
}

/// One controller, whether or not it leads.
#[derive(Clone)]
struct Own {
    name: String,
    /// Of its dashboard.
    web_url: Option<String>,
    config_path: PathBuf,
    folder: PathBuf,
    store: Store,
    relay: Arc<Relay>,
    authority: Arc<Authority>,
}

fn failed(what: impl std::fmt::Display) -> impl FnOnce(io::Error) -> ControllerError {
    move |cause| ControllerError::Io { what: what.to_string(), cause }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn parse_config(text: &str, path: &Path) -> Result<Config, ControllerError> {
    let parsed = Config::parse(text, path.parent().unwrap_or(path));
    parsed.map_err(|cause| ControllerError::Config { path: path.to_owned(), cause: Box::new(cause) })
}

fn read_config(path: &Path) -> Result<(Config, String), ControllerError> {
    let text = std::fs::read_to_string(path).map_err(failed(path.display()))?;
    Ok((parse_config(&text, path)?, text))
}

/// Serves as the controller with this name until TERM or INT, or until its store fails or it is deposed.
/// The caller holds its folder's lock.
pub fn run(config_path: &Path, name: &str, web_url: Option<String>) -> Result<Ending, ControllerError> {
    let config_path = std::path::absolute(config_path).map_err(failed(config_path.display()))?;
    let (config, _) = read_config(&config_path)?;
    let advice = disk::how_to_restore(&config, &config_path, name);
    let io = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failed("cannot start tokio"))?;
    let outcome = io.block_on(async {
        let mut term = signal(SignalKind::terminate()).map_err(failed("cannot catch signals"))?;
        tokio::select! {
            biased;
            _ = term.recv() => Ok(Ending::Stopped),
            _ = tokio::signal::ctrl_c() => Ok(Ending::Stopped),
            ended = serve(config_path, config, name, web_url, &advice) => ended,
        }
    });
    // Whatever was acknowledged is durable, so nothing needs to be waited for.
    io.shutdown_background();
    match outcome {
        Err(ControllerError::Replica(cause @ ReplicaError::Deposed(_))) => {
            tracing::warn!("{cause}");
            Ok(Ending::StartAfresh)
        }
        Err(ControllerError::Store(cause)) if cause.is_damage() => {
            Err(ControllerError::Damaged { cause: cause.to_string(), advice })
        }
        other => other,
    }
}

async fn serve(
    config_path: PathBuf,
    config: Config,
    name: &str,
    web_url: Option<String>,
    advice: &str,
) -> Result<Ending, ControllerError> {
    let (folder, members) = (config.controller_dir(name), config.controller.all());
    let address = members.get(name).ok_or_else(|| ControllerError::Unknown(name.into()))?;
    let authority = Arc::new(Authority::load(&config.authority_dir()).map_err(ControllerError::NoAuthority)?);
    let credentials = Arc::new(match Credentials::are_in(&folder) {
        true => Credentials::load(&folder)?,
        false => authority.issue(&folder, name, Scope::Controller)?,
    });
    if credentials.holder().name != name {
        return Err(ControllerError::Certificate {
            name: name.into(),
            certified: credentials.holder().name.clone(),
        });
    }
    tokio::spawn(enrolment::keep_renewing_own(authority.clone(), credentials.clone()));
    let relay = Relay::new(credentials.clone());
    relay.advertise(address.clone());
    disk::explain_panics(advice.into());
    disk::make_room(&folder);
    let store = Store::open(&folder.join(STORE))?;
    let replica = match Replica::is_needed(&store, &config.controller)? {
        true => Some(Replica::start(store.clone(), &folder, members.clone(), credentials.clone()).await?),
        false => None,
    };
    let own = Own { name: name.into(), web_url, config_path, folder, store, relay, authority };
    let front = Arc::new(Front {
        relay: own.relay.clone(),
        replica: replica.clone(),
        service: watch::Sender::new(None),
        others: watch::Sender::new(None),
        addresses: watch::Sender::new(members.values().cloned().collect()),
    });

    let resolve = || address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound.into());
    let bound = config
        .controller
        .listen
        .map_or_else(resolve, Ok)
        .map_err(failed(format!("cannot resolve {address}")))?;
    let socket = own.folder.join(SOCKET);
    let listed =
        config.nodes.iter().map(|group| hostlist::expand(&group.names).map_or(0, |names| names.len()));
    let pace = Pace::for_nodes(listed.sum::<usize>().max(own.store.host_keys()?.len()));
    let hosts = hosts::listen(quic::bind(bound)?, pace, credentials.clone(), front.clone());
    tokio::spawn(hosts::serve_local(local::bind(&socket).map_err(failed(socket.display()))?, front.clone()));
    let lead = async {
        let leadership = match &replica {
            Some(replica) => {
                tracing::info!("{name} of {} is following at {address}", config.cluster);
                Some(follow(&own, &config, replica, &front, credentials).await?)
            }
            None => None,
        };
        leading::lead(own, leadership, &front).await
    };
    tokio::select! {
        biased;
        Err(error) = hosts => Err(error.into()),
        ended = lead => ended,
    }
}

/// Until this controller is elected, it keeps track of the others, and has their plugins compiled.
async fn follow(
    own: &Own,
    config: &Config,
    replica: &Replica,
    front: &Front,
    credentials: Arc<Credentials>,
) -> Result<Leadership, ControllerError> {
    let standby = plugins::Standby::start(&config.cache_dir(), own.store.clone())?;
    let keep_up = async {
        let mut last_text = None;
        loop {
            let text = own.store.config()?;
            if front.others.borrow().is_none() || text != last_text {
                let applied = text.as_ref().and_then(|text| parse_config(text, &own.config_path).ok());
                let mut members = applied.as_ref().unwrap_or(config).controller.all();
                front.addresses.send_replace(members.values().cloned().collect());
                members.remove(&own.name);
                let addresses = members.into_values().collect();
                if front.others.borrow().as_ref().is_none_or(|others| others.addresses != addresses) {
                    let others = Controllers::new(addresses, true, Pace::default(), credentials.clone());
                    front.others.send_replace(Some(Arc::new(others)));
                }
                last_text = text;
            }
            standby.catch_up().await;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        elected = replica.until_leader() => Ok(elected?),
        failed = keep_up => failed,
    }
}
