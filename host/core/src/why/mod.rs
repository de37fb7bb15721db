//! What a job waits for, in plain words.

mod shortage;
mod variants;

use crate::Core;
use crate::accounts::{scaled, words};
use crate::classes::Line;
use crate::places::Place;
use crate::table::Entry;
use muster_fit::Class;
use muster_model::*;
use rustc_hash::FxHashMap;

const MAX_LISTED: usize = 5;

/// `in 2 h 5 min`, or `now`.
fn until(time: u64, now: Timestamp) -> String {
    let seconds = time.saturating_sub(now.seconds());
    match seconds.div_ceil(60) {
        0 => "now".into(),
        1 => format!("in {seconds} s"),
        minutes @ ..60 => format!("in {minutes} min"),
        minutes @ ..2880 => format!("in {} h {} min", minutes / 60, minutes % 60),
        minutes => format!("in {} days", minutes / 1440),
    }
}

impl Core {
    /// With whether a forecast could add a start, and remedies.
    pub fn why(&mut self, named: &JobRef) -> Result<(Why, bool), Refusal> {
        let rows = self.list(&JobFilter { jobs: vec![named.clone()], ..JobFilter::default() })?;
        let job =
            rows.iter().map(|row| row.to_job()).min_by_key(|job| (job.state, job.id)).unwrap_or_default();
        let mut why = Why { causes: job.note.iter().cloned().collect(), job, ..Why::default() };
        if let Some((cause, change)) = self.silence_under(why.job.id) {
            why.causes.push(cause);
            why.remedies.push(Remedy { change, start: None });
        }
        if why.job.state != JobState::Pending {
            return Ok((why, false));
        }
        let id = why.job.id;
        let mut remedies = self.explain(&self.table[id], &mut why);
        why.remedies.extend(remedies.drain(..).map(|change| Remedy { change, start: None }));
        let Some(place) = self.place(id) else { return Ok((why, false)) };
        if matches!(why.job.reason, Reason::Priority | Reason::Resources | Reason::Licenses | Reason::None) {
            self.list_ahead(place, &mut why);
        }
        let is_foreseeable = self.is_foreseeable(place, why.ahead as usize);
        Ok((why, is_foreseeable))
    }

    /// Adds the causes, and gives the remedies that need no trial.
    fn explain(&self, entry: &Entry, Why { job, causes, .. }: &mut Why) -> Vec<String> {
        let (id, request) = (job.leader(), &entry.spec.request);
        let resolved = entry.class.map(|class| self.classes.get(class));
        let (cause, remedy) = match job.reason {
            Reason::HeldByAdmin => {
                ("an administrator holds it".into(), format!("an administrator's `scontrol release {id}`"))
            }
            Reason::HeldByUser | Reason::LaunchFailedHeld | Reason::PluginFailed => {
                ("it is held".into(), format!("`scontrol release {id}`"))
            }
            Reason::Dependency | Reason::DependencyNeverSatisfied => {
                let all = job.dependencies.iter().flat_map(|all| &all.terms);
                causes.extend(all.clone().take(MAX_LISTED).map(|term| self.dependency(term)));
                causes.extend(
                    all.count().checked_sub(MAX_LISTED + 1).map(|more| format!("and {} more such", more + 1)),
                );
                causes.extend(
                    job.dependencies
                        .iter()
                        .filter(|all| all.any)
                        .map(|_| "any one of these is enough".into()),
                );
                return vec![format!("dropping the dependency: `scontrol update JobId={id} Dependency=`")];
            }
            Reason::BeginTime => (
                format!("it may begin only {}", until(job.start.unwrap_or_default().seconds(), self.now)),
                format!("`scontrol update JobId={id} StartTime=now`"),
            ),
            Reason::ArrayThrottle => {
                let most = job.array.as_ref().and_then(|array| array.throttle).unwrap_or(0);
                (
                    format!("its array may run {} at once, and does", words::counted(most.into(), "task")),
                    format!(
                        "a higher throttle: `scontrol update JobId={id} ArrayTaskThrottle={}`",
                        most.saturating_mul(2)
                    ),
                )
            }
            Reason::PartitionDown => {
                causes
                    .push(format!("partition {} starts no jobs at present", request.partitions().join(",")));
                return Vec::new();
            }
            _ => {
                let Some(class) =
                    resolved.filter(|resolved| resolved.problem.is_none()).map(|resolved| &resolved.class)
                else {
                    return Vec::new();
                };
                causes.extend(
                    entry
                        .preempting_until
                        .map(|_| "it has preempted other jobs, and waits for them to go".into()),
                );
                match job.reason {
                    Reason::Limit(_) => causes.extend(self.limits(class)),
                    Reason::Reservation => causes.extend(request.reservation.as_ref().and_then(|name| {
                        let window = self.cluster.reservation(name).ok()?.reservation.window(self.now)?;
                        Some(format!("reservation {name} opens {}", until(window.start, self.now)))
                    })),
                    _ => causes.extend(self.shortages(class)),
                }
                return Vec::new();
            }
        };
        causes.insert(0, cause);
        vec![remedy]
    }

