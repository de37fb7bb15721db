//! `scancel`.

use crate::cli::{
    self, Command, Daemon, Failure, Given, Opt, Outcome, no_effect, refused, say, users, works,
};
use crate::job_row::{self, JobRow};
use crate::listing::Text;
use crate::spelling::size::Units;
use crate::spelling::{Cause, array, signal, words};
use muster_model::{JobAction, JobFilter, JobRef, JobState, RefusalCode, SignalTarget};
use muster_wire::Request;
use nix::sys::signal::Signal;

pub static COMMAND: Command = Command {
    name: "scancel",
    summary: "Cancel jobs, or send them a signal.",
    operands: "[JOB[_TASKS][.batch]]...",
    options: &[OPTIONS, cli::CLUSTER, cli::LONG_HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-A --account =NAME $SCANCEL_ACCOUNT", "Only jobs of this account."),
    works("-b --batch $SCANCEL_BATCH", "Signal only the batch script's own process."),
    refused("-c --cron $SCANCEL_CRON", "there is no scrontab"),
    works("--ctld $SCANCEL_CTLD", "A request always goes through the controller."),
    works("-f --full $SCANCEL_FULL", "Signal the batch script and all its children."),
    no_effect("-H --hurry $SCANCEL_HURRY", "there are no burst buffers"),
    works("-i --interactive $SCANCEL_INTERACTIVE", "Ask about each job."),
    works("--me", "Only your own jobs."),
    works("-n --name --jobname =NAME $SCANCEL_NAME", "Only jobs of this name."),
    works("-w --nodelist =NODES", "Only jobs on any of these nodes."),
    works("-p --partition =NAME $SCANCEL_PARTITION", "Only jobs in this partition."),
    works("-q --qos =NAME $SCANCEL_QOS", "Only jobs with this QOS."),
    works("-Q --quiet", "Say nothing of jobs that are unknown or over."),
    refused("-R --reservation =NAME", "Muster has no reservations yet"),
    refused("--sibling =CLUSTER", "this cluster is in no federation"),
    works("-s --signal =SIGNAL", "Send this signal instead of cancelling."),
    works("-t --state =STATE $SCANCEL_STATE", "Only jobs in this state."),
    works("-u --user =USER $SCANCEL_USER", "Only this user's jobs."),
    works("-v --verbose $SCANCEL_VERBOSE", "Say how many jobs were reached, and which were already over."),
    works("--wckey =KEY $SCANCEL_WCKEY", "Only jobs with this key."),
];

const KILL: i32 = Signal::SIGKILL as i32;

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    let Some(filter) = filter(&given)? else { return Ok(()) };
    let (mut whole, mut scripts) = (Vec::new(), Vec::new());
    for id in given.operands.iter().flat_map(|list| array::split_ids(list)) {
        let invalid = |Cause(cause)| Failure::error(format!("Invalid job id {id}")).because(cause);
        match array::step(id).map_err(invalid)? {
            (job, None) => whole.push(job),
            (job, Some("batch")) => scripts.push(job),
            _ => return Err(invalid("a job's only step is .batch".into())),
        }
    }
    let unnamed = whole.is_empty() && scripts.is_empty();
    if unnamed && (filter == JobFilter::default() || !given.operands.is_empty()) {
        return Err(Failure::error("No job identification provided"));
    }

    let signal = given.read("signal", signal::parse)?;
    let target = match (given.has("full"), given.has("batch")) {
        (true, _) => SignalTarget::All,
        (false, true) => SignalTarget::Batch,
        (false, false) => SignalTarget::Steps,
    };
    let mut daemon = Daemon::new(&given, "scancel: error: Kill job error: ")?;
    let mut failed = false;
    if unnamed || !whole.is_empty() {
        failed |= send(&mut daemon, &given, JobFilter { jobs: whole, ..filter.clone() }, signal, target)?;
    }
    if !scripts.is_empty() {
        failed |=
            send(&mut daemon, &given, JobFilter { jobs: scripts, ..filter }, signal, SignalTarget::Batch)?;
    }
    if failed { Err(Failure::Exit(1)) } else { Ok(()) }
}

