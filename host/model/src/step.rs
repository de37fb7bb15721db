//! Steps: the parallel programs that run inside a job's allocation.

use crate::{Exit, GresRequest, GresShare, JobState, Memory, NodeCount, RunId, Timestamp, Usage};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The most tasks of one step.
pub const MAX_STEP_TASKS: u32 = 1 << 20;
/// The most that a client may pass to a step's nodes with its launch.
pub const MAX_STEP_PAYLOAD_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepId {
    pub run: RunId,
    pub number: u32,
}

/// What is not given comes from the job: its tasks, nodes, CPUs for each task and devices.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRequest {
    /// The part of a heterogeneous job that it runs in.
    pub het_offset: Option<u32>,
    pub name: String,
    pub nodes: Option<NodeCount>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    /// Counted against the job's memory only if it is given.
    pub memory: Option<Memory>,
    /// If given, the step has these to itself, and sees no others. An empty list is none.
    pub gres: Option<Vec<GresRequest>>,
    /// A host list. For `Arbitrary`, the node of each task in turn.
    pub required_nodes: Option<String>,
    pub excluded_nodes: Option<String>,
    /// How many of the job's nodes to pass over.
    pub relative: Option<u32>,
    pub distribution: Distribution,
    /// It takes only its tasks' CPUs, and not all that the job has on its nodes.
    pub exact: bool,
    /// It shares with other steps: it waits for none, and none waits for it.
    pub overlap: bool,
    /// It may have more tasks than CPUs.
    pub overcommit: bool,
    /// Each CPU that it asks for is a whole core.
    pub whole_cores: Option<bool>,
}

/// How ranks are dealt to nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distribution {
    #[default]
    Block,
    Cyclic,
    /// This many at a time to each node in turn.
    Plane(u32),
    Arbitrary,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    /// The key of the request, by which a retry is known.
    pub key: u128,
    pub name: String,
    pub state: JobState,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub cpus_per_task: u32,
    pub overlap: bool,
    /// Whether it has its memory, and its devices, to itself.
    pub owns_memory: bool,
    pub owns_gres: bool,
    pub nodes: Vec<StepShare>,
    /// The worst among its tasks.
    pub exit: Option<Exit>,
    /// Times are summed over its nodes, and memory is the highest.
    pub usage: Option<Usage>,
    pub cancelled_by: Option<u32>,
}

impl Step {
    pub fn tasks(&self) -> u32 {
        self.nodes.iter().map(|share| share.ranks.len() as u32).sum()
    }
}

/// What a step has on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepShare {
    pub node: String,
    /// They count on through the parts of a heterogeneous step.
    pub ranks: Vec<u32>,
    /// As in [`crate::NodeShare`].
    pub cpu_ids: Vec<(u32, u32)>,
    pub memory_mib: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<GresShare>,
}

impl StepShare {
    pub fn cpus(&self) -> u32 {
        self.cpu_ids.iter().map(|(first, last)| last - first + 1).sum()
    }
}

/// Sent to each node of a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepLaunch {
    /// One step, or one for each part of a heterogeneous step.
    pub world: Vec<Step>,
    /// Which of those this node is to run.
    pub part: usize,
    /// From the client, for the step's own processes. The controller does not read it.
    pub payload: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepOrder {
    /// TERM, and later KILL. A step that the node does not know is reported as ended at once.
    Stop,
    Signal(i32),
    /// Another client wants the step's input and output. The controller does not read the payload.
    Attach(Bytes),
    /// The step's end is durable, so the node may drop its record.
    Forget,
}

/// No process of the step is left on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepEnd {
    /// The worst among its tasks there. None if they never ran, or their end was not seen.
    pub exit: Option<Exit>,
    pub usage: Usage,
    /// It was ended by its own time limit.
    pub timed_out: bool,
}
