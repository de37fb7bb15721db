//! A simulated cluster that tests can drive.

use muster_model::accounts::*;
use muster_model::config::Config;
use muster_model::*;
use muster_sim::{Event, Library, Machine, Policy, Simulation};
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// A Monday, at midnight.
pub const EPOCH: u64 = 1_767_571_200;
pub const HOUR: u32 = 3600;

static LIBRARY: LazyLock<Library> =
    LazyLock::new(|| Library::in_folder(env!("CARGO_TARGET_TMPDIR").as_ref()).unwrap());

pub struct Lab {
    pub sim: Simulation,
    /// Seconds after `EPOCH`, for each job's last attempt.
    pub starts: BTreeMap<JobId, u32>,
    /// Every attempt that has ended.
    pub ended: Vec<Job>,
}

/// `policy` is a scheduler, a priority, and any settings. `toml` follows the nodes `n[1-COUNT]`, of 4 CPUs and 2 GPUs each.
pub fn simulation(policy: &str, nodes: u32, toml: &str, accounts: Accounts) -> Simulation {
    let text = format!(
        "cluster = 'lab'\nstate_dir = 's'\ncontroller.address = 'h:1'\nlicenses.solver = 3\n[[nodes]]\nnames = 'n[1-{nodes}]'\n\
         gres = [{{ name = 'gpu', count = 2 }}]\n\
         emulate = {{ sockets = 1, cores_per_socket = 4, threads_per_core = 1, memory_mib = 4000 }}\n{toml}\n\
         [[partitions]]\nname = 'main'\nnodes = 'ALL'"
    );
    accounts.check().unwrap();
    let machine =
        Machine { accounts, ..Machine::of_config(Config::parse(&text, "/".as_ref()).unwrap()).unwrap() };
    let words: Vec<_> = policy.split(' ').collect();
    let mut policy = Policy::new(&LIBRARY, [words[0], words[1], "tree"], BTreeMap::new()).unwrap();
    words[2..].iter().for_each(|setting| policy.set(setting).unwrap());
    Simulation::new(&machine, &policy, at(0)).unwrap()
}

pub fn at(seconds: u32) -> Timestamp {
    Timestamp::from_seconds(EPOCH + u64::from(seconds))
}

pub fn user(name: &str) -> User {
    User { uid: 1000 + u32::from(name.as_bytes()[0]), gid: 1000, name: name.into() }
}

pub fn cpus(tasks: u32, limit: u32) -> JobRequest {
    JobRequest {
        partitions: Some(vec!["main".into()]),
        tasks: Some(tasks),
        time_limit: Some(TimeLimit(limit)),
        ..JobRequest::default()
    }
}

pub fn with_qos(qos: &str, request: JobRequest) -> JobRequest {
    JobRequest { qos: Some(qos.into()), ..request }
}

pub fn add_account(accounts: &mut Accounts, name: &str, users: &[&str], terms: Terms) {
    accounts.version = 1;
    accounts.accounts.insert(name.into(), Account { parent: Some(ROOT.into()), terms, ..Account::default() });
    for &user in users {
        let associations = [((name.into(), None), Terms::default())].into();
        accounts
            .users
            .insert(user.into(), Person { default_account: name.into(), associations, ..Person::default() });
    }
}

pub fn reserve(sim: &mut Simulation, reservation: Reservation) {
    let reservation = Reservation { users: vec!["ann".into()], ..reservation };
    sim.core.change_reservation(ReservationChange::Create(reservation, None)).unwrap();
}

impl Lab {
    pub fn new(policy: &str, nodes: u32) -> Self {
        Self::with(policy, nodes, "", Accounts::default())
    }

    pub fn with(policy: &str, nodes: u32, toml: &str, accounts: Accounts) -> Self {
        Self { sim: simulation(policy, nodes, toml, accounts), starts: BTreeMap::new(), ended: Vec::new() }
    }

    /// Ann's job, which uses all its time.
    pub fn submit(&mut self, request: JobRequest) -> JobId {
        let seconds = request.time_limit.unwrap().0;
        self.submit_as("ann", request, seconds)
    }

    pub fn submit_as(&mut self, name: &str, request: JobRequest, seconds: u32) -> JobId {
        let id = self.sim.submit(user(name), vec![request], seconds).unwrap();
        self.plan();
        id
    }

    pub fn plan(&mut self) {
        self.sim.plan().unwrap();
        assert_eq!(self.sim.faults, [""; 0]);
        for event in self.sim.take_events() {
            match event {
                Event::Started(job) => {
                    self.starts.insert(job.id, (job.start.unwrap().seconds() - EPOCH) as u32);
                }
                Event::Ended(job) => self.ended.push(Job::clone(&job)),
                _ => {}
            }
        }
    }

    pub fn run_until(&mut self, seconds: u32) {
        while self.sim.now() < at(seconds) {
            self.sim.advance(self.sim.next_event().unwrap_or(at(seconds)).min(at(seconds)));
            self.plan();
        }
    }

    /// When these jobs start, in the next month.
    pub fn starts_of<const N: usize>(&mut self, jobs: [JobId; N]) -> [u32; N] {
        self.run_until(30 * 24 * HOUR);
        jobs.map(|job| self.starts[&job])
    }

    pub fn job(&mut self, id: JobId) -> Job {
        self.sim.core.list(&JobFilter { jobs: vec![id.into()], ..JobFilter::default() }).unwrap()[0].to_job()
    }
}
