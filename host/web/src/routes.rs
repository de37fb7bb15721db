//! Every path, and what is true of every response.

use crate::openapi::Api;
use crate::problem::Problem;
use crate::{Controller, assets, cluster, events, jobs, metrics, plugins, submit};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use std::sync::Arc;

const MAX_BODY_BYTES: usize = 16 << 20;

/// With Trusted Types required and none allowed, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

fn api() -> Api {
    use Method as M;
    Api::new()
        .route(M::GET, "/api/v1/jobs", "findJobs", "Search the queue", jobs::find)
        .route(M::POST, "/api/v1/jobs", "submitJobs", "Submit one job or many", submit::submit)
        .route(
            M::POST,
            "/api/v1/jobs/actions",
            "actOnJobs",
            "Cancel, hold, release or requeue jobs",
            jobs::act,
        )
        .route(M::GET, "/api/v1/jobs/{id}", "getJob", "A job, from the queue or from history", jobs::get)
        .route(M::DELETE, "/api/v1/jobs/{id}", "cancelJob", "Cancel a job", jobs::cancel)
        .route(M::GET, "/api/v1/jobs/{id}/why", "explainJob", "What a job waits for", jobs::why)
        .route(
            M::GET,
            "/api/v1/cluster",
            "getCluster",
            "Settings, statistics, licences and reservations",
            cluster::get,
        )
        .route(M::GET, "/api/v1/nodes", "getNodes", "Nodes, partitions and switches", cluster::nodes)
        .route(
            M::POST,
            "/api/v1/nodes/actions",
            "actOnNodes",
            "Drain or resume nodes, or set them down",
            cluster::act,
        )
        .route(
            M::GET,
            "/api/v1/plugins",
            "getPlugins",
            "Plugins, with their versions and faults",
            plugins::list,
        )
        .route(
            M::GET,
            "/api/v1/plugins/stats",
            "getPluginFigures",
            "Plugins' calls and their times",
            plugins::stats,
        )
        .route(
            M::GET,
            "/api/v1/plugins/diff",
            "getShadowDifferences",
            "Where shadows disagree",
            plugins::diff,
        )
        .route(
            M::POST,
            "/api/v1/plugins/actions",
            "actOnPlugin",
            "Swap a plugin, or try one out",
            plugins::act,
        )
        .route(M::GET, "/api/v1/events", "followEvents", "Changes, as they happen", events::follow)
        .route(M::GET, "/metrics", "getMetrics", "Metrics for Prometheus", metrics::scrape)
}

pub fn router(controller: Arc<Controller>) -> Router {
    let (router, document) = api().finish();
    let document = bytes::Bytes::from(format!("{document:#}\n"));
    let advice = "/api/v1/openapi.json lists the paths and their methods";
    assets::add_to(router)
        .route("/api/v1/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], document)))
        .fallback(async move || Problem::new(StatusCode::NOT_FOUND, advice))
        .method_not_allowed_fallback(async move || Problem::new(StatusCode::METHOD_NOT_ALLOWED, advice))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(axum::middleware::map_response(guard))
        .with_state(controller)
}

async fn guard(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
