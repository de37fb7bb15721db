//! After a fault: is it one job, or does the plugin fail whatever the job?
//!
//! No user's job may switch a policy off, so a plugin gives way only if it also fails on a plain
//! job of the host's own making.

use super::Lineup;
use super::mirror::Mirror;
use super::team::{Fault, Team};
use muster_fit::{Class, Demand, Shape, Spread};
use muster_model::plan::{Change, Group, Plan, Queued, Running};
use muster_model::{JobId, Timestamp};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a probe searches for a fault that takes many jobs to show.
const MAX_PROBE_TIME: Duration = Duration::from_millis(500);
/// An id that the core gives to no job, class or group.
const PLAIN: u32 = u32::MAX;

/// Rebuilds the team that failed after this much `work`. Jobs on which it fails go to `held`.
pub fn recover(
    lineup: Lineup,
    mirror: &mut Mirror,
    work: u64,
    now: Timestamp,
    held: &mut Vec<(JobId, String)>,
) -> Result<(Team, Plan), Fault> {
    probe(&lineup, mirror, 2 * work + 1, now)?;
    loop {
        let fault = match Team::rehearse(lineup.clone(), mirror, now) {
            Ok(recovered) => return Ok(recovered),
            Err(fault) => fault,
        };
        let jobs: Vec<Queued> = mirror.queue.values().copied().collect();
        let rehearse = |mut mirror: Mirror| Team::rehearse(lineup.clone(), &mut mirror, now).map(drop);
        let counts: Vec<usize> = (1..jobs.len()).collect();
        let innocent = counts.partition_point(|&count| rehearse(mirror.with_queue(&jobs[..count])).is_ok());
        let Some(&culprit) = jobs.get(innocent) else { return Err(fault) };

        let mut stand_in = mirror.with_queue(&jobs[..innocent]);
        plain_job(mirror, now).iter().for_each(|change| stand_in.apply(change));
        rehearse(stand_in)?;

        // Its twins would each cost another search.
        let is_twin =
            |job: &Queued| Queued { job: culprit.job, eligible: culprit.eligible, ..*job } == culprit;
        let mut twins: Vec<Queued> = jobs[innocent..].iter().copied().filter(is_twin).collect();
        if twins.len() > 1 && rehearse(mirror.with_queue(&twins[1..2])).is_ok() {
            twins.truncate(1);
        }
        for job in twins {
            mirror.apply(&Change::Unqueued(job.job));
            held.push((job.job, fault.to_string()));
        }
    }
}

/// Has a new team start and end plain jobs on the idle cluster, for this many passes.
pub fn probe(lineup: &Lineup, mirror: &Mirror, passes: u64, now: Timestamp) -> Result<(), Fault> {
    let mut idle = mirror.with_queue(&[]);
    mirror.running.keys().for_each(|&job| idle.end(job));
    let arrival = plain_job(mirror, now);
    arrival.iter().for_each(|change| idle.apply(change));
    let (mut team, mut plan) = Team::rehearse(lineup.clone(), &mut idle, now)?;
    let began = Instant::now();
    for _ in (1..passes).take_while(|_| began.elapsed() < MAX_PROBE_TIME) {
        // The last one ends, this one runs in its place, and the next arrives.
        let job = JobId(PLAIN - 1);
        let mut changes = vec![Change::Ended(job), Change::Unqueued(JobId(PLAIN))];
        if let Some(start) = plan.starts.first() {
            let claim = idle.ledger.claim(&start.class.choices[0][0], &start.parts[0].shares);
            changes.push(Change::Running(Arc::new(Running {
                job,
                end: now.seconds() + 60,
                claim,
                ..Running::default()
            })));
        }
        changes.extend(arrival.last().cloned());
        changes.iter().for_each(|change| idle.apply(change));
        team.update(changes, &idle, now)?;
        plan = team.pass(&mut idle, now)?;
    }
    Ok(())
}

/// One CPU anywhere, for a minute.
fn plain_job(mirror: &Mirror, now: Timestamp) -> [Change; 3] {
    let shape = Shape {
        time_limit: 60,
        eligible: mirror.ledger.nodes().map(|(index, _)| index).collect(),
        spread: Spread { units: 1, min_nodes: 1, max_nodes: 1, max_switches: u32::MAX, ..Spread::default() },
        max_units_per_node: 1,
        demands: vec![Demand { resource: muster_fit::CPUS as u32, per_unit: 1, ..Demand::default() }],
        ..Shape::default()
    };
    trial_job(Arc::new(Class { choices: vec![vec![shape]], precedence: 0 }), now)
}

/// The arrival of a job that exists only for the planner.
pub fn trial_job(class: Arc<Class>, now: Timestamp) -> [Change; 3] {
    let shape = class.choices.iter().flatten().next();
    let (time_limit, nodes, cpus) =
        shape.map_or((0, 0, 0), |shape| (shape.time_limit, shape.spread.min_nodes, shape.spread.units));
    [
        Change::Group(Group { id: PLAIN, ..Group::default() }),
        Change::Class { id: PLAIN, class },
        Change::Queued(Queued {
            job: JobId(PLAIN),
            class: PLAIN,
            group: PLAIN,
            count: 1,
            eligible: now,
            time_limit,
            nodes,
            cpus,
            billing: cpus,
            ..Queued::default()
        }),
    ]
}
