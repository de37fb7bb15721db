//! A queue so long that its jobs are packed, and listed in many slices.

use crate::world::*;
use muster_model::*;

const JOBS: u32 = 129_000;

#[test]
fn packed_jobs_are_listed_changed_run_and_reloaded_like_any_other() {
    let mut world = World::new();
    let name = |id: u32| Some(format!("job{id}"));
    for id in 1..=JOBS {
        world.try_submit(vec![JobRequest { name: name(id), hold: Some(true), ..request() }]).unwrap();
    }
    let (released, cancelled) = (JobId(7), JobId(JOBS - 7));
    world.act(released, JobAction::Release);
    let by_name = JobFilter { names: Vec::from_iter(name(cancelled.0)), ..JobFilter::default() };
    assert_eq!(world.core.act(&user(), &by_name, &JobAction::Cancel).changed, 1);
    world.step();
    world.crash();

    let rows = world.core.list(&JobFilter::default()).unwrap();
    assert!(
        rows.iter()
            .map(|row| (row.run().job.0, row.spec.request.name.clone()))
            .eq((1..=JOBS).map(|id| (id, name(id))))
    );
    let others: Vec<_> =
        rows.iter().map(|row| row.to_job()).filter(|job| job.reason != Reason::HeldByUser).collect();
    let others: Vec<_> = others.iter().map(|job| (job.id, job.state)).collect();
    assert_eq!(others, [(released, JobState::Running), (cancelled, JobState::Cancelled)]);
    let counts = world.core.diagnostics(false);
    assert_eq!((counts.pending, counts.running), (u64::from(JOBS) - 2, 1));
}
