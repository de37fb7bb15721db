//! A node's facts, for gres plugins.

use super::getters;
use crate::Facts;
use crate::bindings::host::hardware::{Declared, Host, HostFacts, HostGpu, HostPort, Instance, Slot};
use crate::gres::Located;
use crate::instance::State;
use muster_model::{Gpu, GpuInstance, Machine, Port};
use wasmtime::component::Resource;

impl Host for State {}

impl HostFacts for State {
    getters!(Facts, facts {
        emulated -> bool = facts.declared.emulate.is_some();
        declared -> Vec<Declared> = facts.declared.gres.iter().cloned().map(|gres| {
            let files = gres.files.into_iter().map(|file| (file.clone(), !facts.missing_files.contains(&file)));
            Declared { name: gres.name, model: gres.model, count: gres.count, indices: gres.indices, files: files.collect() }
        }).collect();
        features -> Vec<String> = facts.declared.features.clone();
        cpu_model -> String = facts.machine.cpu_model.clone();
    });

    fn gpus(&mut self, facts: Resource<Facts>) -> wasmtime::Result<Vec<Resource<Located<Gpu>>>> {
        let machine = self.table.get(&facts)?.machine.clone();
        machine
            .gpus
            .iter()
            .map(|gpu| Ok(self.table.push(Located(gpu.clone(), slot(&machine, &gpu.slot)))?))
            .collect()
    }

    fn ports(&mut self, facts: Resource<Facts>) -> wasmtime::Result<Vec<Resource<Located<Port>>>> {
        let machine = self.table.get(&facts)?.machine.clone();
        machine
            .ports
            .iter()
            .map(|port| Ok(self.table.push(Located(port.clone(), slot(&machine, &port.slot)))?))
            .collect()
    }
}

impl HostGpu for State {
    getters!(Located<Gpu>, gpu {
        index -> u32 = gpu.0.index;
        vendor -> String = gpu.0.vendor.clone();
        uuid -> String = gpu.0.uuid.clone();
        model -> String = gpu.0.model.clone();
        memory_mib -> u64 = gpu.0.memory_mib;
        capability -> String = gpu.0.capability.clone();
        driver -> String = gpu.0.driver.clone();
        driver_index -> u32 = gpu.0.driver_index;
        file -> String = gpu.0.file.clone();
        slot -> Slot = gpu.1.clone();
        links -> Vec<String> = gpu.0.links.clone();
        instances -> Option<Vec<Instance>> = gpu.0.instances.clone().map(|all| all.into_iter().map(instance).collect());
        uncorrectable_errors -> u64 = gpu.0.uncorrectable_errors;
        lost -> Option<String> = gpu.0.lost.clone();
    });
}

impl HostPort for State {
    getters!(Located<Port>, port {
        index -> u32 = port.0.index;
        adapter -> String = port.0.adapter.clone();
        number -> u32 = port.0.number;
        link_layer -> String = port.0.link_layer.clone();
        state -> String = port.0.state.clone();
        has_been_active -> bool = port.0.has_been_active;
        megabits -> u32 = port.0.megabits;
        generation -> String = port.0.generation.clone();
        slot -> Slot = port.1.clone();
    });
}

fn slot(machine: &Machine, slot: &muster_model::PciSlot) -> Slot {
    Slot { address: slot.address.clone(), path: slot.path.clone(), cpus: machine.cpus_near(slot) }
}

fn instance(GpuInstance { index, uuid, profile, memory_mib, files }: GpuInstance) -> Instance {
    Instance { index, uuid, profile, memory_mib, files }
}
