//! Metrics in Prometheus's text format. They are worked out when they are scraped, and cost nothing between.

use crate::jobs;
use crate::openapi::{Described, Nothing, Query, describe_reply};
use crate::problem::{Outcome, Problem};
use crate::session::{Session, ask};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_model::*;
use muster_slurm::api;
use muster_wire::Request;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const MIB: f64 = (1 << 20) as f64;
/// These have a series even while they have no member, so that graphs go to zero and not away.
const JOB_STATES: [JobState; 4] =
    [JobState::Pending, JobState::Running, JobState::Suspended, JobState::Completing];
const NODE_STATES: [&str; 6] = ["idle", "mixed", "allocated", "draining", "drained", "down"];

/// By name.
#[derive(Default)]
pub struct Metrics(BTreeMap<&'static str, Family>);

struct Family {
    kind: &'static str,
    help: &'static str,
    /// By what follows the name: a suffix and labels.
    samples: BTreeMap<String, f64>,
}

impl Family {
    /// Samples with the same labels add up.
    fn add(&mut self, labels: &[(&str, &str)], value: f64) {
        self.add_to("", labels, value);
    }

    fn add_to(&mut self, suffix: &str, labels: &[(&str, &str)], value: f64) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let series =
            if labels.is_empty() { suffix.into() } else { format!("{suffix}{{{}}}", labels.join(",")) };
        *self.samples.entry(series).or_default() += value;
    }
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        let mut text = String::new();
        for (name, Family { kind, help, samples }) in self.0 {
            text += &format!("# HELP muster_{name} {help}\n# TYPE muster_{name} {kind}\n");
            text.extend(samples.iter().map(|(series, value)| format!("muster_{name}{series} {value}\n")));
        }
        ([(header::CONTENT_TYPE, MEDIA_TYPE)], text).into_response()
    }
}

impl Described for Metrics {
    fn describe(operation: &mut Value, _: &mut schemars::SchemaGenerator) {
        describe_reply(operation, "text/plain", "Prometheus's text format", json!({ "type": "string" }));
    }
}

pub async fn scrape(mut session: Session, _: Query<Nothing>) -> Outcome<Metrics> {
    let (mut metrics, view) = (Metrics::default(), session.cluster(true).await?);
    metrics.queue(&view, &jobs::count(&mut session).await?);
    metrics.nodes(&view);
    metrics.work(&session.diagnostics().await?);
    metrics.store(&ask!(session, Request::Status, Status), &session.token.controller.store);
    metrics.plugins(&session.plugins().await?);
    metrics.calls(&unless_forbidden(session.reports().await)?.0);
    metrics.shadows(&unless_forbidden(session.comparisons().await)?);
    Ok(metrics)
}

fn unless_forbidden<T: Default>(outcome: Outcome<T>) -> Outcome<T> {
    outcome.or_else(
        |problem: Problem| if problem.is(StatusCode::FORBIDDEN) { Ok(T::default()) } else { Err(problem) },
    )
}

fn bytes_beneath(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => bytes_beneath(&entry.path()),
        found => found.map_or(0, |file| file.len()),
    };
    folder.read_dir().into_iter().flatten().flatten().map(size).sum()
}

impl Metrics {
    fn family(&mut self, kind: &'static str, name: &'static str, help: &'static str) -> &mut Family {
        self.0.entry(name).or_insert(Family { kind, help, samples: BTreeMap::new() })
    }

    fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family("gauge", name, help)
    }

    fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family("counter", name, help)
    }

    fn queue(&mut self, view: &ClusterView, counts: &[JobCount]) {
        let unfinished = counts.iter().filter(|count| !count.state.is_finished());
        let zeroes = view
            .partitions
            .iter()
            .flat_map(|partition| JOB_STATES.map(|state| (&partition.name, state, 0, view.now)));
        let found = unfinished.map(|count| (&count.partition, count.state, count.jobs, count.first_submit));
        for (partition, state, jobs, first_submit) in zeroes.chain(found) {
            let labels = [("partition", &**partition), ("state", &api::state_word(state).to_lowercase())];
            self.gauge("jobs", "Unfinished jobs, with each task of an array.").add(&labels, jobs as f64);
            if state == JobState::Pending {
                let age = view.now.seconds().saturating_sub(first_submit.seconds());
                self.gauge("oldest_pending_job_age_seconds", "Since it was submitted.")
                    .add(&labels[..1], age as f64);
            }
        }
        for LicenseView { name, total, used } in &view.licenses {
            self.gauge("licenses", "Licences that the cluster has.").add(&[("license", name)], *total as f64);
            self.gauge("licenses_used", "Licences that jobs hold.").add(&[("license", name)], *used as f64);
        }
    }

    fn nodes(&mut self, view: &ClusterView) {
        let states = view.nodes.iter().map(|node| (api::NodeState::of(node).word(), 1.0));
        for (state, count) in NODE_STATES.map(|state| (state, 0.0)).into_iter().chain(states) {
            self.gauge("nodes", "Nodes in each state.").add(&[("state", state)], count);
        }
        for node @ NodeView { hardware, .. } in &view.nodes {
            self.gauge("nodes_not_responding", "Nodes that are not connected.")
                .add(&[], (!node.connected).into());
            self.gauge("cpus", "CPUs of all nodes.").add(&[], hardware.cpus.into());
            self.gauge("cpus_used", "CPUs that jobs hold.").add(&[], node.used_cpus.into());
            self.gauge("memory_bytes", "Memory of all nodes.").add(&[], hardware.memory_mib as f64 * MIB);
            self.gauge("memory_used_bytes", "Memory that jobs hold.")
                .add(&[], node.used_memory_mib as f64 * MIB);
            let faulty =
                hardware.health.out_of_service.iter().filter(|fault| fault.resource == "gpu").count();
            self.gauge("gpus_out_of_service", "GPUs that have a fault.").add(&[], faulty as f64);
            for (gpus, used) in
                hardware.gres.iter().zip(api::used_shares(node)).filter(|(gres, _)| gres.name == "gpu")
            {
                let labels = [("model", gpus.model.as_deref().unwrap_or_default())];
                self.gauge("gpus", "GPUs that are in service.").add(&labels, gpus.count as f64);
                self.gauge("gpus_used", "GPUs that jobs hold.").add(&labels, used.count as f64);
            }
        }
    }

    fn work(&mut self, counts: &Diagnostics) {
        self.counter("jobs_submitted_total", "Jobs that were submitted.").add(&[], counts.submitted as f64);
        self.counter("jobs_started_total", "Jobs that were started.").add(&[], counts.started as f64);
        for (outcome, count) in
            [("completed", counts.completed), ("cancelled", counts.cancelled), ("failed", counts.failed)]
        {
            self.counter("jobs_finished_total", "Jobs that have ended.")
                .add(&[("outcome", outcome)], count as f64);
        }
        self.counter(
            "scheduler_stale_decisions_total",
            "Decisions that lost a race with a cancel or a drain.",
        )
        .add(&[], counts.stale_decisions as f64);
        for (name, longest, help, timings) in [
            (
                "scheduler_pass_seconds",
                "scheduler_longest_pass_seconds",
                "Passes of the scheduler.",
                counts.passes,
            ),
            (
                "store_commit_seconds",
                "store_longest_commit_seconds",
                "Commits, until they are durable.",
                counts.commits,
            ),
        ] {
            let summary = self.family("summary", name, help);
            summary.add_to("_sum", &[], timings.total_us as f64 / 1e6);
            summary.add_to("_count", &[], timings.count as f64);
            self.gauge(longest, "Since the counters began.").add(&[], timings.max_us as f64 / 1e6);
        }
    }

    fn store(&mut self, status: &Status, store: &Path) {
        self.gauge("store_size_bytes", "The files of this controller's store.")
            .add(&[], bytes_beneath(store) as f64);
        for ControllerView { name, role, behind, .. } in &status.controllers {
            let labels = [("controller", &**name), ("role", &format!("{role:?}").to_lowercase())];
            self.gauge("controller_info", "Each controller's role.").add(&labels, 1.0);
            let lag = self.gauge("store_groups_behind", "Groups of writes that a controller lacks.");
            behind.iter().for_each(|&groups| lag.add(&labels[..1], groups as f64));
        }
    }

    fn plugins(&mut self, views: &[PluginView]) {
        let is_loaded =
            |view: &&PluginView| !matches!(view.state, PluginState::Available | PluginState::Previous);
        for PluginView { plugin, state, faults, .. } in views.iter().filter(is_loaded) {
            let state = format!("{state:?}").to_lowercase();
            let labels = [
                ("plugin", &*plugin.name),
                ("state", &state),
                ("kind", plugin.kind.name()),
                ("version", &plugin.version),
            ];
            self.gauge("plugin_info", "The plugins that are loaded.").add(&labels, 1.0);
            self.counter("plugin_faults_total", "Faults of each plugin.").add(&labels[..2], *faults as f64);
        }
    }

    fn calls(&mut self, reports: &[PluginReport]) {
        for PluginReport { plugin, node, stats, .. } in reports {
            // The nodes' names would make a new series whenever one came or went.
            let labels = [("plugin", &**plugin), ("on", if node.is_some() { "nodes" } else { "controller" })];
            let summary = self.family("summary", "plugin_call_seconds", "Calls into each plugin.");
            summary.add_to("_sum", &labels, stats.total_ns as f64 / 1e9);
            summary.add_to("_count", &labels, stats.calls as f64);
            for share in [0.5, 0.99] {
                summary.add(
                    &[labels[0], labels[1], ("quantile", &share.to_string())],
                    stats.within_ns(share) as f64 / 1e9,
                );
            }
            self.counter("plugin_traps_total", "Calls that trapped.").add(&labels, stats.traps as f64);
            self.gauge("plugin_memory_bytes", "The most that one instance has had.")
                .add(&labels, stats.memory_bytes as f64);
        }
    }

    fn shadows(&mut self, comparisons: &[Comparison]) {
        for Comparison { candidate, compared, differing, .. } in comparisons {
            let labels = [("plugin", &*candidate.name)];
            self.counter("plugin_shadow_compared_total", "Jobs that a shadow has judged.")
                .add(&labels, *compared as f64);
            self.counter("plugin_shadow_differing_total", "Those on which it disagreed.")
                .add(&labels, *differing as f64);
        }
    }
}
