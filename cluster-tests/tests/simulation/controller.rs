//! The real core, plugins and store, joined as the controller's threads join them.

use crate::clients::{Reply, Wish};
use crate::fate::{CALM, Fault};
use crate::kit::NODES;
use crate::network::{Message, Side};
use crate::world::{Event, World};
use muster_core::{Core, Effect, PassRequest, Past};
use muster_model::record::Write;
use muster_model::*;
use muster_runtime::{AdmissionPlugin, Pass, Planner};
use muster_store::Store;
use muster_wire::{FromNode, NodeSetup, ToNode};
use std::sync::Arc;

pub struct Controller {
    pub life: u64,
    pub core: Core,
    pub admission: [AdmissionPlugin; 2],
    planner: Planner,
    has_faulty_policy: bool,
    pass: Option<PassRequest>,
    sessions: [Option<Session>; NODES.len()],
    /// They leave after the next commit.
    pub replies: Vec<(usize, Reply)>,
    is_committing: bool,
    fencing: Vec<(String, Timestamp)>,
}

#[derive(Default)]
struct Session {
    connection: usize,
    is_registered: bool,
    unsent: Vec<ToNode>,
    /// Said in batches, and so later than other orders.
    forgets: Vec<ToNode>,
}

/// The last attempt of each finished job that an id means.
pub fn past(store: &Store, id: JobId) -> Vec<Job> {
    let mut jobs = Vec::new();
    let keep = |job: Job| {
        jobs.extend((job.state != JobState::Requeued).then_some(job));
        Ok(true)
    };
    store.scan_history_of(&id.into(), |_| true, keep).unwrap();
    jobs
}

impl World {
    pub fn load_core(&self) -> Core {
        let now = self.clock(self.skew);
        let mut loading = Core::load(self.config.clone(), self.store.load().unwrap(), 0, now);
        let finished_since = now.minus_seconds(self.config.settings.keep_finished_seconds.into());
        self.store.load_jobs(finished_since, |job| loading.add(job)).unwrap();
        let mut core = loading.finish();
        core.resume(&|id| past(&self.store, id));
        core
    }

    pub fn start_controller(&mut self) {
        let admission = ["defaults", "faulty-admission"].map(|name| {
            let (compiled, setup) = self.kit.plugin(name);
            AdmissionPlugin::start(&compiled, &setup).unwrap()
        });
        let mut planner = Planner::default();
        planner.set_gres(vec![Arc::new(self.kit.gpu())]);
        let (sessions, replies, fencing) = Default::default();
        let (life, core) = (self.number(), self.load_core());
        let controller = Controller {
            life,
            core,
            admission,
            planner,
            has_faulty_policy: true,
            pass: None,
            sessions,
            replies,
            is_committing: false,
            fencing,
        };
        self.controller = Some(controller);
        self.check_nothing_is_lost();
        self.restore_policy();
    }

    fn crash_controller(&mut self) {
        self.controller = None;
        self.hang_up_on_all();
        let outage = self.fate.outage() / 4;
        self.fate.within(outage..=outage, Event::ControllerStarts);
    }

    /// Gives the core one input, if there is a controller.
    pub fn input<A>(&mut self, input: impl FnOnce(&mut Core, Past) -> A) -> Option<A> {
        let now = self.clock(self.skew);
        self.controller.as_mut()?.core.advance(now);
        self.audit.latest_clock = self.audit.latest_clock.max(now);
        self.route_effects();
        let controller = self.controller.as_mut()?;
        let answer = input(&mut controller.core, &|id| past(&self.store, id));
        if !std::mem::replace(&mut controller.is_committing, true) {
            let longest = if self.fate.befalls(Fault::SlowCommit, 30) { 2000 } else { 3 };
            self.fate.within(..longest, Event::Commit { life: controller.life });
        }
        self.route_effects();
        Some(answer)
    }

    fn route_effects(&mut self) {
        let Some(controller) = &mut self.controller else { return };
        for effect in controller.core.take_effects() {
            let (node, is_forget, message) = match effect {
                Effect::Launch { node, spec, origin, launch } => {
                    let spec = Arc::new(JobSpec {
                        origin: Some(Box::new(Origin::clone(&origin))),
                        ..JobSpec::clone(&spec)
                    });
                    let (script, environment) = Default::default();
                    (node, false, ToNode::Launch { spec, script, environment, runs: vec![*launch] })
                }
                Effect::Order { node, run, order } => {
                    (node, order == RunOrder::Forget, ToNode::Orders(vec![(run, order)]))
                }
                Effect::StepLaunch { node, launch } => (node, false, ToNode::Step(launch)),
                Effect::StepOrder { node, step, order } => {
                    (node, order == StepOrder::Forget, ToNode::StepOrders(vec![(step, order)]))
                }
                _ => continue,
            };
            let Some(session) = controller.sessions[node as usize].as_mut().filter(|it| it.is_registered)
            else {
                continue;
            };
            if is_forget && session.forgets.is_empty() {
                self.fate.within(..1000, Event::Forget { life: controller.life });
            }
            if is_forget { &mut session.forgets } else { &mut session.unsent }.push(message);
        }
    }

    pub fn send_forgets(&mut self) {
        for session in self.controller.iter_mut().flat_map(|it| &mut it.sessions).flatten() {
            session.unsent.append(&mut session.forgets);
        }
        self.input(|_, _| ());
    }

