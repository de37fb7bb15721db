//! The priority plugin, and the keys that it wants to give again.

use super::mirror::Mirror;
use crate::PluginError;
use crate::bindings::guest::{prioritize, schedule};
use crate::instance::{Instance, exports};
use muster_fit::IdMap;
use muster_model::plan::{Change, Priorities, Queued, Scale};
use muster_model::record::PastRun;
use muster_model::{JobId, Timestamp};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// The most expired keys that one pass renews, so that a deep queue cannot hold it up.
const MAX_RENEWALS: usize = 4096;

pub struct Ranker {
    instance: Instance,
    exports: prioritize::Guest,
    groups: FxHashSet<u32>,
    /// In seconds, which a `u32` holds until 2106.
    expiries: BTreeSet<(u32, JobId)>,
    expiry_of: IdMap<u32>,
    /// Since they were last taken.
    pub given: Priorities,
}

impl Ranker {
    pub fn new(mut instance: Instance) -> Result<Self, PluginError> {
        let exports = exports!(instance, prioritize)?;
        let (groups, expiries, expiry_of, given) = Default::default();
        Ok(Self { instance, exports, groups, expiries, expiry_of, given })
    }

    /// The queued jobs whose keys have expired.
    pub fn take_expired(&mut self, mirror: &Mirror, now: Timestamp) -> Vec<Change> {
        let due =
            self.expiries.iter().take_while(|&&(at, _)| u64::from(at) <= now.seconds()).take(MAX_RENEWALS);
        let due: Vec<JobId> = due.map(|&(_, job)| job).collect();
        due.iter().for_each(|&job| self.set_expiry(job, None));
        due.iter().filter_map(|job| mirror.queue.get(job.0)).copied().map(Change::Queued).collect()
    }

    /// Gives a key for each job that is queued, in order, and the ranks that changed.
    pub fn update(
        &mut self,
        changes: &[Change],
        now: Timestamp,
    ) -> Result<(Vec<prioritize::Key>, Vec<schedule::Rank>), PluginError> {
        let facts: Vec<_> = changes.iter().filter_map(fact).collect();
        let queued =
            |change: &Change| if let Change::Queued(job) = change { Some(wit_job(job, now)) } else { None };
        let jobs: Vec<_> = changes.iter().filter_map(queued).collect();
        let prioritize::Ranking { keys, ranks, scale } =
            self.instance.call(|store| self.exports.call_update(store, &facts, &jobs, now.seconds()))?;
        if keys.len() != jobs.len() {
            return Err(self.instance.failed(format!("it gave {} keys for {} jobs", keys.len(), jobs.len())));
        }
        let mut given = keys.iter();
        for change in changes {
            match change {
                // A group starts at 0, whatever an earlier plugin gave it.
                Change::Group(group) if self.groups.insert(group.id) => self.given.ranks.push((group.id, 0)),
                Change::Queued(Queued { job, .. }) => {
                    let Some(key) = given.next() else { break };
                    self.given.keys.push((*job, key.value));
                    self.set_expiry(*job, key.expires.map(|at| at.max(now.seconds() + 1)));
                }
                Change::Unqueued(job) => self.set_expiry(*job, None),
                _ => {}
            }
        }
        if let Some(rank) = ranks.iter().find(|rank| !self.groups.contains(&rank.group)) {
            return Err(self.instance.failed(format!("it ranked group {}, and there is none", rank.group)));
        }
        let ranks: Vec<_> = ranks
            .into_iter()
            .map(|prioritize::Rank { group, rank }| schedule::Rank { group, rank })
            .collect();
        self.given.ranks.extend(ranks.iter().map(|rank| (rank.group, rank.rank)));
        self.given.scale = Some(Scale { zero: scale.zero, unit: scale.unit });
        Ok((keys, ranks))
    }

    pub fn explain(&mut self, jobs: &[Queued], now: Timestamp) -> Result<prioritize::Report, PluginError> {
        let jobs: Vec<_> = jobs.iter().map(|job| wit_job(job, now)).collect();
        self.instance.call(|store| self.exports.call_explain(store, &jobs, now.seconds()))
    }

    fn set_expiry(&mut self, job: JobId, expiry: Option<u64>) {
        let expiry = expiry.and_then(|at| u32::try_from(at).ok());
        let old = match expiry {
            Some(at) => self.expiry_of.insert(job.0, at),
            None => self.expiry_of.remove(job.0),
        };
        old.map(|at| self.expiries.remove(&(at, job)));
        self.expiries.extend(expiry.map(|at| (at, job)));
    }
}

fn wit_job(job: &Queued, now: Timestamp) -> prioritize::Job {
    prioritize::Job {
        id: job.job.0,
        group: job.group,
        eligible: job.eligible.seconds(),
        waited: now.seconds().saturating_sub(job.eligible.seconds()),
        nice: job.nice,
        time_limit: job.time_limit,
        nodes: job.nodes,
        cpus: job.cpus,
        billing: job.billing,
        partition_priority: job.partition_priority,
    }
}

fn fact(change: &Change) -> Option<prioritize::Fact> {
    use prioritize::Fact;
    Some(match change {
        Change::Yardsticks(yardsticks) => Fact::Cluster(prioritize::Cluster {
            cpus: yardsticks.cpus,
            half_life: yardsticks.half_life,
            top_qos_priority: yardsticks.top_qos_priority,
            top_partition_priority: yardsticks.top_partition_priority,
        }),
        &Change::Member(id, Some(member)) => Fact::Member(prioritize::Member {
            id,
            parent: member.parent,
            is_user: member.is_user,
            shares: member.shares,
        }),
        &Change::Member(id, None) => Fact::MemberGone(id),
        Change::Unqueued(job) => Fact::JobGone(job.0),
        Change::Tally(member, tally) => {
            let muster_fit::Meter { usage, since, rate } = tally.meter();
            let run = |&PastRun(time_limit, cpus, ran, end)| prioritize::PastRun {
                time_limit,
                cpus,
                ran,
                end: end.seconds(),
            };
            Fact::Usage(prioritize::Usage {
                member: *member,
                usage,
                since,
                rate,
                recent: tally.recent.iter().map(run).collect(),
            })
        }
        Change::Group(group) => Fact::Group(prioritize::Group {
            id: group.id,
            uid: group.uid,
            account: group.account.clone(),
            qos: group.qos.clone(),
            member: group.member,
            qos_priority: group.qos_priority,
        }),
        _ => return None,
    })
}
