//! The keeper's table of runs, and what it does to their processes.

mod ends;
mod helpers;

use super::account::{self, Accounts};
use super::cgroups::{Cell, Cgroups};
use super::journal::{self, Journal, Leader, Record, Remembered};
use super::launch::{Kind, Launch, Script, cannot_confine};
use super::processes::{Orphans, Session};
use super::protocol::{Enclosure, FromKeeper, Kept, Key, Program, Reach, Standing, Start, ToKeeper};
use super::scripts::Scripts;
use super::signals;
use bytes::Bytes;
use helpers::{Line, Spare};
use muster_model::{Digest, RunEnd, RunId, Usage, User};
use nix::unistd::{Pid, getsid};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_blocking;

/// How long a line for a job's file is waited for, in case the mount hangs.
const NOTICE_PATIENCE: Duration = Duration::from_secs(1);

/// What the pool's threads report. There is at most one for each message from the daemon.
pub enum Event {
    NotBegun(Key, RunEnd),
    Answered(Key, muster_step::Answer),
    Told {
        run: Key,
        kill_wait: Duration,
    },
    Appended(RunId),
    /// The job's error file says that it ran out of memory.
    Explained(Key),
    Sampled {
        token: u64,
        usage: Usage,
    },
}

struct Run {
    note: Bytes,
    phase: Phase,
}

enum Phase {
    Noted,
    Running(Running),
    /// The script is over, and what it left behind is being killed.
    Clearing(Leader, RunEnd),
    Ended(RunEnd),
}

struct Running {
    launch: Arc<Launch>,
    /// Signals that came before there was a process to take them.
    unsent: Vec<(i32, Reach)>,
    kill_at: Option<Instant>,
    /// For a helper.
    line: Option<Line>,
}

pub struct Jobs {
    runs: FxHashMap<Key, Run>,
    /// The runs that wait for a time, or for their processes to come or go.
    unsettled: FxHashSet<Key>,
    spares: Vec<Spare>,
    journal: Journal,
    scripts: Scripts,
    orphans: Orphans,
    cgroups: Cgroups,
    accounts: Arc<Accounts>,
    events: UnboundedSender<Event>,
    outbox: Vec<FromKeeper>,
}

impl Jobs {
    /// Takes over from the last keeper in `folder`. Runs whose ends it did not see are lost.
    pub fn recover(folder: &Path, orphans: Orphans, events: UnboundedSender<Event>) -> io::Result<Self> {
        let inherit = |Remembered { note, leader, end }| {
            let end = end.unwrap_or(RunEnd::Lost);
            match leader.filter(|leader: &Leader| session(leader).is_still(leader.uid, leader.began)) {
                Some(leader) => Run { note, phase: Phase::Clearing(leader, end) },
                None => Run { note, phase: Phase::Ended(end) },
            }
        };
        let runs: FxHashMap<_, _> =
            journal::read(folder)?.into_iter().map(|(id, run)| (id, inherit(run))).collect();
        Ok(Self {
            unsettled: runs.keys().copied().collect(),
            journal: Journal::create(folder, records(&runs))?,
            scripts: Scripts::open(folder.join("scripts"))?,
            runs,
            spares: Vec::new(),
            orphans,
            cgroups: Cgroups::recover(folder),
            accounts: Arc::default(),
            events,
            outbox: Vec::new(),
        })
    }

    pub fn kept(&self) -> impl Iterator<Item = Kept> {
        self.runs.iter().map(|(&id, run)| {
            let standing = match &run.phase {
                Phase::Noted => Standing::Noted,
                Phase::Running(_) | Phase::Clearing(..) => Standing::Running,
                Phase::Ended(end) => Standing::Ended(end.clone()),
            };
            Kept { key: id, note: run.note.clone(), standing }
        })
    }

