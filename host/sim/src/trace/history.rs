//! The jobs that this cluster has run.

use crate::{Result, unusable};
use muster_model::*;
use muster_trace::{Asked, Trace, TraceJob};
use muster_wire::{Client, Reply, Request};
use std::collections::HashMap;
use std::sync::Arc;

/// What bears on when a job is eligible, which the trace has in its place, or not on scheduling at all.
const LEFT_OUT: [&str; 10] = [
    "array",
    "dependencies",
    "begin",
    "deadline",
    "hold",
    "reservation",
    "interactive",
    "signal",
    "mail_events",
    "arguments",
];

pub fn read(client: &mut Client, since: Timestamp) -> Result<Trace> {
    let (mut trace, mut shared) = (Trace::default(), HashMap::<SpecId, Arc<Asked>>::new());
    let mut jobs = Vec::new();
    let mut reply =
        client.call(&Request::History(HistoryFilter { since: Some(since), ..HistoryFilter::default() }))?;
    while let Reply::Jobs(page) = reply {
        for (job, spec) in page.iter().filter(|(job, _)| job.submit >= since) {
            if !job.state.is_finished() || job.allocation.is_none() {
                let problem =
                    if job.state.is_finished() { "that never started" } else { "that had not finished" };
                trace.skipped.add(problem, || format!("job {}", job.id));
                continue;
            }
            let asked = shared.entry(spec.id).or_insert_with(|| {
                let mut request = spec.request.clone();
                request.clear(&LEFT_OUT.map(String::from));
                Arc::new(Asked::Request(Box::new(request)))
            });
            let user = trace.user(&spec.owner.name);
            trace.users[user] = spec.owner.clone();
            let seconds = job.elapsed_ms(page.now).div_ceil(1000).try_into().unwrap_or(u32::MAX);
            let submit = job.eligible.unwrap_or(job.submit).seconds();
            jobs.push((job.id, TraceJob { submit, logged_start: None, seconds, user, asked: asked.clone() }));
        }
        reply = client.next()?;
    }
    if let Reply::Refused(refusal) = reply {
        return Err(refusal.into());
    }
    jobs.sort_by_key(|(id, _)| *id);
    trace.jobs = jobs.into_iter().map(|(_, job)| job).collect();
    trace.finish().or_else(|reason| unusable(format!("the history cannot be simulated: {reason}")))
}
