//! The rules. They are judged by what clients heard and by the processes that really ran, and not by
//! the controller's own books. A broken one panics, with its name first.

use crate::controller::past;
use crate::kit::{CPUS, MEMORY_MIB, NODES};
use crate::world::World;
use muster_model::*;
use muster_node::keeper::protocol::Key;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Audit {
    /// Each job with its client, and how many tasks or parts it has.
    pub acknowledged: BTreeMap<JobId, (usize, u32)>,
    /// The most that the controller's clock has shown.
    pub latest_clock: Timestamp,
    /// What each run was given, and whether it has the licence.
    launches: BTreeMap<RunId, (Allocation, bool)>,
    /// A process of these that is being stopped is woken for that, on CPUs that may have been lent.
    ever_suspended: BTreeSet<RunId>,
    /// A script may start once, and a step once on each node.
    started: BTreeSet<(Key, Option<usize>)>,
    /// The exits of scripts that a keeper saw, each with its node until that loses power.
    exits: BTreeMap<RunId, (Exit, Option<usize>)>,
}

impl Audit {
    pub fn note_launch(&mut self, launch: &Launch, spec: &JobSpec) {
        let given = (launch.job.allocation.clone().unwrap(), !spec.request.licenses().is_empty());
        let first = self.launches.entry(launch.job.run()).or_insert(given.clone());
        assert_eq!(*first, given, "doubled: {:?} was placed twice", launch.job.run());
    }

    pub fn note_record(&mut self, job: &Job) {
        self.ever_suspended.extend(job.suspension.map(|_| job.run()));
    }

    pub fn note_exit(&mut self, node: usize, key: Key, exit: Option<Exit>) {
        self.exits.extend(exit.filter(|_| key.step.is_none()).map(|exit| (key.run, (exit, Some(node)))));
    }

    pub fn excuse_exits_on(&mut self, node: usize) {
        self.exits.values_mut().for_each(|(_, holder)| *holder = holder.filter(|&holder| holder != node));
    }
}

impl World {
    pub fn check_acknowledgement(&mut self, client: usize, id: JobId, pieces: u32) {
        let keep = self.config.settings.keep_finished_seconds.into();
        for (&other, &(theirs, _)) in &self.audit.acknowledged {
            assert!(other != id || theirs == client, "lost: two clients were given job {id}");
            if theirs == client && other != id {
                // A key is promised to last only as long as its job is in memory.
                let is_old = |job: &Job| job.end.unwrap().plus_seconds(keep) <= self.audit.latest_clock;
                let ended = past(&self.store, other);
                assert!(
                    !ended.is_empty() && ended.iter().all(is_old),
                    "doubled: one request made jobs {other} and {id}"
                );
            }
        }
        if self.audit.acknowledged.insert(id, (client, pieces)).is_none() {
            self.fate.count("jobs acknowledged");
        }
    }

    /// Each task and part of each acknowledged job is in the queue or in history.
    pub fn check_nothing_is_lost(&mut self) {
        let rows = self.controller.as_mut().unwrap().core.list(&JobFilter::default()).unwrap();
        let in_memory: Vec<Job> = rows.iter().map(|row| row.to_job()).collect();
        for (&id, &(_, pieces)) in &self.audit.acknowledged {
            let count = |jobs: &[Job]| {
                let own = jobs.iter().filter(|job| job.leader() == id);
                let sizes = own.map(|job| (job.id, job.array.as_ref().map_or(1, |array| array.tasks.len())));
                sizes.collect::<BTreeMap<_, _>>()
            };
            let mut found = count(&in_memory);
            if found.values().sum::<u32>() != pieces {
                found.extend(count(&past(&self.store, id)));
            }
            assert_eq!(found.values().sum::<u32>(), pieces, "lost: job {id} is not all there");
        }
    }

