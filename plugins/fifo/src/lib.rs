//! Starts jobs strictly in priority order. A job that waits holds up the rest of its partition.

use muster_sdk::scheduler::{Pass, Reason, Scheduler, Shape};

struct Fifo;

impl Scheduler for Fifo {
    fn schedule(&mut self, pass: &mut Pass) {
        let mut blocked = Vec::new();
        while let Some(job) = pass.next_job() {
            // A reservation has a line of its own.
            let line = |shape: &Shape| (shape.partition, shape.reservation);
            if job.shapes().all(|shape| blocked.contains(&line(shape))) {
                continue;
            }
            let placement = pass.fit(&job, |_, shape, _, offers| {
                if blocked.contains(&line(shape)) {
                    offers.clear();
                }
            });
            match placement {
                Some(placement) => pass.start(&job, placement),
                None if !pass.within_limits(&job) => pass.book_limit(&job),
                None if pass.preempt(&job) => {}
                None if !pass.has_licenses(&job) => pass.wait(&job, Reason::Licenses, None),
                // A job whose nodes are down would stop its partition until they return.
                None if !pass.could_ever_start(&job) => {}
                None => {
                    blocked.extend(job.shapes().map(line));
                    pass.wait(&job, Reason::Resources, None);
                }
            }
        }
    }
}

muster_sdk::export_scheduler!(Fifo);
