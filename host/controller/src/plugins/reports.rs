//! What can be asked about plugins without changing them.

use super::{Plugins, change, refused};
use muster_model::*;
use muster_wire::{ConfigView, NodeQuestion, PluginReply};

/// Of all hosts' logs together, so that the answer fits one message.
const MAX_LINES: usize = 10_000;

impl Plugins {
    pub(super) fn list(&self) -> Vec<PluginView> {
        let roster = self.roster();
        let view = |plugin: &PluginVersion, state, since| {
            let shadow = if state == PluginState::Shadow { " (shadow)" } else { "" };
            let (faults, last_fault) = self.faults.of(&format!("{}{shadow}", plugin.name));
            PluginView { plugin: plugin.clone(), state, since, order: None, nodes: None, faults, last_fault }
        };
        let mut views = Vec::new();
        for (at, Slot { active: Loaded { plugin, .. }, previous, since }) in roster.slots.iter().enumerate() {
            let ahead = roster.active().take(at).filter(|other| other.plugin.kind == plugin.kind).count();
            views.push(PluginView {
                order: plugin.kind.is_chain().then_some(ahead + 1),
                ..view(plugin, PluginState::Active, Some(*since))
            });
            views.extend(
                previous.iter().rev().map(|loaded| view(&loaded.plugin, PluginState::Previous, None)),
            );
        }
        for Candidate { loaded, nodes, since, .. } in &roster.candidates {
            let state = if nodes.is_some() { PluginState::Trial } else { PluginState::Shadow };
            views.push(PluginView { nodes: nodes.clone(), ..view(&loaded.plugin, state, Some(*since)) });
        }
        for (loaded, reason) in &roster.failed {
            views.push(PluginView {
                last_fault: Some(reason.clone()),
                ..view(&loaded.plugin, PluginState::Failed, None)
            });
        }
        let unused =
            self.built_in.iter().filter(|plugin| !roster.versions().any(|known| known.plugin == **plugin));
        views.extend(unused.map(|plugin| view(plugin, PluginState::Available, None)));
        views.sort_by_key(|view| view.plugin.kind);
        views
    }

    pub(super) fn config(&self, name: &str, candidate: bool) -> Result<ConfigView, Refusal> {
        let mut roster = self.roster();
        let Loaded { plugin, given } = change::find(&mut roster, name, candidate)?.clone();
        let manifest = Manifest::clone(&self.library.compiled(&plugin)?.manifest);
        Ok(ConfigView { plugin, manifest, file: roster.file.remove(name).unwrap_or_default(), given })
    }

    /// With no lines wanted, the nodes' figures for a plugin are summed into one report.
    pub(super) fn reports(&self, name: Option<String>, lines: usize) -> Result<PluginReply, Refusal> {
        let (roster, lines) = (self.roster(), lines.min(MAX_LINES));
        let mut reports = self.library.runtime.reports(name.as_deref(), lines);
        let named = || {
            roster.versions().filter(|loaded| name.as_ref().is_none_or(|name| loaded.plugin.name == *name))
        };
        if let Some(name) = name.as_ref().filter(|_| reports.is_empty() && named().next().is_none()) {
            return Err(refused(format!("no plugin named {name} is loaded")));
        }
        let on_nodes = named().any(|loaded| loaded.plugin.kind.runs_on_nodes());
        let question = on_nodes.then(|| NodeQuestion::Reports { name: name.clone(), lines });
        let mut answers = self.users.nodes.ask::<Vec<PluginReport>>(|_| Vec::from_iter(question.clone()));
        answers.given.sort_by(|a, b| a.0.cmp(&b.0));
        let mut sums = std::collections::BTreeMap::<String, (PluginStats, Vec<String>)>::new();
        for (node, theirs) in answers.given {
            for report in theirs {
                if lines == 0 {
                    let (stats, nodes) = sums.entry(report.plugin).or_default();
                    stats.add(&report.stats);
                    nodes.push(node.clone());
                } else if !report.log.is_empty() {
                    reports.push(PluginReport {
                        node: Some(node.clone()),
                        stats: PluginStats::default(),
                        ..report
                    });
                }
            }
        }
        for (plugin, (stats, nodes)) in sums {
            reports.push(PluginReport { plugin, node: Some(hostlist::fold(&nodes)), stats, log: Vec::new() });
        }
        let mut times: Vec<_> = reports.iter().flat_map(|report| &report.log).map(|line| line.at).collect();
        times.sort_unstable();
        let oldest = times.get(times.len().saturating_sub(lines)).copied().unwrap_or_default();
        reports.iter_mut().for_each(|report| report.log.retain(|line| line.at >= oldest));
        Ok(PluginReply::Reports(reports, answers.silent.into_iter().collect()))
    }
}
