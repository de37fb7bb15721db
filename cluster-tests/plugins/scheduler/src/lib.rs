//! Starts whatever fits, and fails on marked jobs.

use muster_sdk::Settings;
use muster_sdk::scheduler::{Pass, Scheduler};
use muster_test_faults::{Faulty, MARK};

struct Plugin(Faulty);

impl Scheduler for Plugin {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.0.configure(settings)
    }

    fn schedule(&mut self, pass: &mut Pass) {
        while let Some(job) = pass.next_job() {
            let is_marked = job.class.choices.iter().flatten().any(|shape| shape.time_limit == MARK);
            let overbook = self.0.meet(is_marked);
            if let Some(mut placement) = pass.fit(&job, |_, _, _, _| {}) {
                placement.parts[0][0].units += 1000 * u32::from(overbook);
                let share = placement.parts[0][0];
                placement.parts[0]
                    .extend(std::iter::repeat_n(share, if overbook { self.0.bulk() - 1 } else { 0 }));
                pass.start(&job, placement);
            }
        }
    }
}

muster_sdk::export_scheduler!(Plugin(Faulty::default()), muster_test_faults::manifest());
