//! How a command fails and warns: on stderr, with Slurm's words first and then the cause.

use super::Source;
use crate::listing::Text;
use crate::spelling::words;
use muster_model::{Refusal, RefusalCode};
use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

static COMMAND: OnceLock<&'static str> = OnceLock::new();

pub type Outcome = Result<(), Failure>;

#[derive(Debug)]
pub enum Failure {
    Usage {
        message: String,
        source: Source,
    },
    Error {
        /// The whole first line.
        headline: String,
        detail: String,
        code: Option<RefusalCode>,
    },
    /// All has been said.
    Exit(u8),
}

pub(super) fn speak_as(command: &'static str) {
    COMMAND.get_or_init(|| command);
}

fn command() -> &'static str {
    COMMAND.get().copied().unwrap_or("muster")
}

fn complain(line: impl Display) {
    let _ = std::io::stderr().write_all(Text::of_line(line).as_str().as_bytes());
}

/// One line on stderr, after the command's name.
pub fn say(line: impl Display) {
    complain(format_args!("{}: {line}", command()));
}

pub fn warn(line: impl Display) {
    if super::remote::with(|remote| remote.said.push(line.to_string())).is_none() {
        say(format_args!("warning: {line}"));
    }
}

impl Failure {
    pub fn error(words: impl Display) -> Self {
        Self::bare(format_args!("{}: error: {words}", command()))
    }

    /// For the messages that Slurm prints without the command's name.
    pub fn bare(headline: impl Display) -> Self {
        Self::Error { headline: headline.to_string(), detail: String::new(), code: None }
    }

    /// `lead` goes before Slurm's words for the refusal.
    pub fn refusal(lead: &str, Refusal { code, detail }: Refusal) -> Self {
        let detail = match code {
            RefusalCode::Breach(breach) => format!("{}: {detail}", crate::spelling::breach::code(breach)),
            _ => detail,
        };
        Self::Error { headline: format!("{lead}{}", words::refusal(code)), detail, code: Some(code) }
    }

    pub fn because(mut self, cause: impl Display) -> Self {
        if let Self::Error { detail, .. } = &mut self {
            *detail = cause.to_string();
        }
        self
    }

    pub fn is(&self, wanted: RefusalCode) -> bool {
        matches!(self, Self::Error { code: Some(code), .. } if *code == wanted)
    }

    /// For a caller who is not at a terminal.
    pub fn into_text(self) -> String {
        match self {
            Self::Usage { message, source } => source.locate(message),
            Self::Error { headline, detail, .. } => {
                let words = headline.strip_prefix(&format!("{}: error: ", command())).unwrap_or(&headline);
                if detail.is_empty() {
                    words.into()
                } else {
                    format!("{}: {detail}", words.trim_end_matches('.'))
                }
            }
            Self::Exit(code) => format!("exit code {code}"),
        }
    }

    /// Prints it, and gives the exit code.
    pub fn report(self) -> u8 {
        match self {
            Self::Exit(code) => return code,
            Self::Usage { message, source } => {
                say(message);
                if source != Source::CommandLine {
                    say(source.locate("that option stands here"));
                }
                complain(format_args!("Try \"{} --help\" for more information", command()));
            }
            Self::Error { headline, detail, .. } => {
                complain(headline);
                let mut lines = detail.lines();
                lines.next().into_iter().for_each(say);
                lines.for_each(|line| complain(format_args!("{:1$}{line}", "", command().len() + 2)));
            }
        }
        std::env::var("SLURM_EXIT_ERROR")
            .ok()
            .and_then(|code| code.parse().ok())
            .filter(|&code| code > 0)
            .unwrap_or(1)
    }
}
