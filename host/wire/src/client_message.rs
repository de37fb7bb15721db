//! What a client asks, and what it is told.

use crate::relay::{Host, Meeting};
use crate::{Join, Joined, PluginChange, PluginReply, PluginRequest, Scope, Token};
use bytes::Bytes;
use muster_model::*;
use serde::{Deserialize, Serialize};

/// Each request has one reply, or several as it says. The last may be `Refused`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Gives `Submitted`, with an answer for each in order.
    Submit(Vec<SubmitRequest>),
    /// Gives pages, in rising order of id. Refused if it names jobs and none of them is known.
    /// Recently finished jobs are included unless the states leave them out.
    Jobs(JobFilter),
    /// The same jobs, in no order, and those that allow it in `Brief` pages.
    BriefJobs(JobFilter),
    /// Gives pages with some of the jobs that match, and then `Found`.
    Find(Box<JobSearch>),
    /// Gives an empty page at once, and then a page of jobs whenever some change. It is refused in the end if
    /// the client falls far behind.
    Watch,
    /// Gives pages, in no order.
    History(HistoryFilter),
    /// Gives `Cluster`.
    Cluster {
        nodes: bool,
    },
    /// Gives `Acted`.
    Act {
        jobs: JobFilter,
        action: JobAction,
    },
    /// Gives `Ended` once the job, or every task of the array, has finished.
    Wait(JobId),
    /// Gives `Script`.
    Script(JobRef),
    /// Gives `Usage`, so far, of a running job.
    Usage(JobRef),
    /// The same for a running step.
    StepUsage(JobRef, u32),
    /// Gives pages with the running steps of these jobs.
    Steps(JobFilter),
    /// Keeps an interactive job alive. Gives `Granted` once it may run steps, and `Over` when it
    /// ends. If the client goes first, the job is cancelled; if only the connection does, the
    /// client has two minutes to attend again.
    Attend(JobId),
    /// Ends an interactive job with its command's exit. Gives `Done`.
    Release(JobId, Exit),
    /// Gives `Waiting` if other steps are in the way, then `StepStarted`, then `StepEnded`.
    StartStep(Box<StartStep>),
    /// Gives `StepEnded`, for a client whose `StartStep` was cut off.
    FollowStep(Vec<StepId>),
    /// Gives `Step`.
    OrderStep(JobRef, u32, StepOrder),
    /// Gives `Here`. The local daemon answers it.
    Here,
    /// The local daemon gives `Done`, and then the connection carries bytes to and from that place.
    Dial(Meeting),
    /// From root, to a node's own daemon: moves a process into this user's newest job there. Gives `Adopted`.
    Adopt {
        uid: u32,
        pid: i32,
    },
    /// Gives `Done`.
    UpdateNodes(NodeUpdate),
    /// Gives `Done`.
    UpdatePartition(PartitionUpdate),
    /// Gives `Accounts`.
    Accounts,
    /// Gives `Done`.
    UpdateAccounts(Box<accounts::AccountsUpdate>),
    /// Gives `Reserved`.
    Reserve(Box<ReservationChange>),
    /// Gives `Shares`.
    Shares,
    /// Gives `Factors`, for those of these jobs that are queued.
    Factors(JobFilter),
    /// Has the starts of waiting jobs estimated, for the listings that follow. Gives `Done`.
    Estimate,
    /// Gives `Why`.
    Why(JobRef),
    /// Reads `muster.toml` again. Gives `Done`.
    Reconfigure,
    /// Puts this text in force, and in the place of the leader's `muster.toml`. Gives `Done`.
    ApplyConfig(String),
    /// Gives `Config`.
    ShowConfig,
    Token(crate::TokenRequest),
    /// From the controller's own user, on its socket: the requests that follow are this user's. Gives `Done`.
    ActFor(User),
    /// Gives `Diagnostics`.
    Diagnostics {
        reset: bool,
    },
    /// Gives `Status`.
    Status,
    /// Gives each `Piece` of a backup, and then `Done`.
    Backup,
    /// Gives `Plugin`.
    Plugin(PluginRequest),
    /// Has these nodes, or all, look for faults, and try to reach the host that asks. Gives `Problems`.
    Examine(Option<std::collections::BTreeSet<String>>, Host),
    /// Gives `Invited`. Only a token for compute nodes may lack a name.
    Invite {
        scope: Scope,
        name: Option<String>,
        seconds: u32,
    },
    /// Gives `Joined`. It is all that a host with no certificate may ask.
    Join(Box<Join>),
    /// Shuts out every certificate with this name, until the host joins again. Gives `Done`.
    Revoke(String),
}

/// The most jobs in one `Submit`.
pub const MAX_SUBMITTED: usize = 1000;

