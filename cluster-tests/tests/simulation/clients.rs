//! Users, their scripts and an administrator. A client asks again until it is answered, or gives up.

use crate::fate::{CALM, Fault};
use crate::kit::{MARK, NODES};
use crate::node::Machine;
use crate::world::{Event, World};
use bytes::Bytes;
use muster_core::{Admitted, Answer, StepAnswer};
use muster_model::*;
use muster_node::keeper::protocol::Key;
use muster_runtime::Review;

const MAX_TRIES: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub enum Wish {
    Submit,
    Act(JobId),
    /// A job is requeued just as its last node loses the controller.
    Strand(RunId),
    /// The administrator sets a node down, drains it or resumes it.
    Tend,
}

pub struct Script {
    pub milliseconds: u64,
    pub code: u8,
    /// It runs a step on all of its nodes.
    has_step: bool,
}

impl Script {
    pub fn read(text: &[u8]) -> Self {
        let (milliseconds, code, has_step) =
            serde_json::from_slice(text).expect("a script that was submitted");
        Self { milliseconds, code, has_step }
    }
}

#[derive(Clone, Debug)]
enum Request {
    Submit(Vec<JobRequest>, Bytes),
    Act(JobId, JobAction),
    /// From this script on this node.
    Step(usize, Key),
}

#[derive(Debug)]
pub enum Reply {
    Queued(JobId),
    Done,
}

pub struct Client {
    user: User,
    request: Request,
    tries_left: u32,
}

impl World {
    pub fn plan_work(&mut self) {
        for (wish, count) in [(Wish::Submit, 8..14), (Wish::Tend, 0..4)] {
            // Close enough together that jobs have to queue.
            (0..self.fate.random.u8(count)).for_each(|_| self.fate.within(..CALM / 2, Event::Wishes(wish)));
        }
    }

    pub fn wish(&mut self, wish: Wish) {
        match wish {
            Wish::Submit => {
                let uid = self.fate.pick(&[1000, 1001]);
                let request = self.some_job();
                self.ask(User { uid, gid: uid, name: format!("u{uid}") }, request, MAX_TRIES);
            }
            Wish::Act(job) => {
                use JobAction::*;
                let actions = [
                    Cancel,
                    Requeue { hold: false },
                    Requeue { hold: false },
                    Hold { as_user: true },
                    Suspend,
                    Suspend,
                    Resume,
                ];
                let action = self.fate.random.choice(actions).unwrap();
                let tries = if matches!(action, Requeue { .. }) { 1 } else { MAX_TRIES };

                self.ask(User::default(), Request::Act(job, action), tries);
            }
            Wish::Strand(run) => {
                let has_it = |machine: &Machine| machine.processes.keys().any(|key| key.run == run);
                let last = self.machines.iter().rposition(has_it);
                if let Some(node) = last.filter(|_| self.fate.befalls(Fault::Partition, 1)) {
                    self.partition(node);
                    self.ask(User::default(), Request::Act(run.job, JobAction::Requeue { hold: false }), 1);
                }
            }
            Wish::Tend => {
                let node = self.fate.random.usize(..NODES.len());
                let command = self.fate.pick(&[NodeCommand::Down, NodeCommand::Drain, NodeCommand::Resume]);
                let is_connected = self.input(|core, _| core.cluster_view(true).nodes[node].connected);
                // Of a silent node, the administrator's word is taken that nothing runs there.
                if command == NodeCommand::Down && is_connected == Some(false) {
                    self.cut_power(node);
                }
                self.command_node(NODES[node], command);
            }
        }
    }

