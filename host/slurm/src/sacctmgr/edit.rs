//! `add`, `modify` and `delete`, on a copy of the accounts.

use super::keys::{Pair, Sign, Words};
use super::limits;
use crate::cli::{Failure, Outcome};
use crate::listing::Text;
use crate::spelling::{Cause, choice, items, number, words};
use muster_model::TimeLimit;
use muster_model::accounts::*;
use std::collections::BTreeSet;

/// How Slurm's files spell `Fairshare=parent`.
const PARENT_IN_FILES: &str = "2147483647";

pub struct Editor {
    pub accounts: Accounts,
    pub reset: Vec<Holder>,
    /// What was done, for the user.
    pub said: Text,
}

fn nothing(what: &str, why: &str) -> Failure {
    Failure::bare(format_args!(" Nothing {what}")).because(why)
}

/// A name may have a sign of its own, as in `QOS=+high`.
fn edit_set(set: &mut BTreeSet<String>, Pair { sign, value, .. }: &Pair) {
    if *sign == Sign::Set && !value.starts_with(['+', '-']) {
        set.clear();
    }
    for item in items(value) {
        let name = item.trim_start_matches(['+', '-']).to_ascii_lowercase();
        if *sign == Sign::Remove || item.starts_with('-') {
            set.remove(&name)
        } else {
            set.insert(name)
        };
    }
}

fn is_unset(value: &str) -> bool {
    value.is_empty() || value == "-1"
}

fn set_of_qos(qos: &mut Qos, pair: &Pair) -> Result<bool, Cause> {
    let (value, given) = (&*pair.value, Some(&*pair.value).filter(|value| !is_unset(value)));
    match pair.key {
        "Description" => qos.description = value.into(),
        "Priority" => qos.priority = given.map_or(Ok(0), number)?,
        "Preempt" => edit_set(&mut qos.preempts, pair),
        "PreemptMode" => {
            qos.preempt_mode = given
                .filter(|mode| !mode.eq_ignore_ascii_case("cluster"))
                .map(words::parse_preempt_mode)
                .transpose()?
        }
        "PreemptExemptTime" => qos.exempt_seconds = TimeLimit::parse_exact(given.unwrap_or("0"))?.0,
        "GraceTime" if value.contains(':') => qos.grace_seconds = TimeLimit::parse_exact(value)?.0,
        "GraceTime" => qos.grace_seconds = given.map_or(Ok(0), number)?,
        "UsageFactor" => qos.usage_factor = given.map(str::parse).transpose()?,
        "Flags" => {
            let flags = items(given.unwrap_or(""))
                .map(|flag| choice(flag, &[("DenyOnLimit", true), ("NoDecay", false)]));
            let is_named = flags.collect::<Result<Vec<_>, _>>()?.contains(&true);
            if is_named || pair.sign == Sign::Set {
                qos.deny_on_limit = is_named && pair.sign != Sign::Remove;
            }
        }
        key => return limits::set(&mut qos.limits, key, value, true),
    }
    Ok(true)
}

impl Editor {
    pub fn new(accounts: Accounts) -> Self {
        Self { accounts, reset: Vec::new(), said: Text::default() }
    }

    pub fn add(&mut self, entity: &str, words: &Words) -> Outcome {
        let holders: Vec<Holder> = match entity {
            "accounts" => {
                words.allow_only(&["Accounts"], "a new account")?;
                words.list("Accounts").into_iter().flatten().map(Holder::Account).collect()
            }
            "qos" => {
                words.allow_only(&["QOS"], "a new QOS")?;
                words.list("QOS").into_iter().flatten().map(Holder::Qos).collect()
            }
            "users" => new_associations(words)?,
            "clusters" => return Err(nothing("new added.", "the cluster is there already")),
            _ => return Err(nothing("new added.", "an association is made by adding an account or a user")),
        };
        let new: Vec<_> = holders.iter().filter(|holder| self.accounts.limits_of(holder).is_none()).collect();
        if new.is_empty() {
            return Err(nothing(
                "new added.",
                if holders.is_empty() { "no name is given" } else { "it is there already; see modify" },
            ));
        }
        new.into_iter().try_for_each(|holder| self.put(holder, &words.settings))
    }

    pub fn modify(&mut self, entity: &str, words: &Words) -> Outcome {
        if words.settings.is_empty() {
            return Err(nothing("modified", "say what to change after `set`"));
        }
        let holders = self.chosen(entity, words, "modified")?;
        holders.iter().try_for_each(|holder| self.put(holder, &words.settings))
    }

