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

    pub fn is_chain(self) -> bool {
        matches!(self, Self::Admission | Self::Hooks)
    }

    pub fn runs_on_nodes(self) -> bool {
        matches!(self, Self::Gres | Self::Hooks)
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

impl std::str::FromStr for PluginKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("the kinds are {}", Self::ALL.map(Self::name).join(", ")))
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

/// Such as `scheduler fifo 0.1.0 (3fa9c2d41b07)`.
impl fmt::Display for PluginVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} ({:.12})", self.kind, self.name, self.version, self.digest)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PluginState {
    /// It decides.
    Active,
    /// It sees the live inputs, and decides nothing.
    Shadow,
    /// It is active on some nodes only.
    Trial,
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
    /// Its place in its chain, from 1.
    pub order: Option<usize>,
    /// Those of a trial, as a host list.
    pub nodes: Option<String>,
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
