//! The keys that set limits, and their values.

use crate::spelling::{Cause, duration, number, tres};
use muster_model::TimeLimit;
use muster_model::accounts::{Limit, Limits, Measure, Resource, Scope};

enum Value {
    Count(Measure),
    Time,
    List(fn(Resource) -> Measure),
}

use Value::{Count, List, Time};

/// Those after the first `WHOLE` are other spellings of one entry of a list.
const WHOLE: usize = 17;
const LIMITS: [(&str, Scope, Value); 26] = [
    ("GrpJobs", Scope::Group, Count(Measure::Jobs)),
    ("GrpSubmitJobs", Scope::Group, Count(Measure::Submitted)),
    ("GrpTRES", Scope::Group, List(Measure::Held)),
    ("GrpTRESMins", Scope::Group, List(Measure::Minutes)),
    ("GrpTRESRunMins", Scope::Group, List(Measure::RunMinutes)),
    ("GrpWall", Scope::Group, Time),
    ("MaxJobs", Scope::User, Count(Measure::Jobs)),
    ("MaxSubmitJobs", Scope::User, Count(Measure::Submitted)),
    ("MaxTRES", Scope::Job, List(Measure::Held)),
    ("MaxTRESPerNode", Scope::Node, List(Measure::Held)),
    ("MaxTRESMins", Scope::Job, List(Measure::Minutes)),
    ("MaxWall", Scope::Job, Time),
    ("MaxTRESPerUser", Scope::User, List(Measure::Held)),
    ("MaxJobsPerAccount", Scope::Account, Count(Measure::Jobs)),
    ("MaxSubmitJobsPerAccount", Scope::Account, Count(Measure::Submitted)),
    ("MaxTRESPerAccount", Scope::Account, List(Measure::Held)),
    ("MinTRES", Scope::Least, List(Measure::Held)),
    ("GrpCPUs", Scope::Group, Count(Measure::Held(Resource::Cpu))),
    ("GrpCPUMins", Scope::Group, Count(Measure::Minutes(Resource::Cpu))),
    ("GrpMemory", Scope::Group, Count(Measure::Held(Resource::Memory))),
    ("GrpNodes", Scope::Group, Count(Measure::Held(Resource::Node))),
    ("MaxCPUs", Scope::Job, Count(Measure::Held(Resource::Cpu))),
    ("MaxCPUMins", Scope::Job, Count(Measure::Minutes(Resource::Cpu))),
    ("MaxNodes", Scope::Job, Count(Measure::Held(Resource::Node))),
    ("MaxCPUsPerUser", Scope::User, Count(Measure::Held(Resource::Cpu))),
    ("MaxNodesPerUser", Scope::User, Count(Measure::Held(Resource::Node))),
];

fn find(key: &str) -> Option<(Scope, Value)> {
    LIMITS.into_iter().find(|(name, ..)| *name == key).map(|(_, scope, value)| (scope, value))
}

/// The entries of `limits` that belong to a list.
fn listed(
    limits: &Limits,
    scope: Scope,
    measure: fn(Resource) -> Measure,
) -> impl Iterator<Item = (&Limit, &Resource, u64)> {
    let all = limits.iter().filter_map(|(limit, &most)| Some((limit, limit.resource()?, most)));
    all.filter(move |(limit, resource, _)| {
        limit.scope == scope && limit.measure == measure((*resource).clone())
    })
}

/// False if the key is no limit.
pub fn set(limits: &mut Limits, key: &str, text: &str, of_qos: bool) -> Result<bool, Cause> {
    let Some((scope, value)) = find(key) else { return Ok(false) };
    let is_lifted =
        text.is_empty() || ["-1", "UNLIMITED", "INFINITE"].iter().any(|word| word.eq_ignore_ascii_case(text));
    let entries: Vec<(Measure, Option<u64>)> = match value {
        List(measure) if is_lifted => {
            listed(limits, scope, measure).map(|(limit, ..)| (limit.measure.clone(), None)).collect()
        }
        List(measure) => {
            tres::parse(text)?.into_iter().map(|(resource, most)| (measure(resource), most)).collect()
        }
        Count(measure) if is_lifted => vec![(measure, None)],
        Count(Measure::Held(resource)) => {
            vec![(Measure::Held(resource.clone()), tres::count(&resource, text)?)]
        }
        Count(measure) => vec![(measure, Some(number(text)?))],
        Time if is_lifted => vec![(Measure::Wall, None)],
        Time => vec![(
            Measure::Wall,
            TimeLimit::parse_exact(text)?.seconds().map(|seconds| u64::from(seconds).next_multiple_of(60)),
        )],
    };
    for (measure, most) in entries {
        let limit = Limit { scope, measure };
        if !of_qos
            && (matches!(scope, Scope::Account | Scope::Least)
                || scope == Scope::User && limit.resource().is_some())
        {
            return Err("only a QOS has this limit; for one user or account, see GrpTRES".into());
        }
        match most {
            Some(most) => limits.insert(limit, most),
            None => limits.remove(&limit),
        };
    }
    Ok(true)
}

/// Empty if it is not set.
pub fn show(limits: &Limits, key: &str) -> String {
    let Some((scope, value)) = find(key) else { return String::new() };
    match value {
        List(measure) => {
            Some(tres::show(listed(limits, scope, measure).map(|(_, resource, most)| (resource, most))))
        }
        Count(measure) => limits.get(&Limit { scope, measure }).map(u64::to_string),
        Time => limits
            .get(&Limit { scope, measure: Measure::Wall })
            .map(|&seconds| duration::long(seconds).to_string()),
    }
    .unwrap_or_default()
}

/// Each key that is set, with its value.
pub fn all(limits: &Limits) -> impl Iterator<Item = (&'static str, String)> {
    LIMITS
        .into_iter()
        .take(WHOLE)
        .map(|(key, ..)| (key, show(limits, key)))
        .filter(|(_, value)| !value.is_empty())
}
