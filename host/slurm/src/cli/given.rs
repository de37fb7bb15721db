//! The options that a command was given, read as `getopt_long` reads them.

use super::{Command, Failure, Opt, Outcome, declared};
use crate::spelling::{Cause, items, joined};
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Script { line: usize },
    Variable(&'static str),
    CommandLine,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub opt: &'static Opt,
    pub name: &'static str,
    /// Empty if none was given.
    pub value: String,
    pub source: Source,
}

/// Later entries outrank earlier ones.
#[derive(Clone)]
pub struct Given {
    command: &'static Command,
    pub entries: Vec<Entry>,
    pub operands: Vec<String>,
    /// `--` was seen.
    options_ended: bool,
}

impl Source {
    pub fn is_same_kind(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }

    /// Says where the cause of a failure stands, unless the user has just typed it.
    pub fn locate(self, cause: impl Display) -> String {
        match self {
            Self::Script { line } => format!("line {line} of the script: {cause}"),
            Self::Variable(name) => format!("{name} in the environment: {cause}"),
            Self::CommandLine => cause.to_string(),
        }
    }
}

impl Entry {
    pub fn invalid(&self, Cause(cause): Cause) -> Failure {
        Failure::error(format!("Invalid --{} specification", self.name)).because(self.source.locate(cause))
    }

    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, Cause>) -> Result<T, Failure> {
        parse(&self.value).map_err(|cause| self.invalid(cause))
    }
}

impl Given {
    pub fn new(command: &'static Command) -> Self {
        Self { command, entries: Vec::new(), operands: Vec::new(), options_ended: false }
    }

    pub fn from_environment(command: &'static Command) -> Self {
        let mut given = Self::new(command);
        // Spelling out and looking up every option's variables is a good part of a short command's
        // work, so only those that end as some variable does are tried.
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names: Vec<String> = names.filter(|name| name.starts_with('S') && name.contains('_')).collect();
        let may_be_set = |known: &&str| {
            names.iter().any(|name| name.ends_with(known.strip_prefix("SBATCH").unwrap_or(known)))
        };
        for opt in command.all_options().filter(|_| !names.is_empty()) {
            for name in opt.variables().filter(may_be_set).map(|name| command.variable(name)) {
                let Some(value) = std::env::var_os(name) else { continue };
                let value = value.to_string_lossy();
                let is = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
                match opt.needs_value() {
                    true if value.is_empty() => {}
                    false if is(&["0", "no", "false"]) => {}
                    false if is(&["1", "yes", "true"]) => given.push(opt, "", Source::Variable(name)),
                    _ => given.push(opt, &value, Source::Variable(name)),
                }
            }
        }
        given
    }

