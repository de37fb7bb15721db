//! Limits: what is counted, over which jobs, and whose limit it is.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// Which jobs are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// All that are under the limit's holder.
    Group,
    User,
    Account,
    Job,
    /// One job on one node.
    Node,
    /// One job, which must have at least this much.
    Least,
}

/// `R` names a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Measure<R = Resource> {
    Jobs,
    /// Unfinished jobs, with each task of an array.
    Submitted,
    /// In seconds. Over a group, it is a budget.
    Wall,
    Held(R),
    /// A resource times minutes. Over a group, it is a budget.
    Minutes(R),
    /// The same over the time limits of running jobs.
    RunMinutes(R),
}

/// What Slurm calls a trackable resource. Memory is in MiB.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Resource {
    Cpu,
    Memory,
    Node,
    Billing,
    Gres { name: String, model: Option<String> },
    License(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ResourceKind {
    Cpu,
    Memory,
    Node,
    Billing,
    Gres,
    License,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Limit {
    pub scope: Scope,
    pub measure: Measure,
}

pub type Limits = BTreeMap<Limit, u64>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Holder {
    Account(String),
    User { user: String, account: String, partition: Option<String> },
    Qos(String),
}

/// One limit as it bears on some jobs. Jobs with the same are counted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rule {
    pub holder: Holder,
    pub limit: Limit,
    /// Given where each user, or each account, has a count of their own.
    pub user: Option<String>,
    pub account: Option<String>,
}

/// The kind of limit that stops a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Breach {
    pub of_qos: bool,
    pub scope: Scope,
    pub measure: Measure<ResourceKind>,
}

impl Resource {
    fn kind(&self) -> ResourceKind {
        match self {
            Self::Cpu => ResourceKind::Cpu,
            Self::Memory => ResourceKind::Memory,
            Self::Node => ResourceKind::Node,
            Self::Billing => ResourceKind::Billing,
            Self::Gres { .. } => ResourceKind::Gres,
            Self::License(_) => ResourceKind::License,
        }
    }

    /// Reads what [`fmt::Display`] writes.
    pub fn named(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once('/').unwrap_or((text, ""));
        let (base, model) =
            name.split_once(':').map_or((name, None), |(base, model)| (base, Some(model.into())));
        Some(match (&*kind.to_ascii_lowercase(), name.is_empty()) {
            ("cpu", true) => Self::Cpu,
            ("mem", true) => Self::Memory,
            ("node", true) => Self::Node,
            ("billing", true) => Self::Billing,
            ("gres", false) => Self::Gres { name: base.to_ascii_lowercase(), model },
            ("license", false) => Self::License(name.into()),
            _ => return None,
        })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Memory => f.write_str("mem"),
            Self::Node => f.write_str("node"),
            Self::Billing => f.write_str("billing"),
            Self::Gres { name, model: None } => write!(f, "gres/{name}"),
            Self::Gres { name, model: Some(model) } => write!(f, "gres/{name}:{model}"),
            Self::License(name) => write!(f, "license/{name}"),
        }
    }
}

impl Limit {
    pub fn resource(&self) -> Option<&Resource> {
        match &self.measure {
            Measure::Held(resource) | Measure::Minutes(resource) | Measure::RunMinutes(resource) => {
                Some(resource)
            }
            _ => None,
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.scope, Scope::Group | Scope::User | Scope::Account)
    }

    /// Whether jobs use it up for good.
    pub fn is_budget(&self) -> bool {
        self.is_shared() && matches!(self.measure, Measure::Wall | Measure::Minutes(_))
    }
}

impl Rule {
    pub fn breach(&self) -> Breach {
        let measure = match &self.limit.measure {
            Measure::Jobs => Measure::Jobs,
            Measure::Submitted => Measure::Submitted,
            Measure::Wall => Measure::Wall,
            Measure::Held(resource) => Measure::Held(resource.kind()),
            Measure::Minutes(resource) => Measure::Minutes(resource.kind()),
            Measure::RunMinutes(resource) => Measure::RunMinutes(resource.kind()),
        };
        Breach { of_qos: matches!(self.holder, Holder::Qos(_)), scope: self.limit.scope, measure }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(name) => write!(f, "account {name}"),
            Self::User { user, account, partition: None } => write!(f, "user {user} in account {account}"),
            Self::User { user, account, partition: Some(partition) } => {
                write!(f, "user {user} in account {account} and partition {partition}")
            }
            Self::Qos(name) => write!(f, "QOS {name}"),
        }
    }
}
