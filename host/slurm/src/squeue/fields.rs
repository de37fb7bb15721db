//! What `squeue` can show of a job.

use crate::cli::users;
use crate::job_row::JobRow;
use crate::listing::{Field, Text, field, fixed};
use crate::spelling::{date, duration, gres, or, or_null, words};
use muster_model::{JobState, Per, Timestamp};

pub static FIELDS: &[Field<JobRow>] = &[
    field('i', "JobArrayID StepID", "JOBID", |r: &JobRow, t| r.write_id(t)).ranked(|r| r.id_rank()),
    field('P', "Partition", "PARTITION", |r: &JobRow, t| partitions(r, t)),
    field('j', "Name StepName", "NAME", |r: &JobRow, t| t.str(r.name())),
    field('u', "UserName", "USER", |r: &JobRow, t| t.str(&r.spec.owner.name)),
    field('t', "StateCompact", "ST", |r: &JobRow, t| t.raw(words::short_state(r.job.state))),
    field('T', "State StepState", "STATE", |r: &JobRow, t| t.raw(words::state(r.job.state))),
    field('M', "TimeUsed", "TIME", |r: &JobRow, t| t.put(duration::short(r.elapsed_seconds())))
        .ranked(|r| r.elapsed_seconds()),
    field('D', "NumNodes", "NODES", |r: &JobRow, t| t.number(r.size().nodes)),
    field('R', "ReasonList", "NODELIST(REASON)", |r: &JobRow, t| nodes_or_reason(r, t)),
    field('p', "Priority", "PRIORITY", |r: &JobRow, t| t.put(format_args!("{:.14}", share_of_highest(r))))
        .ranked(|r| r.job.priority.into()),
    field('a', "Account", "ACCOUNT", |r: &JobRow, t| t.put(or_null(r.request().account.as_ref()))),
    field('A', "JobID", "JOBID", |r: &JobRow, t| t.number(r.job.id.0)),
    field('b', "tres-per-node Gres", "TRES_PER_NODE", |r: &JobRow, t| {
        t.put(or(gres::requested(r.request(), Per::Node), "N/A"))
    }),
    field('B', "BatchHost", "EXEC_HOST", |r: &JobRow, t| t.str(r.batch_host().unwrap_or("n/a"))),
    field('c', "MinCpus", "MIN_CPUS", |r: &JobRow, t| t.number(r.min_cpus_per_node())),
    field('C', "NumCPUs MaxCPUs", "CPUS", |r: &JobRow, t| t.number(r.size().cpus)),
    field('d', "MinTmpDisk", "MIN_TMP_DISK", |r: &JobRow, t| {
        t.put(r.mib(r.request().min_tmp_mib.unwrap_or(0)))
    })
    .ranked(|r| r.request().min_tmp_mib.unwrap_or(0)),
    field('e', "EndTime", "END_TIME", |r: &JobRow, t| t.put(date::show(r.end(), "N/A")))
        .ranked(|r| time_rank(r.end())),
    field('E', "Dependency", "DEPENDENCY", |r: &JobRow, t| t.put(or_null(r.unmet_dependencies()))),
    field('f', "Feature Features", "FEATURES", |r: &JobRow, t| {
        t.put(or_null(r.request().constraint.as_ref()))
    }),
    field('F', "ArrayJobID", "ARRAY_JOB_ID", |r: &JobRow, t| {
        t.number(r.job.array.as_ref().map_or(r.job.id, |array| array.job).0)
    }),
    field('g', "GroupName", "GROUP", |r: &JobRow, t| t.str(&users::group_name(r.spec.owner.gid))),
    field('G', "GroupID", "GROUP", |r: &JobRow, t| t.number(r.spec.owner.gid)),
    field('h', "OverSubscribe", "OVER_SUBSCRIBE", |r: &JobRow, t| t.raw(r.oversubscribe())),
    field('H', "Sockets", "SOCKETS_PER_NODE", |r: &JobRow, t| t.put(or(r.request().min_sockets, "*"))),
    field('I', "Cores", "CORES_PER_SOCKET", |r: &JobRow, t| t.put(or(r.request().min_cores_per_socket, "*"))),
    field('J', "Threads", "THREADS_PER_CORE", |r: &JobRow, t| t.put(or(r.request().threads_per_core, "*"))),
    field('k', "Comment", "COMMENT", |r: &JobRow, t| t.put(or_null(r.request().comment.as_ref()))),
    field('K', "ArrayTaskID", "ARRAY_TASK_ID", |r: &JobRow, t| t.put(or(r.tasks_shown(), "N/A"))),
    field('l', "TimeLimit", "TIME_LIMIT", |r: &JobRow, t| {
        t.put(or(r.limit_seconds().map(duration::short), "UNLIMITED"))
    })
    .ranked(|r| r.limit_seconds().unwrap_or(u64::MAX)),
    field('L', "TimeLeft", "TIME_LEFT", |r: &JobRow, t| {
        t.put(or(r.left_seconds().map(duration::short), "UNLIMITED"))
    })
    .ranked(|r| r.left_seconds().unwrap_or(u64::MAX)),
    field('m', "MinMemory", "MIN_MEMORY", |r: &JobRow, t| t.put(r.mib(r.asked_mib())))
        .ranked(|r| r.asked_mib()),
    field('n', "ReqNodes", "REQ_NODES", |r: &JobRow, t| {
        t.str(r.request().required_nodes.as_deref().unwrap_or_default())
    }),
    field('N', "NodeList Nodes", "NODELIST", |r: &JobRow, t| t.str(&r.node_list())),
    field('o', "Command", "COMMAND", |r: &JobRow, t| t.put(or_null(r.command()))),
    field('q', "QOS", "QOS", |r: &JobRow, t| t.put(or_null(r.request().qos.as_ref()))),
    field('Q', "PriorityLong", "PRIORITY", |r: &JobRow, t| t.number(r.job.priority)),
    field('r', "Reason", "REASON", |r: &JobRow, t| t.raw(&words::reason(r.job.reason))),
    field('S', "StartTime", "START_TIME", |r: &JobRow, t| t.put(date::show(r.start(), "N/A")))
        .ranked(|r| time_rank(r.start())),
    field('U', "UserID", "UID", |r: &JobRow, t| t.number(r.spec.owner.uid)),
    field('V', "SubmitTime", "SUBMIT_TIME", |r: &JobRow, t| t.put(date::show(Some(r.job.submit), "N/A")))
        .ranked(|r| time_rank(Some(r.job.submit))),
    field('w', "WCKey", "WCKEY", |r: &JobRow, t| t.put(or_null(r.request().wckey.as_ref()))),
    field('W', "Licenses", "LICENSES", |r: &JobRow, t| t.put(or_null(gres::licenses(r.request())))),
    field('x', "ExcNodes", "EXC_NODES", |r: &JobRow, t| {
        t.str(r.request().excluded_nodes.as_deref().unwrap_or_default())
    }),
    field('y', "Nice", "NICE", |r: &JobRow, t| t.number(r.request().nice.unwrap_or(0)))
        .ranked(|r| i64::from(r.request().nice.unwrap_or(0)).abs_diff(i32::MIN.into())),
    field('z', "SCT", "S:C:T", |r: &JobRow, t| t.put(r.sockets_cores_threads())),
    field('Z', "WorkDir", "WORK_DIR", |r: &JobRow, t| {
        t.str(r.request().work_dir.as_deref().unwrap_or_default())
    }),
    field(' ', "EligibleTime AccrueTime", "ELIGIBLE_TIME", |r: &JobRow, t| {
        t.put(date::show(r.job.eligible, "N/A"))
    })
    .ranked(|r| time_rank(r.job.eligible)),
    field(' ', "admin_comment", "ADMIN_COMMENT", |r: &JobRow, t| {
        t.put(or_null(r.job.admin_comment.as_ref()))
    }),
    field(' ', "system_comment", "SYSTEM_COMMENT", |r: &JobRow, t| t.put(or_null(r.job.note.as_ref()))),
    field(' ', "AllocNodes", "ALLOC_NODES", |r: &JobRow, t| t.put(or_null(r.request().submit_host.as_ref()))),
    field(' ', "Cluster", "CLUSTER", |r: &JobRow, t| t.str(&r.context.cluster.name)),
    field(' ', "cpus-per-task", "CPUS_PER_TASK", |r: &JobRow, t| {
        t.number(r.request().cpus_per_task.unwrap_or(1))
    }),
    field(' ', "cpus-per-tres", "CPUS_PER_TRES", |r: &JobRow, t| t.put(or(r.cpus_per_tres(), "N/A"))),
    field(' ', "mem-per-tres", "MEM_PER_TRES", |r: &JobRow, t| t.put(or(r.memory_per_tres(), "N/A"))),
    field(' ', "Deadline", "DEADLINE", |r: &JobRow, t| t.put(date::show(r.request().deadline, "N/A")))
        .ranked(|r| time_rank(r.request().deadline)),
    field(' ', "exit_code", "EXIT_CODE", |r: &JobRow, t| {
        t.put(format_args!("{}:{}", r.exit().0, r.exit().1))
    }),
    field(' ', "HetJobID PackJobID", "HET_JOB_ID", |r: &JobRow, t| {
        t.put(or(r.job.het.map(|het| het.leader), "N/A"))
    }),
    field(' ', "HetJobIDSet PackJobIDSet", "HET_JOB_ID_SET", |r: &JobRow, t| t.put(or(r.het_ids(), "N/A"))),
    field(' ', "HetJobOffset PackJobOffset", "HET_JOB_OFFSET", |r: &JobRow, t| {
        t.put(or(r.job.het.map(|het| het.offset), "N/A"))
    }),
    field(' ', "MaxNodes", "MAX_NODES", |r: &JobRow, t| t.number(r.max_nodes())),
    field(' ', "NTPerNode", "NTASKS_PER_NODE", |r: &JobRow, t| {
        t.number(r.request().tasks_per_node.unwrap_or(0))
    }),
    field(' ', "NumTasks", "TASKS", |r: &JobRow, t| t.number(r.size().tasks)),
    field(' ', "PendingTime", "PENDING_TIME", |r: &JobRow, t| t.number(r.waited_seconds(r.job.submit))),
    field(' ', "Prefer", "PREFER", |r: &JobRow, t| t.put(or_null(r.request().prefer.as_ref()))),
    field(' ', "ReqSwitch", "REQ_SWITCH", |r: &JobRow, t| {
        t.number(r.request().switches.map_or(0, |limit| limit.count))
    }),
    field(' ', "Wait4Switch", "WAIT4SWITCH", |r: &JobRow, t| t.put(duration::short(r.switch_wait_seconds()))),
    field(' ', "Requeue", "REQUEUE", |r: &JobRow, t| t.number(u8::from(r.requeues()))),
    field(' ', "RestartCnt", "RESTART_COUNT", |r: &JobRow, t| t.number(r.job.attempt)),
    field(' ', "STDERR", "STDERR", |r: &JobRow, t| t.put(r.files().stderr.display())),
    field(' ', "STDIN", "STDIN", |r: &JobRow, t| t.put(r.files().stdin.display())),
    field(' ', "STDOUT", "STDOUT", |r: &JobRow, t| t.put(r.files().stdout.display())),
    field(' ', "tres-alloc tres", "TRES_ALLOC", |r: &JobRow, t| t.put(r.tres(r.has_started()))),
    field(' ', "tres-per-job", "TRES_PER_JOB", |r: &JobRow, t| {
        t.put(or(gres::requested(r.request(), Per::Job), "N/A"))
    }),
    field(' ', "tres-per-task", "TRES_PER_TASK", |r: &JobRow, t| {
        t.put(or(gres::requested(r.request(), Per::Task), "N/A"))
    }),
    fixed('O', "Contiguous", "CONTIGUOUS", "0"),
    fixed('s', "SelectJobInfo", "SELECT_JOBINFO", ""),
    field('v', "Reservation", "RESERVATION", |r: &JobRow, t| {
        t.put(or_null(r.request().reservation.as_ref()))
    }),
    fixed('X', "CoreSpec", "CORE_SPEC", "N/A"),
    fixed('Y', "SchedNodes", "SCHEDNODES", "(null)"),
    fixed(' ', "AllocSID", "ALLOC_SID", "0"),
    fixed(' ', "AssocID", "ASSOC_ID", "0"),
    field(' ', "BatchFlag", "BATCH_FLAG", |r: &JobRow, t| {
        t.number(u8::from(r.request().interactive.is_none()))
    }),
    fixed(' ', "BoardsPerNode", "BOARDS_PER_NODE", "0"),
    fixed(' ', "BurstBuffer", "BURST_BUFFER", "(null)"),
    fixed(' ', "BurstBufferState", "BURST_BUFFER_STATE", "(null)"),
    fixed(' ', "ClusterFeature", "CLUSTER_FEATURES", "(null)"),
    fixed(' ', "Container", "CONTAINER", "(null)"),
    fixed(' ', "ContainerID", "CONTAINER_ID", "(null)"),
    fixed(' ', "CPUFreq", "CPU_FREQ", "N/A"),
    fixed(' ', "CronJob", "CRON_JOB", "No"),
    fixed(' ', "DelayBoot", "DELAY_BOOT", "0:00"),
    fixed(' ', "DerivedEC", "DERIVED_EC", "N/A"),
    fixed(' ', "LastSchedEval", "LAST_SCHED_EVAL", "N/A"),
    fixed(' ', "MCSLabel", "MCSLABEL", "(null)"),
    fixed(' ', "MinTime", "TIME_MIN", "0:00"),
    fixed(' ', "Network", "NETWORK", "(null)"),
    fixed(' ', "NTPerBoard", "NTASKS_PER_BOARD", "0"),
    fixed(' ', "NTPerCore", "NTASKS_PER_CORE", "N/A"),
    fixed(' ', "NTPerSocket", "NTASKS_PER_SOCKET", "N/A"),
    fixed(' ', "Origin", "ORIGIN", "NA"),
    fixed(' ', "OriginRaw", "ORIGIN_RAW", "NA"),
    field(' ', "PreemptTime", "PREEMPT_TIME", |r: &JobRow, t| t.put(date::show(r.preempted_at(), "N/A"))),
    fixed(' ', "Profile", "PROFILE", "NotSet"),
    fixed(' ', "Reboot", "REBOOT", "0"),
    fixed(' ', "ResizeTime", "RESIZE_TIME", "N/A"),
    fixed(' ', "ResvPort", "RESERVED_PORTS", "N/A"),
    fixed(' ', "SiblingsActive", "ACTIVE_SIBLINGS", "NA"),
    fixed(' ', "SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", "NA"),
    fixed(' ', "SiblingsViable", "VIABLE_SIBLINGS", "NA"),
    fixed(' ', "SiblingsViableRaw", "VIABLE_SIBLINGS_RAW", "NA"),
    fixed(' ', "SPerBoard", "SOCKETS_PER_BOARD", "0"),
    fixed(' ', "tres-bind", "TRES_BIND", "N/A"),
    fixed(' ', "tres-freq", "TRES_FREQ", "N/A"),
    fixed(' ', "tres-per-socket", "TRES_PER_SOCKET", "N/A"),
    fixed(' ', "tres-per-step", "TRES_PER_STEP", "N/A"),
];

/// What `%A` means for a step.
pub static TASKS: Field<JobRow> = field('A', "NumTasks", "TASKS", |r, t| t.number(r.size().tasks));

/// A time that is not known comes last.
fn time_rank(time: Option<Timestamp>) -> u64 {
    time.map_or(u64::MAX, Timestamp::seconds)
}

fn share_of_highest(row: &JobRow) -> f64 {
    f64::from(row.job.priority) / f64::from(u32::MAX)
}

fn partitions(row: &JobRow, text: &mut Text) {
    match row.partition_names() {
        [only] => text.str(only),
        _ => text.put(row.partitions()),
    }
}

fn nodes_or_reason(row: &JobRow, text: &mut Text) {
    use JobState::*;
    if matches!(row.job.state, Pending | Failed | Timeout | OutOfMemory | Deadline) {
        ["(", &words::reason(row.job.reason), ")"].into_iter().for_each(|part| text.raw(part));
    } else {
        text.str(&row.node_list());
    }
}
