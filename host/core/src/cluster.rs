//! Nodes, partitions and licences, and the small integers by which plugins know them.

use crate::reservations::Booked;
use muster_fit::{Amount, Ledger, NodeSet};
use muster_model::accounts::Accounts;
use muster_model::config::{Config, NodeGroup, Partition};
use muster_model::plan::{Change, FIRST_GRES, ResourceName, Site, SwitchLinks, Yardsticks};
use muster_model::record::NodeRecord;
use muster_model::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Default)]
pub struct Node {
    pub name: String,
    /// None once the node has left the configuration. Its index is never given to another.
    pub declared: Option<Arc<NodeGroup>>,
    pub record: NodeRecord,
    /// From the record, the declaration and any override.
    pub hardware: Hardware,
    pub link: Option<Link>,
    pub silent_since: Option<Timestamp>,
    pub system: Option<System>,
    pub pool: GresPool,

    pub jobs: BTreeSet<JobId>,
    /// Runs that the node has and should not. It takes no work until they are gone.
    pub stale: FxHashSet<RunId>,
}

pub struct Link {
    pub keeper: u64,
    pub address: String,
}

impl Node {
    pub fn weight(&self) -> u32 {
        self.record.weight.or(self.declared.as_ref().and_then(|declared| declared.weight)).unwrap_or(1)
    }
}

#[derive(Default)]
pub struct Cluster {
    pub config: Config,
    pub nodes: Vec<Node>,
    /// The configured nodes, in the configuration's order.
    pub order: Vec<u32>,
    pub partitions: Vec<(Partition, NodeSet)>,
    pub partition_updates: Vec<PartitionUpdate>,
    pub ledger: Ledger,
    pub resources: Vec<ResourceName>,
    /// None for the counter of a limit.
    pub licenses: Vec<Option<String>>,
    pub accounts: Arc<Accounts>,
    pub reservations: Vec<Booked>,
    /// The leaf switch of each node, as [`muster_fit::Spread::blocks`] has it.
    pub blocks: Vec<u32>,
    /// Whether what nodes and partitions can hold has changed since the classes were worked out.
    pub reshaped: bool,
    /// Whether a node's features have changed since the partitions were built.
    pub features_moved: bool,
    by_name: FxHashMap<String, u32>,
    site: Option<Arc<Site>>,
    yardsticks: Yardsticks,
}

/// For the lists of a configuration, which has been checked.
fn names(list: &str) -> Vec<String> {
    hostlist::expand(list).unwrap_or_default()
}

impl Cluster {
    pub fn configure(&mut self, config: Config, changes: &mut Vec<Change>) {
        self.nodes.iter_mut().for_each(|node| node.declared = None);
        self.order.clear();
        for group in &config.nodes {
            let declared = Arc::new(NodeGroup { names: String::new(), ..group.clone() });
            for name in names(&group.names) {
                let index = self.intern_node(&name);
                self.nodes[index as usize].declared = Some(declared.clone());
                self.order.push(index);
            }
        }
        for (index, node) in
            (0..).zip(&mut self.nodes).filter(|(_, node)| node.declared.is_none() && node.record.joined)
        {
            node.declared = config
                .group_matching(&node.name)
                .map(|group| NodeGroup { names: String::new(), ..group.clone() }.into());
            self.order.extend(node.declared.is_some().then_some(index));
        }
        self.config = config;
        (0..self.nodes.len() as u32).for_each(|index| self.refresh(index, changes));

        let switches = &self.config.switches;
        let positions: FxHashMap<&str, u32> =
            switches.iter().map(|switch| switch.name.as_str()).zip(0..).collect();
        let links = |switch: &config::Switch| SwitchLinks {
            nodes: self.node_set(&switch.nodes).unwrap_or_default(),
            switches: names(&switch.switches)
                .iter()
                .filter_map(|name| positions.get(name.as_str()).copied())
                .collect(),
        };
        let links: Vec<SwitchLinks> = switches.iter().map(links).collect();
        self.blocks = vec![u32::MAX; self.nodes.len()];
        for (leaf, switch) in (0..).zip(&links) {
            switch.nodes.iter().for_each(|node| self.blocks[node as usize] = leaf);
        }
        changes.push(Change::Switches(links));

        let names = self.config.licenses.keys().cloned().map(Some);
        let new: Vec<_> = names.filter(|name| !self.licenses.contains(name)).collect();
        self.licenses.extend(new);
        for (resource, name) in (0..).zip(&self.licenses) {
            let Some(name) = name else { continue };
            let total = Amount { resource, count: self.config.licenses.get(name).copied().unwrap_or(0) };
            self.ledger.set_license(total);
            changes.push(Change::License(total));
        }
        self.build_partitions();
        self.build_calendar(changes);
    }