    fn some_job(&mut self) -> Request {
        let parent = self.fate.random.choice(self.audit.acknowledged.keys().copied());
        let fate = &mut self.fate;
        let is_marked =
            (fate.allows(Fault::AdmissionTraps) || fate.allows(Fault::PlannerTraps)) && fate.one_in(6);
        let mut job = JobRequest {
            partitions: fate.one_in(4).then(|| vec!["high".into()]),
            time_limit: Some(TimeLimit(if is_marked { MARK } else { fate.pick(&[15, 60, u32::MAX]) })),
            tasks: Some(fate.pick(&[1, 2, 3, 4, 6, 7, 12])),
            memory: Some(Memory::PerNode(fate.pick(&[500, 500, 2500]))),
            requeue: fate.one_in(6).then_some(false),
            ..JobRequest::default()
        };
        let after = |kind, job| Dependencies {
            any: false,
            terms: vec![Dependency { kind, job, task: None, failed: false }],
        };
        let mut others = Vec::new();
        match fate.random.u8(..10) {
            0 => {
                let tasks =
                    vec![TaskRange { first: 0, last: fate.random.u32(..4), step: 1 }].try_into().unwrap();
                job.array = Some(ArrayRequest { tasks, throttle: fate.pick(&[None, Some(1), Some(2)]) });
            }
            1 => {
                let kind = fate.pick(&[
                    DependencyKind::AfterAny,
                    DependencyKind::AfterOk,
                    DependencyKind::After { delay_seconds: 2 },
                ]);
                (job.dependencies, job.kill_on_invalid_dependency) =
                    (parent.map(|parent| after(kind, parent)), Some(true));
            }
            2 => {
                (job.name, job.dependencies) =
                    (Some("one".into()), Some(after(DependencyKind::Singleton, JobId(0))))
            }
            3 => {
                job.tasks = Some(2);
                others.push(JobRequest { tasks: Some(5), ..job.clone() });
            }
            4 | 5 => {
                let gpus = GresRequest {
                    name: "gpu".into(),
                    model: None,
                    count: fate.pick(&[1, 2]),
                    per: Per::Node,
                };
                (job.tasks, job.gres) = (Some(1), Some(vec![gpus]));
            }
            6 => job.licenses = Some(vec![LicenseRequest { name: "solver".into(), count: 1 }]),
            _ => {}
        }
        let has_step = job.tasks > Some(4) || fate.one_in(4);
        let script =
            serde_json::to_vec(&(fate.pick(&[5, 2000, 8000, 25_000]), fate.pick(&[0, 0, 3]), has_step));
        Request::Submit([job].into_iter().chain(others).collect(), script.unwrap().into())
    }

    pub fn begin_script(&mut self, node: usize, key: Key, owner: &User, script: &Script) {
        if script.has_step {
            self.ask(owner.clone(), Request::Step(node, key), MAX_TRIES);
            if self.fate.one_in(6) {
                self.fate.within(..1500, Event::Wishes(Wish::Strand(key.run)));
            }
        }
    }

    fn ask(&mut self, user: User, request: Request, tries_left: u32) {
        self.fate.log(format_args!("  client {} wants {request:?}", self.clients.len()));
        self.fate.within(..5, Event::Sends(self.clients.len()));
        self.clients.push(Client { user, request, tries_left });
    }

    pub fn send_request(&mut self, client: usize) {
        let Some(left) = self.clients[client].tries_left.checked_sub(1) else { return };
        self.clients[client].tries_left = left;
        self.fate.within(300..2500, Event::Sends(client));
        if !self.fate.befalls(Fault::RequestLost, 8) {
            self.fate.within(..3, Event::Asks(client));
        }
        if left > 0 && self.fate.befalls(Fault::RequestRepeated, 6) {
            self.fate.within(..10_000, Event::Asks(client));
        }
    }

