//! `muster.toml`: the one file that describes a cluster.

mod check;
mod flaws;
mod nodes;
mod plugin;
mod reading;
mod units;
mod web;

pub use nodes::*;
pub use plugin::{PluginConfig, PluginEdits};
pub use reading::{ConfigError, MAX_CONFIG_BYTES, Mistake};
pub use units::Days;
pub use web::Web;

use crate::constraint::Constraint;
use crate::{TimeLimit, is_default};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub cluster: String,
    /// A controller keeps its state in `NAME/` beneath it, and a node in `nodes/NAME/`.
    /// A relative path starts from the folder of this file.
    pub state_dir: PathBuf,
    pub controller: Controller,
    #[serde(default, skip_serializing_if = "is_default")]
    pub web: Web,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub licenses: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeGroup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Partition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switches: Vec<Switch>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub plugins: BTreeMap<String, PluginConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Controller {
    /// Where nodes reach it: `HOST:PORT`, or `[ADDRESS]:PORT` for IPv6.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// What it binds, if that is not its address.
    pub listen: Option<SocketAddr>,
    /// In place of `address`: the name and address of each of several controllers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<String, String>,
}

impl Controller {
    /// Of the only one, and the beginning of every other's.
    pub const NAME: &str = "controller";

    /// Each one's address, by name.
    pub fn all(&self) -> BTreeMap<String, String> {
        if self.members.is_empty() {
            [(Self::NAME.into(), self.address.clone())].into()
        } else {
            self.members.clone()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Administrators, besides root and the user who runs the controller.
    pub admin_uids: Vec<u32>,
    /// Whether two jobs may share the threads of one core.
    pub share_cores: bool,
    /// Array indices stay below this.
    pub max_array_size: u32,
    /// The most unfinished jobs, an array counting as one until its tasks start.
    pub max_jobs: u32,
    pub max_jobs_per_user: u32,
    /// A node that has been silent for this long is marked down. 0 is never.
    pub node_timeout_seconds: u32,
    /// Run for such a node if it has jobs, with its name added. Success means that nothing runs there.
    pub fence_command: Vec<String>,
    /// After this long, a silent node's runs are taken to be over with no proof. 0 is never.
    pub requeue_silent_seconds: u32,
    /// Whether a job that says nothing may be requeued.
    pub requeue: bool,
    /// Between TERM and KILL.
    pub kill_wait_seconds: u32,
    /// How long a finished job stays in the queue's listing.
    pub keep_finished_seconds: u32,
    /// How long accounting keeps a finished job. 0 is for ever.
    pub history_days: Days,
    /// New work is refused while the controller's disk has less than this free.
    pub min_free_mib: u64,
    /// Between the controller's own backups. 0 is never.
    pub snapshot_minutes: u32,
    /// The longest that `--switches` may delay a job.
    pub max_switch_wait_seconds: u32,
    /// Whether a user who is in no account is refused. Otherwise they are charged to the root.
    pub require_account: bool,
    /// 0 is no decay.
    pub usage_half_life_hours: u32,
    /// For the jobs of a QOS that another preempts, if neither it nor their partition says.
    pub preempt_mode: PreemptMode,
    pub default_memory_per_cpu_mib: Option<u64>,
    pub default_memory_per_node_mib: Option<u64>,
    pub default_memory_per_gpu_mib: Option<u64>,
    pub default_cpus_per_gpu: Option<u32>,
}

impl Settings {
    /// At least as long as a client retries, since its key must still be known.
    pub fn kept_in_memory_seconds(&self) -> u64 {
        self.keep_finished_seconds.max(10).into()
    }

    /// How long a finished job stays in the store. None is for ever.
    pub fn history(&self) -> Option<std::time::Duration> {
        // The specs of jobs in memory must still be there after a restart.
        let in_memory = self.kept_in_memory_seconds() + 1;
        let Days(days) = self.history_days;
        (days > 0.0).then(|| std::time::Duration::from_secs(((days * 86_400.0) as u64).max(in_memory)))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            admin_uids: Vec::new(),
            share_cores: false,
            max_array_size: 10_000_001,
            max_jobs: 5_000_000,
            max_jobs_per_user: 2_000_000,
            node_timeout_seconds: 300,
            fence_command: Vec::new(),
            requeue_silent_seconds: 0,
            requeue: true,
            kill_wait_seconds: 30,
            keep_finished_seconds: 300,
            history_days: Days(400.0),
            min_free_mib: 256,
            snapshot_minutes: 360,
            max_switch_wait_seconds: 300,
            require_account: false,
            usage_half_life_hours: 7 * 24,
            preempt_mode: PreemptMode::Requeue,
            default_memory_per_cpu_mib: None,
            default_memory_per_node_mib: None,
            default_memory_per_gpu_mib: None,
            default_cpus_per_gpu: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub name: String,
    /// A host list, or `ALL`.
    #[serde(default = "all_nodes")]
    pub nodes: String,
    /// These two narrow it to the nodes whose names match, and whose features meet a constraint.
    pub pattern: Option<String>,
    pub features: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: PartitionState,
    #[serde(default, with = "units::time_limit", skip_serializing_if = "Option::is_none")]
    pub default_time: Option<TimeLimit>,
    #[serde(default, with = "units::time_limit", skip_serializing_if = "Option::is_none")]
    pub max_time: Option<TimeLimit>,
    pub max_nodes: Option<u32>,
    /// Every job gets whole nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclusive: bool,
    pub default_memory_per_cpu_mib: Option<u64>,
    pub default_memory_per_node_mib: Option<u64>,
    pub default_memory_per_gpu_mib: Option<u64>,
    pub default_cpus_per_gpu: Option<u32>,
    /// An empty list allows all. An account stands for those beneath it too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_accounts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny_accounts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_qos: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny_qos: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_groups: Vec<String>,
    /// Its limits hold for every job in the partition.
    pub qos: Option<String>,
    /// Jobs of a higher tier go first. 1 if not given.
    pub priority_tier: Option<u16>,
    /// For the priority plugin. 1 if not given.
    pub priority_factor: Option<u16>,
    /// What a job of a higher tier may do to its jobs.
    pub preempt_mode: Option<PreemptMode>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace_seconds: u32,
    /// By resource, as `cpu`, `mem`, `node`, `gres/NAME` or `license/NAME`. Memory counts in GiB.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub billing_weights: BTreeMap<String, f64>,
}

fn all_nodes() -> String {
    "ALL".into()
}

fn matches(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(name)
}

impl Partition {
    /// Whether one of its `nodes`, with this name and these features, is in it.
    pub fn sieve(&self) -> impl Fn(&str, &[String]) -> bool {
        let wanted = self.features.as_ref().and_then(|text| text.parse::<Constraint>().ok()?.every_node);
        move |name, features| {
            self.pattern.as_ref().is_none_or(|pattern| matches(pattern, name))
                && wanted.as_ref().is_none_or(|wanted| wanted.matches(features))
        }
    }

    pub fn tier(&self) -> u16 {
        self.priority_tier.unwrap_or(1)
    }

    pub fn factor(&self) -> u16 {
        self.priority_factor.unwrap_or(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PreemptMode {
    Off,
    /// A job that cannot be requeued is cancelled.
    Requeue,
    Cancel,
    Suspend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    #[default]
    Up,
    /// Takes jobs, and starts none.
    Down,
    /// Starts jobs, and takes none.
    Drain,
    Inactive,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub name: String,
    /// A host list.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub nodes: String,
    /// A host list of the switches beneath this one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub switches: String,
}

impl Config {
    /// The first group whose pattern a name matches.
    pub fn group_matching(&self, name: &str) -> Option<&NodeGroup> {
        self.nodes.iter().find(|group| group.pattern.as_ref().is_some_and(|pattern| matches(pattern, name)))
    }

    pub fn controller_dir(&self, name: &str) -> PathBuf {
        self.state_dir.join(name)
    }

    pub fn authority_dir(&self) -> PathBuf {
        self.state_dir.join("authority")
    }

    pub fn node_dir(&self, name: &str) -> PathBuf {
        self.state_dir.join("nodes").join(name)
    }

    /// Compiled plugins. Hosts that share a `state_dir` share them.
    pub fn cache_dir(&self) -> PathBuf {
        self.state_dir.join("cache")
    }
}
