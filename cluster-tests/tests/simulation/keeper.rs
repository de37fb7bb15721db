//! A keeper and its processes. Unlike the real one it starts whatever it is told to, even twice, so
//! that it hides no mistake of the daemon's.

use crate::clients::Script;
use crate::kit::NODES;
use crate::world::{Event, World};
use muster_model::{Exit, RunEnd, Usage};
use muster_node::keeper::protocol::{FromKeeper, Kept, Key, Standing, ToKeeper};
use nix::libc::{SIGCONT, SIGSTOP, SIGTERM};
use std::collections::BTreeMap;

const KILLED: Option<Exit> = Some(Exit::Signal(SIGTERM as u8));

pub struct Keeper {
    pub id: u64,
    pub runs: BTreeMap<Key, Kept>,
    pub unread: Vec<ToKeeper>,
    pub said: Vec<FromKeeper>,
}

pub struct Process {
    pid: u64,
    /// The keeper whose child it is. No other sees how it exits.
    parent: u64,
    pub is_frozen: bool,
    pub is_being_stopped: bool,
    /// It would have exited so, had it not been frozen.
    overdue: Option<Exit>,
}

impl World {
    /// What a new daemon is told. A new keeper kills what the last one left, and calls those runs lost.
    pub fn attach_keeper(&mut self, node: usize) -> Vec<Kept> {
        self.keeper_reads(node);
        let (id, machine) = (self.number(), &mut self.machines[node]);
        let keeper = machine.keeper.get_or_insert_with(|| {
            let last: BTreeMap<_, _> = machine.journal.iter().cloned().collect();
            let mut runs: BTreeMap<_, _> =
                last.into_iter().filter_map(|(key, kept)| Some((key, kept?))).collect();
            for (&key, kept) in &mut runs {
                if let Some(process) = machine.processes.get_mut(&key) {
                    process.is_being_stopped = true;
                    self.fate.within(..100, Event::Exits { node, key, pid: process.pid, exit: None });
                } else if !matches!(kept.standing, Standing::Ended(_)) {
                    kept.standing = Standing::Ended(RunEnd::Lost);
                }
            }
            Keeper { id, runs, unread: Vec::new(), said: Vec::new() }
        });
        keeper.said.clear();
        keeper.runs.values().cloned().collect()
    }

    pub fn keeper_reads(&mut self, node: usize) {
        let Some(keeper) = &mut self.machines[node].keeper else { return };
        for message in std::mem::take(&mut keeper.unread) {
            match message {
                ToKeeper::Note { key, note, .. } => self.keep(node, key, |kept| kept.note = note),
                ToKeeper::Start { program, runs } => {
                    let script = Script::read(&program.script);
                    for start in runs {
                        self.keep(node, start.key, |kept| kept.note = start.note);
                        self.spawn(node, start.key, script.milliseconds, script.code);
                        self.begin_script(node, start.key, &program.owner, &script);
                    }
                }
                ToKeeper::StartHelper(helper) => {
                    let milliseconds = self.fate.pick(&[10, 5000, 60_000]);
                    self.spawn(node, helper.key, milliseconds, 0);
                }
                ToKeeper::Signal { key, signal, .. } => self.signal(node, key, signal),
                ToKeeper::Stop { key, kill_wait_seconds, .. } => {
                    let process = self.machines[node].processes.get_mut(&key);
                    let Some(process) = process.filter(|process| !process.is_being_stopped) else { continue };
                    (process.is_being_stopped, process.is_frozen) = (true, false);
                    let longest = self.fate.pick(&[5, u64::from(kill_wait_seconds) * 1000 + 1]);
                    self.fate.within(..longest, Event::Exits { node, key, pid: process.pid, exit: KILLED });
                }
                ToKeeper::Append { run, .. } => self.say(node, FromKeeper::Appended(run)),
                ToKeeper::Forget(keys) => {
                    let machine = &mut self.machines[node];
                    for key in keys.into_iter().filter(|key| !machine.processes.contains_key(key)) {
                        machine.keeper.as_mut().unwrap().runs.remove(&key);
                        machine.journal.push((key, None));
                    }
                }
                _ => {}
            }
        }
        self.check_processes(node);
    }

    fn keep(&mut self, node: usize, key: Key, edit: impl FnOnce(&mut Kept)) {
        let machine = &mut self.machines[node];
        let new = Kept { key, note: Default::default(), standing: Standing::Noted };
        let kept = machine.keeper.as_mut().unwrap().runs.entry(key).or_insert(new);
        edit(kept);
        machine.journal.push((key, Some(kept.clone())));
    }

    fn say(&mut self, node: usize, message: FromKeeper) {
        self.machines[node].keeper.as_mut().unwrap().said.push(message);
        self.fate.within(..3, Event::DaemonReads(node));
    }

    fn spawn(&mut self, node: usize, key: Key, milliseconds: u64, code: u8) {
        self.fate.log(format_args!("  {} starts {key:?}", NODES[node]));
        self.check_start(node, key);
        self.keep(node, key, |kept| kept.standing = Standing::Running);
        let (pid, machine) = (self.number(), &mut self.machines[node]);
        let parent = machine.keeper.as_ref().unwrap().id;
        machine
            .processes
            .insert(key, Process { pid, parent, is_frozen: false, is_being_stopped: false, overdue: None });
        self.fate.within(
            milliseconds..=milliseconds,
            Event::Exits { node, key, pid, exit: Some(Exit::Code(code)) },
        );
    }

    fn signal(&mut self, node: usize, key: Key, signal: i32) {
        let Some(process) = self.machines[node].processes.get_mut(&key) else { return };
        let exit = match signal {
            SIGSTOP | SIGCONT => {
                process.is_frozen = signal == SIGSTOP;
                process.overdue.take()
            }
            _ => KILLED.filter(|_| self.fate.one_in(2)),
        };
        if exit.is_some() {
            self.fate.within(..500, Event::Exits { node, key, pid: process.pid, exit });
        }
    }

    pub fn exit(&mut self, node: usize, key: Key, pid: u64, exit: Option<Exit>) {
        let (at, machine) = (self.clock(self.machines[node].skew), &mut self.machines[node]);
        let Some(process) = machine.processes.get_mut(&key).filter(|process| process.pid == pid) else {
            return;
        };
        if process.is_frozen && !process.is_being_stopped {
            process.overdue = exit;
            return;
        }
        let parent = process.parent;
        machine.processes.remove(&key);
        let Some(keeper) = &machine.keeper else { return };
        let seen = exit.filter(|_| keeper.id == parent);
        self.audit.note_exit(node, key, seen);
        let end = seen.map_or(RunEnd::Lost, |exit| RunEnd::Exited { exit, usage: Usage::default(), at });
        self.keep(node, key, |kept| kept.standing = Standing::Ended(end.clone()));
        self.say(node, FromKeeper::Ended { key, end });
    }
}