    pub fn delete(&mut self, entity: &str, words: &Words) -> Outcome {
        if let Some(pair) = words.settings.first() {
            return Err(pair.misplaced("delete"));
        }
        for holder in self.chosen(entity, words, "deleted")? {
            self.said.line(format_args!(" Deleting {holder}"));
            let Accounts { accounts, users, qos, .. } = &mut self.accounts;
            match holder {
                Holder::Account(name) => {
                    accounts.remove(&name);
                    for person in users.values_mut() {
                        person.associations.retain(|(account, _), _| *account != name);
                        person.coordinates.remove(&name);
                    }
                }
                Holder::User { user, account, partition } => {
                    users
                        .entry(user)
                        .and_modify(|person| drop(person.associations.remove(&(account, partition))));
                }
                Holder::Qos(name) => {
                    qos.remove(&name);
                    qos.values_mut().for_each(|other| _ = other.preempts.remove(&name));
                    let own = users.values_mut().flat_map(|person| person.associations.values_mut());
                    for terms in accounts.values_mut().map(|account| &mut account.terms).chain(own) {
                        terms.qos.iter_mut().for_each(|allowed| _ = allowed.remove(&name));
                    }
                }
            }
        }
        self.accounts.users.retain(|_, person| !person.associations.is_empty());
        Ok(())
    }

    pub fn set_coordinators(&mut self, words: &Words, adding: bool) -> Outcome {
        let done = if adding { "new added." } else { "deleted" };
        words.allow_only(&["Accounts", "Users"], "a coordinator")?;
        words.settings.first().map_or(Ok(()), |pair| Err(pair.misplaced("a coordinator")))?;
        let named = words.list("Accounts").zip(words.list("Users"));
        let (accounts, users) = named.ok_or_else(|| nothing(done, "give both Account and Names"))?;
        for user in users {
            let person = self.accounts.users.get_mut(&user);
            let person = person.ok_or_else(|| nothing(done, &format!("there is no user {user}")))?;
            for account in &accounts {
                if adding && person.coordinates.insert(account.clone()) {
                    self.said.line(format_args!(" Adding coordinator {user} of {account}"));
                } else if !adding && person.coordinates.remove(account) {
                    self.said.line(format_args!(" Deleting coordinator {user} of {account}"));
                }
            }
        }
        if self.said.as_str().is_empty() { Err(nothing(done, "it is so already")) } else { Ok(()) }
    }

    /// With no condition nothing is chosen, so that an empty shell variable cannot mean everything.
    fn chosen(&self, entity: &str, words: &Words, done: &str) -> Result<Vec<Holder>, Failure> {
        if words.conditions.is_empty() && entity != "clusters" {
            return Err(nothing(done, "name what is meant"));
        }
        let holders = matching(&self.accounts, entity, words)?;
        if holders.is_empty() { Err(nothing(done, "nothing matches")) } else { Ok(holders) }
    }

    /// Makes it if it is not there, and gives it these settings.
    pub fn put(&mut self, holder: &Holder, settings: &[Pair]) -> Outcome {
        let is_new = self.accounts.limits_of(holder).is_none();
        self.said.line(format_args!(" {} {holder}", if is_new { "Adding" } else { "Modifying" }));
        if is_new {
            self.make(holder, settings);
        }
        for pair in settings {
            if !self.set(holder, pair).map_err(|cause| pair.invalid(cause))? {
                return Err(pair.misplaced(&holder.to_string()));
            }
        }
        Ok(())
    }

    fn make(&mut self, holder: &Holder, settings: &[Pair]) {
        match holder.clone() {
            Holder::Account(name) => {
                let parent = settings
                    .iter()
                    .rfind(|pair| pair.key == "Parent")
                    .map(|pair| pair.value.to_ascii_lowercase());
                let organization = parent.filter(|parent| parent != ROOT).unwrap_or(name.clone());
                let new = Account {
                    parent: Some(ROOT.into()),
                    description: name.clone(),
                    organization,
                    ..Account::default()
                };
                self.accounts.accounts.insert(name, new);
            }
            Holder::User { user, account, partition } => {
                let person = self
                    .accounts
                    .users
                    .entry(user)
                    .or_insert(Person { default_account: account.clone(), ..Person::default() });
                person.associations.insert((account, partition), Terms::default());
            }
            Holder::Qos(name) => {
                drop(self.accounts.qos.insert(name.clone(), Qos { description: name, ..Qos::default() }))
            }
        }
    }

