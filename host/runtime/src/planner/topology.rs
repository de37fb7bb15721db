//! The topology plugin, which a scheduler reaches through the host.

use crate::PluginError;
use crate::bindings::guest::choose_nodes;
use crate::bindings::host::{counts, placement};
use crate::instance::{Instance, State, exports};
use muster_fit::{Node, NodeSet, Quota, Share, Spread};
use muster_model::plan::Change;
use wasmtime::{bail, ensure};

pub(crate) struct TopologyLink {
    instance: Instance,
    exports: choose_nodes::Guest,
    nodes: NodeSet,
    /// Set when it was the topology plugin that made the scheduler's call fail.
    pub failure: Option<PluginError>,
}

impl TopologyLink {
    pub fn new(mut instance: Instance) -> Result<Self, PluginError> {
        Ok(Self {
            exports: exports!(instance, choose_nodes)?,
            instance,
            nodes: NodeSet::default(),
            failure: None,
        })
    }

    pub fn update(&mut self, changes: &[Change]) -> Result<(), PluginError> {
        let mut nodes = Vec::new();
        for change in changes {
            match change {
                Change::Node { index, node, .. } => {
                    self.nodes.insert(*index);
                    nodes.push(wit_node(*index, node));
                }
                Change::Switches(switches) => {
                    let switches = switches.iter().map(|switch| choose_nodes::Switch {
                        nodes: switch.nodes.words().to_vec(),
                        switches: switch.switches.clone(),
                    });
                    self.instance
                        .call(|store| self.exports.call_set_switches(store, &switches.collect::<Vec<_>>()))?;
                }
                _ => {}
            }
        }
        if nodes.is_empty() {
            Ok(())
        } else {
            self.instance.call(|store| self.exports.call_set_nodes(store, &nodes))
        }
    }

    fn place(
        &mut self,
        spread: counts::Spread,
        offers: &counts::Offers,
        offered: &NodeSet,
    ) -> Result<Option<Vec<counts::Share>>, PluginError> {
        let Some(answer) = self.instance.call(|store| self.exports.call_place(store, &spread, offers))?
        else {
            return Ok(None);
        };
        let fits = |share: &counts::Share| {
            offered.position(share.node).is_some_and(|at| share.units <= offers.units[at])
        };
        if let Some(share) = answer.iter().find(|share| !fits(share)) {
            return Err(self.instance.failed(format!(
                "its placement is impossible: node {} has no such room on offer",
                share.node
            )));
        }
        let checked = fit_spread(spread).check(&fit_shares(&answer));
        checked.map_err(|misfit| self.instance.failed(format!("its placement is impossible: {misfit}")))?;
        Ok(Some(answer))
    }
}

impl counts::Host for State {}

impl placement::Host for State {
    fn place(
        &mut self,
        spread: counts::Spread,
        offers: counts::Offers,
    ) -> wasmtime::Result<Option<Vec<counts::Share>>> {
        let Some(link) = &mut self.topology else { bail!("only a scheduler may ask for a placement") };
        let nodes = NodeSet::from_words(offers.nodes.clone());
        let count = nodes.len() as usize;
        let sound =
            nodes.is_subset(&link.nodes) && offers.units.len() == count && offers.idle_cpus.len() == count;
        ensure!(
            sound && spread.units > 0 && !offers.units.contains(&0),
            "it asked for a placement on malformed offers"
        );
        link.place(spread, &offers, &nodes).or_else(|error| {
            link.failure = Some(error);
            bail!("the topology plugin failed")
        })
    }
}

pub fn wit_node(index: u32, node: &Node) -> counts::Node {
    let Node { total, cpus_per_core, grain, weight, up } = node.clone();
    counts::Node { index, total, cpus_per_core, grain, weight, up }
}

pub fn wit_spread(spread: &Spread) -> counts::Spread {
    counts::Spread {
        units: spread.units,
        min_nodes: spread.min_nodes,
        max_nodes: spread.max_nodes,
        max_switches: spread.max_switches,
        segment: spread.segment,
        blocks: spread.blocks.clone(),
        required: spread.required.words().to_vec(),
        quotas: spread
            .quotas
            .iter()
            .map(|quota| counts::Quota { nodes: quota.nodes.words().to_vec(), count: quota.count })
            .collect(),
    }
}

fn fit_spread(spread: counts::Spread) -> Spread {
    Spread {
        units: spread.units,
        min_nodes: spread.min_nodes,
        max_nodes: spread.max_nodes,
        max_switches: spread.max_switches,
        segment: spread.segment,
        blocks: spread.blocks,
        required: NodeSet::from_words(spread.required),
        quotas: spread
            .quotas
            .into_iter()
            .map(|quota| Quota { nodes: NodeSet::from_words(quota.nodes), count: quota.count })
            .collect(),
    }
}

pub fn fit_shares(shares: &[counts::Share]) -> Vec<Share> {
    shares.iter().map(|share| Share { node: share.node, units: share.units }).collect()
}
