//! `muster why`.

use crate::cli::{self, Command, Daemon, Failure, Outcome, works};
use crate::listing::Text;
use crate::spelling::{date, duration, words};
use crate::step_row::Named;
use muster_model::{JobState, Reason, Timestamp, Why};
use muster_wire::{Reply, Request};
use serde_json::json;

pub static COMMAND: Command = Command {
    name: "muster why",
    summary: "Say what a job waits for, what is ahead of it, when it should start, and what would start it sooner.",
    operands: "JOB",
    options: &[&[works("--json", "Print one object.")], cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    let jobs = Named::read(given.operands.iter().map(String::as_str))?.jobs();
    let [job] = &jobs[..] else { return Err(Failure::error("Name one job")) };
    let mut daemon = Daemon::unchecked("muster why: error: ")?;
    let Reply::Why(why) = daemon.call(&Request::Why(job.clone()))? else { return Err(daemon.unexpected()) };
    if given.has("json") { Text::of_line(as_json(&why)) } else { report(&why, &given.operands[0]) }.print()
}

pub fn as_json(Why { job, causes, ahead, first_ahead, remedies }: &Why) -> serde_json::Value {
    let seconds = |time: Option<Timestamp>| time.map(Timestamp::seconds);
    json!({
        "job_id": job.id.0,
        "state": words::state(job.state),
        "reason": words::reason(job.reason),
        "causes": causes,
        "ahead": ahead,
        "first_ahead": first_ahead.iter().map(|other| other.job.0).collect::<Vec<_>>(),
        "start": seconds(job.start),
        "remedies": remedies.iter().map(|remedy| json!({ "change": remedy.change, "start": seconds(remedy.start) })).collect::<Vec<_>>(),
    })
}

fn when(time: Timestamp) -> String {
    match time.seconds().saturating_sub(date::now().seconds()) {
        0 => "at once".into(),
        seconds => format!("at {}, in {}", date::show(Some(time), ""), duration::long(seconds)),
    }
}

fn report(Why { job, causes, ahead, first_ahead, remedies }: &Why, name: &str) -> Text {
    let mut text = Text::of_line(match job.state {
        JobState::Pending => format!("Job {name} is waiting ({}):", words::reason(job.reason)),
        JobState::Running => {
            format!("Job {name} is not waiting: it has been running since {}.", date::show(job.start, ""))
        }
        state => format!("Job {name} is not waiting to start: it is {}.", words::state(state)),
    });
    causes.iter().flat_map(|cause| cause.lines()).for_each(|cause| text.line(format_args!("  - {cause}")));
    if job.state != JobState::Pending {
        return text;
    }
    match ahead {
        0 if matches!(job.reason, Reason::Resources | Reason::Priority | Reason::Licenses) => {
            text.line("No waiting job is ahead of it.")
        }
        0 => {}
        1 => text.line(format_args!("Its priority is {}, and 1 job is ahead of it:", job.priority)),
        _ => text
            .line(format_args!("Its priority is {}, and {ahead} jobs are ahead of it, first:", job.priority)),
    }
    for other in first_ahead {
        let start = other.start.map(|start| format!(", to start {}", when(start))).unwrap_or_default();
        text.line(format_args!(
            "  - job {} of {}: {} CPUs, priority {}{start}",
            other.job, other.user, other.cpus, other.priority
        ));
    }
    text.line(match job.start {
        Some(_) if job.reason == Reason::BeginTime => {
            format!("It may start {}.", when(job.start.unwrap_or_default()))
        }
        Some(start) => format!("It should start {}, if the jobs before it use all their time.", when(start)),
        None => "No start can be foreseen yet.".into(),
    });
    if !remedies.is_empty() {
        text.line("It would start sooner with:");
    }
    for remedy in remedies {
        let start = remedy.start.map(|start| format!(": it would start {}", when(start))).unwrap_or_default();
        text.line(format_args!("  - {}{start}", remedy.change));
    }
    text
}
