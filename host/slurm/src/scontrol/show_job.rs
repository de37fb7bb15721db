//! The records of a job and of a step.

use super::record::Records;
use crate::cli::users;
use crate::job_row::JobRow;
use crate::spelling::{date, duration, gres, joined, mail, or, or_null, ranges, words};
use muster_model::{Memory, Per};

pub fn job(row: &JobRow, out: &mut Records) {
    let (job, request, owner) = (&row.job, row.request(), &row.spec.owner);
    out.pair("JobId", job.id);
    if let Some(array) = &job.array {
        out.pair("ArrayJobId", array.job).pair_if("ArrayTaskId", row.tasks_shown());
        out.pair_if("ArrayTaskThrottle", array.throttle);
    }
    if let Some(het) = job.het {
        out.pair("HetJobId", het.leader).pair("HetJobOffset", het.offset);
    }
    out.pair("JobName", row.name());
    out.line().pair_if("HetJobIdSet", row.het_ids());
    out.line().pair("UserId", format_args!("{}({})", owner.name, owner.uid));
    out.pair("GroupId", format_args!("{}({})", users::group_name(owner.gid), owner.gid))
        .constant("MCS_label=N/A");
    out.line().pair("Priority", job.priority).pair("Nice", request.nice.unwrap_or(0));
    out.pair("Account", or_null(request.account.as_ref())).pair("QOS", or_null(request.qos.as_ref()));
    out.pair_if("WCKey", request.wckey.as_ref());
    out.line()
        .pair("JobState", words::state(job.state))
        .pair("Reason", words::reason(job.reason).replace(' ', "_"));
    out.pair("Dependency", or_null(row.unmet_dependencies()));
    out.line().pair("Requeue", u8::from(row.requeues())).pair("Restarts", job.attempt);
    out.pair("BatchFlag", u8::from(request.interactive.is_none())).constant("Reboot=0");
    out.pair("ExitCode", format_args!("{}:{}", row.exit().0, row.exit().1));

    times(row, out);
    resources(row, out);
    out.line().pair("Command", or_null(row.command()));
    out.line().pair("WorkDir", or_null(request.work_dir.as_ref()));
    out.line().pair_if("AdminComment", job.admin_comment.as_ref());
    out.line().pair_if("SystemComment", job.note.as_ref());
    out.line().pair_if("Comment", request.comment.as_ref());
    if let Some(files) = request.interactive.is_none().then(|| row.files()) {
        out.line().pair("StdErr", files.stderr.display());
        out.line().pair("StdIn", files.stdin.display());
        out.line().pair("StdOut", files.stdout.display());
    }
    let wait = duration::long(row.switch_wait_seconds());
    out.line().pair_if("Switches", request.switches.map(|limit| format!("{}@{wait}", limit.count)));
    out.line().pair_if("CpusPerTres", row.cpus_per_tres());
    out.line().pair_if("MemPerTres", row.memory_per_tres());
    for (key, per) in [("TresPerJob", Per::Job), ("TresPerNode", Per::Node), ("TresPerTask", Per::Task)] {
        out.line().pair_if(key, gres::requested(request, per));
    }
    if let Some(events) = &request.mail_events {
        out.line()
            .pair("MailUser", request.mail_user.as_ref().unwrap_or(&owner.name))
            .pair("MailType", mail::show(events));
    }
    out.end();
}

fn times(row: &JobRow, out: &mut Records) {
    let (job, time) = (&row.job, |time| date::show(time, "Unknown"));
    out.line().pair("RunTime", duration::long(row.elapsed_seconds()));
    out.pair("TimeLimit", or(row.limit_seconds().map(duration::long), "UNLIMITED")).constant("TimeMin=N/A");
    out.line().pair("SubmitTime", time(Some(job.submit))).pair("EligibleTime", time(job.eligible));
    out.line().pair("AccrueTime", time(job.eligible));
    out.line().pair("StartTime", time(row.start())).pair("EndTime", time(row.end()));
    out.pair("Deadline", date::show(row.request().deadline, "N/A"));
    out.line().pair_if("PreemptTime", row.preempted_at().map(|at| time(Some(at))));
    out.line().pair("SuspendTime", date::show(job.suspended_at, "None"));
    out.pair("SecsPreSuspend", job.suspended_at.map_or(0, |_| row.elapsed_seconds()));
}

fn resources(row: &JobRow, out: &mut Records) {
    let (request, size) = (row.request(), row.size());
    out.line().pair("Partition", row.partitions());
    out.pair("AllocNode:Sid", format_args!("{}:0", or_null(request.submit_host.as_ref())));
    out.line().pair("ReqNodeList", or_null(request.required_nodes.as_ref()));
    out.pair("ExcNodeList", or_null(request.excluded_nodes.as_ref()));
    out.line().pair("NodeList", row.node_list());
    out.line().pair_if("BatchHost", row.batch_host());
    out.line().pair("NumNodes", ranges([(size.nodes, row.max_nodes())])).pair("NumCPUs", size.cpus);
    out.pair("NumTasks", size.tasks).pair("CPUs/Task", request.cpus_per_task.unwrap_or(1));
    let (cores, threads) = (or(request.min_cores_per_socket, "*"), or(request.threads_per_core, "*"));
    out.pair("ReqB:S:C:T", format_args!("0:0:{cores}:{threads}"));
    out.line().pair("ReqTRES", row.tres(false));
    out.line().pair("AllocTRES", or_null(row.has_started().then(|| row.tres(true))));
    out.line().pair("Socks/Node", or(request.min_sockets, "*"));
    out.pair("NtasksPerN:B:S:C", format_args!("{}:0:*:*", request.tasks_per_node.unwrap_or(0)))
        .constant("CoreSpec=*");
    for share in if out.details { row.shares() } else { &[] } {
        out.line().pair("  Nodes", &share.node).pair("CPU_IDs", ranges(share.cpu_ids.iter().copied()));
        out.pair("Mem", share.memory_mib).pair("GRES", joined(share.gres.iter().map(gres::share), ","));
    }
    out.line().pair("MinCPUsNode", row.min_cpus_per_node());
    match request.memory {
        Some(Memory::PerCpu(mib)) => out.pair("MinMemoryCPU", row.mib(mib)),
        Some(Memory::PerNode(mib)) => out.pair("MinMemoryNode", row.mib(mib)),
        Some(Memory::PerGpu(_)) | None => out.constant("MinMemoryNode=0"),
    };
    out.pair("MinTmpDiskNode", row.mib(request.min_tmp_mib.unwrap_or(0)));
    out.line().pair("Features", or_null(request.constraint.as_ref())).constant("DelayBoot=00:00:00");
    out.line().pair_if("Prefer", request.prefer.as_ref());
    out.line().pair_if("Reservation", request.reservation.as_ref());
    out.line().pair("OverSubscribe", row.oversubscribe()).constant("Contiguous=0");
    out.pair("Licenses", or_null(gres::licenses(request))).constant("Network=(null)");
}

pub fn step(row: &JobRow, out: &mut Records) {
    out.pair("StepId", row.id())
        .pair("UserId", row.spec.owner.uid)
        .pair("StartTime", date::show(row.start(), "Unknown"));

    out.line()
        .pair("State", words::state(row.job.state))
        .pair("Partition", row.partitions())
        .pair("NodeList", row.node_list());
    out.line()
        .pair("Nodes", row.size().nodes)
        .pair("CPUs", row.size().cpus)
        .pair("Tasks", row.size().tasks)
        .pair("Name", row.name());
    out.line().pair("TRES", row.tres(true));
    out.end();
}
