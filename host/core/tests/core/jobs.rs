use crate::world::*;
use muster_model::*;

fn after(kind: DependencyKind, job: JobId) -> JobRequest {
    let terms = vec![Dependency { kind, job, task: None, failed: false }];
    JobRequest { dependencies: Some(Dependencies { any: false, terms }), ..request() }
}

fn array(last: u32) -> Option<ArrayRequest> {
    Some(ArrayRequest { tasks: tasks(0, last), throttle: None })
}

fn task(world: &mut World, array: JobId, task: u32) -> Job {
    world
        .jobs()
        .into_iter()
        .find(|job| job.array.as_ref().is_some_and(|part| part.job == array && part.tasks.contains(task)))
        .unwrap()
}

#[test]
fn a_refusal_names_the_request_the_limit_and_what_would_fit() {
    let gpus = |count| Some(vec![GresRequest { name: "gpu".into(), model: None, count, per: Per::Node }]);
    let cases = [
        (
            JobRequest { gres: gpus(5), partitions: Some(vec!["gpu".into()]), ..request() },
            "the job asks for 5 GPUs on one node; partition gpu has at most 4 (g1).",
        ),
        (
            JobRequest { tasks: Some(1000), ..request() },
            "the job asks for 1000 CPUs; partition cpu has 12 in all.",
        ),
        (
            JobRequest { gres: gpus(1), ..request() },
            "the job asks for 1 GPU on one node; partition cpu has none.\nIt would fit in partition gpu.",
        ),
        (
            JobRequest { nodes: Some(NodeCount { min: 4, max: 4 }), ..request() },
            "the job asks for 4 nodes; partition cpu has 3.",
        ),
        (
            JobRequest { constraint: Some("huge".into()), ..request() },
            "no node has the feature huge; the cluster has big.",
        ),
        (
            JobRequest { time_limit: Some(TimeLimit(7200)), hold: Some(true), ..request() },
            "the job asks for 02:00:00; partition cpu allows at most 01:00:00.\nIt would fit in partition gpu.",
        ),
        (after(DependencyKind::AfterOk, JobId(99)), "there has never been a job 99."),
    ];
    let mut world = World::new();
    for (request, detail) in cases {
        assert_eq!(world.try_submit(vec![request]).unwrap_err().detail, detail);
    }
}

#[test]
fn absurd_counts_are_refused_without_overflow() {
    let gres = |per| Some(vec![GresRequest { name: "gpu".into(), model: None, count: u64::MAX, per }]);
    let mut world = World::new();
    for request in [
        JobRequest { tasks: Some(u32::MAX), cpus_per_task: Some(u32::MAX), ..request() },
        JobRequest { tasks_per_node: Some(u32::MAX), memory: Some(Memory::PerCpu(u64::MAX)), ..request() },
        JobRequest { nodes: Some(NodeCount { min: u32::MAX, max: u32::MAX }), ..request() },
        JobRequest { gres: gres(Per::Job), tasks: Some(u32::MAX), ..request() },
        JobRequest { gres: gres(Per::Task), cpus_per_gpu: Some(u32::MAX), ..request() },
    ] {
        assert!(world.try_submit(vec![request]).is_err());
    }
}

#[test]
fn the_warning_and_the_time_limit_come_on_the_second_and_wait_out_a_suspension() {
    let mut world = World::new();
    let job = world.submit(JobRequest {
        signal: Some(WarningSignal { signal: 10, lead_seconds: 60, batch: true }),
        ..request()
    });
    world.act(job, JobAction::Suspend);
    world.wait(1000);
    world.act(job, JobAction::Resume);
    world.wait(539);
    assert_eq!((world.signals.len(), world.core.next_timer()), (0, Some(world.now.plus_seconds(1))));
    world.wait(1);
    world.wait(59);
    assert_eq!((world.job(job).state, &world.signals[..]), (JobState::Running, &[(job, 10)][..]));
    world.wait(1);
    assert_eq!(world.job(job).state, JobState::Timeout);
}

#[test]
fn an_array_remembers_a_failure_that_has_left_memory_even_across_a_restart() {
    let mut world = World::new();
    let parent = world.submit(JobRequest { array: array(1), time_limit: Some(TimeLimit(3600)), ..request() });
    let first = task(&mut world, parent, 0).id;
    world.exit(first, 1);
    world.wait(400);
    world.crash();
    (0..NODES).for_each(|node| world.connect(node));
    let [ok, not_ok] =
        [DependencyKind::AfterOk, DependencyKind::AfterNotOk].map(|kind| world.submit(after(kind, parent)));
    world.exit(parent, 0);
    assert_eq!(
        (world.job(ok).reason, world.job(not_ok).state),
        (Reason::DependencyNeverSatisfied, JobState::Running)
    );
}

#[test]
fn a_dependency_on_a_job_that_has_left_memory_is_judged_from_history() {
    let mut world = World::new();
    let parent = world.submit(request());
    world.exit(parent, 1);
    world.wait(400);
    assert_eq!(world.jobs(), []);
    let child = world.submit(after(DependencyKind::AfterOk, parent));
    assert_eq!(world.job(child).reason, Reason::DependencyNeverSatisfied);
}

