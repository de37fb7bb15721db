//! An administrator's changes to the roster.

use super::live::Mode;
use super::{Plugins, refused};
use crate::now;
use muster_model::config::{PluginConfig, PluginEdits};
use muster_model::*;
use muster_runtime::Compiled;
use muster_wire::{Changed, Offer, PluginChange, PluginSource, Rollout};

impl Plugins {
    pub(super) fn change(&self, caller: &User, change: PluginChange) -> Result<Changed, Refusal> {
        // Before the lock, since a large plugin takes seconds.
        if let PluginChange::Load { offer, .. } = &change {
            self.compile(&offer.source)?;
        }
        let mut live = self.live.lock();
        let before = self.roster();
        let mut roster = before.clone();
        let (deed, plugin) = self.apply(&mut roster, change)?;
        roster.record(now(), Some(caller.name.clone()), deed, plugin.clone());
        let mut changed = self.commit(&mut live, roster.clone(), Mode::Swap)?;

        let is_new = |view: &PluginView| match view.state {
            PluginState::Active => roster
                .slots
                .iter()
                .any(|slot| slot.active.plugin == view.plugin && !before.slots.contains(slot)),
            PluginState::Shadow | PluginState::Trial => roster
                .candidates
                .iter()
                .any(|new| new.loaded.plugin == view.plugin && !before.candidates.contains(new)),
            _ => false,
        };
        changed.plugins = self.list().into_iter().filter(is_new).collect();
        if let Some(loaded) = roster.versions().find(|loaded| loaded.plugin == plugin && !plugin.built_in) {
            let manifest = self.library.compiled(&plugin)?.manifest;
            changed.warnings.extend(
                unmet_asks(&manifest, &roster.setup(loaded).config).filter(|_| !changed.plugins.is_empty()),
            );
        }
        Ok(changed)
    }

    /// Gives what was done, and to which plugin.
    fn apply(&self, roster: &mut Roster, change: PluginChange) -> Result<(String, PluginVersion), Refusal> {
        Ok(match change {
            PluginChange::Load { offer, rollout } => {
                let (_, mut candidate) = self.candidate(&offer, roster)?;
                if let PluginSource::Component(bytes) = &offer.source {
                    self.library.keep(bytes, &self.users.core)?;
                }
                let plugin = candidate.loaded.plugin.clone();
                let deed = match rollout {
                    Rollout::Live => {
                        roster.load(candidate.loaded, &candidate.place, now()).map(|()| "loaded".into())
                    }
                    Rollout::Shadow => roster.propose(candidate).map(|()| "loaded as a shadow".into()),
                    Rollout::Nodes(list) => {
                        let nodes =
                            self.users.core.ask_blocking(move |driver| driver.core.known_nodes(&list))??;
                        candidate.nodes = Some(nodes.clone());
                        roster.propose(candidate).map(|()| format!("loaded on {nodes}"))
                    }
                };
                ([deed?].into_iter().chain(describe(&offer.edits)).collect::<Vec<_>>().join(", "), plugin)
            }
            PluginChange::Promote(name) => ("promoted".into(), roster.promote(&name, now())?),
            PluginChange::Withdraw(name) => ("withdrawn".into(), roster.withdraw(&name)?.loaded.plugin),
            PluginChange::Rollback(name) => ("rolled back to".into(), roster.roll_back(&name, now())?),
            PluginChange::Unload(name) => ("unloaded".into(), roster.unload(&name, &self.defaults(), now())?),
            PluginChange::Configure { name, candidate, edits } => {
                let file = roster.file.get(&name).cloned().unwrap_or_default();
                let loaded = find(roster, &name, candidate)?;
                edit(&mut loaded.given, &edits, &file, &self.library.compiled(&loaded.plugin)?.manifest)?;
                (describe(&edits).collect::<Vec<_>>().join(", "), loaded.plugin.clone())
            }
            PluginChange::Order(names) => {
                let first = roster.position(names.first().map_or("", String::as_str))?;
                let plugin = roster.slots[first].active.plugin.clone();
                let chain = roster.active().filter(|loaded| loaded.plugin.kind == plugin.kind);
                let chain: Vec<_> = chain.map(|loaded| loaded.plugin.name.as_str()).collect();
                if !plugin.kind.is_chain()
                    || chain.len() != names.len()
                    || !chain.iter().all(|name| names.iter().any(|given| given == name))
                {
                    return Err(refused(format!(
                        "an order names each plugin of one chain once; the {} plugins are {}",
                        plugin.kind,
                        chain.join(" ")
                    )));
                }
                names
                    .windows(2)
                    .try_for_each(|pair| roster.place(&pair[1], &Place::After(pair[0].clone())))?;
                (format!("put first, in the order {}", names.join(" ")), plugin)
            }
        })
    }

    fn compile(&self, source: &PluginSource) -> Result<Compiled, Refusal> {
        let name = match source {
            PluginSource::Component(bytes) => return self.library.runtime.compile(bytes).map_err(refused),
            PluginSource::Named(name) => name,
        };
        let roster = self.roster();
        let mut known = self.built_in.iter().chain(roster.versions().map(|loaded| &loaded.plugin));
        let names = || self.built_in.iter().map(|plugin| plugin.name.as_str()).collect::<Vec<_>>().join(", ");
        let unknown = || refused(format!("there is no plugin {name}; those built in are {}", names()));
        self.library.compiled(known.find(|plugin| plugin.name == *name).ok_or_else(unknown)?)
    }