impl Request {
    /// What the caller's role has to allow. The core goes on to check each job and account.
    pub fn operation(&self) -> Operation {
        match self {
            Self::Jobs(_)
            | Self::BriefJobs(_)
            | Self::Find(_)
            | Self::Watch
            | Self::Token(crate::TokenRequest::Check(_))
            | Self::History(_)
            | Self::Steps(_)
            | Self::Cluster { .. }
            | Self::Wait(_)
            | Self::FollowStep(_)
            | Self::Here
            | Self::Accounts
            | Self::Shares
            | Self::Factors(_)
            | Self::Estimate
            | Self::Why(_)
            | Self::Status
            | Self::Diagnostics { reset: false }
            | Self::Plugin(PluginRequest::List | PluginRequest::Options) => Operation::Look,
            Self::Join(_) => Operation::Join,
            Self::Submit(_) => Operation::Submit,
            Self::StartStep(_) | Self::Dial(_) | Self::Adopt { .. } => Operation::Step,
            Self::Script(_) => Operation::Inside,
            Self::Act { .. }
            | Self::Usage(_)
            | Self::StepUsage(..)
            | Self::Attend(_)
            | Self::Release(..)
            | Self::OrderStep(..) => Operation::Manage,
            Self::UpdateAccounts(_) => Operation::Accounts,
            Self::Reserve(_) => Operation::Reserve,
            Self::UpdateNodes(_) | Self::UpdatePartition(_) | Self::Examine(..) => Operation::Nodes,
            Self::Reconfigure | Self::Diagnostics { reset: true } | Self::Plugin(_) => Operation::Configure,
            Self::ApplyConfig(_) | Self::ShowConfig | Self::ActFor(_) => Operation::Configure,
            Self::Token(_) => Operation::Token,
            Self::Backup => Operation::Backup,
            Self::Invite { .. } | Self::Revoke(_) => Operation::Hosts,
        }
    }

    /// Whether a client keeps asking for as long as the daemons are away, since a job depends on it.
    pub fn outlasts_outages(&self) -> bool {
        matches!(self, Self::Wait(_) | Self::Attend(_) | Self::StartStep(_) | Self::FollowStep(_))
    }

    /// Whether sending it twice does no more than sending it once.
    pub fn is_safe_to_repeat(&self) -> bool {
        match self {
            Self::Act { action: JobAction::Signal { .. } | JobAction::Requeue { .. }, .. } => false,
            Self::Act { action: JobAction::Update(update), .. } => update.extend_seconds.is_none(),
            Self::Reserve(change) => matches!(**change, ReservationChange::Replace(..)),
            Self::Plugin(PluginRequest::Change(change)) => !matches!(**change, PluginChange::Rollback(_)),
            Self::OrderStep(_, _, StepOrder::Signal(_) | StepOrder::Attach(_)) => false,
            _ => true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubmitRequest {
    /// Random, and the same on every retry, so that a retry cannot submit twice.
    pub key: u128,
    pub job: Submission,
    /// The other parts of a heterogeneous job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_parts: Vec<JobRequest>,
    /// Check the job and forecast its start, but submit nothing.
    #[serde(default)]
    pub test_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(Refusal),
    Submitted(Vec<Result<Submitted, Refusal>>),
    Jobs(JobPage),
    Brief(BriefPage),
    Found(Vec<JobCount>),
    /// The text that is in force.
    Config(String),
    Token(crate::IssuedToken),
    Bearer(crate::Bearer),
    Cluster(Box<ClusterView>),
    Acted(Acted),
    /// The worst exit among the tasks. A job that ended without running counts as `Code(1)`.
    Ended(Exit),
    Script(Bytes),
    /// The job's parts, in order.
    Granted(JobPage),
    /// The job, which is ending or has ended.
    Over(Box<Job>),
    Waiting,
    StepStarted(Vec<Step>),
    StepEnded(Vec<Step>),
    Step(Box<Step>),
    Here(Host),
    /// If the job is not confined, the process stays where it was.
    Adopted {
        is_confined: bool,
    },
    Usage(Usage),
    Accounts(std::sync::Arc<accounts::Accounts>),
    /// The reservation's name.
    Reserved(String),
    Shares(Vec<ShareRow>),
    Factors(Factors),
    Why(Box<Why>),
    Diagnostics(Diagnostics),
    Plugin(PluginReply),
    Status(Status),
    Piece(Bytes),
    /// With the leader's address.
    Invited(String, Token),
    Joined(Box<Joined>),
    /// Each with its node.
    Problems(Vec<(String, String)>),
}

impl Reply {
    /// Whether more replies to the same request follow.
    pub fn has_more(&self) -> bool {
        matches!(
            self,
            Self::Jobs(_)
                | Self::Brief(_)
                | Self::Piece(_)
                | Self::Granted(_)
                | Self::Waiting
                | Self::StepStarted(_)
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartStep {
    /// Random. While the step runs, a request with the same key finds it and starts no other.
    pub key: u128,
    pub job: JobRef,
    /// One, or one for each part of a heterogeneous step.
    pub parts: Vec<StepRequest>,
    /// See [`StepLaunch::payload`].
    pub payload: Bytes,
}