    pub fn on_message(&mut self, message: ToKeeper) {
        match message {
            ToKeeper::Note { key: run, note, spare } => {
                self.note(run, note);
                spare.into_iter().for_each(|helper| self.start_spare(helper));
            }
            ToKeeper::Start { program, runs } => self.start(&program, runs),
            ToKeeper::Signal { key: run, signal, reach } => self.signal(run, &[signal], reach),
            ToKeeper::Stop { key: run, notice, kill_wait_seconds } => {
                self.stop(run, notice, Duration::from_secs(kill_wait_seconds.into()));
            }
            ToKeeper::Append { run, owner, path, text } => self
                .write_then(Event::Appended(run), move |accounts| {
                    super::launch::append(accounts, &owner, &path, &text)
                }),
            ToKeeper::Sample { token, key: run } => self.sample(token, run),
            ToKeeper::StartHelper(helper) => self.start_helper(helper),
            ToKeeper::Tell { key, bytes } => {
                if let Some(Running { line: Some(line), .. }) = self.running(key) {
                    line.tell(bytes);
                }
            }
            ToKeeper::Confine => self.outbox.push(FromKeeper::Confinement(self.cgroups.claim())),
            ToKeeper::Adopt { run, limits, pid } => {
                self.outbox.push(FromKeeper::Adopted(self.cgroups.adopt(run, &limits, Pid::from_raw(pid))));
            }
            ToKeeper::Release(run) => self.cgroups.release(run),
            ToKeeper::Forget(runs) => runs.into_iter().for_each(|run| self.forget(run)),
        }
    }

    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::NotBegun(run, end) => {
                self.cgroups.clear(run);
                self.end(run, end, None);
            }
            Event::Explained(run) => self.settle_run(run),
            Event::Answered(step, answer) => self.on_answer(step, answer),
            Event::Told { run, kill_wait } => self.terminate(run, kill_wait),
            Event::Appended(run) => self.outbox.push(FromKeeper::Appended(run)),
            Event::Sampled { token, usage } => {
                self.outbox.push(FromKeeper::Sampled { token, usage: Some(usage) })
            }
        }
    }

    /// Whether [`Self::settle`] has anything to do.
    pub fn is_unsettled(&self) -> bool {
        !self.unsettled.is_empty() || !self.spares.is_empty() || self.cgroups.is_unsettled()
    }

    pub fn settle(&mut self) {
        self.retire_spares(|_| false);
        self.cgroups.settle();
        std::mem::take(&mut self.unsettled).into_iter().for_each(|run| self.settle_run(run));
    }

    /// Writes the journal, and gives the messages that may now be sent.
    pub fn commit(&mut self) -> impl Iterator<Item = FromKeeper> {
        if let Err(error) = self.journal.flush() {
            tracing::error!("cannot write the journal: {error}");
        }
        // A child that is yet to be made would write its record to the old file.
        if self.journal.wants_rewrite()
            && self.launches().all(|(_, launch)| launch.watch.pid().is_some())
            && let Err(error) = self.journal.rewrite(records(&self.runs))
        {
            tracing::error!("cannot rewrite the journal: {error}");
        }
        self.outbox.drain(..)
    }

    pub fn tidy(&mut self) {
        self.scripts.remove_unused();
    }

    pub fn has_processes(&self) -> bool {
        self.runs.values().any(|run| matches!(run.phase, Phase::Running(_) | Phase::Clearing(..)))
    }

    /// Kills every job and records no end for it, so that the next keeper finds it lost.
    /// Says whether all were gone already.
    pub fn kill_all(&mut self) -> bool {
        self.retire_spares(|_| true);
        self.launches().for_each(|(_, launch)| launch.stopped.store(true, Ordering::SeqCst));
        let leaders = self.runs.values().filter_map(|run| run.phase.leader());
        let left = leaders.filter(|leader| !session(leader).clear()).count();
        self.cgroups.remove_all() && left == 0
    }

    fn note(&mut self, id: Key, note: Bytes) {
        // A run that has had steps gets another note only as it ends.
        self.retire_spares(|run| id == run.into());
        self.journal.push(&Record::Note { run: id, note: note.clone() });
        self.runs.entry(id).or_insert(Run { note: Bytes::new(), phase: Phase::Noted }).note = note;
    }

    fn start(&mut self, program: &Arc<Program>, starts: Vec<Start>) {
        starts.iter().for_each(|start| self.note(start.key, start.note.clone()));
        let path = self.store(&program.owner, program.digest, &program.script);
        for start in starts {
            let (id, hostfile, enclosure) = (start.key, start.hostfile.clone(), start.enclosure.clone());
            let script = path
                .clone()
                .map(|path| Kind::Script(Box::new(Script { program: program.clone(), start, path })));
            self.launch(id, &program.owner, &hostfile, script, enclosure, None);
        }
    }

    /// A file for a run, once the journal knows of the run.
    fn store(&mut self, owner: &User, digest: Digest, content: &[u8]) -> Result<Arc<Path>, RunEnd> {
        account::admit(owner)?;
        let stored = self.journal.flush().and_then(|()| self.scripts.path(owner.uid, digest, content));
        stored.map_err(|error| RunEnd::NodeFault(format!("cannot write to the node's state folder: {error}")))
    }

    /// A run that has been launched before is left alone.
    fn launch(
        &mut self,
        id: Key,
        owner: &User,
        hostfile: &[u8],
        kind: Result<Kind, RunEnd>,
        enclosure: Option<Enclosure>,
        line: Option<Line>,
    ) {
        if !self.runs.get(&id).is_some_and(|run| matches!(run.phase, Phase::Noted)) {
            return;
        }
        let cell = enclosure.map(|limits| self.cgroups.cell(id, limits)).transpose().map_err(cannot_confine);
        match kind.and_then(|kind| self.begin(Some(id), owner, hostfile, kind, cell?, line)) {
            Ok(running) => drop(self.runs.entry(id).and_modify(|run| run.phase = Phase::Running(running))),
            Err(fault) => self.end(id, fault, None),
        }
    }

    /// A spare helper has no id, and no record until it is given a step.
    fn begin(
        &mut self,
        id: Option<Key>,
        owner: &User,
        hostfile: &[u8],
        kind: Kind,
        cell: Option<Cell>,
        line: Option<Line>,
    ) -> Result<Running, RunEnd> {
        let hostfile = self.store(owner, Digest::of(hostfile), hostfile)?;
        let (watch, stopped) = Default::default();
        let launch = Arc::new(Launch { owner: owner.clone(), kind, hostfile, cell, watch, stopped });
        let running = Running { launch: launch.clone(), unsent: Vec::new(), kill_at: None, line };
        let beginning = id.map(|id| self.journal.announcement(id, owner.uid));
        let (accounts, events) = (self.accounts.clone(), self.events.clone());
        spawn_blocking(move || {
            if let (Err(end), Some(id)) = (launch.begin(&accounts, beginning), id) {
                let _ = events.send(Event::NotBegun(id, end));
            }
        });
        Ok(running)
    }

    fn signal(&mut self, id: Key, signals: &[i32], reach: Reach) {
        let Some(running) = self.running(id) else { return };
        running.line.iter_mut().for_each(|line| line.was_signalled = true);
        running.unsent.extend(signals.iter().map(|&signal| (signal, reach)));
        self.settle_run(id);
    }

    fn stop(&mut self, id: Key, notice: Option<String>, kill_wait: Duration) {
        let Some(launch) = self.running(id).map(|running| running.launch.clone()) else { return };
        if launch.stopped.swap(true, Ordering::SeqCst) {
            return;
        }
        let Some(notice) = notice else { return self.terminate(id, kill_wait) };
        self.write_then(Event::Told { run: id, kill_wait }, move |accounts| launch.tell(accounts, &notice));
    }

    fn write_then(&self, next: Event, write: impl FnOnce(&Accounts) + Send + 'static) {
        let (accounts, events) = (self.accounts.clone(), self.events.clone());
        let writing = spawn_blocking(move || write(&accounts));
        tokio::spawn(async move {
            let _ = tokio::time::timeout(NOTICE_PATIENCE, writing).await;
            let _ = events.send(next);
        });
    }

    fn terminate(&mut self, id: Key, kill_wait: Duration) {
        let Some(running) = self.running(id) else { return };
        running.kill_at = Some(Instant::now() + kill_wait);
        let signals: &[i32] =
            if running.line.is_some() { &[libc::SIGCONT] } else { &[libc::SIGTERM, libc::SIGCONT] };
        self.signal(id, signals, Reach::Everything);
    }

    fn sample(&mut self, token: u64, id: Key) {
        let Some(pid) = self.running(id).and_then(|running| running.launch.watch.pid()) else {
            return self.outbox.push(FromKeeper::Sampled { token, usage: None });
        };
        let before = self.running(id).and_then(|running| running.line.as_ref()).map(|line| line.used_before);
        let (events, before) = (self.events.clone(), before.unwrap_or_default());
        spawn_blocking(move || {
            let mut usage = Session(pid).sample();
            usage.user_ms = usage.user_ms.saturating_sub(before.user_ms);
            usage.system_ms = usage.system_ms.saturating_sub(before.system_ms);
            drop(events.send(Event::Sampled { token, usage }));
        });
    }

    fn forget(&mut self, id: Key) {
        if self.runs.get(&id).is_some_and(|run| matches!(run.phase, Phase::Noted | Phase::Ended(_))) {
            self.runs.remove(&id);
            self.journal.push(&Record::Forgotten(id));
            if id.step.is_none() {
                self.cgroups.release(id.run);
            }
        }
    }

    fn settle_run(&mut self, id: Key) {
        let settled = match self.runs.get_mut(&id).map(|run| &mut run.phase) {
            Some(Phase::Running(running)) => running.deliver(),
            Some(Phase::Clearing(leader, end)) => {
                let end = (session(leader).clear() & self.cgroups.clear(id)).then(|| end.clone());
                end.map(|end| self.end(id, end, None)).is_some()
            }
            _ => true,
        };
        if !settled {
            self.unsettled.insert(id);
        }
    }

    fn running(&mut self, id: Key) -> Option<&mut Running> {
        match &mut self.runs.get_mut(&id)?.phase {
            Phase::Running(running) => Some(running),
            _ => None,
        }
    }

    fn launches(&self) -> impl Iterator<Item = (Key, &Launch)> {
        self.runs.iter().filter_map(|(&id, run)| match &run.phase {
            Phase::Running(running) => Some((id, &*running.launch)),
            _ => None,
        })
    }
}

