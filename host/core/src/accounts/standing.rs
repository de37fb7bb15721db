//! What a user, in an account and with a QOS, may do in each partition.

use crate::Core;
use muster_model::accounts::*;
use muster_model::config::Partition;
use muster_model::{Refusal, RefusalCode, Role, User};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Standing {
    /// In the cluster's order.
    pub partitions: Vec<Access>,
    /// The QOS whose jobs it may preempt.
    pub preempts: Vec<u32>,
    /// Its own QOS, if another preempts that.
    pub prey_as: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// So that jobs are looked at again when a partition moves, or its priority does.
    pub partition: (String, u16),
    pub denied: Option<Refusal>,
    pub bounds: Vec<Bound>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Bound {
    /// The counter has the limit's value, so a new one changes no class.
    Shared(u32, Limit),
    Each(Rule, u64),
}

/// Equal standings are one allocation, so this compares and hashes by address.
#[derive(Clone, Debug, Default)]
pub struct StandingRef(pub Arc<Standing>);

impl PartialEq for StandingRef {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for StandingRef {}

impl Hash for StandingRef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().take(20).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

struct Applicant<'a> {
    accounts: &'a Accounts,
    user: &'a str,
    account: &'a str,
    qos: &'a str,
    /// Whether they may run in the root account without being in it.
    is_guest: bool,
}

impl Applicant<'_> {
    fn check(&self, chain: &[(Holder, &Terms)], partition: &Partition) -> Result<(), Refusal> {
        let Self { accounts, user, account, qos, is_guest } = *self;
        let name = &partition.name;
        if !accounts.is_in_use() {
            return Ok(());
        }
        let is_member = matches!(chain.first(), Some((Holder::User { .. }, _)));
        if accounts.has_accounts() && !(is_member || is_guest && account == ROOT) {
            let own = accounts.accounts_of(user);
            return Err(RefusalCode::InvalidAccount.because(if own.contains(account) {
                format!("{user} may use account {account} only in other partitions than {name}.")
            } else if own.is_empty() {
                format!("{user} is in no account; an administrator can add them with sacctmgr.")
            } else {
                format!("{user} is not in account {account}; their accounts are {}.", listed(own))
            }));
        }
        let allowed = accounts.allowed_qos(chain);
        if !allowed.contains(qos) {
            let allowed = listed(allowed.iter().map(String::as_str));
            return Err(RefusalCode::InvalidQos.because(match accounts.qos.contains_key(qos) {
                true => format!("{user} may not use QOS {qos} in account {account}; they may use {allowed}."),
                false => format!("there is no QOS {qos}; {user} may use {allowed}."),
            }));
        }
        let lineage: Vec<&str> = accounts.lineage(account).map(|(name, _)| name.as_str()).collect();
        let lists = [
            (
                "account",
                &lineage[..],
                &partition.allow_accounts,
                &partition.deny_accounts,
                RefusalCode::InvalidAccount,
            ),
            ("QOS", &[qos], &partition.allow_qos, &partition.deny_qos, RefusalCode::InvalidQos),
        ];
        for (what, names, allow, deny, code) in lists {
            let has = |list: &[String]| {
                list.iter().any(|entry| names.iter().any(|name| entry.eq_ignore_ascii_case(name)))
            };
            if has(deny) {
                return Err(code.because(format!("partition {name} is closed to {what} {}.", names[0])));
            }
            if !allow.is_empty() && !has(allow) {
                let allow = listed(allow.iter().map(String::as_str));
                return Err(
                    code.because(format!("partition {name} is for {what} {allow}, and not {}.", names[0]))
                );
            }
        }
        Ok(())
    }
}

impl Core {
    pub(super) fn standing(
        &mut self,
        accounts: &Accounts,
        user: &str,
        uid: u32,
        account: &str,
        qos: &str,
    ) -> Standing {
        let is_exempt =
            self.roles.role(&User { uid, name: user.into(), ..User::default() }) == Role::Administrator;
        let may_visit = !self.cluster.config.settings.require_account || is_exempt;
        let is_guest = may_visit && !accounts.users.contains_key(user);
        let applicant = Applicant { accounts, user, account, qos, is_guest };
        let mut partitions = Vec::new();
        for at in 0..self.cluster.partitions.len() {
            let partition = &self.cluster.partitions[at].0;
            let chain = accounts.chain(Some(user), account, Some(&partition.name));
            let denied = applicant.check(&chain, partition).err();
            let own_qos = partition.qos.as_ref().map(|name| name.to_ascii_lowercase());
            let all_qos: Vec<&str> = [qos].into_iter().chain(own_qos.as_deref()).collect();
            let rules = accounts.rules(user, account, &chain, &all_qos);
            let partition = (partition.name.clone(), partition.factor());
            let bound = |(rule, most): (Rule, u64)| match rule.limit.clone() {
                limit if limit.is_shared() => Bound::Shared(self.counter(rule, most), limit),
                _ => Bound::Each(rule, most),
            };
            partitions.push(Access { partition, denied, bounds: rules.into_iter().map(bound).collect() });
        }
        let preempts = accounts.qos.get(qos).into_iter().flat_map(|qos| &qos.preempts);
        let is_prey = accounts.qos.values().any(|other| other.preempts.contains(qos));
        Standing {
            partitions,
            preempts: preempts.map(|name| self.book.qos_id(name)).collect(),
            prey_as: is_prey.then(|| self.book.qos_id(qos)),
        }
    }
}
