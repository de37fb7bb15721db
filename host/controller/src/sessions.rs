//! The connected hosts, and what is waiting to be sent to them.

use crate::plugins::NodePlugins;
use muster_core::Core;
use muster_model::{JobSpec, Launch, Origin, RunId, RunOrder, StepId, StepLaunch, StepOrder, Usage};
use muster_store::{Store, StoreError};
use muster_wire::{NodeSetup, Pace, ToNode};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};

/// A message holds no more launches than this, so that it stays under the size limit.
const MAX_LAUNCHES: usize = 256;
/// A node is told what it may forget this often along with other news, and failing that, this often alone.
const FORGET_WITH_NEWS: Duration = Duration::from_millis(200);
const FORGET_ALONE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionId(u64);

struct Session {
    name: String,
    /// None for a host that runs no jobs.
    node: Option<u32>,
    /// It holds no more than the node has room to run.
    sender: mpsc::UnboundedSender<Vec<ToNode>>,
    unsent: Vec<ToNode>,
    /// What the node may forget. Nothing waits for that, so it is said in batches.
    done_runs: Vec<(RunId, RunOrder)>,
    done_steps: Vec<(StepId, StepOrder)>,
    last_forgetting: Instant,
    samples: FxHashMap<u64, oneshot::Sender<Option<Usage>>>,
}

impl Session {
    fn tell_to_forget(&mut self) {
        self.last_forgetting = Instant::now();
        self.unsent.push(ToNode::StepOrders(std::mem::take(&mut self.done_steps)));
        self.unsent.push(ToNode::Orders(std::mem::take(&mut self.done_runs)));
    }
}

#[derive(Default)]
pub struct Sessions {
    last_id: u64,
    open: FxHashMap<SessionId, Session>,
    by_name: FxHashMap<String, SessionId>,
    /// Those that have registered, and so may be given orders.
    by_node: FxHashMap<u32, SessionId>,
    with_unsent: Vec<SessionId>,
    with_done: FxHashSet<SessionId>,
    last_forgetting: Option<Instant>,
    plugins: NodePlugins,
}

impl Sessions {
    /// It takes the place of any earlier session of the same host.
    pub fn open(
        &mut self,
        core: &mut Core,
        name: String,
        sender: mpsc::UnboundedSender<Vec<ToNode>>,
    ) -> SessionId {
        self.close_named(core, &name);
        self.last_id += 1;
        let id = SessionId(self.last_id);
        self.by_name.insert(name.clone(), id);
        self.open.insert(
            id,
            Session {
                node: core.node_index(&name),
                name,
                sender,
                unsent: Vec::new(),
                done_runs: Vec::new(),
                done_steps: Vec::new(),
                last_forgetting: Instant::now(),
                samples: FxHashMap::default(),
            },
        );
        self.send_setup(core, id);
        id
    }

    pub fn close(&mut self, core: &mut Core, id: SessionId) {
        let Some(session) = self.open.remove(&id) else { return };
        self.by_name.remove(&session.name);
        if let Some(node) = session.node.filter(|node| self.by_node.remove(node).is_some()) {
            core.disconnect(node);
        }
    }

