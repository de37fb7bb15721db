//! Write Muster plugins in Rust.
//!
//! A plugin is a `cdylib` crate that implements the trait of one module here, and names a value of
//! that type in the module's `export_*!` macro. Its name and version are its crate's.

pub mod admission;
pub mod gres;
pub mod hooks;
pub mod job;
pub mod log;
pub mod priority;
pub mod scheduler;
pub mod topology;

#[doc(hidden)]
pub mod bindings;
mod counts;
mod settings;

pub use muster_fit as fit;
pub use settings::Settings;
