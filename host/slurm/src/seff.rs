//! `seff`.

use crate::cli::{self, Command, Daemon, Failure, Outcome, no_effect, users};
use crate::job_row::JobRow;
use crate::listing::Text;
use crate::sacct::fields::{core_seconds, cpu_ms};
use crate::spelling::size::Units;
use crate::spelling::{duration, words};
use crate::step_row::Named;
use crate::{json, sacct};
use muster_model::{GpuUse, HistoryFilter, JobFilter};

pub static COMMAND: Command = Command {
    name: "seff",
    summary: "Show how much of its CPUs, memory and GPUs a job used.",
    operands: "JOB...",
    options: &[
        &[no_effect("-d --debug", "--json shows the figures behind the report")],
        cli::QUERY,
        cli::CLUSTER,
        cli::HELP,
        cli::ABOUT,
    ],
    words: &[],
    main,
};

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    let named = Named::read(given.operands.iter().map(String::as_str))?.jobs();
    if named.is_empty() {
        return Err(Failure::error("No job identification provided"));
    }
    let mut daemon = Daemon::new(&given, "seff: error: ")?;
    let context = daemon.context(true, Units::Fitting)?;
    let jobs = JobFilter { jobs: named, ..JobFilter::default() };
    let mut rows = Vec::new();
    sacct::each_record(&mut daemon, HistoryFilter { jobs, ..Default::default() }, &context, |row| {
        rows.push(row)
    })?;
    if rows.is_empty() {
        return Err(Failure::bare("Job not found."));
    }
    rows.sort_by_key(JobRow::id_rank);
    if json::is_asked(&given)? {
        return json::print_history(&rows, rows.iter().flat_map(JobRow::step_rows));
    }
    let mut text = Text::default();
    for (at, row) in rows.iter().enumerate() {
        text.raw(if at == 0 { "" } else { "\n" });
        report(row, &mut text);
    }
    text.print()
}

fn report(row: &JobRow, text: &mut Text) {
    let (owner, size, state) = (&row.spec.owner, row.size(), row.accounted_state());
    text.line(format_args!("Job ID: {}", row.job.id));
    if row.job.array.is_some() {
        text.line(format_args!("Array Job ID: {}", row.id()));
    }
    text.line(format_args!("Cluster: {}", row.context.cluster.name));
    text.line(format_args!("User/Group: {}/{}", owner.name, users::group_name(owner.gid)));
    match state.is_finished() {
        true => text.line(format_args!("State: {} (exit code {})", words::state(state), row.exit().0)),
        false => text.line(format_args!("State: {}", words::state(state))),
    }
    if size.cpus == 1 {
        text.line("Cores: 1");
    } else {
        text.line(format_args!("Nodes: {}", size.nodes));
        text.line(format_args!("Cores per node: {}", size.cpus / size.nodes.max(1)));
    }
    if !state.is_finished() {
        return text.line("Efficiency is known once the job has ended; sstat shows its use so far.");
    }
    let usage = row.total_usage();
    // Only the highest of a step's nodes is recorded, so each is taken to have used as much.
    let peaks = row
        .step_rows()
        .filter_map(|step| Some(step.job.usage?.max_rss_kib as f64 * f64::from(step.size().nodes)));
    let core_ms = row.job.elapsed_ms(row.now) as f64 * f64::from(size.cpus);
    let (used_mib, given_mib) = (peaks.fold(0.0, f64::max) / 1024.0, size.memory_mib as f64);
    text.line(format_args!("CPU Utilized: {}", duration::long(cpu_ms(usage) / 1000)));
    let core_time = duration::long(core_seconds(row));
    text.line(format_args!(
        "CPU Efficiency: {} of {core_time} core-walltime",
        percent(cpu_ms(usage) as f64, core_ms)
    ));
    text.line(format_args!("Job Wall-clock time: {}", duration::long(row.elapsed_seconds())));
    text.line(format_args!("Memory Utilized: {}", memory(used_mib)));
    text.line(format_args!("Memory Efficiency: {} of {}", percent(used_mib, given_mib), memory(given_mib)));
    report_gpus(&row.job.gpu_use, text);
}

fn report_gpus(gpus: &[GpuUse], text: &mut Text) {
    let name = |gpu: &GpuUse| format!("{}:{}", gpu.node, gpu.index);
    let busy: Vec<f64> = gpus.iter().filter_map(GpuUse::busy_percent).collect();
    if !busy.is_empty() {
        text.line(format_args!("GPU Efficiency: {}", percent(busy.iter().sum(), 100.0 * busy.len() as f64)));
    }
    for gpu in gpus {
        let busy =
            gpu.busy_percent().map(|busy| format!("{} busy, ", percent(busy, 100.0))).unwrap_or_default();
        let (peak, all) = (memory(gpu.peak_memory_mib as f64), memory(gpu.memory_mib as f64));
        text.line(format_args!("GPU {}: {busy}at most {peak} of {all}", name(gpu)));
    }
    let idle: Vec<String> = gpus.iter().filter(|gpu| gpu.was_idle()).map(name).collect();
    if !idle.is_empty() {
        text.line(format_args!(
            "WARNING: {} of {} GPUs held but idle: {}",
            idle.len(),
            gpus.len(),
            idle.join(", ")
        ));
    }
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn memory(mib: f64) -> String {
    let (size, unit) = [(1024.0 * 1024.0, "TB"), (1024.0, "GB")]
        .into_iter()
        .find(|&(size, _)| mib >= size)
        .unwrap_or((1.0, "MB"));
    format!("{:.2} {unit}", mib / size)
}
