//! Random workloads, checked by books of the test's own that are kept from what nodes are told.

use crate::lab::*;
use fastrand::Rng;
use muster_model::accounts::*;
use muster_model::config::PreemptMode;
use muster_model::*;
use muster_sim::{Event, Simulation};
use std::collections::{BTreeMap, BTreeSet};

const SEEDS: u64 = 12;
const JOBS: u32 = 60;
const NODES: u32 = 5;
const USERS: [(&str, &str); 4] = [("ann", "a"), ("bob", "a"), ("cy", "b"), ("di", "b")];
const PARTITIONS: &str = "[[partitions]]\nname = 'some'\nnodes = 'n[1-3]'";
/// Every hour, on `n1` and `n2`.
const RESERVED: (u64, u64) = (1800, 2400);

/// The CPUs of account a, the GPUs of account b, and the running jobs of each user with QOS normal.
#[derive(Clone, Copy)]
struct Caps(u64, u64, u64);

struct Trial {
    sim: Simulation,
    caps: Caps,
    asked: BTreeMap<JobId, (usize, Vec<JobRequest>)>,
    active: BTreeMap<JobId, Job>,
    suspended: BTreeSet<JobId>,
    /// Tasks and parts that have not finished.
    unfinished: u32,
    /// The earliest start that was promised to a job while it led the queue.
    promises: BTreeMap<JobId, Timestamp>,
    promises_kept: u32,
    preempted: u32,
}

fn accounts(caps: Caps, preemption: Option<(PreemptMode, u32)>) -> Accounts {
    let (mut accounts, gpu) = (Accounts::default(), Resource::Gres { name: "gpu".into(), model: None });
    let terms = |resource, most| Terms {
        qos: Some([NORMAL.into(), "high".into()].into()),
        limits: [(Limit { scope: Scope::Group, measure: Measure::Held(resource) }, most)].into(),
        ..Terms::default()
    };
    add_account(&mut accounts, "a", &["ann", "bob"], terms(Resource::Cpu, caps.0));
    add_account(&mut accounts, "b", &["cy", "di"], terms(gpu, caps.1));
    let limits = [(Limit { scope: Scope::User, measure: Measure::Jobs }, caps.2)].into();
    let (preempt_mode, grace_seconds) = (preemption.map(|how| how.0), preemption.map_or(0, |how| how.1));
    let high = Qos { preempts: preemption.iter().map(|_| NORMAL.into()).collect(), ..Qos::default() };
    accounts.qos.extend([
        (NORMAL.into(), Qos { limits, preempt_mode, grace_seconds, ..Qos::default() }),
        ("high".into(), high),
    ]);
    accounts
}

/// No request is larger than the least of the caps.
fn request(rng: &mut Rng) -> JobRequest {
    let mut job =
        with_qos(if rng.u8(..4) == 0 { "high" } else { NORMAL }, cpus(rng.u32(1..=3), rng.u32(1..=20) * 60));
    job.memory = Some(Memory::PerCpu(rng.u64(100..=1000)));
    match rng.u8(..10) {
        0 | 1 => job.tasks = Some(rng.u32(4..=12)),
        2 => (job.exclusive, job.nodes) = (Some(true), Some(NodeCount { min: 1, max: 1 })),
        3 | 4 => {
            job.gres = Some(vec![GresRequest {
                name: "gpu".into(),
                model: None,
                count: rng.u64(1..=2),
                per: Per::Node,
            }]);
            job.nodes = Some(NodeCount { min: 1, max: 1 });
        }
        5 => job.licenses = Some(vec![LicenseRequest { name: "solver".into(), count: rng.u64(1..=3) }]),
        6 => job.memory = Some(Memory::PerNode(rng.u64(1000..=4000))),
        7 => job.partitions = Some(vec!["some".into()]),
        8 => {
            job.array = Some(ArrayRequest {
                tasks: vec![TaskRange { first: 1, last: 4, step: 1 }].try_into().unwrap(),
                throttle: None,
            })
        }
        _ => {}
    }
    job
}

impl Trial {
    fn request_of(&self, job: &Job) -> (usize, &JobRequest) {
        let (user, parts) = &self.asked[&job.leader()];
        (*user, &parts[job.het.map_or(0, |het| het.offset as usize)])
    }

    fn follow(&mut self) {
        self.sim.plan().unwrap();
        assert_eq!(self.sim.faults, [""; 0]);
        for event in self.sim.take_events().collect::<Vec<_>>() {
            match event {
                Event::Started(job) => {
                    if let Some(promise) = self.promises.remove(&job.id) {
                        assert!(
                            job.start <= Some(promise),
                            "job {} was promised {promise:?}: {job:?}",
                            job.id
                        );
                        self.promises_kept += 1;
                    }
                    self.check_reservation(&job);
                    self.active.insert(job.id, *job);
                }
                Event::Suspended(job) => {
                    self.suspended.insert(job);
                    self.preempted += 1;
                }
                Event::Resumed(job) => drop(self.suspended.remove(&job)),
                Event::Ended(job) => {
                    _ = (self.active.remove(&job.id), self.suspended.remove(&job.id));
                    self.unfinished -= u32::from(job.state != JobState::Requeued);
                    self.preempted += u32::from(job.eviction().is_some());
                }
            }
            self.check_books();
        }
    }

    fn check_reservation(&self, job: &Job) {
        let on_reserved =
            job.allocation.iter().flat_map(|given| &given.nodes).any(|share| &*share.node <= "n2");
        let from = (job.start.unwrap().seconds() - EPOCH + 3600 - RESERVED.1) % 3600;
        let ends_in_time = from + u64::from(self.request_of(job).1.time_limit.unwrap().0)
            <= 3600 - (RESERVED.1 - RESERVED.0);
        assert!(!on_reserved || ends_in_time, "it runs into the reservation: {job:?}");
    }

