//! Makes a roster the one that decides: start aside, catch up, switch, commit.

use super::nodes::{NodePlugins, Nodes};
use super::shadow::{AdmissionShadow, Findings, PlanningShadow, Stage};
use super::{Faults, Library, refused};
use crate::admission::Chain;
use crate::driver::Handle;
use crate::events::Events;
use crate::now;
use crate::planning::Planning;
use crate::worker::{Worker, stopping};
use muster_model::plan::Priorities;
use muster_model::record::Write;
use muster_model::*;
use muster_runtime::{AdmissionPlugin, Compiled, GresPlugin, HooksPlugin, Lineup, PluginError};
use muster_wire::{Changed, NodeQuestion};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// New priorities reach the core this many at a time, between its other work.
const KEYS_AT_A_TIME: usize = 2048;

/// The threads that call plugins, or tell nodes to.
#[derive(Clone)]
pub struct Users {
    pub core: Handle,
    pub planner: Worker<Planning>,
    pub admission: Worker<Chain>,
    pub events: Events,
    pub nodes: Nodes,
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
enum Work {
    Admission(Arc<AdmissionPlugin>),
    Gres(Arc<GresPlugin>),
    Hooks(Arc<HooksPlugin>),
    /// These start only together.
    Planning(Compiled),
    Broken(Refusal),
}

#[derive(Clone)]
struct Started {
    setup: PluginSetup,
    options: Vec<DeclaredOption>,
    work: Work,
}

#[derive(Clone)]
struct Shadow {
    setup: PluginSetup,
    /// What it plans with. It starts afresh if one of those changes.
    beside: Vec<PluginSetup>,
    admission: Option<Arc<AdmissionShadow>>,
    findings: Findings,
}

pub struct Live {
    library: Library,
    users: Users,
    faults: Faults,
    /// The active plugins in order, then those on trial on some nodes.
    started: Vec<Started>,
    shadows: Vec<Shadow>,
    for_nodes: NodePlugins,
}

impl Live {
    pub fn new(library: Library, users: Users, faults: Faults) -> Self {
        Self {
            library,
            users,
            faults,
            started: Vec::new(),
            shadows: Vec::new(),
            for_nodes: NodePlugins::default(),
        }
    }

    pub fn options(&self) -> Vec<DeclaredOption> {
        let mut options: Vec<_> = self.started.iter().flat_map(|started| started.options.clone()).collect();
        options.sort_by(|a, b| a.name.cmp(&b.name));
        options.dedup_by(|a, b| a.name == b.name);
        options
    }

    pub fn findings(&self) -> Vec<Findings> {
        self.shadows.iter().map(|shadow| shadow.findings.clone()).collect()
    }

    pub fn switch(&mut self, roster: &Roster, mode: Mode) -> Result<Changed, Refusal> {
        let on_trial = roster.candidates.iter().filter(|candidate| candidate.nodes.is_some());
        let wanted = roster.active().chain(on_trial.map(|candidate| &candidate.loaded));
        let started =
            wanted.map(|loaded| self.start(roster.setup(loaded), mode)).collect::<Result<Vec<_>, _>>()?;
        let shadows = self.start_shadows(roster, &started, mode)?;
        let for_nodes = NodePlugins::new(roster, |digest| {
            let found = started.iter().find(|started| started.setup.plugin.digest == digest);
            found.iter().flat_map(|started| &started.options).map(|option| option.name.clone()).collect()
        });
        let mut changed = Changed::default();
        if mode == Mode::Swap {
            check_options(&started)?;
            self.prepare_nodes(&for_nodes, &mut changed)?;
            if setups(&started, PluginKind::is_sole) != setups(&self.started, PluginKind::is_sole) {
                changed.paused_us =
                    Some(self.swap_planners(lineup(&started, Compiled::clone)?)?.as_micros() as u64);
            }
        } else {
            let lineup = lineup(&started, Compiled::clone)?;
            self.users.planner.tell(|planning| planning.take_over(lineup));
        }

        let (mut chain, mut gres, mut hooks) = (Vec::new(), Vec::new(), Vec::new());
        for (at, Started { setup, work, .. }) in started.iter().cloned().enumerate() {
            match work {
                Work::Admission(plugin) => chain.push(Ok(plugin)),
                Work::Broken(why) if setup.plugin.kind == PluginKind::Admission => {
                    chain.push(Err(RefusalCode::Policy.because(why.detail)))
                }
                // The first of a name picks, so one on trial does only if none is active.
                Work::Gres(plugin) => gres.push(plugin),
                Work::Hooks(plugin) if at < roster.slots.len() => hooks.push(plugin),
                Work::Hooks(_) | Work::Planning(_) | Work::Broken(_) => {}
            }
        }
        let watching = shadows.iter().filter_map(|shadow| shadow.admission.clone()).collect();
        self.users.admission.tell(|admission| (admission.plugins, admission.shadows) = (chain, watching));
        self.users.planner.tell(|planning| planning.planner.set_gres(gres));
        let (listeners, roster) = (self.users.events.set_hooks(hooks), roster.clone());
        (self.started, self.shadows, self.for_nodes) = (started, shadows, for_nodes.clone());
        self.users.core.ask_blocking(move |driver| {
            driver.core.save(Write::Roster(roster));
            driver.core.set_listeners(listeners);
            driver.core.replan();
            driver.sessions.set_plugins(&mut driver.core, for_nodes);
        })?;
        Ok(changed)
    }

