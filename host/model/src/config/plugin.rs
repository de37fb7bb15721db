//! `[plugins.NAME]`: a plugin's settings, limits and grants.

use crate::Grant;
use serde::{Deserialize, Serialize};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginConfig {
    /// The longest that one call may take. If not given: 2 s, or 10 minutes for hooks.
    pub deadline_ms: Option<u64>,
    /// If not given: 1,024 for a scheduler or priority plugin, and 256 for the others.
    pub memory_mib: Option<u64>,
    /// Between health checks. 60 if not given.
    pub check_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub settings: serde_json::Map<String, serde_json::Value>,
}

impl PluginConfig {
    /// Each limit's name and value, and the highest that it may have.
    pub fn limits(&self) -> [(&'static str, Option<u64>, u64); 3] {
        [
            ("deadline_ms", self.deadline_ms, 86_400_000),
            ("memory_mib", self.memory_mib, 4096),
            ("check_seconds", self.check_seconds, 86_400),
        ]
    }

    pub fn limit_mut(&mut self, name: &str) -> Option<&mut Option<u64>> {
        let at = self.limits().iter().position(|(known, ..)| *known == name)?;
        [&mut self.deadline_ms, &mut self.memory_mib, &mut self.check_seconds].into_iter().nth(at)
    }

    /// With all that `top` gives in place of its own, and the grants of both.
    pub fn beneath(mut self, top: &Self) -> Self {
        self.settings.extend(top.settings.clone());
        self.grants.retain(|grant| !top.grants.contains(grant));
        self.grants.extend_from_slice(&top.grants);
        Self {
            deadline_ms: top.deadline_ms.or(self.deadline_ms),
            memory_mib: top.memory_mib.or(self.memory_mib),
            check_seconds: top.check_seconds.or(self.check_seconds),
            ..self
        }
    }

    /// Drops whatever was edited between two readings of the file, so that the later word counts.
    pub fn yield_to_edits(&mut self, old: &Self, new: &Self) {
        self.settings.retain(|key, _| old.settings.get(key) == new.settings.get(key));
        self.grants.retain(|grant| old.grants.contains(grant) == new.grants.contains(grant));
        for (before, after) in old.limits().into_iter().zip(new.limits()) {
            self.limit_mut(before.0).and_then(|limit| limit.take_if(|_| before != after));
        }
    }
}

/// What `muster plugin load` and `muster plugin config` change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PluginEdits {
    pub given: PluginConfig,
    /// Settings and limits.
    pub unset: Vec<String>,
    pub revoked: Vec<Grant>,
    /// Grants whatever the manifest asks for by name.
    pub grant_asked: bool,
}
