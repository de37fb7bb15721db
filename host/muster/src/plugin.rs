//! `muster plugin`: which policies decide, and swapping them.

use anyhow::{Context, Result, bail};
use muster_model::{PluginState, PluginView};
use muster_wire::{Client, PluginRequest, Reply, Request};
use std::io::Write;

/// Enough of a digest to tell builds apart by eye.
const SHORT_DIGEST: usize = 12;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show every plugin, and which of them decide
    List {
        /// Print an array of objects
        #[arg(long)]
        json: bool,
    },
    /// Swap a plugin in while jobs run. One that fails its trial never takes over
    Load {
        /// A built-in plugin, one that was loaded before, or a component
        #[arg(value_name = "NAME|FILE.wasm")]
        plugin: String,
    },
    /// Go back to the version that was active before
    Rollback {
        #[arg(value_name = "NAME|KIND")]
        plugin: String,
    },
    /// Take a plugin out of use
    Unload { name: String },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let text = match self {
            Self::List { json: true } => serde_json::to_string_pretty(&call(PluginRequest::List)?)? + "\n",
            Self::List { json: false } => table(&call(PluginRequest::List)?),
            Self::Load { plugin } if plugin.ends_with(".wasm") || plugin.contains('/') => {
                let component = std::fs::read(&plugin).with_context(|| format!("cannot read {plugin}"))?;
                now_active(&call(PluginRequest::LoadComponent(component.into()))?)
            }
            Self::Load { plugin } => now_active(&call(PluginRequest::LoadNamed(plugin))?),
            Self::Rollback { plugin } => now_active(&call(PluginRequest::Rollback(plugin))?),
            Self::Unload { name } => {
                let active = call(PluginRequest::Unload(name.clone()))?;
                format!("{name} is unloaded\n{}", now_active(&active))
            }
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

fn call(request: PluginRequest) -> Result<Vec<PluginView>> {
    match Client::from_env()?.call(&Request::Plugin(request))? {
        Reply::Plugins(plugins) => Ok(plugins),
        Reply::Refused(refusal) => Err(refusal.into()),
        _ => bail!("the controller answered another question"),
    }
}

fn now_active(plugins: &[PluginView]) -> String {
    let line = |PluginView { plugin, .. }: &PluginView| {
        format!(
            "{} {} {} ({:.SHORT_DIGEST$}) is active\n",
            plugin.kind, plugin.name, plugin.version, plugin.digest
        )
    };
    plugins.iter().map(line).collect()
}

fn table(plugins: &[PluginView]) -> String {
    let row = |PluginView { plugin, state, faults, last_fault, .. }: &PluginView| {
        let state = match state {
            PluginState::Active => "active",
            PluginState::Previous => "previous",
            PluginState::Failed => "failed",
            PluginState::Available => "available",
        };
        let faults = last_fault.as_ref().map_or(faults.to_string(), |last| format!("{faults}, last: {last}"));
        let digest = format!("{:.SHORT_DIGEST$}", plugin.digest);
        [
            plugin.name.clone(),
            plugin.kind.to_string(),
            plugin.version.clone(),
            digest,
            state.to_owned(),
            faults,
        ]
    };
    let mut rows = vec![["NAME", "KIND", "VERSION", "DIGEST", "STATE", "FAULTS"].map(String::from)];
    rows.extend(plugins.iter().map(row));
    let widths: [usize; 6] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 6]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
