use muster_sdk::admission::{Admission, Job, Verdict};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};

/// GPU nodes are for jobs that use a GPU. Its fields are its settings.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct GpuOnly {
    partition: String,
}

impl Default for GpuOnly {
    fn default() -> Self {
        Self { partition: "gpu".into() }
    }
}

impl Admission for GpuOnly {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn submit(&mut self, job: &mut Job) -> Verdict {
        if job.in_partition(&self.partition) && job.gres_count("gpu") == 0 {
            return Verdict::refuse(format!("the {} partition needs --gres=gpu:N", self.partition));
        }
        Verdict::accept()
    }
}

muster_sdk::export_admission!(GpuOnly::default(), Manifest::new().settings(&GpuOnly::default()));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gpu_partition_needs_a_gpu() {
        let mut job = Job::default();
        assert_eq!(GpuOnly::default().submit(&mut job).refusal(), None);
        job.set_partitions(&["gpu".into()]);
        assert_eq!(
            GpuOnly::default().submit(&mut job).refusal(),
            Some("the gpu partition needs --gres=gpu:N")
        );
    }
}
