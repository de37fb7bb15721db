//! The cluster and its nodes.

use crate::openapi::{Body, Document, Nothing, Query};
use crate::problem::Outcome;
use crate::records::{self, Configuration, Licence, Node, Partition, Reservation, Statistics, Switch};
use crate::session::Session;
use muster_model::{ClusterView, NodeCommand, NodeUpdate};
use muster_slurm::api;
use muster_wire::Request;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, JsonSchema)]
pub struct Cluster {
    /// The name of the token's user.
    user: String,
    /// By the controller's clock.
    now: u64,
    config: Configuration,
    statistics: Statistics,
    licenses: Vec<Licence>,
    reservations: Vec<Reservation>,
}

pub async fn get(mut session: Session, _: Query<Nothing>) -> Outcome<Document<Cluster>> {
    let view = session.cluster(false).await?;
    Ok(Document(Cluster {
        statistics: api::statistics(&session.diagnostics().await?).into(),
        user: session.user.name,
        now: view.now.seconds(),
        config: api::config(&view).into(),
        licenses: records::all(view.licenses.iter().map(api::license)),
        reservations: records::all(view.reservations.iter().map(|each| api::reservation(each, view.now))),
    }))
}

#[derive(Serialize, JsonSchema)]
pub struct Layout {
    nodes: Vec<Node>,
    partitions: Vec<Partition>,
    switches: Vec<Switch>,
}

impl Layout {
    pub fn of(view: &ClusterView) -> Self {
        let (partitions, switches) = (records::all(api::partitions(view)), records::all(api::switches(view)));
        Self { nodes: nodes_at(view, 0..view.nodes.len()), partitions, switches }
    }
}

pub fn nodes_at(view: &ClusterView, positions: impl IntoIterator<Item = usize>) -> Vec<Node> {
    let partitions = api::partitions_by_node(view);
    records::all(positions.into_iter().map(|at| api::node(&view.nodes[at], &partitions[at])))
}

pub async fn nodes(mut session: Session, _: Query<Nothing>) -> Outcome<Document<Layout>> {
    Ok(Document(Layout::of(&session.cluster(true).await?)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeOrders {
    /// `down` ends the nodes' jobs, or requeues those that allow it.
    action: Action,
    /// A host list.
    nodes: String,
    /// Needed by `drain` and `down`.
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Action {
    Drain,
    Down,
    Resume,
}

#[derive(Serialize, JsonSchema)]
pub struct Done {}

pub async fn act(
    mut session: Session,
    Body(NodeOrders { action, nodes, reason }): Body<NodeOrders>,
) -> Outcome<Document<Done>> {
    let state = Some(match action {
        Action::Drain => NodeCommand::Drain,
        Action::Down => NodeCommand::Down,
        Action::Resume => NodeCommand::Resume,
    });
    session.call(Request::UpdateNodes(NodeUpdate { nodes, state, reason, ..NodeUpdate::default() })).await?;
    Ok(Document(Done {}))
}
