//! What is wrong with a configuration's values, each with the key that holds it.

use crate::hostlist;
use std::collections::HashMap;

/// No more are reported, and so no more are looked for.
pub const MAX_FLAWS: usize = 50;
const MAX_NAME_BYTES: usize = 64;

pub struct Flaw {
    /// Keys, and positions in lists.
    pub path: Vec<String>,
    pub problem: String,
}

#[derive(Default)]
pub struct Flaws(pub Vec<Flaw>);

/// One table of the file. Its methods take the key that is at fault first.
pub struct Part<'a> {
    flaws: &'a mut Flaws,
    path: Vec<String>,
    /// What messages call it.
    pub place: String,
}

impl Flaws {
    pub fn part(&mut self, path: &[&str], place: impl Into<String>) -> Part<'_> {
        Part { flaws: self, path: path.iter().map(|&step| step.into()).collect(), place: place.into() }
    }

    /// Checks the names in a list of tables, and gives each one's position.
    pub fn names<'a>(
        &mut self,
        list: &str,
        what: &str,
        names: impl Iterator<Item = &'a String>,
    ) -> HashMap<&'a str, usize> {
        let mut index = HashMap::new();
        for (at, name) in names.enumerate() {
            let mut part = self.part(&[list, &at.to_string()], what);
            if part.name("name", what, name) & index.insert(name.as_str(), at).is_some() {
                part.add("name", format!("{what} {name} is defined twice"));
            }
        }
        index
    }
}

impl Part<'_> {
    pub fn inside(&mut self, path: &[&str]) -> Part<'_> {
        let mut part = self.flaws.part(path, &self.place);
        part.path.splice(0..0, self.path.iter().cloned());
        part
    }

    pub fn add(&mut self, key: &str, problem: String) {
        if self.flaws.0.len() < MAX_FLAWS {
            self.flaws.0.push(Flaw { path: [&self.path[..], &[key.into()]].concat(), problem });
        }
    }

    pub fn require(&mut self, key: &str, holds: bool, problem: impl FnOnce() -> String) -> bool {
        if !holds {
            self.add(key, format!("{}: {}", self.place, problem()));
        }
        holds
    }

    pub fn range(&mut self, key: &str, value: u64, most: u64) -> bool {
        self.amount(key, key, value, most)
    }

    pub fn amount(&mut self, key: &str, called: &str, value: u64, most: u64) -> bool {
        self.require(key, (1..=most).contains(&value), || {
            format!("{called} is {value}; it must be from 1 to {most}")
        })
    }

    /// A word that requests must be able to spell, so it holds none of their `operators`.
    pub fn word(&mut self, key: &str, word: &str, operators: &str) {
        let breaks = |c: char| c.is_whitespace() || c.is_control() || operators.contains(c);
        self.require(key, !word.is_empty() && !word.contains(breaks), || {
            format!("{word:?} is empty, or holds a space or one of {operators}")
        });
    }

    /// Names become folders, files and words on command lines.
    pub fn name(&mut self, key: &str, what: &str, name: &str) -> bool {
        let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b));
        let is_good = plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with(['.', '-']);
        if !is_good {
            let shown: String = name.chars().take(2 * MAX_NAME_BYTES).collect();
            let rule = "letters, digits, '.', '-' or '_', and does not begin with '.' or '-'";
            self.add(key, format!("{shown:?} cannot name a {what}: a name has 1 to {MAX_NAME_BYTES} {rule}"));
        }
        is_good
    }

    pub fn host_list(&mut self, key: &str, list: &str) -> Option<Vec<String>> {
        if self.flaws.0.len() == MAX_FLAWS {
            return None;
        }
        let names = hostlist::expand(list);
        names.map_err(|cause| self.add(key, format!("{} has a bad host list: {cause}", self.place))).ok()
    }

    /// Those of a host list that exist, as all should.
    pub fn members(
        &mut self,
        key: &str,
        what: &str,
        list: &str,
        exists: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let names = self.host_list(key, list).unwrap_or_default();
        let (known, unknown): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| exists(name));
        if !unknown.is_empty() {
            let unknown = hostlist::fold(unknown);
            self.add(key, format!("{} names {what} {unknown:?}, which is not defined", self.place));
        }
        known
    }
}
