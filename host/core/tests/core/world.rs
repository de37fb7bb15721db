use muster_core::{Admitted, Answer, Core, Effect};
use muster_fit::{Class, Ledger, Share};
use muster_model::config::Config;
use muster_model::plan::{Change, Part, Plan, Queued, Running, Start};
use muster_model::record::{Stored, StoredJob, Write};
use muster_model::*;
use std::collections::BTreeMap;
use std::sync::Arc;

const CONFIG: &str = r#"
cluster = "test"
state_dir = "state"
controller = { address = "127.0.0.1:1" }
[[nodes]]
names = "n[1-3]"
emulate = { sockets = 1, cores_per_socket = 4, threads_per_core = 1, memory_mib = 4000 }
[[nodes]]
names = "g1"
features = ["big"]
gres = [{ name = "gpu", model = "a100", count = 4 }]
emulate = { sockets = 2, cores_per_socket = 8, threads_per_core = 1, memory_mib = 64000 }
[[partitions]]
name = "cpu"
nodes = "n[1-3]"
max_time = "1:00:00"
[[partitions]]
name = "gpu"
nodes = "g1"
"#;
pub const NODES: u32 = 4;

pub fn user() -> User {
    User { uid: 1000, gid: 1000, name: "ann".into() }
}

pub fn root() -> User {
    User::default()
}

pub fn request() -> JobRequest {
    JobRequest {
        partitions: Some(vec!["cpu".into()]),
        time_limit: Some(TimeLimit(600)),
        ..JobRequest::default()
    }
}

pub fn tasks(first: u32, last: u32) -> TaskSet {
    vec![TaskRange { first, last, step: 1 }].try_into().unwrap()
}

#[derive(Default)]
pub struct FakeNode {
    pub keeper: u64,
    pub connected: bool,
    pub runs: BTreeMap<RunId, (Launch, Option<RunReport>)>,
}

/// First fit, with no reservations.
#[derive(Default)]
struct Planner {
    ledger: Ledger,
    classes: BTreeMap<u32, Arc<Class>>,
    queue: BTreeMap<JobId, Queued>,
    running: BTreeMap<JobId, Arc<Running>>,
}

pub struct World {
    pub core: Core,
    pub now: Timestamp,
    pub nodes: Vec<FakeNode>,
    /// Every script that a node began.
    pub scripts: Vec<Job>,
    pub signals: Vec<(JobId, i32)>,
    pub log: Vec<Write>,
    planner: Planner,
}

fn config() -> Config {
    Config::parse(CONFIG, "/".as_ref()).unwrap()
}

fn history(log: &[Write]) -> Vec<Job> {
    let rows = log.iter().filter_map(|write| {
        if let Write::History { job, .. } = write { Some((job.run(), Job::clone(job))) } else { None }
    });
    rows.collect::<BTreeMap<_, _>>().into_values().filter(|job| job.state != JobState::Requeued).collect()
}

impl World {
    pub fn new() -> Self {
        let now = Timestamp::from_seconds(1_000_000);
        let core = Core::load(config(), Stored::default(), 0, now).finish();
        let nodes = (0..NODES).map(|_| FakeNode { keeper: 1, ..FakeNode::default() }).collect();
        let mut world = Self {
            core,
            now,
            nodes,
            scripts: Vec::new(),
            signals: Vec::new(),
            log: Vec::new(),
            planner: Planner::default(),
        };
        (0..NODES).for_each(|node| world.connect(node));
        world
    }

    pub fn try_submit(&mut self, parts: Vec<JobRequest>) -> Result<JobId, Refusal> {
        let parts = parts.into_iter().map(|request| (request, Origin::default())).collect();
        let job = Admitted {
            owner: user(),
            parts,
            script: Default::default(),
            environment: Default::default(),
            test_only: false,
        };
        let past = |id| history(&self.log).into_iter().filter(|job| JobRef::from(id).selects(job)).collect();
        let Answer::Queued(id) = self.core.submit(job, &past)? else { panic!("not a trial") };
        self.commit();
        Ok(id)
    }

    pub fn submit(&mut self, request: JobRequest) -> JobId {
        let id = self.try_submit(vec![request]).unwrap();
        self.step();
        id
    }