/// None if no job can match.
fn filter(given: &Given) -> Result<Option<JobFilter>, Failure> {
    // An unset shell variable must not widen what is cancelled.
    if let Some(empty) = given
        .entries
        .iter()
        .find(|entry| entry.opt.needs_value() && entry.value.trim_matches([',', ' ']).is_empty())
    {
        return Err(empty.invalid("it is empty".into()));
    }
    let states = job_row::chosen_states(given, "state")?;
    Ok((!given.has("state") || !states.is_empty()).then_some(JobFilter {
        uids: users::chosen(given)?,
        states,
        partitions: given.list("partition"),
        names: given.get("name").map(String::from).into_iter().collect(),
        accounts: given.list("account"),
        qos: given.list("qos"),
        wckeys: given.list("wckey"),
        nodes: job_row::chosen_nodes(given, "nodelist")?,
        ..JobFilter::default()
    }))
}

/// Gives whether any job could not be reached.
fn send(
    daemon: &mut Daemon,
    given: &Given,
    mut jobs: JobFilter,
    signal: Option<i32>,
    target: SignalTarget,
) -> Result<bool, Failure> {
    if given.has("interactive") {
        jobs.jobs = confirm(daemon, &jobs, if signal.is_some() { "Signal" } else { "Cancel" })?;
        if jobs.jobs.is_empty() {
            return Ok(false);
        }
    }
    let action = match signal {
        Some(signal) if signal != KILL || target == SignalTarget::Batch => {
            JobAction::Signal { signal, target }
        }
        _ => JobAction::Cancel,
    };
    let cancels = action == JobAction::Cancel;
    let acted = daemon.act(jobs.clone(), action)?;
    if cancels && signal.is_some() && acted.changed > 0 {
        // KILL is a cancellation with no grace.
        let dying = JobFilter { states: vec![JobState::Completing], ..jobs };
        daemon.act(dying, JobAction::Signal { signal: KILL, target: SignalTarget::All })?;
    }
    if given.has("verbose") {
        say(format_args!("{} {} jobs", if cancels { "Terminated" } else { "Signalled" }, acted.changed));
    }
    let mut failed = false;
    for (job, refusal) in acted.refused {
        let lead = format!("scancel: error: Kill job error on job id {job}: ");
        // Scripts cancel jobs that may have ended, and Slurm calls that a success.
        let gone = matches!(refusal.code, RefusalCode::AlreadyFinished | RefusalCode::InvalidJobId);
        let harmless = gone && (cancels || given.has("quiet"));
        failed |= !harmless;
        if !harmless {
            Failure::refusal(&lead, refusal).report();
        } else if given.has("verbose") || (refusal.code == RefusalCode::InvalidJobId && !given.has("quiet")) {
            cli::warn(format_args!("job {job}: {}", words::refusal(refusal.code)));
        }
    }
    Ok(failed)
}

fn confirm(daemon: &mut Daemon, jobs: &JobFilter, verb: &str) -> Result<Vec<JobRef>, Failure> {
    let context = daemon.context(false, Units::Fitting)?;
    let rows = daemon.jobs(&Request::Jobs(jobs.clone()), &context)?;
    let mut chosen = Vec::new();
    for row in rows.iter().filter(|row: &&JobRow| !row.job.state.is_finished()) {
        let mut question = Text::default();
        question.put(format_args!(
            "{verb} job_id={} name={} partition={} [y/n]? ",
            row.id(),
            row.name(),
            row.partitions()
        ));
        question.print()?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer).map_err(Failure::error)?;
        chosen.extend(answer.trim_start().starts_with(['y', 'Y']).then(|| row.reference()));
    }
    Ok(chosen)
}