    /// False if the key does not go with the holder.
    fn set(&mut self, holder: &Holder, pair: &Pair) -> Result<bool, Cause> {
        let (value, lower) = (&*pair.value, pair.value.to_ascii_lowercase());
        let Accounts { accounts, users, qos, .. } = &mut self.accounts;
        match (holder, pair.key) {
            (_, "RawUsage") if value == "0" => self.reset.push(holder.clone()),
            (_, "RawUsage") => return Err("usage can only be set to 0".into()),
            (Holder::Qos(name), _) => {
                return qos.get_mut(name).map_or(Ok(false), |qos| set_of_qos(qos, pair));
            }
            (Holder::Account(name), "Parent") => {
                accounts.entry(name.clone()).or_default().parent = Some(lower)
            }
            (Holder::Account(name), "Description") => {
                accounts.entry(name.clone()).or_default().description = value.into()
            }
            (Holder::Account(name), "Organization") => {
                accounts.entry(name.clone()).or_default().organization = value.into()
            }
            (Holder::User { user, .. }, "DefaultAccount") => {
                users.entry(user.clone()).or_default().default_account = lower
            }
            (Holder::User { user, .. }, "AdminLevel") => {
                let levels = [
                    ("None", AdminLevel::None),
                    ("Operator", AdminLevel::Operator),
                    ("Administrator", AdminLevel::Administrator),
                    ("Admin", AdminLevel::Administrator),
                ];
                users.entry(user.clone()).or_default().level = choice(value, &levels)?
            }
            (Holder::User { user, .. }, "Coordinator") => {
                edit_set(&mut users.entry(user.clone()).or_default().coordinates, pair)
            }
            (_, "QOS") => self.set_qos_list(holder, pair),
            (_, key) => {
                let Some(terms) = self.terms(holder) else { return Ok(false) };
                match key {
                    "Fairshare" if lower == "parent" || value == PARENT_IN_FILES => {
                        terms.shares = Shares::Parent
                    }
                    "Fairshare" => {
                        terms.shares =
                            if is_unset(value) { Shares::default() } else { Shares::Own(number(value)?) }
                    }
                    "DefaultQOS" => terms.default_qos = (!is_unset(value)).then_some(lower),
                    _ => return limits::set(&mut terms.limits, key, value, false),
                }
            }
        }
        Ok(true)
    }

    /// What is added to an account's list or taken from it goes for the lists beneath it too.
    fn set_qos_list(&mut self, holder: &Holder, pair: &Pair) {
        let inherited = chain_of(&self.accounts, holder).into_iter().find_map(|(_, terms)| terms.qos.clone());
        let mut list = inherited.unwrap_or_else(|| [NORMAL.into()].into());
        edit_set(&mut list, pair);
        self.terms(holder)
            .into_iter()
            .for_each(|terms| terms.qos = (!is_unset(&pair.value)).then(|| list.clone()));
        if !matches!(holder, Holder::Account(_))
            || is_unset(&pair.value)
            || pair.sign == Sign::Set && !pair.value.starts_with(['+', '-'])
        {
            return;
        }
        let mut beneath = tree(&self.accounts);
        beneath.retain(|(_, other)| {
            chain_of(&self.accounts, other).iter().skip(1).any(|(above, _)| above == holder)
        });
        for (_, other) in beneath {
            self.terms(&other)
                .and_then(|terms| terms.qos.as_mut())
                .into_iter()
                .for_each(|list| edit_set(list, pair));
        }
    }

    fn terms(&mut self, holder: &Holder) -> Option<&mut Terms> {
        match holder {
            Holder::Account(name) => Some(&mut self.accounts.accounts.get_mut(name)?.terms),
            Holder::User { user, account, partition } => {
                self.accounts.users.get_mut(user)?.associations.get_mut(&(account.clone(), partition.clone()))
            }
            Holder::Qos(_) => None,
        }
    }
}

