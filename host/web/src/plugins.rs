//! Plugins.

use crate::openapi::{Body, Document, Nothing, Query};
use crate::problem::{Outcome, Problem};
use crate::records::{self, Comparison, Figures, Plugin};
use crate::session::Session;
use muster_model::{PluginReport, PluginView};
use muster_wire::{Offer, PluginChange, PluginReply, PluginRequest, PluginSource, Rollout};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

impl Session {
    pub async fn plugins(&mut self) -> Outcome<Vec<PluginView>> {
        let PluginReply::List(all) = self.plugin(PluginRequest::List).await? else {
            return Err(Problem::unexpected());
        };
        Ok(all)
    }

    /// With the nodes that did not answer.
    pub async fn reports(&mut self) -> Outcome<(Vec<PluginReport>, Vec<String>)> {
        match self.plugin(PluginRequest::Reports { name: None, lines: 0 }).await? {
            PluginReply::Reports(reports, silent) => Ok((reports, silent)),
            _ => Err(Problem::unexpected()),
        }
    }

    pub async fn comparisons(&mut self) -> Outcome<Vec<muster_model::Comparison>> {
        let PluginReply::Comparisons(all) = self.plugin(PluginRequest::Diff).await? else {
            return Err(Problem::unexpected());
        };
        Ok(all)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Plugins {
    plugins: Vec<Plugin>,
}

impl Plugins {
    pub fn of(views: &[PluginView]) -> Self {
        Self { plugins: records::all(views.iter().map(|view| json!(view))) }
    }
}

pub async fn list(mut session: Session, _: Query<Nothing>) -> Outcome<Document<Plugins>> {
    Ok(Document(Plugins::of(&session.plugins().await?)))
}

#[derive(Serialize, JsonSchema)]
pub struct Stats {
    stats: Vec<Figures>,
    /// Those that did not answer, and so are not counted.
    silent_nodes: Vec<String>,
}

pub async fn stats(mut session: Session, _: Query<Nothing>) -> Outcome<Document<Stats>> {
    let (reports, silent_nodes) = session.reports().await?;
    Ok(Document(Stats { stats: records::all(reports.iter().map(PluginReport::figures)), silent_nodes }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Latest {
    /// Only the latest so many differences of each candidate.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Comparisons {
    comparisons: Vec<Comparison>,
}

pub async fn diff(
    mut session: Session,
    Query(Latest { limit }): Query<Latest>,
) -> Outcome<Document<Comparisons>> {
    let shorten = |mut comparison: muster_model::Comparison| {
        comparison
            .differences
            .drain(..comparison.differences.len().saturating_sub(limit.unwrap_or(usize::MAX)));
        json!(comparison)
    };
    Ok(Document(Comparisons {
        comparisons: records::all(session.comparisons().await?.into_iter().map(shorten)),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginOrders {
    /// As `muster plugin` has them. `shadow` is `load --shadow`.
    action: Action,
    /// Of a plugin that is built in, or was loaded before.
    name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Action {
    Load,
    Shadow,
    Promote,
    Withdraw,
    Rollback,
    Unload,
}

#[derive(Serialize, JsonSchema)]
pub struct Swapped {
    /// Those that became active, or went into the shadow.
    plugins: Vec<Plugin>,
    warnings: Vec<String>,
}

pub async fn act(
    mut session: Session,
    Body(PluginOrders { action, name }): Body<PluginOrders>,
) -> Outcome<Document<Swapped>> {
    let load = |name, rollout| PluginChange::Load {
        offer: Offer {
            source: PluginSource::Named(name),
            edits: Default::default(),
            place: Default::default(),
        },
        rollout,
    };
    let change = match action {
        Action::Load => load(name, Rollout::Live),
        Action::Shadow => load(name, Rollout::Shadow),
        Action::Promote => PluginChange::Promote(name),
        Action::Withdraw => PluginChange::Withdraw(name),
        Action::Rollback => PluginChange::Rollback(name),
        Action::Unload => PluginChange::Unload(name),
    };
    let PluginReply::Changed(changed) = session.plugin(PluginRequest::Change(change.into())).await? else {
        return Err(Problem::unexpected());
    };
    Ok(Document(Swapped { plugins: Plugins::of(&changed.plugins).plugins, warnings: changed.warnings }))
}
