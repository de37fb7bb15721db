//! `muster rsh`: a remote shell for an `mpirun`, which runs its command as a step of the caller's job.

use super::start::{self, Plan};
use super::watch::{self, Manner, OnInterrupt};
use super::work;
use crate::cli::{Command, Daemon, Failure, Given, Outcome};
use crate::salloc::waiting::Inbox;
use crate::spelling::array;
use muster_model::{JobRef, NodeCount, StepRequest};
use muster_step::{CommandRule, GpuBinding, Route, Work};

pub static COMMAND: Command =
    Command { name: "muster rsh", summary: "", operands: "HOST COMMAND...", options: &[], words: &[], main };

/// The options of `ssh` that take a value. Launchers pass a few, and none means anything here.
const WITH_VALUE: &str = "BbcDEeFIiJLlmOopQRSWw";

fn main(args: Vec<String>) -> Outcome {
    let mut words = args.into_iter();
    let mut has_input = true;
    let mut next_operand = || loop {
        let word = words.next()?;
        let Some(letters) = word.strip_prefix('-') else { return Some(word) };
        has_input &= letters != "n";
        if letters.len() == 1 && WITH_VALUE.contains(letters) {
            words.next();
        }
    };
    let (Some(host), Some(first)) = (next_operand(), next_operand()) else {
        return Err(Failure::bare("Usage: muster rsh [SSH OPTION]... HOST COMMAND..."));
    };
    let line = [first].into_iter().chain(words).collect::<Vec<_>>().join(" ");

    let (work, ends) = work::read(&Given::new(&super::COMMAND), false)?;
    let work = Work {
        commands: vec![vec![CommandRule::plain(vec!["/bin/sh".into(), "-c".into(), line])]],
        input: if has_input { Route::Client } else { Route::Nowhere },
        keep_job_variables: true,
        mpi: Some("none".into()),
        linger: true,
        ..work
    };
    let step = StepRequest {
        name: "rsh".into(),
        nodes: Some(NodeCount { min: 1, max: 1 }),
        tasks: Some(1),
        cpus_per_task: Some(1),
        required_nodes: Some(host.rsplit('@').next().unwrap_or(&host).into()),
        overlap: true,
        ..StepRequest::default()
    };
    let mut streams = ends.open(None, 0, "")?;
    streams.input.take_if(|_| !has_input);
    let (inbox, lead) = (Inbox::new(watch::SIGNALS)?, "muster rsh: error: ");
    let venue = start::venue(&mut Daemon::unchecked(lead)?)?;
    let plan = Plan {
        job: enclosing_job()?,
        parts: vec![(step, GpuBinding::All)],
        work,
        patience: None,
        is_quiet: true,
    };
    let world = start::start(plan, &venue, lead, &inbox)?;
    let manner = Manner { on_interrupt: OnInterrupt::Terminate, is_silent: true, ..Manner::default() };
    Err(Failure::Exit(watch::watch(venue, &world, streams, &manner, &inbox)?.status() as u8))
}

pub fn enclosing_job() -> Result<JobRef, Failure> {
    let id = std::env::var("SLURM_JOB_ID").or_else(|_| std::env::var("SLURM_JOBID")).ok();
    let outside = || Failure::error("This runs only within a job").because("SLURM_JOB_ID names none");
    id.and_then(|id| array::job(&id).ok()).ok_or_else(outside)
}
