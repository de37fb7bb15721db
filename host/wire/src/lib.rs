//! Messages, QUIC, certificates and the local socket.

pub mod callers;
pub mod frame;
pub mod leader;
pub mod local;
pub mod lock;
pub mod quic;
pub mod relay;

mod authority;
mod client;
mod client_message;
mod credentials;
mod error;
mod join;
mod node_message;
mod pace;
mod pieces;
mod plugin_message;
mod stream;
mod token_message;
mod weight;

pub use authority::Authority;
pub use client::{Client, ClientError, SOCKET_VARIABLE};
pub use client_message::*;
pub use credentials::{Credentials, Peer, RENEWAL_CHECK, Scope, provider};
pub use error::WireError;
pub use frame::{FrameReader, FrameWriter, Framing};
pub use join::{Join, Joined, Token, join};
pub use local::SOCKET;
pub use node_message::*;
pub use pace::Pace;
pub use pieces::Pieces;
pub use plugin_message::*;
pub use stream::{Listener, Stream};
pub use token_message::*;

/// Rises when a change is more than a new field with a default. Every frame carries it.
pub const PROTOCOL_VERSION: u8 = 1;
