//! The options that the cluster's plugins declare.
//!
//! The controller is asked only for `--help` and for an option that is not Slurm's, so that no other
//! command pays for them.

use super::{Command, Opt, remote, works};
use muster_model::DeclaredOption;
use muster_wire::{Client, PluginReply, PluginRequest, Reply, Request};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

const TAKERS: [&Command; 3] = [&crate::sbatch::COMMAND, &crate::salloc::COMMAND, &crate::srun::COMMAND];

/// Or why they are not known.
static DECLARED: OnceLock<Result<Vec<Opt>, String>> = OnceLock::new();

/// Without `patience`, a controller that is away is not waited for.
pub fn options(command: &Command, patience: bool) -> Result<&'static [Opt], &'static str> {
    if !TAKERS.iter().any(|taker| taker.name == command.name) {
        return Ok(&[]);
    }
    if let Some(declared) = remote::with(|remote| remote.declared) {
        return Ok(declared);
    }
    let ask = || {
        let client = Client::from_env().map_err(|error| error.to_string())?;
        let mut client = if patience { client } else { client.with_patience(Duration::ZERO) };
        match client.call(&Request::Plugin(PluginRequest::Options)).map_err(|error| error.to_string())? {
            Reply::Plugin(PluginReply::Options(options)) => Ok(options.into_iter().map(row).collect()),
            _ => Err("it answered another question".into()),
        }
    };
    DECLARED.get_or_init(ask).as_deref().map_err(String::as_str)
}

/// For a daemon. A table is never freed, so each is made once.
pub fn table(options: &[DeclaredOption]) -> &'static [Opt] {
    static TABLES: Mutex<Vec<(Vec<DeclaredOption>, &[Opt])>> = Mutex::new(Vec::new());
    let mut tables = TABLES.lock().unwrap_or_else(PoisonError::into_inner);
    let known = tables.iter().find(|(of, _)| of == options).map(|&(_, table)| table);
    known.unwrap_or_else(|| {
        tables.push_mut((options.into(), Vec::from_iter(options.iter().cloned().map(row)).leak())).1
    })
}

fn row(DeclaredOption { name, value, help }: DeclaredOption) -> Opt {
    works(
        format!("--{name}{}", value.map(|value| format!(" ={value}")).unwrap_or_default()).leak(),
        help.leak(),
    )
}

pub fn includes(opt: &Opt) -> bool {
    let table = remote::with(|remote| remote.declared).or_else(|| DECLARED.get()?.as_deref().ok());
    table.into_iter().flatten().any(|declared| std::ptr::eq(declared, opt))
}

/// One of Slurm's options that this name is, or is short for. No plugin may declare such a name.
pub fn option_begun_by(name: &str) -> Option<&'static str> {
    TAKERS
        .iter()
        .flat_map(|command| command.all_options())
        .flat_map(Opt::longs)
        .find(|long| long.starts_with(name))
}
