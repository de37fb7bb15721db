//! What can go wrong between two hosts, or a host and a client.

use crate::frame::MAX_FRAME_BYTES;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the connection ended in the middle of a message")]
    Truncated,
    #[error("a message of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    #[error("the message has so many parts that it would take over the limit of {} MiB", crate::frame::MAX_WEIGHT >> 20)]
    TooHeavy,
    #[error("the other side speaks protocol {theirs}, and this program speaks {ours}")]
    Version { theirs: u8, ours: u8 },
    #[error("cannot encode a message: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("cannot decode a message: {0}")]
    Decode(#[from] rmp_serde::decode::Error),
    /// A certificate or key cannot be read or written, or is not fit for use.
    #[error("{}: {cause}", path.display())]
    Credential { path: PathBuf, cause: String },
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("the certificate names no host and scope")]
    Anonymous,
    #[error("that is not a whole token; copy all of the line that `muster host invite` prints")]
    Token,
    #[error(transparent)]
    Refused(#[from] muster_model::Refusal),
    #[error("cannot bind {address}: {cause}")]
    Bind { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Connect(#[from] quinn::ConnectError),
    #[error(transparent)]
    Connection(#[from] quinn::ConnectionError),
}
