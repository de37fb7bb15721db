//! Nodes: what they are, and how they stand.

mod health;
mod machine;
mod pool;

pub use health::*;
pub use machine::*;
pub use pool::*;

use crate::{GresShare, Timestamp, is_default};
use serde::{Deserialize, Serialize};

/// What a node has, as it reports itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    /// Fewer than sockets × cores × threads where a site counts only cores.
    pub cpus: u32,
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub memory_mib: u64,
    pub tmp_mib: u64,
    pub gres: Vec<Gres>,
    /// One such as `cc=8.0` has a value, which a constraint can compare.
    pub features: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<OptionSupport>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Health,
}

impl Hardware {
    /// Puts the features that the site has given first, in place of those it `declared`, unless the hardware contradicts them.
    pub fn give_features(&mut self, declared: &[String], given: &[String]) {
        self.features.retain(|feature| !declared.contains(feature) && !given.contains(feature));
        let true_ones = given.iter().filter(|feature| !self.health.overruled.contains(feature));
        self.features.splice(0..0, true_ones.cloned());
    }

    /// Without what only placement needs, which is most of it.
    pub fn for_listing(&self) -> Self {
        let counted = |gres: &Gres| Gres {
            name: gres.name.clone(),
            model: gres.model.clone(),
            count: gres.count,
            ..Gres::default()
        };
        Self {
            gres: self.gres.iter().map(counted).collect(),
            features: self.features.clone(),
            options: Vec::new(),
            health: self.health.clone(),
            ..*self
        }
    }
}

/// One model of one generic resource on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gres {
    pub name: String,
    pub model: Option<String>,
    pub count: u64,
    /// `count` of them: those that are in service. Empty for a resource that is only counted.
    pub devices: Vec<Device>,
    /// Which found the devices, and picks among them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub plugin: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// Unique among the node's devices of this resource.
    pub index: u32,
    /// What the plugin knows the device by, such as a UUID.
    pub id: String,
    /// Ranges of the CPUs beside it, numbered as in [`crate::NodeShare`]. Empty if all are as near.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cpus: Vec<(u32, u32)>,
    /// See [`PciSlot::path`].
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pci_path: String,
    /// The indices of the devices that it has direct links to, each with how many.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<(u32, u32)>,
    /// The resource and index of the device that this is a share of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<(String, u32)>,
}

/// The running system of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct System {
    pub arch: String,
    pub os: String,
    pub host_name: String,
    /// Muster's version.
    pub version: String,
    pub boot: Timestamp,
    pub daemon_start: Timestamp,
    /// The one-minute load average, times 100.
    pub load: u32,
    pub free_memory_mib: u64,
    pub cpu_model: String,
    /// The whole machine's if it has a meter, and otherwise that of its processors and GPUs.
    pub watts: Option<u32>,
    pub confinement: Confinement,
}

/// Why a node takes no jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    /// Its jobs were ended, or cannot be heard from. Otherwise it is draining, and they go on.
    pub down: bool,
    pub reason: String,
    /// A user's name, or a plugin's.
    pub by: String,
    pub since: Timestamp,
    /// It comes from a health check, which ends it when the node is well again.
    #[serde(default)]
    pub by_check: bool,
}

/// A node as listings show it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeView {
    pub name: String,
    pub hardware: Hardware,
    pub weight: u32,
    /// None until the node has connected.
    pub system: Option<System>,
    pub address: Option<String>,
    pub connected: bool,
    pub outage: Option<Outage>,
    pub comment: Option<String>,
    /// The reservation that has it now, and whether that is for maintenance.
    pub reservation: Option<(String, bool)>,
    pub used_cpus: u32,
    pub used_memory_mib: u64,
    pub used_gres: Vec<GresShare>,
    pub jobs: u32,
    pub completing_jobs: u32,
}
