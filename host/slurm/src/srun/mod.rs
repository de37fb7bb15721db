//! `srun`.

mod binding;
mod options;
mod request;
pub mod rsh;
pub mod start;
pub mod task_env;
mod terminal;
pub mod watch;
mod work;

use crate::cli::{self, Command, Daemon, Failure, Given, Outcome, Source, say};
use crate::listing::Text;
use crate::salloc::held::{self, Held, Wish};
use crate::salloc::sections::Sections;
use crate::salloc::waiting::Inbox;
use crate::spelling::{array, choice, number};
use crate::{allocation, job_env, salloc};
use muster_model::{Exit, Interactive, JobRef, Step, hostlist};
use muster_step::Work;
use muster_wire::Request;
use start::Plan;
use std::time::Duration;
use watch::{Manner, OnInterrupt};
use work::Ends;

pub static COMMAND: Command = Command {
    name: "srun",
    summary: "Run a parallel program: as a step of the job that it is in, or else in a new one.",
    operands: "COMMAND [ARGUMENT]... [: OPTIONS [COMMAND]]...",
    options: &[
        options::OPTIONS,
        salloc::INTERACTIVE,
        allocation::OPTIONS,
        cli::CLUSTER,
        cli::HELP,
        cli::ABOUT,
    ],
    words: &[],
    main,
};

fn main(args: Vec<String>) -> Outcome {
    let Sections { mut whole, mut parts } = Sections::read(&COMMAND, args, true)?;
    check_mpi(&whole)?;
    let job = whole.read("jobid", array::job)?;
    // The controller knows the job's shape, and launchers are known to strip and to garble its variables.
    for given in parts.iter_mut().chain([&mut whole]).filter(|_| job.is_some()) {
        let describes_job =
            |source| matches!(source, Source::Variable(name) if job_env::is_inherited(name.as_bytes()));
        given.entries.retain(|entry| !describes_job(entry.source));
    }
    whole.screen()?;
    check_agreement(&parts)?;
    parts.iter_mut().try_for_each(request::take_hostfile)?;
    let (work, ends) = work::read(&whole, job.is_none())?;
    parts.iter().try_for_each(|part| work::command(part).and(binding::read(part)).map(drop))?;
    let manner = manner(&whole, &work, job.is_some())?;
    let inbox = Inbox::new(watch::SIGNALS)?;
    let daemon = Daemon::to_submit(&whole, "srun: error: Unable to allocate resources: ")?;
    let mut srun = Srun { whole, parts, ends, manner, inbox, daemon };
    let exit = match job {
        Some(job) => srun.step(job, None, work)?,
        None => srun.in_new_job(work)?,
    };
    Err(Failure::Exit(exit.status() as u8))
}

struct Srun {
    whole: Given,
    parts: Vec<Given>,
    ends: Ends,
    manner: Manner,
    inbox: Inbox,
    daemon: Daemon,
}

impl Srun {
    fn in_new_job(&mut self, work: Work) -> Result<Exit, Failure> {
        let command = self.parts[0].operands.first().map(String::as_str);
        let announce = |id, waits| match waits {
            true => say(format_args!("job {id} queued and waiting for resources")),
            false => say(format_args!("job {id} has been allocated resources")),
        };
        let name = salloc::base_name(command.unwrap_or_default());
        let parts = self.parts.iter().map(request::for_job).collect::<Result<Vec<_>, _>>()?;
        let wish =
            Wish { parts: &parts, name, command, kind: Interactive::Attended, starts_step: true, announce };
        let held = Held::obtain(&wish, &self.whole, &mut self.daemon, &self.inbox)?;
        let exit = self.step(held.id.into(), Some(&held), work);
        self.daemon.lead = "srun: error: Unable to clean up job allocation: ";
        // The tasks' exit is the user's result, and an allocation that nobody attends ends by itself.
        let released = self.daemon.call(&Request::Release(held.id, *exit.as_ref().unwrap_or(&Exit::Code(1))));
        released.map_err(Failure::report).ok();
        exit
    }

