//! Keeps the gpu partition for jobs that use a GPU, and fails on marked jobs.

use muster_sdk::Settings;
use muster_sdk::admission::{Admission, Job, Verdict};
use muster_test_faults::{Faulty, MARK};

struct Plugin(Faulty);

impl Admission for Plugin {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.0.configure(settings)
    }

    fn submit(&mut self, job: &mut Job) -> Verdict {
        if self.0.meet(job.time_limit() == Some(MARK)) {
            job.set_tasks(Some(0));
            if self.0.bulk() > 1 {
                job.set_comment(Some(&"word ".repeat(self.0.bulk())));
                return Verdict::Accept(vec!["warning".into(); self.0.bulk()]);
            }
        }
        if job.in_partition("gpu") && job.gres_count("gpu") == 0 {
            return Verdict::refuse("the gpu partition needs --gres=gpu:N");
        }
        let count = || muster_sdk::store::update("count", |count: u32| count + 1).unwrap().to_string();
        job.set_comment(Some(&if job.name().as_deref() == Some("count") {
            count()
        } else {
            "reviewed".into()
        }));
        Verdict::warn("this job was reviewed")
    }
}

muster_sdk::export_admission!(Plugin(Faulty::default()), muster_test_faults::manifest());
