//! A node's daemon: the real life of its runs, between a pretend keeper and pretend hooks.

use crate::fate::Fault;
use crate::keeper::{Keeper, Process};
use crate::kit::NODES;
use crate::network::{Message, Side};
use crate::world::{Event, World};
use muster_model::*;
use muster_node::keeper::protocol::{FromKeeper, Kept, Key};
use muster_node::runs::{self, Call, Hooks, Outcome, Outfit, Prepared, Provision, Runs, Site};
use muster_runtime::Hook;
use muster_wire::{FromNode, ToNode};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Machine {
    pub is_on: bool,
    pub skew: i64,
    /// The end of its partition from the controller.
    pub apart_until: u64,
    pub daemon: Option<Daemon>,
    pub keeper: Option<Keeper>,
    /// Each change to the keeper's table.
    pub journal: Vec<(Key, Option<Kept>)>,
    pub processes: BTreeMap<Key, Process>,
}

pub struct Daemon {
    life: u64,
    runs: Runs,
    pub connection: Option<usize>,
    is_registered: bool,
    calls: Vec<Call>,
}

impl World {
    pub fn power_on(&mut self, node: usize) {
        self.machines[node].is_on = true;
        self.start_daemon(node);
    }

    pub fn cut_power(&mut self, node: usize) {
        if std::mem::take(&mut self.machines[node].is_on) {
            self.stop_daemon(node);
            let machine = &mut self.machines[node];
            (machine.keeper, machine.processes) = (None, BTreeMap::new());
            machine.journal.truncate(machine.journal.len().saturating_sub(self.fate.pick(&[0, 1, 3, 1000])));
            let outage = self.fate.outage();
            self.fate.within(outage..=outage, Event::PowerOn(node));
        }
        self.audit.excuse_exits_on(node);
    }

    pub fn start_daemon(&mut self, node: usize) {
        if !self.machines[node].is_on || self.machines[node].daemon.is_some() {
            return;
        }
        let site = Site { node: NODES[node].into(), ..Site::default() };
        let (runs, life) = (Runs::recover(site, self.attach_keeper(node)), self.number());
        self.machines[node].daemon =
            Some(Daemon { life, runs, connection: None, is_registered: false, calls: Vec::new() });
        self.fate.within(..20, Event::Dial { node, life });
        self.flush(node);
    }

    fn stop_daemon(&mut self, node: usize) {
        if let Some(connection) = self.machines[node].daemon.take().and_then(|daemon| daemon.connection) {
            self.hang_up(connection, Side::Node);
        }
    }

    pub fn crash_daemon(&mut self, node: usize) {
        self.stop_daemon(node);
        let outage = self.fate.outage();
        self.fate.within(outage..=outage, Event::DaemonStarts(node));
    }

    /// Its daemon begins afresh, with a new one.
    pub fn crash_keeper(&mut self, node: usize) {
        self.machines[node].keeper = None;
        if self.machines[node].daemon.is_some() {
            self.stop_daemon(node);
            self.fate.within(..50, Event::DaemonStarts(node));
        }
    }

    pub fn dial(&mut self, node: usize, life: u64) {
        if self.machines[node].daemon.as_ref().is_some_and(|daemon| daemon.life == life) {
            match self.connect(node) {
                None => self.fate.within(500..3000, Event::Dial { node, life }),
                connection => self.machines[node].daemon.as_mut().unwrap().connection = connection,
            }
        }
    }

    pub fn lose_controller(&mut self, node: usize, connection: usize) {
        if let Some(daemon) =
            self.machines[node].daemon.as_mut().filter(|it| it.connection == Some(connection))
        {
            (daemon.connection, daemon.is_registered) = (None, false);
            self.fate.within(..500, Event::Dial { node, life: daemon.life });
        }
    }

