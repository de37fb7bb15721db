//! `squeue`.

mod fields;

pub use fields::FIELDS;

use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, no_effect, users, works};
use crate::job_row::{self, JobRow};
use crate::json;
use crate::listing::{Layout, Listing, Order, Text};
use crate::spelling::date;
use crate::step_row::Named;
use muster_model::JobFilter;
use muster_model::JobState::{Completing, Pending, Running, Suspended};
use muster_wire::Request;
use std::sync::Arc;

pub static COMMAND: Command = Command {
    name: "squeue",
    summary: "List the jobs that wait or run.",
    operands: "",
    options: &[OPTIONS, cli::QUERY, cli::CLUSTER, cli::FEDERATION, cli::LONG_HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-A --account --accounts =NAMES $SQUEUE_ACCOUNT", "Only jobs of these accounts."),
    works("-a --all $SQUEUE_ALL", "No partition is hidden, so all are always shown."),
    works(
        "-r --array $SQUEUE_ARRAY",
        "One line for each task of an array. Above 100,000 tasks, an array comes last and unsorted.",
    ),
    no_effect(
        "--array-unique $SQUEUE_ARRAY_UNIQUE",
        "pending tasks that differ always have lines of their own",
    ),
    works("--expand-patterns", "File names are always shown with their patterns expanded."),
    works("-o --format =FORMAT $SQUEUE_FORMAT", "The columns, as `%[.][WIDTH]LETTER`."),
    works("-O --Format =FORMAT $SQUEUE_FORMAT2", "The columns, as `NAME[:[.][WIDTH][SUFFIX]],...`."),
    works("--helpformat --helpFormat", "List the fields."),
    works("--hide", "No partition is hidden, so all are always shown."),
    works("-i --iterate =SECONDS", "List again and again."),
    works("-j --jobs [=IDS]", "Only these jobs."),
    works("-L --licenses =NAMES $SQUEUE_LICENSES", "Only jobs that ask for these licences."),
    works("-l --long", "Show the state in full, and the time limit."),
    works("--me", "Only your own jobs."),
    works("-n --name --names =NAMES $SQUEUE_NAMES", "Only jobs of these names."),
    works("--noconvert", "Show memory in MiB."),
    works("-w --nodelist --nodes --node =NODES", "Only jobs on any of these nodes."),
    works("-h --noheader", "Leave out the header."),
    works("--only-job-state", "Show only each job's id and state."),
    works("-p --partition --partitions =NAMES $SQUEUE_PARTITION", "Only jobs in these partitions."),
    works("-P --priority $SQUEUE_PRIORITY", "List a pending job once for each of its partitions."),
    works("-q --qos =NAMES $SQUEUE_QOS", "Only jobs with these QOS."),
    works("-R --reservation =NAMES", "Only jobs in these reservations."),
    works("-S --sort =FIELDS $SQUEUE_SORT", "Sort by these fields. `-` before one reverses it."),
    works("--start", "Show when pending jobs are expected to start."),
    works("-t --states =STATES $SQUEUE_STATES", "Only jobs in these states, or `all`."),
    works("-s --steps [=IDS]", "List the steps that run, batch scripts included."),
    works("-u --user --users =USERS $SQUEUE_USERS", "Only these users' jobs."),
];

/// An array with more tasks is printed as it is expanded, since sorting it would need all its lines at once.
const MAX_SORTED_TASKS: u32 = 100_000;

/// The fields that a brief page is enough for.
const BRIEF_LETTERS: &str = "iAPjuUtTMDCRrNlpQV";

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    if given.has("helpformat") {
        return crate::listing::print_fields(FIELDS);
    }
    let (format, sort) = defaults(&given);
    let mut layout = Layout::chosen(&given, format, FIELDS)?;
    if given.has("steps") {
        for column in &mut layout.columns {
            match column.field.letter {
                'i' => column.title = "STEPID",
                'A' => (column.field, column.title) = (&fields::TASKS, fields::TASKS.title),
                _ => {}
            }
        }
    }
    let parse_order = |list: &str| Order::parse(&format!("{list},i"), FIELDS);
    let order = given
        .read("sort", parse_order)?
        .map_or_else(|| parse_order(sort).map_err(|c| Failure::error(c.0)), Ok)?;
    if !given.has("jobs") && !given.has("steps") {
        given.no_operands()?;
    }
    // The value of -j is optional, so `-j 12` leaves 12 as an operand.
    let lists = given.get("jobs").into_iter().chain(given.get("steps"));
    let named = Named::read(lists.chain(given.operands.iter().map(String::as_str)))?;
    let filter = filter(&given, &named)?;
    let as_json = json::is_asked(&given)?;
    let mut daemon = Daemon::new(&given, "slurm_load_jobs error: ")?;
    let context =
        daemon.context(as_json || layout.shows(&["Cluster", "Requeue"]), job_row::chosen_units(&given)?)?;
    let (steps, by_task, by_partition) = (given.has("steps"), given.has("array"), given.has("priority"));

    let mut used = layout.columns.iter().map(|column| column.field).chain(order.fields());
    let is_brief = !(as_json || steps || by_task || by_partition)
        && used.all(|field| BRIEF_LETTERS.contains(field.letter));

    cli::iterate(&given, || {
        if given.has("start") {
            daemon.call(&Request::Estimate)?;
        }
        let mut each = |take: &mut dyn FnMut(JobRow)| match filter.clone() {
            None => Ok(()),
            Some(filter) if steps => {
                daemon.running_steps(filter, &named, &context).map(|rows| rows.into_iter().for_each(take))
            }
            Some(filter) => daemon.each_job(&Request::Jobs(filter), &context, take),
        };
        if as_json {
            let mut rows = Vec::new();
            each(&mut |row| rows.push(row))?;
            return if steps { json::print_steps(&rows) } else { json::print_jobs(&rows) };
        }
        let (mut listing, mut huge) = (Listing::new(&layout, &order), Vec::new());
        match filter.clone().filter(|_| is_brief) {
            Some(filter) => daemon.each_job_briefly(filter, &context, |row, is_like_last| {
                let is_of_kind =
                    |letter| matches!(letter, 'P' | 'u' | 'U' | 't' | 'T' | 'M' | 'R' | 'r' | 'N');
                listing.add_like_last(row, |field| is_like_last && is_of_kind(field.letter))
            })?,
            None => {
                let mut add = |row: JobRow| match row.task_count() {
                    2..=MAX_SORTED_TASKS if by_task => listing.add_each_task(row),
                    2.. if by_task => huge.push(row),
                    _ => listing.add(&row),
                };
                each(&mut |row| match row.partition_names() {
                    names @ [_, _, ..] if by_partition => {
                        names.iter().for_each(|name| add(in_partition(&row, name)))
                    }
                    _ => add(row),
                })?;
            }
        }
        let mut text = Text::default();
        if !given.has("noheader") {
            if given.has("long") || given.has("iterate") {
                text.line(date::banner(date::now()));
            }
            layout.write_header(&mut text);
        }
        listing.print(&mut text)?;
        for row in huge {
            row.each_task(|task| {
                layout.write_row(task, &mut text);
                text.print_if_full()
            })?;
        }
        text.print()
    })
}

