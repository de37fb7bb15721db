use crate::lab::*;
use muster_model::accounts::*;
use muster_model::*;

/// Whether Ann's job goes before Bob's later one, after each has had `hours` of the machine, with a `pause` in between.
fn ann_goes_first(toml: &str, accounts: Accounts, hours: [u32; 2], pause: u32) -> bool {
    let mut lab = Lab::with("backfill multifactor", 1, toml, accounts);
    lab.submit_as("ann", cpus(4, hours[0] * HOUR), hours[0] * HOUR);
    lab.run_until((hours[0] + pause) * HOUR);
    lab.submit_as("bob", cpus(4, hours[1] * HOUR), hours[1] * HOUR);
    let jobs = ["ann", "bob"].map(|name| lab.submit_as(name, cpus(4, 60), 60));
    let [ann, bob] = lab.starts_of(jobs);
    ann < bob
}

#[test]
fn fair_share_weighs_usage_against_shares_and_forgets_it_in_time() {
    assert!(!ann_goes_first("", Accounts::default(), [6, 2], 0));
    assert!(ann_goes_first("", Accounts::default(), [6, 2], 14 * 24));
    assert!(!ann_goes_first("[settings]\nusage_half_life_hours = 0", Accounts::default(), [6, 2], 14 * 24));
    let mut accounts = Accounts::default();
    add_account(&mut accounts, "rich", &["ann"], Terms { shares: Shares::Own(4), ..Terms::default() });
    add_account(&mut accounts, "poor", &["bob"], Terms::default());
    assert!(ann_goes_first("", accounts, [6, 2], 0));
}

#[test]
fn billing_weights_make_a_gpu_cost_more_than_cpus() {
    let toml = "[[partitions]]\nname = 'gpu'\nnodes = 'ALL'\nbilling_weights = { cpu = 1.0, mem = 0.5, 'gres/gpu' = 10.0 }";
    let mut lab = Lab::with("backfill multifactor", 1, toml, Accounts::default());
    let gres = Some(vec![GresRequest { name: "gpu".into(), model: None, count: 1, per: Per::Node }]);
    let on_gpu = JobRequest {
        partitions: Some(vec!["gpu".into()]),
        gres,
        memory: Some(Memory::PerNode(2048)),
        ..cpus(1, 100)
    };
    let billed = lab.submit_as("ann", on_gpu, 100);
    assert_eq!(lab.job(billed).billing, Some(12));
    lab.submit_as("bob", cpus(3, 100), 100);
    let jobs = ["ann", "bob"].map(|name| lab.submit_as(name, cpus(4, 60), 60));
    assert_eq!(lab.starts_of(jobs), [160, 100]);
}

#[test]
fn size_partition_and_nice_each_move_a_job() {
    let toml = "[[partitions]]\nname = 'fast'\nnodes = 'ALL'\npriority_factor = 5";
    let in_fast = JobRequest { partitions: Some(vec!["fast".into()]), ..cpus(3, 60) };
    for (settings, first, second) in [
        (" multifactor.size=100", cpus(3, 60), cpus(4, 60)),
        (" multifactor.size=100 multifactor.favor_small=true", cpus(4, 60), cpus(3, 60)),
        ("", cpus(3, 60), in_fast),
        ("", JobRequest { nice: Some(1), ..cpus(3, 60) }, cpus(3, 60)),
    ] {
        let mut lab = Lab::with(&format!("backfill multifactor{settings}"), 1, toml, Accounts::default());
        let jobs = [cpus(4, 100), first, second].map(|job| lab.submit(job));
        assert_eq!(lab.starts_of(jobs), [0, 160, 100], "{settings}");
    }
}

#[test]
fn responsive_learns_whose_jobs_are_short() {
    let mut lab = Lab::new("backfill responsive", 1);
    for (name, seconds) in [("ann", 3000), ("bob", 20), ("cy", 3000)] {
        lab.submit_as(name, cpus(4, HOUR), seconds);
        lab.run_until((lab.sim.now().seconds() - EPOCH) as u32 + seconds - 1);
    }
    let jobs = ["ann", "bob"].map(|name| lab.submit_as(name, cpus(4, HOUR), 100));
    let [ann, bob] = lab.starts_of(jobs);
    assert_eq!(ann, bob + 100);
}

#[test]
fn responsive_starts_a_long_wide_job_by_its_bound_however_many_short_ones_come() {
    let mut lab = Lab::new("backfill responsive responsive.patience_hours=2", 1);
    (0..8).for_each(|_| _ = lab.submit_as("bob", cpus(1, 120), 120));
    let wide = lab.submit(cpus(4, 48 * HOUR));
    for second in (30..2 * HOUR).step_by(30) {
        lab.run_until(second);
        lab.submit_as("bob", cpus(1, 120), 120);
    }
    assert!((HOUR..=HOUR + 120).contains(&lab.starts[&wide]), "{}", lab.starts[&wide]);
}
