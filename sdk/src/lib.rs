//! Write Muster plugins in Rust.
//!
//! A plugin is a `cdylib` crate that implements the trait of one module here, and names a value of
//! that type in the module's `export_*!` macro, with a [`Manifest`] if it has settings, powers or
//! options. Its name, version and description are its crate's.
//!
//! In a native build, as under `cargo test`, stand-ins take the host's place. See `testing`.

pub mod admission;
pub mod gres;
pub mod hooks;
pub mod job;
pub mod log;
pub mod powers;
pub mod priority;
pub mod scheduler;
pub mod store;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
pub mod topology;

#[doc(hidden)]
pub mod bindings;
mod counts;
mod manifest;
mod settings;

#[cfg(target_arch = "wasm32")]
use bindings::host;
#[cfg(not(target_arch = "wasm32"))]
use testing::host;

pub use manifest::{Manifest, Power};
pub use muster_fit as fit;
pub use settings::Settings;
