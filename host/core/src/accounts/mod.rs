//! Accounts as the core applies them: who may run where, within which limits, and what they have used.

mod charges;
mod members;
mod standing;
mod submitted;
pub mod words;

pub use charges::{Meterage, scaled};
pub use members::Members;
pub use standing::{Access, Bound, Standing, StandingRef};
pub use submitted::Counted;

use crate::Core;
use muster_fit::Amount;
use muster_model::accounts::*;
use muster_model::plan::{self, Change};
use muster_model::record::Write;
use muster_model::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// The jobs of one user, account and QOS.
pub struct Group {
    pub told: plan::Group,
    pub user: String,
    pub standing: StandingRef,
}

/// A limit that jobs share.
pub struct Counter {
    pub rule: Rule,
    pub most: u64,
    /// For a limit on submissions, which the ledger does not keep.
    pub submitted: u64,
}

type GroupKey = (u32, Option<String>, Option<String>);

#[derive(Default)]
pub struct Book {
    pub groups: Vec<Group>,
    /// By index among the ledger's licences.
    pub counters: FxHashMap<u32, Counter>,
    /// What finished runs have used of each budget.
    pub spent: HashMap<Rule, u64>,
    group_ids: ahash::HashMap<GroupKey, u32>,
    counter_ids: HashMap<Rule, u32>,
    /// Groups that stand alike share one, and so share their classes.
    standings: HashSet<Arc<Standing>>,
    qos_ids: HashMap<String, u32>,
}

impl Book {
    pub fn qos_id(&mut self, name: &str) -> u32 {
        let next = self.qos_ids.len() as u32;
        *self.qos_ids.entry(name.into()).or_insert(next)
    }
}

impl Core {
    pub fn accounts(&self) -> Arc<Accounts> {
        self.cluster.accounts.clone()
    }

    /// The uid and name of those who have had jobs since the start, the newest first. Some may come twice.
    pub fn latest_users(&self) -> impl Iterator<Item = (u32, String)> {
        self.book.groups.iter().rev().map(|group| (group.told.uid, group.user.clone()))
    }

    pub fn update_accounts(&mut self, caller: &User, update: AccountsUpdate) -> Result<(), Refusal> {
        let reach = self.roles.require(caller, Operation::Accounts, "change accounts")?;
        let AccountsUpdate { mut accounts, reset } = update;
        if accounts.version != self.cluster.accounts.version {
            return Err(RefusalCode::Outdated.because("the accounts were changed meanwhile"));
        }
        accounts.check()?;
        if !accounts.administrators().eq(self.cluster.accounts.administrators()) {
            self.roles.require(caller, Operation::Appoint, "make or unmake an administrator")?;
        }
        if reach != Reach::All {
            self.cluster.accounts.check_coordinated(&accounts, &caller.name)?;
        }
        if !reset.is_empty() {
            self.roles.require(caller, Operation::Favour, "reset usage")?;
        }
        self.check_none_runs_under_the_deleted(&accounts)?;
        accounts.version += 1;
        self.cluster.set_accounts(Arc::new(accounts), &mut self.changes);
        let accounts = self.accounts();
        self.writes.push(Write::Accounts(accounts.clone()));

        let is_kept = |rule: &Rule| {
            accounts.limits_of(&rule.holder).is_some_and(|limits| limits.contains_key(&rule.limit))
                && !reset.contains(&rule.holder)
        };
        let forgotten = self.book.spent.extract_if(|rule, _| !is_kept(rule));
        self.writes.extend(forgotten.map(|(rule, _)| Write::Spent(Box::new(rule), None)));
        self.members.follow(&accounts, &mut self.changes, &mut self.writes);
        reset.iter().for_each(|holder| self.members.reset(holder, self.now));
        self.restand();
        Ok(())
    }

    fn check_none_runs_under_the_deleted(&self, new: &Accounts) -> Result<(), Refusal> {
        let old = &self.cluster.accounts;
        for id in self.running_jobs() {
            let JobSpec { owner, request, .. } = &*self.table[id].spec;
            let account = request.account.as_deref().unwrap_or(ROOT);
            let has_place = |accounts: &Accounts| accounts.shares(&owner.name, account).is_some();
            let has_qos =
                |accounts: &Accounts| request.qos.as_ref().is_some_and(|qos| accounts.qos.contains_key(qos));
            if has_place(old) && !has_place(new) || has_qos(old) && !has_qos(new) {
                let (user, qos) = (&owner.name, request.qos.as_deref().unwrap_or(NORMAL));
                let detail = format!(
                    "job {id} of {user} is running in account {account} with QOS {qos}; wait for it, or cancel it"
                );
                return Err(RefusalCode::Invalid.because(detail));
            }
        }
        Ok(())
    }

    pub(crate) fn running_jobs(&self) -> std::collections::BTreeSet<JobId> {
        self.cluster.nodes.iter().flat_map(|node| node.jobs.iter().copied()).collect()
    }

    /// Gives a request the account and QOS that it does not name. A time limit that the user did not
    /// choose is cut to the longest allowed.
    pub(crate) fn enrol(&mut self, owner: &User, request: &mut JobRequest, chose_time: bool) {
        let accounts = self.accounts();
        if accounts.version == 0 {
            return;
        }
        if accounts.is_in_use() {
            let account = request.account.get_or_insert_with(|| accounts.default_account(&owner.name).into());
            account.make_ascii_lowercase();
            let account = if accounts.has_accounts() { account.clone() } else { ROOT.into() };
            let chain =
                accounts.chain(Some(&owner.name), &account, request.partitions().first().map(String::as_str));
            request.qos.get_or_insert_with(|| accounts.default_qos(&chain)).make_ascii_lowercase();
        }
        if !chose_time {
            let group = self.group(owner, request);
            let bounds = self.accesses(group, request).flat_map(|access| &access.bounds);
            let walls = bounds.filter_map(|bound| match bound {
                Bound::Each(rule, most) if rule.limit.measure == Measure::Wall => u32::try_from(*most).ok(),
                _ => None,
            });
            request.time_limit = walls.map(TimeLimit).chain(request.time_limit).min();
        }
    }

