//! Which jobs `sacct` shows: what the controller is asked for, and what is left to sift here.

use crate::cli::{Failure, Given, users, warn};
use crate::job_row::{self, JobRow};
use crate::spelling::date::{self, Tense};
use crate::spelling::{Cause, range, words};
use crate::step_row::Named;
use muster_model::constraint::Constraint;
use muster_model::{HistoryFilter, JobFilter, JobState, TimeLimit, Timestamp};
use std::ops::RangeInclusive;

pub struct Selection {
    pub filter: HistoryFilter,
    /// The states that are named are all ones that no job can be in.
    impossible: bool,
    pub named: Named,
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
        let named = Named::read(lists)?;
        let states = given.has("state").then(|| job_row::chosen_states(given, "state")).transpose()?;
        let (since, until) = window(given, !named.0.is_empty(), states.as_deref())?;
        let uids = match given.last_of(&["user", "allusers"]).map(|entry| entry.name) {
            Some("user") => users::chosen(given)?,
            None if named.0.is_empty() && users::me() != 0 => vec![users::me()],
            _ => Vec::new(),
        };
        let jobs = JobFilter {
            jobs: named.jobs(),
            uids,
            states: states.clone().unwrap_or_default(),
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

        Ok(Self {
            filter: HistoryFilter { jobs, since, until, every_attempt: given.has("duplicates") },
            impossible: states.is_some_and(|states| states.is_empty()),
            named,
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
        let has_reason = |word: &String| word.eq_ignore_ascii_case(&words::reason(row.job.reason));
        let wanted = !self.impossible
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

    pub fn steps(&self, row: &JobRow) -> impl Iterator<Item = JobRow> {
        row.step_rows().filter(|step| self.named.includes(step))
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