    pub fn hear_controller(&mut self, node: usize, connection: usize, message: ToNode) {
        let (now, machine) = (self.clock(self.machines[node].skew), &mut self.machines[node]);
        let Some(daemon) = machine.daemon.as_mut().filter(|it| it.connection == Some(connection)) else {
            return;
        };
        match message {
            ToNode::Setup(setup) => {
                daemon.runs.on_setup(&setup);
                daemon.is_registered = true;
                let registration = Registration {
                    hardware: self.kit.hardware[node].clone(),
                    system: System::default(),
                    keeper: machine.keeper.as_ref().unwrap().id,
                    runs: daemon.runs.on_register(),
                    steps: daemon.runs.steps(),
                };
                self.send(connection, Message::Up(FromNode::Register(registration.into())));
            }
            ToNode::Launch { spec, script, environment, runs } => {
                runs.iter().for_each(|launch| self.audit.note_launch(launch, &spec));
                let hooks = Vec::from_iter(self.fate.one_in(2).then(|| Hooks {
                    setup: Arc::new(self.kit.plugin("defaults").1),
                    wanted: vec![Hook::Prolog, Hook::SetUp, Hook::Epilog],
                    running: None,
                }));
                let provide = |_: &NodeShare| Ok(Provision { hooks: hooks.clone(), ..Provision::default() });
                daemon.runs.on_launch(&spec, script, environment, runs, provide);
            }
            ToNode::Orders(orders) => {
                orders.into_iter().for_each(|(run, order)| daemon.runs.on_order(run, order, now))
            }
            ToNode::Step(launch) => daemon.runs.on_step(launch, |_, _, _, _, _| Ok(Outfit::default())),
            ToNode::StepOrders(orders) => {
                orders.into_iter().for_each(|(step, order)| daemon.runs.on_step_order(step, order))
            }
            other => panic!("no simulated controller says {other:?}"),
        }
        self.flush(node);
    }

    pub fn daemon_reads(&mut self, node: usize) {
        let Machine { daemon: Some(daemon), keeper: Some(keeper), .. } = &mut self.machines[node] else {
            return;
        };
        for message in keeper.said.drain(..) {
            match message {
                FromKeeper::Ended { key, end } => daemon.runs.on_ended(key, end),
                FromKeeper::Appended(run) => daemon.runs.on_appended(run),
                other => panic!("no simulated keeper says {other:?}"),
            }
        }
        self.flush(node);
    }

    pub fn hook_returns(&mut self, node: usize, life: u64) {
        let Some(daemon) = self.machines[node].daemon.as_mut().filter(|daemon| daemon.life == life) else {
            return;
        };
        let call = daemon.calls.swap_remove(self.fate.random.usize(..daemon.calls.len()));
        let (run, cause) =
            (call.job.job.run(), self.fate.befalls(Fault::HookFails, 12).then(|| "it failed".to_owned()));
        daemon.runs.on_hooks(match (call.hook, call.launch.and_then(|launch| launch.step)) {
            (Hook::SetUp, Some(number)) => {
                Outcome::SetUp(StepId { run, number }, cause.map_or(Ok(TaskSetup::default()), Err))
            }
            (Hook::Epilog, _) => {
                let fault = cause.map(|reason| runs::Fault { by: "site".into(), reason });
                Outcome::Epilog(run, fault, self.fate.pick(&["", "printed"]).into())
            }
            _ => {
                let blame = self.fate.pick(&[RunEnd::JobFault, RunEnd::NodeFault, RunEnd::PluginFault]);
                Outcome::Prolog(run, cause.map(blame).map_or(Ok(Prepared::default()), Err))
            }
        });
        self.flush(node);
    }

    /// As in the real daemon, the keeper is written to before the controller is.
    fn flush(&mut self, node: usize) {
        let Machine { daemon: Some(daemon), keeper: Some(keeper), .. } = &mut self.machines[node] else {
            return;
        };
        let mut outbox = daemon.runs.take_outbox();
        let is_busy = !outbox.keeper.is_empty();
        let crashes = is_busy && self.fate.befalls(Fault::DaemonCrashes, 50);
        if crashes {
            outbox.keeper.truncate(self.fate.random.usize(..=outbox.keeper.len()));
        }
        if is_busy {
            keeper.unread.append(&mut outbox.keeper);
            self.fate.within(..3, Event::KeeperReads(node));
        }
        if crashes {
            return self.crash_daemon(node);
        }
        for call in outbox.hooks {
            daemon.calls.push(call);
            let longest = self.fate.pick(&[10, 3000]);
            self.fate.within(..longest, Event::HookReturns { node, life: daemon.life });
        }
        if let Some(connection) = daemon.connection.filter(|_| daemon.is_registered) {
            outbox.controller.into_iter().for_each(|message| self.send(connection, Message::Up(message)));
        }
        if is_busy && self.fate.befalls(Fault::KeeperCrashes, 100) {
            self.crash_keeper(node);
        }
    }
}
