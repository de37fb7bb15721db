//! Loads, lists, rolls back and unloads plugins.

mod faults;
mod live;

pub use faults::Faults;
pub use live::Users;

use crate::{ControllerError, now};
use bytes::Bytes;
use live::{Live, Mode, refused};
use muster_model::config::PluginConfig;
use muster_model::*;
use muster_runtime::{Fault, Runtime};
use muster_store::PluginFiles;
use muster_wire::PluginRequest;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// The built-in plugins that a new cluster leaves out, since others have their places.
const SPARE: [&str; 3] = ["fifo", "age", "responsive"];
/// How long the planner rests when even the built-in plugin fails.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Plugins {
    runtime: Runtime,
    files: PluginFiles,
    faults: Faults,
    built_in: Arc<[PluginVersion]>,
    /// Held for the whole of a swap.
    live: Arc<Mutex<Live>>,
    /// The roster as last committed, so that a listing never waits for a swap.
    shown: Arc<Mutex<Roster>>,
}

impl Plugins {
    pub fn start(
        runtime: Runtime,
        files: PluginFiles,
        roster: Option<Roster>,
        config: BTreeMap<String, PluginConfig>,
        users: Users,
        faults: Faults,
    ) -> Result<Self, ControllerError> {
        let built_in = runtime.built_in()?.into_iter().map(|compiled| compiled.plugin).collect();
        let live = Live::new(runtime.clone(), files.clone(), users, faults.clone());
        let plugins =
            Self { runtime, files, faults, built_in, live: Arc::new(live.into()), shown: Arc::default() };
        let mut roster = roster.unwrap_or_default();
        if roster.slots.is_empty() {
            plugins.defaults().into_iter().try_for_each(|plugin| roster.load(plugin, now()))?;
        }
        roster.follow(&plugins.built_in);
        let mut live = plugins.live.lock();
        for plugin in roster.versions().filter(|plugin| plugin.kind.is_sole()).cloned().collect::<Vec<_>>() {
            if let Err(refusal) = live.compiled(&plugin) {
                plugins.give_way(&mut roster, &plugin, refusal.detail);
            }
        }
        plugins.commit(&mut live, roster, Some(config), Mode::Start)?;
        drop(live);
        Ok(plugins)
    }

