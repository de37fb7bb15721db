//! The node daemon: it joins the controller, the plugins and the keeper, and holds nothing that must last.

mod batch;
mod forward;
mod hooks;
mod keeper_link;
mod plugin_host;
mod plugins;
mod relay;
mod runs;
mod session;

use crate::error::{Doing, NodeError};
use crate::keeper::protocol::{FromKeeper, Key};
use crate::{facts, until_flushed};
use batch::Site;
use keeper_link::KeeperLink;
use muster_model::config::Config;
use muster_model::{Registration, Timestamp};
use muster_runtime::Hook;
use muster_wire::lock::{self, Lock};
use muster_wire::{Credentials, FrameWriter, FromNode, SOCKET, ToNode, WireError, local};
use plugin_host::PluginHost;
use plugins::Plugins;
use quinn::SendStream;
use runs::Runs;
use session::{Dialer, Event};
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

const STATUS_EVERY: Duration = Duration::from_secs(30);
/// Long enough for the last packet to leave, so that the controller need not wait for a timeout.
const GOODBYE: Duration = Duration::from_millis(10);

/// Runs node `name` until TERM or INT. Its jobs go on without it.
///
/// `advertise` is where other nodes are to reach it, if not at the address that reaches the controller.
pub fn run(config: Config, name: String, advertise: Option<std::net::SocketAddr>) -> Result<(), NodeError> {
    let folder = std::path::absolute(config.node_dir(&name)).doing("find the state folder")?;
    let credentials = Arc::new(Credentials::load(&folder)?);
    if credentials.holder().name != name {
        return Err(NodeError::WrongCertificate { name, certified: credentials.holder().name.clone() });
    }
    let _lock = Lock::take(&folder.join(lock::DAEMON))?;
    let plugins = PluginHost::open(&folder, &config.cache_dir()).doing("start the plugin runtime")?;
    let relay = muster_wire::relay::Relay::new(credentials.clone());
    let (address, port_file) = (config.controller.address, folder.join("relay.port"));
    let listener = relay::Listener {
        relay: relay.clone(),
        credentials: credentials.clone(),
        controller: address.clone(),
        advertise,
        port_file,
    };
    let dialer = Dialer { address, credentials, plugins, online: watch::Sender::new(None) };
    // Asked now, since after an upgrade the kernel would name a file that is gone.
    let program = std::env::current_exe().doing("find this program")?;
    let helper = program.with_file_name("muster");
    helper.metadata().doing(format_args!("find {}, which runs steps", helper.display()))?;
    let site =
        Site { cluster: config.cluster, node: name, socket: folder.join(SOCKET), helper, ..Site::default() };
    let started = Timestamp::from(SystemTime::now());

    let serve = async {
        tokio::spawn(listener.serve());
        let listener = local::bind(&site.socket).doing(format_args!("bind {}", site.socket.display()))?;
        tokio::spawn(forward::serve(listener, dialer.online.subscribe(), relay));
        loop {
            let (keeper, kept) = KeeperLink::attach(&folder, &program).await?;
            let runs = Runs::recover(site.clone(), kept);
            let (sender, events) = mpsc::channel(64);
            let node = Node {
                keeper,
                runs,
                host: dialer.plugins.clone(),
                started,
                plugins: Arc::default(),
                checks: JoinSet::new(),
                events: sender.clone(),
                controller: None,
            };
            let cause = tokio::select! {
                never = dialer.stay_connected(sender) => match never {},
                cause = node.serve(events) => cause,
            };
            // The controller has to hear of the new keeper, which it does when the node registers.
            tracing::error!("lost the keeper, and the jobs that were running: {cause}");
            dialer.hang_up();
        }
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().doing("start a runtime")?;
    let outcome = runtime.block_on(async {
        let mut term = signal(SignalKind::terminate()).doing("watch signals")?;
        let outcome = tokio::select! {
            failed = serve => failed,
            _ = term.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        };
        dialer.hang_up();
        tokio::time::sleep(GOODBYE).await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}

/// The daemon for as long as one keeper lasts.
struct Node {
    keeper: KeeperLink,
    runs: Runs,
    host: PluginHost,
    checks: JoinSet<Option<()>>,
    events: mpsc::Sender<Event>,
    started: Timestamp,
    plugins: Arc<Plugins>,
    /// Set once the node has registered. What is not sent is in the next registration.
    controller: Option<FrameWriter<SendStream>>,
}

impl Node {
    /// Ends when the keeper does.
    async fn serve(mut self, mut events: mpsc::Receiver<Event>) -> WireError {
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
                Some(event) = events.recv() => {
                    self.on_session(event);
                    while let Ok(event) = events.try_recv() {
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
                FromKeeper::Kept(_) | FromKeeper::Ready { .. } => {}
            }
            next = self.keeper.reader.buffered()?;
        }
        Ok(())
    }

    fn on_session(&mut self, event: Event) {
        match event {
            Event::Prepared { setup, plugins, opened } => {
                self.runs.on_setup(&setup, plugins.hardware.cpus);
                let wanted = setup.plugins.iter().map(|setup| setup.plugin.digest);
                self.host.keep_only(&wanted.chain(self.runs.plugins_in_use()).collect::<Vec<_>>());
                let check =
                    |hooks: hooks::Hooks| hooks.keep_checking(self.runs.node().into(), self.events.clone());
                self.checks = plugins.wanting(&[Hook::Health]).into_iter().map(check).collect();
                self.plugins = plugins;
                match opened {
                    Some(controller) => self.register(controller),
                    None => self.tell_status(),
                }
                if let Some(fault) = self.plugins.fault.clone() {
                    self.tell(&fault.drain(None));
                }
            }
            Event::Message(ToNode::Launch { spec, script, environment, runs }) => {
                let plugins = &self.plugins;
                self.runs.on_launch(&spec, script, environment, runs, |share| plugins.provide(share));
            }
            Event::Message(ToNode::Orders(orders)) => {
                let now = SystemTime::now().into();
                orders.into_iter().for_each(|(run, order)| self.runs.on_order(run, order, now));
            }
            Event::Message(ToNode::Step(launch)) => {
                let plugins = &self.plugins;
                self.runs.on_step(launch, |gres| plugins.describe(gres).map_err(hooks::cause));
            }
            Event::Message(ToNode::StepOrders(orders)) => {
                orders.into_iter().for_each(|(step, order)| self.runs.on_step_order(step, order));
            }
            Event::Message(ToNode::Sample { token, run, step }) => {
                self.runs.on_sample(token, Key { run, step })
            }
            // The session turns these into `Prepared`.
            Event::Message(ToNode::Setup(_)) => {}
            Event::Tell(message) => self.tell(&message),
            Event::Closed => self.controller = None,
        }
    }

    fn register(&mut self, controller: FrameWriter<SendStream>) {
        self.controller = Some(controller);
        let (hardware, system) = (self.plugins.hardware.clone(), facts::system(self.started));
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
        self.tell(&FromNode::Status {
            hardware: self.plugins.hardware.clone(),
            system: facts::system(self.started),
        });
    }

    fn tell(&mut self, message: &FromNode) {
        if let Some(Err(error)) = self.controller.as_mut().map(|controller| controller.push(message)) {
            tracing::error!("cannot write to the controller: {error}");
            self.controller = None;
        }
    }
}
