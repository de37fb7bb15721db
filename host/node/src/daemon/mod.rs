//! The node daemon: it joins the controller, the plugins and the keeper, and holds nothing that must last.

mod batch;
pub(crate) mod equipment;
mod examine;
mod forward;
mod hooks;
mod keeper_link;
mod node;
mod plugin_host;
mod plugins;
mod relay;
pub mod runs;
mod session;
mod surveys;

use crate::error::{Doing, NodeError};
use batch::Site;
use keeper_link::KeeperLink;
use muster_model::Timestamp;
use muster_model::config::Config;
use muster_wire::lock::{self, Lock};
use muster_wire::{Credentials, SOCKET, local};
use node::Node;
use plugin_host::PluginHost;
use runs::Runs;
use session::Dialer;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use surveys::Surveys;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

/// Long enough for the last packet to leave, so that the controller need not wait for a timeout.
const GOODBYE: Duration = Duration::from_millis(10);

pub struct Options {
    pub name: String,
    /// Where other nodes are to reach it, if not at the address that reaches the controller.
    pub advertise: Option<std::net::SocketAddr>,
    pub starts_keeper: bool,
}

/// Runs a node until TERM or INT. Its jobs go on without it.
pub fn run(config: Config, Options { name, advertise, starts_keeper }: Options) -> Result<(), NodeError> {
    let folder = std::path::absolute(config.node_dir(&name)).doing("find the state folder")?;
    let credentials = Arc::new(Credentials::load(&folder)?);
    if credentials.holder().name != name {
        return Err(NodeError::WrongCertificate { name, certified: credentials.holder().name.clone() });
    }
    if credentials.expiry() < SystemTime::now() {
        tracing::error!(
            "this host's certificate has expired, or its clock is wrong; revoke it, and have it join again"
        );
    }
    let _lock = Lock::take(&folder.join(lock::DAEMON))?;
    let plugins = PluginHost::open(&folder, &config.cache_dir()).doing("start the plugin runtime")?;
    let relay = muster_wire::relay::Relay::new(credentials.clone());
    let (addresses, port_file) =
        (Vec::from_iter(config.controller.all().into_values()), folder.join("relay.port"));
    let listener = relay::Listener {
        relay: relay.clone(),
        credentials: credentials.clone(),
        controller: addresses.first().cloned().unwrap_or_default(),
        advertise,
        port_file,
    };

    // Asked now, since after an upgrade the kernel would name a file that is gone.
    let program = std::env::current_exe().doing("find this program")?;
    let (surveys, keep_looking) = Surveys::new(&program, &folder);
    let dialer = Dialer {
        addresses,
        learned: folder.join("controllers"),
        era: folder.join("era"),
        relay: relay.clone(),
        credentials,
        plugins,
        surveys,
        online: watch::Sender::new(None),
    };
    let helper = program.with_file_name("muster");
    helper.metadata().doing(format_args!("find {}, which runs steps", helper.display()))?;
    let site =
        Site { cluster: config.cluster, node: name, socket: folder.join(SOCKET), helper, ..Site::default() };
    let started = Timestamp::from(SystemTime::now());

    let serve = async {
        tokio::spawn(listener.serve());
        tokio::spawn(keep_looking);
        let (adopt, mut adoptions) = mpsc::channel(64);
        let listener = local::bind(&site.socket).doing(format_args!("bind {}", site.socket.display()))?;
        tokio::spawn(forward::serve(listener, dialer.online.subscribe(), relay, adopt));
        loop {
            let (keeper, kept) = KeeperLink::attach(&folder, starts_keeper.then_some(&program)).await?;
            let runs = Runs::recover(site.clone(), kept);
            let (sender, events) = mpsc::channel(64);
            let node = Node::new(keeper, runs, &dialer, sender.clone(), started);
            let cause = tokio::select! {
                never = dialer.stay_connected(sender) => match never {},
                cause = node.serve(events, &mut adoptions) => cause,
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
