//! Tests with real processes, real QUIC and real plugins.
