//! The cluster that is simulated.

use crate::{Result, unusable};
use muster_model::accounts::Accounts;
use muster_model::config::{Config, NodeGroup, Partition, PartitionState};
use muster_model::{ClusterView, Hardware, hostlist};

const MAX_NODES: u32 = 200_000;
const MAX_CPUS: u32 = 50_000_000;

#[derive(Clone)]
pub struct Machine {
    pub config: Config,
    /// For each node, in the configuration's order.
    pub hardware: Vec<Hardware>,
    pub accounts: Accounts,
}

impl Machine {
    /// CPUs and nothing else, on nodes that are alike. With one node, any CPUs will do for any job.
    pub fn of_cpus(cpus: u32, nodes: u32) -> Result<Self> {
        if !(1..=MAX_CPUS).contains(&cpus) || !(1..=MAX_NODES).contains(&nodes) {
            return unusable(format!("a machine has 1 to {MAX_CPUS} CPUs, on 1 to {MAX_NODES} nodes"));
        }
        if !cpus.is_multiple_of(nodes) {
            return unusable(format!("{cpus} CPUs cannot be divided evenly among {nodes} nodes"));
        }
        let cpus = cpus / nodes;
        let each =
            Hardware { cpus, sockets: 1, cores_per_socket: cpus, threads_per_core: 1, ..Hardware::default() };
        let config = Config {
            cluster: "simulated".into(),
            nodes: vec![NodeGroup { names: format!("n[1-{nodes}]"), ..NodeGroup::default() }],
            partitions: vec![Partition {
                name: "all".into(),
                nodes: "ALL".into(),
                default: true,
                ..Partition::default()
            }],
            ..Config::default()
        };
        Ok(Self { config, hardware: vec![each; nodes as usize], accounts: Accounts::default() })
    }

    pub fn of_config(config: Config) -> Result<Self> {
        let mut hardware = Vec::new();
        for group in &config.nodes {
            let declared = group.declared_hardware();
            if declared.cpus == 0 {
                return unusable(format!(
                    "nodes {} have no `emulate`, so their hardware is not known",
                    group.names
                ));
            }
            hardware.extend(hostlist::expand(&group.names).into_iter().flatten().map(|_| declared.clone()));
        }
        Ok(Self { config, hardware, accounts: Accounts::default() })
    }

    /// A live cluster as it is now, with every node and partition up.
    pub fn of_cluster(view: ClusterView, accounts: Accounts) -> Self {
        let group = |node: &muster_model::NodeView| NodeGroup {
            names: node.name.clone(),
            weight: Some(node.weight),
            ..NodeGroup::default()
        };
        let config = Config {
            cluster: view.name,
            settings: view.settings,
            licenses: view.licenses.into_iter().map(|license| (license.name, license.total)).collect(),
            nodes: view.nodes.iter().map(group).collect(),
            partitions: view
                .partitions
                .into_iter()
                .map(|partition| Partition { state: PartitionState::Up, ..partition })
                .collect(),
            switches: view.switches,
            ..Config::default()
        };
        let mut hardware: Vec<_> = view.nodes.into_iter().map(|node| node.hardware).collect();
        // Which device a job gets has no bearing on when it starts.
        hardware.iter_mut().flat_map(|node| &mut node.gres).for_each(|gres| gres.devices.clear());
        Self { config, hardware, accounts }
    }

    pub fn cpus(&self) -> u64 {
        self.hardware.iter().map(|node| u64::from(node.cpus)).sum()
    }

    /// Where a job goes that names this partition, or none that the machine has.
    pub fn partitions_for(&self, named: Option<&str>) -> Vec<String> {
        let all = self.config.partitions.iter();
        let own: Vec<_> = all
            .clone()
            .filter(|partition| named.is_some_and(|list| list.split(',').any(|name| name == partition.name)))
            .collect();
        let chosen = if own.is_empty() { all.collect() } else { own };
        chosen.into_iter().map(|partition| partition.name.clone()).collect()
    }
}
