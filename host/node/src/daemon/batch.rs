//! A batch job, put in the terms that the keeper takes.

use crate::keeper::environment::{entries, name_of, push};
use crate::keeper::protocol::{Program, Start};
use bytes::Bytes;
use muster_model::{Digest, JobSpec, Launch, TaskSetup};
use muster_slurm::{job_env, job_files, task_env};
use muster_wire::SOCKET_VARIABLE;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const DEFAULT_UMASK: u32 = 0o022;

/// What is the same for every job on the node.
#[derive(Clone, Default)]
pub struct Site {
    pub cluster: String,
    pub node: String,
    pub socket: PathBuf,
    /// The program that runs steps.
    pub helper: PathBuf,
    pub kill_wait_seconds: u32,
    pub cpus: u32,
    /// The options that some plugin acts on.
    pub options: Vec<String>,
}

impl Site {
    /// The cause, if one of these would be ignored.
    pub fn unserved<'a>(&self, options: impl IntoIterator<Item = &'a String>) -> Option<String> {
        let option = options.into_iter().find(|name| !self.options.contains(name))?;
        Some(format!("no plugin on {} serves --{}", self.node, option.escape_debug()))
    }
}

pub fn program(spec: &JobSpec, script: Bytes, submitted: &[u8]) -> Program {
    let request = &spec.request;
    let mut environment = Vec::with_capacity(submitted.len());
    for entry in entries(submitted).filter(|entry| !job_env::is_inherited(name_of(entry))) {
        environment.extend_from_slice(entry.to_bytes_with_nul());
    }
    Program {
        owner: spec.owner.clone(),
        digest: spec.origin.as_ref().map_or_else(|| Digest::of(&script), |origin| origin.script),
        script,
        arguments: request.arguments.clone().unwrap_or_default(),
        environment: environment.into(),
        login_environment: request.login_environment.unwrap_or(false),
        work_dir: request.work_dir.clone().unwrap_or_default(),
        umask: request.umask.unwrap_or(DEFAULT_UMASK),
    }
}

/// `from_plugins` go on top of the job's other variables.
pub fn start(
    site: &Site,
    launch: &Launch,
    spec: &JobSpec,
    submitted: &[u8],
    from_plugins: &[(String, Option<String>)],
    script: TaskSetup,
    note: Bytes,
) -> Start {
    let mut variables = Vec::with_capacity(2048);
    for (name, value) in job_env::variables(&site.cluster, &site.node, launch, spec) {
        push(&mut variables, &name, Some(value.as_bytes()));
    }
    push(&mut variables, SOCKET_VARIABLE, Some(site.socket.as_os_str().as_bytes()));
    let given = |name: &str| {
        let entry = entries(submitted).find(|entry| name_of(entry) == name.as_bytes())?;
        Some(entry.to_string_lossy().split_once('=')?.1.to_owned())
    };
    for (name, value) in
        task_env::master_variables(&launch.job, given).iter().chain(from_plugins).chain(&script.variables)
    {
        push(&mut variables, name, value.as_deref().map(str::as_bytes));
    }
    let job_files::JobFiles { stdin, stdout, stderr } = job_files::paths(&launch.job, spec, &site.node);
    let append = spec.request.append_output.unwrap_or(launch.job.attempt > 0);
    let hostfile = task_env::hostfile(launch).into();
    Start {
        key: launch.job.run().into(),
        hostfile,
        note,
        variables: variables.into(),
        stdin,
        stdout,
        stderr,
        append,
        mounts: script.mounts,
        prefix: script.prefix,
        printed: script.printed,
        enclosure: None,
    }
}
