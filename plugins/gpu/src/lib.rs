//! Finds a node's GPUs, picks them for jobs, and tells CUDA which they are.

use muster_sdk::gres::{Declared, Device, Facts, Gres, Inventory};

/// More than any node has. It stops a mistyped count from filling the memory.
const MAX_DECLARED: u64 = 1024;

#[derive(Default)]
struct Gpus {
    node_has_any: bool,
}

impl Gres for Gpus {
    fn discover(&mut self, facts: &Facts) -> Inventory {
        let devices = if facts.emulated() {
            emulated(facts.declared())
        } else {
            let declared = facts.declared();
            let device = |gpu: &muster_sdk::gres::Gpu| Device {
                index: gpu.index(),
                id: gpu.uuid(),
                model: Some(model_name(&gpu.model(), &declared)),
            };
            facts.gpus().iter().map(device).collect()
        };
        self.node_has_any = !devices.is_empty();
        Inventory { devices, features: Vec::new() }
    }

    /// The run of free GPUs with the closest indices, since neighbours tend to share a bus.
    fn pick(&mut self, free: &[Device], count: usize) -> Vec<u32> {
        let mut indices: Vec<u32> = free.iter().map(|device| device.index).collect();
        indices.sort_unstable();
        let runs = indices.windows(count.max(1));
        runs.min_by_key(|run| run[run.len() - 1] - run[0]).unwrap_or_default().to_vec()
    }

    fn environment(&mut self, devices: &[Device]) -> Vec<(String, Option<String>)> {
        let list = devices.iter().map(|device| device.index.to_string()).collect::<Vec<_>>().join(",");
        // Unset, it would show a job that has no GPU all of them.
        let mut variables = vec![("CUDA_VISIBLE_DEVICES".into(), self.node_has_any.then_some(list))];
        if !devices.is_empty() {
            // CUDA's own order is fastest first, and the indices are in PCI order.
            variables.push(("CUDA_DEVICE_ORDER".into(), Some("PCI_BUS_ID".into())));
        }
        variables
    }
}

fn emulated(declared: Vec<Declared>) -> Vec<Device> {
    let given: Vec<u32> = declared.iter().flat_map(|gpus| gpus.indices.clone()).collect();
    let mut unused = (0..).filter(|index| !given.contains(index));
    let mut devices = Vec::new();
    for Declared { model, count, indices } in declared {
        for index in indices.into_iter().chain(&mut unused).take(count.min(MAX_DECLARED) as usize) {
            devices.push(Device { index, id: format!("emulated-{index}"), model: model.clone() });
        }
    }
    devices
}

/// `NVIDIA A100-SXM4-80GB` becomes `a100`, if that is declared, and else `nvidia_a100-sxm4-80gb`.
fn model_name(product: &str, declared: &[Declared]) -> String {
    let full = product.to_lowercase().replace(' ', "_");
    let is_whole_words = |short: &&String| {
        let bordered = |name: &str| format!("_{}_", name.to_lowercase().replace('-', "_"));
        bordered(&full).contains(&bordered(short))
    };
    declared.iter().filter_map(|gpus| gpus.model.as_ref()).find(is_whole_words).cloned().unwrap_or(full)
}

muster_sdk::export_gres!(Gpus::default());

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(model: &str, count: u64, indices: &[u32]) -> Declared {
        Declared { model: Some(model.into()), count, indices: indices.to_vec() }
    }

    #[test]
    fn a_declared_model_names_only_the_cards_that_it_describes() {
        let site = [declared("a10", 1, &[]), declared("a100", 1, &[])];
        assert_eq!(model_name("NVIDIA A100-SXM4-80GB", &site), "a100");
        assert_eq!(model_name("NVIDIA GeForce RTX 3090", &site), "nvidia_geforce_rtx_3090");
    }

    #[test]
    fn emulated_gpus_keep_their_numbers_and_the_rest_fill_the_gaps() {
        let devices = emulated(vec![declared("old", 3, &[]), declared("new", 2, &[1, 5])]);
        assert_eq!(devices.iter().map(|device| device.index).collect::<Vec<_>>(), [0, 2, 3, 1, 5]);
    }

    #[test]
    fn neighbours_are_picked() {
        let free = emulated(vec![declared("a", 4, &[0, 3, 4, 7])]);
        assert_eq!(Gpus::default().pick(&free, 2), [3, 4]);
    }
}
