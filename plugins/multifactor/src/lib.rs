//! A weighted sum of age, fair share, size, QOS and partition, less nice.
//!
//! Every job ages at the same rate, so a key counts its age from the epoch and need not change.
//! Fair share and QOS are ranks of groups.

mod fair_tree;

use fair_tree::Tree;
use muster_sdk::priority::{Cluster, Group, Job, Member, Priority, Rank, Scale, Standing, Usage, Weight};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Keys and ranks count in these parts of a point, so that a second of age tells.
const UNIT: u32 = 1024;
/// A job at the greatest age gets a new key after this part of that age, and gains that much meanwhile.
const CAP_STEPS: u64 = 100;
const MAX_WEIGHT: u32 = 1_000_000_000;

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Weights {
    age: u32,
    fair_share: u32,
    size: u32,
    partition: u32,
    qos: u32,
    favor_small: bool,
    max_age_minutes: u32,
}

impl Default for Weights {
    fn default() -> Self {
        Self {
            age: 1000,
            fair_share: 10_000,
            size: 0,
            partition: 1000,
            qos: 10_000,
            favor_small: false,
            max_age_minutes: 7 * 24 * 60,
        }
    }
}

#[derive(Default)]
struct Multifactor {
    weights: Weights,
    cluster: Option<Cluster>,
    tree: Tree,
    /// Each with the rank that it was last given.
    groups: BTreeMap<u32, (Group, i64)>,
    groups_changed: bool,
}

fn part(value: impl Into<u64>, whole: Option<impl Into<u64>>) -> f64 {
    whole
        .map(Into::into)
        .filter(|&whole| whole > 0)
        .map_or(0.0, |whole| (value.into() as f64 / whole as f64).min(1.0))
}

fn points(weight: u32, factor: f64) -> i64 {
    (f64::from(weight) * factor * f64::from(UNIT)).round() as i64
}

impl Multifactor {
    fn max_age(&self) -> u64 {
        u64::from(self.weights.max_age_minutes) * 60
    }

    /// What a job would have gained by `time`, had it waited since the epoch with no cap.
    fn aged(&self, time: u64) -> i64 {
        let gained = u128::from(time) * u128::from(self.weights.age) * u128::from(UNIT);
        (gained / u128::from(self.max_age())) as i64
    }

    fn size(&self, job: &Job) -> f64 {
        let share = part(job.cpus, self.cluster.map(|cluster| cluster.cpus));
        if self.weights.favor_small { 1.0 - share } else { share }
    }

    fn partition(&self, job: &Job) -> f64 {
        part(job.partition_priority, self.cluster.map(|cluster| cluster.top_partition_priority))
    }
}

fn qos(group: &Group, cluster: Option<Cluster>) -> f64 {
    part(group.qos_priority, cluster.map(|cluster| cluster.top_qos_priority))
}

impl Priority for Multifactor {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.weights = settings.parse()?;
        let Weights { age, fair_share, size, partition, qos, max_age_minutes, .. } = self.weights;
        if [age, fair_share, size, partition, qos].iter().any(|&weight| weight > MAX_WEIGHT) {
            return Err(format!("a weight is at most {MAX_WEIGHT}"));
        }
        if max_age_minutes < 10 { Err("max_age_minutes is at least 10".into()) } else { Ok(()) }
    }

    fn add_group(&mut self, group: Group) {
        let rank = self.groups.get(&group.id).map_or(0, |(_, rank)| *rank);
        self.groups.insert(group.id, (group, rank));
        self.groups_changed = true;
    }

    fn set_cluster(&mut self, cluster: Cluster) {
        self.tree.set_half_life(cluster.half_life);
        (self.cluster, self.groups_changed) = (Some(cluster), true);
    }

    fn set_member(&mut self, id: u32, member: Option<Member>) {
        self.tree.set_member(id, member);
    }

    fn set_usage(&mut self, usage: Usage) {
        self.tree.set_usage(usage);
    }

    fn key(&mut self, job: &Job) -> i64 {
        if let Some((group, _)) = self.groups.get(&job.group) {
            self.tree.check_drift(group.member, job.eligible + job.waited);
        }
        let ages_from = job.eligible + job.waited.saturating_sub(self.max_age());
        points(self.weights.size, self.size(job)) + points(self.weights.partition, self.partition(job))
            - i64::from(job.nice) * i64::from(UNIT)
            - self.aged(ages_from)
    }

    fn key_expires(&mut self, job: &Job) -> Option<u64> {
        let capped = job.eligible + job.waited.max(self.max_age());
        (self.weights.age > 0).then(|| capped + self.max_age() / CAP_STEPS)
    }

    fn ranks(&mut self, now: u64) -> Vec<Rank> {
        let reranked = self.weights.fair_share > 0 && self.tree.refresh(now);
        if !(std::mem::take(&mut self.groups_changed) || reranked) {
            return Vec::new();
        }
        let changed = self.groups.values_mut().filter_map(|(group, last)| {
            let rank = points(self.weights.fair_share, self.tree.factor(group.member))
                + points(self.weights.qos, qos(group, self.cluster));
            (std::mem::replace(last, rank) != rank).then_some(Rank { group: group.id, rank })
        });
        changed.collect()
    }

    fn scale(&self, now: u64) -> Scale {
        Scale { zero: -self.aged(now), unit: UNIT }
    }

    fn weights(&self) -> Vec<Weight> {
        let Weights { age, fair_share, size, partition, qos, .. } = self.weights;
        let all = [
            ("age", age),
            ("fairshare", fair_share),
            ("jobsize", size),
            ("partition", partition),
            ("qos", qos),
        ];
        all.map(|(name, weight)| Weight { name: name.into(), weight: weight.into() }).into()
    }

    fn factors(&mut self, job: &Job) -> Vec<f64> {
        self.tree.refresh(job.eligible + job.waited);
        let group = self.groups.get(&job.group).map(|(group, _)| group);
        vec![
            part(job.waited, Some(self.max_age())),
            group.map_or(0.0, |group| self.tree.factor(group.member)),
            self.size(job),
            self.partition(job),
            group.map_or(0.0, |group| qos(group, self.cluster)),
        ]
    }

    fn standings(&mut self, now: u64) -> Vec<Standing> {
        self.tree.refresh(now);
        self.tree.standings()
    }
}

muster_sdk::export_priority!(Multifactor::default(), Manifest::new().settings(&Weights::default()));

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400;

    fn job(eligible: u64, now: u64) -> Job {
        let waited = now - eligible;
        Job {
            id: 1,
            group: 0,
            eligible,
            waited,
            nice: 0,
            time_limit: 60,
            nodes: 1,
            cpus: 1,
            billing: 1,
            partition_priority: 0,
        }
    }

    #[test]
    fn a_key_ages_without_changing_until_the_job_is_as_old_as_counts() {
        let (mut plugin, born) = (Multifactor::default(), 20_000 * DAY);
        let shown = |plugin: &Multifactor, key: i64, now| (key - plugin.scale(now).zero + 512) / 1024;
        let key = plugin.key(&job(born, born));
        assert_eq!([0, 7 * DAY / 2, 7 * DAY].map(|age| shown(&plugin, key, born + age)), [0, 500, 1000]);
        assert_eq!(plugin.key_expires(&job(born, born)), Some(born + 7 * DAY + 7 * DAY / 100));
        let old_key = plugin.key(&job(born, born + 30 * DAY));
        assert_eq!(shown(&plugin, old_key, born + 30 * DAY), 1000);
    }
}
