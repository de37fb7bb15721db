//! Runs the priority, scheduler, topology and gres plugins over the core's changes.

mod check;
mod convert;
mod devices;
mod forecast;
mod mirror;
mod projection;
mod ranker;
mod team;
mod topology;
mod triage;

use crate::{Compiled, GresPlugin};
use mirror::Mirror;
use muster_model::plan::{Change, Plan, Queued};
use muster_model::{PluginSetup, Timestamp};
use std::sync::Arc;

pub use forecast::{Explained, Forecaster};
pub use team::{Fault, Team};
pub(crate) use topology::TopologyLink;

/// The three plugins that plan together.
#[derive(Clone)]
pub struct Lineup {
    pub priority: (Compiled, PluginSetup),
    pub scheduler: (Compiled, PluginSetup),
    pub topology: (Compiled, PluginSetup),
}

#[derive(Default)]
pub struct Pass {
    pub plan: Plan,
    /// Faults that were contained, each with its plugin's name.
    pub faults: Vec<(String, String)>,
    /// A plugin fails whatever the job. Nothing starts until another team is installed.
    pub gave_way: Option<Fault>,
}

#[derive(Default)]
pub struct Planner {
    mirror: Mirror,
    team: Option<Team>,
    gres: Vec<Arc<GresPlugin>>,
    /// The changes since an audition began.
    missed: Option<Vec<Change>>,
}

/// A copy of the cluster, on which a new team gets ready while the old one goes on.
pub struct Audition(Mirror);

impl Audition {
    pub fn run(mut self, lineup: Lineup, now: Timestamp) -> Result<Team, Fault> {
        triage::probe(&lineup, &self.0, 1, now)?;
        Ok(Team::rehearse(lineup, &mut self.0, now)?.0)
    }
}

impl Planner {
    pub fn set_gres(&mut self, plugins: Vec<Arc<GresPlugin>>) {
        self.gres = plugins;
    }

    /// The same cluster with no team, for a shadow. It has to be given every later change too.
    pub fn copy(&self) -> Self {
        Self { mirror: self.mirror.clone(), gres: self.gres.clone(), ..Self::default() }
    }

    /// A copy of the cluster as it will be after the core's `untold` changes, with its whole queue or
    /// `only` these jobs. None while no team decides.
    pub fn forecaster(&self, only: Option<&[Queued]>, untold: &[Change]) -> Option<Forecaster> {
        let mut mirror = only.map_or_else(|| self.mirror.clone(), |jobs| self.mirror.with_queue(jobs));
        untold
            .iter()
            .filter(|change| only.is_none() || !matches!(change, Change::Queued(_)))
            .for_each(|change| mirror.apply(change));
        Some(Forecaster { lineup: self.team.as_ref()?.lineup.clone(), mirror })
    }

    /// Must be followed by [`Self::install`] or [`Self::end_audition`].
    pub fn audition(&mut self) -> Audition {
        self.missed = Some(Vec::new());
        Audition(self.mirror.clone())
    }

    pub fn end_audition(&mut self) {
        self.missed = None;
    }

    /// Catches the team up and switches to it. Gives the old one, which is slow to drop. If it fails, that one stays.
    pub fn install(&mut self, mut team: Team, now: Timestamp) -> Result<Option<Team>, Fault> {
        team.update(self.missed.take().unwrap_or_default(), &self.mirror, now)?;
        Ok(self.team.replace(team))
    }

    /// Starts a team on this thread. A job on which it fails is held, as if it had come later.
    pub fn start(&mut self, lineup: Lineup, now: Timestamp) -> Pass {
        let mut pass = Pass::default();
        let outcome = Team::rehearse(lineup.clone(), &mut self.mirror, now);
        self.settle(outcome.map_err(|fault| (lineup, fault, 0)), now, &mut pass);
        pass
    }

    pub fn pass(&mut self, changes: Vec<Change>, now: Timestamp) -> Pass {
        changes.iter().for_each(|change| self.mirror.apply(change));
        if let Some(missed) = &mut self.missed {
            missed.extend_from_slice(&changes);
        }
        let mut pass = Pass::default();
        if let Some(mut team) = self.team.take() {
            let outcome =
                match team.update(changes, &self.mirror, now).and_then(|()| team.pass(&mut self.mirror, now))
                {
                    Ok(plan) => Ok((team, plan)),
                    Err(fault) => Err((team.lineup, fault, team.work)),
                };
            self.settle(outcome, now, &mut pass);
        }
        pass
    }

    fn settle(
        &mut self,
        outcome: Result<(Team, Plan), (Lineup, Fault, u64)>,
        now: Timestamp,
        pass: &mut Pass,
    ) {
        let mut held = Vec::new();
        let outcome = outcome.or_else(|(lineup, fault, work)| {
            pass.faults.push((fault.plugin.name.clone(), fault.error.to_string()));
            triage::recover(lineup, &mut self.mirror, work, now, &mut held)
        });
        match outcome {
            Ok((mut team, plan)) => {
                pass.plan = plan;
                pass.plan.priorities = team.take_priorities();
                devices::assign(&self.mirror, &self.gres, pass);
                self.team = Some(team);
            }
            Err(fault) => pass.gave_way = Some(fault),
        }
        pass.plan.held.extend(held);
    }
}
