//! The real core and the real planning plugins, on a virtual clock.

mod command;
mod machine;
mod policy;
mod replay;
mod report;
mod simulation;
mod summary;
mod trace;

pub use command::Arguments;
pub use machine::Machine;
pub use policy::{Library, Policy};
pub use simulation::{Event, Simulation};

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum SimError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// What the user gave cannot be used, for this reason.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Plugin(#[from] muster_runtime::PluginError),
    #[error("{0}")]
    Fault(String),
    #[error(transparent)]
    Client(#[from] muster_wire::ClientError),
    #[error(transparent)]
    Refused(#[from] muster_model::Refusal),
}

type Result<T = ()> = std::result::Result<T, SimError>;

fn at(path: &Path) -> impl Fn(std::io::Error) -> SimError {
    |cause| SimError::File { path: path.to_owned(), cause }
}

fn unusable<T>(reason: impl Into<String>) -> Result<T> {
    Err(SimError::Input(reason.into()))
}
