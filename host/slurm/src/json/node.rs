//! Nodes, and the use of their GPUs, in JSON.

use crate::node_state::{self, NodeState};
use muster_model::{Confinement, GpuUse, NodeView};
use serde_json::{Value, json};

pub fn node(node: &NodeView, partitions: &[&str]) -> Value {
    let (hardware, system) = (&node.hardware, node.system.as_ref());
    let gres = hardware.gres.iter().zip(node_state::used_shares(node));
    let gres = gres.map(
        |(all, used)| json!({ "name": all.name, "model": all.model, "count": all.count, "used": used.count }),
    );
    json!({
        "name": node.name,
        "state": NodeState::of(node).word().to_ascii_uppercase(),
        "responding": node.connected,
        "outage": node.outage.as_ref().map(|o| json!({ "reason": o.reason, "by": o.by, "since": o.since.seconds() })),
        "partitions": partitions,
        "features": hardware.features,
        "weight": node.weight,
        "comment": node.comment,
        "sockets": hardware.sockets,
        "cores_per_socket": hardware.cores_per_socket,
        "threads_per_core": hardware.threads_per_core,
        "cpus": hardware.cpus,
        "used_cpus": node.used_cpus,
        "memory_mib": hardware.memory_mib,
        "used_memory_mib": node.used_memory_mib,
        "tmp_mib": hardware.tmp_mib,
        "gres": gres.collect::<Value>(),
        "running_jobs": node.jobs,
        "load": system.map(|system| f64::from(system.load) / 100.0),
        "free_memory_mib": system.map(|system| system.free_memory_mib),
        "cpu_model": system.map(|system| &system.cpu_model),
        "watts": system.and_then(|system| system.watts),
        "confined": system.map(|system| matches!(system.confinement, Confinement::On(_))),
        "problems": hardware.health.problems(),
        "version": system.map(|system| &system.version),
    })
}

pub fn gpu_use(gpu: &GpuUse) -> Value {
    json!({
        "node": gpu.node,
        "index": gpu.index,
        "busy_percent": gpu.busy_percent(),
        "peak_memory_mib": gpu.peak_memory_mib,
        "memory_mib": gpu.memory_mib,
    })
}