    /// A new version takes over what its last one was given, as far as it still asks for that.
    pub(super) fn candidate(&self, offer: &Offer, roster: &Roster) -> Result<(Compiled, Candidate), Refusal> {
        let compiled = self.compile(&offer.source)?;
        let Compiled { plugin, manifest, .. } = &compiled;
        let last = roster
            .versions()
            .find(|loaded| loaded.plugin.name == plugin.name && loaded.plugin.kind == plugin.kind);
        let mut given = last.map(|loaded| loaded.given.clone()).unwrap_or_default();
        given.grants.retain(|grant| manifest.asks_for(grant));
        edit(
            &mut given,
            &offer.edits,
            &roster.file.get(&plugin.name).cloned().unwrap_or_default(),
            manifest,
        )?;
        let is_beside = |other: &&String| {
            roster.position(&plugin.name).is_err()
                && roster.active().any(|it| it.plugin.name == **other && it.plugin.kind == plugin.kind)
        };
        let place = match (&offer.place, manifest.before.as_ref().filter(is_beside)) {
            (Place::Usual, Some(other)) if plugin.kind.is_chain() => Place::Before(other.clone()),
            (place, _) => place.clone(),
        };
        let candidate =
            Candidate { loaded: Loaded { plugin: plugin.clone(), given }, place, nodes: None, since: now() };
        Ok((compiled, candidate))
    }
}

/// The active plugin of that name, or the candidate if that is wanted or there is no other.
pub(super) fn find<'a>(
    roster: &'a mut Roster,
    name: &str,
    candidate: bool,
) -> Result<&'a mut Loaded, Refusal> {
    let active = roster.slots.iter_mut().map(|slot| &mut slot.active).filter(|_| !candidate);
    let mut all = active.chain(roster.candidates.iter_mut().map(|candidate| &mut candidate.loaded));
    let what = if candidate { "candidate" } else { "plugin in use" };
    all.find(|loaded| loaded.plugin.name == name).ok_or_else(|| refused(format!("no {what} is named {name}")))
}

fn edit(
    given: &mut PluginConfig,
    edits: &PluginEdits,
    file: &PluginConfig,
    manifest: &Manifest,
) -> Result<(), Refusal> {
    check_asked(manifest, &edits.given.grants)?;
    edits.given.check(&manifest.name).map_err(refused)?;
    let in_file = |what| {
        refused(format!("{what} stands under [plugins.{}] in muster.toml; take it out there", manifest.name))
    };
    for key in &edits.unset {
        let was_given =
            given.settings.remove(key).is_some() || given.limit_mut(key).and_then(Option::take).is_some();
        if !was_given
            && (file.settings.contains_key(key)
                || file.limits().iter().any(|(name, value, _)| name == key && value.is_some()))
        {
            return Err(in_file(key.clone()));
        }
        was_given.then_some(()).ok_or_else(|| refused(format!("{key} is not set")))?;
    }
    for grant in &edits.revoked {
        if file.grants.contains(grant) {
            return Err(in_file(grant.to_string()));
        }
        given
            .grants
            .extract_if(.., |held| held == grant)
            .last()
            .ok_or_else(|| refused(format!("{grant} is not granted")))?;
    }
    let asked = PluginConfig {
        grants: manifest.named_asks().filter(|_| edits.grant_asked).collect(),
        ..Default::default()
    };
    *given = std::mem::take(given).beneath(&asked).beneath(&edits.given);
    Ok(())
}

pub(super) fn check_asked(manifest: &Manifest, grants: &[Grant]) -> Result<(), Refusal> {
    let Some(grant) = grants.iter().find(|grant| !manifest.asks_for(grant)) else { return Ok(()) };
    let asks: Vec<_> = manifest.asks.iter().map(Ask::spelled).collect();
    let asks = if asks.is_empty() { "nothing".into() } else { asks.join(", ") };
    Err(refused(format!("{} cannot be granted {grant}, since its manifest asks for {asks}", manifest.name)))
}

fn unmet_asks(manifest: &Manifest, config: &PluginConfig) -> impl Iterator<Item = String> {
    let unmet = manifest.asks.iter().filter(|ask| !config.grants.iter().any(|grant| ask.is_met_by(grant)));
    unmet.map(|ask| {
        format!("{} asks for {} ({}), which is not granted", manifest.name, ask.spelled(), ask.why)
    })
}

fn describe(
    PluginEdits { given, unset, revoked, grant_asked }: &PluginEdits,
) -> impl Iterator<Item = String> {
    let limits =
        given.limits().into_iter().filter_map(|(name, value, _)| Some(format!("set {name}={}", value?)));
    limits
        .chain(given.settings.iter().map(|(key, value)| format!("set {key}={value}")))
        .chain(unset.iter().map(|key| format!("unset {key}")))
        .chain(grant_asked.then(|| "granted what it asks".into()))
        .chain(given.grants.iter().map(|grant| format!("granted {grant}")))
        .chain(revoked.iter().map(|grant| format!("revoked {grant}")))
}
