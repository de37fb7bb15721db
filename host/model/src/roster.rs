//! Which plugins decide, and which would come back on a rollback.

use crate::{PluginKind, PluginVersion, Refusal, RefusalCode, Timestamp};
use serde::{Deserialize, Serialize};

/// How many versions a slot remembers.
const MAX_VERSIONS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Chains run in this order.
    pub slots: Vec<Slot>,
    /// The last version of each plugin that gave way, with the reason.
    pub failed: Vec<(PluginVersion, String)>,
}

/// One place for a plugin: the only one of its kind, or the one for its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub active: PluginVersion,
    /// Oldest first.
    pub previous: Vec<PluginVersion>,
    pub since: Timestamp,
}

fn refuse(detail: String) -> Refusal {
    RefusalCode::Plugin.because(detail)
}

impl Roster {
    pub fn active(&self, kind: PluginKind) -> impl Iterator<Item = &PluginVersion> {
        self.slots.iter().map(|slot| &slot.active).filter(move |plugin| plugin.kind == kind)
    }

    /// Every version that is remembered: the active ones, then the newest first.
    pub fn versions(&self) -> impl Iterator<Item = &PluginVersion> {
        let previous = self.slots.iter().flat_map(|slot| slot.previous.iter().rev());
        self.slots
            .iter()
            .map(|slot| &slot.active)
            .chain(previous)
            .chain(self.failed.iter().map(|(plugin, _)| plugin))
    }

    pub fn load(&mut self, plugin: PluginVersion, now: Timestamp) -> Result<(), Refusal> {
        if let Some(other) = self
            .slots
            .iter()
            .map(|slot| &slot.active)
            .find(|other| other.name == plugin.name && other.kind != plugin.kind)
        {
            return Err(refuse(format!(
                "{} is already the name of an active {} plugin",
                other.name, other.kind
            )));
        }
        self.failed.retain(|(failed, _)| failed.name != plugin.name);
        let replaces = |slot: &&mut Slot| {
            slot.active.kind == plugin.kind && (plugin.kind.is_sole() || slot.active.name == plugin.name)
        };
        match self.slots.iter_mut().find(replaces) {
            Some(slot) => {
                slot.previous.push(std::mem::replace(&mut slot.active, plugin));
                slot.previous.retain(|version| *version != slot.active);
                slot.previous.drain(..slot.previous.len().saturating_sub(MAX_VERSIONS));
                slot.since = now;
            }
            None => self.slots.push(Slot { active: plugin, previous: Vec::new(), since: now }),
        }
        Ok(())
    }

    /// Goes back one version. Of a kind with several plugins, it takes the one changed last.
    pub fn roll_back(&mut self, name_or_kind: &str, now: Timestamp) -> Result<(), Refusal> {
        let named =
            |slot: &&mut Slot| slot.active.name == name_or_kind || slot.active.kind.name() == name_or_kind;
        let slot = self
            .slots
            .iter_mut()
            .filter(named)
            .max_by_key(|slot| (slot.active.name == name_or_kind, slot.since));
        let slot =
            slot.ok_or_else(|| refuse(format!("no active plugin has the name or kind {name_or_kind}")))?;
        let name = &slot.active.name;
        slot.active = slot.previous.pop().ok_or_else(|| {
            refuse(format!("nothing was loaded before {name}, so there is nothing to go back to"))
        })?;
        slot.since = now;
        Ok(())
    }

    /// Forgets every version of a plugin. Where one plugin must decide, the one before it takes
    /// over, or else the one of its kind in `defaults`.
    pub fn unload(&mut self, name: &str, defaults: &[PluginVersion], now: Timestamp) -> Result<(), Refusal> {
        if !self.versions().any(|plugin| plugin.name == name) {
            return Err(refuse(format!("no plugin named {name} is loaded")));
        }
        self.failed.retain(|(failed, _)| failed.name != name);
        self.slots.retain(|slot| slot.active.name != name || slot.active.kind.is_sole());
        for slot in &mut self.slots {
            slot.previous.retain(|version| version.name != name);
            if slot.active.name == name && !slot.fall_back(defaults, now) {
                return Err(refuse(format!(
                    "a cluster needs a {} plugin: load another in place of {name}",
                    slot.active.kind
                )));
            }
        }
        Ok(())
    }

    /// Replaces a plugin that fails whatever the job. False if nothing is left to take over.
    pub fn give_way(
        &mut self,
        plugin: &PluginVersion,
        reason: String,
        defaults: &[PluginVersion],
        now: Timestamp,
    ) -> bool {
        let replaced =
            self.slots.iter_mut().any(|slot| slot.active == *plugin && slot.fall_back(defaults, now));
        if replaced {
            self.failed.retain(|(failed, _)| failed.name != plugin.name);
            self.failed.push((plugin.clone(), reason));
        }
        replaced
    }

    /// Points every built-in plugin at this release's build of it.
    pub fn follow(&mut self, built_in: &[PluginVersion]) {
        let slots = self.slots.iter_mut().flat_map(|slot| slot.previous.iter_mut().chain([&mut slot.active]));
        for version in
            slots.chain(self.failed.iter_mut().map(|(plugin, _)| plugin)).filter(|version| version.built_in)
        {
            if let Some(current) = built_in.iter().find(|current| current.name == version.name) {
                version.clone_from(current);
            }
        }
    }
}

impl Slot {
    fn fall_back(&mut self, defaults: &[PluginVersion], now: Timestamp) -> bool {
        let default = || {
            defaults
                .iter()
                .find(|default| default.kind == self.active.kind && **default != self.active)
                .cloned()
        };
        let Some(next) = self.previous.pop().or_else(default) else { return false };
        (self.active, self.since) = (next, now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Digest;

    const NOW: Timestamp = Timestamp(0);

    fn plugin(name: &str, kind: PluginKind, version: &str) -> PluginVersion {
        let digest = Digest::of(format!("{name}{version}").as_bytes());
        PluginVersion { name: name.into(), kind, version: version.into(), digest, built_in: false }
    }

    fn active(roster: &Roster) -> Vec<String> {
        roster.slots.iter().map(|slot| format!("{}{}", slot.active.name, slot.active.version)).collect()
    }

    #[test]
    fn a_failing_scheduler_gives_way_to_the_one_before_and_then_to_the_default() {
        let [default, old, new] =
            ["default", "old", "new"].map(|name| plugin(name, PluginKind::Scheduler, ""));
        let (mut roster, defaults) = (Roster::default(), [default.clone()]);
        [&old, &new].into_iter().for_each(|plugin| roster.load(plugin.clone(), NOW).unwrap());
        assert!(roster.give_way(&new, "loops".into(), &defaults, NOW));
        assert_eq!(active(&roster), ["old"]);
        assert!(roster.give_way(&old, "traps".into(), &defaults, NOW));
        assert_eq!(active(&roster), ["default"]);
        assert!(!roster.give_way(&default, "slow".into(), &defaults, NOW));
        assert!(roster.unload("default", &defaults, NOW).is_err());
    }

    #[test]
    fn a_chain_keeps_its_order_through_upgrades_and_rollbacks() {
        let mut roster = Roster::default();
        for (name, version) in [("a", "1"), ("b", "1"), ("a", "2")] {
            roster.load(plugin(name, PluginKind::Admission, version), NOW).unwrap();
        }
        assert_eq!(active(&roster), ["a2", "b1"]);
        roster.roll_back("a", NOW).unwrap();
        assert!(roster.roll_back("a", NOW).is_err());
        roster.unload("b", &[], NOW).unwrap();
        assert_eq!(active(&roster), ["a1"]);
    }
}
