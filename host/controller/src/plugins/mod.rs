//! The cluster's plugins: starting them, and keeping the roster and what is live in step.

mod change;
mod faults;
mod library;
mod live;
mod nodes;
mod replay;
mod reports;
mod shadow;
mod shelf;

pub use faults::Faults;
pub use library::Standby;
pub use live::Users;
pub use nodes::{NodePlugins, Nodes};
pub use shadow::{AdmissionShadow, Sample, Turn};

use crate::{ControllerError, now};
use bytes::Bytes;
use library::Library;
use live::{Live, Mode};
use muster_model::config::{Config, PluginConfig};
use muster_model::*;
use muster_runtime::{Fault, Runtime};
use muster_store::Store;
use muster_wire::{Changed, PluginReply, PluginRequest};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// The built-in plugins that a new cluster leaves out, since others have their places.
const SPARE: &[&str] = &["fifo", "age", "responsive", "block"];
/// How long the planner rests when even the built-in plugin fails.
const RETRY: Duration = Duration::from_secs(5);

fn refused(error: impl ToString) -> Refusal {
    RefusalCode::Plugin.because(error.to_string())
}

/// As last committed, so that a question never waits for a swap.
#[derive(Default)]
struct Shown {
    roster: Roster,
    options: Vec<DeclaredOption>,
    findings: Vec<shadow::Findings>,
}

#[derive(Clone)]
pub struct Plugins {
    library: Library,
    store: Store,
    users: Users,
    faults: Faults,
    built_in: Arc<[PluginVersion]>,
    /// Held for the whole of a swap.
    live: Arc<Mutex<Live>>,
    shown: Arc<Mutex<Shown>>,
}

impl Plugins {
    pub fn start(
        config: &Config,
        store: Store,
        roster: Option<Roster>,
        users: Users,
        faults: Faults,
    ) -> Result<Self, ControllerError> {
        let shelf = shelf::CoreShelf { store: store.clone(), core: users.core.clone() };
        let runtime = Runtime::with_shelf(&config.cache_dir(), Some(Arc::new(shelf)))?;
        let built_in = runtime.built_in()?.into_iter().map(|compiled| compiled.plugin).collect();
        let library = Library { runtime, store: store.clone() };
        let live = Arc::new(Live::new(library.clone(), users.clone(), faults.clone()).into());
        let plugins = Self { library, store, users, faults, built_in, live, shown: Arc::default() };
        let mut roster = roster.unwrap_or_default();
        roster.follow_release(&plugins.built_in);
        plugins.follow_file(&mut roster, config.plugins.clone(), None);
        if roster.slots.is_empty() {
            plugins
                .defaults()
                .into_iter()
                .try_for_each(|plugin| roster.load(plugin.into(), &Place::Usual, now()))?;
        }
        while plugins.drop_a_lost_planner(&mut roster) {}
        plugins.commit(&mut plugins.live.lock(), roster, Mode::Start)?;
        Ok(plugins)
    }

    pub fn replace_those_that_give_way(&self, failures: mpsc::Receiver<Fault>) -> io::Result<()> {
        let plugins = self.clone();
        let replace = move |fault: Fault| {
            if plugins.defaults().contains(&fault.plugin) {
                std::thread::sleep(RETRY);
            }
            let mut live = plugins.live.lock();
            let mut roster = plugins.roster();
            plugins.give_way(&mut roster, &fault.plugin, fault.to_string());
            while plugins.drop_a_lost_planner(&mut roster) {}
            if let Err(refusal) = plugins.commit(&mut live, roster, Mode::Fallback) {
                tracing::error!("nothing is scheduled until another plugin is loaded: {refusal}");
            }
        };
        std::thread::Builder::new()
            .name("fallback".into())
            .spawn(move || failures.into_iter().for_each(replace))
            .map(drop)
    }