    pub fn set_accounts(&mut self, accounts: Arc<Accounts>, changes: &mut Vec<Change>) {
        (self.accounts, self.site) = (accounts, None);
        self.measure(changes);
    }

    /// Tells the planner what priorities are measured against, if that has changed.
    pub fn measure(&mut self, changes: &mut Vec<Change>) {
        let yardsticks = Yardsticks {
            cpus: self.order.iter().map(|&node| u64::from(self.nodes[node as usize].hardware.cpus)).sum(),
            half_life: self.half_life(),
            top_qos_priority: self.accounts.qos.values().map(|qos| qos.priority).max().unwrap_or(0),
            top_partition_priority: self
                .partitions
                .iter()
                .map(|(partition, _)| partition.factor())
                .max()
                .unwrap_or(0)
                .into(),
        };
        if std::mem::replace(&mut self.yardsticks, yardsticks) != yardsticks {
            changes.push(Change::Yardsticks(yardsticks));
        }
    }

    /// Of usage, in seconds.
    pub fn half_life(&self) -> u64 {
        u64::from(self.config.settings.usage_half_life_hours) * 3600
    }

    pub fn intern_node(&mut self, name: &str) -> u32 {
        self.by_name.get(name).copied().unwrap_or_else(|| {
            self.by_name.insert(name.into(), self.nodes.len() as u32);
            self.nodes.push(Node { name: name.into(), ..Node::default() });
            self.nodes.len() as u32 - 1
        })
    }

    pub fn build_partitions(&mut self) {
        let mut partitions = self.config.partitions.clone();
        for update in &self.partition_updates {
            for partition in &mut partitions {
                if partition.name != update.name {
                    partition.default &= update.default != Some(true);
                    continue;
                }
                update.apply(partition);
            }
        }
        let resolve = |partition: Partition| {
            let (listed, admits) =
                (self.partition_nodes(&partition.nodes).unwrap_or_default(), partition.sieve());
            let is_in = |node: &Node| admits(&node.name, &node.hardware.features);
            let nodes: NodeSet = listed.iter().filter(|&index| is_in(&self.nodes[index as usize])).collect();
            drop(admits);
            (Partition { nodes: self.host_list(nodes.iter()), ..partition }, nodes)
        };
        self.partitions = partitions.into_iter().map(resolve).collect();
        (self.reshaped, self.features_moved, self.site) = (true, false, None);
    }

    /// Works a node's hardware and availability out again, and tells the planner of any change.
    pub fn refresh(&mut self, index: u32, changes: &mut Vec<Change>) {
        let node = &self.nodes[index as usize];
        let declared = node.declared.clone().unwrap_or_default();
        let mut hardware = node.record.hardware.clone().unwrap_or_else(|| declared.declared_hardware());
        let given = node.record.features.as_ref().unwrap_or(&declared.features);
        hardware.give_features(&declared.features, given);

        let mut total = vec![hardware.cpus.into(), hardware.memory_mib];
        for gres in &hardware.gres {
            for resource in self.intern_gres(&gres.name, &gres.model, changes) {
                total.resize(total.len().max(resource + 1), 0);
                total[resource] = total[resource].saturating_add(gres.count);
            }
        }
        let node = &mut self.nodes[index as usize];
        let cpus_per_core =
            (hardware.cpus / hardware.sockets.saturating_mul(hardware.cores_per_socket).max(1)).max(1);
        let counts = muster_fit::Node {
            total,
            cpus_per_core,
            grain: if self.config.settings.share_cores { 1 } else { cpus_per_core },
            weight: node.weight(),
            up: node.declared.is_some()
                && node.link.is_some()
                && node.record.outage.is_none()
                && node.stale.is_empty(),
        };
        let rebuilt = node.hardware != hardware;
        if rebuilt {
            self.features_moved |= node.hardware.features != hardware.features;
            node.pool.gres.clone_from(&hardware.gres);
            node.hardware = hardware;
            (self.reshaped, self.site) = (true, None);
        }
        if rebuilt || self.ledger.get(index) != Some(&counts) {
            self.ledger.set_node(index, counts.clone());
            changes.push(Change::Node { index, node: counts, gres: node.pool.gres.clone() });
        }
    }

