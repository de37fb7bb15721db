//! The command lines of `salloc` and `srun`: options and a command, in sections between colons.

use crate::cli::{Command, Failure, Given, Source};
use crate::sbatch::{CARRIED, MAX_PARTS};

pub struct Sections {
    /// Every option, and the last command.
    pub whole: Given,
    /// A part that names no command has that of the next part.
    pub parts: Vec<Given>,
}

impl Sections {
    /// With `many_commands`, a colon ends a command too, as it does for `srun`.
    pub fn read(command: &'static Command, args: Vec<String>, many_commands: bool) -> Result<Self, Failure> {
        let mut words = args.into_iter().map(|arg| (arg, Source::CommandLine)).peekable();
        let environment = Given::from_environment(command);
        let (mut whole, mut parts) = (environment.clone(), Vec::<Given>::new());
        while parts.is_empty() || words.peek().is_some() {
            let mut own = Given::new(command);
            let first = own.read_options(&mut words)?.map(|(word, _)| word);
            let mut part = environment.clone();
            if let Some(first) = first.filter(|word| word != ":") {
                let rest =
                    words.by_ref().map(|(word, _)| word).take_while(|word| !many_commands || word != ":");
                part.operands = [first].into_iter().chain(rest).collect();
            }
            let before = parts.last().into_iter().flat_map(|before| &before.entries);
            part.entries
                .extend(before.filter(|entry| CARRIED.split(' ').any(|name| name == entry.name)).cloned());
            part.entries.extend_from_slice(&own.entries);
            whole.entries.extend(own.entries);
            parts.push(part);
        }
        if parts.len() > MAX_PARTS {
            return Err(Failure::error(format!("A heterogeneous job has at most {MAX_PARTS} parts")));
        }
        for at in (1..parts.len()).rev() {
            if parts[at - 1].operands.is_empty() {
                parts[at - 1].operands = parts[at].operands.clone();
            }
        }
        whole.operands = parts.last().map(|last| last.operands.clone()).unwrap_or_default();
        command.answer(&whole)?;
        Ok(Self { whole, parts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str, many_commands: bool) -> Vec<String> {
        let read =
            Sections::read(&crate::srun::COMMAND, line.split(' ').map(String::from).collect(), many_commands);
        let show =
            |part: &Given| format!("{} {}", part.get("ntasks").unwrap_or("-"), part.operands.join(" "));
        read.unwrap().parts.iter().map(show).collect()
    }

    #[test]
    fn colons_divide_the_parts_and_a_command_keeps_its_own_options() {
        assert_eq!(parts("-n1 boss -n 7 : -n2 : -n3 worker", true), ["1 boss -n 7", "2 worker", "3 worker"]);
        assert_eq!(parts("-n1 : -n2 mpirun a : b", false), ["1 mpirun a : b", "2 mpirun a : b"]);
    }
}