    pub fn commit(&mut self) {
        let controller = self.controller.as_mut().unwrap();
        controller.is_committing = false;
        if let Some(request) = controller.core.take_pass_request() {
            controller.pass = Some(request);
            let longest = if self.fate.befalls(Fault::SlowPass, 10) { 3000 } else { 3 };
            self.fate.within(..longest, Event::Pass { life: controller.life });
        }
        let writes = controller.core.take_writes();
        if !writes.is_empty() {
            if self.fate.befalls(Fault::ControllerCrashesBeforeCommit, 50) {
                return self.crash_controller();
            }
            for write in &writes {
                if let Write::Job(_, Some(job)) | Write::History { job, .. } = write {
                    let Job { id, attempt, state, ending, reason, .. } = &**job;
                    self.fate.log(format_args!("  job {id}/{attempt} is {state:?}, {ending:?}, {reason:?}"));
                    self.audit.note_record(job);
                    // A job is most tender just after a change.
                    if self.fate.now < CALM && self.fate.one_in(8) {
                        let longest = self.fate.pick(&[5, 3000]);
                        self.fate.within(..longest, Event::Wishes(Wish::Act(*id)));
                    }
                }
            }
            self.store.commit(writes).unwrap();
            if self.fate.befalls(Fault::ControllerCrashesAfterCommit, 50) {
                return self.crash_controller();
            }
        }
        let sessions = controller.sessions.iter_mut().flatten();
        let unsent: Vec<_> =
            sessions.flat_map(|it| it.unsent.drain(..).map(|message| (it.connection, message))).collect();
        for (client, reply) in std::mem::take(&mut controller.replies) {
            self.reply(client, reply);
        }
        for (connection, mut message) in unsent {
            if let ToNode::Launch { spec, script, runs, .. } = &mut message
                && runs[0].batch
            {
                *script = self.store.blob(spec.origin.as_ref().unwrap().script).unwrap();
            }
            self.send(connection, Message::Down(message));
        }
    }

    pub fn pass(&mut self) {
        let controller = self.controller.as_mut().unwrap();
        let PassRequest { changes, now } = controller.pass.take().unwrap();
        let Pass { plan, faults, gave_way } = controller.planner.pass(changes, now);
        assert!(faults.is_empty() || controller.has_faulty_policy, "a built-in plugin failed: {faults:?}");
        faults.iter().for_each(|_| self.fate.record(Fault::PlannerTraps));
        self.input(|core, _| core.apply_plan(plan, Default::default()));
        if gave_way.is_some() {
            self.fate.record(Fault::PlannerGivesWay);
            self.restore_policy();
        }
    }

    pub fn swap_in_faulty_policy(&mut self) {
        let (lineup, now) = (self.kit.faulty_lineup(&mut self.fate), self.clock(self.skew));
        let Some(Controller { planner, has_faulty_policy, .. }) = &mut self.controller else { return };
        let installed = planner.audition().run(lineup, now).and_then(|team| planner.install(team, now));
        planner.end_audition();
        *has_faulty_policy |= installed.is_ok();
        self.input(|core, _| core.replan());
    }

    pub fn restore_policy(&mut self) {
        let now = self.clock(self.skew);
        let Some(controller) = self.controller.as_mut().filter(|it| it.has_faulty_policy) else { return };
        let Pass { faults, .. } = controller.planner.start(self.kit.sound_lineup(&mut self.fate), now);
        assert!(faults.is_empty(), "a built-in plugin failed: {faults:?}");
        controller.has_faulty_policy = false;
        self.input(|core, _| core.replan());
    }

    /// Runs the site's fence command for each node that is due, if this site has one.
    pub fn look_for_silence(&mut self) {
        let overdue = self.input(|core, _| core.nodes_to_fence()).unwrap_or_default();
        let Some(controller) = self.controller.as_mut().filter(|_| self.fate.allows(Fault::Fenced)) else {
            return;
        };
        for (name, since) in overdue.iter().filter(|&silence| !controller.fencing.contains(silence)) {
            let node = NODES.iter().position(|known| known == name).unwrap();
            self.fate.within(..3000, Event::Fence { life: controller.life, node, since: *since });
        }
        controller.fencing = overdue;
    }

    pub fn open_session(&mut self, node: usize, connection: usize) {
        let Some(controller) = &self.controller else { return };
        if let Some(old) = controller.sessions[node].as_ref().map(|old| old.connection) {
            self.notice_break(old, Side::Controller);
        }
        let setup = self.input(|core, _| NodeSetup {
            pace: Default::default(),
            cluster: core.config().cluster.clone(),
            declared: core.declared(NODES[node]).unwrap(),
            kill_wait_seconds: core.config().settings.kill_wait_seconds,
            plugins: Vec::new(),
            options: Vec::new(),
            era: 0,
        });
        let unsent = vec![ToNode::Setup(setup.unwrap().into())];
        self.controller.as_mut().unwrap().sessions[node] =
            Some(Session { connection, unsent, ..Session::default() });
    }

    pub fn close_session(&mut self, node: usize, connection: usize) {
        let session = self
            .controller
            .as_mut()
            .and_then(|it| it.sessions[node].take_if(|it| it.connection == connection));
        if session.is_some_and(|session| session.is_registered) {
            self.input(|core, _| core.disconnect(node as u32));
        }
    }

    pub fn hear_node(&mut self, node: usize, connection: usize, message: FromNode) {
        // What the clock brings about comes first, and is not for a node that has yet to register.
        self.input(|_, _| ());
        let session = self.controller.as_mut().and_then(|controller| controller.sessions[node].as_mut());
        let Some(session) = session.filter(|session| session.connection == connection) else { return };
        session.is_registered |= matches!(message, FromNode::Register(_));
        let node = node as u32;
        self.input(|core, _| match message {
            FromNode::Register(registration) => core.register(node, String::new(), *registration),
            FromNode::Reports(reports) => core.report(node, reports),
            FromNode::StepsEnded(ends) => core.steps_ended(node, ends),
            FromNode::Drain { reason, by, run } => core.drain(node, reason, by, run),
            other => panic!("no simulated node says {other:?}"),
        });
    }
}
