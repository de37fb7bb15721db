//! Loads, limits, calls and swaps plugins. Every call blocks.

mod admission;
mod bindings;
mod engine;
mod error;
mod gres;
mod hooks;
mod imports;
mod instance;
mod planner;

pub use admission::{AdmissionPlugin, Review};
pub use engine::{Compiled, Runtime};
pub use error::PluginError;
pub use gres::{Discovery, Facts, GpuFact, GresPlugin};
pub use hooks::{Hook, HookFailure, HookJob, HooksPlugin};
pub use planner::{Audition, Explained, Fault, Forecaster, Lineup, Pass, Planner, Team};
