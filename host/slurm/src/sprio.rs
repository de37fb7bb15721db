//! `sprio`.

use crate::cli::{self, Command, Daemon, Failure, Opt, Outcome, no_effect, users, works};
use crate::job_row::JobRow;
use crate::listing::{Field, Layout, Listing, Order, Text, field, fixed};
use crate::spelling::or;
use crate::spelling::size::Units;
use crate::step_row::Named;
use muster_model::{JobFilter, JobState};
use muster_wire::{Reply, Request};
use std::collections::HashMap;
use std::rc::Rc;

pub static COMMAND: Command = Command {
    name: "sprio",
    summary: "Show what the priorities of waiting jobs are made of.",
    operands: "",
    options: &[OPTIONS, cli::CLUSTER, cli::FEDERATION, cli::LONG_HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-o --format =FORMAT $SPRIO_FORMAT", "The columns, as `%[.][WIDTH]LETTER`."),
    works("-j --jobs [=IDS]", "Only these jobs."),
    works("-l --long", "Show every factor."),
    works("-h --noheader", "Leave out the header."),
    works("-n --norm", "Show factors from 0 to 1, without their weights."),
    works("-p --partition =NAMES", "Only jobs in these partitions."),
    works("-S --sort =FIELDS $SPRIO_SORT", "Sort by these fields. `-` before one reverses it."),
    works("-u --user --users =USERS", "Only these users' jobs."),
    no_effect("-v --verbose", "there is nothing more to say"),
    works("-w --weights", "Show the weights."),
];

/// The priority plugin's names for its factors, and their letters.
const FACTORS: [(&str, char); 5] =
    [("age", 'A'), ("fairshare", 'F'), ("jobsize", 'J'), ("partition", 'P'), ("qos", 'Q')];

/// With no job, it is the row of weights.
pub struct Row {
    job: Option<JobRow>,
    factors: Vec<f64>,
    weights: Rc<[(String, f64)]>,
}

impl Row {
    /// The factor, and its weight.
    fn of(&self, name: &str) -> (f64, f64) {
        let at = self.weights.iter().position(|(known, _)| known == name);
        at.map_or((0.0, 0.0), |at| (self.factors.get(at).copied().unwrap_or(1.0), self.weights[at].1))
    }

    fn points(&self, name: &str) -> u64 {
        (self.of(name).0 * self.of(name).1) as u64
    }

    fn of_job<'a, T: std::fmt::Display>(&'a self, text: &mut Text, show: fn(&'a JobRow) -> T) {
        text.put(or(self.job.as_ref().map(show), ""));
    }

    fn priority(&self) -> u64 {
        self.job.as_ref().map_or(0, |row| row.job.priority.into())
    }
}

/// A factor's column, with its weight or without.
macro_rules! factor {
    ($letter:literal, $title:literal, $name:literal) => {
        field($letter, $title, $title, |r: &Row, t| match $letter.is_ascii_uppercase() {
            true => t.number(r.points($name)),
            false => t.put(format_args!("{:.7}", r.of($name).0)),
        })
        .ranked(|r| r.points($name))
    };
}

pub static FIELDS: &[Field<Row>] = &[
    field('i', "JobID", "JOBID", |r: &Row, t| t.put(or(r.job.as_ref().map(|row| row.job.id), "Weights"))),
    field('r', "PartitionName", "PARTITION", |r: &Row, t| r.of_job(t, |row| row.partitions().to_string())),
    field('u', "User", "USER", |r: &Row, t| r.of_job(t, |row| &row.spec.owner.name)),
    field('o', "Account", "ACCOUNT", |r: &Row, t| {
        r.of_job(t, |row| row.request().account.as_deref().unwrap_or(""))
    }),
    field('n', "QOSName", "QOSNAME", |r: &Row, t| {
        r.of_job(t, |row| row.request().qos.as_deref().unwrap_or(""))
    }),
    field('Y', "Priority", "PRIORITY", |r: &Row, t| r.of_job(t, |row| row.job.priority))
        .ranked(Row::priority),
    field('y', "NormPriority", "PRIORITY", |r: &Row, t| {
        r.of_job(t, |row| format!("{:.8}", f64::from(row.job.priority) / f64::from(u32::MAX)))
    })
    .ranked(Row::priority),
    field('N', "Nice", "NICE", |r: &Row, t| r.of_job(t, |row| row.request().nice.unwrap_or(0))),
    factor!('A', "AGE", "age"),
    factor!('a', "AGE", "age"),
    factor!('F', "FAIRSHARE", "fairshare"),
    factor!('f', "FAIRSHARE", "fairshare"),
    factor!('J', "JOBSIZE", "jobsize"),
    factor!('j', "JOBSIZE", "jobsize"),
    factor!('P', "PARTITION", "partition"),
    factor!('p', "PARTITION", "partition"),
    factor!('Q', "QOS", "qos"),
    factor!('q', "QOS", "qos"),
    fixed('S', "Site", "SITE", "0"),
    fixed('B', "Assoc", "ASSOC", "0"),
    fixed('T', "TRES", "TRES", ""),
];

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    if !given.has("jobs") {
        given.no_operands()?;
    }
    let named = Named::read(given.get("jobs").into_iter().chain(given.operands.iter().map(String::as_str)))?;
    // For the weights alone, a state that no queued job is in.
    let states = vec![if given.has("weights") { JobState::Requeued } else { JobState::Pending }];
    let filter = JobFilter {
        jobs: named.jobs(),
        uids: users::chosen(&given)?,
        partitions: given.list("partition"),
        states,
        ..JobFilter::default()
    };
    let mut daemon = Daemon::new(&given, "sprio: error: ")?;
    let Reply::Factors(found) = daemon.call(&Request::Factors(filter.clone()))? else {
        return Err(daemon.unexpected());
    };

    let weights: Rc<[_]> = found.weights.into();
    let counts =
        |name| given.has("long") || weights.iter().any(|(known, weight)| known == name && *weight > 0.0);
    let case = |letter: char| {
        if given.has("norm") && !given.has("weights") { letter.to_ascii_lowercase() } else { letter }
    };
    let factors: String = FACTORS
        .into_iter()
        .filter(|&(name, _)| counts(name))
        .map(|(_, letter)| format!(" %.10{}", case(letter)))
        .collect();
    let (user, nice) = if given.has("long") {
        (" %.8u", " %.11N")
    } else {
        (if given.has("user") { " %.8u" } else { "" }, "")
    };
    let layout =
        Layout::chosen(&given, &format!("%.15i %9r{user} %.10{} %.10S{factors}{nice}", case('Y')), FIELDS)?;
    let order = Order::parse(&format!("{},i", given.get("sort").unwrap_or("")), FIELDS);
    let order = order.map_err(|cause| Failure::error("Invalid sort specification").because(cause.0))?;

    let mut listing = Listing::new(&layout, &order);
    if given.has("weights") {
        listing.add(&Row { job: None, factors: Vec::new(), weights: weights.clone() });
    }
    let mut found: HashMap<_, _> =
        found.jobs.into_iter().map(|(job, priority, factors)| (job, (priority, factors))).collect();
    let context = daemon.context(false, Units::Fitting)?;
    daemon.each_job(&Request::Jobs(filter), &context, |mut row| {
        if let Some((priority, factors)) = found.remove(&row.job.id) {
            row.job.priority = priority;
            listing.add(&Row { job: Some(row), factors, weights: weights.clone() });
        }
    })?;
    let mut text = Text::default();
    if !given.has("noheader") {
        layout.write_header(&mut text);
    }
    listing.print(&mut text)
}
