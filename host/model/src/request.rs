//! What a user asks for. Every field is optional, so that "not given" differs from a default.

use crate::{Dependencies, Digest, SpecId, TaskSet, TimeLimit, Timestamp, User};
use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

/// The largest batch script, in bytes.
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
/// The largest environment, in bytes.
pub const MAX_ENVIRONMENT_BYTES: usize = 2 << 20;

macro_rules! job_request {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct JobRequest {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }

        struct Numbered<'a, W>(&'a JobRequest, W);

        impl<W: Fn(&str) -> bool> Serialize for Numbered<'_, W> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let Self(request, wanted) = self;
                let given = [$(request.$field.is_some() && wanted(stringify!($field)),)*];
                let mut map = serializer.serialize_map(Some(given.iter().filter(|&&given| given).count()))?;
                let mut fields = (0u8..).zip(given);
                $(if let Some((number, true)) = fields.next() { map.serialize_entry(&number, &request.$field)? })*
                map.end()
            }
        }

        impl JobRequest {
            /// The `wanted` fields by number, which is shorter and reads back as a request. The numbers
            /// are not stable, so this is neither for the store nor for the wire.
            pub fn numbered(&self, wanted: impl Fn(&str) -> bool) -> impl Serialize {
                Numbered(self, wanted)
            }

            /// Takes every field that `other` gives.
            pub fn overlay(&mut self, other: Self) {
                $(self.$field = other.$field.or(self.$field.take());)*
            }

            /// The names of the fields that differ from `other`'s.
            pub fn differences(&self, other: &Self) -> Vec<&'static str> {
                let all = [$((stringify!($field), self.$field != other.$field),)*];
                all.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
            }

            /// The fields of `self` that differ from `other`'s, and no others.
            pub fn minus(&self, other: &Self) -> Self {
                Self { $($field: if self.$field == other.$field { None } else { self.$field.clone() },)* }
            }

            /// Unsets the fields with these names.
            pub fn clear(&mut self, names: &[String]) {
                $(if names.iter().any(|name| name == stringify!($field)) { self.$field = None })*
            }
        }
    };
}

job_request! {
    name: String,
    /// The job runs in whichever of these can start it first.
    partitions: Vec<String>,
    account: String,
    qos: String,
    reservation: String,
    comment: String,
    wckey: String,
    time_limit: TimeLimit,
    nodes: NodeCount,
    tasks: u32,
    tasks_per_node: u32,
    cpus_per_task: u32,
    min_cpus_per_node: u32,
    /// Needs `gres` to name GPUs.
    cpus_per_gpu: u32,
    /// 1 leaves a core's other threads idle, as `--hint=nomultithread` does.
    threads_per_core: u32,
    min_sockets: u32,
    min_cores_per_socket: u32,
    min_tmp_mib: u64,
    memory: Memory,
    gres: Vec<GresRequest>,
    licenses: Vec<LicenseRequest>,
    /// See [`crate::constraint`].
    constraint: String,
    /// A constraint that is tried first, and dropped if the job can start only without it.
    prefer: String,
    /// A host list.
    required_nodes: String,
    /// A host list.
    excluded_nodes: String,
    exclusive: bool,
    /// Allows more tasks than CPUs: each node is asked for one task's CPUs.
    overcommit: bool,
    switches: SwitchLimit,
    /// Its nodes come in sets of this many, each under one leaf switch.
    segment: u32,
    hold: bool,
    nice: i32,
    array: ArrayRequest,
    dependencies: Dependencies,
    kill_on_invalid_dependency: bool,
    begin: Timestamp,
    deadline: Timestamp,
    signal: WarningSignal,
    requeue: bool,
    mail_user: String,
    mail_events: Vec<MailEvent>,
    /// Absolute.
    work_dir: String,
    submit_dir: String,
    submit_host: String,
    /// File name patterns, as given. Relative ones start from `work_dir`.
    stdin: String,
    stdout: String,
    stderr: String,
    append_output: bool,
    /// Where the script was read from.
    command: String,
    arguments: Vec<String>,
    umask: u32,
    /// The job starts from its owner's login environment, with the submitted variables on top.
    login_environment: bool,
    /// Those that plugins declare, by name.
    options: std::collections::BTreeMap<String, String>,
    /// The job has no script.
    interactive: Interactive,
}

