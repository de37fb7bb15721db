//! A node's facts, for gres plugins.

use super::getters;
use crate::bindings::host::hardware::{Declared, Host, HostFacts, HostGpu};
use crate::instance::State;
use crate::{Facts, GpuFact};
use wasmtime::component::Resource;

impl Host for State {}

impl HostFacts for State {
    getters!(Facts, facts {
        emulated -> bool = facts.emulated;
        declared -> Vec<Declared> = facts.declared.iter().cloned()
            .map(|gres| Declared { model: gres.model, count: gres.count, indices: gres.indices })
            .collect();
    });

    fn gpus(&mut self, facts: Resource<Facts>) -> wasmtime::Result<Vec<Resource<GpuFact>>> {
        let gpus = self.table.get(&facts)?.gpus.clone();
        gpus.into_iter().map(|gpu| Ok(self.table.push(gpu)?)).collect()
    }
}

impl HostGpu for State {
    getters!(GpuFact, gpu {
        index -> u32 = gpu.index;
        uuid -> String = gpu.uuid.clone();
        model -> String = gpu.model.clone();
        memory_mib -> u64 = gpu.memory_mib;
    });
}
