//! What hooks have to say of nodes and jobs.

use crate::Core;
use muster_model::record::Write;
use muster_model::{JobId, Outage, Refusal, RefusalCode, RunId};
use std::sync::Arc;

impl Core {
    /// A check undoes only its own drain, and never writes over another's reason.
    pub fn checked(&mut self, index: u32, by: String, sickness: Option<String>) {
        let outage = &self.cluster.nodes[index as usize].record.outage;
        let is_own = outage.as_ref().is_none_or(|outage| outage.by_check && outage.by == by);
        if is_own && outage.as_ref().map(|outage| &outage.reason) != sickness.as_ref() {
            self.edit_node(index, |record, now| {
                let since = record.outage.as_ref().map_or(now, |outage| outage.since);
                record.outage =
                    sickness.map(|reason| Outage { down: false, reason, by, since, by_check: true });
            });
            self.settle();
        }
    }

    /// False if that attempt is no longer in memory.
    pub fn set_admin_comment(&mut self, run: RunId, text: String) -> bool {
        let Some(entry) = self.table.jobs.get_mut(&run.job).filter(|entry| entry.job.run() == run) else {
            return false;
        };
        if entry.job.state.is_finished() {
            Arc::make_mut(&mut entry.job).admin_comment = Some(text);
            self.writes.push(Write::History { uid: entry.spec.owner.uid, job: entry.job.clone() });
        } else {
            self.table.edit(run.job).admin_comment = Some(text);
            self.settle();
        }
        true
    }

    pub fn owner_name(&self, job: JobId) -> Option<String> {
        Some(self.table.jobs.get(&job)?.spec.owner.name.clone())
    }

    /// The same list, folded, if it names some nodes and all are the cluster's.
    pub fn known_nodes(&self, list: &str) -> Result<String, Refusal> {
        let nodes = Some(self.cluster.partition_nodes(list)?).filter(|nodes| !nodes.is_empty());
        let nodes =
            nodes.ok_or_else(|| RefusalCode::InvalidNodeName.because("the list of nodes is empty"))?;
        Ok(self.host_list(nodes.iter()))
    }

    /// The nodes with these indices, as a host list.
    pub fn host_list(&self, nodes: impl Iterator<Item = u32>) -> String {
        self.cluster.host_list(nodes)
    }
}
