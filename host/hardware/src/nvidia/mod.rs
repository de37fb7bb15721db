//! NVIDIA's GPUs.
//!
//! NVML runs in a process of its own, which ends after each look. So a call that hangs or crashes costs
//! nothing, an upgraded driver is picked up, and no open handle stands in the way of resetting a GPU.

mod nvml;

pub use nvml::probe;

use crate::root::{Root, value_of};
use crate::{Sample, Sighting};
use muster_model::{Gpu, GpuInstance};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// The argument that makes `musterd` ask NVML.
pub const PROBE_COMMAND: &str = "nvml";
/// Without the persistence daemon, starting NVML takes a second or so for each GPU.
const PATIENCE: Duration = Duration::from_secs(15);
/// How often a machine that has no driver is asked again, unless the driver shows up in procfs.
const RETRY_EVERY: Duration = Duration::from_secs(300);
const DRIVER: &str = "/proc/driver/nvidia";

/// The probe prints one on each line.
#[derive(Serialize, Deserialize)]
enum Finding {
    NoDriver,
    Gpu(Box<Found>),
    Trouble(String),
    Done,
}

#[derive(Default, Serialize, Deserialize)]
struct Found {
    gpu: Gpu,
    minor: u32,
    /// For each MIG instance, the ids of its GPU instance and its compute instance.
    instance_ids: Vec<(u32, u32)>,
    samples: Vec<Sample>,
}

pub struct Prober {
    program: PathBuf,
    /// A probe that was killed and has not died, with what it had found.
    stuck: Option<(Child, Sighting)>,
    no_driver_at: Option<Instant>,
    has_seen_driver: bool,
}

impl Prober {
    pub fn new(program: PathBuf) -> Self {
        Self { program, stuck: None, no_driver_at: None, has_seen_driver: false }
    }

    pub fn look(&mut self, root: &Root) -> Sighting {
        self.stuck.take_if(|(probe, _)| !matches!(probe.try_wait(), Ok(None)));
        if let Some((_, last)) = &self.stuck {
            return Sighting { samples: Vec::new(), ..last.clone() };
        }
        let was_just_asked = self.no_driver_at.is_some_and(|at| at.elapsed() < RETRY_EVERY);
        if was_just_asked && !self.has_seen_driver && !root.path(DRIVER).exists() {
            return Sighting::default();
        }
        let trouble = |error| Sighting {
            trouble: Some(format!("cannot run {} to ask NVML: {error}", self.program.display())),
            ..Sighting::default()
        };
        match Command::new(&self.program)
            .arg(PROBE_COMMAND)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
        {
            Ok(probe) => self.listen(probe, root),
            Err(error) => trouble(error),
        }
    }

    fn listen(&mut self, mut probe: Child, root: &Root) -> Sighting {
        let (sender, findings) = mpsc::channel();
        let lines = probe
            .stdout
            .take()
            .into_iter()
            .flat_map(|output| BufReader::new(output).lines().map_while(io::Result::ok));
        std::thread::spawn(move || {
            lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|it| sender.send(it))
        });

        let (mut sighting, deadline) = (Sighting::default(), Instant::now() + PATIENCE);
        let (mut troubles, mut is_done) = (Vec::new(), false);
        self.no_driver_at = None;
        let end = loop {
            match findings.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Finding::Gpu(found)) => {
                    self.has_seen_driver = true;
                    sighting.samples.extend_from_slice(&found.samples);
                    sighting.gpus.push(locate(*found, root));
                }
                Ok(Finding::NoDriver) => self.no_driver_at = Some(Instant::now()),
                Ok(Finding::Trouble(trouble)) => troubles.push(trouble),
                Ok(Finding::Done) => is_done = true,
                Err(end) => break end,
            }
        };
        troubles.sort();
        troubles.extend((!is_done).then(|| match end {
            RecvTimeoutError::Timeout => format!("NVML did not answer in {} s", PATIENCE.as_secs()),
            RecvTimeoutError::Disconnected => "NVML crashed".into(),
        }));
        sighting.trouble = (!troubles.is_empty()).then(|| troubles.join("; "));
        let _ = probe.kill();
        self.stuck = Some((probe, sighting.clone()));
        sighting
    }
}

/// Adds what the kernel knows.
fn locate(Found { mut gpu, minor, instance_ids, .. }: Found, root: &Root) -> Gpu {
    gpu.file = format!("/dev/nvidia{minor}");
    gpu.slot = root.slot(&gpu.slot.address);
    for (GpuInstance { files, .. }, (instance, compute)) in
        gpu.instances.iter_mut().flatten().zip(instance_ids)
    {
        let folder = format!("{DRIVER}/capabilities/gpu{minor}/mig/gi{instance}");
        let file = |access| {
            let minor: u32 = value_of(&root.text(access)?, "DeviceFileMinor:")?;
            Some(format!("/dev/nvidia-caps/nvidia-cap{minor}"))
        };
        *files = [format!("{folder}/access"), format!("{folder}/ci{compute}/access")]
            .into_iter()
            .filter_map(file)
            .collect();
    }
    gpu
}
