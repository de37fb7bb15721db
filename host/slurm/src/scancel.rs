//! `scancel`.

use crate::cli::{
    self, Command, Daemon, Failure, Given, Opt, Outcome, no_effect, refused, say, users, works,
};
use crate::job_row::{self, JobRow};
use crate::listing::Text;
use crate::spelling::size::Units;
use crate::spelling::{signal, words};
use crate::step_row::{Named, StepNumber};
use muster_model::{JobAction, JobFilter, JobRef, JobState, RefusalCode, SignalTarget, StepOrder};
use muster_wire::Request;
use nix::sys::signal::Signal;

pub static COMMAND: Command = Command {
    name: "scancel",
    summary: "Cancel jobs or steps, or send them a signal.",
    operands: "[JOB[_TASKS][.STEP]]...",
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
    works("-R --reservation =NAME", "Only jobs in this reservation."),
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
    let named = Named::read(given.operands.iter().map(String::as_str))?;
    let unnamed = named.0.is_empty();
    let (whole, steps): (Vec<_>, Vec<_>) = named.0.into_iter().partition(|(_, step)| step.is_none());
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
        failed |= send(
            &mut daemon,
            &given,
            JobFilter { jobs: Named(whole).jobs(), ..filter.clone() },
            signal,
            target,
        )?;
    }
    for name in steps {
        failed |= send_to_step(&mut daemon, &given, &filter, name, signal)?;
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
        reservations: given.list("reservation"),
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
        let context = daemon.context(false, Units::Fitting)?;
        let mut rows = daemon.jobs(&Request::Jobs(jobs.clone()), &context)?;
        rows.retain(|row| !row.job.state.is_finished());
        jobs.jobs = confirmed(rows, signal)?.iter().map(JobRow::reference).collect();
        if jobs.jobs.is_empty() {
            return Ok(false);
        }
    }
    act(daemon, given, jobs, signal, target)
}

fn act(
    daemon: &mut Daemon,
    given: &Given,
    jobs: JobFilter,
    signal: Option<i32>,
    target: SignalTarget,
) -> Result<bool, Failure> {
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

fn send_to_step(
    daemon: &mut Daemon,
    given: &Given,
    filter: &JobFilter,
    name: (JobRef, Option<StepNumber>),
    signal: Option<i32>,
) -> Result<bool, Failure> {
    let (id, context) = (name.0.id, daemon.context(false, Units::Fitting)?);
    let mut rows = match daemon.running_steps(filter.clone(), &Named(vec![name]), &context) {
        Err(failure) if failure.is(RefusalCode::InvalidJobId) => Vec::new(),
        rows => rows?,
    };
    if rows.is_empty() && !given.has("quiet") {
        cli::warn(format_args!("job {id} has no such step running"));
    }
    let mut failed = rows.is_empty() && signal.is_some() && !given.has("quiet");
    if given.has("interactive") {
        rows = confirmed(rows, signal)?;
    }
    for row in rows {
        if let Some(StepNumber::Srun(number)) = row.step_number() {
            daemon.call(&Request::OrderStep(
                row.reference(),
                number,
                signal.map_or(StepOrder::Stop, StepOrder::Signal),
            ))?;
        } else {
            let jobs = JobFilter { jobs: vec![row.reference()], ..JobFilter::default() };
            failed |= act(daemon, given, jobs, signal, SignalTarget::Batch)?;
        }
    }
    Ok(failed)
}

fn confirmed(rows: Vec<JobRow>, signal: Option<i32>) -> Result<Vec<JobRow>, Failure> {
    let (verb, mut chosen) = (if signal.is_some() { "Signal" } else { "Cancel" }, Vec::new());
    for row in rows {
        let (mut question, mut answer) = (Text::default(), String::new());
        question.put(format_args!("{verb} job_id={} name={} ", row.id(), row.name()));
        question.put(format_args!("partition={} [y/n]? ", row.partitions()));
        question.print()?;
        std::io::stdin().read_line(&mut answer).map_err(Failure::error)?;
        chosen.extend(answer.trim_start().starts_with(['y', 'Y']).then_some(row));
    }
    Ok(chosen)
}
