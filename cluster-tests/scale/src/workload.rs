//! Users, their accounts, and varied jobs.
//!
//! Each user has some applications, each with a script, a folder and a usual request. Half of the jobs make
//! that request, and half draw another. A quarter of the usual ones have a time limit that few others share.

use bytes::Bytes;
use fastrand::Rng;
use muster_model::accounts::{Account, Accounts, Person, ROOT, Shares, Terms};
use muster_model::*;
use muster_wire::SubmitRequest;

pub const USERS: usize = 1000;
const ACCOUNTS: usize = 50;
const APPLICATIONS: usize = 20;
const VARIABLES: usize = 40;
const MINUTES: [u32; 10] = [10, 30, 60, 120, 240, 480, 720, 1440, 2880, 4320];

pub fn user(number: usize) -> User {
    User { uid: 100_000 + number as u32, gid: 100_000, name: format!("user{number}") }
}

fn account_of(user: usize) -> String {
    format!("project{}", user % ACCOUNTS)
}

/// Adds the users, in accounts of unequal shares.
pub fn enrol(accounts: &mut Accounts) {
    for number in 0..USERS {
        let terms = Terms { shares: Shares::Own(1 + (number % ACCOUNTS) as u32), ..Terms::default() };
        let account = Account { parent: Some(ROOT.into()), terms, ..Account::default() };
        accounts.accounts.insert(account_of(number), account);
        let associations = [((account_of(number), None), Terms::default())].into();
        let person = Person { default_account: account_of(number), associations, ..Person::default() };
        accounts.users.insert(user(number).name, person);
    }
}

pub struct Workload {
    random: Rng,
    seed: u64,
    /// No job is too wide for the smallest pool that it could ask for.
    widest: u32,
    environments: Vec<Bytes>,
}

fn pick<T: Copy>(random: &mut Rng, menu: &[T]) -> T {
    menu[random.usize(..menu.len())]
}

impl Workload {
    pub fn new(seed: u64, nodes: usize) -> Self {
        let environment = |user| {
            let variable = |number| format!("VARIABLE_{number}=/home/user{user}/software/{number}/lib64/a\0");
            (0..VARIABLES).map(variable).collect::<String>().into()
        };
        let environments = (0..USERS).map(environment).collect();
        Self { random: Rng::with_seed(seed), seed, widest: (nodes as u32 / 20).max(1), environments }
    }

    /// A few submit far more than most.
    pub fn next_user(&mut self) -> usize {
        (self.random.f64().powi(2) * USERS as f64) as usize
    }

    pub fn job(&mut self, user: usize) -> SubmitRequest {
        let application = self.random.usize(..APPLICATIONS);
        let mut own = Rng::with_seed(self.seed << 32 | (user * APPLICATIONS + application) as u64);
        let mut request = match self.random.bool() {
            true => resources(&mut self.random, self.widest),
            false => {
                let usual = resources(&mut own, self.widest);
                let odd_limit = (own.u8(..4) == 0).then(|| TimeLimit(60 * own.u32(5..4320)));
                JobRequest { time_limit: odd_limit.or(usual.time_limit), ..usual }
            }
        };
        let folder = format!("/scratch/{}/user{user}/study{application}", account_of(user));
        let sample = self.random.u32(..10_000_000);
        request.overlay(JobRequest {
            name: Some(format!("study{application}-{sample}")),
            arguments: Some(vec![format!("sample{sample}.dat")]),
            command: Some(format!("{folder}/run.sh")),
            work_dir: Some(folder.clone()),
            submit_host: Some("login1".into()),
            stdout: Some("logs/%x-%j.out".into()),
            umask: Some(0o22),
            ..JobRequest::default()
        });
        let script = format!(
            "#!/bin/bash\nset -euo pipefail\nmodule load gcc openmpi hdf5\ncd {folder}\n\
             srun ./simulate --input \"$1\" --output \"results/$SLURM_JOB_ID.h5\"\n"
        );
        request.submit_dir = Some(folder);
        let job = Submission { request, script: script.into(), environment: self.environments[user].clone() };
        SubmitRequest { key: self.random.u128(1..), job, ..SubmitRequest::default() }
    }
}

fn resources(random: &mut Rng, widest: u32) -> JobRequest {
    let nodes =
        if random.u8(..10) == 0 { pick(random, &[2, 2, 2, 2, 4, 4, 4, 8, 16, 64]).min(widest) } else { 1 };
    let cpus = pick(random, if nodes == 1 { &[1, 2, 4, 8, 16, 32, 64] } else { &[32, 64] });
    let mut request = JobRequest {
        nodes: Some(NodeCount { min: nodes, max: nodes }),
        tasks_per_node: (nodes > 1).then_some(cpus),
        cpus_per_task: (nodes == 1).then_some(cpus),
        memory: Some(Memory::PerCpu(pick(random, &[500, 1000, 2000, 4000]))),
        time_limit: Some(TimeLimit(60 * pick(random, &MINUTES))),
        ..JobRequest::default()
    };
    match random.u8(..20) {
        0 => {
            request.partitions = Some(vec!["bigmem".into()]);
            request.memory = Some(Memory::PerNode(pick(random, &[300_000, 500_000, 1_000_000])));
        }
        1..4 => {
            let count = pick(random, &[1, 1, 2, 4]);
            request.partitions = Some(vec!["gpu".into()]);
            request.gres = Some(vec![GresRequest { name: "gpu".into(), model: None, count, per: Per::Node }]);
        }
        4..6 => request.constraint = Some(pick(random, &["rome", "genoa"]).into()),
        _ => {}
    }
    request
}