    /// `own` is the job, if it was made for this step.
    fn step(&mut self, job: JobRef, own: Option<&Held>, mut work: Work) -> Result<Exit, Failure> {
        let lead = format!("srun: error: Unable to create step for job {}: ", job.id).leak();
        self.daemon.lead = lead;
        let is_het = own.is_some() || std::env::var_os("SLURM_HET_SIZE").is_some();
        let mut parts = Vec::new();
        for (offset, given) in (0..).zip(&self.parts) {
            let step =
                if own.is_some() { request::whole_job(given) } else { request::within_job(given, lead) }?;
            let gpus = request::gpu_binding(given, &step)?;
            let implied = (is_het && self.parts.len() > 1).then_some(offset);
            for het_offset in
                request::het_groups(given)?.map_or(vec![implied], |all| all.into_iter().map(Some).collect())
            {
                parts.push((muster_model::StepRequest { het_offset, ..step.clone() }, gpus.clone()));
                work.commands.push(work::command(given)?);
                work.bindings.push(binding::read(given)?);
            }
        }
        let named = (own.is_none() && self.ends.name_files())
            .then(|| held::look_up(job.clone(), &mut self.daemon))
            .transpose()?;
        let (venue, work_dir) = (start::venue(&mut self.daemon)?, work.work_dir.clone());
        // A file that cannot be opened should stop the step before any task has run. A job's first is number 0.
        let open = |number| self.ends.open(own.or(named.as_ref()), number, &work_dir);
        let opened = (own.is_some() || !self.ends.name_step()).then(|| open(0)).transpose()?;
        let plan = Plan {
            job,
            parts,
            work,
            patience: held::patience(&self.whole)?,
            is_quiet: self.whole.has("quiet"),
        };
        let world = start::start(plan, &venue, &mut self.daemon, &self.inbox)?;
        if self.whole.has("verbose") {
            world.iter().for_each(describe);
        }
        let number = world.first().map_or(0, |step| step.id.number);
        let streams = opened.map_or_else(|| open(number), Ok)?;
        watch::watch(venue, &world, streams, &self.manner, &self.inbox)
    }
}

/// Reads a command line as [`main`] would for a job and a step, and starts nothing.
#[cfg(feature = "fuzzing")]
pub fn rehearse(args: Vec<String>) -> Outcome {
    let Sections { whole, parts } = Sections::read(&COMMAND, args, true)?;
    check_agreement(&parts)?;
    manner(&whole, &work::read(&whole, true)?.0, false)?;
    parts.iter().try_for_each(|part| {
        let step = request::within_job(part, "")?;
        request::gpu_binding(part, &step).and(request::het_groups(part)).and(binding::read(part))?;
        allocation::request(&request::for_job(part)?, "").and(work::command(part)).map(drop)
    })
}

/// The parts of a step share these, so the first part has to give any that is given.
fn check_agreement(parts: &[Given]) -> Outcome {
    for name in ["chdir", "export", "input", "output", "error", "open-mode", "mpi"] {
        if parts.iter().any(|part| part.has(name) && part.get(name) != parts[0].get(name)) {
            let failure = Failure::error(format!("The parts of a heterogeneous step differ in --{name}"));
            return Err(
                failure.because("give it once, in the first part, or run each part as a step of its own")
            );
        }
    }
    Ok(())
}

fn describe(step: &Step) {
    let (id, nodes) = (step.id, hostlist::fold(step.nodes.iter().map(|share| &share.node)));
    say(format_args!("launching StepId={}.{} on {nodes}, {} tasks", id.run.job, id.number, step.tasks()));
}

fn manner(given: &Given, work: &Work, is_in_job: bool) -> Result<Manner, Failure> {
    let kills =
        given.read("kill-on-bad-exit", |text| choice(text, &[("", true), ("1", true), ("0", false)]))?;
    let wait = given.read("wait", number::<u32>)?.filter(|&seconds| seconds > 0);
    Ok(Manner {
        kill_on_bad_exit: kills == Some(true),
        wait: wait.map(|seconds| Duration::from_secs(seconds.into())),
        on_interrupt: match given.last_of(&["disable-status", "quit-on-interrupt"]).map(|entry| entry.name) {
            Some("disable-status") => OnInterrupt::Pass,
            Some(_) => OnInterrupt::Terminate,
            None => OnInterrupt::Show,
        },
        is_terminal: work.terminal.is_some(),
        is_silent: false,
        awaits_record: is_in_job,
        asks_why: true,
    })
}

fn check_mpi(given: &Given) -> Outcome {
    if given.get("mpi") == Some("list") {
        let mut text = Text::default();
        ["MPI plugin types are...", "    none", "    pmi2", "    pmix"]
            .into_iter()
            .for_each(|line| text.line(line));
        return text.print().and(Err(Failure::Exit(0)));
    }
    given
        .read("mpi", |text| text.parse::<muster_pmi::Offer>().map_err(|error| error.to_string().into()))
        .map(drop)
}
