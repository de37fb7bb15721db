//! What accounting can show of a job, or of one of its steps.

use crate::cli::users;
use crate::job_row::JobRow;
use crate::listing::{Field, Text, field, fixed};
use crate::spelling::{date, duration, gres, or, size, words};
use muster_model::{JobState, Size, Usage};
use std::fmt::Display;

/// In the order of the alphabet, which decides what a name that is cut short means.
pub static FIELDS: &[Field<JobRow>] = &[
    column("Account", 10, |r, t| t.str(or_empty(&r.request().account))),
    column("AdminComment", 15, |r, t| of_job(r, || t.str(or_empty(&r.job.admin_comment)))),
    column("AllocCPUS", 10, |r, t| t.number(if r.has_started() { r.size().cpus } else { 0 })),
    column("AllocNodes", 10, |r, t| t.number(r.shares().len())),
    column("AllocTRES", 10, allocated_tres),
    blank("AssocID", 7),
    column("AveCPU", 10, |r, t| of_step(r, |usage| t.put(mean_cpu(r, usage)))),
    blank("AveCPUFreq", 10),
    blank("AveDiskRead", 14),
    blank("AveDiskWrite", 14),
    blank("AvePages", 10),
    column("AveRSS", 10, |r, t| of_one_task(r, |usage| t.put(peak(r, usage)))),
    blank("AveVMSize", 10),
    blank("BlockID", 16),
    column("Cluster", 10, |r, t| t.str(&r.context.cluster.name)),
    column("Comment", 14, |r, t| of_job(r, || t.str(or_empty(&r.request().comment)))),
    column("Constraints", 19, |r, t| of_job(r, || t.str(or_empty(&r.request().constraint)))),
    blank("ConsumedEnergy", 14),
    blank("ConsumedEnergyRaw", 17),
    blank("Container", 19),
    column("CPUTime", 10, |r, t| t.put(duration::long(core_seconds(r)))),
    column("CPUTimeRAW", 10, |r, t| t.number(core_seconds(r))),
    blank("DBIndex", 10),
    column("DerivedExitCode", 15, |r, t| of_job(r, || write_exit(r.derived_exit(), t))),
    column("Elapsed", 10, |r, t| t.put(duration::long(r.elapsed_seconds()))),
    column("ElapsedRaw", 10, |r, t| t.number(r.elapsed_seconds())),
    column("Eligible", 19, |r, t| t.put(date::show(r.job.eligible, "Unknown"))),
    column("End", 19, |r, t| t.put(date::show(r.job.end, "Unknown"))),
    column("ExitCode", 8, exit_code),
    blank("Extra", 14),
    blank("FailedNode", 10),
    blank("Flags", 19),
    column("GID", 6, |r, t| of_job(r, || t.number(r.spec.owner.gid))),
    column("Group", 9, |r, t| of_job(r, || t.str(&users::group_name(r.spec.owner.gid)))),
    column("JobID", -12, |r, t| r.write_id(t)).ranked(JobRow::id_rank),
    column("JobIDRaw", -12, raw_id),
    column("JobName", 10, |r, t| t.str(r.name())),
    blank("Layout", 9),
    column("Licenses", 10, |r, t| of_job(r, || t.put(or(gres::licenses(r.request()), "")))),
    blank("MaxDiskRead", 12),
    blank("MaxDiskReadNode", 15),
    blank("MaxDiskReadTask", 15),
    blank("MaxDiskWrite", 12),
    blank("MaxDiskWriteNode", 16),
    blank("MaxDiskWriteTask", 16),
    blank("MaxPages", 8),
    blank("MaxPagesNode", 12),
    blank("MaxPagesTask", 14),
    column("MaxRSS", 10, |r, t| of_step(r, |usage| t.put(peak(r, usage)))),
    column("MaxRSSNode", 10, |r, t| {
        of_step(r, |_| t.put(or(r.batch_host().filter(|_| r.size().nodes == 1), "")))
    }),
    column("MaxRSSTask", 10, |r, t| of_one_task(r, |_| t.raw("0"))),
    blank("MaxVMSize", 10),
    blank("MaxVMSizeNode", 14),
    blank("MaxVMSizeTask", 14),
    blank("McsLabel", 12),
    column("MinCPU", 10, |r, t| of_one_task(r, |usage| t.put(duration::long(cpu_ms(usage) / 1000)))),
    column("MinCPUNode", 10, |r, t| of_one_task(r, |_| t.str(&r.node_list()))),
    column("MinCPUTask", 10, |r, t| of_one_task(r, |_| t.raw("0"))),
    column("NCPUS", 10, |r, t| t.number(r.size().cpus)),
    column("NNodes", 8, |r, t| t.number(r.size().nodes)),
    column("NodeList", 15, |r, t| t.put(or(r.has_started().then(|| r.node_list()), "None assigned"))),
    column("NTasks", 8, |r, t| t.put(or(r.is_step().then(|| r.size().tasks), ""))),
    column("Partition", 10, |r, t| of_job(r, || t.put(r.partitions()))),
    blank("Pids", 20),
    column("Planned Reserved", 10, |r, t| of_job(r, || t.put(duration::long(planned_seconds(r))))),
    column("PlannedCPU ResvCPU", 10, |r, t| of_job(r, || t.put(duration::long(planned_core_seconds(r))))),
    column("PlannedCPURAW ResvCPURAW", 13, |r, t| of_job(r, || t.number(planned_core_seconds(r)))),
    column("Priority", 10, |r, t| of_job(r, || t.number(r.job.priority))),
    column("QOS", 10, |r, t| of_job(r, || t.str(or_empty(&r.request().qos)))),
    blank("QOSRAW", 6),
    blank("QOSREQ", 10),
    column("Reason", 22, |r, t| of_job(r, || reason(r, t))),
    blank("ReqCPUFreq", 10),
    blank("ReqCPUFreqGov", 13),
    blank("ReqCPUFreqMax", 13),
    blank("ReqCPUFreqMin", 13),
    column("ReqCPUS", 8, |r, t| t.number(r.size().cpus)),
    column("ReqMem", 10, |r, t| of_job(r, || t.put(r.mib(r.size().memory_mib)))),
    column("ReqNodes", 8, |r, t| t.number(r.size().nodes)),
    column("ReqTRES", 10, |r, t| of_job(r, || tres(r, r.requested_gres(), t))),
    column("Reservation", 20, |r, t| of_job(r, || t.str(or_empty(&r.request().reservation)))),
    blank("ReservationId", 8),
    column("Restarts", 8, |r, t| of_job(r, || t.number(r.job.attempt))).ranked(|r| r.job.attempt.into()),
    column("Start", 19, start),
    column("State", 10, state),
    column("StdErr", 20, |r, t| of_job(r, || t.put(r.files().stderr.display()))),
    column("StdIn", 20, |r, t| of_job(r, || t.put(r.files().stdin.display()))),
    column("StdOut", 20, |r, t| of_job(r, || t.put(r.files().stdout.display()))),
    column("Submit", 19, |r, t| t.put(date::show(Some(r.job.submit), "Unknown"))),
    blank("SubmitLine", 20),
    column("Suspended", 10, |r, t| t.put(duration::long(r.suspended_seconds()))),
    column("SystemComment", 15, |r, t| of_job(r, || t.str(or_empty(&r.job.note)))),
    column("SystemCPU", 10, |r, t| t.put(duration::cpu(r.total_usage().system_ms))),
    column("Timelimit", 10, |r, t| {
        of_job(r, || t.put(or(r.limit_seconds().map(duration::long), "UNLIMITED")))
    }),
    column("TimelimitRaw", 10, |r, t| {
        of_job(r, || t.put(or(r.limit_seconds().map(|s| s.div_ceil(60)), "UNLIMITED")))
    }),
    column("TotalCPU", 10, |r, t| t.put(duration::cpu(cpu_ms(r.total_usage())))),
    column("TRESUsageInAve", 14, |r, t| of_one_task(r, |usage| tres_usage(r, usage, t))),
    column("TRESUsageInMax", 14, |r, t| of_one_task(r, |usage| tres_usage(r, usage, t))),
    blank("TRESUsageInMaxNode", 18),
    blank("TRESUsageInMaxTask", 18),
    column("TRESUsageInMin", 14, |r, t| of_one_task(r, |usage| tres_usage(r, usage, t))),
    blank("TRESUsageInMinNode", 18),
    blank("TRESUsageInMinTask", 18),
    column("TRESUsageInTot", 14, |r, t| of_step(r, |usage| tres_usage(r, usage, t))),
    blank("TRESUsageOutAve", 15),
    blank("TRESUsageOutMax", 15),
    blank("TRESUsageOutMaxNode", 19),
    blank("TRESUsageOutMaxTask", 19),
    blank("TRESUsageOutMin", 15),
    blank("TRESUsageOutMinNode", 19),
    blank("TRESUsageOutMinTask", 19),
    blank("TRESUsageOutTot", 15),
    column("UID", 6, |r, t| of_job(r, || t.number(r.spec.owner.uid))),
    column("User", 9, |r, t| of_job(r, || t.str(&r.spec.owner.name))),
    column("UserCPU", 10, |r, t| t.put(duration::cpu(r.total_usage().user_ms))),
    column("WCKey", 10, |r, t| of_job(r, || t.str(or_empty(&r.request().wckey)))),
    blank("WCKeyID", 10),
    column("WorkDir", 20, |r, t| of_job(r, || t.str(or_empty(&r.request().work_dir)))),
];

