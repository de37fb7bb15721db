//! Slurm's words for states, reasons and refusals. Tools match on them.

use super::{Cause, joined};
use muster_model::config::{PartitionState, PreemptMode};
use muster_model::{JobState, Reason, RefusalCode};
use std::borrow::Cow;

/// Every state, with its short and long names, in the order of [`JobState`].
pub const STATES: &[(JobState, &str, &str)] = &[
    (JobState::Pending, "PD", "PENDING"),
    (JobState::Running, "R", "RUNNING"),
    (JobState::Suspended, "S", "SUSPENDED"),
    (JobState::Completing, "CG", "COMPLETING"),
    (JobState::Completed, "CD", "COMPLETED"),
    (JobState::Cancelled, "CA", "CANCELLED"),
    (JobState::Failed, "F", "FAILED"),
    (JobState::Timeout, "TO", "TIMEOUT"),
    (JobState::NodeFail, "NF", "NODE_FAIL"),
    (JobState::OutOfMemory, "OOM", "OUT_OF_MEMORY"),
    (JobState::Deadline, "DL", "DEADLINE"),
    (JobState::Preempted, "PR", "PREEMPTED"),
    (JobState::Requeued, "RQ", "REQUEUED"),
];

/// Slurm's other states. Filters may name them, but no job here is ever in one.
const OTHER_STATES: &str = "BF BOOT_FAIL CF CONFIGURING RS RESIZING RD RESV_DEL_HOLD RF REQUEUE_FED \
    RH REQUEUE_HOLD RV REVOKED SI SIGNALING SE SPECIAL_EXIT SO STAGE_OUT ST STOPPED LF LAUNCH_FAILED";

pub const PARTITION_STATES: &[(&str, PartitionState)] = &[
    ("UP", PartitionState::Up),
    ("DOWN", PartitionState::Down),
    ("DRAIN", PartitionState::Drain),
    ("INACTIVE", PartitionState::Inactive),
];

const PREEMPT_MODES: &[(&str, PreemptMode)] = &[
    ("OFF", PreemptMode::Off),
    ("REQUEUE", PreemptMode::Requeue),
    ("CANCEL", PreemptMode::Cancel),
    ("SUSPEND", PreemptMode::Suspend),
    // Slurm needs GANG in order to resume what it has suspended.
    ("SUSPEND,GANG", PreemptMode::Suspend),
    ("GANG,SUSPEND", PreemptMode::Suspend),
];

pub fn parse_preempt_mode(text: &str) -> Result<PreemptMode, Cause> {
    super::choice(text, PREEMPT_MODES)
}

pub fn preempt_mode(mode: Option<PreemptMode>) -> &'static str {
    PREEMPT_MODES.iter().find(|(_, known)| Some(*known) == mode).map_or("OFF", |(word, _)| word)
}

pub fn partition_state(state: PartitionState) -> &'static str {
    PARTITION_STATES.iter().find(|(_, known)| *known == state).map_or("UNKNOWN", |(word, _)| word)
}

fn names(state: JobState) -> (&'static str, &'static str) {
    STATES.iter().find(|row| row.0 == state).map_or(("?", "?"), |&(_, short, long)| (short, long))
}

pub fn short_state(state: JobState) -> &'static str {
    names(state).0
}

pub fn state(state: JobState) -> &'static str {
    names(state).1
}

/// The states that a list names. It is empty if they are all states that no job can be in.
pub fn parse_states(list: &str) -> Result<Vec<JobState>, Cause> {
    let mut states = Vec::new();
    for word in super::items(list).map(str::to_ascii_uppercase) {
        let before = states.len();
        let named = STATES.iter().filter(|&&(_, short, long)| [short, long, "ALL"].contains(&&*word));
        states.extend(named.map(|row| row.0));
        if states.len() == before && !OTHER_STATES.split(' ').any(|other| other == word) {
            return Err(format!("the states are {}", joined(STATES.iter().map(|row| row.2), ",")).into());
        }
    }
    Ok(states)
}

