//! Makes a roster the one that decides: start aside, catch up, switch, commit.

use super::Faults;
use crate::admission::Chain;
use crate::driver::Handle;
use crate::events::Events;
use crate::now;
use crate::planning::Planning;
use crate::worker::{Worker, stopping};
use muster_model::config::PluginConfig;
use muster_model::*;
use muster_runtime::{
    AdmissionPlugin, Compiled, Facts, GresPlugin, HooksPlugin, Lineup, PluginError, Runtime,
};
use muster_store::PluginFiles;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The threads that call plugins, or tell nodes to.
#[derive(Clone)]
pub struct Users {
    pub core: Handle,
    pub planner: Worker<Planning>,
    pub admission: Worker<Chain>,
    pub events: Events,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Nothing changes unless every new plugin works.
    Swap,
    /// Only settings that a plugin refuses stop it, since those can be mended in the file.
    Start,
    /// The planner has no team.
    Fallback,
}

#[derive(Clone)]
enum Started {
    Admission(Arc<AdmissionPlugin>),
    Gres(Arc<GresPlugin>),
    Hooks(Arc<HooksPlugin>),
    /// These start only together.
    Planning(Compiled),
    Broken(Refusal),
}

pub struct Live {
    runtime: Runtime,
    files: PluginFiles,
    users: Users,
    faults: Faults,
    config: BTreeMap<String, PluginConfig>,
    started: Vec<(PluginSetup, Started)>,
}

pub fn refused(error: impl ToString) -> Refusal {
    RefusalCode::Plugin.because(error.to_string())
}

impl Live {
    pub fn new(runtime: Runtime, files: PluginFiles, users: Users, faults: Faults) -> Self {
        Self { runtime, files, users, faults, config: BTreeMap::new(), started: Vec::new() }
    }

    pub fn compiled(&self, plugin: &PluginVersion) -> Result<Compiled, Refusal> {
        let from_file =
            || self.runtime.compile(&self.files.read(plugin.digest).map_err(refused)?).map_err(refused);
        self.runtime.find(plugin.digest).map_or_else(from_file, Ok)
    }

    pub fn switch(
        &mut self,
        roster: &Roster,
        config: Option<BTreeMap<String, PluginConfig>>,
        mode: Mode,
    ) -> Result<(), Refusal> {
        let config = config.unwrap_or_else(|| self.config.clone());
        let mut started = Vec::new();
        for Slot { active, .. } in &roster.slots {
            let setup = PluginSetup {
                plugin: active.clone(),
                config: config.get(&active.name).cloned().unwrap_or_default(),
            };
            let running =
                self.started.iter().find(|(known, _)| *known == setup).map(|(_, running)| running.clone());
            started.push((setup.clone(), running.map_or_else(|| self.start(&setup, mode), Ok)?));
        }
        let planning = |all: &[(PluginSetup, Started)]| {
            all.iter()
                .map(|(setup, _)| setup.clone())
                .filter(|setup| setup.plugin.kind.is_sole())
                .collect::<Vec<_>>()
        };
        match mode {
            Mode::Swap if planning(&started) == planning(&self.started) => {}
            Mode::Swap => self.swap_planners(lineup(&started)?)?,
            Mode::Start | Mode::Fallback => {
                let lineup = lineup(&started)?;
                self.users.planner.tell(|planning| planning.take_over(lineup));
            }
        }

        let (mut chain, mut gres, mut hooks, mut for_nodes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (setup, running) in started.iter().cloned() {
            match running {
                Started::Admission(plugin) => chain.push(Ok(plugin)),
                Started::Broken(why) if setup.plugin.kind == PluginKind::Admission => {
                    chain.push(Err(RefusalCode::Policy.because(why.detail)))
                }
                Started::Gres(plugin) => gres.push(plugin),
                Started::Hooks(plugin) => hooks.push(plugin),
                Started::Planning(_) | Started::Broken(_) => {}
            }
            for_nodes
                .extend(matches!(setup.plugin.kind, PluginKind::Gres | PluginKind::Hooks).then_some(setup));
        }
        self.users.admission.tell(|admission| admission.plugins = chain);
        self.users.planner.tell(|planning| planning.planner.set_gres(gres));
        let (listeners, roster) = (self.users.events.set_hooks(hooks), roster.clone());
        (self.started, self.config) = (started, config);
        self.users.core.ask_blocking(move |driver| {
            driver.core.save_roster(roster);
            driver.core.set_listeners(listeners);
            driver.core.replan();
            driver.sessions.set_plugins(&mut driver.core, for_nodes);
        })
    }

    fn swap_planners(&self, lineup: Lineup) -> Result<(), Refusal> {
        let planner = &self.users.planner;
        let audition =
            planner.ask(|planning| planning.planner.audition()).blocking_recv().map_err(stopping)?;
        let team = audition.run(lineup, now());
        let install = |Planning { planner, .. }: &mut Planning| {
            let installed = team.and_then(|team| planner.install(team, now()));
            planner.end_audition();
            installed
        };
        planner.ask(install).blocking_recv().map_err(stopping)?.map_err(refused)
    }

    fn start(&self, setup: &PluginSetup, mode: Mode) -> Result<Started, Refusal> {
        let refusal = match self.compiled(&setup.plugin).map(|compiled| instantiate(compiled, setup)) {
            Ok(Ok(started)) => return Ok(started),
            Ok(Err(error @ PluginError::Settings { .. })) if mode != Mode::Fallback => {
                return Err(refused(error));
            }
            Ok(Err(error)) => refused(error),
            Err(refusal) => refusal,
        };
        if mode == Mode::Swap {
            return Err(refusal);
        }
        self.faults.record(&setup.plugin.name, refusal.detail.clone());
        match self.compiled(&setup.plugin) {
            // The planner finds the fault for itself, and has it give way.
            Ok(compiled) if setup.plugin.kind.is_sole() => Ok(Started::Planning(compiled)),
            _ => Ok(Started::Broken(refusal)),
        }
    }
}

fn instantiate(compiled: Compiled, setup: &PluginSetup) -> Result<Started, PluginError> {
    Ok(match setup.plugin.kind {
        PluginKind::Admission => Started::Admission(Arc::new(AdmissionPlugin::start(&compiled, setup)?)),
        PluginKind::Hooks => Started::Hooks(Arc::new(HooksPlugin::start(&compiled, setup)?)),
        PluginKind::Gres => {
            // One that fails even on a bare node would drain them all.
            let trial = GresPlugin::start(&compiled, setup)?;
            trial.discover(&Facts::default())?;
            trial.environment(&[])?;
            Started::Gres(Arc::new(GresPlugin::start(&compiled, setup)?))
        }
        PluginKind::Priority | PluginKind::Scheduler | PluginKind::Topology => {
            compiled.check_settings(setup)?;
            Started::Planning(compiled)
        }
    })
}

fn lineup(started: &[(PluginSetup, Started)]) -> Result<Lineup, Refusal> {
    let of = |kind| match started.iter().find(|(setup, _)| setup.plugin.kind == kind) {
        Some((setup, Started::Planning(compiled))) => Ok((compiled.clone(), setup.clone())),
        Some((_, Started::Broken(refusal))) => Err(refusal.clone()),
        _ => Err(refused(format!("the cluster has no {kind} plugin"))),
    };
    Ok(Lineup {
        priority: of(PluginKind::Priority)?,
        scheduler: of(PluginKind::Scheduler)?,
        topology: of(PluginKind::Topology)?,
    })
}