/// Its title is its first name.
const fn column(names: &'static str, width: i8, show: fn(&JobRow, &mut Text)) -> Field<JobRow> {
    let mut length = 0;
    while length < names.len() && names.as_bytes()[length] != b' ' {
        length += 1;
    }
    Field { width, ..field(' ', names, names.split_at(length).0, show) }
}

const fn blank(name: &'static str, width: i8) -> Field<JobRow> {
    Field { width, ..fixed(' ', name, name, "") }
}

fn of_job(row: &JobRow, show: impl FnOnce()) {
    if !row.is_step() {
        show();
    }
}

fn of_step(row: &JobRow, show: impl FnOnce(Usage)) {
    if let Some(usage) = row.job.usage.filter(|_| row.is_step()) {
        show(usage);
    }
}

/// Use is not measured task by task, so these are known only where there is one.
fn of_one_task(row: &JobRow, show: impl FnOnce(Usage)) {
    if row.size().tasks == 1 {
        of_step(row, show);
    }
}

fn mean_cpu(row: &JobRow, usage: Usage) -> impl Display {
    duration::long(cpu_ms(usage) / 1000 / u64::from(row.size().tasks.max(1)))
}

fn raw_id(row: &JobRow, text: &mut Text) {
    text.number(row.job.id.0);
    row.write_step(text);
}