    fn dependency(&self, term: &Dependency) -> String {
        let event = match term.kind {
            DependencyKind::Singleton => {
                return "it waits for its owner's earlier jobs of the same name to end".into();
            }
            DependencyKind::After { .. } => "start",
            DependencyKind::AfterAny => "end",
            DependencyKind::AfterOk => "succeed",
            DependencyKind::AfterNotOk => "fail",
            DependencyKind::AfterCorresponding => "succeed in the task of the same index",
        };
        let name = term.task.map_or(term.job.to_string(), |task| format!("{}_{task}", term.job));
        let named = JobRef { id: term.job, tasks: term.task.map(TaskSet::single), het_offset: None };
        let states = self.resolve(&named).into_iter().map(|id| self.table[id].job.state);
        let stands = match states.min() {
            _ if term.failed => ", which it now never will",
            Some(JobState::Pending) => ", and that is waiting too",
            Some(state) if state.is_active() => ", and that is running",
            _ => "",
        };
        format!("it depends on job {name}, which must {event}{stands}")
    }

    /// Each limit that leaves too little for the job's first choice.
    fn limits(&self, class: &Class) -> Vec<String> {
        let ledger = &self.cluster.ledger;
        let needs = class.choices.iter().take(1).flatten().flat_map(|shape| shape.least_counts());
        let short = needs.filter(|need| need.count > ledger.left(need.resource)).filter_map(|need| {
            let counter = self.book.counters.get(&need.resource)?;
            let (limit, (_, used)) = (&counter.rule.limit, ledger.licenses()[need.resource as usize]);
            let (allowance, amount) =
                (words::allowance(&counter.rule, counter.most), |count| words::amount(limit, count));
            let spent = self.book.spent.get(&counter.rule).copied().unwrap_or(0);
            Some(if limit.is_budget() {
                format!(
                    "{allowance}; spent: {}; set aside for running jobs: {}; the job could use {}",
                    amount(spent),
                    amount(used),
                    amount(need.count)
                )
            } else if need.count > scaled(limit, counter.most) {
                format!(
                    "{allowance}, and the job alone needs {}: it cannot start unless the limit is raised",
                    amount(need.count)
                )
            } else {
                format!("{allowance}; in use: {}; the job would add {}", amount(used), amount(need.count))
            })
        });
        short.collect()
    }

    /// The queued jobs that go before this one, and could use a node that it could.
    fn list_ahead(&self, own: Place, why: &mut Why) {
        let Some(line) = self.table[why.job.id].queued.and_then(|queued| self.classes.line(queued.class))
        else {
            return;
        };
        let rival = |other: &Line| other.nodes.intersects(&line.nodes);
        let ((ahead, first), mut reasons) =
            (self.queue.places.before(own, MAX_LISTED, rival), FxHashMap::default());
        why.ahead = ahead as u64;
        for job in first {
            let other = &self.table[job];
            let outlook = self.outlook(other, &other.job, &mut reasons);
            let user = other.spec.owner.name.clone();
            why.first_ahead.push(Ahead {
                job,
                user,
                cpus: other.job.size.cpus,
                priority: outlook.priority,
                start: outlook.start,
            });
        }
    }
}
