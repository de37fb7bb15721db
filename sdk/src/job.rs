//! A job's request. Its getters give `None` where nobody has given a value.

pub use crate::host::jobs::{Gres, Job, License, Memory, NodeCount, Per};

impl Job {
    pub fn in_partition(&self, name: &str) -> bool {
        self.partitions().iter().any(|partition| partition == name)
    }

    /// The sum of the counts asked for of one resource, whether for each node, task or the job.
    pub fn gres_count(&self, name: &str) -> u64 {
        self.gres()
            .iter()
            .filter(|gres| gres.name == name)
            .map(|gres| gres.count)
            .fold(0, u64::saturating_add)
    }
}
