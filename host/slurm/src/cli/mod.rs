//! What every command is made of: a table of options, a line to the daemon, and a way to fail.

mod clusters;
mod daemon;
pub mod declared;
mod failure;
mod given;
mod opt;
pub mod remote;
mod routing;
pub mod users;

pub use daemon::{Daemon, settle};
pub use failure::{Failure, Outcome, say, warn};
pub use given::{Entry, Given, Source};
pub use opt::{Opt, Support, find_word, no_effect, refused, works};

use crate::listing::Text;
use std::ffi::OsString;
use std::process::ExitCode;

/// The release whose behaviour the commands follow. Launchers choose their options by it.
pub const SLURM_VERSION: &str = "26.05.0";

pub struct Command {
    pub name: &'static str,
    pub summary: &'static str,
    /// What follows the options in its usage.
    pub operands: &'static str,
    pub options: &'static [&'static [Opt]],
    /// Tables of the words that it takes as operands, with their titles.
    pub words: &'static [(&'static str, &'static [Opt])],
    pub main: fn(Vec<String>) -> Outcome,
}

pub const HELP: &[Opt] = &[works("-h --help", "Show this help.")];
/// For the commands in which `-h` leaves out the header.
pub const LONG_HELP: &[Opt] = &[works("--help", "Show this help.")];
pub const ABOUT: &[Opt] = &[
    works("--usage", "Show how the command is called."),
    works("-V --version", "Show the version of Slurm that is followed, and then Muster's."),
];
pub const CLUSTER: &[Opt] = &[works(
    "-M --clusters --cluster =NAMES $SLURM_CLUSTERS",
    "Any of the clusters that this host has joined, or `all`. Of several, a job goes where it can start first.",
)];
pub const QUERY: &[Opt] = &[
    works("--json --yaml [=VERSION]", "Print JSON, which is also YAML, in Muster's own schema."),
    no_effect("-v --verbose", "there is nothing more to say"),
];
pub const FEDERATION: &[Opt] = &[
    no_effect("--federation --sibling", "this cluster is in no federation"),
    works("--local", "As always, other clusters are shown only if `--clusters` names them."),
];

impl Command {
    pub fn run(&self, args: Vec<OsString>) -> ExitCode {
        failure::speak_as(self.name);
        let args: Result<Vec<_>, _> = args.into_iter().map(OsString::into_string).collect();
        let args = args.map_err(|arg| Failure::error(format!("The argument {arg:?} is not UTF-8")));
        ExitCode::from(args.and_then(self.main).map_or_else(Failure::report, |()| 0))
    }

    /// Shared tables spell their variables as `sbatch` does, and each command has a prefix of its own.
    pub fn variable(&self, name: &'static str) -> &'static str {
        match (self.name, name.strip_prefix("SBATCH_")) {
            ("srun", Some(rest)) => ["SLURM_", rest].concat().leak(),
            ("salloc", Some(rest)) => ["SALLOC_", rest].concat().leak(),
            _ => name,
        }
    }

    pub fn all_options(&self) -> impl Iterator<Item = &'static Opt> + Clone + use<> {
        self.options.iter().copied().flatten()
    }

    /// Reads the environment and then the arguments, among which options may stand anywhere.
    pub fn parse(&'static self, args: Vec<String>) -> Result<Given, Failure> {
        let mut given = Given::from_environment(self);
        let mut words = args.into_iter().map(|arg| (arg, Source::CommandLine));
        while let Some((operand, _)) = given.read_options(&mut words)? {
            given.operands.push(operand);
        }
        self.answer(&given)?;
        given.screen()?;
        Ok(given)
    }

    /// Ends the command if it was only asked about itself.
    pub fn answer(&self, given: &Given) -> Outcome {
        let mut text = Text::default();
        if given.has("version") {
            version(&mut text);
        } else if given.has("help") {
            self.help(&mut text);
        } else if given.has("usage") {
            self.usage(&mut text);
        } else {
            return Ok(());
        }
        text.print().and(Err(Failure::Exit(0)))
    }

    fn usage(&self, text: &mut Text) {
        text.line(format!("Usage: {} [OPTIONS] {}", self.name, self.operands).trim_end());
    }

    pub fn help(&self, text: &mut Text) {
        self.usage(text);
        text.line(self.summary);
        let declared = declared::options(self, false).ok().filter(|table| !table.is_empty());
        let words =
            self.words.iter().copied().chain(declared.map(|table| ("Options of this cluster", table)));
        let words = words.map(|(title, table)| (title, table.iter().collect()));
        for (title, table) in [("Options", self.all_options().collect::<Vec<_>>())].into_iter().chain(words) {
            text.line("");
            text.line(format_args!("{title}:"));
            for opt in table {
                text.line(format_args!("  {}", opt.synopsis()));
                text.line(format_args!("      {}", opt.description()));
            }
        }
    }
}

pub fn version(text: &mut Text) {
    text.line(format_args!("slurm {SLURM_VERSION}"));
    text.line(format_args!("muster {}", env!("CARGO_PKG_VERSION")));
}

/// Runs a listing once, or for ever with `--iterate`.
pub fn iterate(given: &Given, mut list: impl FnMut() -> Outcome) -> Outcome {
    let Some(seconds) = given.read("iterate", crate::spelling::positive)? else { return list() };
    loop {
        list()?;
        Text::of_line("").print()?;
        std::thread::sleep(std::time::Duration::from_secs(seconds.into()));
    }
}
