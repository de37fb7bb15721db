use crate::lab::*;
use muster_model::accounts::*;
use muster_model::config::PreemptMode;
use muster_model::*;

/// QOS `high` preempts `normal`.
fn lab(policy: &str, nodes: u32, normal: Qos) -> Lab {
    let mut accounts = Accounts { version: 1, ..Accounts::default() };
    let high = Qos { preempts: [NORMAL.into()].into(), ..Qos::default() };
    accounts.qos.extend([("high".into(), high), (NORMAL.into(), normal)]);
    Lab::with(policy, nodes, "", accounts)
}

fn mode(mode: PreemptMode) -> Qos {
    Qos { preempt_mode: Some(mode), ..Qos::default() }
}

fn victims(lab: &Lab) -> Vec<JobId> {
    lab.ended.iter().filter(|job| job.preempted.is_some()).map(|job| job.id).collect()
}

#[test]
fn a_requeued_victim_has_its_grace_and_does_not_take_its_place_back() {
    for policy in ["backfill age", "fifo age"] {
        let mut lab = lab(policy, 1, Qos { grace_seconds: 30, ..Qos::default() });
        let victim = lab.submit(cpus(4, 1000));
        lab.run_until(10);
        let urgent = lab.submit(with_qos("high", cpus(4, 100)));
        assert_eq!(lab.starts_of([urgent, victim]), [40, 140], "{policy}");
        assert_eq!((lab.ended[0].state, lab.ended[0].reason), (JobState::Requeued, Reason::Preempted));
    }
}

#[test]
fn a_victim_is_cancelled_if_that_is_the_mode_or_it_cannot_be_requeued() {
    for (qos, requeue) in [(mode(PreemptMode::Cancel), None), (mode(PreemptMode::Requeue), Some(false))] {
        let mut lab = lab("backfill age", 1, qos);
        let victim = lab.submit(JobRequest { requeue, ..cpus(4, 1000) });
        let urgent = lab.submit(with_qos("high", cpus(1, 100)));
        assert_eq!((lab.job(victim).state, lab.job(urgent).state), (JobState::Preempted, JobState::Running));
    }
}

#[test]
fn a_suspended_victim_keeps_its_memory_and_its_other_cpus_and_then_goes_on() {
    let mut lab = lab("backfill age", 1, mode(PreemptMode::Suspend));
    let memory = |mib, job| JobRequest { memory: Some(Memory::PerNode(mib)), ..job };
    let victim = lab.submit_as("ann", memory(3000, cpus(4, 1000)), 500);
    let greedy = lab.submit(with_qos("high", memory(2000, cpus(1, 100))));
    assert_eq!(lab.job(victim).state, JobState::Running);
    lab.run_until(10);
    let (urgent, bystander) = (lab.submit(with_qos("high", cpus(1, 100))), lab.submit(cpus(1, 200)));
    assert_eq!(lab.job(victim).state, JobState::Suspended);
    assert_eq!(lab.starts_of([urgent, greedy, bystander]), [10, 600, 600]);
}

#[test]
fn the_fewest_jobs_are_preempted_and_of_those_the_smallest() {
    let on = |node: &str, tasks| JobRequest { required_nodes: Some(node.into()), ..cpus(tasks, 1000) };
    let running = [on("n1", 1), on("n1", 1), on("n1", 1), on("n1", 1), on("n2", 2), on("n2", 2), on("n3", 4)];
    for (needed, wanted) in [(1, &[4][..]), (2, &[6]), (4, &[7]), (6, &[6, 7]), (8, &[5, 6, 7])] {
        let mut lab = lab("backfill age", 3, mode(PreemptMode::Cancel));
        running.iter().for_each(|job| _ = lab.submit(job.clone()));
        let urgent = lab.submit(with_qos("high", cpus(needed, 100)));
        assert_eq!(lab.job(urgent).state, JobState::Running);
        assert_eq!(victims(&lab), wanted.iter().copied().map(JobId).collect::<Vec<_>>(), "{needed}");
    }
}

#[test]
fn nothing_is_preempted_in_vain_or_while_it_is_exempt() {
    let mut lab = lab("backfill age", 1, Qos { exempt_seconds: 60, ..mode(PreemptMode::Cancel) });
    let (_peer, victim) = (lab.submit(with_qos("high", cpus(2, 100))), lab.submit(cpus(2, 1000)));
    let too_wide = lab.submit(with_qos("high", cpus(3, 100)));
    lab.run_until(99);
    assert_eq!(victims(&lab), []);
    assert_eq!(lab.starts_of([too_wide]), [100]);
    assert_eq!(victims(&lab), [victim]);

    let mut lab = self::lab("backfill age", 1, Qos { exempt_seconds: 60, ..Qos::default() });
    let jobs = [cpus(4, 1000), with_qos("high", cpus(1, 10))].map(|job| lab.submit(job));
    assert_eq!(lab.starts_of(jobs), [70, 60]);
}

#[test]
fn a_higher_tier_goes_first_and_preempts_only_a_partition_that_allows_it() {
    let toml = "[[partitions]]\nname = 'owner'\nnodes = 'ALL'\npriority_tier = 2\n\
        [[partitions]]\nname = 'guest'\nnodes = 'ALL'\npreempt_mode = 'requeue'";
    let job = |partition: &str| JobRequest { partitions: Some(vec![partition.into()]), ..cpus(4, 100) };
    for (first, wanted) in [("main", [0, 200, 100]), ("guest", [100, 200, 0])] {
        let mut lab = Lab::with("backfill age", 1, toml, Accounts::default());
        let jobs = [first, "main", "owner"].map(|partition| lab.submit(job(partition)));
        assert_eq!(lab.starts_of(jobs), wanted);
    }
}

#[test]
fn a_job_that_an_administrator_suspends_frees_its_cpus_and_waits_for_them_when_resumed() {
    let mut lab = Lab::new("backfill age", 1);
    let (first, second) = (lab.submit_as("ann", cpus(4, 1000), 50), lab.submit(cpus(4, 100)));
    for action in [JobAction::Suspend, JobAction::Resume] {
        lab.sim.core.act(
            &User::default(),
            &JobFilter { jobs: vec![first.into()], ..JobFilter::default() },
            &action,
        );
        lab.plan();
        assert_eq!([first, second].map(|job| lab.job(job).state), [JobState::Suspended, JobState::Running]);
    }
    lab.run_until(1000);
    assert_eq!(lab.ended.iter().map(|job| job.end.unwrap()).collect::<Vec<_>>(), [at(100), at(150)]);
}
