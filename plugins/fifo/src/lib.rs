//! Starts jobs strictly in priority order. A job that waits holds up the rest of its partition.

use muster_sdk::scheduler::{Pass, Reason, Scheduler};

struct Fifo;

impl Scheduler for Fifo {
    fn schedule(&mut self, pass: &mut Pass) {
        let mut blocked = Vec::new();
        while let Some(job) = pass.next_job() {
            let partitions = || job.class.choices.iter().flatten().map(|shape| shape.partition);
            if partitions().all(|partition| blocked.contains(&partition)) {
                continue;
            }
            let placement = pass.fit(&job, |_, shape, _, offers| {
                if blocked.contains(&shape.partition) {
                    offers.clear();
                }
            });
            match placement {
                Some(placement) => pass.start(&job, placement),
                None if !pass.has_licenses(&job) => pass.wait(&job, Reason::Licenses, None),
                // A job whose nodes are down would stop its partition until they return.
                None if !pass.could_ever_start(&job) => {}
                None => {
                    blocked.extend(partitions());
                    pass.wait(&job, Reason::Resources, None);
                }
            }
        }
    }
}

muster_sdk::export_scheduler!(Fifo);
