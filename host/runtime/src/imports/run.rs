//! A run, for hooks.

use super::getters;
use crate::HookJob;
use crate::bindings::host::runs::{Host, HostRun};
use crate::instance::State;
use muster_model::{Exit, NodeShare, Timestamp, hostlist};
use std::time::SystemTime;
use wasmtime::component::Resource;

impl HookJob {
    fn shares(&self) -> &[NodeShare] {
        self.job.allocation.as_ref().map_or(&[], |allocation| &allocation.nodes)
    }
}

impl Host for State {}

impl HostRun for State {
    getters!(HookJob, run {
        id -> u32 = run.job.id.0;
        attempt -> u32 = run.job.attempt;
        array_task -> Option<(u32, u32)> = run.job.array.as_ref().and_then(|array| Some((array.job.0, array.tasks.first()?)));
        cluster -> String = run.cluster.clone();
        node -> Option<String> = Some(run.node.clone()).filter(|node| !node.is_empty());
        node_list -> String = hostlist::fold(run.shares().iter().map(|share| &share.node));
        node_count -> u32 = run.shares().len() as u32;
        partition -> Option<String> = run.job.allocation.as_ref().map(|allocation| allocation.partition.clone());
        environment -> Vec<(String, String)> = run.environment.clone();
        submitted -> u64 = run.job.submit.seconds();
        started -> Option<u64> = run.job.allocation.as_ref().and(run.job.start).map(Timestamp::seconds);
        elapsed -> u64 = run.job.elapsed_ms(SystemTime::now().into()) / 1000;
        exit_code -> Option<u8> = if let Some(Exit::Code(code)) = run.exit { Some(code) } else { None };
        signal -> Option<u8> = if let Some(Exit::Signal(signal)) = run.exit { Some(signal) } else { None };
    });

    fn devices(&mut self, run: Resource<HookJob>, name: String) -> wasmtime::Result<Vec<u32>> {
        let run = self.table.get(&run)?;
        let here = run.shares().iter().filter(|share| share.node == run.node).flat_map(|share| &share.gres);
        Ok(here.filter(|gres| gres.name == name).flat_map(|gres| gres.devices.clone()).collect())
    }
}
