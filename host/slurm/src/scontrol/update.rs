//! `scontrol update`.

use super::act::jobs_named;
use super::{Session, too_few, update_keys};
use crate::allocation;
use crate::cli::{Failure, Opt, Outcome, Support, find_word, users};
use crate::spelling::date::{self, Tense};
use crate::spelling::{
    Cause, choice, items, names_or_all, number, strip_prefix_in_any_case, words, yes_or_no,
};
use muster_model::{
    JobAction, JobFilter, JobRequest, JobUpdate, NodeCommand, NodeUpdate, PartitionUpdate, TimeLimit,
};
use muster_wire::Request;

/// The keys that take `+=` and `-=`.
const SIGNED: [&str; 5] = ["time", "Duration", "Users", "Accounts", "Flags"];

/// One `Key=value`.
pub struct Change {
    pub name: &'static str,
    key: String,
    /// `Key+=5` has the value `+5`.
    pub value: String,
}

impl Change {
    pub fn invalid(&self, Cause(cause): Cause) -> Failure {
        let known = allocation::refusal_code(self.name).map(words::refusal);
        Failure::error(
            known.map_or_else(|| format!("Invalid {} value: {}", self.key, self.value), String::from),
        )
        .because(cause)
    }
}

pub fn changes(arguments: &[String], keys: &'static [Opt]) -> Result<Vec<Change>, Failure> {
    let mut changes = Vec::new();
    for argument in arguments {
        let (signed, value) = argument.split_once('=').unwrap_or((argument, ""));
        let key = signed.trim_end_matches(['+', '-']);
        let sign = &signed[key.len()..];
        let opt = find_word(keys, key).filter(|opt| {
            (argument.contains('=') || opt.name() == "nice")
                && (sign.is_empty() || SIGNED.contains(&opt.name()))
        });
        let unknown = || {
            Failure::bare(format_args!("Update of this parameter is not supported: {argument}"))
                .because("Request aborted")
        };
        let opt = opt.ok_or_else(unknown)?;
        opt.screen(key)?;
        changes.extend((opt.support == Support::Works).then(|| Change {
            name: opt.name(),
            key: key.into(),
            value: [sign, value].concat(),
        }));
    }
    Ok(changes)
}

impl Session {
    pub fn update(&mut self, arguments: &[String]) -> Outcome {
        // `update job 12 ...` means `update job=12 ...`.
        let mut arguments = arguments.to_vec();
        if arguments.len() > 1 && !arguments[0].contains('=') {
            let value = arguments.remove(1);
            arguments[0] += &format!("={value}");
        }
        let names = |entity: &str, shortest: usize| {
            let mut keys = arguments.iter().filter_map(|argument| argument.split_once('='));
            keys.any(|(key, _)| key.len() >= shortest && strip_prefix_in_any_case(entity, key).is_some())
        };
        self.daemon.lead = "slurm_update error: ";
        if names("JobId", 3) || names("JobName", 4) {
            self.update_jobs(&changes(&arguments, update_keys::JOB)?)
        } else if names("ReservationName", 3) {
            self.update_reservation(&arguments)
        } else if names("NodeName", 3) {
            self.update_nodes(&changes(&arguments, update_keys::NODE)?)
        } else if names("PartitionName", 3) {
            self.update_partition(&changes(&arguments, update_keys::PARTITION)?)
        } else if arguments.is_empty() {
            Err(too_few("update"))
        } else {
            Err(Failure::bare("No valid entity in update command")
                .because("name a JobId, a NodeName, a PartitionName or a ReservationName"))
        }
    }

    fn update_jobs(&mut self, changes: &[Change]) -> Outcome {
        let by_id = changes.iter().any(|change| change.name == "JobId");
        let (mut jobs, mut update) = (JobFilter::default(), JobUpdate::default());
        for change in changes {
            match change.name {
                "JobId" => jobs.jobs.extend(jobs_named([&*change.value])?),
                "job-name" if !by_id => jobs.names.push(change.value.clone()),
                "UserID" => jobs.uids.push(users::uid(&change.value)?),
                name => {
                    change_job(&mut update, name, &change.value).map_err(|cause| change.invalid(cause))?
                }
            }
        }
        if jobs.jobs.is_empty() && jobs.names.is_empty() {
            return Err(Failure::error("No job identification provided"));
        }
        if update == JobUpdate::default() {
            return Err(Failure::bare("No changes specified"));
        }
        self.act(jobs, JobAction::Update(Box::new(update)))
    }

    fn update_nodes(&mut self, changes: &[Change]) -> Outcome {
        use NodeCommand::{Down, Drain, Resume};
        let mut update = NodeUpdate::default();
        each(changes, |name, value| {
            match name {
                "NodeName" => update.nodes = value.into(),
                "State" => {
                    let states = [
                        ("DRAIN", Drain),
                        ("DOWN", Down),
                        ("RESUME", Resume),
                        ("UNDRAIN", Resume),
                        ("IDLE", Resume),
                    ];
                    update.state = Some(choice(value, &states)?);
                }
                "Reason" => {
                    update.reason =
                        Some(value.trim_matches('"').to_owned()).filter(|reason| !reason.is_empty())
                }
                "Comment" => update.comment = Some(value.into()),
                "Weight" => update.weight = Some(number(value)?),
                "AvailableFeatures" => update.features = Some(items(value).map(String::from).collect()),
                _ => return Err("it cannot be changed".into()),
            }
            Ok(())
        })?;
        if matches!(update.state, Some(Drain | Down)) && update.reason.is_none() {
            return Err(Failure::bare(
                "You must specify a reason when DOWNING or DRAINING a node. Request denied",
            ));
        }
        self.daemon.call(&Request::UpdateNodes(update)).map(drop)
    }

