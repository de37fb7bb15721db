//! Messages, QUIC, certificates and the local socket.

mod client_message;
mod node_message;

pub use client_message::*;
pub use node_message::*;
