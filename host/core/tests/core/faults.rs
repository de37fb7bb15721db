use crate::world::*;
use muster_model::*;
use std::collections::BTreeSet;

fn random_job(random: &mut fastrand::Rng, earlier: &[JobId]) -> Vec<JobRequest> {
    let mut job = JobRequest { tasks: Some(random.u32(1..=9)), ..request() };
    let after = |kind, job| Dependencies {
        any: false,
        terms: vec![Dependency { kind, job, task: None, failed: false }],
    };
    match random.u8(..6) {
        0 => {
            job.array =
                Some(ArrayRequest { tasks: tasks(0, random.u32(..8)), throttle: Some(random.u32(..3)) })
        }
        1 => job.dependencies = random.choice(earlier).map(|&parent| after(DependencyKind::AfterAny, parent)),
        2 => job.dependencies = Some(after(DependencyKind::Singleton, JobId(0))),
        3 => return vec![request(), JobRequest { tasks: Some(5), ..request() }],
        _ => {}
    }
    vec![job]
}

fn running_scripts(world: &World) -> Vec<(u32, RunId)> {
    let runs = (0..)
        .zip(&world.nodes)
        .flat_map(|(index, node)| node.runs.iter().map(move |(&run, state)| (index, run, state)));
    runs.filter(|(_, _, (launch, report))| launch.batch && report.is_none())
        .map(|(node, run, _)| (node, run))
        .collect()
}

fn assert_nothing_is_overbooked(world: &World) {
    for (index, node) in world.nodes.iter().enumerate().take(3) {
        let live = node.runs.values().filter(|(_, report)| !matches!(report, Some(RunReport::Ended(_))));
        let shares =
            live.flat_map(|(launch, _)| &launch.job.allocation).flat_map(|allocation| &allocation.nodes);
        let cpus: u32 =
            shares.filter(|share| share.node == format!("n{}", index + 1)).map(|share| share.cpus).sum();
        assert!(cpus <= 4, "{cpus} CPUs are in use on n{}", index + 1);
    }
}

#[test]
fn through_crashes_and_lost_messages_every_job_ends_and_no_run_starts_twice() {
    for seed in 0..150 {
        let (mut world, mut random, mut submitted) =
            (World::new(), fastrand::Rng::with_seed(seed), Vec::<JobId>::new());
        let exit = |world: &mut World, (node, run)| {
            let end = RunEnd::Exited { exit: Exit::Code(0), usage: Usage::default(), at: world.now };
            world.report(node, run, RunReport::Ended(end));
        };
        let mut slow_plan = None;
        for _ in 0..200 {
            let (node, job) = (random.u32(..NODES), random.choice(submitted.clone()));
            let filter = JobFilter { jobs: vec![job.unwrap_or_default().into()], ..JobFilter::default() };
            match random.u8(..20) {
                0..=2 => submitted.push(world.try_submit(random_job(&mut random, &submitted)).unwrap()),
                3..=6 => random
                    .choice(running_scripts(&world))
                    .into_iter()
                    .for_each(|script| exit(&mut world, script)),
                7..=10 => match slow_plan.take() {
                    Some(plan) => world.core.apply_plan(plan, Default::default()),
                    None => slow_plan = world.plan(),
                },
                11 => drop(world.core.act(&root(), &filter, &JobAction::Cancel)),
                12 => drop(world.core.act(&root(), &filter, &JobAction::Requeue { hold: false })),
                13 if random.bool() => {
                    world.crash();
                    slow_plan = None;
                }
                14 if random.bool() => world.commit_unheard(),
                15 if random.bool() => {
                    world.disconnect(node);
                    world.nodes[node as usize] = FakeNode { keeper: random.u64(2..), ..FakeNode::default() };
                }
                _ => {
                    world.commit();
                    if !world.nodes[node as usize].connected {
                        world.connect(node);
                    }
                }
            }
            assert_nothing_is_overbooked(&world);
        }

        world.commit();
        world.crash();
        (0..NODES).for_each(|node| world.connect(node));
        world.step();
        while let Some(&script) = running_scripts(&world).first() {
            exit(&mut world, script);
            world.step();
            assert_nothing_is_overbooked(&world);
        }
        let unfinished: Vec<_> = world.jobs().into_iter().filter(|job| !job.state.is_finished()).collect();
        assert_eq!(unfinished, [], "seed {seed}");
        let runs: BTreeSet<_> = world.scripts.iter().map(Job::run).collect();
        assert_eq!(runs.len(), world.scripts.len(), "seed {seed}");
        let history = world.history();
        assert!(submitted.iter().all(|id| history.iter().any(|job| job.id == *id)), "seed {seed}");
        let completed = history.iter().filter(|job| job.state == JobState::Completed && job.het.is_none());
        assert!(completed.map(Job::run).all(|run| runs.contains(&run)), "seed {seed}");
        assert!(world.nodes.iter().all(|node| node.runs.is_empty()), "seed {seed}");
    }
}