    /// It may block. The caller has been found to be allowed.
    pub fn answer(&self, caller: &User, request: PluginRequest) -> Result<PluginReply, Refusal> {
        Ok(match request {
            PluginRequest::List => PluginReply::List(self.list()),
            PluginRequest::Options => PluginReply::Options(self.shown.lock().options.clone()),
            PluginRequest::Change(change) => PluginReply::Changed(self.change(caller, *change)?),
            PluginRequest::Config { name, candidate } => {
                PluginReply::Config(Box::new(self.config(&name, candidate)?))
            }
            PluginRequest::History => PluginReply::History(self.roster().history),
            PluginRequest::Reports { name, lines } => self.reports(name, lines)?,
            PluginRequest::Diff => PluginReply::Comparisons(
                self.shown.lock().findings.iter().map(|found| found.lock().clone()).collect(),
            ),
            PluginRequest::Replay { offer, since } => {
                PluginReply::Comparisons(vec![self.replay(*offer, since)?])
            }
        })
    }

    /// Restarts the plugins whose settings changed. If one refuses them, none changes.
    pub fn configure(&self, caller: &User, file: BTreeMap<String, PluginConfig>) -> Result<(), Refusal> {
        let mut live = self.live.lock();
        let mut roster = self.roster();
        self.follow_file(&mut roster, file, Some(caller.name.clone()));
        for setup in
            roster.active().map(|loaded| roster.setup(loaded)).filter(|setup| !setup.config.grants.is_empty())
        {
            let in_file = roster.file.get(&setup.plugin.name).map_or(&[][..], |config| &config.grants);
            change::check_asked(&self.library.compiled(&setup.plugin)?.manifest, in_file)?;
        }
        self.commit(&mut live, roster, Mode::Swap).map(drop)
    }

    /// For a node that asks.
    pub fn component(&self, digest: Digest) -> Option<Bytes> {
        self.library.component(digest).ok()
    }

    fn roster(&self) -> Roster {
        self.shown.lock().roster.clone()
    }

    fn defaults(&self) -> Vec<PluginVersion> {
        self.built_in.iter().filter(|plugin| !SPARE.contains(&plugin.name.as_str())).cloned().collect()
    }

    fn follow_file(&self, roster: &mut Roster, file: BTreeMap<String, PluginConfig>, by: Option<String>) {
        for plugin in roster.follow_file(file) {
            roster.record(now(), by.clone(), "configured in muster.toml".into(), plugin);
        }
        let known = || roster.versions().map(|loaded| &loaded.plugin).chain(&*self.built_in);
        for name in roster.file.keys().filter(|&name| !known().any(|plugin| plugin.name == *name)) {
            tracing::warn!("[plugins.{name}] has no effect until a plugin of that name is loaded");
        }
    }

    /// Has a planning plugin give way if it cannot even be compiled, and says whether one did.
    fn drop_a_lost_planner(&self, roster: &mut Roster) -> bool {
        let mut planners =
            roster.active().map(|loaded| &loaded.plugin).filter(|plugin| plugin.kind.is_sole());
        let lost = planners.find_map(|plugin| Some((plugin.clone(), self.library.compiled(plugin).err()?)));
        drop(planners);
        lost.is_some_and(|(plugin, refusal)| self.give_way(roster, &plugin, refusal.detail))
    }

    fn give_way(&self, roster: &mut Roster, plugin: &PluginVersion, reason: String) -> bool {
        let replaced = roster.give_way(plugin, reason.clone(), &self.defaults(), now());
        let next = roster
            .active()
            .find(|next| next.plugin.kind == plugin.kind)
            .map_or("nothing", |next| &next.plugin.name);
        tracing::error!("{plugin} fails whatever the job, and {next} decides from now on: {reason}");
        replaced
    }

    fn commit(&self, live: &mut Live, roster: Roster, mode: Mode) -> Result<Changed, Refusal> {
        let changed = live.switch(&roster, mode)?;
        let digests: Vec<_> = roster.versions().map(|loaded| loaded.plugin.digest).collect();
        *self.shown.lock() = Shown { roster, options: live.options(), findings: live.findings() };
        if let Err(error) = self.library.keep_only(&digests, &self.users.core) {
            tracing::warn!("cannot remove the plugins that are no longer needed: {error}");
        }
        Ok(changed)
    }
}
