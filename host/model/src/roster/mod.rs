//! Which plugins decide, which are on trial, and which would come back on a rollback.

mod candidates;
#[cfg(test)]
mod tests;

pub use candidates::{Candidate, Place};

use crate::config::PluginConfig;
use crate::{PluginSetup, PluginVersion, Refusal, RefusalCode, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How many versions a slot remembers.
const MAX_VERSIONS: usize = 8;
const MAX_HISTORY: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    /// Chains run in this order.
    pub slots: Vec<Slot>,
    pub candidates: Vec<Candidate>,
    /// The last version of each plugin that gave way, with the reason.
    pub failed: Vec<(Loaded, String)>,
    /// The `[plugins]` of `muster.toml`, as last read.
    pub file: BTreeMap<String, PluginConfig>,
    /// Oldest first.
    pub history: Vec<PluginAct>,
}

/// A version, with what commands gave it on top of the file. A rollback brings both back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    pub plugin: PluginVersion,
    pub given: PluginConfig,
}

/// One place for a plugin: the only one of its kind, or the one for its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub active: Loaded,
    /// Oldest first.
    pub previous: Vec<Loaded>,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginAct {
    pub at: Timestamp,
    /// A user's name. None if the controller did it.
    pub by: Option<String>,
    pub deed: String,
    pub plugin: PluginVersion,
}

fn refuse(detail: String) -> Refusal {
    RefusalCode::Plugin.because(detail)
}

impl From<PluginVersion> for Loaded {
    fn from(plugin: PluginVersion) -> Self {
        Self { plugin, given: PluginConfig::default() }
    }
}

impl PluginVersion {
    /// Whether the two cannot both be active.
    pub fn replaces(&self, other: &Self) -> bool {
        self.kind == other.kind && (self.kind.is_sole() || self.name == other.name)
    }
}

impl Roster {
    pub fn active(&self) -> impl Iterator<Item = &Loaded> {
        self.slots.iter().map(|slot| &slot.active)
    }

    /// Every version that is remembered: the active ones, the candidates, then the newest first.
    pub fn versions(&self) -> impl Iterator<Item = &Loaded> {
        let previous = self.slots.iter().flat_map(|slot| slot.previous.iter().rev());
        let candidates = self.candidates.iter().map(|candidate| &candidate.loaded);
        self.active().chain(candidates).chain(previous).chain(self.failed.iter().map(|(loaded, _)| loaded))
    }

    pub fn setup(&self, Loaded { plugin, given }: &Loaded) -> PluginSetup {
        let config = self.file.get(&plugin.name).cloned().unwrap_or_default().beneath(given);
        PluginSetup { plugin: plugin.clone(), config }
    }

    pub fn load(&mut self, loaded: Loaded, place: &Place, now: Timestamp) -> Result<(), Refusal> {
        let plugin = loaded.plugin.clone();
        if let Some(Loaded { plugin: other, .. }) =
            self.active().find(|other| other.plugin.name == plugin.name && other.plugin.kind != plugin.kind)
        {
            return Err(refuse(format!(
                "{} is already the name of an active {} plugin",
                other.name, other.kind
            )));
        }
        self.failed.retain(|(failed, _)| failed.plugin.name != plugin.name);
        self.candidates.retain(|candidate| candidate.loaded.plugin.name != plugin.name);
        match self.slots.iter_mut().find(|slot| plugin.replaces(&slot.active.plugin)) {
            Some(slot) => {
                slot.previous.push(std::mem::replace(&mut slot.active, loaded));
                slot.previous.retain(|version| version.plugin != plugin);
                slot.previous.drain(..slot.previous.len().saturating_sub(MAX_VERSIONS));
                slot.since = now;
            }
            None => self.slots.push(Slot { active: loaded, previous: Vec::new(), since: now }),
        }
        self.place(&plugin.name, place)
    }

    /// Moves an active plugin within its chain.
    pub fn place(&mut self, name: &str, place: &Place) -> Result<(), Refusal> {
        let from = self.position(name)?;
        let (Place::Before(other) | Place::After(other)) = place else { return Ok(()) };
        let (to, kind) = (self.position(other)?, self.slots[from].active.plugin.kind);
        if !kind.is_chain() || self.slots[to].active.plugin.kind != kind || from == to {
            return Err(refuse(format!("{name} and {other} are not two plugins of one chain")));
        }
        let slot = self.slots.remove(from);
        self.slots.insert(to - usize::from(from < to) + usize::from(matches!(place, Place::After(_))), slot);
        Ok(())
    }

    /// The index of an active plugin's slot.
    pub fn position(&self, name: &str) -> Result<usize, Refusal> {
        let found = self.active().position(|loaded| loaded.plugin.name == name);
        found.ok_or_else(|| refuse(format!("no active plugin is named {name}")))
    }

