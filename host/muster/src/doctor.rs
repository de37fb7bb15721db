//! `muster doctor`: what is wrong with the cluster, and how to mend it.

use crate::controllers::settle;
use anyhow::{Context, Result, bail, ensure};
use muster_model::{Confinement, NodeView, PluginState, PluginView, RefusalCode, hostlist};
use muster_wire::{Client, PluginReply, PluginRequest, Reply, Request};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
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
        let mut client = Client::from_env()?;
        let mut ask = |request| settle(client.call(&request)?);
        let (Reply::Cluster(cluster), Reply::Plugin(PluginReply::List(plugins)), Reply::Here(here)) = (
            ask(Request::Cluster { nodes: true })?,
            ask(Request::Plugin(PluginRequest::List))?,
            ask(Request::Here)?,
        ) else {
            bail!("the controller answered another question")
        };
        let mut nodes = cluster.nodes;
        if let Some(list) = &self.nodes {
            let wanted = hostlist::expand(list).context("cannot use the list of nodes")?;
            if let Some(unknown) = wanted.iter().find(|name| !nodes.iter().any(|node| node.name == **name)) {
                bail!("the cluster has no node {unknown}");
            }
            nodes.retain(|node| wanted.contains(&node.name));
        }
        let mut found: BTreeMap<(Kind, String), BTreeSet<String>> = BTreeMap::new();
        let mut add = |finding, host: &str| found.entry(finding).or_default().insert(host.into());
        for node in &nodes {
            findings(node).into_iter().for_each(|finding| _ = add(finding, &node.name));
        }
        for failure in plugins.iter().filter_map(failure).filter(|_| self.nodes.is_none()) {
            add((Kind::Problem, failure), "controller");
        }
        let only = self.nodes.is_some().then(|| nodes.iter().map(|node| node.name.clone()).collect());
        match client.call(&Request::Examine(only, here.clone()))? {
            Reply::Refused(refusal) if refusal.code == RefusalCode::AccessDenied => {
                add(
                    (Kind::Note, format!("clocks, ports and user ids were not checked: {}", refusal.detail)),
                    &here.name,
                );
            }
            reply => {
                let Reply::Problems(problems) = settle(reply)? else {
                    bail!("the controller answered another question")
                };
                problems.into_iter().for_each(|(node, text)| _ = add((Kind::Problem, text), &node));
            }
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
                // It may quote a node or a plugin.
                let text = text.replace(char::is_control, "?");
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

fn failure(PluginView { plugin, state, faults, last_fault, .. }: &PluginView) -> Option<String> {
    let (name, cause) = (&plugin.name, last_fault.as_ref()?);
    let what = match state {
        PluginState::Failed => "has given way to another".into(),
        PluginState::Active => format!("has failed {faults} time{}", if *faults == 1 { "" } else { "s" }),
        _ => return None,
    };
    Some(format!(
        "plugin {name} {what} ({cause}); see `muster plugin logs {name}`, and mend it or roll it back"
    ))
}

fn findings(node: &NodeView) -> Vec<(Kind, String)> {
    let health = &node.hardware.health;
    let mut problems = health.problems();
    let advice =
        "see that it has joined, that its daemon runs, and that no firewall blocks the controller's UDP port";
    problems.extend((!node.connected).then(|| format!("not connected to the controller; {advice}")));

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
