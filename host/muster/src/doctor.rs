//! `muster doctor`: what is wrong with the cluster's nodes.

use anyhow::{Context, Result, bail, ensure};
use muster_model::{Confinement, NodeView, hostlist};
use muster_wire::{Client, Reply, Request};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::Write;

#[derive(clap::Args)]
pub struct Command {
    /// A host list [default: all]
    nodes: Option<String>,
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Problem,
    Note,
}

impl Command {
    /// Fails if it finds a problem, so that a script can tell.
    pub fn run(self) -> Result<()> {
        let mut nodes = match Client::from_env()?.call(&Request::Cluster { nodes: true })? {
            Reply::Cluster(cluster) => cluster.nodes,
            Reply::Refused(refusal) => return Err(refusal.into()),
            _ => bail!("the controller did not describe the cluster"),
        };
        if let Some(list) = &self.nodes {
            let wanted = hostlist::expand(list).context("cannot use the list of nodes")?;
            if let Some(unknown) = wanted.iter().find(|name| !nodes.iter().any(|node| node.name == **name)) {
                bail!("the cluster has no node {unknown}");
            }
            nodes.retain(|node| wanted.contains(&node.name));
        }
        let mut found: BTreeMap<(Kind, String), Vec<&str>> = BTreeMap::new();
        for node in &nodes {
            findings(node).into_iter().for_each(|finding| found.entry(finding).or_default().push(&node.name));
        }

        let mut out = std::io::stdout().lock();
        let word = |kind| if kind == Kind::Problem { "problem" } else { "note" };
        let problems = found.keys().filter(|(kind, _)| *kind == Kind::Problem).count();
        if self.json {
            let all = found
                .iter()
                .map(|((kind, text), nodes)| json!({ "kind": word(*kind), "nodes": nodes, "text": text }));
            writeln!(out, "{:#}", json!({ "findings": all.collect::<Vec<_>>() }))?;
        } else {
            for ((kind, text), nodes) in &found {
                writeln!(out, "{}: {}: {text}", word(*kind), hostlist::fold(nodes))?;
            }
            if problems == 0 {
                writeln!(out, "No problems found.")?;
            }
        }
        ensure!(problems == 0, "{problems} problem{} found", if problems == 1 { "" } else { "s" });
        Ok(())
    }
}

fn findings(node: &NodeView) -> Vec<(Kind, String)> {
    let health = &node.hardware.health;
    let mut problems = health.problems();
    problems.extend((!node.connected).then(|| "not connected to the controller".to_owned()));

    let mut notes = Vec::new();
    match node.system.as_ref().map(|system| &system.confinement) {
        Some(Confinement::Impossible(why)) => problems.push(format!("cannot confine jobs: {why}")),
        Some(Confinement::On(means)) => notes.push(format!("jobs are confined by {means}")),
        Some(Confinement::Off) => {
            notes.push("jobs are not confined, since the node is emulated or has confine = false".into())
        }
        None => {}
    }
    if let Some(outage) = node.outage.as_ref().filter(|outage| Some(&outage.reason) != health.unfit.as_ref())
    {
        notes.push(format!(
            "{} by {}: {}",
            if outage.down { "set down" } else { "drained" },
            outage.by,
            outage.reason
        ));
    }
    problems
        .into_iter()
        .map(|text| (Kind::Problem, text))
        .chain(notes.into_iter().map(|text| (Kind::Note, text)))
        .collect()
}
