//! What a parallel program is told of its job and its step, and the names of its tasks' files.

use crate::job_env::{self, repeats};
use crate::job_files;
use crate::spelling::joined;
use muster_model::{
    Job, JobId, JobSpec, Launch, Step, StepLaunch, StepShare, StopCause, Timestamp, hostlist,
};
use muster_step::Variables;
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Says which values of `MASTER_ADDR` and `MASTER_PORT` are Muster's own, and for which job.
const MASTER_MARK: &str = "MUSTER_MASTER";
/// Below the ports that the kernel hands out.
const FIRST_MASTER_PORT: u32 = 20_000;
/// What [`job_env::variables`] gives that is true only of a batch script.
const BATCH_ONLY: [&str; 7] = [
    "ENVIRONMENT",
    "HOSTNAME",
    "SLURMD_NODENAME",
    "SLURM_NODEID",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_GTIDS",
];

/// A step on one of its nodes.
pub struct Place<'a> {
    pub cluster: &'a str,
    pub job: &'a Launch,
    pub spec: &'a JobSpec,
    pub step: &'a StepLaunch,
    pub share: &'a StepShare,
}

impl Place<'_> {
    fn own_step(&self) -> &Step {
        &self.step.world[self.step.part]
    }

    fn shares(&self) -> impl Iterator<Item = &StepShare> {
        self.step.world.iter().flat_map(|step| &step.nodes)
    }

    fn node_id(&self) -> usize {
        self.shares().position(|share| std::ptr::eq(share, self.share)).unwrap_or(0)
    }
}

/// The job's variables for a process that is not its batch script. `node` may be none of the job's.
pub fn job_variables(cluster: &str, node: &str, launch: &Launch, spec: &JobSpec) -> Variables {
    let all = job_env::variables(cluster, node, launch, spec).into_iter();
    all.filter(|(name, _)| !BATCH_ONLY.contains(&name.as_str()))
        .map(|(name, value)| (name, Some(value)))
        .collect()
}

/// For all of a step's tasks on a node. `given` looks in the environment that the client sent.
pub fn step_variables(place: &Place, keep_counts: bool, given: impl Fn(&str) -> Option<String>) -> Variables {
    let (step, share) = (place.own_step(), place.share);
    let mut all = job_variables(place.cluster, &share.node, place.job, place.spec);
    let shares: Vec<&StepShare> = place.shares().collect();
    let tasks: u32 = place.step.world.iter().map(Step::tasks).sum();
    let per_node = repeats(&shares, |share| share.ranks.len() as u32);
    let gpus = share.gres.iter().filter(|gres| gres.name == "gpu");
    let gpu_count = Some(gpus.clone().map(|gres| gres.count).sum::<u64>()).filter(|&count| count > 0);
    let mut set = |names: &str, value: Option<String>| {
        all.extend(names.split(' ').map(|name| (name.into(), value.clone())))
    };

    set("SLURM_STEP_ID SLURM_STEPID", Some(step.id.number.to_string()));
    set("SLURM_STEP_NODELIST", Some(hostlist::fold(shares.iter().map(|share| &share.node))));
    set("SLURM_STEP_NUM_NODES", Some(shares.len().to_string()));
    set("SLURM_STEP_NUM_TASKS", Some(tasks.to_string()));
    set("SLURM_STEP_TASKS_PER_NODE", Some(per_node.clone()));
    set("SLURMD_NODENAME", Some(share.node.clone()));
    set("SLURM_NODEID", Some(place.node_id().to_string()));
    set("SLURM_GTIDS", Some(joined(&share.ranks, ",").to_string()));
    set("SLURM_CPUS_ON_NODE", Some(share.cpus().to_string()));
    set("SLURM_GPUS_ON_NODE", gpu_count.map(|count| count.to_string()));
    set("SLURM_STEP_GPUS", gpu_count.map(|_| joined(gpus.flat_map(|gres| &gres.devices), ",").to_string()));
    if step.cpus_per_task > 1 || place.spec.request.cpus_per_task.is_some() {
        set("SLURM_CPUS_PER_TASK", Some(step.cpus_per_task.to_string()));
    }
    if !keep_counts {
        set("SLURM_NTASKS SLURM_NPROCS", Some(tasks.to_string()));
        set("SLURM_NNODES", Some(shares.len().to_string()));
        set("SLURM_TASKS_PER_NODE", Some(per_node));
    }
    let job = &place.job.job;
    all.extend(match job.het {
        // The parts have only the step in common.
        Some(het) => master(het.leader, shares.first().map(|first| (&*first.node, &*first.cpu_ids)), given),
        None => master_variables(job, given),
    });
    all
}

