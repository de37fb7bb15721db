//! `--json`. `docs/json.md` is its contract: keys are added, and never renamed, removed or given another meaning.

pub mod cluster;
pub mod job;
pub mod node;

use crate::cli::{Failure, Given, Outcome};
use crate::job_row::JobRow;
use crate::node_state;
use crate::switch_tree::Tier;
use muster_model::{ClusterView, Diagnostics, LicenseView};
use serde_json::{Value, json};

pub const SCHEMA: u32 = 1;

pub fn is_asked(given: &Given) -> Result<bool, Failure> {
    let known = |version: &str| match version.is_empty() || version == SCHEMA.to_string() {
        true => Ok(()),
        false => Err(format!("Muster has its own schema, whose version is {SCHEMA}").into()),
    };
    Ok(given.read("json", known)?.is_some())
}

/// Each item of a list has a line to itself, and is made only when its turn comes.
struct Document(Vec<u8>);

impl Document {
    fn new() -> Self {
        Self(format!("{{\"schema\": {SCHEMA}").into())
    }

    fn write(&mut self, value: &Value) {
        // JSON lets these controls through, and terminals act on them.
        for part in value.to_string().split_inclusive(char::is_control) {
            let plain = part.trim_end_matches(char::is_control);
            self.0.extend(plain.as_bytes());
            part[plain.len()..]
                .chars()
                .for_each(|c| self.0.extend(format!("\\u{:04x}", u32::from(c)).as_bytes()));
        }
    }

    fn object(mut self, key: &str, value: &Value) -> Self {
        self.0.extend(format!(",\n\"{key}\": ").as_bytes());
        self.write(value);
        self
    }

    fn list(mut self, key: &str, items: impl Iterator<Item = Value>) -> Self {
        self.0.extend(format!(",\n\"{key}\": [").as_bytes());
        for (at, item) in items.enumerate() {
            self.0.extend(if at == 0 { "\n  " } else { ",\n  " }.as_bytes());
            self.write(&item);
        }
        self.0.push(b']');
        self
    }

    fn print(mut self) -> Outcome {
        self.0.extend(b"}\n");
        crate::listing::print(&self.0)
    }
}

pub fn print_jobs(rows: &[JobRow]) -> Outcome {
    Document::new().list("jobs", rows.iter().map(job::job)).print()
}

pub fn print_steps(rows: &[JobRow]) -> Outcome {
    Document::new().list("steps", rows.iter().map(job::step)).print()
}

pub fn print_history(jobs: &[JobRow], steps: impl Iterator<Item = JobRow>) -> Outcome {
    Document::new()
        .list("jobs", jobs.iter().map(job::job))
        .list("steps", steps.map(|row| job::step(&row)))
        .print()
}

/// The nodes and partitions at these positions. None leaves a list out.
pub fn print_cluster(
    view: &ClusterView,
    nodes: Option<Vec<usize>>,
    partitions: Option<Vec<usize>>,
) -> Outcome {
    let mut document = Document::new();
    if let Some(nodes) = nodes {
        let partitions = node_state::partitions_by_node(view);
        document =
            document.list("nodes", nodes.into_iter().map(|at| node::node(&view.nodes[at], &partitions[at])));
    }
    if let Some(partitions) = partitions {
        document = document
            .list("partitions", partitions.into_iter().map(|at| cluster::partition(&view.partitions[at])));
    }
    document.print()
}

pub fn print_switches(tiers: &[Tier]) -> Outcome {
    Document::new().list("switches", tiers.iter().map(cluster::switch)).print()
}

pub fn print_licenses(licenses: &[&LicenseView]) -> Outcome {
    Document::new().list("licenses", licenses.iter().copied().map(cluster::license)).print()
}

pub fn print_reservations(all: &[&muster_model::Reservation], now: muster_model::Timestamp) -> Outcome {
    Document::new().list("reservations", all.iter().map(|each| cluster::reservation(each, now))).print()
}

pub fn print_config(view: &ClusterView) -> Outcome {
    Document::new().object("config", &cluster::config(view)).print()
}

pub fn print_statistics(counts: &Diagnostics) -> Outcome {
    Document::new().object("statistics", &cluster::statistics(counts)).print()
}

pub fn print_names(key: &str, names: &[String]) -> Outcome {
    Document::new().list(key, names.iter().map(|name| json!(name))).print()
}

#[cfg(test)]
mod tests {
    use super::*;

    use muster_model::*;
    use std::collections::BTreeSet;

    fn collect_keys(value: &Value, keys: &mut BTreeSet<String>) {
        keys.extend(value.as_object().into_iter().flat_map(|object| object.keys().cloned()));
        let inside = value.as_object().into_iter().flat_map(|object| object.values());
        inside.chain(value.as_array().into_iter().flatten()).for_each(|value| collect_keys(value, keys));
    }

    fn full_job() -> JobRow {
        let mut row = JobRow::sample();
        row.job.array = Some(ArrayPart { job: JobId(1), tasks: TaskSet::single(1), throttle: None });
        row.job.het = Some(HetPart { leader: JobId(1), offset: 0, parts: 2 });
        row.job.gpu_use = vec![GpuUse::default()];
        row
    }

    #[test]
    fn the_keys_that_are_printed_are_exactly_those_that_are_documented() {
        let mut node = NodeView::default();
        node.hardware.gres.push(Gres::default());
        node.outage = Some(Outage {
            by_check: false,
            down: false,
            reason: "r".into(),
            by: "u".into(),
            since: Timestamp(0),
        });
        let all = json!([
            job::job(&full_job()),
            full_job().step_rows().map(|row| job::step(&row)).collect::<Value>(),
            node::node(&node, &[]),
            cluster::partition(&Default::default()),
            cluster::switch(&Tier { switch: &Default::default(), level: 0, nodes: Vec::new() }),
            cluster::reservation(&Default::default(), Timestamp(0)),
            cluster::license(&Default::default()),
            cluster::config(&Default::default()),
            cluster::statistics(&Default::default()),
        ]);
        let mut printed = BTreeSet::new();
        collect_keys(&all, &mut printed);
        let page = include_str!("../../../../docs/json.md").split_once("\n## Job\n").unwrap().1;
        let page = page.split_once("\n## Why\n").unwrap().0;
        let cells = page.lines().filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
        let documented =
            cells.flat_map(|cell| cell.split(['`', ',', ' ', '.', '[', ']'])).filter(|key| !key.is_empty());
        assert_eq!(printed, documented.map(String::from).collect());
    }

    #[test]
    fn control_characters_are_escaped_and_read_back() {
        let name = json!("a\u{1b}\u{7f}\u{9b}\né");
        let text = String::from_utf8(Document::new().object("name", &name).0).unwrap() + "}";
        assert!(!text.replacen('\n', "", 1).contains(char::is_control));
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["name"], name);
    }
}