    /// How a group stands in the partitions that a request names.
    pub(crate) fn accesses<'a>(
        &'a self,
        group: u32,
        request: &'a JobRequest,
    ) -> impl Iterator<Item = &'a Access> {
        let standing = &self.book.groups[group as usize].standing.0;
        let partitions = self.cluster.partitions.iter().zip(&standing.partitions);
        partitions
            .filter(|((partition, _), _)| request.partitions().contains(&partition.name))
            .map(|(_, access)| access)
    }

    pub(crate) fn group(&mut self, owner: &User, request: &JobRequest) -> u32 {
        let key = (owner.uid, request.account.clone(), request.qos.clone());
        if let Some(&id) = self.book.group_ids.get(&key) {
            return id;
        }
        let id = self.book.groups.len() as u32;
        let told =
            plan::Group { id, uid: key.0, account: key.1.clone(), qos: key.2.clone(), ..Default::default() };
        let group = self.work_out(told, owner.name.clone());
        self.changes.push(Change::Group(group.told.clone()));
        self.book.groups.push(group);
        self.book.group_ids.insert(key, id);
        id
    }

    pub(crate) fn group_of(&mut self, id: JobId) -> u32 {
        self.table[id].group.unwrap_or_else(|| {
            let spec = self.table[id].spec.clone();
            let group = self.group(&spec.owner, &spec.request);
            *self.table[id].group.insert(group)
        })
    }

    fn work_out(&mut self, mut told: plan::Group, user: String) -> Group {
        let accounts = self.accounts();
        let account = told.account.as_deref().filter(|_| accounts.has_accounts()).unwrap_or(ROOT);
        let qos = told.qos.as_deref().filter(|_| accounts.is_in_use()).unwrap_or(NORMAL);
        let standing = Arc::new(self.standing(&accounts, &user, told.uid, account, qos));
        let standing = self.book.standings.get(&standing).cloned().unwrap_or(standing);
        self.book.standings.insert(standing.clone());
        told.member = self.members.of_user(account, &user, &mut self.changes);
        told.qos_priority = accounts.qos.get(qos).map_or(0, |qos| qos.priority);
        Group { told, user, standing: StandingRef(standing) }
    }

    /// After a change to accounts or partitions. Only the waiting jobs that it bears on are looked at again.
    pub(crate) fn restand(&mut self) {
        self.update_roles();
        let mut changed = FxHashSet::default();
        for at in 0..self.book.groups.len() {
            let old = &self.book.groups[at];
            let new = self.work_out(old.told.clone(), old.user.clone());
            let old = &self.book.groups[at];
            self.changes.extend((new.told != old.told).then(|| Change::Group(new.told.clone())));
            changed.extend((new.standing != old.standing).then_some(at as u32));
            self.book.groups[at] = new;
        }
        if !changed.is_empty() {
            self.reclassify(|entry| entry.group.is_some_and(|group| changed.contains(&group)));
        }
        self.running_jobs().into_iter().for_each(|id| self.rebook(id));
        self.settle();
        self.book.standings.retain(|standing| Arc::strong_count(standing) > 1);
        self.replan();
    }

    /// Has the class of each of these waiting jobs worked out again.
    pub(crate) fn reclassify(&mut self, wanted: impl Fn(&crate::table::Entry) -> bool) {
        let waiting =
            self.table.jobs.iter().filter(|(_, entry)| entry.state() == JobState::Pending && wanted(entry));
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            // A packed job has no other parts.
            self.drop_class(self.table[id].whole().map_or(id, |_| self.table.parts(id)[0]));
            self.table.unsettled.insert(id);
        }
    }

    /// The counter for a limit that jobs share, with its total brought up to date.
    fn counter(&mut self, rule: Rule, most: u64) -> u32 {
        let licenses = &mut self.cluster.licenses;
        let id = *self.book.counter_ids.entry(rule.clone()).or_insert_with(|| {
            licenses.push(None);
            licenses.len() as u32 - 1
        });
        self.book.counters.entry(id).or_insert(Counter { rule, most, submitted: 0 }).most = most;
        self.set_total(id);
        id
    }

    fn set_total(&mut self, counter: u32) {
        let Counter { rule, most, .. } = &self.book.counters[&counter];
        let spent = self.book.spent.get(rule).copied().unwrap_or(0);
        let total = Amount { resource: counter, count: scaled(&rule.limit, *most).saturating_sub(spent) };
        if self.cluster.ledger.licenses().get(counter as usize).is_none_or(|&(old, _)| old != total.count) {
            self.cluster.ledger.set_license(total);
            self.changes.push(Change::License(total));
        }
    }

    pub(crate) fn spend(&mut self, Amount { resource: counter, count }: Amount) {
        let rule = &self.book.counters[&counter].rule;
        let spent = self.book.spent.entry(rule.clone()).or_default();
        *spent = spent.saturating_add(count);
        self.writes.push(Write::Spent(Box::new(rule.clone()), Some(*spent)));
        self.set_total(counter);
    }
}
