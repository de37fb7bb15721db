//! The options that name a plugin and set it up.

use anyhow::{Context, Result, bail, ensure};
use muster_model::config::{PluginConfig, PluginEdits};
use muster_model::{Grant, Place};
use muster_wire::{Offer, PluginSource};

/// What one message can carry, with room for the rest of it.
const MAX_COMPONENT_BYTES: u64 = 60 << 20;

#[derive(clap::Args)]
pub struct Offered {
    /// A built-in plugin, one that was loaded before, or a component
    #[arg(value_name = "NAME|FILE.wasm")]
    plugin: String,
    #[command(flatten)]
    edits: Edits,
    /// Put it ahead of this plugin in its chain
    #[arg(long, value_name = "NAME")]
    before: Option<String>,
    /// Put it behind this one
    #[arg(long, value_name = "NAME", conflicts_with = "before")]
    after: Option<String>,
}

#[derive(clap::Args)]
pub struct Edits {
    /// Give a setting. The value is TOML, or else plain text
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Give deadline_ms, memory_mib or check_seconds
    #[arg(long, value_name = "KEY=NUMBER")]
    limit: Vec<String>,
    /// Take back a --set or a --limit
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// folder=PATH, read=PATH, program=PATH, host=NAME[:PORT], secret=NAME=FILE, mount=PATH, clock, drain or signals
    #[arg(long, value_name = "POWER")]
    grant: Vec<Grant>,
    /// Grant all that the manifest asks for by name, as `muster plugin inspect` shows it
    #[arg(long)]
    grant_asked: bool,
    /// Take back a --grant
    #[arg(long, value_name = "POWER")]
    revoke: Vec<Grant>,
}

impl Offered {
    pub fn read(self) -> Result<Offer> {
        let Self { plugin, edits, before, after } = self;
        let source = if plugin.ends_with(".wasm") || plugin.contains('/') {
            let read = || {
                let found = std::fs::metadata(&plugin)?;
                ensure!(
                    !found.is_dir(),
                    "it is a folder; `muster plugin build` prints the path of its component"
                );
                ensure!(
                    found.len() <= MAX_COMPONENT_BYTES,
                    "a plugin has at most {} MiB",
                    MAX_COMPONENT_BYTES >> 20
                );
                Ok(std::fs::read(&plugin)?)
            };
            PluginSource::Component(read().with_context(|| format!("cannot read {plugin}"))?.into())
        } else {
            PluginSource::Named(plugin)
        };
        let place = before.map(Place::Before).or(after.map(Place::After)).unwrap_or_default();
        Ok(Offer { source, edits: edits.read()?, place })
    }
}

impl Edits {
    pub fn read(self) -> Result<PluginEdits> {
        let mut given = PluginConfig { grants: self.grant, ..PluginConfig::default() };
        for (key, value) in pairs("--set", &self.set)? {
            given.settings.insert(
                key.into(),
                setting(value).with_context(|| format!("cannot read the value of {key}"))?,
            );
        }
        for (key, value) in pairs("--limit", &self.limit)? {
            let limits = given.limits().map(|(name, ..)| name).join(", ");
            let limit = given
                .limit_mut(key)
                .with_context(|| format!("there is no limit {key}; there are {limits}"))?;
            *limit =
                Some(value.parse().with_context(|| format!("{key} has to be a number, and is {value:?}"))?);
        }
        Ok(PluginEdits { given, unset: self.unset, revoked: self.revoke, grant_asked: self.grant_asked })
    }
}

fn pairs<'a>(option: &str, all: &'a [String]) -> Result<Vec<(&'a str, &'a str)>> {
    let split = |text: &'a String| {
        text.split_once('=').with_context(|| format!("{option} takes KEY=VALUE, and was given {text:?}"))
    };
    all.iter().map(|text| split(text).map(|(key, value)| (key.trim(), value.trim()))).collect()
}

fn setting(text: &str) -> Result<serde_json::Value> {
    Ok(match text.parse::<toml::Value>() {
        Err(error) if text.starts_with(['[', '{', '"', '\'']) => bail!("{}", error.message()),
        // A time limit such as 01:00:00 would be a time of day.
        Ok(toml::Value::Datetime(_)) | Err(_) => text.into(),
        Ok(value) => serde_json::to_value(value)?,
    })
}