/// `step` is such as `12.0` or `12.batch`. Tools look for the words up to the first full stop.
pub fn oom_notice(kills: u32, step: &str) -> String {
    let plural = if kills == 1 { "" } else { "s" };
    format!(
        "Detected {kills} oom_kill event{plural} in StepId={step}. Out Of Memory: ask for more with --mem."
    )
}

pub fn task_variables(local: usize, rank: u32) -> [(&'static str, String); 2] {
    [("SLURM_PROCID", rank.to_string()), ("SLURM_LOCALID", local.to_string())]
}

/// `MASTER_ADDR` and `MASTER_PORT` for a job of several nodes, unless the user has set them.
pub fn master_variables(job: &Job, given: impl Fn(&str) -> Option<String>) -> Variables {
    let shares = job.allocation.as_ref().map_or(&[][..], |given| &given.nodes);
    let first = shares.first().filter(|_| shares.len() > 1 || job.het.is_some());
    master(
        job.het.map_or(job.id, |het| het.leader),
        first.map(|first| (&*first.node, &*first.cpu_ids)),
        given,
    )
}

/// No two jobs on a node have the same first CPU, so a port that follows from it needs no bookkeeping.
fn master(
    job: JobId,
    first: Option<(&str, &[(u32, u32)])>,
    given: impl Fn(&str) -> Option<String>,
) -> Variables {
    let mark = given(MASTER_MARK).unwrap_or_default();
    let mut marked = mark.split(' ');
    if marked.next().is_some_and(|id| id.parse() == Ok(job.0)) || (mark.is_empty() && first.is_none()) {
        return Vec::new();
    }
    let port =
        |cpus: &[(u32, u32)]| (FIRST_MASTER_PORT + cpus.first().map_or(0, |range| range.0)).to_string();
    let (address, port) = first.map(|(node, cpus)| (node.to_owned(), port(cpus))).unzip();
    let mut all = vec![(
        MASTER_MARK.to_owned(),
        address.as_ref().zip(port.as_ref()).map(|(a, p)| format!("{job} {a} {p}")),
    )];
    for (name, value) in [("MASTER_ADDR", address), ("MASTER_PORT", port)] {
        // What an enclosing job was given is not the user's choice.
        let enclosing = marked.next();
        if given(name).is_none_or(|set| Some(&*set) == enclosing) {
            all.push((name.into(), value));
        }
    }
    all
}

/// A line for each task, which is a form that every `mpirun` reads.
pub fn hostfile(launch: &Launch) -> String {
    let jobs = [&launch.job].into_iter().chain(launch.other_parts.iter().map(|(job, _)| job));
    let shares = jobs.flat_map(|job| &job.allocation).flat_map(|given| &given.nodes);
    shares.map(|share| format!("{}\n", share.node).repeat(share.tasks.max(1) as usize)).collect()
}

pub fn file_name(pattern: &str, place: &Place, rank: u32) -> String {
    let task = job_files::Task { step: place.own_step().id.number, node_id: place.node_id(), rank };
    job_files::expand(pattern, &place.job.job, place.spec, &place.share.node, Some(task))
}

/// Makes missing folders. Every write goes to the end, since several processes may share the file.
pub fn create_output(path: &Path, append: bool) -> io::Result<File> {
    let flags = nix::libc::O_APPEND | nix::libc::O_NOCTTY;
    let open = || File::options().write(true).create(true).truncate(!append).custom_flags(flags).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            std::fs::create_dir_all(folder).and_then(|()| open())
        }
        (file, _) => file,
    }
}

pub fn stop_notice(step: &Step, node: &str, cause: StopCause, at: Timestamp) -> Option<String> {
    job_files::cancelled(format_args!("STEP {}.{}", step.id.run.job, step.id.number), node, cause, at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn master_of(first: Option<(&str, &[(u32, u32)])>, given: &[(&str, &str)]) -> String {
        let given =
            |name: &str| given.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
        let all = master(JobId(9), first, given).into_iter().filter(|(name, _)| name != MASTER_MARK);
        all.map(|(name, value)| format!("{name}={} ", value.as_deref().unwrap_or("-"))).collect()
    }

    #[test]
    fn the_masters_address_yields_to_the_user_and_not_to_an_enclosing_job() {
        let (first, enclosing) = (Some(("n1", &[(8, 11)][..])), (MASTER_MARK, "4 n7 20002"));
        assert_eq!(master_of(first, &[]), "MASTER_ADDR=n1 MASTER_PORT=20008 ");
        assert_eq!(
            master_of(first, &[enclosing, ("MASTER_ADDR", "n7"), ("MASTER_PORT", "1")]),
            "MASTER_ADDR=n1 "
        );
        assert_eq!(
            master_of(None, &[enclosing, ("MASTER_ADDR", "n7"), ("MASTER_PORT", "1")]),
            "MASTER_ADDR=- "
        );
        assert_eq!(master_of(first, &[(MASTER_MARK, "9 n1 20008")]), "");
    }
}