fn new_associations(words: &Words) -> Result<Vec<Holder>, Failure> {
    let default = words
        .settings
        .iter()
        .filter(|pair| pair.key == "DefaultAccount")
        .map(|pair| pair.value.to_ascii_lowercase());
    let accounts = words.list("Accounts").unwrap_or_else(|| default.collect());
    if accounts.is_empty() {
        return Err(nothing("new added.", "a user needs an Account"));
    }
    let partitions = words.list("Partitions").filter(|list| !list.is_empty());
    let partitions: Vec<_> = partitions.map_or(vec![None], |list| list.into_iter().map(Some).collect());
    let mut holders = Vec::new();
    for user in words.list("Users").unwrap_or_default() {
        for (account, partition) in
            accounts.iter().flat_map(|account| partitions.iter().map(move |partition| (account, partition)))
        {
            holders.push(Holder::User {
                user: user.clone(),
                account: account.clone(),
                partition: partition.clone(),
            });
        }
    }
    Ok(holders)
}

pub fn chain_of<'a>(accounts: &'a Accounts, holder: &Holder) -> Vec<(Holder, &'a Terms)> {
    match holder {
        Holder::Account(name) => accounts.chain(None, name, None),
        Holder::User { user, account, partition } => {
            accounts.chain(Some(user), account, partition.as_deref())
        }
        Holder::Qos(_) => Vec::new(),
    }
}

/// Every association with its depth. An account is followed by its users, and then by its accounts.
pub fn tree(accounts: &Accounts) -> Vec<(usize, Holder)> {
    let mut beneath = std::collections::BTreeMap::<&str, Vec<Holder>>::new();
    for (user, person) in &accounts.users {
        for (account, partition) in person.associations.keys() {
            beneath.entry(account).or_default().push(Holder::User {
                user: user.clone(),
                account: account.clone(),
                partition: partition.clone(),
            });
        }
    }
    for (name, account) in &accounts.accounts {
        if let Some(parent) = account.parent.as_deref() {
            beneath.entry(parent).or_default().push(Holder::Account(name.clone()));
        }
    }
    let (mut all, mut open) = (Vec::new(), vec![(0, Holder::Account(ROOT.into()))]);
    while let Some((depth, holder)) = open.pop() {
        if let Holder::Account(name) = &holder {
            open.extend(
                beneath.remove(name.as_str()).into_iter().flatten().rev().map(|child| (depth + 1, child)),
            );
        }
        all.push((depth, holder));
    }
    all
}

/// The accounts, users' associations or QOS that meet the conditions.
pub fn matching(accounts: &Accounts, entity: &str, words: &Words) -> Result<Vec<Holder>, Failure> {
    let [is_account, is_user, is_partition, is_qos, is_parent, is_default, is_organization] =
        ["Accounts", "Users", "Partitions", "QOS", "Parent", "DefaultAccount", "Organization"]
            .map(|key| words.matcher(key));
    let (keys, holders): (&[&str], Vec<Holder>) = match entity {
        "clusters" => (&[], vec![Holder::Account(ROOT.into())]),
        "qos" => (
            &["QOS"],
            accounts.qos.keys().filter(|name| is_qos(Some(name))).cloned().map(Holder::Qos).collect(),
        ),
        "accounts" => {
            let chosen = accounts.accounts.iter().filter(|(name, account)| {
                is_account(Some(name))
                    && is_parent(account.parent.as_deref())
                    && is_organization(Some(&account.organization.to_ascii_lowercase()))
            });
            (
                &["Accounts", "Parent", "Organization"],
                chosen.map(|(name, _)| Holder::Account(name.clone())).collect(),
            )
        }
        "users" => {
            let people = accounts
                .users
                .iter()
                .filter(|(name, person)| is_user(Some(name)) && is_default(Some(&person.default_account)));
            let all =
                people.flat_map(|(user, person)| person.associations.keys().map(move |key| (user, key)));
            let chosen = all.filter(|(_, (account, partition))| {
                is_account(Some(account)) && is_partition(partition.as_deref())
            });
            let holder = |(user, (account, partition)): (&String, &(String, Option<String>))| Holder::User {
                user: user.clone(),
                account: account.clone(),
                partition: partition.clone(),
            };
            (&["Users", "Accounts", "Partitions", "DefaultAccount"], chosen.map(holder).collect())
        }
        "coordinators" => {
            return Err(Failure::error(
                "Coordinators are added and deleted; `show account WithCoord` lists them",
            ));
        }
        _ => return Err(Failure::error("An association is changed through its account or its user")),
    };
    words.allow_only(keys, entity).map(|()| holders)
}
