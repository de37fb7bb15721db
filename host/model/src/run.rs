//! What the controller and a node say to each other about a run.

use crate::{Exit, Hardware, Job, JobSpec, RunId, SignalTarget, System, Usage};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Sent to each node of a job. All run the prolog, and one runs the batch script.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub job: Job,
    /// This node runs the script, which an interactive job lacks. It is told last, once every other has reported `Ready`.
    pub batch: bool,
    /// For the script's node: the other parts of a heterogeneous job, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_parts: Vec<(Job, Arc<JobSpec>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunOrder {
    /// End the run's processes, with TERM and later KILL, run the epilog, and report `Ended`.
    /// A run that the node does not know is reported as ended at once.
    Stop(StopCause),
    Signal {
        signal: i32,
        target: SignalTarget,
    },
    Suspend,
    Resume,
    /// The run's end is durable, so the node may drop its record.
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopCause {
    /// The script ended on another node.
    Finished,
    Cancelled,
    TimeLimit,
    Requeued,
    NodeFailure,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunReport {
    /// The prolog is done on a node that does not run the script.
    Ready,
    /// No process is left, and the epilog is done.
    Ended(RunEnd),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunEnd {
    Exited {
        exit: Exit,
        usage: Usage,
        at: crate::Timestamp,
    },
    /// It was stopped before a script ran here, or it has none here.
    Released,
    /// The job could not start, through its own fault: a missing work directory, say.
    JobFault(String),
    /// The job could not start, through the node's fault: a failed prolog, say.
    NodeFault(String),
    /// The job could not start, since a plugin trapped on it. It is requeued and held.
    PluginFault(String),
    /// The script started, but its end was not seen: the node rebooted, say.
    Lost,
}

/// A node's whole state, sent after every connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registration {
    pub hardware: Hardware,
    pub system: System,
    /// Drawn at random, never 0, whenever a keeper starts.
    pub keeper: u64,
    /// Every run that the node has accepted and not been told to forget, with its last report.
    pub runs: Vec<(RunId, Option<RunReport>)>,
    /// The same for steps.
    pub steps: Vec<(crate::StepId, Option<crate::StepEnd>)>,
}
