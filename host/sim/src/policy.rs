//! The plugins that plan in a simulation, and their settings.

use crate::{Result, SimError, at, unusable};
use muster_model::config::PluginConfig;
use muster_model::{PluginKind, PluginSetup};
use muster_runtime::{Compiled, Lineup, Runtime};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Long enough that a busy machine cannot change a result.
const DEADLINE_MS: u64 = 60_000;

pub struct Library {
    runtime: Runtime,
    _scratch: Option<tempfile::TempDir>,
}

impl Library {
    /// It keeps what it compiles in the user's cache folder, if there is one.
    pub fn of_user() -> Result<Self> {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        cache.and_then(|cache| Self::in_folder(&cache.join("muster")).ok()).map_or_else(Self::temporary, Ok)
    }

    pub fn in_folder(cache: &Path) -> Result<Self> {
        Ok(Self { runtime: Runtime::new(cache)?, _scratch: None })
    }

    fn temporary() -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        Ok(Self { runtime: Runtime::new(scratch.path())?, _scratch: Some(scratch) })
    }

    /// A built-in plugin's name, or a component's path.
    pub fn find(&self, name: &str) -> Result<Compiled> {
        if name.ends_with(".wasm") || name.contains('/') {
            return Ok(self.runtime.compile(&std::fs::read(name).map_err(at(Path::new(name)))?)?);
        }
        match self.runtime.built_in_named(name) {
            Some(compiled) => Ok(compiled?),
            None => unusable(format!("no plugin named {name} is built in; give the path of its .wasm file")),
        }
    }
}

#[derive(Clone)]
pub struct Policy {
    /// Scheduler, priority and topology.
    plugins: [Compiled; 3],
    config: BTreeMap<String, PluginConfig>,
    /// The settings that were given on the command line, for its name.
    changes: Vec<String>,
}

const KINDS: [PluginKind; 3] = [PluginKind::Scheduler, PluginKind::Priority, PluginKind::Topology];

impl Policy {
    /// `names` are of a scheduler, a priority and a topology plugin.
    pub fn new(library: &Library, names: [&str; 3], config: BTreeMap<String, PluginConfig>) -> Result<Self> {
        let [scheduler, priority, topology] = std::thread::scope(|scope| {
            let compiling = names.map(|name| scope.spawn(|| library.find(name)));
            compiling.map(|thread| {
                thread.join().unwrap_or_else(|_| Err(SimError::Fault("the compiler panicked".into())))
            })
        });
        let plugins = [scheduler?, priority?, topology?];
        if let Some((compiled, kind)) =
            plugins.iter().zip(KINDS).find(|(compiled, kind)| compiled.plugin.kind != *kind)
        {
            return unusable(format!(
                "{} is a {} plugin, and not a {kind} plugin",
                compiled.plugin.name, compiled.plugin.kind
            ));
        }
        Ok(Self { plugins, config, changes: Vec::new() })
    }

    /// Takes `PLUGIN.KEY=VALUE`. The value is read as JSON, or else as text.
    pub fn set(&mut self, setting: &str) -> Result {
        let parts = setting.split_once('=').and_then(|(name, value)| Some((name.rsplit_once('.')?, value)));
        let Some(((plugin, key), value)) = parts else {
            return unusable(format!("{setting:?} is not PLUGIN.KEY=VALUE"));
        };
        if !self.plugins.iter().any(|compiled| compiled.plugin.name == plugin) {
            return unusable(format!("{setting} is for {plugin}, and the policy is {}", self.name()));
        }
        let value = serde_json::from_str(value).unwrap_or_else(|_| value.into());
        self.config.entry(plugin.into()).or_default().settings.insert(key.into(), value);
        self.changes.push(format!("{key}={}", setting.split_once('=').map_or("", |(_, value)| value)));
        Ok(())
    }

    /// Puts a plugin in the place of the one of its kind.
    pub fn swap(&mut self, compiled: Compiled) -> Result {
        let (name, kind) = (&compiled.plugin.name, compiled.plugin.kind);
        let Some(at) = KINDS.iter().position(|&known| known == kind) else {
            return unusable(format!("{name} is a {kind} plugin, which takes no part in planning"));
        };
        self.plugins[at] = compiled;
        Ok(())
    }

    pub fn plugin_names(&self) -> [&str; 3] {
        self.plugins.each_ref().map(|compiled| compiled.plugin.name.as_str())
    }

    pub fn name(&self) -> String {
        let changes = self.changes.iter().map(|change| format!(" {change}"));
        self.plugin_names().join("+") + &changes.collect::<String>()
    }

    /// Each simulation's plugins have stores of their own.
    pub fn lineup(&self) -> Result<Lineup> {
        let [scheduler, priority, topology] = self.plugins.each_ref().map(|compiled| {
            let own = self.config.get(&compiled.plugin.name).cloned().unwrap_or_default();
            let config = PluginConfig {
                deadline_ms: own.deadline_ms.max(Some(DEADLINE_MS)),
                grants: Vec::new(),
                ..own
            };
            let setup = PluginSetup { plugin: compiled.plugin.clone(), config };
            compiled.check_settings(&setup).map(|()| (compiled.on_scratch(), setup))
        });
        Ok(Lineup { scheduler: scheduler?, priority: priority?, topology: topology? })
    }
}