    pub fn command_name(&self) -> &'static str {
        self.command.name
    }

    fn push(&mut self, opt: &'static Opt, value: &str, source: Source) {
        self.entries.push(Entry { opt, name: opt.name(), value: value.into(), source });
    }

    /// Takes options up to the next operand, and gives that.
    pub fn read_options(
        &mut self,
        words: &mut impl Iterator<Item = (String, Source)>,
    ) -> Result<Option<(String, Source)>, Failure> {
        while let Some((word, source)) = words.next() {
            let misuse = |message: String| Failure::Usage { message, source };
            if self.options_ended {
                return Ok(Some((word, source)));
            }
            check_dashes(&word, source)?;
            if word == "--" {
                self.options_ended = true;
            } else if let Some(long) = word.strip_prefix("--") {
                let (name, value) =
                    long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                let opt = self.find_long(name, &word).map_err(misuse)?;
                let value = match value {
                    Some(_) if !opt.allows_value() => Err("doesn't allow"),
                    None if opt.needs_value() => words.next().map(|(value, _)| value).ok_or("requires"),
                    _ => Ok(value.unwrap_or_default().into()),
                };
                let value =
                    value.map_err(|verb| misuse(format!("option '--{}' {verb} an argument", opt.name())))?;
                self.push(opt, &value, source);
            } else if let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                let mut letters = letters.chars();
                while let Some(letter) = letters.next() {
                    let opt = self.command.all_options().find(|opt| opt.letter() == Some(letter));
                    let opt = opt.ok_or_else(|| misuse(format!("invalid option -- '{letter}'")))?;
                    let mut value: String =
                        if opt.allows_value() { letters.by_ref().collect() } else { String::new() };
                    if value.is_empty() && opt.needs_value() {
                        let missing = || misuse(format!("option requires an argument -- '{letter}'"));
                        value = words.next().ok_or_else(missing)?.0;
                    }
                    self.push(opt, &value, source);
                }
            } else {
                return Ok(Some((word, source)));
            }
        }
        Ok(None)
    }

    fn find_long(&self, name: &str, word: &str) -> Result<&'static Opt, String> {
        if let Some(opt) = self.command.all_options().find(|opt| opt.longs().any(|long| long == name)) {
            return Ok(opt);
        }
        let begun = self.command.all_options().filter(|opt| opt.longs().any(|long| long.starts_with(name)));
        match begun.collect::<Vec<_>>()[..] {
            [] => match declared::options(self.command, true) {
                Ok(declared) => declared
                    .iter()
                    .find(|opt| opt.name() == name)
                    .ok_or(format!("unrecognized option '{word}'")),
                Err(cause) => Err(format!(
                    "unrecognized option '{word}'\nThe cluster's own options are not known: {cause}"
                )),
            },
            [only] => Ok(only),
            ref several => {
                let names = several.iter().map(|opt| format!("'--{}'", opt.name()));
                Err(format!("option '{word}' is ambiguous; possibilities: {}", joined(names, " ")))
            }
        }
    }

    /// Warns of each option that has no effect, and fails on one that is refused.
    pub fn screen(&self) -> Outcome {
        let mut seen = Vec::new();
        for entry in self.entries.iter().rev().filter(|entry| entry.opt.support != super::Support::Works) {
            if !seen.contains(&entry.name) {
                seen.push(entry.name);
                entry.opt.screen(&entry.source.locate(format_args!("--{}", entry.name)))?;
            }
        }
        Ok(())
    }

    /// Those that plugins declare.
    pub fn declared(&self) -> std::collections::BTreeMap<String, String> {
        let entries = self.entries.iter().filter(|entry| declared::includes(entry.opt));
        entries.map(|entry| (entry.name.into(), entry.value.clone())).collect()
    }

    pub fn no_operands(&self) -> Outcome {
        match self.operands.first() {
            Some(extra) => Err(Failure::error(format!("Unrecognized option: {extra}"))),
            None => Ok(()),
        }
    }

    /// The one that counts, among options that rule each other out.
    pub fn last_of(&self, names: &[&str]) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| names.contains(&entry.name))
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.last_of(&[name])
    }

    pub fn has(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.entry(name).map(|entry| &*entry.value)
    }

    pub fn read<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, Cause>,
    ) -> Result<Option<T>, Failure> {
        self.entry(name).map(|entry| entry.read(parse)).transpose()
    }

    /// The items of a list with commas.
    pub fn list(&self, name: &str) -> Vec<String> {
        items(self.get(name).unwrap_or_default()).map(String::from).collect()
    }
}

/// Word processors and web pages turn `--` into a dash that looks much the same.
fn check_dashes(word: &str, source: Source) -> Outcome {
    let is_dash = |c: char| matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}');
    let name = word.split('=').next().unwrap_or(word);
    let typographic = if word.starts_with("--") {
        name.contains(is_dash)
    } else {
        name.trim_start_matches('-').starts_with(is_dash)
    };
    if !typographic {
        return Ok(());
    }
    let cause = format!("{word} has a typographic dash where it needs hyphens (- or --); type them again");
    Err(Failure::error(format!("Unrecognized option: {word}")).because(source.locate(cause)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, Failure> {
        let mut given = Given::new(&crate::sbatch::COMMAND);
        let mut words = line.split(' ').map(|word| (word.to_owned(), Source::CommandLine));
        let operand = given.read_options(&mut words)?.map(|(word, _)| word);
        let entries = given.entries.iter().map(|entry| format!("{}={}", entry.name, entry.value));
        Ok(entries.chain(operand).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn options_may_be_glued_split_bundled_and_abbreviated() {
        assert_eq!(
            read("-HJa=b -N 2 --out x --mem=1 go -Q").unwrap(),
            "hold= job-name=a=b nodes=2 output=x mem=1 go"
        );
        assert_eq!(read("--tasks=2 --nice 5").unwrap(), "ntasks-per-node=2 nice= 5");
        assert_eq!(read("-J -H -- -H").unwrap(), "job-name=-H -H");
    }

    #[test]
    fn misuse_is_named() {
        for (line, words) in [
            ("--nt=2", "is ambiguous"),
            ("--memory=1", "unrecognized option '--memory=1'"),
            ("--hold=1", "doesn't allow an argument"),
            ("-J", "requires an argument"),
            ("-é", "invalid option"),
            ("–mem=1", "typographic dash"),
        ] {
            assert!(format!("{:?}", read(line).unwrap_err()).contains(words), "{line}");
        }
    }
}
