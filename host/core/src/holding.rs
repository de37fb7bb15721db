//! Books what a running job holds and is charged, and tells the planner.

use crate::Core;
use crate::accounts::{Bound, Meterage};
use crate::runs::{Progress, Run};
use crate::settle::limit_reached;
use muster_fit::{Amount, CPUS, Cap, Claim, Holding};
use muster_model::accounts::{Limit, NORMAL};
use muster_model::plan::{Change, Running};
use muster_model::record::PastRun;
use muster_model::*;
use std::sync::Arc;

pub fn cpu_ids(share: &NodeShare) -> impl Iterator<Item = u32> + '_ {
    share.cpu_ids.iter().flat_map(|&(first, last)| first..=last)
}

fn shares(job: &Job) -> impl Iterator<Item = &NodeShare> {
    job.allocation.iter().flat_map(|allocation| &allocation.nodes)
}

impl Core {
    /// Books what the job's allocation names. Its nodes' progress is unknown if it was `restored`.
    pub(crate) fn occupy(&mut self, id: JobId, restored: bool) {
        let job = self.table[id].job.clone();
        let (mut running, mut lent) = (Running { job: id, ..Running::default() }, Vec::new());
        for share in shares(&job) {
            let index = self.cluster.intern_node(share.node.as_str());
            let mut usage = vec![share.cpus.into(), share.memory_mib];
            for gres in &share.gres {
                self.cluster.intern_gres(&gres.name, &gres.model, &mut self.changes);
            }
            self.cluster.count_gres(&mut usage, &share.gres);
            let node = &mut self.cluster.nodes[index as usize];
            share.gres.iter().for_each(|gres| node.pool.take(gres));
            match job.suspension {
                Some(_) => lent.push(cpu_ids(share).collect()),
                None => node.pool.set_busy(&share.cpu_ids, true),
            }
            running.cpu_ids.extend((!node.pool.gres.is_empty()).then(|| (index, share.cpu_ids.clone())));
            node.jobs.insert(id);
            running.claim.holdings.push(Holding { node: index, usage });
            running.gres.extend((!share.gres.is_empty()).then(|| (index, share.gres.clone())));
        }
        self.cluster.ledger.take(&running.claim);
        let with_devices: Vec<u32> = running.gres.iter().map(|(node, _)| *node).collect();
        let progress =
            vec![if restored { Progress::Unknown } else { Progress::Unsent }; running.claim.holdings.len()];
        self.table[id].run = Some(Box::new(Run {
            running: Arc::new(running),
            is_told: false,
            lent,
            billed: None,
            exposure: None,
            progress,
            announced_until: self.now,
            steps: Default::default(),
            ran_out_of_memory: false,
            blocked: Default::default(),
        }));
        self.rebook(id);
        with_devices.into_iter().for_each(|node| self.reblock(node));
        if job.state == JobState::Suspended {
            self.sleepers.insert(id);
            self.sleepers_stirred = true;
        }
    }

