//! The daemon for as long as one keeper lasts.

use super::equipment::{self, Equipment};
use super::forward::Adoption;
use super::hooks;
use super::keeper_link::KeeperLink;
use super::plugin_host::PluginHost;
use super::plugins::Plugins;
use super::runs::Runs;
use super::session::{Dialer, Event};
use crate::keeper::protocol::{FromKeeper, Key};
use crate::until_flushed;
use muster_hardware::{Root, Survey};
use muster_model::{Confinement, Hardware, RefusalCode, Registration, System, Timestamp};
use muster_runtime::Hook;
use muster_wire::{FrameWriter, FromNode, NodeSetup, Reply, ToNode, WireError};
use quinn::SendStream;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

const STATUS_EVERY: Duration = Duration::from_secs(30);

/// The fields of [`Event::Prepared`].
type Prepared = (Box<NodeSetup>, Arc<Plugins>, Option<FrameWriter<SendStream>>);

pub struct Node {
    keeper: KeeperLink,
    runs: Runs,
    host: PluginHost,
    checks: JoinSet<Option<()>>,
    events: mpsc::Sender<Event>,
    started: Timestamp,
    surveys: watch::Receiver<Option<Arc<Survey>>>,
    equipment: Equipment,
    confinement: Confinement,
    /// A setup that waits, and all that the controller says after it, until the keeper says whether it can confine.
    waiting: Option<Prepared>,
    /// Those that the keeper is yet to answer.
    adoptions: VecDeque<oneshot::Sender<Reply>>,
    /// Set once the node has registered. What is not sent is in the next registration.
    controller: Option<FrameWriter<SendStream>>,
}

impl Node {
    pub fn new(
        keeper: KeeperLink,
        runs: Runs,
        dialer: &Dialer,
        events: mpsc::Sender<Event>,
        started: Timestamp,
    ) -> Self {
        Self {
            keeper,
            runs,
            host: dialer.plugins.clone(),
            checks: JoinSet::new(),
            events,
            started,
            surveys: dialer.surveys.latest.clone(),
            equipment: Equipment::default(),
            confinement: Confinement::Off,
            waiting: None,
            adoptions: VecDeque::new(),
            controller: None,
        }
    }

    /// Ends when the keeper does.
    pub async fn serve(
        mut self,
        mut events: mpsc::Receiver<Event>,
        adoptions: &mut mpsc::Receiver<Adoption>,
    ) -> WireError {
        let mut hooks = JoinSet::new();
        let mut status = tokio::time::interval(STATUS_EVERY);
        status.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let outbox = self.runs.take_outbox();
            for message in &outbox.keeper {
                if let Err(error) = self.keeper.writer.push(message) {
                    return error;
                }
            }
            outbox.controller.iter().for_each(|message| self.tell(message));
            for call in outbox.hooks {
                let host = self.host.clone();
                hooks.spawn_blocking(move || call.make(&host));
            }

            // Writes come first, so the keeper has a note before the controller hears what it says.
            let step = tokio::select! {
                biased;
                flushed = until_flushed(Some(&mut self.keeper.writer)) => flushed,
                flushed = until_flushed(self.controller.as_mut()) => {
                    self.controller.take_if(|_| flushed.is_err());
                    Ok(())
                }
                first = self.keeper.reader.read() => first.and_then(|first| self.on_keeper(first)),
                Some(outcome) = hooks.join_next() => {
                    self.runs.on_hooks(outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
                    Ok(())
                }
                Ok(()) = self.surveys.changed() => {
                    self.on_survey();
                    Ok(())
                }
                Some(adoption) = adoptions.recv() => {
                    self.adopt(adoption);
                    Ok(())
                }
                Some(event) = events.recv(), if self.waiting.is_none() => {
                    self.on_session(event);
                    while self.waiting.is_none() && let Ok(event) = events.try_recv() {
                        self.on_session(event);
                    }
                    Ok(())
                }
                _ = status.tick() => {
                    self.tell_status();
                    Ok(())
                }
            };
            if let Err(error) = step {
                return error;
            }
        }
    }