pub fn reason(reason: Reason) -> Cow<'static, str> {
    Cow::Borrowed(match reason {
        Reason::Limit(breach) => return super::breach::code(breach).into(),
        Reason::InvalidAccount => "InvalidAccount",
        Reason::InvalidQos => "InvalidQOS",
        Reason::Reservation => "Reservation",
        Reason::ReservationGone => "ReservationDeleted",
        Reason::NodesReserved => "ReqNodeNotAvail, May be reserved for other job",
        Reason::Maintenance => "ReqNodeNotAvail, Reserved for maintenance",
        Reason::Preempted => "Preempted",
        Reason::None => "None",
        Reason::Priority => "Priority",
        Reason::Resources => "Resources",
        Reason::Licenses => "Licenses",
        Reason::HeldByUser => "JobHeldUser",
        Reason::HeldByAdmin => "JobHeldAdmin",
        Reason::LaunchFailedHeld => "launch_failed_requeued_held",
        Reason::PluginFailed => "PluginFailed",
        Reason::Dependency => "Dependency",
        Reason::DependencyNeverSatisfied => "DependencyNeverSatisfied",
        Reason::BeginTime => "BeginTime",
        Reason::ArrayThrottle => "JobArrayTaskLimit",
        Reason::PartitionDown => "PartitionDown",
        Reason::NodesUnavailable => "ReqNodeNotAvail",
        Reason::BadConstraints => "BadConstraints",
        Reason::NonZeroExitCode => "NonZeroExitCode",
        Reason::RaisedSignal => "RaisedSignal",
        Reason::LaunchFailure => "JobLaunchFailure",
        Reason::TimeLimit => "TimeLimit",
        Reason::Deadline => "DeadLine",
        Reason::NodeDown => "NodeDown",
        Reason::OutOfMemory => "OutOfMemory",
    })
}

pub fn refusal(code: RefusalCode) -> &'static str {
    match code {
        RefusalCode::AccessDenied => "Access/permission denied",
        RefusalCode::InvalidPartition => "Invalid partition name specified",
        RefusalCode::NoDefaultPartition => "No partition specified or system default partition",
        RefusalCode::PartitionClosed => "Required partition not available (inactive or drain)",
        RefusalCode::StepCpus => "More processors requested than permitted",
        RefusalCode::StepMemory => "Memory required by task is not available",
        RefusalCode::InvalidTimeLimit => "Requested time limit is invalid (missing or exceeds some limit)",
        RefusalCode::InvalidNodeCount => "Node count specification invalid",
        RefusalCode::InvalidNodeName => "Invalid node name specified",
        RefusalCode::InvalidFeature => "Invalid feature specification",
        RefusalCode::InvalidGres => "Invalid generic resource (gres) specification",
        RefusalCode::InvalidLicense => "Invalid license specification",
        RefusalCode::InvalidArray => "Invalid job array specification",
        RefusalCode::InvalidDependency => "Job dependency problem",
        RefusalCode::InvalidAccount => "Invalid account or account/partition combination specified",
        RefusalCode::InvalidQos => "Invalid qos specification",
        RefusalCode::ConfigurationUnavailable => "Requested node configuration is not available",
        RefusalCode::Breach(_) => {
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
        }
        RefusalCode::GroupDenied => "User's group not permitted to use this partition",
        RefusalCode::InvalidReservation => "Requested reservation is invalid",
        RefusalCode::ReservationDenied => "Access denied to requested reservation",
        RefusalCode::ReservationInUse => "Requested reservation is in use",
        RefusalCode::ReservationOverlap => "Requested reservation overlaps with another reservation",
        RefusalCode::NodesBusy => "Requested nodes are busy",
        RefusalCode::Outdated => "Resource temporarily unavailable",
        RefusalCode::InvalidJobId => "Invalid job id specified",
        RefusalCode::AlreadyFinished => "Job has already finished",
        RefusalCode::NotPending => "Job is no longer pending execution",
        RefusalCode::NotRunning => "Job is not running",
        RefusalCode::NotSuspended => "Job is not suspended",
        RefusalCode::Limit => "Request exceeds a limit",
        RefusalCode::Invalid => "Invalid argument",
        RefusalCode::Unavailable => "Unable to contact slurm controller (connect failure)",
        RefusalCode::Policy | RefusalCode::Plugin | RefusalCode::Other => "Unspecified error",
    }
}
