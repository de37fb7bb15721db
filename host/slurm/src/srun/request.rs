//! From `srun`'s options to what the controller is asked for.

use crate::allocation;
use crate::cli::{Failure, Given, Outcome, Source, warn};
use crate::spelling::{self, Cause, choice, items, number, positive};
use muster_model::{Distribution, Per, StepRequest, hostlist};
use muster_step::GpuBinding;

const GRES_OPTIONS: [&str; 5] = ["gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"];
/// These shape a job, and can do nothing to one that is running.
const FOR_JOBS: &str = "account begin comment constraint deadline dependency hold licenses mail-type mail-user nice \
    partition prefer qos segment signal switches test-only tmp wckey";
const MAX_MASKS: usize = 4096;

/// The step of a job that was made for it, and so has its shape already.
pub fn whole_job(given: &Given) -> Result<StepRequest, Failure> {
    let (distribution, required_nodes) = (distribution(given)?, node_of_each_task(given)?);
    let tasks = given.read("ntasks", positive)?.filter(|_| required_nodes.is_some());
    Ok(StepRequest { name: name(given), distribution, required_nodes, tasks, ..StepRequest::default() })
}

/// The options for a new job. If a list places its tasks, each node gets room for as many as the fullest.
pub fn for_job(given: &Given) -> Result<Given, Failure> {
    let mut job = given.clone();
    let Some(list) = node_of_each_task(given)? else { return Ok(job) };
    let mut names = hostlist::expand(&list).map_err(Failure::error)?;
    names.truncate(given.read("ntasks", positive)?.unwrap_or(u32::MAX) as usize);
    names.sort();
    let most = names.chunk_by(PartialEq::eq).map(<[_]>::len).max().unwrap_or(1);
    names.dedup();
    job.entries.retain(|entry| !["ntasks", "nodefile"].contains(&entry.name));
    let shape =
        [format!("-N{}", names.len()), format!("-w{}", names.join(",")), format!("--ntasks-per-node={most}")];
    add(&mut job, shape).map(|()| job)
}

/// Reads `SLURM_HOSTFILE` as a node list, and warns of what the distribution asks for and cannot have.
pub fn take_hostfile(given: &mut Given) -> Outcome {
    let is_packed = |text: &str| text.split([':', ',']).any(|word| word.eq_ignore_ascii_case("pack"));
    if given.get("distribution").is_some_and(is_packed) {
        warn("--distribution=Pack has no effect: tasks are spread evenly; see --ntasks-per-node");
    }
    let file = std::env::var("SLURM_HOSTFILE").ok().filter(|file| !file.is_empty());
    match file.filter(|_| given.last_of(&["nodelist", "nodefile"]).is_none()) {
        Some(file) if given.has("distribution") => add(given, [format!("--nodefile={file}")]),
        Some(file) => add(given, [format!("--nodefile={file}"), "--distribution=arbitrary".into()]),
        None => Ok(()),
    }
}

fn add(given: &mut Given, options: impl IntoIterator<Item = String>) -> Outcome {
    let mut added = Given::new(&super::COMMAND);
    added.read_options(&mut options.into_iter().map(|option| (option, Source::CommandLine)))?;
    given.entries.extend(added.entries);
    Ok(())
}

/// For `--distribution=arbitrary`: the list as it was given, with its order and its repeats.
fn node_of_each_task(given: &Given) -> Result<Option<String>, Failure> {
    if distribution(given)? != Distribution::Arbitrary {
        return Ok(None);
    }
    let unlisted = || {
        Failure::error(
            "--distribution=arbitrary needs --nodelist or SLURM_HOSTFILE, with the node of each task",
        )
    };
    let entry = given.last_of(&["nodelist", "nodefile"]).ok_or_else(unlisted)?;
    entry.read(|value| match entry.name == "nodefile" || value.contains('/') {
        true => {
            let text = std::fs::read_to_string(value)?;
            let names =
                text.lines().flat_map(|line| line.split('#').next().unwrap_or(line).split_whitespace());
            Ok(Some(names.collect::<Vec<_>>().join(",")))
        }
        false => Ok(Some(value.into())),
    })
}

