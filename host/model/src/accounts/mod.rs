//! The tree of accounts, the users in them, and QOS.

mod check;
mod coordinated;
mod limit;

pub use limit::*;

use crate::config::PreemptMode;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The top of the tree. Users who are in no account are charged to it.
pub const ROOT: &str = "root";
const MAX_DEPTH: usize = 32;
/// The QOS of a job that has no other.
pub const NORMAL: &str = "normal";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accounts {
    /// Counts the changes, so that two at once cannot undo each other.
    pub version: u64,
    pub accounts: BTreeMap<String, Account>,
    pub users: BTreeMap<String, Person>,
    pub qos: BTreeMap<String, Qos>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// None only for the root.
    pub parent: Option<String>,
    pub description: String,
    pub organization: String,
    pub terms: Terms,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Person {
    pub default_account: String,
    /// By account, and by partition for one that holds only there.
    pub associations: BTreeMap<(String, Option<String>), Terms>,
    pub level: AdminLevel,
    /// The accounts whose coordinator they are.
    pub coordinates: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminLevel {
    #[default]
    None,
    Operator,
    Administrator,
}

/// What an account, or a user in one, is given. What is not set here comes from the account above.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub shares: Shares,
    pub qos: Option<BTreeSet<String>>,
    pub default_qos: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shares {
    Own(u32),
    Parent,
}

impl Default for Shares {
    fn default() -> Self {
        Self::Own(1)
    }
}

impl Shares {
    pub fn own(self) -> Option<u32> {
        if let Self::Own(shares) = self { Some(shares) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Qos {
    pub description: String,
    pub priority: u32,
    /// The QOS whose jobs its own may preempt.
    pub preempts: BTreeSet<String>,
    /// These three say what happens when its own jobs are preempted. With no mode, the
    /// partition's or the cluster's holds.
    pub preempt_mode: Option<PreemptMode>,
    pub grace_seconds: u32,
    pub exempt_seconds: u32,
    /// Multiplies the usage of its jobs. 1 if not given.
    pub usage_factor: Option<f64>,
    /// A job that alone is larger than a limit that it shares is refused, and does not wait.
    pub deny_on_limit: bool,
    pub limits: Limits,
}

/// A new version of the accounts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccountsUpdate {
    /// With the version that it was made from.
    pub accounts: Accounts,
    /// Whose usage and budgets start again from nothing.
    pub reset: Vec<Holder>,
}

impl Default for Accounts {
    fn default() -> Self {
        let root = Account {
            description: "default root account".into(),
            organization: ROOT.into(),
            ..Account::default()
        };
        let normal = Qos { description: "default QOS".into(), ..Qos::default() };
        let mut accounts = Self {
            version: 0,
            accounts: [(ROOT.into(), root)].into(),
            users: BTreeMap::new(),
            qos: [(NORMAL.into(), normal)].into(),
        };
        accounts.enrol(ROOT);
        accounts
    }
}

impl Accounts {
    /// Puts a user in the root account.
    pub fn enrol(&mut self, user: &str) {
        let associations = [((ROOT.into(), None), Terms::default())].into();
        self.users
            .insert(user.into(), Person { default_account: ROOT.into(), associations, ..Person::default() });
    }

    pub fn administrators(&self) -> impl Iterator<Item = &String> {
        self.users
            .iter()
            .filter(|(_, person)| person.level == AdminLevel::Administrator)
            .map(|(name, _)| name)
    }

    /// Until there is one besides the root, a job's account is only a label.
    pub fn has_accounts(&self) -> bool {
        self.accounts.len() > 1
    }

    /// Until then, so is a job's QOS.
    pub fn is_in_use(&self) -> bool {
        self.has_accounts() || self.qos.len() > 1
    }

    /// An account, and each above it. It ends even in a tree with a loop, which is not yet checked.
    pub fn lineage<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a String, &'a Account)> + use<'a> {
        let parent = |(_, account): &(_, &'a Account)| self.accounts.get_key_value(account.parent.as_ref()?);
        std::iter::successors(self.accounts.get_key_value(name), parent).take(MAX_DEPTH)
    }

    pub fn accounts_of(&self, user: &str) -> BTreeSet<&str> {
        let associations = self.users.get(user).into_iter().flat_map(|person| person.associations.keys());
        associations.map(|(account, _)| account.as_str()).collect()
    }

    pub fn default_account(&self, user: &str) -> &str {
        self.users.get(user).map_or(ROOT, |person| &person.default_account)
    }

    /// The terms that bear on a user in an account and partition, nearest first.
    pub fn chain(&self, user: Option<&str>, account: &str, partition: Option<&str>) -> Vec<(Holder, &Terms)> {
        let own = |partition: Option<&str>| {
            let (user, key) = (user?, (account.to_owned(), partition.map(String::from)));
            let terms = self.users.get(user)?.associations.get(&key)?;
            Some((Holder::User { user: user.into(), account: key.0, partition: key.1 }, terms))
        };
        let above =
            self.lineage(account).map(|(name, account)| (Holder::Account(name.clone()), &account.terms));
        partition.and_then(|name| own(Some(name))).into_iter().chain(own(None)).chain(above).collect()
    }

    /// Until there are accounts to grant them to, every QOS is open to all.
    pub fn allowed_qos(&self, chain: &[(Holder, &Terms)]) -> BTreeSet<String> {
        let unlisted =
            || if self.has_accounts() { [NORMAL.into()].into() } else { self.qos.keys().cloned().collect() };
        chain.iter().find_map(|(_, terms)| terms.qos.clone()).unwrap_or_else(unlisted)
    }

    /// The default that is set, or else `normal`, or else the only one allowed.
    pub fn default_qos(&self, chain: &[(Holder, &Terms)]) -> String {
        let allowed = self.allowed_qos(chain);
        let set = chain
            .iter()
            .filter_map(|(_, terms)| terms.default_qos.as_ref())
            .find(|qos| allowed.contains(*qos));
        set.or(allowed.first().filter(|_| allowed.len() == 1)).map_or(NORMAL, String::as_str).into()
    }

    /// The limits that the first of a chain has or inherits. Those over a group are not inherited:
    /// each account above has its own.
    pub fn inherited<'a>(chain: &'a [(Holder, &'a Terms)]) -> BTreeMap<&'a Limit, (&'a Holder, u64)> {
        let all = chain
            .iter()
            .rev()
            .flat_map(|(holder, terms)| terms.limits.iter().map(move |limit| (holder, limit)));
        all.filter(|(_, (limit, _))| limit.scope != Scope::Group)
            .map(|(holder, (limit, &most))| (limit, (holder, most)))
            .collect()
    }

    /// Every limit on a job with this chain and these QOS.
    pub fn rules(
        &self,
        user: &str,
        account: &str,
        chain: &[(Holder, &Terms)],
        qos: &[&str],
    ) -> BTreeMap<Rule, u64> {
        let of_groups = chain.iter().flat_map(|(holder, terms)| {
            let limits = terms.limits.iter().filter(|(limit, _)| limit.scope == Scope::Group);
            limits.map(move |(limit, &most)| (holder.clone(), limit, most))
        });
        let inherited =
            Self::inherited(chain).into_iter().map(|(limit, (holder, most))| (holder.clone(), limit, most));
        let of_qos = qos.iter().filter_map(|&name| self.qos.get_key_value(name)).flat_map(|(name, qos)| {
            qos.limits.iter().map(|(limit, &most)| (Holder::Qos(name.clone()), limit, most))
        });
        let rule = |(holder, limit, most): (Holder, &Limit, u64)| {
            let by_user = limit.scope == Scope::User;
            let by_account = limit.scope == Scope::Account || by_user && !matches!(holder, Holder::Qos(_));
            let (user, account) = (by_user.then(|| user.into()), by_account.then(|| account.into()));
            (Rule { holder, limit: limit.clone(), user, account }, most)
        };
        of_groups.chain(inherited).chain(of_qos).map(rule).collect()
    }

    pub fn limits_of(&self, holder: &Holder) -> Option<&Limits> {
        match holder {
            Holder::Account(name) => Some(&self.accounts.get(name)?.terms.limits),
            Holder::User { user, account, partition } => {
                Some(&self.users.get(user)?.associations.get(&(account.clone(), partition.clone()))?.limits)
            }
            Holder::Qos(name) => Some(&self.qos.get(name)?.limits),
        }
    }

    /// A user has one place in the tree for each account, whatever the partitions.
    pub fn shares(&self, user: &str, account: &str) -> Option<Shares> {
        let mut all = self.users.get(user)?.associations.iter();
        all.find(|((name, _), _)| name == account).map(|(_, terms)| terms.shares)
    }
}
