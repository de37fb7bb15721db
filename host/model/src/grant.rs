//! What a plugin may do beyond computing.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    Folder,
    Read,
    Program,
    Host,
    Secret,
    Mount,
    Clock,
    Drain,
    Signals,
}

impl Power {
    /// Each with its name, and the form of what it is granted for.
    const ALL: [(Self, &str, &str); 9] = [
        (Self::Folder, "folder", "=PATH"),
        (Self::Read, "read", "=PATH"),
        (Self::Program, "program", "=PATH"),
        (Self::Host, "host", "=NAME[:PORT]"),
        (Self::Secret, "secret", "=NAME=FILE"),
        (Self::Mount, "mount", "=PATH"),
        (Self::Clock, "clock", ""),
        (Self::Drain, "drain", ""),
        (Self::Signals, "signals", ""),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Such as `=PATH`. Empty for a power that is granted whole.
    pub fn form(self) -> &'static str {
        Self::ALL[self as usize].2
    }
}

/// One power, for one thing: `folder=/scratch`, or `clock`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Grant {
    pub power: Power,
    /// Empty for a power that is granted whole.
    pub subject: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a grant: {cause}")]
pub struct GrantError {
    text: String,
    cause: String,
}

impl Grant {
    pub fn new(power: Power, subject: impl Into<String>) -> Self {
        Self { power, subject: subject.into() }
    }

    /// A secret's name and file.
    pub fn secret(&self) -> Option<(&str, &str)> {
        self.subject.split_once('=').filter(|_| self.power == Power::Secret)
    }
}

/// Absolute, and with no `..`.
pub fn is_plain_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.contains('\0')
        && Path::new(path).components().all(|part| part != Component::ParentDir)
}

fn is_host(text: &str) -> bool {
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => (name, Some(port)),
        _ => (text, None),
    };
    let is_address = || name.strip_prefix('[')?.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().ok();
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_name || is_address().is_some()) && port.is_none_or(|port| port.parse::<u16>().is_ok())
}

impl FromStr for Grant {
    type Err = GrantError;

    fn from_str(text: &str) -> Result<Self, GrantError> {
        let fail = |cause| GrantError { text: text.into(), cause };
        let (name, subject) = text.split_once('=').unwrap_or((text, ""));
        let known = Power::ALL.into_iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name.trim()));
        let (power, name, form) = known.ok_or_else(|| {
            fail(format!("there are {}", Power::ALL.map(|(_, name, form)| [name, form].concat()).join(", ")))
        })?;
        let mut grant = Self::new(power, subject.trim());
        let is_sound = match power {
            Power::Folder | Power::Read | Power::Program | Power::Mount => is_plain_path(&grant.subject),
            Power::Secret => {
                grant.secret().is_some_and(|(name, file)| !name.is_empty() && is_plain_path(file))
            }
            Power::Host => is_host(&grant.subject),
            Power::Clock | Power::Drain | Power::Signals => grant.subject.is_empty(),
        };
        if power == Power::Host {
            grant.subject.make_ascii_lowercase();
        }
        let paths = if form.ends_with(['H', 'E']) { ", with an absolute path that has no .." } else { "" };
        is_sound.then_some(grant).ok_or_else(|| fail(format!("it has to be {name}{form}{paths}")))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.power.name(), if self.subject.is_empty() { "" } else { "=" }, self.subject)
    }
}

impl TryFrom<String> for Grant {
    type Error = GrantError;

    fn try_from(text: String) -> Result<Self, GrantError> {
        text.parse()
    }
}

impl From<Grant> for String {
    fn from(grant: Grant) -> Self {
        grant.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_reads_the_same_in_any_letter_case_and_spacing() {
        for (text, shown) in [
            ("Folder = /Scratch", "folder=/Scratch"),
            ("HOST=Hooks.Example:8443", "host=hooks.example:8443"),
            ("host=[::1]", "host=[::1]"),
            ("secret=token=/etc/token", "secret=token=/etc/token"),
            (" clock ", "clock"),
        ] {
            assert_eq!(text.parse::<Grant>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_malformed_grant_is_told_its_form() {
        for (text, words) in [
            ("folder=scratch", "absolute path"),
            ("read=/a/../etc", "no .."),
            ("host=https://hooks.example/x", "host=NAME[:PORT]"),
            ("secret=token", "secret=NAME=FILE"),
            ("clock=yes", "has to be clock"),
            ("network", "there are folder=PATH"),
        ] {
            assert!(text.parse::<Grant>().unwrap_err().to_string().contains(words), "{text}");
        }
    }
}