#[test]
fn aftercorr_pairs_tasks_that_ended_before_the_submission_and_after() {
    let mut world = World::new();
    let parent = world.submit(JobRequest { array: array(3), ..request() });
    let end = |world: &mut World, index, code| {
        let id = task(world, parent, index).id;
        world.exit(id, code);
    };
    end(&mut world, 0, 0);
    end(&mut world, 1, 1);
    let child =
        world.submit(JobRequest { array: array(3), ..after(DependencyKind::AfterCorresponding, parent) });
    end(&mut world, 3, 0);
    let reasons = [0, 1, 2, 3].map(|index| task(&mut world, child, index).reason);
    assert_eq!(reasons, [Reason::None, Reason::DependencyNeverSatisfied, Reason::Dependency, Reason::None]);
}

#[test]
fn a_long_chain_of_doomed_jobs_is_cancelled_without_recursion() {
    let mut world = World::new();
    let first = world.submit(JobRequest { hold: Some(true), ..request() });
    (0..20_000).fold(first, |parent, _| {
        world
            .try_submit(vec![JobRequest {
                kill_on_invalid_dependency: Some(true),
                ..after(DependencyKind::AfterOk, parent)
            }])
            .unwrap()
    });
    world.act(first, JobAction::Cancel);
    assert!(world.jobs().iter().all(|job| job.state == JobState::Cancelled));
}

#[test]
fn ten_million_tasks_are_one_record_beside_those_that_run() {
    let mut world = World::new();
    let job = world.submit(JobRequest { array: array(9_999_999), ..request() });
    world.act(JobRef { tasks: Some(tasks(100, 8_999_999)), ..job.into() }, JobAction::Cancel);
    assert_eq!((world.jobs().len(), world.job(job).array.unwrap().tasks.len()), (14, 1_000_088));
}

#[test]
fn the_parts_of_a_heterogeneous_job_start_and_end_together() {
    let mut world = World::new();
    let blocker = world.submit(JobRequest { tasks: Some(8), ..request() });
    let leader = world.try_submit(vec![request(), JobRequest { tasks: Some(6), ..request() }]).unwrap();
    let states = |world: &mut World| [leader, JobId(leader.0 + 1)].map(|part| world.job(part).state);
    world.step();
    assert_eq!(states(&mut world), [JobState::Pending; 2]);
    world.exit(blocker, 0);
    assert_eq!(states(&mut world), [JobState::Running; 2]);
    world.exit(leader, 0);
    assert_eq!(states(&mut world), [JobState::Completed; 2]);
}

fn gpu_job(counts: &[(u64, Per)], tasks: Option<u32>) -> JobRequest {
    let gres = counts.iter().map(|&(count, per)| GresRequest { name: "gpu".into(), model: None, count, per });
    JobRequest {
        gres: Some(gres.collect()),
        tasks,
        hold: Some(true),
        partitions: Some(vec!["gpu".into()]),
        ..request()
    }
}

#[test]
fn gpus_that_are_counted_in_two_ways_are_the_same_gpus_and_must_agree() {
    let mut world = World::new();
    for (counts, tasks) in [
        ([(4, Per::Node), (1, Per::Task)], 4),
        ([(4, Per::Job), (2, Per::Task)], 2),
        ([(4, Per::Job), (4, Per::Node)], 1),
    ] {
        let job = world.submit(gpu_job(&counts, None));
        assert_eq!((world.job(job).size.nodes, world.job(job).size.tasks), (1, tasks), "{counts:?}");
    }
    for (counts, tasks) in [
        ([(4, Per::Job), (1, Per::Task)], Some(2)),
        ([(3, Per::Job), (2, Per::Node)], None),
        ([(1, Per::Node), (2, Per::Task)], None),
    ] {
        assert_eq!(
            world.try_submit(vec![gpu_job(&counts, tasks)]).unwrap_err().code,
            RefusalCode::InvalidGres,
            "{counts:?}"
        );
    }
}

#[test]
fn what_could_never_start_is_refused() {
    let mut world = World::new();
    let whole = |tasks| JobRequest { tasks: Some(tasks), ..request() };
    let counted =
        JobRequest { constraint: Some("big*2".into()), partitions: Some(vec!["gpu".into()]), ..request() };
    assert!(world.try_submit(vec![whole(8), whole(5)]).is_err() && world.try_submit(vec![counted]).is_err());
}

#[test]
fn a_requeue_does_not_shed_a_dependency() {
    let mut world = World::new();
    let parent = world.submit(JobRequest { hold: Some(true), ..request() });
    let child = world.submit(after(DependencyKind::AfterOk, parent));
    world.act(child, JobAction::Cancel);
    assert_eq!(
        (world.act(child, JobAction::Requeue { hold: false }).refused.len(), world.scripts.len()),
        (1, 0)
    );
}

#[test]
fn a_long_list_of_parents_is_met_even_if_a_restart_loses_its_progress() {
    let mut world = World::new();
    let parents: Vec<_> = (0..150).map(|_| world.submit(request())).collect();
    let terms = parents.iter().map(|&job| Dependency {
        kind: DependencyKind::AfterOk,
        job,
        task: None,
        failed: false,
    });
    let child = world.submit(JobRequest {
        dependencies: Some(Dependencies { any: false, terms: terms.collect() }),
        ..request()
    });
    for (done, parent) in (1..).zip(parents) {
        assert_eq!(world.job(child).state, JobState::Pending);
        world.exit(parent, 0);
        if done == 10 {
            world.wait(400);
            world.crash();
            (0..NODES).for_each(|node| world.connect(node));
        }
    }
    assert_eq!(world.job(child).state, JobState::Running);
}
