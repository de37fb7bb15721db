//! Plugins, as the cluster records them.

use crate::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PluginKind {
    Admission,
    Priority,
    Scheduler,
    Topology,
    Gres,
    Hooks,
}

impl PluginKind {
    pub const ALL: [Self; 6] =
        [Self::Admission, Self::Priority, Self::Scheduler, Self::Topology, Self::Gres, Self::Hooks];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admission => "admission",
            Self::Priority => "priority",
            Self::Scheduler => "scheduler",
            Self::Topology => "topology",
            Self::Gres => "gres",
            Self::Hooks => "hooks",
        }
    }

    /// Whether exactly one plugin of this kind decides at any time.
    pub fn is_sole(self) -> bool {
        matches!(self, Self::Priority | Self::Scheduler | Self::Topology)
    }
}

impl fmt::Display for PluginKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One build of a plugin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginVersion {
    /// For a gres plugin, also the name of its resource.
    pub name: String,
    pub kind: PluginKind,
    pub version: String,
    pub digest: Digest,
    /// A built-in plugin follows the program through upgrades, whatever its digest was.
    pub built_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PluginState {
    /// It decides.
    Active,
    /// A rollback would bring it back.
    Previous,
    /// It kept failing, and gave way.
    Failed,
    /// Built in, and not loaded.
    Available,
}

/// A row of `muster plugin list`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginView {
    #[serde(flatten)]
    pub plugin: PluginVersion,
    pub state: PluginState,
    pub since: Option<Timestamp>,
    /// Since the controller started.
    pub faults: u64,
    pub last_fault: Option<String>,
}

/// All that a host needs to run a plugin, apart from its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginSetup {
    pub plugin: PluginVersion,
    pub config: crate::config::PluginConfig,
}