    fn on_keeper(&mut self, first: Option<FromKeeper>) -> Result<(), WireError> {
        let mut next = Some(first.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        while let Some(message) = next {
            match message {
                FromKeeper::Ended { key, end } => self.runs.on_ended(key, end),
                FromKeeper::Sampled { token, usage } => self.tell(&FromNode::Sampled { token, usage }),
                FromKeeper::Appended(run) => self.runs.on_appended(run),
                FromKeeper::Confinement(confinement) => {
                    self.waiting
                        .take()
                        .into_iter()
                        .for_each(|prepared| self.set_up(prepared, confinement.clone()));
                }
                FromKeeper::Adopted(outcome) => {
                    let refused = |cause| {
                        Reply::Refused(
                            RefusalCode::Invalid
                                .because(format!("cannot move the login into their job: {cause}")),
                        )
                    };
                    let reply = outcome.map_or_else(refused, |()| Reply::Adopted { is_confined: true });
                    if let Some(asker) = self.adoptions.pop_front() {
                        let _ = asker.send(reply);
                    }
                }
                FromKeeper::Kept(_) | FromKeeper::Ready { .. } => {}
            }
            next = self.keeper.reader.buffered()?;
        }
        Ok(())
    }

    fn on_session(&mut self, event: Event) {
        match event {
            Event::Prepared { setup, plugins, opened } if setup.declared.is_confined() => {
                self.waiting = Some((setup, plugins, opened));
                self.runs.ask_to_confine();
            }
            Event::Prepared { setup, plugins, opened } => {
                self.set_up((setup, plugins, opened), Confinement::Off)
            }
            Event::Message(ToNode::Launch { spec, script, environment, runs }) => {
                self.runs.on_launch(&spec, script, environment, runs, |share| self.equipment.provide(share));
            }
            Event::Message(ToNode::Orders(orders)) => {
                let now = SystemTime::now().into();
                orders.into_iter().for_each(|(run, order)| self.runs.on_order(run, order, now));
            }
            Event::Message(ToNode::Step(launch)) => {
                self.runs.on_step(launch, |node, spec, is_confined, launch, wishes| {
                    self.equipment.outfit(node, spec, is_confined, launch, wishes)
                });
            }
            Event::Message(ToNode::StepOrders(orders)) => {
                orders.into_iter().for_each(|(step, order)| self.runs.on_step_order(step, order));
            }
            Event::Message(ToNode::Sample { token, run, step }) => {
                self.runs.on_sample(token, Key { run, step })
            }
            // The session sees to these.
            Event::Message(ToNode::Setup(_) | ToNode::Controllers(_)) => {}
            Event::Tell(message) => self.tell(&message),
            Event::Closed => self.controller = None,
        }
    }

    fn set_up(&mut self, (setup, plugins, opened): Prepared, confinement: Confinement) {
        self.runs.on_setup(&setup);
        let wanted = setup.plugins.iter().map(|setup| setup.plugin.digest);
        self.host.keep_only(&wanted.chain(self.runs.plugins_in_use()).collect::<Vec<_>>());
        let check = |hooks: hooks::Hooks| hooks.keep_checking(self.runs.node().into(), self.events.clone());
        self.checks = plugins.wanting(&[Hook::Health]).into_iter().map(check).collect();
        if let Confinement::Impossible(why) = &confinement {
            tracing::warn!("jobs run unconfined, since {why}");
        }
        let facts = equipment::facts(&setup.declared, self.surveys.borrow().as_deref());
        self.equipment = Equipment::new(plugins, facts, matches!(confinement, Confinement::On(_)));
        self.confinement = confinement;
        self.announce(opened);
    }

    fn on_survey(&mut self) {
        let Some(survey) = self.surveys.borrow().clone() else { return };
        self.runs.on_gpu_samples(&survey.samples);
        let Equipment { plugins, facts: old, confines, description, .. } = &self.equipment;
        let facts = equipment::facts(&old.declared, Some(&survey));
        if facts != *old {
            self.equipment = Equipment::new(plugins.clone(), facts, *confines);
            self.announce(None);
        } else if description.hardware.health.unfit.is_some() {
            // Somebody may have resumed the node.
            self.tell_status();
        }
    }

    /// The equipment is new.
    fn announce(&mut self, opened: Option<FrameWriter<SendStream>>) {
        self.runs.set_cpus(self.equipment.description.hardware.cpus);
        match opened {
            Some(controller) => self.register(controller),
            None => self.tell_status(),
        }
        if let Some(fault) = self.equipment.fault.clone() {
            self.tell(&fault.drain(None));
        }
    }

    fn adopt(&mut self, Adoption { uid, pid, reply }: Adoption) {
        let refusal = || RefusalCode::AccessDenied.because("they have no running job on this node");
        match self.runs.adopt(uid, pid) {
            Some(true) => self.adoptions.push_back(reply),
            Some(false) => drop(reply.send(Reply::Adopted { is_confined: false })),
            None => drop(reply.send(Reply::Refused(refusal()))),
        }
    }

    fn status(&self) -> (Hardware, System) {
        let (mut hardware, unfenced) =
            (self.equipment.description.hardware.clone(), self.equipment.unfenced_files());
        if !unfenced.is_empty() {
            hardware
                .health
                .warnings
                .push(format!("cannot fence {}: there is no such device", unfenced.join(", ")));
        }
        let is_real = self.equipment.facts.declared.emulate.is_none();
        let system = System {
            version: env!("CARGO_PKG_VERSION").into(),
            daemon_start: self.started,
            cpu_model: self.equipment.facts.machine.cpu_model.clone(),
            watts: self.surveys.borrow().as_ref().filter(|_| is_real).and_then(|survey| survey.watts),
            confinement: self.confinement.clone(),
            ..muster_hardware::system(&Root::from_env())
        };
        (hardware, system)
    }

    fn register(&mut self, controller: FrameWriter<SendStream>) {
        self.controller = Some(controller);
        let (hardware, system) = self.status();
        let registration = Registration {
            hardware,
            system,
            keeper: self.keeper.id,
            runs: self.runs.on_register(),
            steps: self.runs.steps(),
        };
        self.tell(&FromNode::Register(Box::new(registration)));
    }

    fn tell_status(&mut self) {
        let (hardware, system) = self.status();
        self.tell(&FromNode::Status { hardware: hardware.into(), system: system.into() });
    }

    fn tell(&mut self, message: &FromNode) {
        if let Some(Err(error)) = self.controller.as_mut().map(|controller| controller.push(message)) {
            tracing::error!("cannot write to the controller: {error}");
            self.controller = None;
        }
    }
}
