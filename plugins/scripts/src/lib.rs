//! Runs a site's existing Prolog and Epilog programs, with the variables that Slurm gives them.

use muster_sdk::hooks::{Fault, Hook, Hooks, Job, Run};
use muster_sdk::{Manifest, Power, Settings, powers};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Scripts {
    prolog: Vec<String>,
    epilog: Vec<String>,
}

impl Hooks for Scripts {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn hooks(&self) -> Vec<Hook> {
        let all = [(Hook::Prolog, &self.prolog), (Hook::Epilog, &self.epilog)];
        all.into_iter().filter(|(_, programs)| !programs.is_empty()).map(|(hook, _)| hook).collect()
    }

    fn prolog(&mut self, job: &Job, run: &Run) -> Result<Vec<(String, String)>, Fault> {
        run_all("prolog", &self.prolog, job, run).map(|()| Vec::new())
    }

    fn epilog(&mut self, job: &Job, run: &Run) -> Result<(), Fault> {
        run_all("epilog", &self.epilog, job, run)
    }
}

/// As in Slurm, a program that fails puts the node at fault.
fn run_all(stage: &str, programs: &[String], job: &Job, run: &Run) -> Result<(), Fault> {
    let environment = environment(stage, job, run);
    let outcome =
        programs.iter().try_for_each(|program| powers::run(program, &[""; 0], &environment, &[]).map(drop));
    outcome.map_err(|error| Fault::Node(format!("{stage} failed: {error}")))
}

fn environment(stage: &str, job: &Job, run: &Run) -> Vec<(String, String)> {
    let number = |value: u32| Some(value.to_string());
    let gpus: Vec<String> = run.devices("gpu").iter().map(u32::to_string).collect();
    let (code, signal) = (run.exit_code(), run.signal());
    let exit = code.or(signal).map(|_| (u32::from(code.unwrap_or(0)), u32::from(signal.unwrap_or(0))));
    let variables = [
        ("SLURM_SCRIPT_CONTEXT", Some(format!("{stage}_slurmd"))),
        ("SLURM_CLUSTER_NAME", Some(run.cluster())),
        ("SLURMD_NODENAME", run.node()),
        ("SLURM_JOB_ID", number(run.id())),
        ("SLURM_JOBID", number(run.id())),
        ("SLURM_ARRAY_JOB_ID", run.array_task().and_then(|(array, _)| number(array))),
        ("SLURM_ARRAY_TASK_ID", run.array_task().and_then(|(_, task)| number(task))),
        ("SLURM_JOB_UID", number(job.uid())),
        ("SLURM_UID", number(job.uid())),
        ("SLURM_JOB_GID", number(job.gid())),
        ("SLURM_JOB_USER", Some(job.user())),
        ("SLURM_JOB_NAME", job.name()),
        ("SLURM_JOB_ACCOUNT", job.account()),
        ("SLURM_JOB_QOS", job.qos()),
        ("SLURM_JOB_COMMENT", job.comment()),
        ("SLURM_JOB_CONSTRAINTS", job.constraint()),
        ("SLURM_WCKEY", job.wckey()),
        ("SLURM_JOB_WORK_DIR", job.work_dir()),
        ("SLURM_JOB_PARTITION", run.partition()),
        ("SLURM_JOB_NODELIST", Some(run.node_list())),
        ("SLURM_NODELIST", Some(run.node_list())),
        ("SLURM_JOB_NUM_NODES", number(run.node_count())),
        ("SLURM_JOB_RESTART_COUNT", number(run.attempt())),
        ("SLURM_JOB_START_TIME", run.started().map(|start| start.to_string())),
        ("SLURM_JOB_GPUS", (!gpus.is_empty()).then(|| gpus.join(","))),
        ("SLURM_JOB_EXIT_CODE", exit.and_then(|(code, signal)| number(code << 8 | signal))),
        ("SLURM_JOB_EXIT_CODE2", exit.map(|(code, signal)| format!("{code}:{signal}"))),
    ];
    let given = variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    given.chain(run.environment()).collect()
}

muster_sdk::export_hooks!(
    Scripts::default(),
    Manifest::new()
        .settings(&Scripts::default())
        .ask(Power::Program, "the prologs and epilogs")
        .ask(Power::Drain, "for a node on which one fails")
);
