//! Turns limits and billing weights into the charges that the ledger and the scheduler count.

use crate::cluster::Cluster;
use muster_fit::{Amount, CPUS, Cap, Charge, MEMORY};
use muster_model::accounts::{Limit, Measure, Resource};
use muster_model::config::Partition;

/// Billing is counted in these parts, since weights are fractions.
const BILLING_UNIT: u64 = 1 << 20;

/// A limit's value in the units of its charges.
pub fn scaled(limit: &Limit, most: u64) -> u64 {
    let seconds = if matches!(limit.measure, Measure::Minutes(_) | Measure::RunMinutes(_)) { 60 } else { 1 };
    most.saturating_mul(seconds * if limit.resource() == Some(&Resource::Billing) { BILLING_UNIT } else { 1 })
}

/// What a job's charges depend on, besides its nodes.
pub struct Meterage<'a> {
    pub cluster: &'a Cluster,
    pub partition: Option<&'a Partition>,
    pub licenses: &'a [Amount],
    pub seconds: u64,
}

impl Meterage<'_> {
    /// None for a limit on submissions.
    pub fn charge(&self, limit: &Limit, cap: Cap) -> Option<Charge> {
        let mut charge = Charge { cap, per_job: 0, per_node: 0, rates: Vec::new(), least: 0 };
        match &limit.measure {
            Measure::Submitted => return None,
            Measure::Jobs => charge.per_job = 1,
            Measure::Wall => charge.per_job = self.seconds,
            Measure::Held(resource) => self.add(&mut charge, resource, 1),
            Measure::Minutes(resource) | Measure::RunMinutes(resource) => {
                self.add(&mut charge, resource, self.seconds)
            }
        }
        Some(charge)
    }

    /// What `amount` makes of the partition's billing weights. None if it has none.
    pub fn billing(&self, amount: impl FnOnce(&Charge) -> u64) -> Option<f64> {
        self.partition.filter(|partition| !partition.billing_weights.is_empty())?;
        let limit =
            Limit { scope: muster_model::accounts::Scope::Job, measure: Measure::Held(Resource::Billing) };
        Some(amount(&self.charge(&limit, Cap::Each(0))?) as f64 / BILLING_UNIT as f64)
    }

    fn add(&self, charge: &mut Charge, resource: &Resource, count: u64) {
        let mut rate = |index: usize| charge.rates.push(Amount { resource: index as u32, count });
        match resource {
            Resource::Cpu => rate(CPUS),
            Resource::Memory => rate(MEMORY),
            Resource::Gres { name, model } => {
                self.cluster.resource(name, model.as_deref()).into_iter().for_each(rate)
            }
            Resource::Node => charge.per_node = charge.per_node.saturating_add(count),
            Resource::License(name) => {
                let is_named =
                    |held: &&Amount| self.cluster.licenses[held.resource as usize].as_ref() == Some(name);
                let held = self.licenses.iter().filter(is_named).map(|held| held.count.saturating_mul(count));
                charge.per_job = held.fold(charge.per_job, u64::saturating_add);
            }
            Resource::Billing => {
                let weights =
                    self.partition.map(|partition| &partition.billing_weights).filter(|all| !all.is_empty());
                let Some(weights) = weights else {
                    return self.add(charge, &Resource::Cpu, count.saturating_mul(BILLING_UNIT));
                };
                for (resource, weight) in
                    weights.iter().filter_map(|(name, weight)| Some((Resource::named(name)?, weight)))
                {
                    let parts = weight * BILLING_UNIT as f64
                        / if resource == Resource::Memory { 1024.0 } else { 1.0 };
                    self.add(charge, &resource, count.saturating_mul(parts.round() as u64));
                }
            }
        }
    }
}
