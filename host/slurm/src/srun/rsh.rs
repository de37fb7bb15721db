//! `muster rsh`: a remote shell for an `mpirun`, which runs its command as a step of the caller's job.

use super::start::{self, Plan};
use super::watch::{self, Manner, OnInterrupt};
use super::work;
use crate::cli::{Command, Daemon, Failure, Given, Outcome};
use crate::salloc::held::look_up;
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
        let (flags, rest) =
            letters.split_at(letters.find(|letter| WITH_VALUE.contains(letter)).unwrap_or(letters.len()));
        has_input &= !flags.contains('n');
        if rest.len() == 1 {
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
    let (inbox, lead) = (Inbox::new(watch::SIGNALS)?, "muster rsh: error: ");
    let (mut daemon, job) = (Daemon::unchecked(lead)?, enclosing_job()?);
    let host = host.rsplit('@').next().unwrap_or(&host);
    let step = StepRequest {
        het_offset: part_with(host, &job, &mut daemon)?,
        name: "rsh".into(),
        nodes: Some(NodeCount { min: 1, max: 1 }),
        tasks: Some(1),
        cpus_per_task: Some(1),
        required_nodes: Some(host.into()),
        overlap: true,
        ..StepRequest::default()
    };
    let mut streams = ends.open(None, 0, "")?;
    streams.input.take_if(|_| !has_input);
    let venue = start::venue(&mut daemon)?;
    let plan = Plan { job, parts: vec![(step, GpuBinding::All)], work, patience: None, is_quiet: true };
    let world = start::start(plan, &venue, &mut daemon, &inbox)?;
    let manner = Manner { on_interrupt: OnInterrupt::Terminate, is_silent: true, ..Manner::default() };
    Err(Failure::Exit(watch::watch(venue, &world, streams, &manner, &inbox)?.status() as u8))
}

/// In a heterogeneous job, the first part that has this node.
fn part_with(node: &str, job: &JobRef, daemon: &mut Daemon) -> Result<Option<u32>, Failure> {
    if std::env::var_os("SLURM_HET_SIZE").is_none() {
        return Ok(None);
    }
    let mut held = look_up(job.clone(), daemon)?;
    if let Some(het) = held.launch.job.het.filter(|het| het.offset > 0) {
        held = look_up(het.leader.into(), daemon)?;
    }
    let mut parts = [&held.launch.job].into_iter().chain(held.launch.other_parts.iter().map(|(job, _)| job));
    let part = parts
        .find(|part| part.allocation.iter().flat_map(|given| &given.nodes).any(|share| share.node == node));
    Ok(part.and_then(|part| part.het).map(|het| het.offset))
}

pub fn enclosing_job() -> Result<JobRef, Failure> {
    let id = std::env::var("SLURM_JOB_ID").or_else(|_| std::env::var("SLURM_JOBID")).ok();
    let outside = || Failure::error("This runs only within a job").because("SLURM_JOB_ID names none");
    id.and_then(|id| array::job(&id).ok()).ok_or_else(outside)
}
