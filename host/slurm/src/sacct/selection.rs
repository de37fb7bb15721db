//! Which jobs `sacct` shows: what the controller is asked for, and what is left to sift here.

use crate::cli::{Failure, Given, users, warn};
use crate::job_row::{self, JobRow};
use crate::spelling::date::{self, Tense};
use crate::spelling::{Cause, range, words};
use muster_model::constraint::Constraint;
use muster_model::{HistoryFilter, JobFilter, JobRef, JobState, TimeLimit, Timestamp};
use std::ops::RangeInclusive;

pub struct Selection {
    pub filter: HistoryFilter,
    /// None is any.
    states: Option<Vec<JobState>>,
    /// Jobs that were named with a step that they do not have.
    without_script: Vec<JobRef>,
    gids: Vec<u32>,
    features: Vec<String>,
    reasons: Vec<String>,
    cpus: RangeInclusive<u32>,
    nodes: RangeInclusive<u32>,
    time_limits: RangeInclusive<u32>,
    truncate: bool,
}

impl Selection {
    pub fn read(given: &Given) -> Result<Self, Failure> {
        let lists = given.entries.iter().filter(|entry| entry.name == "jobs").map(|entry| &*entry.value);
        let named = job_row::chosen_jobs(lists)?;
        let states = given.has("state").then(|| job_row::chosen_states(given, "state")).transpose()?;
        let (since, until) = window(given, !named.is_empty(), states.as_deref())?;
        let uids = match given.last_of(&["user", "allusers"]).map(|entry| entry.name) {
            Some("user") => users::chosen(given)?,
            None if named.is_empty() && users::me() != 0 => vec![users::me()],
            _ => Vec::new(),
        };
        let jobs = JobFilter {
            jobs: named.iter().map(|(job, _)| job.clone()).collect(),
            uids,
            partitions: given.list("partition"),
            names: given.list("name"),
            accounts: given.list("accounts"),
            qos: given.list("qos"),
            wckeys: given.list("wckeys"),
            nodes: job_row::chosen_nodes(given, "nodelist")?,
            ..JobFilter::default()
        };
        let counts = |option| Ok(given.read(option, range)?.map_or(0..=u32::MAX, |(min, max)| min..=max));
        let limit = |option| given.read(option, |text| Ok(text.parse::<TimeLimit>()?.0));
        let (shortest, longest) = (limit("timelimit-min")?, limit("timelimit-max")?);
        let other_steps = named.into_iter().filter(|(_, step)| step.is_some_and(|step| step != "batch"));
        Ok(Self {
            filter: HistoryFilter { jobs, since, until, every_attempt: given.has("duplicates") },
            states,
            without_script: other_steps.map(|(job, _)| job).collect(),
            gids: given.list("gid").iter().map(|name| users::gid(name)).collect::<Result<_, _>>()?,
            features: given.list("constraints"),
            reasons: given.list("reason"),
            cpus: counts("ncpus")?,
            nodes: counts("nnodes")?,
            time_limits: shortest.unwrap_or(0)..=longest.or(shortest).unwrap_or(u32::MAX),
            truncate: given.has("truncate"),
        })
    }

    /// The row as it is to be shown, if it is.
    pub fn narrow(&self, mut row: JobRow) -> Option<JobRow> {
        let request = row.request();
        let asked_for = |feature: &String| {
            let constraint = request.constraint.as_ref().and_then(|text| text.parse::<Constraint>().ok());
            constraint.is_some_and(|constraint| constraint.features().any(|name| name == feature))
        };
        let has_reason = |word: &String| word.eq_ignore_ascii_case(words::reason(row.job.reason));
        let wanted =
            self.states.as_ref().is_none_or(|states| states.iter().any(|&state| self.was(&row, state)))
                && (self.gids.is_empty() || self.gids.contains(&row.spec.owner.gid))
                && (self.reasons.is_empty() || self.reasons.iter().any(has_reason))
                && self.features.iter().all(asked_for)
                && self.cpus.contains(&row.job.size.cpus)
                && self.nodes.contains(&row.job.size.nodes)
                && self.time_limits.contains(&request.time_limit.unwrap_or(TimeLimit::UNLIMITED).0);
        if self.truncate && row.has_started() {
            row.job.start = row.job.start.max(self.filter.since);
            let until = self.filter.until.unwrap_or(row.now).min(row.now);
            row.job.end = Some(row.job.end.map_or(until, |end| end.min(until)));
        }
        wanted.then_some(row)
    }

    /// Whether the job was in this state at some time in the window.
    fn was(&self, row: &JobRow, state: JobState) -> bool {
        let (since, until) =
            (self.filter.since.unwrap_or_default(), self.filter.until.unwrap_or(Timestamp(u64::MAX)));
        let overlaps =
            |from: Timestamp, to: Option<Timestamp>| from <= until && to.is_none_or(|to| to >= since);
        let start = row.job.start.filter(|_| row.has_started());
        match state {
            JobState::Pending => overlaps(row.job.submit, start.or(row.job.end)),
            JobState::Running => start.is_some_and(|start| overlaps(start, row.job.end)),
            _ => row.accounted_state() == state && row.job.end.is_none_or(|end| overlaps(end, Some(end))),
        }
    }

    pub fn shows_script(&self, row: &JobRow) -> bool {
        !self.without_script.iter().any(|named| named.selects(&row.job))
    }
}

/// Slurm's defaults for the window depend on whether jobs or states are named.
fn window(
    given: &Given,
    by_id: bool,
    states: Option<&[JobState]>,
) -> Result<(Option<Timestamp>, Option<Timestamp>), Failure> {
    let time = |text: &str| {
        let invalid =
            |Cause(cause)| Failure::error(format!("Invalid time specification: {text}")).because(cause);
        date::parse(text, Tense::Past).map_err(invalid)
    };
    let (start, end) =
        (given.get("starttime").map(time).transpose()?, given.get("endtime").map(time).transpose()?);
    let since = match (start, states) {
        (None, Some(_)) if !by_id => Some(date::now()),
        (None, None) if !by_id => Some(time("today")?),
        _ => start,
    };
    let until = end.or(start.filter(|_| states.is_some()));
    if end.is_none()
        && since.is_some()
        && states.is_some_and(|states| states.iter().any(|state| state.is_finished()))
    {
        warn("with --state, the window is a single instant unless both --starttime and --endtime are given");
    }
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Failure::error("Start time requested is after end time."));
    }
    // A time is typed in whole seconds, and the window takes in all of its last one.
    Ok((since, until.map(|until| Timestamp(until.seconds() * 1000 + 999))))
}
