//! Which plugins each node runs, and questions to nodes about them.

use muster_model::{Digest, PluginSetup, Roster, hostlist};
use muster_wire::{NodeQuestion, WireError, quic};
use parking_lot::Mutex;
use quinn::Connection;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;

/// How long the first answer may take, which may mean compiling.
const FIRST_PATIENCE: Duration = Duration::from_secs(300);
/// How long each later one may take, beyond half of what the first did.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Default, PartialEq)]
pub struct NodePlugins {
    /// With only what runs on nodes.
    roster: Roster,
    /// The nodes of each candidate.
    trials: Vec<HashSet<String>>,
    /// The options that each of those plugins declares, and under None the controller's.
    options: BTreeMap<Option<Digest>, Vec<String>>,
}

impl NodePlugins {
    /// `declared` gives the options of a plugin.
    pub fn new(whole: &Roster, declared: impl Fn(Digest) -> Vec<String>) -> Self {
        let mut roster =
            Roster { slots: whole.slots.clone(), candidates: whole.candidates.clone(), ..Roster::default() };
        roster.candidates.retain(|candidate| candidate.nodes.is_some());
        roster.slots.iter_mut().for_each(|slot| slot.previous.clear());
        let mut options = BTreeMap::<_, Vec<_>>::new();
        for plugin in roster.versions().map(|loaded| &loaded.plugin) {
            let names = declared(plugin.digest);
            if !names.is_empty() {
                options
                    .entry(plugin.kind.runs_on_nodes().then_some(plugin.digest))
                    .or_default()
                    .extend(names);
            }
        }
        roster.slots.retain(|slot| slot.active.plugin.kind.runs_on_nodes());
        let mut file = whole.file.clone();
        file.retain(|name, _| roster.versions().any(|loaded| loaded.plugin.name == *name));
        let lists = roster.candidates.iter().flat_map(|candidate| &candidate.nodes);
        let trials = lists.map(|list| hostlist::expand(list).into_iter().flatten().collect()).collect();
        Self { roster: Roster { file, ..roster }, trials, options }
    }

    /// In the order of their chain.
    pub fn of(&self, node: &str) -> Vec<PluginSetup> {
        let trials = self.roster.candidates.iter().zip(&self.trials);
        let tried = trials.filter(|(_, nodes)| nodes.contains(node)).map(|(candidate, _)| candidate);
        // A candidate has no place if it was to go beside a plugin that has been unloaded since.
        let plugins = self.roster.with(tried).unwrap_or_else(|_| self.roster.active().cloned().collect());
        plugins.iter().map(|loaded| self.roster.setup(loaded)).collect()
    }

    pub fn options(&self, plugins: &[PluginSetup]) -> Vec<String> {
        let owners = plugins.iter().map(|setup| Some(setup.plugin.digest)).chain([None]);
        owners.filter_map(|owner| self.options.get(&owner)).flatten().cloned().collect()
    }
}

/// The nodes that are connected.
#[derive(Clone, Default)]
pub struct Nodes(Arc<Mutex<BTreeMap<String, Connection>>>);

pub struct Answers<A> {
    pub given: Vec<(String, A)>,
    pub silent: BTreeSet<String>,
}

impl Nodes {
    pub fn join(&self, name: String, connection: Connection) {
        self.0.lock().insert(name, connection);
    }

    pub fn leave(&self, name: &str, connection: &Connection) {
        let mut all = self.0.lock();
        if all.get(name).is_some_and(|known| known.stable_id() == connection.stable_id()) {
            all.remove(name);
        }
    }

    /// Asks each node the `questions` for its name. It blocks, on one of the runtime's own threads for that.
    pub fn ask<A: DeserializeOwned + Send + 'static>(
        &self,
        questions: impl Fn(&str) -> Vec<NodeQuestion>,
    ) -> Answers<A> {
        let mut answers = Answers { given: Vec::new(), silent: BTreeSet::new() };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return answers };
        let (mut asked, nodes) = (JoinSet::new(), self.0.lock().clone());
        let (mut patience, mut awaited, began) = (PATIENCE, BTreeMap::new(), Instant::now());
        for (node, connection) in nodes {
            for question in questions(&node) {
                if matches!(question, NodeQuestion::Prepare(_)) {
                    patience = FIRST_PATIENCE;
                }
                awaited.insert(
                    asked.spawn_on(answer::<A>(connection.clone(), question), &runtime).id(),
                    node.clone(),
                );
            }
        }
        runtime.block_on(async {
            while let Ok(Some(answered)) = tokio::time::timeout(patience, asked.join_next_with_id()).await {
                if let Ok((id, Ok(answer))) = answered {
                    patience = patience.min(PATIENCE + began.elapsed() / 2);
                    answers.given.extend(awaited.remove(&id).map(|node| (node, answer)));
                }
            }
        });
        Answers { silent: awaited.into_values().collect(), ..answers }
    }
}

async fn answer<A: DeserializeOwned>(connection: Connection, question: NodeQuestion) -> Result<A, WireError> {
    let (_asking, mut replies) = quic::open(&connection, &question).await?;
    replies.read().await?.ok_or(WireError::Truncated)
}
