//! Keeps processes to their cores, memory and devices, with cgroups of either version.
//!
//! Every group is made beneath the caller's own, in a [`Tree`].

mod fence;
mod group;
mod limits;
mod tree;

pub use group::{Doors, Group};
pub use limits::{DeviceNumber, Limits};
pub use tree::Tree;

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum ConfineError {
    #[error("the node does not run as root")]
    NotRoot,
    #[error("the {0} controller is not mounted, or not delegated to the node's cgroup")]
    NoController(&'static str),
    #[error("other programs share the node's cgroup, {}; run it in a systemd unit with Delegate=yes", .0.display())]
    Shared(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot set a limit: {0}")]
    Limit(#[from] cgroups_rs::error::Error),
    #[error("cannot load the BPF program that fences devices: {0}")]
    Fence(io::Error),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ConfineError {
    move |cause| ConfineError::File { path: path.into(), cause }
}
