//! The client and QUIC, on real sockets.

mod client;
mod quic;