    /// Has the nodes compile what is new to them while their jobs go on, so that the switch holds none up.
    fn prepare_nodes(&self, new: &NodePlugins, changed: &mut Changed) -> Result<(), Refusal> {
        if *new == self.for_nodes {
            return Ok(());
        }
        let answers = self.users.nodes.ask::<Result<(), String>>(|node| {
            let had = self.for_nodes.of(node);
            let fresh = new.of(node).into_iter().filter(|setup| !had.contains(setup));
            fresh.map(|setup| NodeQuestion::Prepare(Box::new(setup))).collect()
        });
        let (mut ready, failed): (Vec<_>, Vec<_>) =
            answers.given.into_iter().partition(|(_, answer)| answer.is_ok());
        if let Some((_, Err(cause))) = failed.first() {
            let failure = format!("on {}: {cause}", hostlist::fold(failed.iter().map(|(node, _)| node)));
            if ready.is_empty() {
                return Err(refused(failure));
            }
            changed.warnings.push(format!("{failure}; a node that lacks a plugin drains itself"));
        }
        if !answers.silent.is_empty() {
            let silent = hostlist::fold(&answers.silent);
            changed
                .warnings
                .push(format!("{silent} did not answer in time, and will catch up before taking work"));
        }
        ready.sort();
        ready.dedup();
        changed.nodes = Some(ready.len()).filter(|&count| count > 0);
        Ok(())
    }

    /// Gives the time for which the planner did nothing else.
    fn swap_planners(&self, lineup: Lineup) -> Result<Duration, Refusal> {
        let (audition, copying) = self.on_planner(|planning| planning.planner.audition())?;
        let mut team = audition.run(lineup, now());
        let Priorities { keys, ranks, scale } =
            team.as_mut().map(|team| team.take_priorities()).unwrap_or_default();
        let (old_team, installing) = self.on_planner(|Planning { planner, .. }| {
            let installed = team.and_then(|team| planner.install(team, now()));
            planner.end_audition();
            installed
        })?;
        old_team.map_err(refused)?;
        self.users
            .core
            .tell(move |driver| driver.core.show_priorities(Priorities { keys: Vec::new(), ranks, scale }));
        for keys in keys.chunks(KEYS_AT_A_TIME).map(<[_]>::to_vec) {
            let some = Priorities { keys, ..Priorities::default() };
            self.users.core.ask_blocking(|driver| driver.core.show_priorities(some))?;
        }
        Ok(copying + installing)
    }

