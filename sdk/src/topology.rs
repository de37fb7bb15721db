//! Choose which of the nodes on offer a job gets.

pub mod choose;

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::host::counts as wit;
use crate::bindings::topology::exports::muster::plugin::choose_nodes;

pub use muster_fit::{Node, NodeSet, Share, Spread};

#[derive(Clone, Debug, Default)]
pub struct Switch {
    pub nodes: NodeSet,
    /// The positions of the switches beneath it.
    pub switches: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub node: u32,
    /// The most units that fit.
    pub units: u32,
    pub idle_cpus: u32,
}

pub trait Topology {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    fn set_node(&mut self, _index: u32, _node: Node) {}

    fn set_switches(&mut self, _switches: Vec<Switch>) {}

    /// The answer has to pass [`Spread::check`], segments included; [`choose::choose`] sees to that.
    /// Schedulers also ask what-if questions, so an answer must leave no trace.
    fn place(&self, spread: &Spread, offers: &[Offer]) -> Option<Vec<Share>>;
}

/// A placement from the first offers that will do. It heeds required nodes, quotas and segments, and not switches.
pub fn take_in_order(spread: &Spread, offers: &[Offer]) -> Option<Vec<Share>> {
    let all: Vec<_> = offers.iter().map(|offer| Share { node: offer.node, units: offer.units }).collect();
    let counts: Vec<usize> = (0..=all.len()).collect();
    let mut chosen = all.get(..counts.partition_point(|&count| !spread.could_fit(&all[..count])))?.to_vec();
    // The last was needed, and some before it may not be.
    for at in (0..chosen.len()).rev() {
        let left_out = chosen.remove(at);
        if !spread.could_fit(&chosen) {
            chosen.insert(at, left_out);
        }
    }
    let mut spare = spread.units.checked_sub(chosen.len() as u32)?;
    for share in &mut chosen {
        share.units = share.units.min(spare + 1);
        spare -= share.units - 1;
    }
    Some(chosen)
}

impl<E: Exported<dyn Topology>> choose_nodes::Guest for E {
    fn set_nodes(nodes: Vec<wit::Node>) {
        E::with(|plugin| nodes.into_iter().for_each(|node| plugin.set_node(node.index, node.into())));
    }

    fn set_switches(switches: Vec<choose_nodes::Switch>) {
        let switch = |switch: choose_nodes::Switch| Switch {
            nodes: NodeSet::from_words(switch.nodes),
            switches: switch.switches,
        };
        E::with(|plugin| plugin.set_switches(switches.into_iter().map(switch).collect()));
    }

    fn place(spread: wit::Spread, offers: wit::Offers) -> Option<Vec<wit::Share>> {
        let nodes = NodeSet::from_words(offers.nodes);
        let rows = nodes.iter().zip(offers.units).zip(offers.idle_cpus);
        let offers: Vec<_> =
            rows.map(|((node, units), idle_cpus)| Offer { node, units, idle_cpus }).collect();
        let shares = E::with(|plugin| plugin.place(&spread.into(), &offers))?;
        Some(shares.into_iter().map(Into::into).collect())
    }
}

#[macro_export]
macro_rules! export_topology {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(topology, Topology, $($plugin_and_manifest)*);
    };
}
