//! What `muster plugin` asks of the controller, and the controller of nodes.

use bytes::Bytes;
use muster_model::config::{PluginConfig, PluginEdits};
use muster_model::*;
use serde::{Deserialize, Serialize};

/// Anyone may ask for `List` and `Options`, and only an administrator for the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PluginRequest {
    List,
    Options,
    Change(Box<PluginChange>),
    /// Of the candidate with this name, if there is one and `candidate` is set.
    Config {
        name: String,
        candidate: bool,
    },
    History,
    /// Of one plugin or all, with this many lines of each log.
    Reports {
        name: Option<String>,
        lines: usize,
    },
    Diff,
    /// Puts the submissions since then through an admission plugin.
    Replay {
        offer: Box<Offer>,
        since: Timestamp,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PluginChange {
    Load {
        offer: Offer,
        rollout: Rollout,
    },
    Promote(String),
    Withdraw(String),
    /// By name or by kind.
    Rollback(String),
    Unload(String),
    Configure {
        name: String,
        candidate: bool,
        edits: PluginEdits,
    },
    /// Every plugin of one chain.
    Order(Vec<String>),
}

/// A plugin, and how it is to be set up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub source: PluginSource,
    pub edits: PluginEdits,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PluginSource {
    /// A built-in plugin, or one that was loaded before.
    Named(String),
    Component(Bytes),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rollout {
    Live,
    Shadow,
    /// A host list.
    Nodes(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PluginReply {
    List(Vec<PluginView>),
    Options(Vec<DeclaredOption>),
    Changed(Changed),
    Config(Box<ConfigView>),
    History(Vec<PluginAct>),
    /// With the nodes that did not answer.
    Reports(Vec<PluginReport>, Vec<String>),
    Comparisons(Vec<Comparison>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    /// Those that became active, or went on trial.
    pub plugins: Vec<PluginView>,
    pub warnings: Vec<String>,
    /// How many nodes have the plugin ready, if it is for nodes.
    pub nodes: Option<usize>,
    /// For how long the swap kept the planner from planning, if it took part.
    pub paused_us: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigView {
    pub plugin: PluginVersion,
    pub manifest: Manifest,
    pub file: PluginConfig,
    pub given: PluginConfig,
}

/// The first message on each stream that the controller opens to a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NodeQuestion {
    /// Fetch and compile this, while jobs go on. Answered with `Result<(), String>`.
    Prepare(Box<PluginSetup>),
    /// Answered with `Vec<PluginReport>`.
    Reports { name: Option<String>, lines: usize },
    /// Compare these users with the node's own, and try to reach that host. Answered with [`Examined`].
    Examine { users: std::collections::BTreeMap<u32, String>, asker: crate::relay::Host },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Examined {
    pub clock: Timestamp,
    pub host: Option<crate::relay::Host>,
    pub problems: Vec<String>,
}
