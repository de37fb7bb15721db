//! Live instances of a lineup, and the check of what they decide.

use super::Lineup;
use super::check::check;
use super::convert::wit_change;
use super::mirror::Mirror;
use super::ranker::Ranker;
use super::topology::TopologyLink;
use crate::bindings::guest::schedule;
use crate::instance::{Instance, exports};
use crate::{Compiled, PluginError};
use muster_model::plan::{Change, Plan, Priorities, Wait};
use muster_model::{JobId, PluginKind, PluginSetup, PluginVersion, Reason, Timestamp};
use rustc_hash::FxHashSet;

/// Changes go in calls of this many, so that a long replay stays within each call's deadline.
pub const CHANGES_A_CALL: usize = 4096;

/// A failure, and whose it is.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Fault {
    pub plugin: PluginVersion,
    pub error: Box<PluginError>,
}

pub fn blame((compiled, _): &(Compiled, PluginSetup)) -> impl Fn(PluginError) -> Fault {
    |error| Fault { plugin: compiled.plugin.clone(), error: Box::new(error) }
}

pub struct Team {
    pub(super) lineup: Lineup,
    /// How many changes and passes it has been through.
    pub(super) work: u64,
    priority: Ranker,
    /// It holds the topology plugin.
    scheduler: (Instance, schedule::Guest),
    /// Classes and groups go to the plugins only with a job, so that holding the job keeps a
    /// harmful one from them.
    told_classes: FxHashSet<u32>,
    told_groups: FxHashSet<u32>,
}

impl Team {
    /// Starts the lineup, replays the mirror to it, and has it make one pass.
    pub(super) fn rehearse(
        lineup: Lineup,
        mirror: &mut Mirror,
        now: Timestamp,
    ) -> Result<(Self, Plan), Fault> {
        let start = |member: &(Compiled, PluginSetup), kind| {
            Instance::start(&member.0, &member.1, kind).map_err(blame(member))
        };
        let priority =
            Ranker::new(start(&lineup.priority, PluginKind::Priority)?).map_err(blame(&lineup.priority))?;
        let mut scheduler = start(&lineup.scheduler, PluginKind::Scheduler)?;
        let topology = TopologyLink::new(start(&lineup.topology, PluginKind::Topology)?)
            .map_err(blame(&lineup.topology))?;
        scheduler.store.data_mut().topology = Some(Box::new(topology));
        let schedule = exports!(scheduler, schedule).map_err(blame(&lineup.scheduler))?;
        let scheduler = (scheduler, schedule);
        let mut team = Self {
            lineup,
            work: 0,
            priority,
            scheduler,
            told_classes: FxHashSet::default(),
            told_groups: FxHashSet::default(),
        };
        team.update(mirror.replay(), mirror, now)?;
        let plan = team.pass(mirror, now)?;
        Ok((team, plan))
    }

    /// The mirror must have had the changes already.
    pub(super) fn update(
        &mut self,
        changes: impl IntoIterator<Item = Change>,
        mirror: &Mirror,
        now: Timestamp,
    ) -> Result<(), Fault> {
        let (mut told, mut all_keys_expire) = (Vec::new(), false);
        let knows_jobs = !self.told_groups.is_empty();
        for change in changes {
            match &change {
                Change::Group(group) if !self.told_groups.contains(&group.id) => continue,
                Change::Yardsticks(_) => all_keys_expire = knows_jobs,
                Change::Class { id, .. } if !self.told_classes.contains(id) => continue,
                Change::ClassGone(id) if !self.told_classes.remove(id) => continue,
                Change::Queued(job) => {
                    // If either is gone, so is the job.
                    let Some((class, group)) =
                        mirror.classes.get(&job.class).zip(mirror.groups.get(&job.group))
                    else {
                        continue;
                    };
                    if self.told_classes.insert(job.class) {
                        told.push(Change::Class { id: job.class, class: class.clone() });
                    }
                    if self.told_groups.insert(job.group) {
                        told.push(Change::Group(group.clone()));
                    }
                }
                _ => {}
            }
            told.push(change);
            if told.len() >= CHANGES_A_CALL {
                self.work += told.len() as u64;
                self.tell(&std::mem::take(&mut told), now)?;
            }
        }
        self.work += told.len() as u64;
        told.extend(self.priority.take_expired(mirror, now));
        if all_keys_expire {
            told.extend(mirror.queue.values().copied().map(Change::Queued));
        }
        // Even if there is none, since ranks may move with time alone.
        let mut calls = told.chunks(CHANGES_A_CALL).chain(told.is_empty().then_some(&[][..]));
        calls.try_for_each(|changes| self.tell(changes, now))
    }

    fn tell(&mut self, changes: &[Change], now: Timestamp) -> Result<(), Fault> {
        if let Some(topology) = &mut self.scheduler.0.store.data_mut().topology {
            topology.update(changes).map_err(blame(&self.lineup.topology))?;
        }
        let (keys, ranks) = self.priority.update(changes, now).map_err(blame(&self.lineup.priority))?;
        let mut keys = keys.iter().map(|key| key.value);
        let changes = changes.iter().filter_map(|change| wit_change(change, &mut keys));
        let changes: Vec<_> = changes.chain(ranks.into_iter().map(schedule::Change::Rank)).collect();
        let (instance, schedule) = &mut self.scheduler;
        instance
            .call(|store| schedule.call_update(store, &changes))
            .map_err(|error| self.scheduling_fault(error))
    }

    /// The plan's starts are possible, but have no devices yet. The mirror is left as it was.
    pub(super) fn pass(&mut self, mirror: &mut Mirror, now: Timestamp) -> Result<Plan, Fault> {
        self.work += 1;
        let (instance, schedule) = &mut self.scheduler;
        let proposal = instance
            .call(|store| schedule.call_pass(store, now.seconds()))
            .map_err(|error| self.scheduling_fault(error))?;
        let (starts, preemptions) = check(proposal.starts, proposal.preemptions, mirror, now.seconds())
            .map_err(|cause| blame(&self.lineup.scheduler)(self.scheduler.0.failed(cause)))?;
        let wait = |wait: schedule::Wait| Wait {
            job: JobId(wait.job),
            reason: match wait.reason {
                schedule::Reason::Resources => Reason::Resources,
                schedule::Reason::Licenses => Reason::Licenses,
                schedule::Reason::Priority => Reason::Priority,
            },
            start: wait.start.map(Timestamp::from_seconds),
        };
        let waits = proposal.waits.into_iter().take(mirror.queue.len()).map(wait).collect();
        Ok(Plan { starts, preemptions, waits, complete: proposal.complete, ..Plan::default() })
    }

    /// The keys and ranks given since this was last called.
    pub fn take_priorities(&mut self) -> Priorities {
        std::mem::take(&mut self.priority.given)
    }

    fn scheduling_fault(&mut self, error: PluginError) -> Fault {
        match self.scheduler.0.store.data_mut().topology.as_mut().and_then(|link| link.failure.take()) {
            Some(error) => blame(&self.lineup.topology)(error),
            None => blame(&self.lineup.scheduler)(error),
        }
    }
}
