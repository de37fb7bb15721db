//! What hooks on the controller are told.

use crate::JobState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobEvent {
    Started,
    Ended(JobState),
    Requeued,
    DependencyFailed,
    /// This percentage of the time limit is used.
    TimeUsed(u8),
    ArrayStarted,
    ArrayEnded(JobState),
}
