//! What hooks ask for a batch script or a step that is about to start.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskSetup {
    /// None unsets.
    pub variables: Vec<(String, Option<String>)>,
    pub mounts: Vec<Mount>,
    /// Words that go before the command.
    pub prefix: Vec<String>,
    /// Whole lines, for the job's output.
    pub printed: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// No part of it may be a link.
    pub source: std::path::PathBuf,
    pub target: std::path::PathBuf,
}