/// A step in a job that is running.
pub fn within_job(given: &Given, lead: &str) -> Result<StepRequest, Failure> {
    for entry in
        given.entries.iter().filter(|entry| FOR_JOBS.split_whitespace().any(|name| name == entry.name))
    {
        if entry.name == "test-only" {
            return Err(Failure::error("--test-only is for a new job, and this is a step of a running one"));
        } else if entry.source == Source::CommandLine && !given.has("quiet") {
            warn(format_args!("--{} has no effect on a step of a running job", entry.name));
        }
    }
    // A new job has to say how many tasks and GPUs it means. A step has its job's.
    let mut asked = given.clone();
    let names_gres = given.last_of(&GRES_OPTIONS).is_some();
    asked.entries.retain(|entry| names_gres || entry.name != "ntasks-per-gpu");
    let stand_in = given.last_of(&["ntasks", "ntasks-per-node", "gpus", "ntasks-per-gpu"]).is_none();
    if stand_in {
        add(&mut asked, ["--ntasks-per-node=1".into()])?;
    }
    let asked = allocation::request(&asked, lead)?;
    let is_launcher = given.has("external-launcher");
    let gpus_per_task = asked
        .gres()
        .iter()
        .filter(|gres| gres.name == "gpu" && gres.per == Per::Task)
        .map(|gres| gres.count as u32);
    let for_gpus = asked.cpus_per_gpu.map(|cpus| cpus.saturating_mul(gpus_per_task.sum::<u32>().max(1)));
    let inherited = std::env::var("SRUN_CPUS_PER_TASK").ok().and_then(|text| positive(&text).ok());
    let cpus_per_task = asked.cpus_per_task.or(for_gpus).or(inherited);
    Ok(StepRequest {
        het_offset: None,
        name: name(given),
        nodes: asked.nodes,
        tasks: asked.tasks,
        tasks_per_node: asked.tasks_per_node.filter(|_| !stand_in),
        // A launcher's daemon is one to a node, however large the job's tasks are.
        cpus_per_task: cpus_per_task.or(is_launcher.then_some(1)),
        memory: asked.memory,
        gres: asked.gres.or(names_gres.then(Vec::new)),
        required_nodes: node_of_each_task(given)?.or(asked.required_nodes),
        excluded_nodes: asked.excluded_nodes,
        relative: given.read("relative", number)?,
        distribution: distribution(given)?,
        exact: cpus_per_task.is_some() || given.last_of(&["exact", "exclusive"]).is_some(),
        overlap: given.has("overlap") || is_launcher,
        overcommit: given.has("overcommit"),
        whole_cores: super::binding::read(given)?.one_thread,
    })
}

/// The parts that `--het-group` names, in order.
pub fn het_groups(given: &Given) -> Result<Option<Vec<u32>>, Failure> {
    given.read("het-group", |list| {
        let ranges = items(list).map(spelling::range).collect::<Result<Vec<_>, _>>()?;
        let mut groups: Vec<u32> = ranges
            .into_iter()
            .flat_map(|(first, last)| first..=last)
            .take(crate::sbatch::MAX_PARTS)
            .collect();
        groups.sort_unstable();
        groups.dedup();
        if groups.is_empty() { Err("it names no part".into()) } else { Ok(groups) }
    })
}

fn name(given: &Given) -> String {
    let command = given.operands.first().map_or("", |command| crate::salloc::base_name(command));
    given.get("job-name").unwrap_or(command).into()
}

/// Only what comes before the first colon, which deals tasks to nodes. The rest is about cores.
fn distribution(given: &Given) -> Result<Distribution, Failure> {
    use Distribution::*;
    let read = given.read("distribution", |text| match text.split([':', ',']).next().unwrap_or(text) {
        plane if plane.starts_with("plane=") => positive(&plane["plane=".len()..]).map(Plane),
        nodes => choice(
            nodes,
            &[
                ("block", Block),
                ("cyclic", Cyclic),
                ("arbitrary", Arbitrary),
                ("*", Block),
                ("pack", Block),
                ("nopack", Block),
            ],
        ),
    });
    Ok(read?.unwrap_or_default())
}

pub fn gpu_binding(given: &Given, step: &StepRequest) -> Result<GpuBinding, Failure> {
    let per_task = step.gres.iter().flatten().filter(|gres| gres.name == "gpu" && gres.per == Per::Task);
    // sbatch and salloc pass theirs on this way.
    let of_job = std::env::var("SLURM_NTASKS_PER_GPU").ok().and_then(|text| positive(&text).ok());
    let of_job = of_job.filter(|_| std::env::var_os("SLURM_JOB_ID").is_some() && step.gres.is_none());
    let implied = match (
        given.read("ntasks-per-gpu", positive)?.or(of_job),
        per_task.map(|gres| gres.count as u32).sum(),
    ) {
        (Some(tasks), _) => GpuBinding::Shared(tasks),
        (None, each @ 1..) => GpuBinding::PerTask(each),
        _ if step.gres.is_some() => GpuBinding::All,
        _ => GpuBinding::AsJob,
    };
    let Some(entry) = given.last_of(&["gpu-bind", "tres-bind"]) else { return Ok(implied) };
    entry.read(|text| {
        let text = text.trim_start_matches("gres/gpu:").trim_start_matches("verbose").trim_start_matches(',');
        let (kind, list) = text.split_once(':').unwrap_or((text, ""));
        match kind {
            "" => Ok(implied),
            "closest" => Ok(GpuBinding::Closest),
            "none" => Ok(GpuBinding::All),
            "per_task" => positive(list).map(GpuBinding::PerTask),
            "single" => positive(list).map(GpuBinding::Shared),
            "map_gpu" => masks(list, |item| 1u64.checked_shl(item.parse().ok()?)),
            "mask_gpu" => masks(list, |item| u64::from_str_radix(item.trim_start_matches("0x"), 16).ok()),
            _ => {
                Err("the types are none, closest, per_task:N, single:N, map_gpu:LIST and mask_gpu:LIST"
                    .into())
            }
        }
    })
}

/// `0*2,1` repeats its first item.
fn masks(list: &str, mask: fn(&str) -> Option<u64>) -> Result<GpuBinding, Cause> {
    let mut all = Vec::new();
    for item in list.split(',') {
        let (item, count) = item.split_once('*').unwrap_or((item, "1"));
        let mask = mask(item).ok_or_else(|| format!("{item:?} names no GPUs"))?;
        all.extend(std::iter::repeat_n(mask, positive(count)? as usize).take(MAX_MASKS - all.len()));
    }
    Ok(GpuBinding::Masks(all))
}
