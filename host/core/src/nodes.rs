//! Nodes coming and going, and an administrator's changes to nodes and partitions.

use crate::cluster::{Link, Node};
use crate::runs::{Progress, stop_cause};
use crate::submit::check_text;
use crate::{Core, Effect};
use muster_model::config::{Config, NodeGroup};
use muster_model::plan::Site;
use muster_model::record::{NodeRecord, Write};
use muster_model::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_REASON_BYTES: usize = 1024;

impl Core {
    pub fn node_index(&self, name: &str) -> Option<u32> {
        self.cluster.node_index(name)
    }

    pub fn node_count(&self) -> usize {
        self.cluster.order.len()
    }

    /// None for a host that runs no jobs.
    pub fn declared(&self, name: &str) -> Option<NodeGroup> {
        let declared = self.cluster.nodes[self.node_index(name)? as usize].declared.as_deref()?;
        Some(NodeGroup { names: name.into(), ..declared.clone() })
    }

    pub fn site(&mut self) -> Arc<Site> {
        self.cluster.site()
    }

    /// The owner of a job on the node who has this user's ids.
    pub fn owner_on(&self, node: u32, user: &User) -> Option<&User> {
        let mut owners = self.cluster.nodes[node as usize].jobs.iter().map(|&id| &self.table[id].spec.owner);
        owners.find(|owner| (owner.uid, owner.gid) == (user.uid, user.gid))
    }

    pub fn has_ever_registered(&self, node: u32) -> bool {
        self.cluster.nodes[node as usize].record.hardware.is_some()
    }

    /// Makes a host a node by the pattern that its name matches, or takes that back once it has no jobs.
    pub fn set_joined(&mut self, name: &str, joined: bool) {
        let is_due = match self.node_index(name).map(|index| &self.cluster.nodes[index as usize]) {
            None => joined && self.config().group_matching(name).is_some(),
            Some(node) => !joined && node.record.joined && node.jobs.is_empty(),
        };
        if is_due {
            let index = self.cluster.intern_node(name);
            self.edit_node(index, |record, _| record.joined = joined);
            self.apply_config(self.config().clone());
        }
    }

    fn follow_features(&mut self) {
        if self.cluster.features_moved && self.config().partitions.iter().any(|it| it.features.is_some()) {
            self.cluster.build_partitions();
            self.restand();
        }
    }

    /// Reconciles with a node's whole state, so that it never matters which side restarted.
    pub fn register(&mut self, index: u32, address: String, registration: Registration) {
        let Registration { hardware, system, keeper, runs, steps } = registration;
        let node = &mut self.cluster.nodes[index as usize];
        node.link = Some(Link { keeper, address });
        node.stale.clear();
        let mut known: FxHashMap<RunId, Option<RunReport>> = runs.into_iter().collect();
        let mut jobs: Vec<_> = node.jobs.iter().map(|&id| self.table[id].job.clone()).collect();
        // Those that have lent their CPUs are told first.
        jobs.sort_by_key(|job| job.state != JobState::Suspended);

        self.reconcile_steps(index, steps);

        // Every run's progress is set before any report is acted on, since jobs may end together.
        let mut reports = Vec::new();
        for job in &jobs {
            let Some(at) = self.locate(index, job.run()) else { continue };
            let never_arrived =
                job.allocation.as_ref().is_some_and(|allocation| allocation.nodes[at].keeper == keeper);
            let report = known.remove(&job.run());
            self.set_progress(
                job.id,
                at,
                if report.is_none() && never_arrived { Progress::Unsent } else { Progress::Launched },
            );
            match report {
                Some(Some(RunReport::Ended(end))) => reports.push((job.run(), RunReport::Ended(end))),
                Some(ready) => {
                    reports.extend(ready.map(|ready| (job.run(), ready)));
                    self.effects.extend(missed_order(job).map(|order| Effect::Order {
                        node: index,
                        run: job.run(),
                        order,
                    }));
                }
                None if never_arrived => {}
                None => reports.push((job.run(), RunReport::Ended(RunEnd::Lost))),
            }
        }
        for (run, report) in known {
            if let Some(ended @ RunReport::Ended(_)) = report {
                reports.push((run, ended));
            } else {
                self.cluster.nodes[index as usize].stale.insert(run);
                self.effects.push(Effect::Order {
                    node: index,
                    run,
                    order: RunOrder::Stop(StopCause::NodeFailure),
                });
            }
        }
        reports.into_iter().for_each(|(run, report)| self.hear(index, run, report));
        for job in jobs {
            self.launch(job.id);
            self.try_finish(job.id);
            self.table.unsettled.insert(job.id);
        }
        self.sleepers_stirred = true;
        self.end_silence(index);
        self.node_status(index, hardware, system);
        self.settle();
    }