    /// Goes back one version, and gives that. Of a kind with several plugins, it takes the one changed last.
    pub fn roll_back(&mut self, name_or_kind: &str, now: Timestamp) -> Result<PluginVersion, Refusal> {
        let has_name = |slot: &Slot| slot.active.plugin.name == name_or_kind;
        let named = |slot: &&mut Slot| has_name(slot) || slot.active.plugin.kind.name() == name_or_kind;
        let slot = self.slots.iter_mut().filter(named).max_by_key(|slot| (has_name(slot), slot.since));
        let slot =
            slot.ok_or_else(|| refuse(format!("no active plugin has the name or kind {name_or_kind}")))?;
        let name = &slot.active.plugin.name;
        slot.active = slot.previous.pop().ok_or_else(|| {
            refuse(format!("nothing was loaded before {name}, so there is nothing to go back to"))
        })?;
        slot.since = now;
        Ok(slot.active.plugin.clone())
    }

    /// Forgets every version of a plugin, and gives the foremost. Where one plugin must decide, the one
    /// before it takes over, or else the one of its kind in `defaults`.
    pub fn unload(
        &mut self,
        name: &str,
        defaults: &[PluginVersion],
        now: Timestamp,
    ) -> Result<PluginVersion, Refusal> {
        let foremost =
            self.versions().map(|loaded| &loaded.plugin).find(|plugin| plugin.name == name).cloned();
        let foremost = foremost.ok_or_else(|| refuse(format!("no plugin named {name} is loaded")))?;
        self.failed.retain(|(failed, _)| failed.plugin.name != name);
        self.candidates.retain(|candidate| candidate.loaded.plugin.name != name);
        self.slots.retain(|slot| slot.active.plugin.name != name || slot.active.plugin.kind.is_sole());
        for slot in &mut self.slots {
            slot.previous.retain(|version| version.plugin.name != name);
            if slot.active.plugin.name == name && !slot.fall_back(defaults, now) {
                let kind = foremost.kind;
                return Err(refuse(format!(
                    "a cluster needs a {kind} plugin: load another in place of {name}"
                )));
            }
        }
        Ok(foremost)
    }

    /// Replaces a plugin that fails whatever the job. False if nothing is left to take over.
    pub fn give_way(
        &mut self,
        plugin: &PluginVersion,
        reason: String,
        defaults: &[PluginVersion],
        now: Timestamp,
    ) -> bool {
        let Some(slot) = self.slots.iter_mut().find(|slot| slot.active.plugin == *plugin) else {
            return false;
        };
        let failed = slot.active.clone();
        if !slot.fall_back(defaults, now) {
            return false;
        }
        self.record(now, None, format!("gave way: {reason}"), plugin.clone());
        self.failed.retain(|(failed, _)| failed.plugin.name != plugin.name);
        self.failed.push((failed, reason));
        true
    }

    pub fn record(&mut self, at: Timestamp, by: Option<String>, deed: String, plugin: PluginVersion) {
        self.history.drain(..(self.history.len() + 1).saturating_sub(MAX_HISTORY));
        self.history.push(PluginAct { at, by, deed, plugin });
    }

    /// Points every built-in plugin at this release's build of it.
    pub fn follow_release(&mut self, built_in: &[PluginVersion]) {
        for Loaded { plugin, .. } in self.versions_mut().filter(|loaded| loaded.plugin.built_in) {
            if let Some(current) = built_in.iter().find(|current| current.name == plugin.name) {
                plugin.clone_from(current);
            }
        }
    }

    /// Takes a new reading of the file. Gives the active plugins whose part of it changed.
    pub fn follow_file(&mut self, file: BTreeMap<String, PluginConfig>) -> Vec<PluginVersion> {
        let (old, empty) = (std::mem::take(&mut self.file), PluginConfig::default());
        for Loaded { plugin, given } in self.versions_mut() {
            given.yield_to_edits(
                old.get(&plugin.name).unwrap_or(&empty),
                file.get(&plugin.name).unwrap_or(&empty),
            );
        }
        self.file = file;
        let active = self.active().map(|loaded| &loaded.plugin);
        active.filter(|plugin| old.get(&plugin.name) != self.file.get(&plugin.name)).cloned().collect()
    }

    fn versions_mut(&mut self) -> impl Iterator<Item = &mut Loaded> {
        let slots = self.slots.iter_mut().flat_map(|slot| slot.previous.iter_mut().chain([&mut slot.active]));
        let candidates = self.candidates.iter_mut().map(|candidate| &mut candidate.loaded);
        slots.chain(candidates).chain(self.failed.iter_mut().map(|(loaded, _)| loaded))
    }
}

impl Slot {
    fn fall_back(&mut self, defaults: &[PluginVersion], now: Timestamp) -> bool {
        let active = &self.active.plugin;
        let default = defaults.iter().find(|default| default.kind == active.kind && *default != active);
        let Some(next) = self.previous.pop().or(default.cloned().map(Loaded::from)) else { return false };
        (self.active, self.since) = (next, now);
        true
    }
}