    /// Works out again what a running job holds and is charged, after a change to it or to its limits.
    pub(crate) fn rebook(&mut self, id: JobId) {
        let group = self.group_of(id);
        let entry = &self.table[id];
        let Some(run) = &entry.run else { return };
        let mut claim = self.whole_claim(id);
        let limit = entry.spec.request.time_limit.unwrap_or(TimeLimit::UNLIMITED);
        let meterage = self.meterage(id, &claim.licenses, muster_fit::end(0, limit.0));
        let billing = meterage.billing(|charge| charge.amount(&claim.holdings));
        let exposure = self.exposure(group, meterage.partition);
        let charged: Vec<Amount> = self.charged(group, &meterage, &claim.holdings, |_| true).collect();
        claim.licenses.extend(charged);
        for (holding, lent) in claim.holdings.iter_mut().zip(&run.lent) {
            holding.usage[CPUS] -= u64::from(lent.len());
        }

        // After the charges, since these count against no limit.
        for holding in &mut claim.holdings {
            run.blocked
                .get(&holding.node)
                .into_iter()
                .for_each(|blocked| self.cluster.count_gres(&mut holding.usage, blocked));
        }

        let told = &self.book.groups[group as usize].told;
        let factor = self
            .cluster
            .accounts
            .qos
            .get(told.qos.as_deref().unwrap_or(NORMAL))
            .and_then(|qos| qos.usage_factor);
        let rate = billing.unwrap_or(entry.job.size.cpus.into()) * factor.unwrap_or(1.0);
        let billed = entry.job.suspension.is_none().then_some((told.member, rate));
        let billing = billing.map(|billing| billing as u64);
        if entry.job.billing != billing {
            self.table.edit(id).billing = billing;
        }
        self.bill(id, billed);
        self.table.unsettled.insert(id);
        let Some(run) = &mut self.table[id].run else { return };
        run.exposure = exposure;
        if run.running.claim != claim {
            self.cluster.ledger.release(&run.running.claim);
            self.cluster.ledger.take(&claim);
            (Arc::make_mut(&mut run.running).claim, run.is_told) = (claim, false);
        }
    }

    /// Has a node's counts show what shares block, so that no scheduler plans on a GPU whose shard is in use.
    fn reblock(&mut self, index: u32) {
        let node = &self.cluster.nodes[index as usize];
        if !node.pool.has_parts() {
            return;
        }
        let held = |&id: &JobId| {
            shares(&self.table[id].job)
                .find(|share| share.node == node.name)
                .map_or(&[][..], |share| &share.gres)
        };
        let blocked: Vec<_> =
            node.jobs.iter().copied().zip(node.pool.blocked_by_each(node.jobs.iter().map(held))).collect();
        for (id, blocked) in blocked {
            if self.table[id]
                .run
                .as_mut()
                .is_some_and(|run| run.blocked.insert(index, blocked.clone()) != Some(blocked))
            {
                self.rebook(id);
            }
        }
    }

    /// A running job's nodes and licences, with any CPUs that it has lent.
    fn whole_claim(&self, id: JobId) -> Claim {
        let entry = &self.table[id];
        let mut holdings =
            entry.run.as_ref().map(|run| run.running.claim.holdings.clone()).unwrap_or_default();
        for (holding, share) in holdings.iter_mut().zip(shares(&entry.job)) {
            holding.usage.truncate(plan::FIRST_GRES);
            holding.usage[CPUS] = share.cpus.into();
            self.cluster.count_gres(&mut holding.usage, &share.gres);
        }
        let licenses = entry.spec.request.licenses().iter().filter_map(|asked| self.cluster.license(asked));
        Claim { holdings, licenses: licenses.collect() }
    }

    fn meterage<'a>(&'a self, id: JobId, licenses: &'a [Amount], seconds: u64) -> Meterage<'a> {
        let name = self.table[id].job.allocation.as_ref().map(|allocation| &allocation.partition);
        let partition = self
            .cluster
            .partitions
            .iter()
            .map(|(partition, _)| partition)
            .find(|known| Some(&known.name) == name);
        Meterage { cluster: &self.cluster, partition, licenses, seconds }
    }