    pub fn node_status(&mut self, index: u32, hardware: Hardware, system: System) {
        let node = &mut self.cluster.nodes[index as usize];
        node.system = Some(system);
        let unfit = hardware.health.unfit.clone();
        if node.record.hardware.as_ref() == Some(&hardware) {
            self.cluster.refresh(index, &mut self.changes);
        } else {
            self.edit_node(index, |record, _| record.hardware = Some(hardware));
        }
        self.follow_features();
        self.checked(index, "hardware".into(), unfit);
    }

    /// The node takes no new jobs. Those that it has go on, and are heard of when it returns.
    pub fn disconnect(&mut self, index: u32) {
        let node = &mut self.cluster.nodes[index as usize];
        (node.link, node.silent_since) = (None, node.silent_since.or(Some(self.now)));
        self.review_silence_after(self.now);
        self.cluster.refresh(index, &mut self.changes);
        self.cluster.nodes[index as usize].jobs.clone().into_iter().for_each(|id| self.try_finish(id));
        self.settle();
    }

    /// A plugin on the node found it at fault.
    pub fn drain(&mut self, index: u32, reason: String, by: String, run: Option<RunId>) {
        self.drain_for(index, run.map(|run| run.job), reason, by);
        self.settle();
    }

    pub fn update_nodes(&mut self, caller: &User, update: NodeUpdate) -> Result<(), Refusal> {
        let nodes = self.cluster.partition_nodes(&update.nodes)?;
        let NodeUpdate { state, reason, comment, weight, features, .. } = update;
        reason
            .iter()
            .chain(&comment)
            .chain(features.iter().flatten())
            .try_for_each(|text| check_text("the text", text, MAX_REASON_BYTES))?;
        if let Some(bad) = features.iter().flatten().find(|name| {
            name.is_empty() || name.contains(|c: char| c.is_whitespace() || "&|,()[]*<>".contains(c))
        }) {
            return Err(
                RefusalCode::InvalidFeature.because(format!("no constraint could name the feature {bad:?}"))
            );
        }
        let reason = reason.filter(|reason| !reason.trim().is_empty());
        if matches!(state, Some(NodeCommand::Drain | NodeCommand::Down)) && reason.is_none() {
            return Err(RefusalCode::Invalid
                .because("You must specify a reason when draining a node or setting it down."));
        }
        let is_out = |index: u32| self.cluster.nodes[index as usize].record.outage.is_some();
        if state.is_none() && reason.is_some() && !nodes.iter().all(is_out) {
            return Err(RefusalCode::Invalid
                .because("only a node that is drained or down has a reason; give State=DRAIN too"));
        }
        for index in nodes.iter() {
            self.edit_node(index, |record, since| {
                let down = state == Some(NodeCommand::Down)
                    || record.outage.as_ref().is_some_and(|outage| outage.down && !outage.by_check);
                let outage = reason.clone().map(|reason| Outage {
                    down,
                    reason,
                    by: caller.name.clone(),
                    since,
                    by_check: false,
                });
                record.outage =
                    outage.or(record.outage.take()).filter(|_| state != Some(NodeCommand::Resume));
                record.comment =
                    comment.clone().or(record.comment.take()).filter(|comment| !comment.is_empty());
                record.weight = weight.or(record.weight);
                record.features = features.clone().or(record.features.take());
            });
            if state == Some(NodeCommand::Down) {
                self.end_runs_on(index);
            }
        }
        self.follow_features();
        self.review_silence_after(self.now);
        self.settle();
        Ok(())
    }

    /// A node that answers is told to stop them. Of a silent one, the administrator's word is taken.
    pub(crate) fn end_runs_on(&mut self, index: u32) {
        for id in self.cluster.nodes[index as usize].jobs.clone() {
            let Some(at) = self.locate(index, self.table[id].job.run()) else { continue };
            if self.cluster.nodes[index as usize].link.is_some() {
                self.lose(id, index);
            } else {
                self.ended_on(index, id, at, RunEnd::Lost);
            }
        }
    }

