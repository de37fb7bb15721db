//! What the daemon knows of one run, which is also the note that it leaves with the keeper.

use crate::daemon::batch::Site;
use crate::daemon::hooks::{Fault, Hooks, Prepared};
use crate::keeper::protocol::{Enclosure, FRAMING, Helper, Key, Program};
use bytes::Bytes;
use muster_confine::Limits;
use muster_model::{GpuUse, JobSpec, Launch, Mount, RunEnd, RunId};
use muster_runtime::Hook;
use muster_slurm::task_env;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What the plugins give a run.
#[derive(Default, Serialize, Deserialize)]
pub struct Provision {
    /// None unsets.
    pub variables: Vec<(String, Option<String>)>,
    pub from_prologs: Vec<(String, Option<String>)>,
    pub hooks: Vec<Hooks>,
    /// If the run is confined.
    pub limits: Option<Limits>,
    /// Each by its UUID, with its use so far.
    pub gpus: Vec<(String, GpuUse)>,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub launch: Launch,
    pub spec: Arc<JobSpec>,
    pub provision: Provision,
    pub stage: Stage,
    /// The keeper has what the stage says without a note.
    #[serde(skip)]
    pub is_known: bool,
    /// It holds back only steps that have yet to start, and a daemon that restarts forgets those.
    #[serde(skip)]
    pub is_suspended: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Stage {
    /// There is a program only on the node that runs the script.
    Prolog {
        program: Option<Arc<Program>>,
        stopped: bool,
        suspended: bool,
    },
    /// The job was suspended during its prolog, so the script waits, with what the prolog gave.
    Suspended(Arc<Program>, Prepared),
    /// The script runs on another node.
    Ready,
    /// The keeper has the script, and will tell of its end.
    Started,
    /// Its script is over, if it had one here, and its steps are being ended.
    Closing(RunEnd),
    Epilog(RunEnd),
    /// What the epilog printed is being added to the job's output.
    Printing(RunEnd, Option<Fault>),
    Ended(RunEnd, Option<Fault>),
}

impl Run {
    /// Stands in for a run whose note cannot be read, so that its end can still be reported.
    pub fn bare(id: RunId, stage: Stage) -> Self {
        tracing::error!("the note on job {} cannot be read, so it will have no epilog", id.job);
        let job = muster_model::Job { id: id.job, attempt: id.attempt, ..Default::default() };
        let launch = Launch { job, batch: false, other_parts: Vec::new() };
        Self {
            launch,
            spec: Arc::default(),
            provision: Provision::default(),
            stage,
            is_known: false,
            is_suspended: false,
        }
    }

    pub fn id(&self) -> RunId {
        self.launch.job.run()
    }

    pub fn wants(&self, hook: Hook) -> bool {
        self.provision.hooks.iter().any(|hooks| hooks.wants(hook))
    }

    /// For its script or one of its steps, which has limits of its `own` within the job's.
    pub fn enclosure(&self, own: Limits) -> Option<Enclosure> {
        self.provision.limits.clone().map(|job| Enclosure { job, own })
    }

    /// Whether it may have processes here.
    pub fn is_under_way(&self) -> bool {
        matches!(self.stage, Stage::Ready | Stage::Started)
    }

    /// Of those GPUs that have been sampled.
    pub fn gpu_use(&self) -> Vec<GpuUse> {
        self.provision.gpus.iter().map(|(_, used)| used).filter(|used| used.samples > 0).cloned().collect()
    }

    pub fn helper(&self, site: &Site, key: Key, brief: Bytes, mounts: Vec<Mount>) -> Helper {
        let (owner, hostfile) = (self.spec.owner.clone(), task_env::hostfile(&self.launch).into());
        Helper { key, owner, program: site.helper.clone(), hostfile, brief, mounts, enclosure: None }
    }

    pub fn to_note(&self) -> Bytes {
        let mut note = Vec::with_capacity(1024);
        if let Err(error) = FRAMING.encode(&mut note, self) {
            tracing::error!("cannot write the note on job {}: {error}", self.launch.job.id);
        }
        note.into()
    }
}
