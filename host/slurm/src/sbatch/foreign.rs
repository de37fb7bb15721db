//! `#PBS` and `#BSUB` lines, which Slurm's `sbatch` reads too, as `sbatch`'s own options.

use crate::cli::{Source, warn};
use crate::spelling::{items, joined, size};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Pbs,
    Bsub,
}

pub fn dialect(line: &[u8]) -> Option<(Dialect, &[u8])> {
    let after = |prefix: &[u8], dialect| Some((dialect, line.strip_prefix(prefix)?));
    after(b"#PBS", Dialect::Pbs)
        .or(after(b"#BSUB", Dialect::Bsub))
        .filter(|(_, rest)| rest.starts_with(b" ") || rest.starts_with(b"\t"))
}

/// Whatever has no counterpart is left out with a warning.
pub fn translate(dialect: Dialect, words: Vec<String>, source: Source) -> Vec<String> {
    let (mut options, mut words) = (Vec::new(), words.into_iter().peekable());
    while let Some(word) = words.next() {
        let (flag, glued) =
            word.split_at_checked(2).filter(|_| dialect == Dialect::Pbs).unwrap_or((&word, ""));
        let value =
            words.next_if(|next| glued.is_empty() && !next.starts_with('-')).unwrap_or_else(|| glued.into());
        let mut add = |called: &str, found: Option<Vec<String>>| match found {
            Some(found) => options.extend(found),
            None => {
                warn(source.locate(format_args!("{flag} {called} has no effect: sbatch has nothing like it")))
            }
        };
        match (dialect, flag) {
            (Dialect::Pbs, "-l") => items(&value).for_each(|item| add(item, pbs_resource(item))),
            (Dialect::Pbs, _) => add(&value, pbs(flag, &value)),
            (Dialect::Bsub, _) => add(&value, bsub(flag, &value)),
        }
    }
    options
}

fn one(option: &str, value: impl std::fmt::Display) -> Option<Vec<String>> {
    Some(vec![format!("--{option}={value}")])
}

fn pbs(flag: &str, value: &str) -> Option<Vec<String>> {
    match flag {
        "-A" => one("account", value),
        "-e" => one("error", value),
        "-h" => Some(vec!["--hold".into()]),
        "-J" | "-t" => one("array", value),
        "-M" => one("mail-user", value),
        "-m" => {
            let events = [('a', "FAIL"), ('b', "BEGIN"), ('e', "END"), ('n', "NONE")];
            one(
                "mail-type",
                joined(events.iter().filter(|(c, _)| value.contains(*c)).map(|(_, word)| word), ","),
            )
        }
        "-N" => one("job-name", value),
        "-o" => one("output", value),
        "-q" => one("partition", value),
        "-v" => one("export", format!("ALL,{value}")),
        "-W" => one("dependency", value.strip_prefix("depend=")?),
        // Both are what sbatch does anyway.
        "-V" => Some(Vec::new()),
        "-j" if value != "n" => Some(Vec::new()),
        _ => None,
    }
}

fn pbs_resource(item: &str) -> Option<Vec<String>> {
    let (name, value) = item.split_once('=')?;
    let count = |option| value.parse::<u32>().ok().and_then(|count| one(option, count));
    match name {
        "nodes" | "select" => {
            let mut parts = value.split(':');
            let nodes = one("nodes", parts.next()?.parse::<u32>().ok()?);
            [nodes]
                .into_iter()
                .chain(parts.map(pbs_resource))
                .collect::<Option<Vec<_>>>()
                .map(|all| all.concat())
        }
        "ppn" | "mpiprocs" => count("ntasks-per-node"),
        "ncpus" => count("mincpus"),
        "procs" => count("ntasks"),
        "gpus" | "ngpus" => count("gpus-per-node"),
        "walltime" => one("time", value),
        "mem" => one("mem", size::count(value).ok()?.div_ceil(1 << 20)),
        "pmem" => one("mem-per-cpu", size::count(value).ok()?.div_ceil(1 << 20)),
        _ => None,
    }
}

fn bsub(flag: &str, value: &str) -> Option<Vec<String>> {
    let pattern = || value.replace("%J", "%j").replace("%I", "%a");
    match flag {
        "-cwd" => one("chdir", value),
        "-e" | "-eo" => one("error", pattern()),
        "-J" => match value.split_once('[') {
            Some((name, tasks)) => Some([one("job-name", name)?, one("array", tasks)?].concat()),
            None => one("job-name", value),
        },
        "-M" => one("mem-per-cpu", value),
        "-m" => one("nodelist", value),
        "-n" => one("ntasks", value.rsplit(',').next()?),
        "-o" | "-oo" => one("output", pattern()),
        "-P" => one("account", value),
        "-q" => one("partition", value),
        "-W" => one("time", format!("{value}:00")),
        "-x" => Some(vec!["--exclusive".into()]),
        _ => None,
    }
}