impl Running {
    /// Sends the signals that are due, and says whether no more will be.
    fn deliver(&mut self) -> bool {
        let Some(pid) = self.launch.watch.pid() else { return false };
        if self.kill_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.unsent.push((libc::SIGKILL, Reach::Everything));
        }
        for (signal, reach) in self.unsent.drain(..) {
            match reach {
                Reach::Script => drop(signals::send(pid.as_raw(), signal)),
                Reach::Everything => {
                    Session(pid).signal(signal);
                    let confined = self.launch.cell.iter().flat_map(|cell| cell.own.members());
                    for escaped in
                        confined.filter(|&member| getsid(Some(member)).is_ok_and(|session| session != pid))
                    {
                        let _ = signals::send(escaped.as_raw(), signal);
                    }
                }
            }
        }
        self.kill_at.is_none()
    }
}

impl Phase {
    fn leader(&self) -> Option<Leader> {
        match self {
            Self::Running(running) => running.launch.leader(),
            Self::Clearing(leader, _) => Some(*leader),
            Self::Noted | Self::Ended(_) => None,
        }
    }
}

fn session(leader: &Leader) -> Session {
    Session(Pid::from_raw(leader.pid))
}

fn records(runs: &FxHashMap<Key, Run>) -> impl Iterator<Item = Record> {
    runs.iter().flat_map(|(&id, Run { note, phase })| {
        let began = phase.leader().map(|leader| Record::Began { run: id, leader });
        let ended = match phase {
            Phase::Clearing(_, end) | Phase::Ended(end) => {
                Some(Record::Ended { run: id, end: end.clone(), cleared: began.is_none() })
            }
            Phase::Noted | Phase::Running(_) => None,
        };
        [Some(Record::Note { run: id, note: note.clone() }), began, ended].into_iter().flatten()
    })
}
