//! Nodes that say nothing. Their jobs may well be running, so each waits until its run is known to be over.

use crate::Core;
use muster_model::{JobId, Outage, Timestamp};

const BY: &str = "controller";

impl Core {
    pub(crate) fn review_silence(&mut self) {
        if self.silence_due.take_if(|due| *due <= self.now).is_none() {
            return;
        }
        let settings = &self.cluster.config.settings;
        let (timeout, requeue) = (settings.node_timeout_seconds, settings.requeue_silent_seconds);
        for index in self.cluster.order.clone() {
            let node = &mut self.cluster.nodes[index as usize];
            if node.link.is_some() {
                continue;
            }
            let since = *node.silent_since.get_or_insert(self.now);
            if self.has_lasted(since, timeout) && self.cluster.nodes[index as usize].record.outage.is_none() {
                let (reason, by) = ("Not responding".into(), BY.into());
                let outage = Outage { down: true, reason, by, since, by_check: true };
                self.edit_node(index, |record, _| record.outage = Some(outage));
            }
            if self.has_lasted(since, requeue) {
                self.end_runs_on(index);
            }
        }
    }

    /// If it has not yet, the silence is reviewed again when it has. Zero seconds is never.
    fn has_lasted(&mut self, since: Timestamp, seconds: u32) -> bool {
        let due = since.plus_seconds(seconds.into());
        if seconds > 0 && due > self.now {
            self.review_silence_after(due);
        }
        seconds > 0 && due <= self.now
    }

    /// On a whole second, so that many nodes that fall silent together cost few reviews.
    pub(crate) fn review_silence_after(&mut self, time: Timestamp) {
        let due = Timestamp::from_seconds(time.seconds() + 1);
        self.silence_due = Some(self.silence_due.map_or(due, |known| known.min(due)));
    }

    pub(crate) fn end_silence(&mut self, index: u32) {
        self.cluster.nodes[index as usize].silent_since = None;
        self.checked(index, BY.into(), None);
    }

    /// The nodes that have jobs and are past the timeout, each with the start of its silence.
    pub fn nodes_to_fence(&self) -> Vec<(String, Timestamp)> {
        let timeout = self.cluster.config.settings.node_timeout_seconds;
        let is_overdue = |since: &Timestamp| timeout > 0 && since.plus_seconds(timeout.into()) <= self.now;
        let busy = self.cluster.nodes.iter().filter(|node| !node.jobs.is_empty());
        busy.filter_map(|node| Some((node.name.clone(), node.silent_since.filter(is_overdue)?))).collect()
    }

    /// Nothing runs there any more. That proves nothing if the node has spoken meanwhile.
    pub fn fenced(&mut self, name: &str, since: Timestamp) {
        let is_unchanged = |index: &u32| self.cluster.nodes[*index as usize].silent_since == Some(since);
        if let Some(index) = self.node_index(name).filter(is_unchanged) {
            self.end_runs_on(index);
            self.settle();
        }
    }

    /// A job finishes without waiting for silent nodes other than its first.
    pub(crate) fn may_linger_on(&self, id: JobId) -> Option<&str> {
        let job = Some(&self.table[id].job).filter(|job| job.state.is_finished())?;
        let others = job.allocation.iter().flat_map(|allocation| &allocation.nodes).skip(1);
        let mut nodes =
            others.filter_map(|share| self.cluster.nodes.get(self.node_index(&share.node)? as usize));
        let node = nodes.find(|node| {
            let is_set_down =
                node.record.outage.as_ref().is_some_and(|outage| outage.down && !outage.by_check);
            node.link.is_none() && node.declared.is_some() && !is_set_down || node.stale.contains(&job.run())
        });
        Some(&node?.name)
    }

    /// For `muster why`: the cause and the remedy, if the job is on a silent node.
    pub(crate) fn silence_under(&self, id: JobId) -> Option<(String, String)> {
        let nodes = self.table.jobs.get(&id)?.run.as_ref()?.nodes();
        let silent = self.host_list(nodes.filter(|&node| self.cluster.nodes[node as usize].link.is_none()));
        let settings = &self.cluster.config.settings;
        let mut cause = format!(
            "nothing is heard from {silent}, where it may still be running. It waits for word from there"
        );
        if !settings.fence_command.is_empty() {
            cause.push_str(", or for the fence command to succeed");
        }
        if settings.requeue_silent_seconds > 0 {
            cause.push_str(&format!(", and for at most {} s of silence", settings.requeue_silent_seconds));
        }
        let remedy = format!(
            "once nothing runs there, an administrator's `scontrol update NodeName={silent} State=DOWN Reason=off`"
        );
        (!silent.is_empty()).then_some((cause, remedy))
    }
}
