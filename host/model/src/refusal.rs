//! Why the controller says no.

use serde::{Deserialize, Serialize};

/// `code` picks Slurm's words, which tools match on. `detail` says what is wrong and what would fit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub code: RefusalCode,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RefusalCode {
    AccessDenied,
    /// An admission plugin refused the job, or failed on it.
    Policy,
    InvalidPartition,
    NoDefaultPartition,
    /// The partition is drained or inactive.
    PartitionClosed,
    InvalidTimeLimit,
    InvalidNodeCount,
    InvalidNodeName,
    InvalidFeature,
    InvalidGres,
    InvalidLicense,
    InvalidArray,
    InvalidDependency,
    InvalidAccount,
    InvalidQos,
    /// A limit of the job's user, account, QOS or partition.
    Breach(crate::accounts::Breach),
    GroupDenied,
    InvalidReservation,
    ReservationDenied,
    ReservationInUse,
    ReservationOverlap,
    NodesBusy,
    /// What the request was made from has changed since.
    Outdated,
    /// No set of nodes could ever hold the job.
    ConfigurationUnavailable,
    /// A step asks for more CPUs, or more memory, than its job has.
    StepCpus,
    StepMemory,
    InvalidJobId,
    AlreadyFinished,
    NotPending,
    NotRunning,
    NotSuspended,
    /// A stated limit of size or number was passed.
    Limit,
    Plugin,
    /// Something about the request makes no sense.
    Invalid,
    /// The controller cannot be reached now. The same request may be sent again.
    Unavailable,
    #[serde(other)]
    Other,
}

impl RefusalCode {
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { code: self, detail: detail.into() }
    }
}
