//! Plugins on trial: in the shadow of the live ones, or on some nodes only.

use super::{Loaded, Roster, refuse};
use crate::{PluginVersion, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub loaded: Loaded,
    pub place: Place,
    /// A host list. None for a shadow.
    pub nodes: Option<String>,
    pub since: Timestamp,
}

/// Where a plugin goes in its chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// Where its last version is, or else at the end.
    #[default]
    Usual,
    Before(String),
    After(String),
}

impl Roster {
    /// It takes the place of any candidate of the same name.
    pub fn propose(&mut self, candidate: Candidate) -> Result<(), Refusal> {
        let PluginVersion { name, kind, .. } = &candidate.loaded.plugin;
        match (&candidate.nodes, kind.runs_on_nodes()) {
            (None, true) => {
                return Err(refuse(format!(
                    "a {kind} plugin acts on nodes, so it has no shadow; try it with --nodes"
                )));
            }
            (Some(_), false) => {
                return Err(refuse(format!("a {kind} plugin does not run on nodes; try it with --shadow")));
            }
            _ => {}
        }
        self.with([&candidate])?;
        self.candidates.retain(|other| other.loaded.plugin.name != *name);
        self.candidates.push(candidate);
        Ok(())
    }

    pub fn withdraw(&mut self, name: &str) -> Result<Candidate, Refusal> {
        let found = self.candidates.extract_if(.., |candidate| candidate.loaded.plugin.name == name).last();
        found.ok_or_else(|| refuse(format!("no plugin named {name} was loaded with --shadow or --nodes")))
    }

    pub fn promote(&mut self, name: &str, now: Timestamp) -> Result<PluginVersion, Refusal> {
        let Candidate { loaded, place, .. } = self.withdraw(name)?;
        self.load(loaded.clone(), &place, now).map(|()| loaded.plugin)
    }

    /// The plugins that would be active, in order, if these candidates were.
    pub fn with<'a>(
        &self,
        candidates: impl IntoIterator<Item = &'a Candidate>,
    ) -> Result<Vec<Loaded>, Refusal> {
        let mut roster = Self { slots: self.slots.clone(), ..Self::default() };
        for Candidate { loaded, place, since, .. } in candidates {
            roster.load(loaded.clone(), place, *since)?;
        }
        Ok(roster.slots.into_iter().map(|slot| slot.active).collect())
    }
}
