//! Kills what a user's last job left on a node, and drains the node if a process still holds the job's GPUs.

use muster_sdk::hooks::{Fault, Hook, Hooks, Job, Run};
use muster_sdk::{Manifest, Power, Settings, log, powers};
use serde::{Deserialize, Serialize};

const KILL: u8 = 9;
/// A process takes a moment to die, and may fork as it does.
const MAX_ROUNDS: usize = 1000;

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Leftovers {
    /// Users below this are the system's, and are left alone.
    first_uid: u32,
    nvidia_smi: Option<String>,
}

impl Default for Leftovers {
    fn default() -> Self {
        Self { first_uid: 1000, nvidia_smi: None }
    }
}

impl Hooks for Leftovers {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Epilog]
    }

    fn epilog(&mut self, job: &Job, run: &Run) -> Result<(), Fault> {
        if run.last_of_user() && job.uid() >= self.first_uid {
            for round in 0..MAX_ROUNDS {
                match run.signal_leftovers(KILL).map_err(Fault::Job)? {
                    0 => break,
                    count if round == 0 => log::info(&format!(
                        "killed {count} of {}'s processes after job {}",
                        job.user(),
                        run.id()
                    )),
                    _ => {}
                }
            }
        }
        let gpus: Vec<_> = run.devices("gpu").iter().map(u32::to_string).collect();
        let Some(nvidia_smi) = self.nvidia_smi.as_ref().filter(|_| !gpus.is_empty() || run.whole_node())
        else {
            return Ok(());
        };
        let mut query = vec!["--query-compute-apps=pid".to_owned(), "--format=csv,noheader".into()];
        query.extend((!run.whole_node()).then(|| format!("--id={}", gpus.join(","))));
        match powers::run(nvidia_smi, &query, &[], &[]).map_err(Fault::Node)?.split_whitespace().next() {
            Some(pid) => Err(Fault::Node(format!("process {pid} still holds a GPU after job {}", run.id()))),
            None => Ok(()),
        }
    }
}

muster_sdk::export_hooks!(
    Leftovers::default(),
    Manifest::new()
        .settings(&Leftovers::default())
        .ask(Power::Signals, "to kill what is left")
        .ask(Power::Program, "nvidia-smi")
        .ask(Power::Drain, "for a node whose GPU is still held")
);