    pub fn check_start(&mut self, node: usize, key: Key) {
        self.fate.count(if key.step.is_some() { "steps started on a node" } else { "scripts started" });
        assert!(self.audit.started.insert((key, key.step.map(|_| node))), "doubled: {key:?} started twice");
        for (machine, name) in self.machines.iter().zip(NODES) {
            let is_rival = |other: &&Key| other.run.job == key.run.job && other.run != key.run;
            if let Some(other) = machine.processes.keys().find(is_rival) {
                panic!("doubled: {key:?} starts while {other:?} is on {name}");
            }
        }
    }

    pub fn check_processes(&self, node: usize) {
        let (mut runs, name) = (BTreeMap::<RunId, bool>::new(), NODES[node]);
        for (key, process) in &self.machines[node].processes {
            *runs.entry(key.run).or_default() |= !(process.is_frozen
                || process.is_being_stopped && self.audit.ever_suspended.contains(&key.run));
        }
        let (mut cpus, mut gpus, mut memory) = (BTreeSet::new(), BTreeSet::new(), 0);
        for (run, &is_awake) in &runs {
            let share = self.audit.launches[run].0.nodes.iter().find(|share| share.node == name).unwrap();
            for cpu in share.cpu_ids.iter().filter(|_| is_awake).flat_map(|&(first, last)| first..=last) {
                assert!(cpu < CPUS && cpus.insert(cpu), "overbooked: CPU {cpu} of {name}, among {runs:?}");
            }
            for gpu in share.gres.iter().flat_map(|gres| &gres.devices) {
                assert!(gpus.insert(gpu), "overbooked: GPU {gpu} of {name}, among {runs:?}");
            }
            memory += share.memory_mib;
        }
        assert!(memory <= MEMORY_MIB, "overbooked: the memory of {name}, among {runs:?}");
        let scripts = self
            .machines
            .iter()
            .flat_map(|machine| machine.processes.keys())
            .filter(|key| key.step.is_none());
        assert!(
            scripts.filter(|key| self.audit.launches[&key.run].1).count() <= 1,
            "overbooked: the licence"
        );
    }

    /// Nothing more will ever happen.
    pub fn check_the_end(&mut self) {
        let reloaded = self.load_core();
        for core in [&mut self.controller.as_mut().unwrap().core, &mut { reloaded }] {
            for job in core.list(&JobFilter::default()).unwrap().iter().map(|row| row.to_job()) {
                assert!(
                    job.state.is_finished(),
                    "stuck: job {} is {:?}, for {:?}",
                    job.id,
                    job.state,
                    job.reason
                );
            }
        }
        let cluster = self.controller.as_ref().unwrap().core.cluster_view(true);
        for (node, machine) in cluster.nodes.iter().zip(&self.machines) {
            let is_idle =
                node.connected && node.outage.is_none() && (node.used_cpus, node.used_memory_mib) == (0, 0);
            assert!(is_idle, "stuck: {node:?}");
            let kept: Vec<_> = machine.keeper.as_ref().unwrap().runs.keys().collect();
            assert!(kept.is_empty(), "stuck: {} still keeps {kept:?}", node.name);
        }
        assert_eq!(cluster.licenses[0].used, 0, "stuck: the licence is taken");
        self.check_nothing_is_lost();

        let check = |job: Job| {
            self.fate.count(format!("attempts that ended {:?}", job.state));
            let (seen, holder) = self.audit.exits.get(&job.run()).copied().unzip();
            if job.het.is_none_or(|het| het.offset == 0) {
                let is_excused = job.exit.is_none() && holder.flatten().is_none();
                assert!(
                    job.exit == seen || is_excused,
                    "lost: {:?} exited with {seen:?}, and history has {:?}",
                    job.run(),
                    job.exit
                );
                assert!(
                    job.state != JobState::Completed || seen == Some(Exit::Code(0)),
                    "lost: {:?} never completed",
                    job.run()
                );
            }
            Ok(true)
        };
        self.store.scan_history(&[], Timestamp(0), None, |_| true, check).unwrap();
    }
}
