//! Puts a job on the last node that holds it, and fails on jobs of seven tasks.

use muster_sdk::Settings;
use muster_sdk::topology::{Offer, Share, Spread, Topology};
use muster_test_faults::Faulty;

struct Plugin(Faulty);

impl Topology for Plugin {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.0.configure(settings)
    }

    fn place(&self, spread: &Spread, offers: &[Offer]) -> Option<Vec<Share>> {
        let astray = self.0.meet(spread.units == 7);
        let last = offers.iter().rfind(|offer| offer.units >= spread.units)?;
        Some(vec![
            Share { node: last.node + 1000 * u32::from(astray), units: spread.units };
            if astray { self.0.bulk() } else { 1 }
        ])
    }
}

muster_sdk::export_topology!(Plugin(Faulty::default()), muster_test_faults::manifest());