    fn check_books(&self) {
        let (mut sums, mut cpus) = (BTreeMap::<(&str, String), u64>::new(), BTreeSet::new());
        for job in self.active.values() {
            let (user, request) = self.request_of(job);
            let (name, account) = USERS[user];
            let mut add =
                |what, whose: &str, count: u64| *sums.entry((what, whose.into())).or_default() += count;
            add("licences", "", request.licenses().iter().map(|license| license.count).sum());
            add("jobs", name, u64::from(request.qos.as_deref() == Some(NORMAL)));
            for share in &job.allocation.as_ref().unwrap().nodes {
                let gpus = share.gres.iter().map(|gres| gres.count).sum();
                add("memory", &share.node, share.memory_mib);
                add("GPUs", &share.node, gpus);
                add(account, "", if account == "a" { share.cpus.into() } else { gpus });
                for cpu in share
                    .cpu_ids
                    .iter()
                    .flat_map(|&(first, last)| first..=last)
                    .filter(|_| !self.suspended.contains(&job.id))
                {
                    assert!(
                        cpu < 4 && cpus.insert((&share.node, cpu)),
                        "CPU {cpu} of {} is overbooked",
                        share.node
                    );
                }
            }
        }
        let Caps(a, b, jobs) = self.caps;
        let most = BTreeMap::from([
            ("licences", 3),
            ("jobs", jobs),
            ("memory", 4000),
            ("GPUs", 2),
            ("a", a),
            ("b", b),
        ]);
        sums.iter().for_each(|((what, whose), sum)| assert!(*sum <= most[what], "{sum} {what} of {whose}"));
    }

    /// Under `age`, the job that leads the queue has only backfilled jobs to fear.
    fn note_promise(&mut self) {
        let waiting = self
            .sim
            .core
            .list(&JobFilter { states: vec![JobState::Pending], ..JobFilter::default() })
            .unwrap();
        if let Some(Job { id, start: Some(start), array: None, het: None, .. }) =
            waiting.first().map(|row| row.to_job())
        {
            self.promises.entry(id).and_modify(|promise| *promise = start.min(*promise)).or_insert(start);
        }
    }
}

fn run(policy: &str, seed: u64, preemption: Option<(PreemptMode, u32)>) -> Trial {
    let mut rng = Rng::with_seed(seed);
    let caps = Caps(rng.u64(12..=20), rng.u64(2..=5), rng.u64(2..=6));
    let mut sim = simulation(policy, NODES, PARTITIONS, accounts(caps, preemption));
    let (start, seconds) = (at(RESERVED.0 as u32), RESERVED.1 - RESERVED.0);
    reserve(
        &mut sim,
        Reservation {
            start,
            seconds,
            nodes: "n[1-2]".into(),
            repeat: Some(Repeat::Hourly),
            ..Reservation::default()
        },
    );
    let (asked, active, suspended, promises) = Default::default();
    let mut trial = Trial {
        sim,
        caps,
        asked,
        active,
        suspended,
        unfinished: 0,
        promises,
        promises_kept: 0,
        preempted: 0,
    };
    let (mut arrival, mut left) = (0, JOBS);
    while left > 0 || trial.unfinished > 0 {
        let now = trial.sim.next_event().into_iter().chain((left > 0).then(|| at(arrival))).min().unwrap();
        assert!(now < at(100 * HOUR), "{policy}, seed {seed}: {} jobs never ran", trial.unfinished);
        trial.sim.advance(now);
        while left > 0 && at(arrival) <= now {
            let (owner, mut parts) = (rng.usize(..USERS.len()), vec![request(&mut rng)]);
            if preemption.is_none()
                && parts[0].array.is_none()
                && parts[0].tasks < Some(4)
                && rng.u8(..8) == 0
            {
                parts.push(JobRequest { time_limit: parts[0].time_limit, ..with_qos(NORMAL, cpus(2, 0)) });
            }
            let seconds = parts[0].time_limit.unwrap().0 * rng.u32(1..=12) / 10;
            trial.unfinished += parts
                .iter()
                .map(|part| part.array.as_ref().map_or(1, |array| array.tasks.len()))
                .sum::<u32>();
            let id = trial.sim.submit(user(USERS[owner].0), parts.clone(), seconds).unwrap();
            trial.asked.insert(id, (owner, parts));
            (arrival, left) = (arrival + rng.u32(..120), left - 1);
        }
        trial.follow();
        if policy.starts_with("backfill age") && preemption.is_none() {
            trial.note_promise();
        }
    }
    trial
}

const POLICIES: [&str; 7] = [
    "backfill age",
    "backfill age backfill.reservations=3",
    "backfill age backfill.reservations=all",
    "backfill multifactor",
    "backfill responsive",
    "fifo age",
    "fifo multifactor",
];

#[test]
fn nothing_is_overbooked_no_limit_is_passed_no_booking_is_delayed_and_every_job_runs() {
    for policy in POLICIES {
        let kept: u32 = (0..SEEDS).map(|seed| run(policy, seed, None).promises_kept).sum();
        assert!(kept > 100 || !policy.starts_with("backfill age"), "{policy} made only {kept} promises");
    }
}

#[test]
fn the_same_holds_under_every_kind_of_preemption() {
    for (policy, offset) in POLICIES.into_iter().zip(0..) {
        for mode in [PreemptMode::Requeue, PreemptMode::Cancel, PreemptMode::Suspend] {
            let preempted: u32 = (0..SEEDS / 3)
                .map(|seed| run(policy, 100 * offset + seed, Some((mode, seed as u32 % 2 * 45))).preempted)
                .sum();
            assert!(preempted > 0, "{policy} preempted nothing by {mode:?}");
        }
    }
}
