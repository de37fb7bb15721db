//! What a coordinator may change: what lies beneath their accounts, within what those have.

use super::{Accounts, Person, Scope, Terms};
use crate::{Refusal, RefusalCode};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

fn require(holds: bool, what: impl FnOnce() -> String) -> Result<(), Refusal> {
    let denied = || RefusalCode::AccessDenied.because(format!("a coordinator may not {}", what()));
    holds.then_some(()).ok_or_else(denied)
}

/// Each key whose value was added, changed or removed, with the value before and after.
fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key, old.get(key), new.get(key))).filter(|(_, old, new)| old != new)
}

impl Accounts {
    /// Each account, user and QOS that differs, as it is in `new`.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        fn lines<V: PartialEq + Debug>(
            what: &str,
            old: &BTreeMap<String, V>,
            new: &BTreeMap<String, V>,
        ) -> Vec<String> {
            differences(old, new).map(|(name, _, now)| format!("{what} {name}: {now:?}")).collect()
        }
        [
            lines("account", &self.accounts, &new.accounts),
            lines("user", &self.users, &new.users),
            lines("QOS", &self.qos, &new.qos),
        ]
        .concat()
    }

    /// The highest account that a user coordinates, of this one and those above it.
    pub fn coordinated_by(&self, user: &str, account: &str) -> Option<&String> {
        self.highest_of(&self.users.get(user)?.coordinates, account)
    }

    fn highest_of(&self, realm: &BTreeSet<String>, account: &str) -> Option<&String> {
        self.lineage(account).map(|(name, _)| name).filter(|&name| realm.contains(name)).last()
    }

    /// Whether this coordinator may turn these accounts into `new`.
    pub fn check_coordinated(&self, new: &Self, coordinator: &str) -> Result<(), Refusal> {
        let nobody = Person::default();
        let realm = &self.users.get(coordinator).unwrap_or(&nobody).coordinates;
        let is_theirs = |accounts: &Self, account: &str| accounts.highest_of(realm, account).is_some();
        let check_terms = |beneath: &str, before: Option<&Terms>, after: Option<&Terms>| {
            let given = new.highest_of(realm, beneath).zip(after);
            given.map_or(Ok(()), |(top, after)| self.check_within(top, before, after))
        };
        require(new.users.contains_key(coordinator), || {
            "delete themselves, and so leave their limits".into()
        })?;
        require(self.qos == new.qos, || "change a QOS".into())?;
        for (name, before, after) in differences(&self.accounts, &new.accounts) {
            for (accounts, account) in [(self, before), (new, after)] {
                let is_beneath = account
                    .is_none_or(|it| it.parent.as_ref().is_some_and(|parent| is_theirs(accounts, parent)));
                require(is_beneath, || format!("change account {name}, which is not beneath one of theirs"))?;
            }
            check_terms(name, before.map(|it| &it.terms), after.map(|it| &it.terms))?;
        }
        for (name, before, after) in differences(&self.users, &new.users) {
            let (was, is) = (before.unwrap_or(&nobody), after.unwrap_or(&nobody));
            let require_theirs = |account: &String| {
                require(is_theirs(self, account) || is_theirs(new, account), || {
                    format!("change what {name} has in account {account}, which is not one of theirs")
                })
            };
            require(was.level == is.level, || format!("change the AdminLevel of {name}"))?;
            was.coordinates.symmetric_difference(&is.coordinates).try_for_each(require_theirs)?;
            if before.is_some() && was.default_account != is.default_account {
                require_theirs(&was.default_account)?;
            }
            for ((account, _), before, after) in differences(&was.associations, &is.associations) {
                require_theirs(account)?;
                check_terms(account, before, after)?;
            }
        }
        Ok(())
    }

    /// What an administrator granted before may stay.
    fn check_within(&self, top: &str, before: Option<&Terms>, after: &Terms) -> Result<(), Refusal> {
        let (chain, none) = (self.chain(None, top, None), Terms::default());
        let (before, allowed, ceilings) =
            (before.unwrap_or(&none), self.allowed_qos(&chain), Self::inherited(&chain));
        for qos in after.qos.iter().flatten() {
            let had = before.qos.as_ref().is_some_and(|had| had.contains(qos));
            require(had || allowed.contains(qos), || format!("grant QOS {qos}, which account {top} lacks"))?;
        }
        // A limit over a group binds whatever those beneath it are given.
        for (limit, most) in after.limits.iter().filter(|(limit, _)| limit.scope != Scope::Group) {
            let is_within = ceilings.get(limit).is_none_or(|(_, ceiling)| most <= ceiling);
            require(is_within || before.limits.get(limit) == Some(most), || {
                format!("set a limit above that of account {top}")
            })?;
        }
        Ok(())
    }
}