    fn update_partition(&mut self, changes: &[Change]) -> Outcome {
        let mut update = PartitionUpdate::default();
        each(changes, |name, value| {
            match name {
                "PartitionName" => update.name = value.into(),
                "State" => update.state = Some(choice(value, words::PARTITION_STATES)?),
                "Nodes" => update.nodes = Some(value.into()),
                "Default" => update.default = Some(yes_or_no(value)?),
                "DefaultTime" => update.default_time = Some(value.parse()?),
                "MaxTime" => update.max_time = Some(value.parse()?),
                "MaxNodes" => {
                    let unlimited = choice(value, &[("UNLIMITED", u32::MAX), ("INFINITE", u32::MAX)]);
                    update.max_nodes = Some(unlimited.or_else(|_| number(value))?);
                }
                "AllowAccounts" => update.allow_accounts = Some(names_or_all(value)),
                "DenyAccounts" => update.deny_accounts = Some(items(value).map(String::from).collect()),
                "AllowQOS" => update.allow_qos = Some(names_or_all(value)),
                "DenyQOS" => update.deny_qos = Some(items(value).map(String::from).collect()),
                "AllowGroups" => update.allow_groups = Some(names_or_all(value)),
                "QOS" => update.qos = Some(value.into()),
                "PriorityTier" => update.priority_tier = Some(number(value)?),
                "PriorityJobFactor" => update.priority_factor = Some(number(value)?),
                "PreemptMode" => update.preempt_mode = Some(words::parse_preempt_mode(value)?),
                "GraceTime" => update.grace_seconds = Some(number(value)?),
                _ => return Err("it cannot be changed".into()),
            }
            Ok(())
        })?;
        self.daemon.call(&Request::UpdatePartition(update)).map(drop)
    }
}

fn each(changes: &[Change], mut apply: impl FnMut(&str, &str) -> Result<(), Cause>) -> Outcome {
    match changes {
        [_only_the_name] => Err(Failure::bare("No changes specified")),
        _ => changes
            .iter()
            .try_for_each(|change| apply(change.name, &change.value).map_err(|cause| change.invalid(cause))),
    }
}

fn change_job(update: &mut JobUpdate, name: &str, value: &str) -> Result<(), Cause> {
    match name {
        "AdminComment" => update.admin_comment = Some(value.into()),
        "ArrayTaskThrottle" => update.array_throttle = Some(number(value)?),
        "EndTime" => update.end = Some(date::parse(value, Tense::Future)?),
        "requeue" => update.request.requeue = Some(yes_or_no(value)?),
        "time" if value.starts_with(['+', '-']) => {
            let seconds = i64::from(
                value[1..].parse::<TimeLimit>()?.seconds().ok_or("it must be a length of time above 0")?,
            );
            update.extend_seconds = Some(if value.starts_with('-') { -seconds } else { seconds });
        }
        _ => {
            let mut request = JobRequest::default();
            allocation::set(&mut request, name, value)?;
            if request == JobRequest::default() {
                update.cleared.extend(emptied_field(name)?);
            }
            update.request.overlay(request);
        }
    }
    Ok(())
}

/// The field that an option unsets when its value says nothing, found by giving it a value that says something.
fn emptied_field(option: &str) -> Result<Vec<String>, Cause> {
    let mut request = JobRequest::default();
    allocation::set(&mut request, option, if option == "mail-type" { "ALL" } else { "1" })?;
    Ok(request.differences(&JobRequest::default()).into_iter().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(line: &str) -> JobUpdate {
        let arguments: Vec<_> = line.split(' ').map(String::from).collect();
        let mut update = JobUpdate::default();
        each(&changes(&arguments, update_keys::JOB).unwrap(), |name, value| {
            change_job(&mut update, name, value)
        })
        .unwrap();
        update
    }

    #[test]
    fn an_empty_value_unsets_its_field_and_a_sign_extends_the_time_limit() {
        let read = update("dep= features= MailType=none TimeLimit-=5 Nice");
        assert_eq!(read.cleared, ["dependencies", "constraint", "mail_events"]);
        assert_eq!((read.extend_seconds, read.request.nice), (Some(-300), Some(100)));
    }

    #[test]
    fn every_key_that_names_an_option_sets_a_field() {
        for key in update_keys::JOB.iter().filter(|key| key.longs().next().is_some()) {
            let sets = |value: &&str| {
                let mut update = JobUpdate::default();
                change_job(&mut update, key.name(), value).is_ok() && update.request != JobRequest::default()
            };
            assert!(["1", "now", "ALL"].iter().any(sets), "{key:?}");
        }
    }
}
