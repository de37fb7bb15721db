//! Loads, limits, calls and swaps plugins. Every call blocks.

mod admission;
mod bindings;
mod cache;
mod compiler;
mod desk;
mod engine;
mod error;
mod gres;
mod hooks;
mod imports;
mod instance;
mod planner;
mod powers;

pub use admission::{AdmissionPlugin, Review};
pub use compiler::{COMPILE_COMMAND, compile_in_child_processes, serve_compile};
pub use desk::{Shelf, Values};
pub use engine::{Compiled, Runtime};
pub use error::PluginError;
pub use gres::{Description, Facts, GresPlugin, NodeDevice};
pub use hooks::{Hook, HookFailure, HookJob, HookLaunch, HooksPlugin};
pub use imports::LastOfUser;
pub use planner::{Audition, Explained, Fault, Forecaster, Lineup, Pass, Planner, Team};