    pub fn act(&mut self, job: impl Into<JobRef>, action: JobAction) -> Acted {
        let acted =
            self.core.act(&root(), &JobFilter { jobs: vec![job.into()], ..JobFilter::default() }, &action);
        self.step();
        acted
    }

    pub fn jobs(&mut self) -> Vec<Job> {
        self.core.list(&JobFilter::default()).unwrap().iter().map(|row| row.to_job()).collect()
    }

    pub fn job(&mut self, id: JobId) -> Job {
        self.jobs().into_iter().find(|job| job.id == id).unwrap()
    }

    pub fn history(&self) -> Vec<Job> {
        history(&self.log)
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now.plus_seconds(seconds);
        self.core.advance(self.now);
        self.step();
    }

    /// The script of this job ends.
    pub fn exit(&mut self, id: JobId, code: u8) {
        let found = (0..).zip(&self.nodes).find_map(|(index, node)| {
            Some((index, *node.runs.iter().find(|(run, (launch, _))| run.job == id && launch.batch)?.0))
        });
        let (node, run) = found.expect("its script is not running");
        self.report(
            node,
            run,
            RunReport::Ended(RunEnd::Exited {
                exit: Exit::Code(code),
                usage: Usage::default(),
                at: self.now,
            }),
        );
        self.step();
    }

    pub fn connect(&mut self, index: u32) {
        let node = &mut self.nodes[index as usize];
        node.connected = true;
        let runs = node.runs.iter().map(|(&run, (_, report))| (run, report.clone())).collect();
        let hardware = config().nodes[index as usize / 3].declared_hardware();
        self.core.register(
            index,
            "here".into(),
            Registration {
                hardware,
                system: System::default(),
                keeper: node.keeper,
                runs,
                steps: Vec::new(),
            },
        );
    }

    pub fn disconnect(&mut self, index: u32) {
        self.nodes[index as usize].connected = false;
        self.core.disconnect(index);
    }

    /// What was not committed is lost, and no node is connected.
    pub fn crash(&mut self) {
        let (mut stored, mut jobs, mut arrays) = (Stored::default(), BTreeMap::new(), BTreeMap::new());
        let mut specs = BTreeMap::new();
        for write in self.log.iter().cloned() {
            match write {
                Write::Counters(counters) => stored.counters = counters,
                Write::Job(id, job) => drop(jobs.insert(id, job)),
                Write::Blob(digest, Some(_)) => stored.blobs.push(digest),
                Write::Blob(digest, None) => stored.blobs.retain(|kept| *kept != digest),
                Write::Spec(spec) => drop(specs.insert(spec.id, *spec)),
                Write::Array(id, summary) => drop(arrays.insert(id, summary)),
                Write::Node(name, record) => stored.nodes.push((name, *record)),
                _ => {}
            }
        }
        stored.arrays = arrays.into_iter().filter_map(|(id, summary)| Some((id, summary?))).collect();
        let recent = self.history().into_iter().filter(|job| job.end >= Some(self.now.minus_seconds(300)));
        let mut loading = Core::load(config(), stored, 0, self.now);
        for job in jobs.into_values().flatten().map(Arc::unwrap_or_clone).chain(recent) {
            loading.add(StoredJob { spec: specs[&job.spec].clone(), job, steps: Vec::new() });
        }
        self.core = loading.finish();
        self.core.resume(&|id| {
            history(&self.log).into_iter().filter(|job| JobRef::from(id).selects(job)).collect()
        });
        self.core.advance(self.now);
        self.planner = Planner::default();
        self.nodes.iter_mut().for_each(|node| node.connected = false);
    }

    /// Plans, commits and delivers until nothing more happens.
    pub fn step(&mut self) {
        loop {
            let planned = self.plan().map(|plan| self.core.apply_plan(plan, Default::default())).is_some();
            if !self.commit() && !planned {
                return;
            }
        }
    }

    pub fn plan(&mut self) -> Option<Plan> {
        self.core.take_pass_request().map(|request| self.planner.pass(request.changes))
    }

    /// Whether there were any effects.
    pub fn commit(&mut self) -> bool {
        self.log.extend(self.core.take_writes());
        let effects = self.core.take_effects();
        let any = !effects.is_empty();
        effects.into_iter().for_each(|effect| self.deliver(effect));
        any
    }

