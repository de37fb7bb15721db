//! The options of each part of a job: the command line outranks the environment, and that the script.

use super::script::Script;
use super::{COMMAND, directives};
use crate::cli::{Failure, Given, Source};

pub const MAX_PARTS: usize = 128;

/// What a part of a heterogeneous job takes from the one before, unless it says otherwise.
pub const CARRIED: &str = "account begin chdir comment deadline dependency error exclude hold input job-name \
    kill-on-invalid-dep nice no-requeue open-mode output qos requeue reservation signal time wckey";

pub struct CommandLine {
    /// Between the colons.
    sections: Vec<Given>,
    /// Every option, and the script with its arguments.
    pub all: Given,
}

impl CommandLine {
    pub fn read(args: Vec<String>) -> Result<Self, Failure> {
        let mut words = args.into_iter().map(|arg| (arg, Source::CommandLine));
        let mut line = Self { sections: Vec::new(), all: Given::new(&COMMAND) };
        loop {
            let mut section = Given::new(&COMMAND);
            let operand = section.read_options(&mut words)?;
            line.all.entries.extend_from_slice(&section.entries);
            line.sections.push(section);
            if operand.as_ref().is_none_or(|(word, _)| word != ":") {
                line.all.operands = operand.into_iter().chain(words).map(|(word, _)| word).collect();
                return Ok(line);
            }
        }
    }

    /// Gives the options of the whole job, and those of each part.
    pub fn with_directives(
        &self,
        script: &Script,
        environment: &Given,
    ) -> Result<(Given, Vec<Given>), Failure> {
        let with_foreign = !self.all.has("ignore-pbs") && !environment.has("ignore-pbs");
        let directives =
            if script.wrapped { Vec::new() } else { directives::read(&script.text, with_foreign)? };
        let count = directives.len().max(self.sections.len());
        if count > MAX_PARTS {
            return Err(Failure::error(format!("A heterogeneous job has at most {MAX_PARTS} parts")));
        }
        let (mut whole, mut parts) = (Given::new(&COMMAND), Vec::<Given>::new());
        let mut directives = directives.into_iter();
        for at in 0..count {
            let mut part = Given::new(&COMMAND);
            let stray = part.read_options(&mut directives.next().unwrap_or_default().into_iter())?;
            if let Some((word, source)) =
                stray.or_else(|| Some(("--wrap".into(), part.entry("wrap")?.source)))
            {
                let failure = Failure::error(format!("Invalid directive found in batch script: {word}"));
                return Err(failure.because(
                    source.locate("this is no option that a script can give; quote a value with spaces"),
                ));
            }
            whole.entries.extend_from_slice(&part.entries);
            let carried = parts.last().into_iter().flat_map(|before| &before.entries);
            part.entries
                .splice(0..0, carried.filter(|e| CARRIED.split(' ').any(|name| name == e.name)).cloned());
            part.entries.extend_from_slice(&environment.entries);
            // As in Slurm, the last section of the command line serves every part that the script adds.
            part.entries.extend_from_slice(&self.sections[at.min(self.sections.len() - 1)].entries);
            parts.push(part);
        }
        whole.entries.extend(environment.entries.iter().chain(&self.all.entries).cloned());
        Ok((whole, parts))
    }
}
