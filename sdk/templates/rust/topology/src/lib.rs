use muster_sdk::topology::{Offer, Share, Spread, Topology};
use std::cmp::Reverse;

/// Gives a job the idlest nodes, so that jobs disturb each other least.
struct IdlestFirst;

impl Topology for IdlestFirst {
    fn place(&self, spread: &Spread, offers: &[Offer]) -> Option<Vec<Share>> {
        let mut offers = offers.to_vec();
        offers.sort_by_key(|offer| Reverse(offer.idle_cpus));
        muster_sdk::topology::take_in_order(spread, &offers)
    }
}

muster_sdk::export_topology!(IdlestFirst);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_idlest_node_is_taken() {
        let spread =
            Spread { units: 2, min_nodes: 1, max_nodes: 1, max_switches: u32::MAX, ..Spread::default() };
        let offers =
            [(0, 4), (1, 8), (2, 2)].map(|(node, cpus)| Offer { node, units: cpus, idle_cpus: cpus });
        assert_eq!(IdlestFirst.place(&spread, &offers), Some(vec![Share { node: 1, units: 2 }]));
    }
}
