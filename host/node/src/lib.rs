//! The node daemon and the keeper of its jobs. `docs/node.md` gives the reasons for the split.

pub mod keeper;

mod daemon;
mod detect;
mod error;

pub use daemon::{Options, run, runs};
pub use detect::detect;
pub use error::NodeError;
pub use muster_hardware::{PROBE_COMMAND, probe};

use muster_wire::{FrameWriter, WireError};
use tokio::io::AsyncWrite;

/// A branch for `select!`, so that a loop goes on reading while its peer is slow to.
/// It never ends if there is nothing to write.
async fn until_flushed(writer: Option<&mut FrameWriter<impl AsyncWrite + Unpin>>) -> Result<(), WireError> {
    match writer {
        Some(writer) if writer.pending() > 0 => writer.flush().await,
        _ => std::future::pending().await,
    }
}