    fn on_planner<A: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Planning) -> A + Send + 'static,
    ) -> Result<(A, Duration), Refusal> {
        let timed = |planning: &mut Planning| {
            let began = Instant::now();
            (work(planning), began.elapsed())
        };
        self.users.planner.ask(timed).blocking_recv().map_err(stopping)
    }

    fn start(&self, setup: PluginSetup, mode: Mode) -> Result<Started, Refusal> {
        if let Some(running) = self.started.iter().find(|running| running.setup == setup) {
            return Ok(running.clone());
        }
        let compiled = self.library.compiled(&setup.plugin);
        let options = compiled.iter().flat_map(|compiled| compiled.manifest.options.clone()).collect();
        let refusal = match compiled.clone().map(|compiled| instantiate(compiled, &setup)) {
            Ok(Ok(work)) => return Ok(Started { setup, options, work }),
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
        let work = match compiled {
            // The planner finds the fault for itself, and has it give way.
            Ok(compiled) if setup.plugin.kind.is_sole() => Work::Planning(compiled),
            _ => Work::Broken(refusal),
        };
        Ok(Started { setup, options, work })
    }

    /// A shadow decides nothing, so only one that is being loaded can stop a switch.
    fn start_shadows(
        &self,
        roster: &Roster,
        started: &[Started],
        mode: Mode,
    ) -> Result<Vec<Shadow>, Refusal> {
        let mut shadows = Vec::new();
        for candidate in roster.candidates.iter().filter(|candidate| candidate.nodes.is_none()) {
            let setup = roster.setup(&candidate.loaded);
            let beside = match setup.plugin.kind {
                PluginKind::Admission => setups(started, |kind| kind == PluginKind::Admission),
                _ => setups(started, |kind| kind.is_sole() || kind == PluginKind::Gres),
            };
            let known = self.shadows.iter().find(|shadow| shadow.setup == setup);
            let fresh = Shadow {
                admission: None,
                findings: Arc::new(Comparison::new(setup.plugin.clone()).into()),
                setup,
                beside,
            };
            let running = known.filter(|shadow| shadow.beside == fresh.beside).cloned();
            match running
                .map_or_else(|| self.start_shadow(fresh.clone(), Stage::of(candidate, roster)?, started), Ok)
            {
                Ok(shadow) => shadows.push(shadow),
                Err(refusal) if mode == Mode::Swap && known.is_none() => return Err(refusal),
                Err(refusal) => {
                    self.faults.record(&format!("{} (shadow)", fresh.setup.plugin.name), refusal.detail);
                    shadows.push(fresh);
                }
            }
        }
        Ok(shadows)
    }

    fn start_shadow(&self, shadow: Shadow, stage: Stage, started: &[Started]) -> Result<Shadow, Refusal> {
        let Shadow { setup, findings, .. } = &shadow;
        let compiled = self.library.runtime.shadow(&self.library.compiled(&setup.plugin)?);
        if setup.plugin.kind == PluginKind::Admission {
            let candidate = AdmissionPlugin::start(&compiled, setup).map_err(refused)?;
            let watching = AdmissionShadow::start(candidate, stage, findings.clone()).map_err(refused)?;
            return Ok(Shadow { admission: Some(Arc::new(watching)), ..shadow });
        }
        let mut lineup = lineup(started, Compiled::on_scratch)?;
        for member in [&mut lineup.priority, &mut lineup.scheduler, &mut lineup.topology] {
            if setup.plugin.replaces(&member.1.plugin) {
                *member = (compiled.clone(), setup.clone());
            }
        }
        let (sender, turns) = mpsc::channel();
        let (mut planner, _) = self.on_planner(|planning| planning.add_shadow(sender))?;
        let gres = started.iter().filter_map(|started| {
            if let Work::Gres(plugin) = &started.work { Some(plugin.clone()) } else { None }
        });
        planner.set_gres(gres.collect());
        planner
            .audition()
            .run(lineup, now())
            .and_then(|team| planner.install(team, now()))
            .map_err(refused)?;
        let (core, faults) = (self.users.core.clone(), self.faults.clone());
        PlanningShadow { planner, turns, core, faults }.start(findings).map_err(refused)?;
        Ok(shadow)
    }
}

fn setups(started: &[Started], wanted: impl Fn(PluginKind) -> bool) -> Vec<PluginSetup> {
    started.iter().map(|started| &started.setup).filter(|setup| wanted(setup.plugin.kind)).cloned().collect()
}

/// An option must mean one thing, whichever plugins are loaded.
fn check_options(started: &[Started]) -> Result<(), Refusal> {
    let declared = || {
        started.iter().flat_map(|started| {
            started.options.iter().map(|option| (&started.setup.plugin.name, &option.name))
        })
    };
    for (plugin, option) in declared() {
        if let Some(taken) = muster_slurm::option_begun_by(option) {
            return Err(refused(format!(
                "{plugin} declares --{option}, which already means Slurm's --{taken}"
            )));
        }
        if let Some((other, _)) = declared().find(|&(other, theirs)| theirs == option && other != plugin) {
            return Err(refused(format!("{plugin} and {other} both declare --{option}")));
        }
    }
    Ok(())
}

fn instantiate(compiled: Compiled, setup: &PluginSetup) -> Result<Work, PluginError> {
    Ok(match setup.plugin.kind {
        PluginKind::Admission => Work::Admission(Arc::new(AdmissionPlugin::start(&compiled, setup)?)),
        PluginKind::Hooks => Work::Hooks(Arc::new(HooksPlugin::start(&compiled, setup)?)),
        PluginKind::Gres => {
            GresPlugin::start(&compiled, setup)?.rehearse()?;
            Work::Gres(Arc::new(GresPlugin::start(&compiled, setup)?))
        }
        PluginKind::Priority | PluginKind::Scheduler | PluginKind::Topology => {
            compiled.check_settings(setup)?;
            Work::Planning(compiled)
        }
    })
}

fn lineup(started: &[Started], copy: impl Fn(&Compiled) -> Compiled) -> Result<Lineup, Refusal> {
    let of = |kind| match started.iter().find(|started| started.setup.plugin.kind == kind) {
        Some(Started { setup, work: Work::Planning(compiled), .. }) => Ok((copy(compiled), setup.clone())),
        Some(Started { work: Work::Broken(refusal), .. }) => Err(refusal.clone()),
        _ => Err(refused(format!("the cluster has no {kind} plugin"))),
    };
    Ok(Lineup {
        priority: of(PluginKind::Priority)?,
        scheduler: of(PluginKind::Scheduler)?,
        topology: of(PluginKind::Topology)?,
    })
}