    pub fn serve(&mut self, client: usize) {
        let (user, key) = (self.clients[client].user.clone(), client as u128 + 1);
        let reply = match self.clients[client].request.clone() {
            _ if self.controller.is_none() => None,
            Request::Submit(parts, script) => {
                let admitted = self.admit(&user, key, parts, script);
                self.input(|core, past| match admitted.map(|job| core.submit(job, past)) {
                    Some(Ok(Answer::Queued(id))) => Reply::Queued(id),
                    _ => Reply::Done,
                })
            }
            Request::Act(job, action) => {
                let filter = JobFilter { jobs: vec![job.into()], ..JobFilter::default() };
                self.input(|core, _| core.act(&user, &filter, &action)).map(|_| Reply::Done)
            }
            Request::Step(node, script) if self.machines[node].processes.contains_key(&script) => {
                let (job, step) = (script.run.job.into(), [StepRequest::default()]);
                let answer = self.input(|core, _| core.start_step(&user, &job, key, &step, &Bytes::new()));
                answer.filter(|answer| !matches!(answer, Ok(StepAnswer::Busy(_)))).map(|_| Reply::Done)
            }
            Request::Step(..) => Some(Reply::Done),
        };
        self.controller
            .iter_mut()
            .zip(reply)
            .for_each(|(controller, reply)| controller.replies.push((client, reply)));
    }

    /// None if it is refused.
    fn admit(&mut self, owner: &User, key: u128, parts: Vec<JobRequest>, script: Bytes) -> Option<Admitted> {
        let controller = self.controller.as_mut()?;
        let (site, environment) = (controller.core.site(), Bytes::new());
        let origin = Origin {
            script: Digest::of(&script),
            environment: Digest::of(&environment),
            key,
            ..Origin::default()
        };
        // Otherwise a marked job goes on to the planner.
        let chain = &controller.admission[..if self.fate.allows(Fault::AdmissionTraps) { 2 } else { 1 }];
        let mut admitted = Vec::new();
        for request in parts {
            let mut review = Review {
                owner: owner.clone(),
                request,
                script: script.clone(),
                stored: None,
                warnings: Vec::new(),
            };
            for plugin in chain {
                review = plugin
                    .review(review, &site)
                    .inspect_err(|_| self.fate.record(Fault::AdmissionTraps))
                    .ok()?
                    .ok()?;
            }
            admitted.push((review.request, origin.clone()));
        }
        Some(Admitted { owner: owner.clone(), parts: admitted, script, environment, test_only: false })
    }

    pub fn reply(&mut self, client: usize, reply: Reply) {
        if self.fate.befalls(Fault::ReplyLost, 6) {
            return;
        }
        self.fate.log(format_args!("  client {client} hears {reply:?}"));
        self.clients[client].tries_left = 0;
        if let (Reply::Queued(id), Request::Submit(parts, _)) = (reply, &self.clients[client].request) {
            let pieces = parts[0].array.as_ref().map_or(parts.len() as u32, |array| array.tasks.len());
            self.check_acknowledgement(client, id, pieces);
        }
    }

    fn command_node(&mut self, name: &str, command: NodeCommand) {
        self.fate.log(format_args!("  {command:?} {name}"));
        let update = NodeUpdate {
            nodes: name.into(),
            state: Some(command),
            reason: Some("told".into()),
            ..NodeUpdate::default()
        };
        self.input(|core, _| core.update_nodes(&User::default(), update).unwrap());
    }

    /// Once all is quiet, the administrator undoes what only they can. False if there is nothing.
    pub fn tidy_up(&mut self) -> bool {
        let core = &mut self.controller.as_mut().unwrap().core;
        let is_out = |node: &NodeView| node.outage.as_ref().is_some_and(|outage| !outage.by_check);
        let nodes: Vec<_> = core.cluster_view(true).nodes.into_iter().filter(is_out).collect();
        let remedy = |job: Job| match job {
            _ if job.state.is_finished() => None,
            Job { hold: Some(_), .. } => Some((job.id, JobAction::Release)),
            Job { suspension: Some(Suspension::UntilResumed), .. } => Some((job.id, JobAction::Resume)),
            _ => None,
        };
        let remedies: Vec<_> =
            core.list(&JobFilter::default()).unwrap().iter().filter_map(|row| remedy(row.to_job())).collect();
        nodes.iter().for_each(|node| self.command_node(&node.name, NodeCommand::Resume));
        remedies
            .iter()
            .cloned()
            .for_each(|(job, action)| self.ask(User::default(), Request::Act(job, action), 1));
        nodes.len() + remedies.len() > 0
    }
}
