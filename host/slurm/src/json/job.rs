//! Jobs and steps in JSON.

use crate::job_row::JobRow;
use crate::spelling::{array, dependency, mail, words};
use muster_model::{Exit, GresRequest, JobRequest, Memory, NodeShare, Per, Size, Timestamp, Usage};
use serde_json::{Value, json};

pub fn job(row: &JobRow) -> Value {
    let (job, request, owner, files) = (&row.job, row.request(), &row.spec.owner, row.files());
    let seconds = |time: Option<Timestamp>| time.map(Timestamp::seconds);
    let (exit_code, exit_signal) = exit(row);
    let array = job.array.as_ref().map(|part| {
        json!({ "job_id": part.job.0, "task_id": job.task(), "tasks": array::exact(&part.tasks), "count": part.tasks.len(), "throttle": part.throttle })
    });
    let unmet = job.dependencies.as_ref().filter(|all| !all.terms.is_empty());
    let times = json!({
        "submit": job.submit.seconds(),
        "eligible": seconds(job.eligible),
        "start": seconds(row.start()),
        "end": seconds(row.end()),
        "deadline": seconds(request.deadline),
        "limit": row.limit_seconds(),
        "elapsed": row.elapsed_seconds(),
        "suspended": row.suspended_seconds(),
    });
    json!({
        "id": row.id(),
        "job_id": job.id.0,
        "array": array,
        "het": job.het.map(|het| json!({ "job_id": het.leader.0, "offset": het.offset, "parts": het.parts })),
        "cluster": row.context.cluster.name,
        "name": request.name,
        "interactive": request.interactive.is_some(),
        "step_count": job.steps,
        "user": owner.name,
        "uid": owner.uid,
        "gid": owner.gid,
        "account": request.account,
        "qos": request.qos,
        "reservation": request.reservation,
        "wckey": request.wckey,
        "comment": request.comment,
        "admin_comment": job.admin_comment,
        "partitions": row.partition_names(),
        "state": words::state(job.state),
        "reason": words::reason(job.reason),
        "note": job.note,
        "dependency": unmet.map(|all| dependency::show(all, false).to_string()),
        "priority": job.priority,
        "restarts": job.attempt,
        "exit_code": exit_code,
        "exit_signal": exit_signal,
        "cancelled_by": job.cancelled_by,
        "time": times,
        "size": size(row),
        "request": requested(row, request),
        "node_list": row.node_list(),
        "allocation": row.shares().iter().map(share).collect::<Value>(),
        "usage": usage(row),
        "work_dir": request.work_dir,
        "gpu_use": row.job.gpu_use.iter().map(super::node::gpu_use).collect::<Value>(),
        "stdin": files.stdin.to_string_lossy(),
        "stdout": files.stdout.to_string_lossy(),
        "stderr": files.stderr.to_string_lossy(),
    })
}

pub fn step(row: &JobRow) -> Value {
    let (job, (exit_code, exit_signal)) = (&row.job, exit(row));
    let (start, end) = (job.start.map(Timestamp::seconds), job.end.map(Timestamp::seconds));
    json!({
        "id": row.id(),
        "job_id": job.id.0,
        "restarts": job.attempt,
        "step": row.step_number().map(|number| number.to_string()),
        "name": row.name(),
        "state": words::state(job.state),
        "exit_code": exit_code,
        "exit_signal": exit_signal,
        "cancelled_by": job.cancelled_by,
        "time": { "start": start, "end": end, "elapsed": row.elapsed_seconds() },
        "size": size(row),
        "node_list": row.node_list(),
        "allocation": row.shares().iter().map(share).collect::<Value>(),
        "usage": usage(row),
    })
}

fn exit(row: &JobRow) -> (Option<u8>, Option<u8>) {
    match row.job.exit {
        Some(Exit::Code(code)) => (Some(code), None),
        Some(Exit::Signal(signal)) => (None, Some(signal)),
        None => (None, None),
    }
}

fn size(row: &JobRow) -> Value {
    let Size { nodes, tasks, cpus, memory_mib } = row.size();
    json!({ "nodes": nodes, "tasks": tasks, "cpus": cpus, "memory_mib": memory_mib })
}

fn usage(row: &JobRow) -> Option<Value> {
    let Usage { user_ms, system_ms, max_rss_kib, oom_kills } = row.job.usage?;
    Some(
        json!({ "user_ms": user_ms, "system_ms": system_ms, "max_rss_kib": max_rss_kib, "oom_kills": oom_kills }),
    )
}

fn requested(row: &JobRow, request: &JobRequest) -> Value {
    let gres = |GresRequest { name, model, count, per }: &GresRequest| {
        let per = match per {
            Per::Node => "node",
            Per::Task => "task",
            Per::Job => "job",
        };
        json!({ "name": name, "model": model, "count": count, "per": per })
    };
    let memory = request.memory.map(|memory| match memory {
        Memory::PerNode(_) => "node",
        Memory::PerCpu(_) => "cpu",
        Memory::PerGpu(_) => "gpu",
    });
    json!({
        "command": request.command,
        "arguments": request.arguments.as_deref().unwrap_or_default(),
        "submit_host": request.submit_host,
        "cpus_per_task": request.cpus_per_task,
        "tasks_per_node": request.tasks_per_node,
        "memory_mib": memory.map(|_| row.asked_mib()),
        "memory_per": memory,
        "gres": request.gres().iter().map(gres).collect::<Value>(),
        "licenses": request.licenses().iter().map(|l| json!({ "name": l.name, "count": l.count })).collect::<Value>(),
        "constraint": request.constraint,
        "required_nodes": request.required_nodes,
        "excluded_nodes": request.excluded_nodes,
        "exclusive": request.exclusive.unwrap_or(false),
        "nice": request.nice.unwrap_or(0),
        "requeue": row.requeues(),
        "mail_user": request.mail_user,
        "mail_types": mail::words(request.mail_events.as_deref().unwrap_or_default()).collect::<Value>(),
    })
}

fn share(share: &NodeShare) -> Value {
    let gres = share
        .gres
        .iter()
        .map(|g| json!({ "name": g.name, "model": g.model, "count": g.count, "devices": g.devices }));
    json!({ "node": share.node, "tasks": share.tasks, "cpus": share.cpus, "memory_mib": share.memory_mib, "gres": gres.collect::<Value>() })
}
