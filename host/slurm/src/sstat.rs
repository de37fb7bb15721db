//! `sstat`.

use crate::cli::{self, Command, Daemon, Failure, Opt, Outcome, no_effect, works};
use crate::job_row::{self, JobRow};
use crate::listing::{self, Text};
use crate::step_row::{Named, StepNumber};
use crate::{json, sacct};
use muster_model::JobFilter;
use muster_wire::{Reply, Request};

pub static COMMAND: Command = Command {
    name: "sstat",
    summary: "Show what running jobs have used so far.",
    operands: "[JOB[.STEP]]...",
    options: &[OPTIONS, sacct::TABLE_OPTIONS, cli::QUERY, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-a --allsteps", "Show every step that runs. Otherwise it is the first, or else the batch script."),
    works("-j --jobs =IDS", "The jobs, or with `JOB.STEP` the steps, to show."),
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
    let named = Named::read(given.get("jobs").into_iter().chain(given.operands.iter().map(String::as_str)))?;
    if named.0.is_empty() {
        return Err(Failure::error("You didn't give me any jobs to stat."));
    }
    let mut daemon = Daemon::new(&given, "sstat: error: ")?;
    let context = daemon.context(true, job_row::chosen_units(&given)?)?;
    let mut rows = Vec::new();
    for name in named.0 {
        let (id, running) =
            (name.0.id, daemon.running_steps(JobFilter::default(), &Named(vec![name]), &context)?);
        if running.is_empty() {
            cli::say(format_args!("error: no steps running for job {id}"));
        }
        for steps in running.chunk_by(|a, b| a.job.id == b.job.id) {
            let first =
                steps.iter().position(|row| row.step_number() != Some(StepNumber::Batch)).unwrap_or(0);
            for row in if given.has("allsteps") { steps } else { &steps[first..=first] } {
                rows.push(measured(&mut daemon, row.clone())?);
            }
        }
    }
    if json::is_asked(&given)? {
        return json::print_steps(&rows);
    }
    let mut text = Text::default();
    if !given.has("noheader") {
        layout.write_header(&mut text);
    }
    rows.iter().for_each(|row| layout.write_row(row, &mut text));
    text.print()
}

fn measured(daemon: &mut Daemon, mut row: JobRow) -> Result<JobRow, Failure> {
    let request = match row.step_number() {
        Some(StepNumber::Srun(number)) => Request::StepUsage(row.reference(), number),
        _ => Request::Usage(row.reference()),
    };
    let Reply::Usage(usage) = daemon.call(&request)? else { return Err(daemon.unexpected()) };
    row.job.usage = Some(usage);
    Ok(row)
}
