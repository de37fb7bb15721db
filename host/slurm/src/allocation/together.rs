//! What options mean in combination.

use super::invalid;
use crate::cli::{Failure, Given, Outcome, warn};
use crate::spelling::{Cause, gres, items, positive};
use muster_model::{GresRequest, JobRequest, NodeCount, Per};

pub fn settle(request: &mut JobRequest, given: &Given, lead: &str) -> Outcome {
    only_one(given, &["mem", "mem-per-cpu", "mem-per-gpu"])?;
    let mut all = request.gres.take().unwrap_or_default();
    if let Some(entry) = given.entry("tres-per-task") {
        entry.read(|list| per_task(list, request, &mut all))?;
    }
    match only_one(given, &["cpus-per-task", "cpus-per-gpu"])? {
        Some("cpus-per-task") => request.cpus_per_gpu = None,
        Some(_) => request.cpus_per_task = None,
        None => {}
    }
    gpus(request, &mut all, given, lead)?;
    request.gres = (!all.is_empty()).then_some(all);

    let one_cpu_each = request.cpus_per_task.is_none_or(|cpus| cpus == 1);
    if given.get("ntasks-per-core") == Some("1") && one_cpu_each {
        request.threads_per_core.get_or_insert(1);
    }
    if let Some(NodeCount { min, max }) = &mut request.nodes {
        if let Some(tasks) = request.tasks.filter(|tasks| tasks < min) {
            warn(format_args!("can't run {tasks} processes on {min} nodes, setting nnodes to {tasks}"));
            (*min, *max) = (tasks, tasks);
        }
        if given.has("use-min-nodes") {
            *max = *min;
        }
    }
    Ok(())
}

/// The one that counts. A stronger source may replace another's choice, but one source must not make two.
fn only_one(given: &Given, names: &[&str]) -> Result<Option<&'static str>, Failure> {
    let Some(last) = given.last_of(names) else { return Ok(None) };
    let mut rivals =
        given.entries.iter().filter(|entry| names.contains(&entry.name) && entry.name != last.name);
    match rivals.find(|entry| entry.source.is_same_kind(last.source)) {
        Some(rival) => {
            Err(Failure::error(format!("--{} and --{} are mutually exclusive.", rival.name, last.name))
                .because(last.source.locate("keep one of them")))
        }
        None => Ok(Some(last.name)),
    }
}

fn per_task(list: &str, request: &mut JobRequest, all: &mut Vec<GresRequest>) -> Result<(), Cause> {
    for item in items(list) {
        match item.strip_prefix("cpu=").or(item.strip_prefix("cpu:")).map(positive).transpose()? {
            Some(cpus) if *request.cpus_per_task.get_or_insert(cpus) != cpus => {
                return Err("its cpu count differs from --cpus-per-task".into());
            }
            Some(_) => {}
            None if item.starts_with("gres") => all.extend(gres::parse(item, Per::Task)?),
            None => return Err(format!("{item:?} is not cpu=COUNT or gres/NAME[:MODEL]=COUNT").into()),
        }
    }
    Ok(())
}

fn gpus(request: &mut JobRequest, all: &mut Vec<GresRequest>, given: &Given, lead: &str) -> Outcome {
    let read = |option, per| match given.entry(option) {
        Some(entry) => gres::parse_gpus(&entry.value, per).map_err(|cause| invalid(entry, cause, lead)),
        None => Ok(Vec::new()),
    };
    let count = |all: &[GresRequest], per| {
        let gpus = all.iter().filter(|gres| gres.name == "gpu" && gres.per == per);
        gpus.fold(0u32, |sum, gres| sum.saturating_add(gres.count.try_into().unwrap_or(u32::MAX)))
    };
    let mut on_each_node = read("gpus-per-node", Per::Node)?;
    if count(all, Per::Node) > 0 && given.has("gpus-per-node") {
        if only_one(given, &["gres", "gpus-per-node"])? == Some("gres") {
            on_each_node.clear();
        } else {
            all.retain(|gres| gres.name != "gpu" || gres.per != Per::Node);
        }
    }
    all.extend(on_each_node);
    all.extend(read("gpus", Per::Job)?);
    all.extend(read("gpus-per-task", Per::Task)?);
    for gpus in read("gpus-per-socket", Per::Node)? {
        let sockets = request
            .min_sockets
            .ok_or_else(|| Failure::error("--gpus-per-socket needs --sockets-per-node"))?;
        all.push(GresRequest { count: gpus.count.saturating_mul(sockets.into()), ..gpus });
    }

    let tasks_are_known = request.tasks.or(request.tasks_per_node).is_some() || count(all, Per::Job) > 0;
    if count(all, Per::Task) > 0 && !tasks_are_known {
        let words = "Failed to validate job spec. --gpus-per-task or --tres-per-task used without either --gpus or -n/--ntasks is not allowed.";
        return Err(Failure::error(words).because("say how many tasks there are, as with --ntasks=1"));
    }
    if let (None, Some(tasks @ 1..)) =
        (request.tasks, count(all, Per::Job).checked_div(count(all, Per::Task)))
    {
        request.tasks = Some(tasks);
    }

    let Some(each) = given.read("ntasks-per-gpu", positive)? else { return Ok(()) };
    only_one(given, &["ntasks-per-gpu", "gpus-per-task"])?;
    only_one(given, &["ntasks-per-gpu", "ntasks-per-node"])?;
    match (count(all, Per::Job), count(all, Per::Node), request.tasks) {
        (0, 0, None) => return Err(Failure::error("--ntasks-per-gpu needs --ntasks, --gpus or --gres=gpu")),
        (0, 0, Some(tasks)) => {
            all.push(GresRequest {
                name: "gpu".into(),
                model: None,
                count: tasks.div_ceil(each).into(),
                per: Per::Job,
            });
        }
        (0, on_node, _) => request.tasks_per_node = Some(on_node.saturating_mul(each)),
        (total, _, tasks) => request.tasks = tasks.or(Some(total.saturating_mul(each))),
    }
    Ok(())
}
