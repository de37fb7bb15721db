//! Nodes: what they are, and how they stand.

use crate::{GresShare, Timestamp};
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
    pub features: Vec<String>,
}

/// One model of one generic resource on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gres {
    pub name: String,
    pub model: Option<String>,
    pub count: u64,
    /// `count` of them, from the resource's plugin. Empty for a resource that is only counted.
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// Unique among the node's devices of this resource.
    pub index: u32,
    /// What the plugin knows the device by, such as a UUID.
    pub id: String,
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
}

/// Why a node takes no jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    /// Its jobs were ended. Otherwise it is draining, and they go on.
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
