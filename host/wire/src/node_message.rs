//! What a node and the controller say to each other.
//!
//! The node opens one long-lived stream with [`Opening::Session`]. The controller answers with
//! `Setup`, and the node, once it has those plugins, with `Register`. Orders come only after that.

use crate::{Pace, Request};
use bytes::Bytes;
use muster_model::config::NodeGroup;
use muster_model::*;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The first message on each stream that a node opens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
// One is made for each stream, and never stored.
#[allow(clippy::large_enum_variant)]
pub enum Opening {
    /// [`ToNode`] and [`FromNode`] follow.
    Session,
    /// A local user's request, answered with [`crate::Reply`] messages.
    Forward { caller: User, request: Request },
    /// Answered with the component, as `Option<Bytes>`.
    FetchPlugin(Digest),
    /// Answered with a later certificate for the same holder, as PEM.
    Renew,
    /// Answered with a [`crate::leader::Reign`], once the controller leads.
    AwaitLeadership,
    /// From one controller to another.
    Replication,
    /// To any daemon. Answered with `Done`, and then bytes pass both ways. See [`crate::relay`].
    Relay { place: u128, uid: u32 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToNode {
    /// The addresses of the controllers, if there are several.
    Controllers(Vec<String>),
    /// Sent again whenever it changes. Later launches use it.
    Setup(Box<NodeSetup>),
    /// Runs that share a spec. One that the node already knows is ignored.
    Launch {
        spec: Arc<JobSpec>,
        script: Bytes,
        environment: Bytes,
        runs: Vec<Launch>,
    },
    Orders(Vec<(RunId, RunOrder)>),
    /// After its job's `Launch`. It is never sent again.
    Step(Arc<StepLaunch>),
    StepOrders(Vec<(StepId, StepOrder)>),
    /// Answered with `Sampled`, for the batch script or one step.
    Sample {
        token: u64,
        run: RunId,
        step: Option<u32>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSetup {
    pub cluster: String,
    /// See [`record::Counters::era`].
    pub era: u64,
    pub declared: NodeGroup,
    pub kill_wait_seconds: u32,
    /// The gres plugins, and the hooks in the order of their chain.
    pub plugins: Vec<PluginSetup>,
    /// The options that those or the controller's plugins declare. A job with another is held.
    pub options: Vec<String>,
    /// A node that dialled at another does so again, before it registers.
    #[serde(default)]
    pub pace: Pace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromNode {
    Register(Box<Registration>),
    Reports(Vec<(RunId, RunReport)>),
    /// A run's steps end before it does.
    StepsEnded(Vec<(StepId, StepEnd)>),
    /// Before the run's `Ended`.
    GpuUse(RunId, Vec<GpuUse>),
    /// Whenever the hardware changes, and from time to time.
    Status {
        hardware: Box<Hardware>,
        system: Box<System>,
    },
    /// A hook found the node at fault. If that was in an epilog, this comes before the run's `Ended`.
    Drain {
        reason: String,
        by: String,
        run: Option<RunId>,
    },
    /// A plugin's verdict, after each of its checks.
    Checked {
        by: String,
        sickness: Option<String>,
    },
    Sampled {
        token: u64,
        usage: Option<Usage>,
    },
}
