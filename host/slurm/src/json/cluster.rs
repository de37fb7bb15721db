//! All but jobs and nodes in JSON.

use crate::spelling::words;
use crate::switch_tree::Tier;
use muster_model::config::Partition;
use muster_model::{
    ClusterView, Diagnostics, LicenseView, Reservation, TimeLimit, Timestamp, Timings, hostlist,
};
use serde_json::{Value, json};

pub fn partition(partition: &Partition) -> Value {
    json!({
        "name": partition.name,
        "state": words::partition_state(partition.state),
        "default": partition.default,
        "node_list": partition.nodes,
        "default_time": partition.default_time.and_then(TimeLimit::seconds),
        "max_time": partition.max_time.and_then(TimeLimit::seconds),
        "max_nodes": partition.max_nodes,
        "exclusive": partition.exclusive,
        "priority_tier": partition.tier(),
        "preempt_mode": words::preempt_mode(partition.preempt_mode),
    })
}

pub fn reservation(reservation: &Reservation, now: Timestamp) -> Value {
    let window = reservation.window(now).unwrap_or_default();
    json!({
        "name": reservation.name,
        "start": window.start,
        "end": window.end,
        "active": reservation.is_open(now),
        "node_list": reservation.nodes,
        "users": reservation.users,
        "accounts": reservation.accounts,
        "flags": crate::scontrol::reservation::flags(reservation),
    })
}

pub fn switch(Tier { switch, level, nodes }: &Tier) -> Value {
    let switches = hostlist::expand(&switch.switches).unwrap_or_default();
    json!({ "name": switch.name, "level": level, "node_list": hostlist::fold(nodes), "switches": switches })
}

pub fn license(license: &LicenseView) -> Value {
    json!({ "name": license.name, "count": license.total, "used": license.used })
}

pub fn config(cluster: &ClusterView) -> Value {
    let settings = &cluster.settings;
    json!({
        "cluster": cluster.name,
        "controller_host": cluster.controller_host,
        "started": cluster.started.seconds(),
        "next_job_id": cluster.next_job.0,
        "max_array_size": settings.max_array_size,
        "max_jobs": settings.max_jobs,
        "requeue": settings.requeue,
        "share_cores": settings.share_cores,
        "kill_wait": settings.kill_wait_seconds,
        "keep_finished": settings.keep_finished_seconds,
        "history_days": settings.history_days,
    })
}

pub fn statistics(counts: &Diagnostics) -> Value {
    let timings = |t: Timings| json!({ "count": t.count, "last_us": t.last_us, "max_us": t.max_us, "total_us": t.total_us });
    json!({
        "since": counts.since.seconds(),
        "submitted": counts.submitted,
        "started": counts.started,
        "completed": counts.completed,
        "cancelled": counts.cancelled,
        "failed": counts.failed,
        "pending": counts.pending,
        "running": counts.running,
        "stale_decisions": counts.stale_decisions,
        "passes": timings(counts.passes),
        "commits": timings(counts.commits),
    })
}