    pub fn update_partition(&mut self, update: PartitionUpdate) -> Result<(), Refusal> {
        self.cluster.partition(&update.name)?;
        update.nodes.as_deref().map(|list| self.cluster.partition_nodes(list)).transpose()?;
        let is_unknown = |name: &&String| {
            !name.is_empty() && !self.cluster.accounts.qos.contains_key(&name.to_ascii_lowercase())
        };
        if let Some(name) = update.qos.as_ref().filter(is_unknown) {
            return Err(RefusalCode::InvalidQos.because(format!("there is no QOS {name}")));
        }
        if update.max_nodes == Some(0) {
            return Err(
                RefusalCode::InvalidNodeCount.because("a partition must allow a job at least one node")
            );
        }
        let updates = &mut self.cluster.partition_updates;
        let old = updates.extract_if(.., |old| old.name == update.name).last().unwrap_or_default();
        if update.default == Some(true) {
            updates.iter_mut().for_each(|other| other.default = other.default.filter(|&default| !default));
        }
        updates.push(update.over(old));
        self.writes.push(Write::Partitions(updates.clone()));
        self.cluster.build_partitions();
        self.restand();
        Ok(())
    }

    /// Whether a checked configuration may replace the running one.
    pub fn check_config(&self, config: &Config) -> Result<(), Refusal> {
        let old = &self.cluster.config;
        if (&old.cluster, &old.state_dir, old.controller.listen, &old.web)
            != (&config.cluster, &config.state_dir, config.controller.listen, &config.web)
        {
            return Err(RefusalCode::Invalid.because(
                "cluster, state_dir, controller.listen and [web] change only when the controller restarts",
            ));
        }
        let (before, after) = (old.controller.all(), config.controller.all());
        if let Some(name) =
            after.keys().find(|&name| before.get(name).is_some_and(|address| *address != after[name]))
        {
            let advice = if before.len() == 1 { "restart it" } else { "add it under another name" };
            return Err(RefusalCode::Invalid.because(format!("to give {name} another address, {advice}")));
        }
        if !after.keys().any(|name| before.contains_key(name)) {
            return Err(RefusalCode::Invalid.because("at least one of the present controllers has to stay"));
        }
        let kept: rustc_hash::FxHashSet<_> = config
            .nodes
            .iter()
            .flat_map(|group| hostlist::expand(&group.names).unwrap_or_default())
            .collect();
        let stays = |node: &Node| {
            kept.contains(&node.name) || node.record.joined && config.group_matching(&node.name).is_some()
        };
        match self
            .cluster
            .nodes
            .iter()
            .find(|node| !node.jobs.is_empty() && node.declared.is_some() && !stays(node))
        {
            Some(node) => Err(RefusalCode::Invalid
                .because(format!("node {} still has jobs; drain it before removing it", node.name))),
            None => Ok(()),
        }
    }

    /// Takes a configuration that has passed [`Self::check_config`], and drops what overrode the old one.
    pub fn reconfigure(&mut self, config: Config) {
        self.cluster.partition_updates.clear();
        self.writes.push(Write::Partitions(Vec::new()));
        for index in 0..self.cluster.nodes.len() as u32 {
            let record = &self.cluster.nodes[index as usize].record;
            if record.weight.is_some() || record.features.is_some() {
                self.edit_node(index, |record, _| (record.weight, record.features) = (None, None));
            }
        }
        self.apply_config(config);
    }

    fn apply_config(&mut self, config: Config) {
        self.cluster.configure(config, &mut self.changes);
        self.review_silence_after(self.now);
        self.members.half_life = self.cluster.half_life();
        self.restand();
    }

    pub(crate) fn edit_node(&mut self, index: u32, edit: impl FnOnce(&mut NodeRecord, Timestamp)) {
        let node = &mut self.cluster.nodes[index as usize];
        edit(&mut node.record, self.now);
        self.writes.push(Write::Node(node.name.clone(), Box::new(node.record.clone())));
        self.cluster.refresh(index, &mut self.changes);
    }
}

/// What a node that was away may not have heard.
fn missed_order(job: &Job) -> Option<RunOrder> {
    match (job.ending, job.state) {
        (Some(ending), _) => Some(RunOrder::Stop(stop_cause(ending))),
        (_, JobState::Suspended) => Some(RunOrder::Suspend),
        _ => (job.suspended_ms > 0).then_some(RunOrder::Resume),
    }
}
