//! Starts jobs strictly in priority order.
