//! What the HTTP API shares with the commands: the schema of `--json`, Slurm's words, and `sbatch`'s options.

pub use crate::json::SCHEMA;
pub use crate::json::cluster::{config, license, reservation, statistics};
pub use crate::json::node::node;
pub use crate::node_state::{NodeState, partitions_by_node, used_shares};
pub use crate::sbatch::RemoteJob;
pub use crate::spelling::words::{refusal as refusal_words, state as state_word};
pub use crate::why::as_json as why;

use crate::job_row::{Context, JobRow};
use crate::spelling::{Cause, array, words};
use crate::{json, switch_tree};
use muster_model::{ClusterView, JobPage, JobRef, JobState};
use serde_json::Value;
use std::rc::Rc;

/// Of the cluster, only its name and settings are used.
pub fn jobs(page: &JobPage, cluster: &ClusterView) -> Vec<Value> {
    let cluster =
        ClusterView { name: cluster.name.clone(), settings: cluster.settings.clone(), ..Default::default() };
    let context = Rc::new(Context { cluster, units: Default::default() });
    let row =
        |job| Some(JobRow::new(Clone::clone(job), page.spec_of(job)?.clone(), page.now, context.clone()));
    page.jobs.iter().filter_map(row).map(|row| json::job::job(&row)).collect()
}

pub fn partitions(cluster: &ClusterView) -> Vec<Value> {
    cluster.partitions.iter().map(json::cluster::partition).collect()
}

pub fn switches(cluster: &ClusterView) -> Vec<Value> {
    switch_tree::resolve(&cluster.switches).iter().map(json::cluster::switch).collect()
}

/// `12`, `12_3`, `12_[4-9]` or `12+1`.
pub fn job_ref(id: &str) -> Result<JobRef, String> {
    array::job(id).map_err(|Cause(cause)| format!("{id:?} is no job id: {cause}"))
}

/// A list as `squeue --states` takes it.
pub fn states(list: &str) -> Result<Vec<JobState>, String> {
    let states = words::parse_states(list).map_err(|Cause(cause)| cause)?;
    if states.is_empty() { Err(format!("no job is ever in the state {list:?}")) } else { Ok(states) }
}
