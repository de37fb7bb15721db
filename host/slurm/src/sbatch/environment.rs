//! Which of the caller's variables a job gets.

use crate::allocation::STEP_VARIABLES;
use crate::cli::{Failure, Given};
use crate::job_env::is_inherited;
use crate::spelling::Cause;
use muster_model::MAX_ENVIRONMENT_BYTES;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;

/// Slurm's and Muster's own variables reach a job whatever it exports.
const ALWAYS: [&[u8]; 2] = [b"SLURM_", b"MUSTER_"];
/// Scripts set these from their own job's shape.
const SET_BY_SCRIPTS: [&str; 2] = ["SRUN_CPUS_PER_TASK", "SLURM_CPU_BIND"];

pub struct Exported {
    /// `NAME=value`, each ended by a NUL.
    pub entries: Vec<u8>,
    pub on_login_environment: bool,
}

type Variable = (Vec<u8>, Vec<u8>);

pub fn export(
    given: &Given,
    caller: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Exported, Failure> {
    let mut all: Vec<Variable> = caller.map(|(name, value)| (name.into_vec(), value.into_vec())).collect();
    if all.iter().any(|(name, _)| name == b"SLURM_JOB_ID") {
        let for_steps = STEP_VARIABLES.iter().map(|&(_, name)| name).chain(SET_BY_SCRIPTS);
        all.retain(|(name, _)| !for_steps.clone().any(|known| known.as_bytes() == name));
    }
    all.retain(|(name, _)| !is_inherited(name));
    select(given, all)
}

/// What `--export` and its kin keep of these, and add to them.
pub fn select(given: &Given, mut all: Vec<Variable>) -> Result<Exported, Failure> {
    let mut added = given.read("export-file", read_file)?.unwrap_or_default();
    let list = split(given.get("export").unwrap_or(if given.has("export-file") { "NIL" } else { "ALL" }));
    let says = |word: &str| list.iter().any(|item| item.eq_ignore_ascii_case(word));
    let (everything, nothing) = (says("ALL"), says("NIL"));
    for item in &list {
        match item.split_once('=') {
            Some((name, value)) => added.push((name.into(), value.into())),
            None => added.extend(all.iter().find(|(name, _)| name == item.as_bytes()).cloned()),
        }
    }
    for (option, name) in STEP_VARIABLES.iter().chain(&[("export", "SLURM_EXPORT_ENV")]) {
        added.extend(given.get(option).map(|value| (name.as_bytes().into(), value.into())));
    }
    all.retain(|(name, _)| everything || ALWAYS.iter().any(|prefix| name.starts_with(prefix)));
    all.extend(added);

    // Sorted, so that equal environments are stored once. The last of each name counts.
    all.reverse();
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all.dedup_by(|a, b| a.0 == b.0);
    let mut entries = Vec::with_capacity(4096);
    for (name, value) in &all {
        [name, &b"="[..], value, b"\0"].iter().for_each(|part| entries.extend_from_slice(part));
    }
    if entries.len() > MAX_ENVIRONMENT_BYTES {
        let cause = format!("an environment is at most {} MiB; see --export", MAX_ENVIRONMENT_BYTES >> 20);
        return Err(Failure::error("The environment is too large").because(cause));
    }
    Ok(Exported { entries, on_login_environment: given.has("get-user-env") || !(everything || nothing) })
}

/// Splits at the commas that are outside quotes, and drops the quotes around an entry or its value.
fn split(list: &str) -> Vec<String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    for c in list.chars() {
        match c {
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() && item.find('=').map_or(0, |at| at + 1) == item.len() => {
                quote = Some(c)
            }
            ',' if quote.is_none() => items.push(std::mem::take(&mut item)),
            _ => item.push(c),
        }
    }
    items.push(item);
    items
}

fn read_file(name: &str) -> Result<Vec<Variable>, Cause> {
    let path = name.parse::<u32>().map_or_else(|_| name.into(), |descriptor| format!("/dev/fd/{descriptor}"));
    let mut bytes = Vec::new();
    std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_ENVIRONMENT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    if bytes.len() > MAX_ENVIRONMENT_BYTES {
        return Err(format!("{path} is larger than {} MiB", MAX_ENVIRONMENT_BYTES >> 20).into());
    }
    let variable = |entry: &[u8]| {
        let at = entry.iter().position(|&byte| byte == b'=').ok_or("an entry is not NAME=value")?;
        Ok((entry[..at].into(), entry[at + 1..].into()))
    };
    bytes.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).map(variable).collect()
}
