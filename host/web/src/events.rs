//! The stream of events.
//!
//! The controller pushes each change of a job. All else is looked at again and again, and sent if it differs.

use crate::cluster::{Layout, nodes_at};
use crate::jobs::Jobs;
use crate::openapi::{Described, Query, describe_reply};
use crate::plugins::Plugins;
use crate::problem::{Outcome, Problem};
use crate::records;
use crate::session::{Session, Token};
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_model::{ClusterView, PluginView};
use muster_slurm::api;
use muster_wire::{Reply, Request};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use tokio::sync::mpsc;

const KINDS: [&str; 4] = ["jobs", "nodes", "plugins", "statistics"];
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Looks are this many times as far apart as they take, so that a large cluster is not kept busy by them.
const REST: u32 = 20;
/// It keeps proxies from hanging up, and finds the clients that have gone.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Half of the connections, so that streams never keep requests out.
const MAX_STREAMS: usize = 128;
const MAX_STREAMS_OF_USER: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    /// Any of `jobs`, `nodes`, `plugins` and `statistics`, with commas between them. All if not given.
    kinds: Option<String>,
}

pub struct Events(mpsc::Receiver<String>);

impl IntoResponse for Events {
    fn into_response(mut self) -> Response {
        let texts = futures_util::stream::poll_fn(move |context| {
            self.0.poll_recv(context).map(|it| it.map(Ok::<_, Infallible>))
        });
        ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(texts)).into_response()
    }
}

impl Described for Events {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        let description = "Server-sent events with JSON for data: `jobs` and `nodes` with those that changed, `layout` as \
            `getNodes` gives it, `plugins`, `statistics`, and last an `error` with a Problem";
        describe_reply(operation, "text/event-stream", description, json!({ "type": "string" }));
    }
}

/// The uid of each open stream's user.
static OPEN: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// One of the streams that may be open.
struct Place(u32);

impl Place {
    fn take(uid: u32) -> Outcome<Self> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if open.len() == MAX_STREAMS
            || open.iter().filter(|&&other| other == uid).count() == MAX_STREAMS_OF_USER
        {
            let limit =
                format!("at most {MAX_STREAMS} streams are open, and {MAX_STREAMS_OF_USER} for one user");
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, limit));
        }
        Ok(Self(*open.push_mut(uid)))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let own = open.iter().position(|&uid| uid == self.0);
        own.into_iter().for_each(|at| _ = open.swap_remove(at));
    }
}

struct Out(mpsc::Sender<String>);

impl Out {
    /// Compact JSON has no line ends, so no text in it can end the event.
    async fn send(&self, name: &str, data: impl Serialize) {
        let text = format!("event: {name}\ndata: {}\n\n", serde_json::to_string(&data).unwrap_or_default());
        // If the client has gone, its stream is being ended.
        let _ = self.0.send(text).await;
    }
}

pub async fn follow(mut session: Session, Query(Wanted { kinds }): Query<Wanted>) -> Outcome<Events> {
    let named: Vec<_> = kinds.as_deref().map_or(KINDS.into(), |list| list.split(',').collect());
    if let Some(other) = named.iter().find(|kind| !KINDS.contains(kind)) {
        return Err(Problem::bad(format!(
            "there are no events of the kind {other:?}; the kinds are {}",
            KINDS.join(", ")
        )));
    }
    let [jobs, nodes, plugins, statistics] = KINDS.map(|kind| named.contains(&kind));
    let (place, cluster) = (Place::take(session.user.uid)?, session.cluster(false).await?);
    // Before the headers leave, so that a client which has them misses nothing.
    if jobs {
        session.call(Request::Watch).await?;
    }
    let (sender, receiver) = mpsc::channel(4);
    let (token, watching) = (session.token.clone(), jobs.then_some(session));
    tokio::spawn(async move {
        let (out, _place) = (Out(sender), place);
        let Err(problem) = tokio::select! {
            ended = pass_on_jobs(watching, &cluster, &out) => ended,
            ended = look_again_and_again(token, [nodes, plugins, statistics], &out) => ended,
            () = out.0.closed() => return,
        };
        out.send("error", problem).await;
    });
    Ok(Events(receiver))
}

async fn pass_on_jobs(watching: Option<Session>, cluster: &ClusterView, out: &Out) -> Outcome<Infallible> {
    let Some(mut session) = watching else { return std::future::pending().await };
    while let Reply::Jobs(page) = session.next().await? {
        out.send("jobs", Jobs { jobs: records::all(api::jobs(&page, cluster)) }).await;
    }
    Err(Problem::unexpected())
}

/// Each look checks the token anew, so the stream ends when that does.
async fn look_again_and_again(
    token: Token,
    [nodes, plugins, statistics]: [bool; 3],
    out: &Out,
) -> Outcome<Infallible> {
    let (mut last_view, mut last_plugins, mut last_counts) = (None, None::<Vec<PluginView>>, Value::Null);
    let mut last_beat = None::<Instant>;
    loop {
        let (began, mut session) = (Instant::now(), token.clone().open().await?);
        let view = if nodes { Some(session.cluster(true).await?) } else { None };
        let views = if plugins { Some(session.plugins().await?) } else { None };
        let counts = if statistics { api::statistics(&session.diagnostics().await?) } else { Value::Null };
        drop(session);
        let took = began.elapsed();

        if last_beat.is_none_or(|at| at.elapsed() >= HEARTBEAT) {
            last_beat = out.0.send(":\n\n".into()).await.ok().map(|()| Instant::now());
        }
        if let Some(view) = &view {
            send_nodes(view, last_view.as_ref(), out).await;
        }
        if let Some(views) = views.as_ref().filter(|_| views != last_plugins) {
            out.send("plugins", Plugins::of(views)).await;
        }
        if counts != last_counts {
            out.send("statistics", json!({ "statistics": counts })).await;
        }
        (last_view, last_plugins, last_counts) = (view, views, counts);
        tokio::time::sleep((took * REST).clamp(LOOK_EVERY, HEARTBEAT)).await;
    }
}

async fn send_nodes(view: &ClusterView, last: Option<&ClusterView>, out: &Out) {
    #[derive(Serialize)]
    struct Nodes {
        nodes: Vec<records::Node>,
    }
    let is_alike = |last: &&ClusterView| {
        (&last.partitions, &last.switches) == (&view.partitions, &view.switches)
            && last.nodes.iter().map(|node| &node.name).eq(view.nodes.iter().map(|node| &node.name))
    };
    let Some(last) = last.filter(is_alike) else { return out.send("layout", Layout::of(view)).await };
    let changed: Vec<_> = (0..view.nodes.len()).filter(|&at| view.nodes[at] != last.nodes[at]).collect();
    if !changed.is_empty() {
        out.send("nodes", Nodes { nodes: nodes_at(view, changed) }).await;
    }
}
