//! Jobs, nodes, partitions and configuration, with no I/O.
//!
//! Stored and sent records gain fields only with `#[serde(default)]`, so older ones still decode.

pub mod accounts;
pub mod config;
pub mod constraint;
pub mod hostlist;
pub mod plan;
pub mod record;

mod action;
mod brief;
mod dependency;
mod event;
mod grant;
mod ids;
mod insight;
mod job;
mod manifest;
mod node;
mod plugin;
mod plugin_report;
mod query;
mod refusal;
mod request;
mod reservation;
mod role;
mod roster;
mod run;
mod search;
mod step;
mod task_set;
mod task_setup;
mod time;
mod usage;

pub use action::*;
pub use brief::*;
pub use dependency::*;
pub use event::*;
pub use grant::*;
pub use ids::*;
pub use insight::*;
pub use job::*;
pub use manifest::*;
pub use node::*;
pub use plugin::*;
pub use plugin_report::*;
pub use query::*;
pub use refusal::*;
pub use request::*;
pub use reservation::*;
pub use role::*;
pub use roster::*;
pub use run::*;
pub use search::*;
pub use step::*;
pub use task_set::*;
pub use task_setup::*;
pub use time::*;
pub use usage::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
