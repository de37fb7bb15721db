//! InfiniBand and RoCE ports.

use crate::root::Root;
use muster_model::Port;

const ADAPTERS: &str = "/sys/class/infiniband";

pub fn all(root: &Root) -> Vec<Port> {
    let mut ports = Vec::new();
    for adapter in root.names(ADAPTERS) {
        let slot = root.slot_behind(&format!("{ADAPTERS}/{adapter}/device"));
        for number in root.numbered(format!("{ADAPTERS}/{adapter}/ports"), "") {
            let read =
                |name| root.text(format!("{ADAPTERS}/{adapter}/ports/{number}/{name}")).unwrap_or_default();
            // `4: ACTIVE` and `200 Gb/sec (4X HDR)`. Old kernels name no generation for SDR.
            let (state, rate) = (read("state"), read("rate"));
            let state = state.rsplit(' ').next().unwrap_or_default().to_owned();
            let gigabits: f64 = rate.split(' ').next().and_then(|figure| figure.parse().ok()).unwrap_or(0.0);
            let generation = rate.split_once("X ").map_or("", |(_, name)| name.trim_end_matches(')'));
            ports.push(Port {
                index: 0,
                adapter: adapter.clone(),
                number,
                link_layer: read("link_layer"),
                has_been_active: state == "ACTIVE",
                state,
                megabits: (gigabits * 1000.0) as u32,
                generation: generation.into(),
                slot: slot.clone(),
            });
        }
    }
    ports
}
