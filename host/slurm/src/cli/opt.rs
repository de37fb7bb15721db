//! One row of a table of options. Parsing, `--help` and the compatibility page all come from these.

use super::{Failure, Outcome, warn};
use crate::spelling::joined;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Works,
    /// Accepted with a warning.
    NoEffect,
    /// Ignoring it would change the result.
    Refused,
}

#[derive(Debug)]
pub struct Opt {
    /// Any of `-x`, `--long`, a bare `Word`, `=VALUE` or `[=VALUE]`, and `$VARIABLE`, between spaces.
    spec: &'static str,
    pub support: Support,
    /// What it does, or why it does not.
    words: &'static str,
}

pub const fn works(spec: &'static str, what: &'static str) -> Opt {
    Opt { spec, support: Support::Works, words: what }
}

pub const fn no_effect(spec: &'static str, why: &'static str) -> Opt {
    Opt { spec, support: Support::NoEffect, words: why }
}

pub const fn refused(spec: &'static str, why: &'static str) -> Opt {
    Opt { spec, support: Support::Refused, words: why }
}

impl Opt {
    fn parts(&self, prefix: &'static str) -> impl Iterator<Item = &'static str> + Clone + use<> {
        self.spec.split_ascii_whitespace().filter_map(move |part| part.strip_prefix(prefix))
    }

    pub fn longs(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        self.parts("--")
    }

    pub fn bare_words(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        self.spec.split(' ').filter(|part| part.starts_with(char::is_alphabetic))
    }

    pub fn variables(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        self.parts("$")
    }

    /// What the code knows it by: its first long name, or else its first word.
    pub fn name(&self) -> &'static str {
        self.longs().chain(self.bare_words()).next().unwrap_or_default()
    }

    pub fn letter(&self) -> Option<char> {
        self.spec.strip_prefix('-')?.chars().next().filter(|&letter| letter != '-')
    }

    pub fn needs_value(&self) -> bool {
        self.parts("=").next().is_some()
    }

    pub fn allows_value(&self) -> bool {
        self.spec.contains('=')
    }

    pub fn value_name(&self) -> Option<&'static str> {
        self.spec.split(' ').find_map(|part| Some(part.split_once('=')?.1.trim_end_matches(']')))
    }

    /// `-J, --job-name=NAME`.
    pub fn synopsis(&self) -> String {
        if self.bare_words().next().is_some() {
            return joined(self.bare_words(), ", ").to_string();
        }
        let names = self.spec.split(' ').filter(|part| part.starts_with('-'));
        format!(
            "{}{}",
            joined(names, ", "),
            self.spec.split(' ').find(|part| part.contains('=')).unwrap_or("")
        )
    }

    pub fn description(&self) -> String {
        match self.support {
            Support::Works => self.words.into(),
            Support::NoEffect => format!("No effect: {}.", self.words),
            Support::Refused => format!("Refused: {}.", self.words),
        }
    }

    /// Warns or refuses, unless it works.
    pub fn screen(&self, called: &str) -> Outcome {
        match self.support {
            Support::Works => {}
            Support::NoEffect => warn(format_args!("{called} has no effect: {}", self.words)),
            Support::Refused => {
                return Err(Failure::error(format!("{called} is not supported: {}", self.words)));
            }
        }
        Ok(())
    }
}

/// The row with this word in any letter case, or else the first with a word that begins so.
pub fn find_word(table: &'static [Opt], text: &str) -> Option<&'static Opt> {
    let begins = |word: &str| crate::spelling::strip_prefix_in_any_case(word, text).is_some();
    let exact = table.iter().find(|opt| opt.bare_words().any(|word| word.eq_ignore_ascii_case(text)));
    exact.or_else(|| table.iter().find(|opt| !text.is_empty() && opt.bare_words().any(begins)))
}
