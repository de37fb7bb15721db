//! Watching over a step that has started: passing signals on, and saying how its tasks end.

use super::task_env;
use super::terminal::{self, Raw};
use crate::cli::{Failure, say};
use crate::salloc::waiting::{Happening, Inbox};
use crate::spelling::{ranges, words};
use muster_model::{Exit, JobState, Step};
use muster_step::{Event, Hub, Streams, ToHelper, Venue};
use muster_wire::Reply;
use nix::sys::signal::{Signal, Signal::*};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

pub const SIGNALS: &[Signal] = &[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// Tasks that end alike within this time are named together.
const GATHER_ENDS: Duration = Duration::from_millis(50);
/// Once the controller says that a step is over, a helper that was killed has this long to be heard.
const LAST_WORDS: Duration = Duration::from_secs(1);
const SECOND_INTERRUPT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum OnInterrupt {
    /// The first only shows how the step stands.
    #[default]
    Show,
    Pass,
    Terminate,
    /// The step goes on without this client, as it does on any other signal.
    Leave,
}

#[derive(Default)]
pub struct Manner {
    pub kill_on_bad_exit: bool,
    /// From the first task's end to the step's.
    pub wait: Option<Duration>,
    pub on_interrupt: OnInterrupt,
    pub is_terminal: bool,
    /// The exit status alone says how the tasks ended.
    pub is_silent: bool,
    /// It returns only once the controller has the step's end, so that the next step finds room.
    pub awaits_record: bool,
    /// It does so too if a task was killed.
    pub asks_why: bool,
}

struct Watch<'a> {
    world: &'a [Step],
    manner: &'a Manner,
    hub: Hub,
    raw: Option<Raw>,
    /// Lines that wait for the terminal to be itself again.
    unsaid: Vec<String>,
    /// The ranks that ended badly and have not been named, by node and exit.
    failed: BTreeMap<(&'a str, String), Vec<u32>>,
    exit: Exit,
    /// Why the step was ended, which matters more than how that killed its tasks.
    cause: Option<Exit>,
    started: usize,
    ended: u32,
    is_terminating: bool,
    last_interrupt: Option<Instant>,
    name_at: Option<Instant>,
    terminate_at: Option<Instant>,
}

/// Gives the step's exit.
pub fn watch(
    venue: Venue,
    world: &[Step],
    streams: Streams,
    manner: &Manner,
    inbox: &Inbox,
) -> Result<Exit, Failure> {
    let (post, raw) = (inbox.sender.clone(), manner.is_terminal.then(Raw::enter).flatten());
    let hub = {
        let _runtime = inbox.enter();
        venue
            .open(world, streams, move |event| drop(post.send(Happening::Step(event))))
            .map_err(Failure::error)?
    };
    let mut watch = Watch {
        world,
        manner,
        hub,
        raw,
        unsaid: Vec::new(),
        failed: BTreeMap::new(),
        exit: Exit::Code(0),
        cause: None,
        started: 0,
        ended: 0,
        is_terminating: false,
        last_interrupt: None,
        name_at: None,
        terminate_at: None,
    };
    let outcome = watch.run(inbox);
    watch.name_failures();
    watch.raw = None;
    watch.unsaid.iter().for_each(say);
    outcome.map(|()| watch.cause.unwrap_or(watch.exit))
}

impl<'a> Watch<'a> {
    fn run(&mut self, inbox: &Inbox) -> Result<(), Failure> {
        let (mut is_finished, mut recorded, mut leave_at) = (false, None::<Vec<Step>>, None);
        let mut check_at = Some(Instant::now() + SILENCE);
        // Only the record says whether it was for want of memory that a task was killed.
        let was_killed = |watch: &Self| {
            watch.exit.status() == Exit::Signal(Signal::SIGKILL as u8).status() && !watch.is_terminating
        };
        while !is_finished
            || ((self.manner.awaits_record || self.manner.asks_why && was_killed(self)) && recorded.is_none())
        {
            let is_due = |time: &mut Option<Instant>| time.take_if(|time| *time <= Instant::now()).is_some();
            if is_due(&mut self.name_at) {
                self.name_failures();
            }
            if is_due(&mut self.terminate_at) {
                self.say("error: the time that --wait gives since the first task ended is up".into());
                self.terminate();
            }
            if is_due(&mut check_at) && self.started < self.hub.helpers() {
                let missing = self.hub.helpers() - self.started;
                self.say(format!("warning: {missing} of the step's nodes have not reached this host yet"));
            }
            if is_due(&mut leave_at) {
                self.cut_short(&recorded.unwrap_or_default());
                return Ok(());
            }
            match inbox
                .next([self.name_at, self.terminate_at, check_at, leave_at].into_iter().flatten().min())
            {
                Some(Happening::Step(Event::Finished)) => is_finished = true,
                Some(Happening::Step(event)) => self.on_event(event),
                Some(Happening::Signal(signal)) => self.on_signal(signal)?,
                Some(Happening::Reply(Ok(Reply::StepEnded(world)))) => {
                    self.name_memory_kills(&world);
                    (recorded, leave_at) = (Some(world), Some(Instant::now() + LAST_WORDS));
                }
                Some(Happening::Reply(Ok(Reply::Over(job)))) if self.raw.is_none() => {
                    crate::salloc::say_revoked(&job)
                }
                Some(Happening::Reply(Err(failure))) => return Err(failure),
                Some(Happening::Reply(Ok(_))) | None => {}
            }
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Started => self.started += 1,
            Event::Ended { rank, exit, fatal } => self.on_end(rank, exit, fatal),
            Event::Notice(notice) => self.say(format!("error: {notice}")),
            Event::Remark(remark) => self.say(remark),
            Event::Abort { .. } if self.is_terminating => {}
            Event::Abort { status, message } => {
                self.say(format!("error: {message}"));
                self.cause.get_or_insert(Exit::Code((status as u8).max(1)));
                self.terminate();
            }
            // Its reader has seen enough, as `head` does.
            Event::Failed(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.cause.get_or_insert(Exit::Signal(SIGPIPE as u8));
                self.terminate();
            }
            Event::Failed(error) => self.on_event(Event::Abort {
                status: 1,
                message: format!("the step's input or output failed: {error}"),
            }),
            Event::Finished => {}
        }
    }

    fn on_end(&mut self, rank: u32, exit: Exit, fatal: bool) {
        self.ended += 1;
        self.exit = std::cmp::max_by_key(self.exit, exit, |exit| exit.status());
        let others_run = self.ended < self.world.iter().map(Step::tasks).sum();
        if self.ended == 1 && others_run {
            self.terminate_at = self.manner.wait.map(|wait| Instant::now() + wait);
        }
        let is_bad = exit != Exit::Code(0);
        if is_bad && !self.manner.is_silent && self.cause != Some(Exit::Signal(SIGPIPE as u8)) {
            let mut shares = self.world.iter().flat_map(|step| &step.nodes);
            let node = shares.find(|share| share.ranks.contains(&rank)).map_or("", |share| &share.node);
            self.failed.entry((node, describe(exit))).or_default().push(rank);
            self.name_at.get_or_insert(Instant::now() + GATHER_ENDS);
        }
        // The others have neither input nor output.
        let was_the_terminal = self.manner.is_terminal && rank == 0;
        if others_run
            && !self.is_terminating
            && (fatal || was_the_terminal || is_bad && self.manner.kill_on_bad_exit)
        {
            self.name_failures();
            if fatal {
                self.say(format!("error: task {rank} ended without finalizing MPI"));
            }
            self.cause = Some(if fatal && !is_bad { Exit::Code(1) } else { exit });
            self.say(format!("Terminating StepId={}", self.id()));
            self.terminate();
        }
    }

    fn on_signal(&mut self, signal: Signal) -> Result<(), Failure> {
        let is_repeated = self.last_interrupt.is_some_and(|last| last.elapsed() < SECOND_INTERRUPT);
        match (signal, self.manner.on_interrupt) {
            (SIGWINCH, _) => {
                let size = terminal::size().filter(|_| self.manner.is_terminal);
                size.into_iter().for_each(|size| self.hub.tell_all(&ToHelper::Resize(size)));
            }
            (_, OnInterrupt::Leave) => return Err(Failure::Exit(128 + signal as u8)),
            // Without their client, the helpers end the step by themselves.
            (SIGINT | SIGQUIT, _) if self.is_terminating => return Err(Failure::Exit(128 + signal as u8)),
            (SIGINT, OnInterrupt::Show) if !is_repeated => {
                self.last_interrupt = Some(Instant::now());
                let running = self.world.iter().map(Step::tasks).sum::<u32>().saturating_sub(self.ended);
                self.say("interrupt (one more within 1 sec to abort)".into());
                self.say(format!("StepId={} has {running} tasks running", self.id()));
            }
            (SIGINT, OnInterrupt::Pass) | (SIGUSR1 | SIGUSR2 | SIGALRM, _) => {
                self.hub.tell_all(&ToHelper::Signal(signal as i32))
            }
            _ => {
                if signal == SIGINT {
                    self.hub.tell_all(&ToHelper::Signal(signal as i32));
                }
                if !self.is_terminating && !self.manner.is_silent {
                    self.say("forcing job termination".into());
                }
                self.terminate();
            }
        }
        Ok(())
    }

    /// The step is over, and some of its helpers never said so.
    fn cut_short(&mut self, world: &[Step]) {
        let state = world.iter().map(|step| step.state).max().unwrap_or(JobState::Failed);
        let exits = world.iter().filter_map(|step| step.exit).chain([self.exit]);
        self.exit = exits.max_by_key(|exit| exit.status()).unwrap_or(self.exit);
        if state != JobState::Completed {
            self.exit = std::cmp::max_by_key(self.exit, Exit::Code(1), |exit| exit.status());
            self.say(format!(
                "error: StepId={} is {}, and not all its nodes were heard from",
                self.id(),
                words::state(state)
            ));
        }
    }

    fn terminate(&mut self) {
        self.is_terminating = true;
        self.hub.tell_all(&ToHelper::Terminate);
    }

    fn name_failures(&mut self) {
        for ((node, how), mut ranks) in std::mem::take(&mut self.failed) {
            ranks.sort_unstable();
            let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1]));
            self.say(format!(
                "error: {node}: task{} {}: {how}",
                if ranks.len() > 1 { "s" } else { "" },
                ranges(runs)
            ));
        }
    }

    fn name_memory_kills(&mut self, world: &[Step]) {
        let kills = world.iter().filter_map(|step| step.usage).sum::<muster_model::Usage>().oom_kills;
        if kills > 0 {
            self.say(format!("error: {}", task_env::oom_notice(kills, &self.id())));
        }
    }

    fn say(&mut self, line: String) {
        if self.raw.is_some() { self.unsaid.push(line) } else { say(line) }
    }

    fn id(&self) -> String {
        self.world.first().map_or(String::new(), |step| format!("{}.{}", step.id.run.job, step.id.number))
    }
}

fn describe(exit: Exit) -> String {
    let number = match exit {
        Exit::Code(code) => return format!("Exited with exit code {code}"),
        Exit::Signal(number) => number,
    };
    match Signal::try_from(i32::from(number)) {
        Ok(SIGHUP) => "Hangup".into(),
        Ok(SIGINT) => "Interrupt".into(),
        Ok(SIGILL) => "Illegal instruction".into(),
        Ok(SIGABRT) => "Aborted".into(),
        Ok(SIGBUS) => "Bus error".into(),
        Ok(SIGFPE) => "Floating point exception".into(),
        Ok(SIGKILL) => "Killed".into(),
        Ok(SIGSEGV) => "Segmentation fault".into(),
        Ok(SIGTERM) => "Terminated".into(),
        Ok(other) => format!("Ended by {other}"),
        Err(_) => format!("Ended by signal {number}"),
    }
}