fn or_empty(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or_default()
}

pub fn cpu_ms(usage: Usage) -> u64 {
    usage.user_ms.saturating_add(usage.system_ms)
}

pub fn core_seconds(row: &JobRow) -> u64 {
    row.elapsed_seconds().saturating_mul(row.size().cpus.into())
}

fn planned_seconds(row: &JobRow) -> u64 {
    row.job.eligible.map_or(0, |since| row.waited_seconds(since))
}

fn planned_core_seconds(row: &JobRow) -> u64 {
    planned_seconds(row).saturating_mul(row.size().cpus.into())
}

fn peak(row: &JobRow, usage: Usage) -> impl Display {
    size::kib(usage.max_rss_kib, row.context.units)
}

fn start(row: &JobRow, text: &mut Text) {
    let absent = if row.job.state.is_finished() { "None" } else { "Unknown" };
    text.put(date::show(row.job.start.filter(|_| row.has_started()), absent));
}

fn state(row: &JobRow, text: &mut Text) {
    let state = row.accounted_state();
    text.raw(words::state(state));
    if let Some(uid) = row.job.cancelled_by.filter(|_| state == JobState::Cancelled) {
        text.raw(" by ");
        text.number(uid);
    }
}

/// The signal that stopped a job shows on its script's row, and not on its own.
fn exit_code(row: &JobRow, text: &mut Text) {
    let stopped =
        matches!(row.accounted_state(), JobState::Cancelled | JobState::Timeout | JobState::Preempted);
    write_exit(if stopped && !row.is_step() { (0, 0) } else { row.exit() }, text);
}

fn write_exit((code, signal): (u8, u8), text: &mut Text) {
    text.number(code);
    text.raw(":");
    text.number(signal);
}

fn reason(row: &JobRow, text: &mut Text) {
    text.raw(&words::reason(row.job.reason));
    if let Some(note) = &row.job.note {
        text.put(format_args!(": {note}"));
    }
}

/// Accounting sorts these by name.
fn tres(row: &JobRow, gres: gres::Totals, text: &mut Text) {
    let Size { nodes, cpus, memory_mib, .. } = row.size();
    of_job(row, || text.put(format_args!("billing={},", row.billing())));
    text.put(format_args!("cpu={cpus}{gres},mem={},node={nodes}", row.mib(memory_mib)));
}

fn allocated_tres(row: &JobRow, text: &mut Text) {
    if row.has_started() {
        tres(row, row.allocated_gres(), text);
    }
}

fn tres_usage(row: &JobRow, usage: Usage, text: &mut Text) {
    text.put(format_args!("cpu={},mem={}", duration::long(cpu_ms(usage) / 1000), peak(row, usage)));
}