impl JobRequest {
    pub fn partitions(&self) -> &[String] {
        self.partitions.as_deref().unwrap_or_default()
    }

    pub fn gres(&self) -> &[GresRequest] {
        self.gres.as_deref().unwrap_or_default()
    }

    pub fn licenses(&self) -> &[LicenseRequest] {
        self.licenses.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeCount {
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interactive {
    /// It ends when its client vanishes.
    Attended,
    /// It lasts until it is cancelled or its time is up, as with `salloc --no-shell`.
    Detached,
}

/// In MiB. `PerNode(0)` is all of each node's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
}

/// A generic resource, such as `gpu:a100:2`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GresRequest {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub count: u64,
    pub per: Per,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Per {
    Node,
    Task,
    Job,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LicenseRequest {
    pub name: String,
    pub count: u64,
}

/// The job waits up to `wait_seconds` for nodes under at most `count` leaf switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SwitchLimit {
    pub count: u32,
    pub wait_seconds: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayRequest {
    pub tasks: TaskSet,
    /// The most tasks that run at once.
    pub throttle: Option<u32>,
}

/// A signal sent some time before the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarningSignal {
    pub signal: i32,
    pub lead_seconds: u32,
    /// Goes to the batch script and not to the steps.
    pub batch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MailEvent {
    Begin,
    End,
    Fail,
    Requeue,
    InvalidDependency,
    TimeLimit,
    /// This share of the time limit is used: 50, 80 or 90.
    TimeLimitPercent(u8),
    /// Mail for each task of an array, and not once for the whole.
    ArrayTasks,
}

/// One job as a client sends it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub request: JobRequest,
    pub script: Bytes,
    /// `NAME=value` entries, each ended by a NUL.
    pub environment: Bytes,
}

/// A job as admitted. The tasks of an array share one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub id: SpecId,
    pub owner: User,
    pub request: JobRequest,
    /// Left out of listings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<Origin>>,
}

/// What a job was submitted with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub script: Digest,
    pub environment: Digest,
    /// The key of the request, by which a retry is known.
    pub key: u128,
    /// The user's own values of the fields that admission changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Box<JobRequest>>,
    /// The fields that admission filled in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<String>,
}

impl Origin {
    pub fn record_admission(&mut self, asked: &JobRequest, admitted: &JobRequest) {
        let own = asked.minus(admitted);
        let replaced = own.differences(&JobRequest::default());
        self.replaced = (!replaced.is_empty()).then(|| Box::new(own));
        let filled = asked.differences(admitted).into_iter().filter(|name| !replaced.contains(name));
        self.filled = filled.map(String::from).collect();
    }
}

impl JobSpec {
    /// The request as it was before admission.
    pub fn asked(&self) -> JobRequest {
        let mut request = self.request.clone();
        if let Some(origin) = &self.origin {
            request.clear(&origin.filled);
            request.overlay(origin.replaced.as_deref().cloned().unwrap_or_default());
        }
        request
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_keeps_its_request_as_it_was_before_admission() {
        let asked =
            JobRequest { name: Some("a".into()), nice: Some(1), tasks: Some(2), ..Default::default() };
        let request = JobRequest { nice: Some(5), qos: Some("low".into()), tasks: None, ..asked.clone() };
        let mut origin = Box::<Origin>::default();
        origin.record_admission(&asked, &request);
        assert_eq!(JobSpec { request, origin: Some(origin), ..Default::default() }.asked(), asked);
    }
}
