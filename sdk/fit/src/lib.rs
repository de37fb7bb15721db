//! Node sets and the arithmetic of fitting a job on a node.
//!
//! Plugins plan with it and the host checks their plans with it, so the two cannot disagree.

mod ledger;
mod node_set;
mod shape;

pub use ledger::{Ledger, Misfit, Node};
pub use node_set::NodeSet;
pub use shape::{Amount, CPUS, Demand, MEMORY, Quota, Shape, Share};
