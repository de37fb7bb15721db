//! Adds `--container-image`, which runs a script or a step through Apptainer or a runtime with its options.

use muster_sdk::hooks::{Hook, Hooks, Job, Launch, Run};
use muster_sdk::{Manifest, Power, Settings};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Container {
    /// The program and its first arguments.
    runtime: Vec<String>,
    /// Added for a job that has GPUs.
    gpu_arguments: Vec<String>,
}

impl Default for Container {
    fn default() -> Self {
        Self { runtime: vec!["/usr/bin/apptainer".into(), "exec".into()], gpu_arguments: vec!["--nv".into()] }
    }
}

impl Hooks for Container {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::SetUp]
    }

    fn set_up(&mut self, _: &Job, run: &Run, launch: &Launch) -> Result<(), String> {
        let mounts = launch.option("container-mounts");
        let Some(image) = launch.option("container-image") else {
            return mounts.map_or(Ok(()), |_| Err("--container-mounts needs --container-image".into()));
        };
        if image.is_empty() || image.starts_with('-') {
            return Err(format!("{image:?} is not an image"));
        }
        let mut words = self.runtime.clone();
        if !run.devices("gpu").is_empty() {
            words.extend_from_slice(&self.gpu_arguments);
        }
        words.extend([launch.node_folder()].into_iter().chain(mounts).map(|paths| format!("--bind={paths}")));
        words.push(image);
        launch.wrap(&words)
    }
}

muster_sdk::export_hooks!(
    Container::default(),
    Manifest::new()
        .settings(&Container::default())
        .option("container-image", "IMAGE", "Run the script, or the step's tasks, in this container.")
        .option("container-mounts", "SOURCE[:TARGET],...", "Show these paths in the container.")
        .ask(Power::Program, "the container runtime, which runs as the job's owner")
);
