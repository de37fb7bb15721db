use crate::lab::*;
use muster_model::accounts::*;
use muster_model::*;

fn licensed(count: u64, request: JobRequest) -> JobRequest {
    JobRequest { licenses: Some(vec![LicenseRequest { name: "solver".into(), count }]), ..request }
}

#[test]
fn a_job_is_backfilled_only_if_it_leaves_the_booking_whole() {
    let mut lab = Lab::new("backfill age", 2);
    let jobs =
        [cpus(4, 100), cpus(7, 100), cpus(2, 101), cpus(2, 100), cpus(1, 999)].map(|job| lab.submit(job));
    assert_eq!((lab.job(jobs[1]).reason, lab.job(jobs[1]).start), (Reason::Resources, Some(at(100))));
    assert_eq!(lab.starts_of(jobs), [0, 100, 200, 0, 0]);
}

#[test]
fn memory_gpus_and_licences_are_booked_as_cpus_are() {
    let memory = |count: u64, job| JobRequest { memory: Some(Memory::PerNode(count * 1300)), ..job };
    let gpus = |count: u64, job| {
        let count = count.min(2);
        JobRequest {
            gres: Some(vec![GresRequest { name: "gpu".into(), model: None, count, per: Per::Node }]),
            ..job
        }
    };
    for taking in [memory, gpus, licensed] {
        let mut lab = Lab::new("backfill age", 1);
        let jobs = [(1, 100), (3, 100), (1, 500), (1, 50)]
            .map(|(count, limit)| lab.submit(taking(count, cpus(1, limit))));
        assert_eq!(lab.starts_of(jobs), [0, 100, 200, 0]);
    }
}

#[test]
fn easy_lets_a_job_delay_the_second_in_line_and_conservative_does_not() {
    for (depth, wanted) in [("1", [0, 100, 500, 0]), ("2", [0, 100, 200, 300]), ("all", [0, 100, 200, 300])] {
        let mut lab = Lab::new(&format!("backfill age backfill.reservations={depth}"), 1);
        let jobs = [cpus(3, 100), cpus(3, 100), cpus(4, 100), cpus(1, 500)].map(|job| lab.submit(job));
        assert_eq!(lab.starts_of(jobs), wanted, "{depth}");
    }
}

#[test]
fn a_wide_job_starts_on_time_under_an_endless_stream_of_small_ones() {
    let mut accounts = Accounts::default();
    let limits = [(Limit { scope: Scope::Group, measure: Measure::Held(Resource::Cpu) }, 16)].into();
    add_account(&mut accounts, "lab", &["ann"], Terms { limits, ..Terms::default() });
    // With a limit, it is that and not the nodes which the small jobs would keep from it.
    for (nodes, accounts) in [(4, Accounts::default()), (8, accounts)] {
        let mut lab = Lab::with("backfill multifactor", nodes, "", accounts);
        lab.submit(cpus(1, 1000));
        let wide = lab.submit(cpus(16, 100));
        for second in (10..3000).step_by(10) {
            lab.run_until(second);
            lab.submit(cpus(1, 300));
        }
        assert_eq!(lab.starts[&wide], 1000);
    }
}

#[test]
fn a_recurring_reservation_keeps_outsiders_out_every_time() {
    let mut lab = Lab::new("backfill age", 1);
    let nightly = Reservation {
        name: "r".into(),
        start: at(HOUR),
        seconds: 3600,
        nodes: "ALL".into(),
        repeat: Some(Repeat::Daily),
        ..Reservation::default()
    };
    reserve(&mut lab.sim, nightly);
    let inside = JobRequest { reservation: Some("r".into()), ..cpus(4, 2 * HOUR) };
    let jobs = [cpus(4, 20 * HOUR), cpus(4, 20 * HOUR), cpus(4, HOUR), inside.clone(), inside]
        .map(|job| lab.submit(job));
    let reasons = [jobs[0], jobs[3]].map(|job| lab.job(job).reason);
    assert_eq!(reasons, [Reason::NodesReserved, Reason::Reservation]);
    assert_eq!(lab.starts_of(jobs).map(|start| start / HOUR), [2, 26, 0, 1, 25]);
    let cut_short = lab.ended.iter().find(|job| job.id == jobs[3]).unwrap();
    assert_eq!((cut_short.state, cut_short.end), (JobState::Timeout, Some(at(2 * HOUR))));
}

#[test]
fn a_weekday_reservation_leaves_the_weekend_free() {
    let mut lab = Lab::new("fifo age", 1);
    let repeat = Some(Repeat::Weekdays(0));
    reserve(
        &mut lab.sim,
        Reservation {
            start: at(9 * HOUR),
            seconds: 3600,
            nodes: "n1".into(),
            repeat,
            ..Reservation::default()
        },
    );
    let long = lab.submit(cpus(1, 48 * HOUR));
    assert_eq!(lab.starts_of([long]), [(4 * 24 + 10) * HOUR]);
}
