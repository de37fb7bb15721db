//! Whether a set of accounts makes sense.

use super::{Accounts, Holder, MAX_DEPTH, NORMAL, ROOT, Terms};
use crate::{Refusal, RefusalCode};
use std::collections::BTreeSet;

const MAX_NAME_BYTES: usize = 128;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_USAGE_FACTOR: f64 = 1e6;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(RefusalCode::Invalid.because(problem())) }
}

fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    let breaks = |c: char| c.is_whitespace() || c.is_control() || ",|:='\"".contains(c);
    require(
        (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(breaks) && !name.starts_with(['-', '+']),
        || {
            format!(
                "{name:.200} cannot name {what}: a name has 1 to {MAX_NAME_BYTES} bytes, no space, quote or any of ,|:= and no sign before it"
            )
        },
    )
}

fn check_text(text: &str) -> Result<(), Refusal> {
    require(text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control), || {
        format!("a description or organization is one line of at most {MAX_TEXT_BYTES} bytes")
    })
}

impl Accounts {
    pub fn check(&self) -> Result<(), Refusal> {
        require(self.accounts.get(ROOT).is_some_and(|root| root.parent.is_none()), || {
            format!("account {ROOT} stays at the top of the tree")
        })?;
        require(self.qos.contains_key(NORMAL), || format!("QOS {NORMAL} cannot be deleted"))?;
        for (name, account) in &self.accounts {
            check_name("an account", name)?;
            [&account.description, &account.organization]
                .into_iter()
                .try_for_each(|text| check_text(text))?;
            if let Some(parent) = &account.parent {
                require(self.accounts.contains_key(parent), || {
                    format!("account {name} would be beneath {parent}, and there would be no such account")
                })?;
            }
            self.check_terms(&account.terms)?;
        }
        for name in self.accounts.keys() {
            require(self.lineage(name).any(|(above, _)| above == ROOT), || {
                format!("account {name} would lie beneath itself, or more than {MAX_DEPTH} deep")
            })?;
        }
        for (name, _) in self.accounts.iter().filter(|(_, account)| account.terms.default_qos.is_some()) {
            self.check_default_qos(&self.chain(None, name, None))?;
        }
        for (name, person) in &self.users {
            check_name("a user", name)?;
            let default = &person.default_account;
            require(person.associations.keys().any(|(account, _)| account == default), || {
                format!(
                    "user {name} would not be in {default}, their default account; give them another default first"
                )
            })?;
            for account in &person.coordinates {
                require(self.accounts.contains_key(account), || format!("there is no account {account}"))?;
            }
            for ((account, partition), terms) in &person.associations {
                require(self.accounts.contains_key(account), || format!("there is no account {account}"))?;
                self.check_terms(terms)?;
                if terms.default_qos.is_some() {
                    self.check_default_qos(&self.chain(Some(name), account, partition.as_deref()))?;
                }
            }
        }
        for (name, qos) in &self.qos {
            check_name("a QOS", name)?;
            check_text(&qos.description)?;
            require(
                qos.usage_factor.is_none_or(|factor| (0.0..=MAX_USAGE_FACTOR).contains(&factor)),
                || format!("a usage factor is from 0 to {MAX_USAGE_FACTOR}"),
            )?;
            self.check_qos_names(&qos.preempts)?;
            require(!self.preempts_itself(name), || {
                format!("QOS {name} would preempt itself, directly or through others")
            })?;
        }
        Ok(())
    }

    fn check_terms(&self, terms: &Terms) -> Result<(), Refusal> {
        self.check_qos_names(terms.qos.iter().flatten().chain(&terms.default_qos))
    }

    fn check_default_qos(&self, chain: &[(Holder, &Terms)]) -> Result<(), Refusal> {
        let Some((holder, Terms { default_qos: Some(qos), .. })) = chain.first() else { return Ok(()) };
        require(self.allowed_qos(chain).contains(qos), || {
            format!("{holder} may not use {qos}, its default QOS; give QOS+={qos} too")
        })
    }

    fn check_qos_names<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<(), Refusal> {
        match names.into_iter().find(|&name| !self.qos.contains_key(name)) {
            Some(name) => Err(RefusalCode::InvalidQos.because(format!("there is no QOS {name}"))),
            None => Ok(()),
        }
    }

    fn preempts_itself(&self, name: &String) -> bool {
        let (mut seen, mut open) = (BTreeSet::new(), vec![name]);
        while let Some(next) = open.pop() {
            open.extend(
                self.qos
                    .get(next)
                    .into_iter()
                    .flat_map(|qos| &qos.preempts)
                    .filter(|&prey| seen.insert(prey)),
            );
        }
        seen.contains(name)
    }
}