    pub fn replace_those_that_give_way(&self, failures: mpsc::Receiver<Fault>) -> io::Result<()> {
        let plugins = self.clone();
        let replace = move |fault: Fault| {
            if plugins.defaults().contains(&fault.plugin) {
                std::thread::sleep(RETRY);
            }
            let mut live = plugins.live.lock();
            let mut roster = plugins.shown.lock().clone();
            plugins.give_way(&mut roster, &fault.plugin, fault.to_string());
            while let Err(refusal) = plugins.commit(&mut live, roster.clone(), None, Mode::Fallback) {
                // What was to take over cannot even be compiled.
                let broken = roster
                    .slots
                    .iter()
                    .map(|slot| slot.active.clone())
                    .find(|plugin| plugin.kind.is_sole() && live.compiled(plugin).is_err());
                if !broken.is_some_and(|plugin| plugins.give_way(&mut roster, &plugin, refusal.detail)) {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .name("fallback".into())
            .spawn(move || failures.into_iter().for_each(replace))
            .map(drop)
    }

    pub fn list(&self) -> Vec<PluginView> {
        let roster = self.shown.lock().clone();
        let view = |plugin: &PluginVersion, state, since| {
            let (faults, last_fault) = self.faults.of(&plugin.name);
            PluginView { plugin: plugin.clone(), state, since, faults, last_fault }
        };
        let mut views = Vec::new();
        for slot in &roster.slots {
            views.push(view(&slot.active, PluginState::Active, Some(slot.since)));
            views.extend(slot.previous.iter().rev().map(|plugin| view(plugin, PluginState::Previous, None)));
        }
        let failed = roster.failed.iter();
        views.extend(failed.map(|(plugin, reason)| PluginView {
            last_fault: Some(reason.clone()),
            ..view(plugin, PluginState::Failed, None)
        }));
        let unused = self.built_in.iter().filter(|plugin| !roster.versions().any(|known| known == *plugin));
        views.extend(unused.map(|plugin| view(plugin, PluginState::Available, None)));
        views.sort_by_key(|view| view.plugin.kind);
        views
    }

    /// Gives the plugins that became active.
    pub fn change(&self, request: PluginRequest) -> Result<Vec<PluginView>, Refusal> {
        // Before the lock, since a large plugin takes seconds.
        let component = match &request {
            PluginRequest::LoadComponent(bytes) => {
                Some((self.runtime.compile(bytes).map_err(refused)?.plugin, bytes))
            }
            _ => None,
        };
        let mut live = self.live.lock();
        let before = self.shown.lock().clone();
        let mut roster = before.clone();
        match (&request, component) {
            (_, Some((plugin, bytes))) => {
                self.files.keep(bytes).map_err(refused)?;
                roster.load(plugin, now())?;
            }
            (PluginRequest::LoadNamed(name), _) => {
                let known = self.built_in.iter().chain(before.versions()).find(|plugin| plugin.name == *name);
                let names =
                    || self.built_in.iter().map(|plugin| plugin.name.as_str()).collect::<Vec<_>>().join(", ");
                roster.load(
                    known
                        .ok_or_else(|| {
                            refused(format!("there is no plugin {name}; those built in are {}", names()))
                        })?
                        .clone(),
                    now(),
                )?;
            }
            (PluginRequest::Rollback(name), _) => roster.roll_back(name, now())?,
            (PluginRequest::Unload(name), _) => roster.unload(name, &self.defaults(), now())?,
            _ => {}
        }
        self.commit(&mut live, roster.clone(), None, Mode::Swap)?;
        let is_new = |view: &PluginView| {
            roster.slots.iter().any(|slot| slot.active == view.plugin && !before.slots.contains(slot))
        };
        Ok(self.list().into_iter().filter(|view| view.state == PluginState::Active && is_new(view)).collect())
    }

    /// Restarts the plugins whose settings changed. If one refuses them, none changes.
    pub fn configure(&self, config: BTreeMap<String, PluginConfig>) -> Result<(), Refusal> {
        let mut live = self.live.lock();
        let roster = self.shown.lock().clone();
        self.commit(&mut live, roster, Some(config), Mode::Swap)
    }

    /// For a node that asks.
    pub fn component(&self, digest: Digest) -> Option<Bytes> {
        Runtime::built_in_bytes(digest)
            .map(Bytes::from_static)
            .or_else(|| self.files.read(digest).ok().map(Bytes::from))
    }

    fn defaults(&self) -> Vec<PluginVersion> {
        self.built_in.iter().filter(|plugin| !SPARE.contains(&plugin.name.as_str())).cloned().collect()
    }

    fn give_way(&self, roster: &mut Roster, plugin: &PluginVersion, reason: String) -> bool {
        let replaced = roster.give_way(plugin, reason.clone(), &self.defaults(), now());
        let next = roster.active(plugin.kind).next().map_or("nothing", |next| &next.name);
        tracing::error!(
            "{} plugin {} fails whatever the job, and {next} decides from now on: {reason}",
            plugin.kind,
            plugin.name
        );
        replaced
    }

    fn commit(
        &self,
        live: &mut Live,
        roster: Roster,
        config: Option<BTreeMap<String, PluginConfig>>,
        mode: Mode,
    ) -> Result<(), Refusal> {
        for name in config
            .iter()
            .flat_map(BTreeMap::keys)
            .filter(|&name| !roster.slots.iter().any(|slot| slot.active.name == *name))
        {
            tracing::warn!("[plugins.{name}] has no effect until a plugin of that name is loaded");
        }
        live.switch(&roster, config, mode)?;
        let digests: Vec<_> = roster.versions().map(|plugin| plugin.digest).collect();
        *self.shown.lock() = roster;
        if let Err(error) = self.files.keep_only(&digests) {
            tracing::warn!("cannot remove the plugins that are no longer needed: {error}");
        }
        Ok(())
    }
}
