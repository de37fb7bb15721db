//! The controller as a state machine: no I/O, no clock, no threads and no policy.
//!
//! Each method is an input. What it changes comes out as writes and effects, and neither an effect
//! nor a method's answer may leave the process before the writes up to it are durable.

mod accounts;
mod act;
mod classes;
mod cluster;
mod dependency;
mod finish;
mod holding;
mod hooks;
mod interactive;
mod interner;
mod listing;
mod load;
mod nodes;
mod outlook;
mod places;
mod preempt;
mod query;
mod queue;
mod reservations;
mod runs;
mod seating;
mod settle;
mod silence;
mod start;
mod step_layout;
mod steps;
mod stowage;
mod submit;
mod table;
mod update;
mod why;

pub use interactive::Attendance;
pub use listing::{Listing, Row};
pub use load::Loading;
pub use query::Waited;
pub use queue::{PassRequest, Trial};
pub use steps::StepAnswer;
pub use submit::{Admitted, Answer};
pub use update::Proposal;

use classes::Classes;
use cluster::Cluster;
use muster_model::plan::Change;
use muster_model::record::{Counters, Write};
use muster_model::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;
use table::Table;

/// Gives the last attempt of each finished job that an id means, from history.
pub type Past<'a> = &'a dyn Fn(JobId) -> Vec<Job>;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Launch {
        node: u32,
        spec: Arc<JobSpec>,
        origin: Arc<Origin>,
        launch: Box<Launch>,
    },
    Order {
        node: u32,
        run: RunId,
        order: RunOrder,
    },
    StepLaunch {
        node: u32,
        launch: Arc<StepLaunch>,
    },
    StepOrder {
        node: u32,
        step: StepId,
        order: StepOrder,
    },
    /// Something happened to a job that a client follows.
    Changed(JobId),
    StepEnded(StepId),
    /// For hooks on the controller.
    Event {
        event: JobEvent,
        job: Arc<Job>,
        spec: Arc<JobSpec>,
    },
    /// A job that was waited for has finished.
    Finished {
        job: JobId,
        exit: Exit,
    },
}

/// Which jobs' events some hook wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listeners {
    pub all: bool,
    pub mail: bool,
}

pub struct Core {
    now: Timestamp,
    /// The user who runs the controller, and is an administrator for that.
    own_uid: u32,
    roles: Arc<Roles>,
    cluster: Cluster,
    classes: Classes,
    table: Table,
    queue: queue::Queue,
    book: accounts::Book,
    members: accounts::Members,
    /// The suspended jobs, and whether any may be able to have CPUs back.
    sleepers: BTreeSet<JobId>,
    sleepers_stirred: bool,
    /// When a reservation next opens or closes.
    calendar_turns: Option<Timestamp>,
    /// When a silent node may next have been so for too long.
    silence_due: Option<Timestamp>,
    counters: Counters,
    saved_counters: Counters,
    /// At most one for each job.
    timers: BTreeSet<(Timestamp, JobId)>,
    /// Jobs with an open dependency, by what it waits to hear of.
    dependents: FxHashMap<dependency::Subject, BTreeSet<JobId>>,
    /// Jobs that started or finished, and whose dependents have not heard.
    news: Vec<JobId>,
    waited_for: FxHashSet<JobId>,
    followed: FxHashSet<JobId>,
    /// For each interactive job: how many clients attend it, and since when.
    attendants: FxHashMap<JobId, (u32, Timestamp)>,
    /// How many nodes the hooks of each unfinished submission have drained.
    drains: FxHashMap<JobId, u32>,
    listeners: Listeners,
    started: Timestamp,
    counts: Diagnostics,
    writes: Vec<Write>,
    effects: Vec<Effect>,
    changes: Vec<Change>,
}

impl Core {
    /// Moves the clock, and does what has come due. Call it before any other input.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
        let due = self.timers.iter().take_while(|(at, _)| *at <= now);
        self.table.unsettled.extend(due.map(|&(_, job)| job));
        self.turn_calendar();
        self.review_silence();
        self.settle();
        self.purge();
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers
            .first()
            .map(|&(at, _)| at)
            .into_iter()
            .chain(self.next_purge())
            .chain(self.calendar_turns)
            .chain(self.silence_due)
            .min()
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        if self.counters != self.saved_counters {
            self.saved_counters = self.counters;
            self.writes.push(Write::Counters(self.counters));
        }
        self.table.save(&mut self.writes);
        self.members.save(&mut self.writes);
        std::mem::take(&mut self.writes)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// For what lasts, and is not the core's own: the roster of plugins, and their stores.
    pub fn save(&mut self, write: Write) {
        self.writes.push(write);
    }

    pub fn set_listeners(&mut self, listeners: Listeners) {
        self.listeners = listeners;
    }

    pub fn listeners(&self) -> Listeners {
        self.listeners
    }

    pub fn config(&self) -> &config::Config {
        &self.cluster.config
    }

    pub fn era(&self) -> u64 {
        self.counters.era
    }

    /// The core asks these about each job and account. Whether a caller may ask at all is for its host to check.
    pub fn roles(&self) -> &Arc<Roles> {
        &self.roles
    }

    fn update_roles(&mut self) {
        let admin_uids = self.config().settings.admin_uids.iter().copied().chain([self.own_uid]).collect();
        self.roles = Arc::new(Roles { admin_uids, accounts: self.accounts() });
    }

    fn require_reach(&self, caller: &User, operation: Operation, id: JobId) -> Result<(), Refusal> {
        let spec = &self.table[id].spec;
        let denied = || RefusalCode::AccessDenied.because(format!("job {id} belongs to {}", spec.owner.name));
        self.roles.reaches(caller, operation, spec).then_some(()).ok_or_else(denied)
    }

    fn new_job_id(&mut self) -> JobId {
        self.counters.job.0 += 1;
        self.counters.job
    }

    fn announce(&mut self, id: JobId, event: JobEvent) {
        let entry = &self.table[id];
        let asks_for_mail = entry.spec.request.mail_events.as_ref().is_some_and(|events| !events.is_empty());
        if self.listeners.all || self.listeners.mail && asks_for_mail {
            self.effects.push(Effect::Event { event, job: entry.job.clone(), spec: entry.spec.clone() });
        }
    }
}
