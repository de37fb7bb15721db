//! The loop that joins core, runtime, store and wire.