    /// Adds devices to what a job uses of a node, by resource.
    pub fn count_gres(&self, usage: &mut Vec<u64>, shares: &[GresShare]) {
        for gres in shares {
            let models = [None].into_iter().chain(gres.model.as_deref().map(Some));
            for resource in models.filter_map(|model| self.resource(&gres.name, model)) {
                usage.resize(usage.len().max(resource + 1), 0);
                usage[resource] += gres.count;
            }
        }
    }

    /// Whether a plugin's option, such as `--cuda`, bears on which nodes a job may have.
    pub fn narrows(&self, option: &str) -> bool {
        self.nodes.iter().flat_map(|node| &node.hardware.options).any(|support| support.option == option)
    }

    /// The resources that a device counts towards: its name's, and its model's if it has one.
    pub fn intern_gres(
        &mut self,
        name: &str,
        model: &Option<String>,
        changes: &mut Vec<Change>,
    ) -> Vec<usize> {
        let intern = |model: Option<String>| {
            self.resource(name, model.as_deref()).unwrap_or_else(|| {
                self.resources.push(ResourceName { name: name.into(), model });
                changes.push(Change::Resources(self.resources.as_slice().into()));
                FIRST_GRES + self.resources.len() - 1
            })
        };
        [None].into_iter().chain(model.clone().map(Some)).map(intern).collect()
    }

    pub fn resource(&self, name: &str, model: Option<&str>) -> Option<usize> {
        self.resources
            .iter()
            .position(|known| known.name == name && known.model.as_deref() == model)
            .map(|at| FIRST_GRES + at)
    }

    pub fn license(&self, request: &LicenseRequest) -> Option<Amount> {
        self.licenses
            .iter()
            .position(|name| name.as_ref() == Some(&request.name))
            .map(|at| Amount { resource: at as u32, count: request.count })
    }

    pub fn node_index(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied().filter(|&index| self.nodes[index as usize].declared.is_some())
    }

    pub fn node_set(&self, list: &str) -> Result<NodeSet, Refusal> {
        let invalid = |detail| RefusalCode::InvalidNodeName.because(detail);
        // Spelling out a million names would hold up everyone else. This leaves room for repeats.
        let most = 10_000.max(4 * self.nodes.len() as u64);
        let names = hostlist::expand_within(list, most).map_err(|error| invalid(error.to_string()))?;
        names
            .iter()
            .map(|name| {
                self.node_index(name).ok_or_else(|| invalid(format!("the cluster has no node {name}")))
            })
            .collect()
    }

    /// Like [`Self::node_set`], and it takes `ALL`.
    pub fn partition_nodes(&self, list: &str) -> Result<NodeSet, Refusal> {
        if list.eq_ignore_ascii_case("all") {
            Ok(self.order.iter().copied().collect())
        } else {
            self.node_set(list)
        }
    }

    pub fn host_list(&self, nodes: impl Iterator<Item = u32>) -> String {
        hostlist::fold(nodes.map(|index| &self.nodes[index as usize].name))
    }

    pub fn partition(&self, name: &str) -> Result<u32, Refusal> {
        let found = self.partitions.iter().position(|(partition, _)| partition.name == name);
        found.map(|at| at as u32).ok_or_else(|| {
            let known: Vec<_> =
                self.partitions.iter().map(|(partition, _)| partition.name.as_str()).collect();
            RefusalCode::InvalidPartition
                .because(format!("there is no partition {name}; the cluster has {}.", known.join(", ")))
        })
    }

    pub fn site(&mut self) -> Arc<Site> {
        let kinds = |nodes: &NodeSet| {
            let mut kinds = std::collections::BTreeMap::new();
            for Hardware { cpus, memory_mib, gres, .. } in
                nodes.iter().map(|index| &self.nodes[index as usize].hardware)
            {
                let gpus = gres.iter().filter(|gres| gres.name == "gpu").map(|gres| gres.count).sum();
                *kinds.entry(plan::NodeKind { cpus: *cpus, memory_mib: *memory_mib, gpus }).or_default() += 1;
            }
            kinds
        };
        let build = || Site {
            cluster: self.config.cluster.clone(),
            settings: self.config.settings.clone(),
            partitions: self
                .partitions
                .iter()
                .map(|(partition, nodes)| (partition.clone(), kinds(nodes)))
                .collect(),
            accounts: self.accounts.clone(),
        };
        self.site.get_or_insert_with(|| Arc::new(build())).clone()
    }
}
