//! The cluster, and the loop that takes it from one event to the next.

use crate::audit::Audit;
use crate::clients::{Client, Wish};
use crate::controller::Controller;
use crate::fate::{CALM, Fate, Fault};
use crate::kit::{Kit, NODES};
use crate::network::{Connection, Side};
use crate::node::Machine;
use muster_model::config::Config;
use muster_model::{Exit, Timestamp};
use muster_node::keeper::protocol::Key;
use muster_store::Store;

/// What every clock shows at first.
const EPOCH: u64 = 1_900_000_000_000;
/// Far more than any sound run takes.
const MAX_EVENTS: u32 = 200_000;

/// A `life` tells one run of a process from the next, so that what was due to the dead is dropped.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    Mishap,
    Calm,

    ControllerStarts,
    Timer,
    Commit { life: u64 },
    Pass { life: u64 },
    Forget { life: u64 },
    Fence { life: u64, node: usize, since: Timestamp },
    Fenced { life: u64, node: usize, since: Timestamp },

    Arrives(usize, Side),
    NoticesBreak(usize, Side),
    TimesOut(usize),

    PowerOn(usize),
    DaemonStarts(usize),
    Dial { node: usize, life: u64 },
    KeeperReads(usize),
    DaemonReads(usize),
    HookReturns { node: usize, life: u64 },
    Exits { node: usize, key: Key, pid: u64, exit: Option<Exit> },

    Wishes(Wish),
    Sends(usize),
    Asks(usize),
}

pub struct World {
    pub kit: &'static Kit,
    pub fate: Fate,
    pub config: Config,
    pub store: Store,
    _folder: tempfile::TempDir,
    pub controller: Option<Controller>,
    /// How far the controller's clock is ahead.
    pub skew: i64,
    pub machines: Vec<Machine>,
    pub connections: Vec<Connection>,
    pub clients: Vec<Client>,
    pub audit: Audit,
    last_number: u64,
}

impl World {
    pub fn new(kit: &'static Kit, seed: u64, with_trace: bool) -> Self {
        let mut fate = Fate::new(seed, with_trace);
        // In memory if it can be, since every commit is synced.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self {
            kit,
            config: kit.config(&mut fate),
            fate,
            store: Store::open(&folder.path().join("store")).unwrap(),
            _folder: folder,
            controller: None,
            skew: 0,
            machines: NODES.map(|_| Machine::default()).into(),
            connections: Vec::new(),
            clients: Vec::new(),
            audit: Audit::default(),
            last_number: 0,
        }
    }

    pub fn run(&mut self) {
        self.fate.within(..100, Event::ControllerStarts);
        (0..NODES.len()).for_each(|node| self.fate.within(..100, Event::PowerOn(node)));
        (0..self.fate.random.u8(4..16)).for_each(|_| self.fate.within(..CALM, Event::Mishap));
        self.plan_work();
        self.fate.at(CALM, Event::Calm);
        for _ in 0..MAX_EVENTS {
            match self.fate.next(self.alarm()) {
                Some(event) => self.handle(event),
                None if self.tidy_up() => {}
                None => return self.check_the_end(),
            }
        }
        panic!("stuck: the cluster never comes to rest");
    }

    pub fn clock(&self, skew: i64) -> Timestamp {
        Timestamp((EPOCH + self.fate.now).saturating_add_signed(skew))
    }

    /// One that has not been given before.
    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// When the core's next timer is due, in true time.
    fn alarm(&self) -> Option<u64> {
        let due = self.controller.as_ref()?.core.next_timer()?;
        Some(self.fate.now + due.0.saturating_sub(self.clock(self.skew).0))
    }

    fn handle(&mut self, event: Event) {
        self.fate.log(format_args!("{event:?}"));
        let life = self.controller.as_ref().map(|controller| controller.life);
        match event {
            Event::Commit { life: own }
            | Event::Pass { life: own }
            | Event::Forget { life: own }
            | Event::Fence { life: own, .. }
            | Event::Fenced { life: own, .. }
                if life != Some(own) => {}
            Event::Mishap => self.mishap(),
            Event::Calm => self.restore_policy(),
            Event::ControllerStarts => self.start_controller(),
            Event::Timer => self.look_for_silence(),
            Event::Commit { .. } => self.commit(),
            Event::Pass { .. } => self.pass(),
            Event::Forget { .. } => self.send_forgets(),
            Event::Fence { life, node, since } => {
                self.fate.record(Fault::Fenced);
                self.cut_power(node);
                self.fate.within(..3000, Event::Fenced { life, node, since });
            }
            Event::Fenced { node, since, .. } => drop(self.input(|core, _| core.fenced(NODES[node], since))),
            Event::Arrives(connection, side) => self.arrive(connection, side),
            Event::NoticesBreak(connection, side) => self.notice_break(connection, side),
            Event::TimesOut(connection) => self.sever(connection),
            Event::PowerOn(node) => self.power_on(node),
            Event::DaemonStarts(node) => self.start_daemon(node),
            Event::Dial { node, life } => self.dial(node, life),
            Event::KeeperReads(node) => self.keeper_reads(node),
            Event::DaemonReads(node) => self.daemon_reads(node),
            Event::HookReturns { node, life } => self.hook_returns(node, life),
            Event::Exits { node, key, pid, exit } => self.exit(node, key, pid, exit),
            Event::Wishes(wish) => self.wish(wish),
            Event::Sends(client) => self.send_request(client),
            Event::Asks(client) => self.serve(client),
        }
    }

    /// A fault that comes out of the blue. The others strike where a message or a commit is under way.
    fn mishap(&mut self) {
        use Fault::*;
        let kinds = [
            DaemonCrashes,
            KeeperCrashes,
            PowerCut,
            Partition,
            Partition,
            ClockJumpsForward,
            ClockJumpsBack,
            PlannerTraps,
        ];
        let (fault, node) = (self.fate.pick(&kinds), self.fate.random.usize(..NODES.len()));
        match fault {
            _ if !self.fate.allows(fault) => return,
            // It is counted if it does.
            PlannerTraps => return self.swap_in_faulty_policy(),
            DaemonCrashes if self.machines[node].daemon.is_some() => self.crash_daemon(node),
            KeeperCrashes if self.machines[node].keeper.is_some() => self.crash_keeper(node),
            PowerCut if self.machines[node].is_on => self.cut_power(node),
            Partition => self.partition(node),
            ClockJumpsForward | ClockJumpsBack => {
                let jump =
                    self.fate.pick(&[700, 20_000, 7_200_000]) * if fault == ClockJumpsBack { -1 } else { 1 };
                *if self.fate.one_in(3) { &mut self.machines[node].skew } else { &mut self.skew } += jump;
                self.fate.within(..1000, Event::Timer);
            }
            _ => return,
        }
        self.fate.record(fault);
    }
}
