//! Write Muster plugins in Rust.
