//! Limits and amounts in plain words.

use super::scaled;
use muster_model::accounts::{Limit, Measure, Resource, Rule, Scope};
use muster_model::{Refusal, RefusalCode, TimeLimit};

pub fn counted(count: u64, one: &str) -> String {
    format!("{count} {one}{}", if count == 1 { "" } else { "s" })
}

pub fn held(count: u64, resource: &Resource) -> String {
    match resource {
        Resource::Cpu => counted(count, "CPU"),
        Resource::Memory => format!("{count} MiB of memory"),
        Resource::Node => counted(count, "node"),
        Resource::Billing => counted(count, "billing unit"),
        Resource::Gres { name, model } => {
            let model = model.as_ref().map(|model| format!("{model} ")).unwrap_or_default();
            if name == "gpu" {
                counted(count, &format!("{model}GPU"))
            } else {
                format!("{count} {model}{name}")
            }
        }
        Resource::License(name) => counted(count, &format!("{name} licence")),
    }
}

/// `count` is in the units of the limit's charges.
pub fn amount(limit: &Limit, count: u64) -> String {
    let count = count.div_ceil(scaled(limit, 1));
    match &limit.measure {
        Measure::Jobs => counted(count, "running job"),
        Measure::Submitted => counted(count, "unfinished job"),
        Measure::Wall => TimeLimit(count.try_into().unwrap_or(u32::MAX)).to_string(),
        Measure::Held(resource) => held(count, resource),
        Measure::Minutes(resource) | Measure::RunMinutes(resource) => format!("{count} {resource}-minutes"),
    }
}

/// `QOS high allows 4 GPUs for each user`.
pub fn allowance(Rule { holder, limit, .. }: &Rule, most: u64) -> String {
    let most = amount(limit, scaled(limit, most));
    let is_of_user = matches!(holder, muster_model::accounts::Holder::User { .. });
    let over = match limit.scope {
        Scope::Least => return format!("{holder} asks for at least {most} in each job"),
        Scope::Group if limit.is_budget() => return format!("{holder} has a budget of {most}"),
        Scope::Group | Scope::User if is_of_user => "",
        Scope::Group => " in all",
        Scope::User => " for each user",
        Scope::Account => " for each account",
        Scope::Job => " for each job",
        Scope::Node => " for a job on each node",
    };
    format!("{holder} {} {most}{over}", if is_of_user { "is allowed" } else { "allows" })
}

/// For a job that can never be within a limit.
pub fn breach(rule: &Rule, most: u64, asked: Option<u64>) -> Refusal {
    let asked = asked.map_or("more".into(), |asked| amount(&rule.limit, asked));
    RefusalCode::Breach(rule.breach())
        .because(format!("{}, and the job needs {asked}.", allowance(rule, most)))
}
