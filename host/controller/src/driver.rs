//! The thread that owns the core. Nothing leaves it before the writes up to it are durable.

use crate::ControllerError;
use crate::admission::Chain;
use crate::crowd::Crowd;
use crate::disk::Disk;
use crate::events::Events;
use crate::now;
use crate::planning::Planning;
use crate::plugins::Users;
use crate::search::Watchers;
use crate::sessions::Sessions;
use crate::worker::{Task, Worker, stopping};
use muster_core::{Core, Effect, Past};
use muster_model::plan::Site;
use muster_model::{Exit, Job, JobId, JobState, Refusal, Roles, StepId};
use muster_replica::Leadership;
use muster_store::{Group, Store, StoreError};
use rustc_hash::FxHashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use tokio::sync::{oneshot, watch};

/// About as long as a commit or two.
const QUICK_PASS: Duration = Duration::from_micros(500);
/// The longest sleep, so that timers survive a step of the clock.
const MAX_SLEEP: Duration = Duration::from_secs(1);

/// For this long after a majority took a write, no other controller can have been elected.
const LEASE: Duration = Duration::from_millis(250);

/// Where the core's writes go.
pub struct Keeping {
    pub store: Store,
    /// None for a controller that is alone.
    pub leadership: Option<Leadership>,
    pub disk: Disk,
}

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Task<Driver>>);

impl Handle {
    pub fn new() -> (Self, mpsc::Receiver<Task<Driver>>) {
        let (sender, inbox) = mpsc::channel();
        (Self(sender), inbox)
    }

    pub fn tell(&self, task: impl FnOnce(&mut Driver) + Send + 'static) {
        // If the thread has stopped, so is the process.
        let _ = self.0.send(Box::new(task));
    }

    /// Sends what `task` gives to `reply`, once all that it did is durable and can be read.
    pub fn answer<A: Send + 'static>(
        &self,
        reply: oneshot::Sender<A>,
        task: impl FnOnce(&mut Driver) -> A + Send + 'static,
    ) {
        self.tell(|driver| {
            let answer = task(driver);
            driver.after_commit.push(Box::new(|| drop(reply.send(answer))));
        });
    }

    pub async fn ask<A: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Driver) -> A + Send + 'static,
    ) -> Result<A, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.answer(reply, task);
        answer.await.map_err(stopping)
    }

    pub fn ask_blocking<A: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Driver) -> A + Send + 'static,
    ) -> Result<A, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.answer(reply, task);
        answer.blocking_recv().map_err(stopping)
    }
}

/// Those who have left are dropped whenever the list would have to grow.
pub fn enlist<T>(waiting: &mut Vec<oneshot::Sender<T>>, sender: oneshot::Sender<T>) {
    if waiting.len() == waiting.capacity() {
        waiting.retain(|sender| !sender.is_closed());
    }
    waiting.push(sender);
}

pub struct Driver {
    pub core: Core,
    pub sessions: Sessions,
    pub watchers: Watchers,
    pub waiters: FxHashMap<JobId, Vec<oneshot::Sender<Exit>>>,
    followers: FxHashMap<JobId, Vec<oneshot::Sender<()>>>,
    step_followers: FxHashMap<StepId, Vec<oneshot::Sender<()>>>,
    store: Store,
    leadership: Option<Leadership>,
    disk: Disk,
    /// When the last write began that the other controllers took.
    pub confirmed: Option<Instant>,
    /// Removals from history, for the next commit.
    pub expired: Group,
    planner: Worker<Planning>,
    /// As admission last heard it.
    site: Arc<Site>,
    roles: watch::Sender<Arc<Roles>>,
    admission: Worker<Chain>,
    events: Events,
    after_commit: Vec<Box<dyn FnOnce() + Send>>,
    failure: Option<StoreError>,
}

impl Driver {
    /// The receiver hears why the thread stopped: after an error, sled works only once reopened.
    pub fn start(
        core: Core,
        Keeping { store, leadership, disk }: Keeping,
        users: Users,
        roles: watch::Sender<Arc<Roles>>,
        inbox: mpsc::Receiver<Task<Self>>,
    ) -> io::Result<oneshot::Receiver<ControllerError>> {
        let Users { planner, admission, events, .. } = users;
        let (stop, stopped) = oneshot::channel();
        let mut driver = Self {
            core,
            sessions: Sessions::default(),
            watchers: Watchers::default(),
            waiters: FxHashMap::default(),
            followers: FxHashMap::default(),
            step_followers: FxHashMap::default(),
            store,
            leadership,
            disk,
            confirmed: None,
            expired: Group::default(),
            planner,
            site: Arc::default(),
            roles,
            admission,
            events,
            after_commit: Vec::new(),
            failure: None,
        };
        std::thread::Builder::new().name("core".into()).spawn(move || {
            if let Err(error) = driver.run(&inbox) {
                drop(stop.send(error));
            }
        })?;
        Ok(stopped)
    }

