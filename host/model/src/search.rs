//! Searching the queue in the controller, so that a screenful of a long queue costs no more to send.

use crate::{JobFilter, JobState, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSearch {
    pub filter: JobFilter,
    /// Each word has to be the job's id or one of its nodes, or else stand in its name, user, account, partition
    /// or comment, in any letter case.
    pub text: String,
    pub order: JobOrder,
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobOrder {
    #[default]
    Id,
    /// Those that run, then those that wait by priority, then the latest to finish.
    Queue,
    /// By actual or expected start. A job with neither is left out.
    Start,
}

/// All the jobs of one partition and state that a search found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobCount {
    /// For a job that may run in several, the first.
    pub partition: String,
    pub state: JobState,
    pub records: u64,
    /// An array's record counts for each of its tasks.
    pub jobs: u64,
    pub first_submit: Timestamp,
}
