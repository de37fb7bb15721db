//! The helpers that run steps.
//!
//! Starting a process is most of what a short step costs here. So a helper that has finished a step and
//! left nothing behind is kept for a moment, and takes the next step of the same run if one comes.
//! For an interactive job, one is started while its client is still asking for the first step.
//! A confined step always has a new one, since a helper lives in its step's cgroup.

use super::{Event, Jobs, Phase, Running};
use crate::keeper::journal::Record;
use crate::keeper::launch::Kind;
use crate::keeper::protocol::{Helper, Key};
use crate::keeper::signals;
use bytes::Bytes;
use muster_model::{Mount, RunEnd, RunId, Usage};
use muster_step::Answer;
use muster_wire::{FrameReader, Stream};
use nix::unistd::Pid;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use tokio::sync::mpsc::{self, UnboundedSender};

const SPARE_LIFETIME: Duration = Duration::from_millis(250);
const MAX_UNREAD_ORDERS: usize = 256;
/// A helper is its user's process, so the keeper takes one short answer from it for each step.
const MAX_ANSWER_BYTES: u64 = 256;

/// The keeper's end of a helper's standard input.
pub struct Line {
    /// With each, whether it begins a step.
    orders: mpsc::Sender<(Bytes, Option<Key>)>,
    /// How its step ended, if the helper is now being killed.
    pub end: Option<RunEnd>,
    /// What its earlier steps used, which /proc goes on counting.
    pub used_before: Usage,
    /// It may have been stopped just as it answered.
    pub was_signalled: bool,
}

pub struct Spare {
    run: RunId,
    running: Running,
    /// None once it has been killed.
    until: Option<Instant>,
}

impl Line {
    /// A helper that takes no orders is still killed when its time comes.
    pub fn tell(&self, bytes: Bytes) {
        let _ = self.orders.try_send((bytes, None));
    }
}

impl Jobs {
    pub(super) fn start_helper(
        &mut self,
        Helper { key, owner, program, hostfile, brief, mounts, enclosure }: Helper,
    ) {
        if self.runs.contains_key(&key) {
            return;
        }
        self.note(key, Bytes::new());
        if let Some(running) = self.take_spare(key, &brief, &mounts) {
            self.runs.entry(key).and_modify(|run| run.phase = Phase::Running(running));
            return;
        }
        let (kind, line) = self.connect(program, mounts);
        let _ = line.orders.try_send((brief, Some(key)));
        self.launch(key, &owner, &hostfile, kind, enclosure, Some(line));
    }

    /// If it cannot be started, the step finds out why when it starts its own.
    pub(super) fn start_spare(&mut self, Helper { key, owner, program, hostfile, mounts, .. }: Helper) {
        let (kind, line) = self.connect(program, mounts);
        if let Ok(running) = kind.and_then(|kind| self.begin(None, &owner, &hostfile, kind, None, Some(line)))
        {
            self.spares.push(Spare { run: key.run, running, until: Some(Instant::now() + SPARE_LIFETIME) });
        }
    }

    fn connect(&self, program: PathBuf, mounts: Vec<Mount>) -> (Result<Kind, RunEnd>, Line) {
        let (orders, unwritten) = mpsc::channel(MAX_UNREAD_ORDERS);
        let connect = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            tokio::spawn(converse(Stream::new(ours)?, unwritten, self.events.clone()));
            Ok(Kind::Helper { program, input: Some(theirs.into()).into(), mounts })
        };
        let kind =
            connect().map_err(|error: io::Error| RunEnd::NodeFault(format!("cannot make a socket: {error}")));
        (kind, Line { orders, end: None, used_before: Usage::default(), was_signalled: false })
    }

    pub(super) fn on_answer(&mut self, key: Key, Answer { exit, usage, can_stay }: Answer) {
        let Some(Running { launch, line: Some(line), .. }) = self.running(key) else { return };
        let end = RunEnd::Exited { exit, usage, at: SystemTime::now().into() };
        if !can_stay || launch.cell.is_some() || line.was_signalled {
            line.end = Some(end);
            return kill(launch.watch.pid());
        }
        line.used_before = [line.used_before, usage].into_iter().sum();
        let phase = self.runs.get_mut(&key).map(|run| std::mem::replace(&mut run.phase, Phase::Noted));
        if let Some(Phase::Running(running)) = phase {
            self.spares.push(Spare { run: key.run, running, until: Some(Instant::now() + SPARE_LIFETIME) });
        }
        self.end(key, end, None);
    }

    /// Kills the spares that have waited long enough, and those of the runs that `is_over` picks.
    pub(super) fn retire_spares(&mut self, is_over: impl Fn(RunId) -> bool) {
        for Spare { run, running, until } in &mut self.spares {
            if until.take_if(|until| is_over(*run) || *until <= Instant::now()).is_some() {
                kill(running.launch.watch.pid());
            }
        }
        // One that has no process yet will find its input closed.
        self.spares.retain(|spare| spare.until.is_some() || spare.running.launch.watch.pid().is_some());
    }

    /// Says whether this process was a spare.
    pub(super) fn forget_spare(&mut self, pid: Pid) -> bool {
        self.spares.extract_if(.., |spare| spare.running.launch.watch.pid() == Some(pid)).count() > 0
    }

    fn take_spare(&mut self, key: Key, brief: &Bytes, mounts: &[Mount]) -> Option<Running> {
        let fits = |spare: &Spare| {
            spare.run == key.run && spare.until.is_some() && spare.running.launch.mounts() == mounts
        };
        let at = self.spares.iter().rposition(fits)?;
        let Running { launch, line, .. } = &self.spares[at].running;
        self.journal.push(&Record::Began { run: key, leader: launch.leader()? });
        self.journal.flush().ok()?;
        line.as_ref()?.orders.try_send((brief.clone(), Some(key))).ok()?;
        Some(self.spares.remove(at).running)
    }
}

fn kill(helper: Option<Pid>) {
    let _ = helper.map(|pid| signals::send(pid.as_raw(), libc::SIGKILL));
}

/// Ends when the helper does, or says something that makes no sense.
async fn converse(
    socket: Stream,
    mut orders: mpsc::Receiver<(Bytes, Option<Key>)>,
    events: UnboundedSender<Event>,
) -> Option<()> {
    let (read, mut write) = socket.split();
    let (mut answers, mut step) = (FrameReader::new(read.take(0)), None);
    loop {
        tokio::select! {
            order = orders.recv() => {
                let (bytes, begun) = order?;
                if begun.is_some() {
                    step = begun;
                    answers.get_mut().set_limit(MAX_ANSWER_BYTES);
                }
                write.write_all(&bytes).await.ok()?;
            }
            answer = answers.read(), if step.is_some() => events.send(Event::Answered(step.take()?, answer.ok()??)).ok()?,
        }
    }
}