    fn run(&mut self, inbox: &mpsc::Receiver<Task<Self>>) -> Result<(), ControllerError> {
        self.with_history(Core::resume);
        let mut crowd = Crowd::default();
        loop {
            let timer = self.core.next_timer().map(|at| Duration::from_millis(at.0.saturating_sub(now().0)));
            let first = match inbox.recv_timeout(timer.unwrap_or(MAX_SLEEP).min(MAX_SLEEP)) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                received => received.ok(),
            };
            let mut group = Vec::from_iter(first);
            crowd.gather(&mut group, inbox);
            self.core.advance(now());
            self.route_effects();
            let inputs = group.into_iter().map(|task| self.take(task)).count();
            self.await_quick_plan(inbox);
            let site = self.core.site();
            if !Arc::ptr_eq(&site, &self.site) {
                self.site = site.clone();
                self.admission.tell(|chain| chain.site = site);
            }
            if !Arc::ptr_eq(self.core.roles(), &self.roles.borrow()) {
                self.roles.send_replace(self.core.roles().clone());
            }
            self.commit()?;
            crowd.record(inputs > 1);
        }
    }

    fn take(&mut self, task: Task<Self>) {
        task(self);
        // At once, so that an order goes to the connection that it was meant for.
        self.route_effects();
    }

    /// A quick pass is waited for, so that a job's arrival or end and the starts that follow from it
    /// cost one commit. A slow one overlaps the commit, and its plan comes as a later input.
    fn await_quick_plan(&mut self, inbox: &mpsc::Receiver<Task<Self>>) {
        if !self.request_pass() {
            return;
        }
        let deadline = Instant::now() + QUICK_PASS;
        while self.core.expects_plan_within(QUICK_PASS)
            && let Some(task) =
                deadline.checked_duration_since(Instant::now()).and_then(|left| inbox.recv_timeout(left).ok())
        {
            self.take(task);
        }
        self.request_pass();
    }

    /// Whether a pass was due.
    fn request_pass(&mut self) -> bool {
        let Some(request) = self.core.take_pass_request() else { return false };
        self.planner.tell(|planning| planning.pass(request));
        true
    }

    fn commit(&mut self) -> Result<(), ControllerError> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (began, mut group) = (Instant::now(), std::mem::take(&mut self.expired));
        let writes = self.core.take_writes();
        self.after_commit.extend(self.watchers.news(&self.core, &writes));
        group.append(Store::encode(writes)?);
        let has_writes = !group.is_empty();
        match &self.leadership {
            None if has_writes => self.store.commit_group(group)?,
            // Even a query is answered only by a leader that is sure to be one.
            Some(leadership) if has_writes || self.confirmed.is_none_or(|at| at.elapsed() > LEASE) => {
                leadership.commit(group)?;
                self.confirmed = Some(began);
            }
            _ => {}
        }
        if has_writes {
            self.core.record_commit(began.elapsed());
        }
        self.sessions.flush(&self.store)?;
        self.after_commit.drain(..).for_each(|release| release());
        // Now, while nobody waits.
        self.disk.look();
        Ok(self.store.tidy()?)
    }

    fn route_effects(&mut self) {
        for effect in self.core.take_effects() {
            match effect {
                Effect::Launch { node, spec, origin, launch } => {
                    self.sessions.launch(node, spec, origin, *launch)
                }
                Effect::Order { node, run, order } => self.sessions.order(node, run, order),
                Effect::StepLaunch { node, launch } => self.sessions.launch_step(node, launch),
                Effect::StepOrder { node, step, order } => self.sessions.order_step(node, step, order),
                // What they then ask is answered only after the commit.
                Effect::Changed(job) => drop(self.followers.remove(&job)),
                Effect::StepEnded(step) => {
                    let followers = self.step_followers.remove(&step);
                    self.after_commit.push(Box::new(|| drop(followers)));
                }
                Effect::Event { event, job, spec } => {
                    let events = self.events.clone();
                    self.after_commit.push(Box::new(move || events.send(event, job, spec)));
                }
                Effect::Finished { job, exit } => {
                    let waiters = self.waiters.remove(&job).unwrap_or_default();
                    self.after_commit.push(Box::new(move || {
                        waiters.into_iter().for_each(|waiter| waiter.send(exit).unwrap_or(()))
                    }));
                }
            }
        }
    }

    pub fn require_room(&mut self) -> Result<(), Refusal> {
        self.disk.require(self.core.config().settings.min_free_mib)
    }

    /// Completes at the next [`Effect::Changed`] for the job.
    pub fn when_changed(&mut self, job: JobId) -> oneshot::Receiver<()> {
        let (sender, changed) = oneshot::channel();
        enlist(self.followers.entry(job).or_default(), sender);
        changed
    }

    /// Completes once the step's end is durable. None if it has ended.
    pub fn when_ended(&mut self, step: StepId) -> Option<oneshot::Receiver<()>> {
        let (sender, ended) = self.core.is_running(step).then(oneshot::channel)?;
        enlist(self.step_followers.entry(step).or_default(), sender);
        Some(ended)
    }

    /// For the inputs that may name jobs which have left memory.
    pub fn with_history<A>(&mut self, input: impl FnOnce(&mut Core, Past) -> A) -> A {
        let failure = std::cell::Cell::new(None);
        let past = |id: JobId| {
            let mut jobs: Vec<Job> = Vec::new();
            let scanned = self.store.scan_history_of(
                &id.into(),
                |_| true,
                |job| {
                    jobs.extend((job.state != JobState::Requeued).then_some(job));
                    Ok(true)
                },
            );
            scanned.unwrap_or_else(|error| failure.set(Some(error)));
            jobs
        };
        let answer = input(&mut self.core, &past);
        self.failure = self.failure.take().or(failure.take());
        answer
    }
}
