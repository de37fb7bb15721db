//! `sstat`.

use crate::cli::{self, Command, Daemon, Failure, Opt, Outcome, no_effect, works};
use crate::job_row;
use crate::listing::{self, Text};
use crate::{json, sacct};
use muster_model::JobFilter;
use muster_wire::{Reply, Request};

pub static COMMAND: Command = Command {
    name: "sstat",
    summary: "Show what running jobs have used so far.",
    operands: "[JOB]...",
    options: &[OPTIONS, sacct::TABLE_OPTIONS, cli::QUERY, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-a --allsteps", "A batch script is a job's only step, and is always shown."),
    works("-j --jobs =IDS", "The jobs to show."),
    no_effect("-i --pidformat", "the ids of processes are not gathered"),
];

const DEFAULT: &str =
    "JobID,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,TRESUsageInTot";

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    if given.has("helpformat") {
        return listing::print_fields(sacct::FIELDS);
    }
    let layout = sacct::layout(&given, "SSTAT_FORMAT", DEFAULT)?;
    let named =
        job_row::chosen_jobs(given.get("jobs").into_iter().chain(given.operands.iter().map(String::as_str)))?;
    if named.is_empty() {
        return Err(Failure::error("You didn't give me any jobs to stat."));
    }
    let mut daemon = Daemon::new(&given, "sstat: error: ")?;
    let context = daemon.context(true, job_row::chosen_units(&given)?)?;
    let mut rows = Vec::new();
    for (job, step) in named {
        let (id, before) = (job.id, rows.len());
        let found =
            daemon.jobs(&Request::Jobs(JobFilter { jobs: vec![job], ..JobFilter::default() }), &context)?;
        let running = found.into_iter().filter(|row| row.has_script() && row.job.state.is_active());
        for mut row in running.filter(|_| step.is_none_or(|step| step == "batch")) {
            let Reply::Usage(usage) = daemon.call(&Request::Usage(row.reference()))? else {
                return Err(daemon.unexpected());
            };
            row.job.usage = Some(usage);
            rows.push(row);
        }
        if rows.len() == before {
            cli::say(format_args!("error: no steps running for job {id}"));
        }
    }
    if json::is_asked(&given)? {
        return json::print_jobs(&rows);
    }
    let mut text = Text::default();
    if !given.has("noheader") {
        layout.write_header(&mut text);
    }
    rows.into_iter().for_each(|row| layout.write_row(&job_row::JobRow { batch: true, ..row }, &mut text));
    text.print()
}