    /// Commits, and loses the effects on their way.
    pub fn commit_unheard(&mut self) {
        (0..NODES).for_each(|node| self.nodes[node as usize].connected = false);
        self.commit();
        (0..NODES).for_each(|node| self.core.disconnect(node));
    }

    pub fn report(&mut self, index: u32, run: RunId, report: RunReport) {
        let node = &mut self.nodes[index as usize];
        node.runs.entry(run).and_modify(|(_, last)| *last = Some(report.clone()));
        if node.connected {
            self.core.report(index, vec![(run, report)]);
        }
    }

    fn deliver(&mut self, effect: Effect) {
        match effect {
            Effect::Launch { node, .. } | Effect::Order { node, .. }
                if !self.nodes[node as usize].connected => {}
            Effect::Launch { node, launch, .. } => {
                let (run, runs) = (launch.job.run(), &mut self.nodes[node as usize].runs);
                if runs.contains_key(&run) {
                    return;
                }
                runs.insert(run, (*launch.clone(), None));
                if launch.batch {
                    self.scripts.push(launch.job)
                } else {
                    self.report(node, run, RunReport::Ready)
                }
            }
            Effect::Order { node, run, order } => match (order, self.nodes[node as usize].runs.get(&run)) {
                (RunOrder::Forget, Some((_, Some(RunReport::Ended(_))))) => {
                    drop(self.nodes[node as usize].runs.remove(&run))
                }
                (RunOrder::Stop(_), Some((_, Some(RunReport::Ended(_))))) => {}
                (RunOrder::Stop(_), Some((Launch { batch: true, .. }, _))) => {
                    self.report(
                        node,
                        run,
                        RunReport::Ended(RunEnd::Exited {
                            exit: Exit::Signal(15),
                            usage: Usage::default(),
                            at: self.now,
                        }),
                    );
                }
                (RunOrder::Stop(_), _) => self.report(node, run, RunReport::Ended(RunEnd::Released)),
                (RunOrder::Signal { signal, .. }, _) => self.signals.push((run.job, signal)),
                _ => {}
            },
            _ => {}
        }
    }
}

impl Planner {
    fn pass(&mut self, changes: Vec<Change>) -> Plan {
        for change in changes {
            match change {
                Change::Node { index, node, .. } => self.ledger.set_node(index, node),
                Change::Class { id, class } => drop(self.classes.insert(id, class)),
                Change::Queued(job) => drop(self.queue.insert(job.job, job)),
                Change::Unqueued(job) => drop(self.queue.remove(&job)),
                Change::Running(running) => {
                    self.ledger.take(&running.claim);
                    self.running.insert(running.job, running).inspect(|old| self.ledger.release(&old.claim));
                }
                Change::Ended(job) => {
                    drop(self.running.remove(&job).inspect(|old| self.ledger.release(&old.claim)))
                }
                _ => {}
            }
        }
        let mut ledger = self.ledger.clone();
        let mut starts = Vec::new();
        for job in self.queue.values() {
            let class = &self.classes[&job.class];
            let mut fit = || {
                class.choices.iter().enumerate().find_map(|(choice, shapes)| {
                    Some(Start {
                        job: job.job,
                        class: class.clone(),
                        choice,
                        parts: first_fit(&mut ledger, shapes)?,
                    })
                })
            };
            starts.extend((0..job.count).map_while(|_| fit()));
        }
        Plan { starts, ..Plan::default() }
    }
}

fn first_fit(ledger: &mut Ledger, shapes: &[muster_fit::Shape]) -> Option<Vec<Part>> {
    let mut trial = ledger.clone();
    let place = |shape: &muster_fit::Shape| {
        let mut left = shape.spread.units;
        let mut shares = Vec::new();
        for offer in trial.offers(shape) {
            let others = shape.spread.min_nodes.saturating_sub(shares.len() as u32 + 1);
            let units = offer.units.min(left - others.min(left));
            shares.extend((units > 0).then_some(Share { units, ..offer }));
            left -= units;
        }
        trial.check(shape, &shares).ok()?;
        trial.take(&trial.claim(shape, &shares));
        Some(Part { gres: vec![Vec::new(); shares.len()], shares })
    };
    let parts = shapes.iter().map(place).collect::<Option<_>>()?;
    *ledger = trial;
    Some(parts)
}
