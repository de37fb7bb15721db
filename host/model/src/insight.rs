//! Why a job waits, and what its priority and its owner's share are made of.

use crate::accounts::Shares;
use crate::{JobId, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Why {
    /// As a listing would show it, with its reason and expected start.
    pub job: crate::Job,
    /// In plain words.
    pub causes: Vec<String>,
    /// How many jobs that want its nodes go before it, and the first few.
    pub ahead: u64,
    pub first_ahead: Vec<Ahead>,
    pub remedies: Vec<Remedy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ahead {
    pub job: JobId,
    pub user: String,
    pub cpus: u32,
    pub priority: u32,
    pub start: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remedy {
    pub change: String,
    /// When the job would then start, if that was worked out.
    pub start: Option<Timestamp>,
}

/// One account, or one user in an account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShareRow {
    pub account: String,
    pub user: Option<String>,
    /// The position of the account above, which comes earlier.
    pub parent: Option<usize>,
    pub shares: Shares,
    /// Decayed billing-seconds, with all beneath it.
    pub usage: f64,
    /// These two are the priority plugin's, if it knows fair share.
    pub level: Option<f64>,
    pub factor: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Factors {
    pub weights: Vec<(String, f64)>,
    /// Each job with its priority, and a factor for each weight.
    pub jobs: Vec<(JobId, u32, Vec<f64>)>,
}
