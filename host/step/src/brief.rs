//! What a node daemon tells a step's helper, on its standard input: [`Order`]s, of which the first begins a step.
//!
//! That input is a socket, on which the helper gives an [`Answer`] when the step is over, and then waits.

use bytes::Bytes;
use muster_model::{Exit, JobSpec, Launch, StepLaunch, StopCause, Usage};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;

/// The argument that makes `muster` a helper.
pub const HELPER_COMMAND: &str = "stepd";
/// Names a file with a line for each of the job's tasks, which says its node.
pub const HOSTFILE_VARIABLE: &str = "MUSTER_HOSTFILE";
/// A helper's answer if the step's own time ran out. There is no such signal.
pub const TIMED_OUT: Exit = Exit::Signal(u8::MAX);
/// The most tasks of one step on one node.
pub const MAX_NODE_TASKS: usize = 4096;

/// Variables to set, or with None to unset.
pub type Variables = Vec<(String, Option<String>)>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Brief {
    pub cluster: String,
    pub node: String,
    /// The daemon's.
    pub socket: PathBuf,
    pub kill_wait_seconds: u32,
    pub job: Launch,
    pub spec: Arc<JobSpec>,
    pub step: Arc<StepLaunch>,
    /// What the plugins give each task here, or why the step cannot run.
    pub task_variables: Result<Vec<Variables>, String>,
    /// For each task here, or none if they are not bound.
    pub seats: Vec<crate::Seat>,
    /// From hooks: words that go before each task's command, and lines for the user.
    pub prefix: Vec<String>,
    pub printed: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Begin(Box<Brief>),
    Stop(StopCause),
    Signal(i32),
    /// A packed [`crate::Ticket`].
    Attach(Bytes),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// The worst among its tasks.
    pub exit: Exit,
    pub usage: Usage,
    /// The step has left no mark on the helper, which can run another.
    pub can_stay: bool,
}
