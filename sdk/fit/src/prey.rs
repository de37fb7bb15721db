//! Which running jobs may be preempted, and what that frees.

use crate::{CPUS, Claim, Holding, Shape};

/// How a running job may be preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prey {
    /// By a shape that lists this QOS.
    pub qos: Option<u32>,
    /// By a shape of a higher tier.
    pub tier: Option<u32>,
    /// It would be suspended, and give up only its CPUs.
    pub suspends: bool,
    /// It has been preempted, and is on its way out.
    pub leaving: bool,
    pub started: u64,
}

impl Prey {
    pub fn yields_to(&self, shape: &Shape) -> bool {
        self.qos.is_some_and(|qos| shape.preempts.contains(&qos))
            || self.tier.is_some_and(|tier| tier < shape.tier)
    }

    pub fn frees(&self, claim: &Claim) -> Claim {
        if !self.suspends {
            return claim.clone();
        }
        let cpus = |held: &Holding| Holding { node: held.node, usage: held.usage[..=CPUS].to_vec() };
        Claim { holdings: claim.holdings.iter().map(cpus).collect(), licenses: Vec::new() }
    }
}
