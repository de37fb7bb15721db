//! What a job counts for against a limit, and usage that decays.

use crate::{Amount, Holding};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cap {
    /// Running jobs share this counter, which the ledger keeps as it does a licence.
    Shared(u32),
    /// The most for one job.
    Each(u64),
}

/// A job counts for `per_job`, `per_node` for each node, and a rate for each resource that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    pub cap: Cap,
    pub per_job: u64,
    pub per_node: u64,
    pub rates: Vec<Amount>,
    /// What the job's smallest placement comes to.
    pub least: u64,
}

impl Charge {
    /// For a job with this many nodes, and with `total` of each resource.
    pub fn of(&self, nodes: u64, total: impl Fn(usize) -> u64) -> u64 {
        let held = self.rates.iter().map(|rate| rate.count.saturating_mul(total(rate.resource as usize)));
        held.chain([self.per_node.saturating_mul(nodes)]).fold(self.per_job, u64::saturating_add)
    }

    pub fn amount(&self, holdings: &[Holding]) -> u64 {
        self.of(holdings.len() as u64, |resource| {
            let counts = holdings.iter().filter_map(|holding| holding.usage.get(resource));
            counts.fold(0, |sum, &count| sum.saturating_add(count))
        })
    }

    pub fn counter(&self) -> Option<u32> {
        match self.cap {
            Cap::Shared(counter) => Some(counter),
            Cap::Each(_) => None,
        }
    }
}

/// Billing-seconds that were `usage` at `since`, and have grown by `rate` each second from then.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Meter {
    pub usage: f64,
    /// In seconds since the epoch.
    pub since: f64,
    pub rate: f64,
}

impl Meter {
    /// A half-life of 0 seconds is no decay.
    pub fn read(&self, now: f64, half_life: u64) -> f64 {
        let elapsed = (now - self.since).max(0.0);
        if half_life == 0 {
            return self.usage + self.rate * elapsed;
        }
        let mean_life = half_life as f64 / std::f64::consts::LN_2;
        let lost = -(-elapsed / mean_life).exp_m1();
        self.usage + (self.rate * mean_life - self.usage) * lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_halves_in_a_half_life_however_often_it_is_read() {
        let idle = Meter { usage: 800.0, since: 0.0, rate: 0.0 };
        assert!((idle.read(200.0, 100) - 200.0).abs() < 1e-9);
        let busy = Meter { rate: 3.0, ..idle };
        let midway = Meter { usage: busy.read(70.0, 100), since: 70.0, ..busy };
        assert!((midway.read(200.0, 100) - busy.read(200.0, 100)).abs() < 1e-9);
        assert_eq!(busy.read(200.0, 0), 1400.0);
    }
}
