//! Adds `--gpu-mode` and `--gpu-clock`, undoes both after the job, and records which job has each GPU.

use muster_sdk::hooks::{Fault, Hook, Hooks, Job, Launch, Run};
use muster_sdk::powers::{self, files};
use muster_sdk::{Manifest, Power, Settings, store};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct GpuMode {
    nvidia_smi: String,
    mps_control: String,
    /// Gets a file for each busy GPU, with its job's id, as DCGM's exporter reads them.
    records: Option<String>,
    /// Gets a folder for the pipes of each MPS daemon.
    mps_folder: String,
}

impl Default for GpuMode {
    fn default() -> Self {
        Self {
            nvidia_smi: "/usr/bin/nvidia-smi".into(),
            mps_control: "/usr/bin/nvidia-cuda-mps-control".into(),
            records: None,
            mps_folder: "/run/muster-mps".into(),
        }
    }
}

/// What a prolog set out to change. It is stored first, so that even half of it is undone.
#[derive(Default, PartialEq, Deserialize, Serialize)]
struct Changes {
    mode: Option<String>,
    clock_mhz: Option<u32>,
    mps_pipes: Option<String>,
}

impl GpuMode {
    fn wanted(&self, job: &Job, run: &Run) -> Result<Changes, String> {
        let asked = job.option("gpu-mode").map(|mode| mode.to_lowercase());
        let mode = match asked.as_deref() {
            None => None,
            Some("shared") => Some("DEFAULT"),
            Some("exclusive" | "mps") => Some("EXCLUSIVE_PROCESS"),
            Some("prohibited") => Some("PROHIBITED"),
            Some(other) => {
                return Err(format!("--gpu-mode is shared, exclusive, prohibited or mps, and not {other:?}"));
            }
        };
        let clock = job
            .option("gpu-clock")
            .map(|mhz| mhz.parse().map_err(|_| format!("--gpu-clock is a number of MHz, and not {mhz:?}")));
        let mps_pipes =
            (asked.as_deref() == Some("mps")).then(|| format!("{}/{}", self.mps_folder, run.id()));
        Ok(Changes { mode: mode.map(String::from), clock_mhz: clock.transpose()?, mps_pipes })
    }

    fn smi(&self, run: &Run, argument: String) -> Result<(), String> {
        let gpus: Vec<_> = run.devices("gpu").iter().map(u32::to_string).collect();
        powers::run(&self.nvidia_smi, &[format!("--id={}", gpus.join(",")), argument], &[], &[]).map(drop)
    }

    fn mps(&self, run: &Run, pipes: &str, arguments: &[&str], input: &[u8]) -> Result<(), String> {
        let mut environment = run.environment();
        environment.push(("CUDA_MPS_PIPE_DIRECTORY".into(), pipes.into()));
        powers::run(&self.mps_control, arguments, &environment, input).map(drop)
    }

    fn each_record(&self, run: &Run, act: impl Fn(&str) -> Result<(), String>) -> Result<(), String> {
        let Some(folder) = &self.records else { return Ok(()) };
        run.devices("gpu").iter().try_for_each(|gpu| act(&format!("{folder}/{gpu}")))
    }
}

impl Hooks for GpuMode {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Prolog, Hook::SetUp, Hook::Epilog]
    }

    fn prolog(&mut self, job: &Job, run: &Run) -> Result<Vec<(String, String)>, Fault> {
        self.each_record(run, |path| files::write(path, format!("{}\n", run.id()).as_bytes(), false))
            .map_err(Fault::Node)?;
        let changes = self.wanted(job, run).map_err(Fault::Job)?;
        if changes == Changes::default() {
            return Ok(Vec::new());
        }
        if run.devices("gpu").is_empty() {
            return Err(Fault::Job("--gpu-mode and --gpu-clock need a GPU on each node".into()));
        }
        store::set(&run.id().to_string(), &changes).map_err(Fault::Node)?;
        changes
            .mode
            .map(|mode| self.smi(run, format!("--compute-mode={mode}")))
            .transpose()
            .map_err(Fault::Node)?;
        // The user chose the number, so a GPU that refuses it is not at fault.
        changes
            .clock_mhz
            .map(|mhz| self.smi(run, format!("--lock-gpu-clocks={mhz},{mhz}")))
            .transpose()
            .map_err(Fault::Job)?;
        let Some(pipes) = changes.mps_pipes else { return Ok(Vec::new()) };
        files::make_folder(&pipes, 0o755, None)
            .and_then(|()| self.mps(run, &pipes, &["-d"], &[]))
            .map_err(Fault::Node)?;
        // An MPS client numbers the daemon's GPUs from 0.
        let visible: Vec<_> = (0..run.devices("gpu").len()).map(|at| at.to_string()).collect();
        Ok(vec![
            ("CUDA_MPS_PIPE_DIRECTORY".into(), pipes),
            ("CUDA_VISIBLE_DEVICES".into(), visible.join(",")),
        ])
    }

    fn set_up(&mut self, job: &Job, _: &Run, launch: &Launch) -> Result<(), String> {
        let differing =
            ["gpu-mode", "gpu-clock"].into_iter().find(|name| launch.option(name) != job.option(name));
        differing.map_or(Ok(()), |name| {
            Err(format!("--{name} is for a whole job, so give it to sbatch or salloc"))
        })
    }

    fn epilog(&mut self, _: &Job, run: &Run) -> Result<(), Fault> {
        let key = run.id().to_string();
        let undo = || {
            self.each_record(run, files::remove)?;
            let Some(Changes { mode, clock_mhz, mps_pipes }) = store::get(&key)? else { return Ok(()) };
            mps_pipes
                .map(|pipes| self.mps(run, &pipes, &[], b"quit\n").and_then(|()| files::remove(&pipes)))
                .transpose()?;
            clock_mhz.map(|_| self.smi(run, "--reset-gpu-clocks".into())).transpose()?;
            mode.map(|_| self.smi(run, "--compute-mode=DEFAULT".into())).transpose()?;
            store::remove(&key)
        };
        undo().map_err(Fault::Node)
    }
}

muster_sdk::export_hooks!(
    GpuMode::default(),
    Manifest::new()
        .settings(&GpuMode::default())
        .option(
            "gpu-mode",
            "shared|exclusive|prohibited|mps",
            "How processes may share each of the job's GPUs."
        )
        .option("gpu-clock", "MHZ", "Lock the clocks of the job's GPUs.")
        .ask(Power::Program, "nvidia-smi, and MPS's control program")
        .ask(Power::Folder, "the records, and MPS's pipes")
        .ask(Power::Drain, "for a node whose GPUs cannot be set or reset")
);

#[cfg(test)]
mod tests {
    use super::*;
    use muster_sdk::testing::{fake_program, take_commands};

    #[test]
    fn a_prolog_that_fails_halfway_is_still_undone() {
        let (job, run) =
            (Job::default(), Run { devices: [("gpu".into(), vec![1, 3])].into(), ..Run::default() });
        job.set_option("gpu-clock", Some("99999"));
        fake_program("/usr/bin/nvidia-smi", 2, "not supported");
        assert!(matches!(GpuMode::default().prolog(&job, &run), Err(Fault::Job(_))));
        fake_program("/usr/bin/nvidia-smi", 0, "");
        GpuMode::default().epilog(&job, &run).unwrap();
        assert_eq!(take_commands()[1..], ["/usr/bin/nvidia-smi --id=1,3 --reset-gpu-clocks"]);
    }
}