    /// What a job counts for against each `wanted` limit that it shares.
    fn charged<'a>(
        &'a self,
        group: u32,
        meterage: &'a Meterage,
        holdings: &'a [Holding],
        wanted: fn(&Limit) -> bool,
    ) -> impl Iterator<Item = Amount> + 'a {
        let accesses = self.book.groups[group as usize].standing.0.partitions.iter();
        let own =
            accesses.filter(|access| meterage.partition.is_some_and(|own| own.name == access.partition.0));
        own.flat_map(|access| &access.bounds).filter_map(move |bound| match bound {
            Bound::Shared(counter, limit) if wanted(limit) => Some(Amount {
                resource: *counter,
                count: meterage.charge(limit, Cap::Shared(*counter))?.amount(holdings),
            }),
            _ => None,
        })
    }

    /// Sets to whom a running job's usage goes, and at what rate.
    fn bill(&mut self, id: JobId, billed: Option<(u32, f64)>) {
        let Some(run) = self.table[id].run.as_mut().filter(|run| run.billed != billed) else { return };
        if let Some((member, rate)) = std::mem::replace(&mut run.billed, billed) {
            self.members.end(member, rate, self.now);
        }
        if let Some((member, rate)) = billed {
            self.members.begin(member, rate, self.now);
        }
    }

    /// Frees the CPUs that a job has not lent.
    pub(crate) fn release_cpus(&mut self, id: JobId) {
        let entry = &self.table[id];
        let Some(run) = &entry.run else { return };
        for (at, (index, share)) in run.nodes().zip(shares(&entry.job)).enumerate() {
            let held = cpu_ids(share).filter(|&cpu| run.lent.get(at).is_none_or(|lent| !lent.contains(cpu)));
            held.for_each(|cpu| self.cluster.nodes[index as usize].pool.busy_cpus.remove(cpu));
        }
    }

    pub(crate) fn vacate(&mut self, id: JobId) {
        self.close_accounts(id);
        self.release_cpus(id);
        let entry = &mut self.table[id];
        let Some(run) = entry.run.take() else { return };
        self.cluster.ledger.release(&run.running.claim);
        for (index, share) in run.nodes().zip(shares(&entry.job)) {
            let node = &mut self.cluster.nodes[index as usize];
            share.gres.iter().for_each(|gres| node.pool.release(gres));
            node.jobs.remove(&id);
        }
        self.changes.push(Change::Ended(id));
        run.running.gres.iter().for_each(|(node, _)| self.reblock(*node));
        self.sleepers_stirred = true;
    }

    /// Ends a run's billing, takes what it used from its budgets, and adds it to its owner's history.
    fn close_accounts(&mut self, id: JobId) {
        self.bill(id, None);
        let group = self.group_of(id);
        let (job, request) = (&self.table[id].job, &self.table[id].spec.request);
        let seconds = job.elapsed_ms(self.now).div_ceil(1000);
        // A run that was cut short says nothing of how long the next will take.
        if !matches!(job.ending, Some(JobState::Pending | JobState::Preempted | JobState::NodeFail)) {
            let limit = request.time_limit.unwrap_or(TimeLimit::UNLIMITED);
            let run = PastRun(limit.0, job.size.cpus, seconds.try_into().unwrap_or(u32::MAX), self.now);
            self.members.remember(self.book.groups[group as usize].told.member, run, self.now);
        }
        if !self.book.counters.is_empty() {
            let claim = self.whole_claim(id);
            let meterage = self.meterage(id, &claim.licenses, seconds);
            let spent: Vec<Amount> =
                self.charged(group, &meterage, &claim.holdings, Limit::is_budget).collect();
            spent.into_iter().for_each(|amount| self.spend(amount));
        }
    }

    /// Tells the planner of a run that is new or has changed.
    pub(crate) fn tell_planner_of_run(&mut self, id: JobId) {
        let entry = &self.table[id];
        if entry.run.is_none() {
            return;
        }
        let (job, prey) = (&entry.job, self.prey(id));
        let open_ended =
            |from: Option<Timestamp>| muster_fit::end(from.unwrap_or_default().seconds(), u32::MAX);
        let by_limit = limit_reached(job, &entry.spec.request).filter(|_| job.suspended_at.is_none());
        let going = job.end.filter(|_| prey.is_some()).or(job.eviction().map(|(until, _)| until));
        let end = by_limit.into_iter().chain(going).min();
        let end = end.map_or_else(|| open_ended(job.suspended_at.or(job.start)), Timestamp::seconds);
        let Some(run) = &mut self.table[id].run else { return };
        if !std::mem::replace(&mut run.is_told, true) || (run.running.end, run.running.prey) != (end, prey) {
            let running = Arc::make_mut(&mut run.running);
            (running.end, running.prey) = (end, prey);
            self.changes.push(Change::Running(run.running.clone()));
        }
    }
}
