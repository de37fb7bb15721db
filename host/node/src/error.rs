//! Why a node daemon or a keeper cannot go on.

use muster_wire::WireError;
use muster_wire::lock::LockError;
use std::path::PathBuf;
use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot {what}: {cause}")]
    Io { what: String, cause: io::Error },
    /// Usually, the same daemon is running already.
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("this is node {name}, and its certificate is for {certified}")]
    WrongCertificate { name: String, certified: String },
    #[error("the configuration has no node {0}")]
    UnknownNode(String),
    #[error("no keeper answers; see {}", log.display())]
    NoKeeper { log: PathBuf },
    /// The keeper is of a version that this daemon cannot work with.
    #[error("cannot work with the running keeper ({0}); end it once its jobs have finished")]
    Keeper(WireError),
}

pub(crate) trait Doing<T> {
    /// Says what could not be done.
    fn doing(self, what: impl fmt::Display) -> Result<T, NodeError>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl fmt::Display) -> Result<T, NodeError> {
        self.map_err(|cause| NodeError::Io { what: what.to_string(), cause: cause.into() })
    }
}
