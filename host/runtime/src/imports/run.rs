//! A run, for hooks.

use super::getters;
use crate::HookJob;
use crate::bindings::host::runs::{Host, HostRun, Usage};
use crate::error::one_line;
use crate::instance::State;
use muster_model::{Exit, NodeShare, Power, Timestamp, hostlist};
use std::time::SystemTime;
use wasmtime::component::Resource;

const MAX_PRINTED_BYTES: usize = 64 << 10;

impl HookJob {
    /// This node's share, or at the controller all of them.
    fn shares_here(&self) -> impl Iterator<Item = &NodeShare> {
        self.shares().iter().filter(|share| self.node.is_empty() || share.node == self.node)
    }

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
        nodes -> Vec<String> = run.shares().iter().map(|share| share.node.clone()).collect();
        node_count -> u32 = run.shares().len() as u32;
        partition -> Option<String> = run.job.allocation.as_ref().map(|allocation| allocation.partition.clone());
        environment -> Vec<(String, String)> = run.environment.clone();
        submitted -> u64 = run.job.submit.seconds();
        started -> Option<u64> = run.job.allocation.as_ref().and(run.job.start).map(Timestamp::seconds);
        elapsed -> u64 = run.job.elapsed_ms(SystemTime::now().into()) / 1000;
        exit_code -> Option<u8> = if let Some(Exit::Code(code)) = run.exit { Some(code) } else { None };
        signal -> Option<u8> = if let Some(Exit::Signal(signal)) = run.exit { Some(signal) } else { None };
        usage -> Option<Usage> = run.job.usage.map(|used| Usage { user_ms: used.user_ms, system_ms: used.system_ms, max_rss_kib: used.max_rss_kib });
        cpus -> u32 = run.shares_here().map(|share| share.cpus).sum();
        memory_mib -> u64 = run.shares_here().map(|share| share.memory_mib).sum();
        whole_node -> bool = !run.node.is_empty() && run.shares_here().any(|share| share.cpus >= run.node_cpus);
        last_of_user -> bool = run.last_of_user.is_some();
    });

    fn print(&mut self, run: Resource<HookJob>, line: String) -> wasmtime::Result<()> {
        let printed = &mut self.table.get_mut(&run)?.printed;
        let line = line.strip_suffix('\n').unwrap_or(&line);
        wasmtime::ensure!(
            printed.len() + line.len() < MAX_PRINTED_BYTES,
            "it printed more than {MAX_PRINTED_BYTES} bytes"
        );
        printed.extend([line, "\n"]);
        Ok(())
    }

    fn set_admin_comment(&mut self, run: Resource<HookJob>, text: String) -> wasmtime::Result<()> {
        self.table.get_mut(&run)?.admin_comment = Some(one_line(&text));
        Ok(())
    }

    fn signal_leftovers(
        &mut self,
        run: Resource<HookJob>,
        signal: u8,
    ) -> wasmtime::Result<Result<u32, String>> {
        let run = self.table.get(&run)?;
        Ok(self.powers.require(Power::Signals, "").and_then(|()| {
            let last = run
                .last_of_user
                .as_ref()
                .ok_or("this is not the epilog of the user's last job on the node")?;
            last.signal(run.spec.owner.uid, signal)
                .map_err(|error| format!("cannot send signal {signal}: {error}"))
        }))
    }

    fn devices(&mut self, run: Resource<HookJob>, name: String) -> wasmtime::Result<Vec<u32>> {
        let run = self.table.get(&run)?;
        let here = run.shares().iter().filter(|share| share.node == run.node).flat_map(|share| &share.gres);
        Ok(here.filter(|gres| gres.name == name).flat_map(|gres| gres.devices.clone()).collect())
    }
}