    pub fn close_named(&mut self, core: &mut Core, name: &str) {
        if let Some(&id) = self.by_name.get(name) {
            self.close(core, id);
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The session's node, which from now on may be given orders.
    pub fn register(&mut self, id: SessionId) -> Option<u32> {
        let node = self.open.get(&id)?.node?;
        self.by_node.insert(node, id);
        Some(node)
    }

    /// None if the session is over, or has not registered.
    pub fn node(&self, id: SessionId) -> Option<u32> {
        self.open.get(&id)?.node.filter(|node| self.by_node.contains_key(node))
    }

    pub fn set_plugins(&mut self, core: &mut Core, plugins: NodePlugins) {
        if self.plugins != plugins {
            self.plugins = plugins;
            self.follow(core);
        }
    }

    /// Tells every host its setup again. One that has joined or left the nodes must reconnect.
    pub fn follow(&mut self, core: &mut Core) {
        for (id, moved) in self
            .open
            .iter()
            .map(|(&id, session)| (id, session.node != core.node_index(&session.name)))
            .collect::<Vec<_>>()
        {
            if moved { self.close(core, id) } else { self.send_setup(core, id) }
        }
    }

    pub fn launch(&mut self, node: u32, spec: Arc<JobSpec>, origin: Arc<Origin>, launch: Launch) {
        let Some(unsent) = self.unsent_for(node) else { return };
        match unsent.last_mut() {
            Some(ToNode::Launch { spec: same, runs, .. })
                if same.id == spec.id && runs.len() < MAX_LAUNCHES =>
            {
                runs.push(launch)
            }
            _ => {
                let origin =
                    Origin { script: origin.script, environment: origin.environment, ..Origin::default() };
                let spec = Arc::new(JobSpec { origin: Some(Box::new(origin)), ..JobSpec::clone(&spec) });
                unsent.push(ToNode::Launch {
                    spec,
                    script: Default::default(),
                    environment: Default::default(),
                    runs: vec![launch],
                });
            }
        }
    }

    pub fn order(&mut self, node: u32, run: RunId, order: RunOrder) {
        if order == RunOrder::Forget {
            return self
                .done_with(node)
                .into_iter()
                .for_each(|session| session.done_runs.push((run, RunOrder::Forget)));
        }
        let Some(unsent) = self.unsent_for(node) else { return };
        match unsent.last_mut() {
            Some(ToNode::Orders(orders)) => orders.push((run, order)),
            _ => unsent.push(ToNode::Orders(vec![(run, order)])),
        }
    }

    pub fn launch_step(&mut self, node: u32, launch: Arc<StepLaunch>) {
        if let Some(unsent) = self.unsent_for(node) {
            unsent.push(ToNode::Step(launch));
        }
    }

    pub fn order_step(&mut self, node: u32, step: StepId, order: StepOrder) {
        if order == StepOrder::Forget {
            return self
                .done_with(node)
                .into_iter()
                .for_each(|session| session.done_steps.push((step, StepOrder::Forget)));
        }
        let Some(unsent) = self.unsent_for(node) else { return };
        match unsent.last_mut() {
            Some(ToNode::StepOrders(orders)) => orders.push((step, order)),
            _ => unsent.push(ToNode::StepOrders(vec![(step, order)])),
        }
    }

    /// The receiver fails if the node is away, or goes.
    pub fn sample(&mut self, node: u32, run: RunId, step: Option<u32>) -> oneshot::Receiver<Option<Usage>> {
        let (reply, answer) = oneshot::channel();
        self.last_id += 1;
        let token = self.last_id;
        if let Some(session) = self.by_node.get(&node).and_then(|id| self.open.get_mut(id)) {
            session.samples.insert(token, reply);
        }
        self.unsent_for(node).into_iter().for_each(|unsent| unsent.push(ToNode::Sample { token, run, step }));
        answer
    }

    pub fn sampled(&mut self, id: SessionId, token: u64, usage: Option<Usage>) {
        if let Some(reply) = self.open.get_mut(&id).and_then(|session| session.samples.remove(&token)) {
            let _ = reply.send(usage);
        }
    }

    /// Sends what is waiting. The scripts are read only now, since they may have just been written.
    pub fn flush(&mut self, store: &Store) -> Result<(), StoreError> {
        if self.last_forgetting.is_none_or(|last| last.elapsed() >= FORGET_ALONE) {
            self.last_forgetting = Some(Instant::now());
            for id in self.with_done.drain() {
                let Some(session) = self.open.get_mut(&id) else { continue };
                self.with_unsent.extend(session.unsent.is_empty().then_some(id));
                session.tell_to_forget();
            }
        }
        for id in self.with_unsent.drain(..) {
            let Some(session) = self.open.get_mut(&id) else { continue };
            if session.last_forgetting.elapsed() >= FORGET_WITH_NEWS && self.with_done.remove(&id) {
                session.tell_to_forget();
            }
            for message in &mut session.unsent {
                if let ToNode::Launch { spec, script, environment, runs } = message
                    && let Some(origin) = spec.origin.as_ref().filter(|_| runs.iter().any(|run| run.batch))
                {
                    (*script, *environment) = (store.blob(origin.script)?, store.blob(origin.environment)?);
                }
            }
            // If its task has ended, the session is about to be closed.
            let _ = session.sender.send(std::mem::take(&mut session.unsent));
        }
        Ok(())
    }

    fn send_setup(&mut self, core: &Core, id: SessionId) {
        let Some(session) = self.open.get(&id) else { return };
        let plugins = session.node.map(|_| self.plugins.of(&session.name)).unwrap_or_default();
        let setup = NodeSetup {
            cluster: core.config().cluster.clone(),
            era: core.era(),
            declared: core.declared(&session.name).unwrap_or_default(),
            kill_wait_seconds: core.config().settings.kill_wait_seconds,
            options: self.plugins.options(&plugins),
            plugins,
            pace: Pace::for_nodes(core.node_count()),
        };
        let members = &core.config().controller.members;
        let controllers =
            (members.len() > 1).then(|| ToNode::Controllers(members.values().cloned().collect()));
        if let Some(unsent) = self.unsent(id) {
            unsent.extend(controllers.into_iter().chain([ToNode::Setup(Box::new(setup))]));
        }
    }

    fn done_with(&mut self, node: u32) -> Option<&mut Session> {
        let id = *self.by_node.get(&node)?;
        self.with_done.insert(id);
        self.open.get_mut(&id)
    }

    fn unsent_for(&mut self, node: u32) -> Option<&mut Vec<ToNode>> {
        self.unsent(*self.by_node.get(&node)?)
    }

    fn unsent(&mut self, id: SessionId) -> Option<&mut Vec<ToNode>> {
        let unsent = &mut self.open.get_mut(&id)?.unsent;
        if unsent.is_empty() {
            self.with_unsent.push(id);
        }
        Some(unsent)
    }
}
