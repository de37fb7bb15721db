//! What a job waits for from other jobs.

use crate::JobId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependencies {
    /// One met term is enough (`?`). Otherwise all are needed (`,`).
    pub any: bool,
    pub terms: Vec<Dependency>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub kind: DependencyKind,
    /// A job, or a whole array. Unused by `Singleton`.
    pub job: JobId,
    /// One task of the array `job`.
    pub task: Option<u32>,
    /// Set by the controller once the term can never be met.
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DependencyKind {
    /// The job started, or was cancelled, this long ago.
    After {
        delay_seconds: u32,
    },
    AfterAny,
    AfterOk,
    AfterNotOk,
    /// The task with the same index succeeded.
    AfterCorresponding,
    /// No earlier job of this user and name is unfinished.
    Singleton,
}
