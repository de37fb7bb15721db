//! Live instances of a lineup, and the check of what they decide.

use super::Lineup;
use super::mirror::Mirror;
use super::topology::{TopologyLink, fit_shares, wit_node, wit_spread};
use crate::bindings::guest::{prioritize, schedule};
use crate::instance::{Instance, exports};
use crate::{Compiled, PluginError};
use muster_fit::{Amount, Claim, Shape};
use muster_model::plan::{Change, Part, Plan, Running, Start, Wait};
use muster_model::{JobId, PluginKind, PluginSetup, PluginVersion, Reason, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

/// Changes go in calls of this many, so that a long replay stays within each call's deadline.
const CHANGES_A_CALL: usize = 4096;

/// A failure, and whose it is.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Fault {
    pub plugin: PluginVersion,
    pub error: Box<PluginError>,
}

fn blame((compiled, _): &(Compiled, PluginSetup)) -> impl Fn(PluginError) -> Fault {
    |error| Fault { plugin: compiled.plugin.clone(), error: Box::new(error) }
}

pub struct Team {
    pub(super) lineup: Lineup,
    /// How many changes and passes it has been through.
    pub(super) work: u64,
    priority: (Instance, prioritize::Guest),
    /// It holds the topology plugin.
    scheduler: (Instance, schedule::Guest),
    /// Classes and groups go to the plugins only with a job, so that holding the job keeps a
    /// harmful one from them.
    told_classes: FxHashSet<u32>,
    told_groups: FxHashSet<u32>,
    new_keys: Vec<(JobId, i64)>,
    new_ranks: Vec<(u32, i64)>,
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
        let mut priority = start(&lineup.priority, PluginKind::Priority)?;
        let mut scheduler = start(&lineup.scheduler, PluginKind::Scheduler)?;
        let topology = TopologyLink::new(start(&lineup.topology, PluginKind::Topology)?)
            .map_err(blame(&lineup.topology))?;
        scheduler.store.data_mut().topology = Some(Box::new(topology));
        let prioritize = exports!(priority, prioritize).map_err(blame(&lineup.priority))?;
        let schedule = exports!(scheduler, schedule).map_err(blame(&lineup.scheduler))?;
        let (priority, scheduler) = ((priority, prioritize), (scheduler, schedule));
        let mut team = Self {
            lineup,
            work: 0,
            priority,
            scheduler,
            told_classes: FxHashSet::default(),
            told_groups: FxHashSet::default(),
            new_keys: Vec::new(),
            new_ranks: Vec::new(),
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
        let mut told = Vec::new();
        for change in changes {
            match &change {
                Change::Group(_) => continue,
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
        }
        self.work += told.len() as u64;
        for changes in told.chunks(CHANGES_A_CALL) {
            if let Some(topology) = &mut self.scheduler.0.store.data_mut().topology {
                topology.update(changes).map_err(blame(&self.lineup.topology))?;
            }
            let changes = self.prioritize(changes, now).map_err(blame(&self.lineup.priority))?;
            let (instance, schedule) = &mut self.scheduler;
            instance
                .call(|store| schedule.call_update(store, &changes))
                .map_err(|error| self.scheduling_fault(error))?;
        }
        Ok(())
    }

    /// The plan's starts are possible, but have no devices yet. The mirror is left as it was.
    pub(super) fn pass(&mut self, mirror: &mut Mirror, now: Timestamp) -> Result<Plan, Fault> {
        self.work += 1;
        let (instance, schedule) = &mut self.scheduler;
        let proposal = instance
            .call(|store| schedule.call_pass(store, now.seconds()))
            .map_err(|error| self.scheduling_fault(error))?;
        let mut claims = Vec::new();
        let starts = check(proposal.starts, mirror, &mut claims);
        claims.iter().for_each(|claim| mirror.ledger.release(claim));
        let starts = starts.map_err(|cause| blame(&self.lineup.scheduler)(self.scheduler.0.failed(cause)))?;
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
        Ok(Plan { starts, waits, ..Plan::default() })
    }

    /// The keys and ranks given since this was last called.
    #[expect(clippy::type_complexity)]
    pub fn take_priorities(&mut self) -> (Vec<(JobId, i64)>, Vec<(u32, i64)>) {
        (std::mem::take(&mut self.new_keys), std::mem::take(&mut self.new_ranks))
    }

    fn scheduling_fault(&mut self, error: PluginError) -> Fault {
        match self.scheduler.0.store.data_mut().topology.as_mut().and_then(|link| link.failure.take()) {
            Some(error) => blame(&self.lineup.topology)(error),
            None => blame(&self.lineup.scheduler)(error),
        }
    }

    /// The changes as the scheduler takes them, with keys and ranks from the priority plugin.
    fn prioritize(
        &mut self,
        changes: &[Change],
        now: Timestamp,
    ) -> Result<Vec<schedule::Change>, PluginError> {
        let (mut groups, mut jobs) = (Vec::new(), Vec::new());
        for change in changes {
            match change {
                Change::Group(group) => groups.push(prioritize::Group {
                    id: group.id,
                    uid: group.uid,
                    account: group.account.clone(),
                    qos: group.qos.clone(),
                }),
                Change::Queued(job) => jobs.push(prioritize::Job {
                    id: job.job.0,
                    group: job.group,
                    eligible: job.eligible.seconds(),
                    nice: job.nice,
                    time_limit: job.time_limit,
                    nodes: job.nodes,
                    cpus: job.cpus,
                }),
                _ => {}
            }
        }
        let (instance, prioritize) = &mut self.priority;
        let (keys, ranks) = instance.call(|store| {
            if !groups.is_empty() {
                prioritize.call_add_groups(&mut *store, &groups)?;
            }
            let keys = if jobs.is_empty() { Vec::new() } else { prioritize.call_keys(&mut *store, &jobs)? };
            Ok((keys, prioritize.call_ranks(store, now.seconds())?))
        })?;
        if keys.len() != jobs.len() {
            return Err(instance.failed(format!("it gave {} keys for {} jobs", keys.len(), jobs.len())));
        }
        self.new_keys.extend(jobs.iter().map(|job| JobId(job.id)).zip(keys.iter().copied()));
        // A group starts at 0, whatever an earlier plugin gave it.
        self.new_ranks.extend(
            groups.iter().map(|group| (group.id, 0)).chain(ranks.iter().map(|rank| (rank.group, rank.rank))),
        );
        let mut keys = keys.into_iter();
        let ranks = ranks
            .iter()
            .map(|rank| schedule::Change::Rank(schedule::Rank { group: rank.group, rank: rank.rank }));
        Ok(changes.iter().filter_map(|change| wit_change(change, &mut keys)).chain(ranks).collect())
    }
}

/// Checks each start against what the scheduler was told, so that any misfit is its own fault.
/// What it takes from the ledger is added to `claims`.
fn check(
    proposed: Vec<schedule::Start>,
    mirror: &mut Mirror,
    claims: &mut Vec<Claim>,
) -> Result<Vec<Start>, String> {
    let mut started: FxHashMap<u32, u32> = FxHashMap::default();
    let check_one = |schedule::Start { job, choice, parts }| {
        let count = started.entry(job).or_default();
        *count += 1;
        let queued = mirror.queue.get(&JobId(job)).filter(|queued| *count <= queued.count);
        let class = queued
            .and_then(|queued| mirror.classes.get(&queued.class))
            .ok_or(format!("it started job {job}, which is not queued"))?;
        let shapes = class.choices.get(choice as usize).filter(|shapes| shapes.len() == parts.len());
        let shapes =
            shapes.ok_or_else(|| format!("it started job {job} in a shape that the job does not have"))?;
        let mut checked = Vec::new();
        for (shape, shares) in shapes.iter().zip(parts) {
            let mut shares = fit_shares(&shares);
            shares.sort_by_key(|share| share.node);
            mirror
                .ledger
                .check(shape, &shares)
                .map_err(|misfit| format!("its placement of job {job} is impossible: {misfit}"))?;
            let claim = mirror.ledger.claim(shape, &shares);
            mirror.ledger.take(&claim);
            claims.push(claim);
            checked.push(Part { shares, gres: Vec::new() });
        }
        Ok(Start { job: JobId(job), class: class.clone(), choice: choice as usize, parts: checked })
    };
    proposed.into_iter().map(check_one).collect()
}

fn wit_change(change: &Change, keys: &mut impl Iterator<Item = i64>) -> Option<schedule::Change> {
    use schedule::Change as Wit;
    Some(match change {
        Change::Resources(_) | Change::Switches(_) | Change::Group(_) => return None,
        Change::Node { index, node, .. } => Wit::Node(wit_node(*index, node)),
        Change::License(total) => Wit::License(wit_amount(total)),
        Change::Class { id, class } => {
            let choices = class.choices.iter().map(|parts| parts.iter().map(wit_shape).collect());
            Wit::Class(schedule::Class { id: *id, choices: choices.collect() })
        }
        Change::ClassGone(id) => Wit::ClassGone(*id),
        Change::Queued(job) => Wit::Queued(schedule::Queued {
            job: job.job.0,
            class: job.class,
            group: job.group,
            key: keys.next()?,
            count: job.count,
        }),
        Change::Unqueued(job) => Wit::Unqueued(job.0),
        Change::Running(running) => {
            let Running { job, end, claim, .. } = &**running;
            let holdings = claim
                .holdings
                .iter()
                .map(|holding| schedule::Holding { node: holding.node, usage: holding.usage.clone() });
            Wit::Running(schedule::Running {
                job: job.0,
                end: *end,
                holdings: holdings.collect(),
                licenses: claim.licenses.iter().map(wit_amount).collect(),
            })
        }
        Change::Ended(job) => Wit::Ended(job.0),
    })
}

fn wit_amount(&Amount { resource, count }: &Amount) -> schedule::Amount {
    schedule::Amount { resource, count }
}

fn wit_shape(shape: &Shape) -> schedule::Shape {
    let demand = |demand: &muster_fit::Demand| schedule::Demand {
        resource: demand.resource,
        per_node: demand.per_node,
        per_unit: demand.per_unit,
        at_least: demand.at_least,
    };
    schedule::Shape {
        partition: shape.partition,
        time_limit: shape.time_limit,
        eligible: shape.eligible.words().to_vec(),
        spread: wit_spread(&shape.spread),
        max_units_per_node: shape.max_units_per_node,
        demands: shape.demands.iter().map(demand).collect(),
        memory_per_cpu: shape.memory_per_cpu,
        whole_cores: shape.whole_cores,
        exclusive: shape.exclusive,
        all_memory: shape.all_memory,
        licenses: shape.licenses.iter().map(wit_amount).collect(),
    }
}