#[test]
fn a_start_that_lost_a_race_with_a_cancel_or_a_drain_is_dropped() {
    let mut world = World::new();
    let whole_node = JobRequest { tasks: Some(4), ..request() };
    let [cancelled, displaced] = [(); 2].map(|()| world.try_submit(vec![whole_node.clone()]).unwrap());
    let plan = world.plan().unwrap();
    world.core.act(
        &user(),
        &JobFilter { jobs: vec![cancelled.into()], ..JobFilter::default() },
        &JobAction::Cancel,
    );
    let drain = NodeUpdate {
        nodes: "n2".into(),
        state: Some(NodeCommand::Drain),
        reason: Some("fan".into()),
        ..NodeUpdate::default()
    };
    world.core.update_nodes(&root(), drain).unwrap();
    world.core.apply_plan(plan, Default::default());
    assert_eq!(world.core.diagnostics(false).stale_decisions, 2);
    world.step();
    assert_eq!(world.job(displaced).allocation.unwrap().nodes[0].node, "n1");
    assert_eq!(world.scripts.len(), 1);
}

#[test]
fn a_job_that_ended_in_time_while_the_controller_was_away_is_not_a_timeout() {
    let mut world = World::new();
    let job = world.submit(request());
    world.crash();
    world.exit(job, 3);
    world.wait(3600);
    world.connect(0);
    assert_eq!((world.job(job).state, world.job(job).exit), (JobState::Failed, Some(Exit::Code(3))));
}

#[test]
fn a_silent_node_keeps_its_job_until_an_administrator_sets_it_down() {
    let mut world = World::new();
    let job = world.submit(request());
    world.disconnect(0);
    world.wait(60);
    assert_eq!((world.job(job).state, world.scripts.len()), (JobState::Running, 1));
    let down = NodeUpdate {
        nodes: "n1".into(),
        state: Some(NodeCommand::Down),
        reason: Some("dead".into()),
        ..NodeUpdate::default()
    };
    world.core.update_nodes(&root(), down).unwrap();
    world.step();
    assert_eq!((world.job(job).attempt, world.scripts.len()), (1, 2));
    world.connect(0);
    world.step();
    assert!(world.nodes[0].runs.is_empty());
}

#[test]
fn a_job_that_is_suspended_before_its_script_was_sent_starts_when_it_is_resumed() {
    let mut world = World::new();
    let job = world.try_submit(vec![request()]).unwrap();
    let plan = world.plan().unwrap();
    world.core.apply_plan(plan, Default::default());
    world.commit_unheard();
    world.act(job, JobAction::Suspend);
    world.connect(0);
    world.step();
    assert_eq!(world.scripts, []);
    world.act(job, JobAction::Resume);
    assert_eq!(world.scripts.len(), 1);
}

#[test]
fn a_heterogeneous_job_that_is_losing_a_part_is_not_requeued_to_wait_for_it() {
    let mut world = World::new();
    let whole_node = JobRequest { tasks: Some(4), ..request() };
    let leader = world.try_submit(vec![whole_node.clone(), whole_node]).unwrap();
    world.step();
    let part = JobFilter { jobs: vec![JobId(leader.0 + 1).into()], ..JobFilter::default() };
    world.core.act(&root(), &part, &JobAction::Cancel);
    world.report(0, RunId { job: leader, attempt: 0 }, RunReport::Ended(RunEnd::Lost));
    world.step();
    let states: Vec<_> = world.jobs().iter().map(|job| job.state).collect();
    assert_eq!(states, [JobState::NodeFail, JobState::Cancelled]);
}

#[test]
fn a_script_that_left_the_store_is_stored_again_after_the_clock_is_set_back() {
    let mut world = World::new();
    let job = world.submit(request());
    world.exit(job, 0);
    world.wait(1000);
    world.now = world.now.minus_seconds(1000);
    world.crash();
    world.submit(request());
    let last = world.log.iter().rfind(|write| matches!(write, record::Write::Blob(..)));
    assert!(matches!(last, Some(record::Write::Blob(_, Some(_)))), "{last:?}");
}

#[test]
fn a_heterogeneous_job_starts_without_a_part_that_was_cancelled_in_its_prolog() {
    let mut world = World::new();
    let whole_node = JobRequest { tasks: Some(4), ..request() };
    let leader = world.try_submit(vec![whole_node.clone(), whole_node]).unwrap();
    let plan = world.plan().unwrap();
    world.core.apply_plan(plan, Default::default());
    // Its node never says that it is ready.
    world.core.take_effects();
    world.act(JobId(leader.0 + 1), JobAction::Cancel);
    assert_eq!(world.scripts.iter().map(|job| job.id).collect::<Vec<_>>(), [leader]);
}
