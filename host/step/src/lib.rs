//! A step's input, output and signals, and the client's end of them.
//!
//! On each node of a step a helper (`muster-stepd`) runs the tasks, and dials the client's [`Hub`]
//! through the daemons' relay. `docs/parallel-jobs.md` has the whole picture.

pub mod link;

mod binding;
mod brief;
mod hub;
mod labels;
mod message;
mod work;

pub use binding::*;
pub use brief::*;
pub use hub::{Event, Hub, Streams, Venue};
pub use labels::Labels;
pub use message::*;
pub use work::*;

use bytes::Bytes;
use muster_wire::{Framing, WireError};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// For a message that passes through a daemon as mere bytes.
pub fn pack(message: &impl Serialize) -> Result<Bytes, WireError> {
    let mut bytes = Vec::with_capacity(4096);
    Framing::CLUSTER.encode(&mut bytes, message)?;
    Ok(bytes.into())
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    Ok(Framing::CLUSTER.decode(bytes)?.ok_or(WireError::Truncated)?.0)
}
