//! `sbatch`.

mod directives;
mod environment;
mod foreign;
mod parts;
mod remote;
mod script;
#[cfg(test)]
mod tests;

pub use directives::split as split_words;
pub use environment::select as select_exports;
pub use parts::{CARRIED, MAX_PARTS};
pub use remote::RemoteJob;

use crate::allocation;
use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, no_effect, refused, say, works};
use crate::listing::Text;
use crate::salloc::held::{current_dir, random_key};
use crate::spelling::date;
use muster_model::{Exit, JobRequest, Submission, Submitted, hostlist};
use muster_wire::{Reply, Request, SubmitRequest};
use nix::sys::stat::{Mode, umask};
use parts::CommandLine;
use script::Script;
use std::path::Path;

pub static COMMAND: Command = Command {
    name: "sbatch",
    summary: "Submit a batch script, from a file or from standard input.",
    operands: "[: OPTIONS]... [SCRIPT [ARGUMENT]...]",
    options: &[OPTIONS, allocation::OPTIONS, cli::CLUSTER, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works(
        "-a --array =INDICES $SBATCH_ARRAY_INX",
        "Run a task for each index: `0-99`, `1,5,9`, `1-99:2`, and `%4` for 4 at a time.",
    ),
    refused("--batch =FEATURES $SBATCH_BATCH", "the script always runs on the job's first node"),
    works("-e --error =PATTERN $SBATCH_ERROR", "The file for standard error, if not the output's."),
    works(
        "--export =LIST $SBATCH_EXPORT",
        "`ALL`, `NONE` for the login environment, `NIL`, or `NAME[=VALUE]` entries.",
    ),
    works("--export-file =FILE|FD", "Take the variables from this file, with a NUL between them."),
    works("--get-user-env [=MODE] $SBATCH_GET_USER_ENV", "Start from the login environment."),
    works("--ignore-pbs $SBATCH_IGNORE_PBS", "Do not read `#PBS` and `#BSUB` lines."),
    works("-i --input =PATTERN $SBATCH_INPUT", "The file for standard input."),
    works("--no-requeue $SBATCH_NO_REQUEUE", "Never run the job again."),
    works("--open-mode =append|truncate $SBATCH_OPEN_MODE", "What becomes of output files that exist."),
    works(
        "-o --output =PATTERN $SBATCH_OUTPUT",
        "The file for output, with `%j`, `%A`, `%a`, `%b`, `%x`, `%u`, `%N` or `%r`. A missing folder is made.",
    ),
    works("--parsable", "Print only the job's id."),
    no_effect("--propagate [=LIMITS]", "a job has the resource limits of its node"),
    works("-Q --quiet", "Do not print the job's id."),
    works("--requeue $SBATCH_REQUEUE", "Allow the job to be run again."),
    works("--test-only", "Check the job and say when it could start, but submit nothing."),
    works("-v --verbose $SBATCH_DEBUG", "Say which options were read, and from where."),
    works("-W --wait $SBATCH_WAIT", "Wait for the job, and exit as it did."),
    works("--wrap =COMMAND", "Submit this shell command line instead of a script."),
];

const SUBMISSION_FAILED: &str = "sbatch: error: Batch job submission failed: ";

fn main(args: Vec<String>) -> Outcome {
    let line = CommandLine::read(args)?;
    COMMAND.answer(&line.all)?;
    let script = Script::read(&line.all)?;
    let (whole, parts) = line.with_directives(&script, &Given::from_environment(&COMMAND))?;
    whole.screen()?;
    if whole.has("verbose") {
        whole.entries.iter().for_each(|e| say(e.source.locate(format_args!("--{} {}", e.name, e.value))));
    }

    let test_only = whole.has("test-only");
    let lead = if test_only { "allocation failure: " } else { SUBMISSION_FAILED };
    let mut requests = parts.iter().map(|part| request(part, &script, lead));
    let mut request = requests.next().transpose()?.unwrap_or_default();
    let other_parts = requests.collect::<Result<_, _>>()?;
    let exported = environment::export(&whole, std::env::vars_os())?;
    request.login_environment = exported.on_login_environment.then_some(true);
    let job = Submission { request, script: script.text.into(), environment: exported.entries.into() };

    let submit = SubmitRequest { key: random_key()?, job, other_parts, test_only };
    let mut daemon = Daemon::to_submit(&whole, lead)?;
    let submitted = daemon.submit(&whole, submit)?;
    announce(&submitted, &whole, &daemon)?;
    if !whole.has("wait") || test_only {
        return Ok(());
    }
    daemon.lead = "sbatch: error: Cannot wait for the job: ";
    match daemon.call(&Request::Wait(submitted.job))? {
        Reply::Ended(Exit::Code(code)) => Err(Failure::Exit(code)),
        Reply::Ended(Exit::Signal(_)) => Err(Failure::Exit(1)),
        _ => Err(daemon.unexpected()),
    }
}

fn request(given: &Given, script: &Script, lead: &str) -> Result<JobRequest, Failure> {
    let mut request = allocation::request(given, lead)?;
    let here = current_dir()?;
    request.submit_dir = Some(here.clone());
    request.work_dir = request.work_dir.or_else(|| request.submit_dir.clone());
    request.submit_host = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    request.name.get_or_insert_with(|| script.name.clone());
    request.command = script
        .path
        .as_ref()
        .map(|path| Path::new(&here).join(path).components().as_path().display().to_string());
    request.arguments = (!script.arguments.is_empty()).then(|| script.arguments.clone());
    request.umask = Some(own_umask());
    Ok(request)
}

pub fn own_umask() -> u32 {
    // The only way to read the mask is to set it.
    let mask = umask(Mode::S_IRWXO);
    umask(mask);
    let chosen = std::env::var("SLURM_UMASK").ok().and_then(|text| u32::from_str_radix(&text, 8).ok());
    chosen.unwrap_or(mask.bits()) & 0o777
}

/// Says what the admission plugins, or a forecast, have to say.
pub fn tell(Submitted { job, warnings, forecast }: &Submitted) {
    warnings.iter().flat_map(|warning| warning.lines()).for_each(cli::warn);
    if let Some(forecast) = forecast {
        say(format_args!(
            "Job {job} to start at {} using {} processors on nodes {} in partition {}",
            date::show(Some(forecast.start), ""),
            forecast.cpus,
            hostlist::fold(&forecast.nodes),
            forecast.partition,
        ));
    }
}

fn announce(submitted: &Submitted, given: &Given, daemon: &Daemon) -> Outcome {
    tell(submitted);
    let job = submitted.job;
    if given.has("test-only") || given.has("quiet") {
        return Ok(());
    }
    let cluster = daemon.chosen.as_ref().map(|cluster| &cluster.name);
    Text::of_line(match (given.has("parsable"), cluster) {
        (true, None) => job.to_string(),
        (true, Some(cluster)) => format!("{job};{cluster}"),
        (false, None) => format!("Submitted batch job {job}"),
        (false, Some(cluster)) => format!("Submitted batch job {job} on cluster {cluster}"),
    })
    .print()
}