fn in_partition(row: &JobRow, name: &str) -> JobRow {
    let mut row = row.clone();
    Arc::make_mut(&mut row.spec).request.partitions = Some(vec![name.into()]);
    row
}

/// The format and the order.
fn defaults(given: &Given) -> (&'static str, &'static str) {
    match given.last_of(&["steps", "start", "long", "only-job-state"]).map(|entry| entry.name) {
        _ if given.has("steps") => ("%.15i %.8j %.9P %.8u %.9M %N", "P"),
        _ if given.has("start") => ("%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R", "S"),
        Some("long") => ("%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R", "P,t,-p"),
        Some(_) => ("%.18i %.2t", ""),
        None => ("%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R", "P,t,-p"),
    }
}

/// None if no job can match.
fn filter(given: &Given, named: &Named) -> Result<Option<JobFilter>, Failure> {
    let states = match given.has("states") {
        true => job_row::chosen_states(given, "states")?,
        false if given.has("start") => vec![Pending],
        false => vec![Pending, Running, Suspended, Completing],
    };
    Ok((!states.is_empty()).then_some(JobFilter {
        jobs: named.jobs(),
        uids: users::chosen(given)?,
        states,
        partitions: given.list("partition"),
        names: given.list("name"),
        accounts: given.list("account"),
        qos: given.list("qos"),
        reservations: given.list("reservation"),
        licenses: given.list("licenses"),
        nodes: job_row::chosen_nodes(given, "nodelist")?,
        ..JobFilter::default()
    }))
}
