//! An allocation that lasts while the command that asked for it does. `salloc` and `srun` share this.

use super::waiting::{Happening, Inbox};
use crate::allocation;
use crate::cli::{Daemon, Failure, Given, say};
use crate::spelling::words;
use muster_model::*;
use muster_wire::{Reply, Request, SubmitRequest};
use nix::sys::signal::Signal;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A job that has not been granted by then is looked up, and then ever less often.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LONGEST_LOOK: Duration = Duration::from_millis(500);

pub struct Held {
    pub id: JobId,
    /// The first part, with the others in it.
    pub launch: Launch,
    pub spec: Arc<JobSpec>,
}

pub struct Wish<'a> {
    /// The options of each part.
    pub parts: &'a [Given],
    pub name: &'a str,
    pub command: Option<&'a str>,
    pub kind: Interactive,
    pub starts_step: bool,
    /// What is said when the job has to wait, and when it has stopped waiting.
    pub announce: fn(JobId, bool),
}

impl Held {
    /// Returns once the job can run steps. The inbox hears of its end.
    pub fn obtain(wish: &Wish, whole: &Given, daemon: &mut Daemon, inbox: &Inbox) -> Result<Self, Failure> {
        let give_up = patience(whole)?.map(|patience| Instant::now() + patience);
        let id = submit(wish, whole, daemon)?;
        inbox.follow(daemon, Request::Attend(id));
        if wish.starts_step {
            // While the nodes get ready. If this fails, the step asks again.
            daemon.here().ok();
        }
        let (mut pause, mut has_waited) = (FIRST_LOOK, false);
        let failure = loop {
            match inbox.next((!has_waited).then(|| Instant::now() + pause)) {
                Some(Happening::Reply(Ok(Reply::Granted(page)))) => {
                    if has_waited && !whole.has("quiet") {
                        (wish.announce)(id, false);
                    }
                    return Self::of(&page).ok_or_else(|| daemon.unexpected());
                }
                Some(Happening::Reply(Ok(Reply::Over(job)))) => {
                    let failure = Failure::error(format!("Job allocation {id} has been revoked"));
                    return Err(failure.because(
                        job.note.as_deref().unwrap_or(words::state(job.ending.unwrap_or(job.state))),
                    ));
                }
                Some(Happening::Reply(Err(failure))) => break failure,
                Some(Happening::Signal(Signal::SIGWINCH | Signal::SIGCHLD | Signal::SIGCONT)) => {}
                Some(Happening::Signal(signal)) => {
                    say(format_args!("Job allocation {id} has been revoked"));
                    break Failure::Exit(128 + signal as u8);
                }
                Some(_) => {}
                None => {
                    pause = LONGEST_LOOK.min(pause * 2);
                    let job = look_up(id.into(), daemon)?.launch.job;
                    // Until it has a reason to wait, the scheduler may only not have come to it yet.
                    let waits = job.state == JobState::Pending
                        && (job.reason != Reason::None || pause == LONGEST_LOOK);
                    if waits && give_up.is_some_and(|time| time <= Instant::now()) {
                        break busy(daemon.lead, "no nodes were free within the time that --immediate gives");
                    }
                    has_waited = waits && give_up.is_none();
                    if has_waited && !whole.has("quiet") {
                        (wish.announce)(id, true);
                    }
                }
            }
        };
        daemon.call(&Request::Release(id, Exit::Code(1)))?;
        Err(failure)
    }

    /// The parts of one job, in order.
    pub fn of(page: &JobPage) -> Option<Self> {
        let with_spec =
            |job: &Job| Some((job.clone(), page.specs.iter().find(|spec| spec.id == job.spec)?.clone()));
        let mut parts = page.jobs.iter().filter_map(with_spec);
        let (job, spec) = parts.next()?;
        Some(Self { id: job.id, launch: Launch { job, batch: false, other_parts: parts.collect() }, spec })
    }

    pub fn nodes(&self) -> String {
        hostlist::fold(
            self.launch.job.allocation.iter().flat_map(|given| &given.nodes).map(|share| &share.node),
        )
    }
}

/// How long `--immediate` allows.
pub fn patience(given: &Given) -> Result<Option<Duration>, Failure> {
    let seconds = |text: &str| if text.is_empty() { Ok(1) } else { crate::spelling::number::<u32>(text) };
    Ok(given.read("immediate", seconds)?.map(|seconds| Duration::from_secs(seconds.into())))
}

pub fn busy(lead: &str, cause: &str) -> Failure {
    let code = std::env::var("SLURM_EXIT_IMMEDIATE").ok().and_then(|code| code.parse().ok());
    let usual = Failure::bare(format_args!("{lead}Requested nodes are busy")).because(cause).report();
    Failure::Exit(code.unwrap_or(usual))
}

pub fn random_key() -> Result<u128, Failure> {
    let mut key = [0; 16];
    getrandom::getrandom(&mut key).map_err(Failure::error)?;
    Ok(u128::from_ne_bytes(key))
}

pub fn current_dir() -> Result<String, Failure> {
    let here = std::env::current_dir().map_err(|error| Failure::error(format!("getcwd failed: {error}")))?;
    let not_text = |here| Failure::error(format!("The current directory, {here:?}, is not named in UTF-8"));
    here.into_os_string().into_string().map_err(not_text)
}

fn submit(wish: &Wish, whole: &Given, daemon: &mut Daemon) -> Result<JobId, Failure> {
    let (here, host) =
        (current_dir()?, nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok()));
    let request = |given: &Given| {
        let asked = allocation::request(given, daemon.lead)?;
        Ok::<_, Failure>(JobRequest {
            name: asked.name.clone().or_else(|| Some(wish.name.into())),
            work_dir: asked.work_dir.clone().or_else(|| Some(here.clone())),
            submit_dir: Some(here.clone()),
            submit_host: host.clone(),
            command: wish.command.map(String::from),
            interactive: Some(wish.kind),
            requeue: Some(false),
            // These are the step's.
            stdin: None,
            stdout: None,
            stderr: None,
            ..asked
        })
    };
    let mut other_parts = wish.parts.iter().map(request).collect::<Result<Vec<_>, _>>()?;
    let job = Submission { request: other_parts.remove(0), ..Submission::default() };
    let submit = SubmitRequest { key: random_key()?, job, other_parts, test_only: whole.has("test-only") };
    let submitted = daemon.submit(whole, submit)?;
    crate::sbatch::tell(&submitted);
    if whole.has("test-only") { Err(Failure::Exit(0)) } else { Ok(submitted.job) }
}

/// The job that an id names. An array's id names only the task that has it.
pub fn look_up(named: JobRef, daemon: &mut Daemon) -> Result<Held, Failure> {
    let (id, is_exact) = (named.id, named.tasks.is_some() || named.het_offset.is_some());
    let mut all = JobPage::default();
    let mut reply = daemon.call(&Request::Jobs(JobFilter { jobs: vec![named], ..JobFilter::default() }))?;
    while let Reply::Jobs(page) = reply {
        all.jobs.extend(page.jobs.into_iter().filter(|job| is_exact || job.id == id || job.het.is_some()));
        all.specs.extend(page.specs);
        reply = daemon.next()?;
    }
    let unknown = RefusalCode::InvalidJobId.because(format!("the queue has no job {id}"));
    Held::of(&all).ok_or_else(|| Failure::refusal(daemon.lead, unknown))
}
