//! Node sets and the arithmetic of fitting a job on a node.
//!
//! Plugins plan with it and the host checks their plans with it, so the two cannot disagree.

mod calendar;
mod charge;
mod id_map;
mod ledger;
mod node_set;
mod prey;
mod shape;
mod spread;

pub use calendar::{Calendar, Reserved, Window};
pub use charge::{Cap, Charge, Meter};
pub use id_map::IdMap;
pub use ledger::{Claim, Holding, Ledger, Misfit, Node};
pub use node_set::NodeSet;
pub use prey::Prey;
pub use shape::{Amount, CPUS, Class, Demand, MEMORY, Shape, end};
pub use spread::{Quota, Share, Spread};
