//! The record of a node.

use super::record::Records;
use super::show_cluster::all_gres;
use crate::node_state::{self, NodeState};
use crate::spelling::size::{self, Units};
use crate::spelling::{date, gres, joined, or};
use muster_model::{DeviceFault, GresShare, NodeView, plan};

pub fn node(node: &NodeView, partitions: &[&str], out: &mut Records) {
    let (hardware, system) = (&node.hardware, node.system.as_ref());
    let (cpus, memory) = (hardware.cpus, size::mib(hardware.memory_mib, Units::Fitting));
    out.pair("NodeName", &node.name).pair_if("Arch", system.map(|s| &s.arch));
    out.pair("CoresPerSocket", hardware.cores_per_socket);
    out.line().pair("CPUAlloc", node.used_cpus).pair("CPUEfctv", cpus).pair("CPUTot", cpus);
    out.pair("CPULoad", format_args!("{:.2}", system.map_or(0.0, |s| f64::from(s.load) / 100.0)));
    out.line().pair("AvailableFeatures", node_state::features(node));
    out.line().pair("ActiveFeatures", node_state::features(node));
    out.line().pair("Gres", node_state::gres(node));
    out.line().pair_if("GresDrain", drained(node));
    if out.details {
        out.line().pair("GresUsed", node_state::gres_used(node));
    }
    out.line().pair("NodeAddr", node.address.as_ref().unwrap_or(&node.name));
    out.pair("NodeHostName", system.map_or(&node.name, |s| &s.host_name))
        .pair_if("Version", system.map(|s| &s.version));
    out.line().pair_if("OS", system.map(|s| &s.os));
    out.line().pair("RealMemory", hardware.memory_mib).pair("AllocMem", node.used_memory_mib);
    out.pair("FreeMem", or(system.map(|s| s.free_memory_mib), "N/A"))
        .pair("Sockets", hardware.sockets)
        .constant("Boards=1");
    out.line()
        .pair("State", NodeState::of(node).complete())
        .pair("ThreadsPerCore", hardware.threads_per_core);
    out.pair("TmpDisk", hardware.tmp_mib).pair("Weight", node.weight).constant("Owner=N/A MCS_label=N/A");
    out.line().pair_if("Partitions", (!partitions.is_empty()).then(|| joined(partitions, ",")));
    out.line().pair("BootTime", date::show(system.map(|s| s.boot), "None"));
    out.pair("SlurmdStartTime", date::show(system.map(|s| s.daemon_start), "None"));
    out.line().pair("CfgTRES", format_args!("cpu={cpus},mem={memory},billing={cpus}{}", all_gres([node])));
    let (mut used, used_memory) = (gres::Totals::default(), size::mib(node.used_memory_mib, Units::Fitting));
    node.used_gres.iter().filter(|g| g.count > 0).for_each(|g| used.add(&g.name, &g.model, g.count));
    let allocated = (node.used_cpus > 0).then(|| format!("cpu={},mem={used_memory}{used}", node.used_cpus));
    out.line().pair("AllocTRES", or(allocated, ""));
    out.line().pair("CurrentWatts", or(system.and_then(|s| s.watts), "n/a"));
    let outage =
        node.outage.as_ref().map(|o| format!("{} [{}@{}]", o.reason, o.by, date::show(Some(o.since), "")));
    out.line().pair_if("Reason", outage);
    out.line().pair_if("ReservationName", node.reservation.as_ref().map(|(name, _)| name));
    out.line().pair_if("Comment", node.comment.as_ref());
    out.end();
}

/// The devices that are out of service. `muster doctor` says why.
fn drained(node: &NodeView) -> Option<String> {
    let mut shares = Vec::new();
    for DeviceFault { resource, index, .. } in &node.hardware.health.out_of_service {
        plan::merge(
            &mut shares,
            &GresShare { name: resource.clone(), model: None, count: 1, devices: vec![*index] },
        );
    }
    (!shares.is_empty()).then(|| joined(shares.iter().map(gres::share), ",").to_string())
}
