//! The HTTP API, the metrics and the dashboard.
//!
//! This is a client of the controller's socket, which acts for the user of each request's token. So it has no rules of
//! its own on who may do what, and keeps nothing between requests.

mod assets;
mod cluster;
mod events;
mod jobs;
mod metrics;
mod openapi;
mod plugins;
mod problem;
mod records;
mod routes;
mod serving;
mod session;
mod submit;
mod tls;

use muster_model::config::Config;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum WebError {
    #[error("cannot listen for HTTP at {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot use {} for TLS: {cause}", path.display())]
    Tls { path: PathBuf, cause: String },
    #[error("cannot start the thread that serves HTTP: {0}")]
    Thread(#[from] io::Error),
}

/// The controller that this serves for.
struct Controller {
    socket: PathBuf,
    store: PathBuf,
}

/// Serves on a thread of its own, for the controller with this name, until the process ends. `store` is the name of the
/// store in that controller's folder. It gives the dashboard's address, unless that is switched off.
pub fn start(config: Config, name: &str, store: &str) -> Result<Option<String>, WebError> {
    let Some(address) = config.web_listen(name) else { return Ok(None) };
    let tls = config.web.certificate.clone().zip(config.web.key.clone()).map(tls::Tls::load).transpose()?;
    let bound = TcpListener::bind(address).or_else(|error| match config.web.listen {
        Some(_) => Err(error),
        // Any user can take a port. That must neither keep the controller down, nor have tokens sent to them.
        None => {
            tracing::warn!(%address, %error, "the usual port for HTTP cannot be had, so another is taken");
            TcpListener::bind((address.ip(), 0))
        }
    });
    let listener = match bound.map_err(|cause| WebError::Listen { address, cause }) {
        Err(error) if config.web.listen.is_none() => {
            tracing::error!(%error, "this host has no loopback, and so no API or dashboard");
            return Ok(None);
        }
        bound => bound?,
    };
    let (url, folder) = (config.web_url(name, listener.local_addr()?), config.controller_dir(name));
    serving::start(
        listener,
        tls,
        Controller { socket: folder.join(muster_wire::SOCKET), store: folder.join(store) },
    )?;
    tracing::info!(%url, "the API and the dashboard are served");
    Ok(Some(url))
}
