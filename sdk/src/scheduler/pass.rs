//! One pass over the queue. What it starts or books is a proposal, and is undone when it ends.

use super::classes::Known;
use super::cluster::Cluster;
use super::preempt::{Eviction, fewest_victims};
use super::queue::Head;
use super::search::{self, Reach, Search};
use super::timeline::Key;
use super::wit;
use muster_fit::{Claim, Class, Ledger, Shape, Share, Window};
use std::ops::Bound;
use std::rc::Rc;

/// A pass ends after this many starts, so that the first are not kept waiting. Another follows.
const MAX_STARTS: usize = 512;
/// How many nodes a pass may look at before it should stop planning ahead.
const MAX_EFFORT: u64 = 2_000_000;
/// What a booking costs besides, in the same measure.
const BOOKING_EFFORT: u64 = 2000;
const PROPOSED: u64 = 1 << 32;

/// A job that could start now.
pub struct Candidate {
    pub id: u32,
    pub class: Rc<Class>,
    known: Known,
}

impl Candidate {
    /// Every shape of every choice.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.class.choices.iter().flatten()
    }
}

/// Where a job would run: the shares for each shape of one of its choices.
pub struct Placement {
    pub choice: usize,
    pub parts: Vec<Vec<Share>>,
}

/// The earliest start of a job, if running jobs use all their time.
pub struct Forecast {
    pub start: u64,
    pub placement: Placement,
}

pub struct Pass<'a> {
    cluster: &'a mut Cluster,
    cursor: Bound<Head>,
    plan: wit::Plan,
    dequeued: Vec<wit::Queued>,
    proposed: Vec<Key>,
    /// The jobs that this pass has preempted.
    evicted: Vec<u32>,
    passed_over: Vec<u32>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(cluster: &'a mut Cluster, now: u64) -> Self {
        (cluster.timeline.now, cluster.timeline.effort) = (now, 0);
        cluster.passes += 1;
        cluster.queue.rerank();
        let plan =
            wit::Plan { starts: Vec::new(), preemptions: Vec::new(), waits: Vec::new(), complete: false };
        let (dequeued, proposed, evicted, passed_over) = Default::default();
        Self { cluster, cursor: Bound::Unbounded, plan, dequeued, proposed, evicted, passed_over }
    }

    pub fn now(&self) -> u64 {
        self.cluster.timeline.now
    }

    /// What is free, counting this pass's starts.
    pub fn ledger(&self) -> &Ledger {
        &self.cluster.timeline.ledger
    }

    /// The next job by priority. A job that is neither started nor booked rules out the rest of its class.
    pub fn next_job(&mut self) -> Option<Candidate> {
        if self.plan.starts.len() >= MAX_STARTS {
            return None;
        }
        let Cluster { queue, classes, prey, passes, .. } = &*self.cluster;
        let is_passed_over = |known: &Known| {
            known.plain_partition.is_some_and(|partition| self.passed_over.contains(&partition))
                && known.is_ruled_out(*passes)
                && prey.is_empty()
        };
        let mut heads =
            queue.heads_from(self.cursor).filter_map(|(head, class)| Some((head, classes.get(class)?)));
        let (head @ (_, (_, id)), known) = heads.find(|(_, known)| !is_passed_over(known))?;
        self.cursor = Bound::Excluded(head);
        Some(Candidate { id, class: known.class.clone(), known: known.clone() })
    }

    /// Says that nothing more will be booked in a partition. [`Self::next_job`] may then leave out those of its
    /// jobs that can neither start nor preempt, and wait for nothing but nodes.
    pub fn pass_over(&mut self, partition: u32) {
        if !self.passed_over.contains(&partition) {
            self.passed_over.push(partition);
        }
    }

    /// Where the job could start now, within its limits and clear of reservations and bookings.
    /// `narrow` may lower or drop the offers for a shape that would run in a window.
    pub fn fit(
        &mut self,
        job: &Candidate,
        narrow: impl Fn(&Ledger, &Shape, Window, &mut Vec<Share>),
    ) -> Option<Placement> {
        let Cluster { timeline, rooms, passes, .. } = &mut *self.cluster;
        if job.known.is_ruled_out(*passes) {
            return None;
        }
        rooms.follow(&timeline.ledger);
        let search = Search { narrow: &narrow, rooms: Some(rooms), ..Search::at(timeline.now) };
        let placement = search.fit(timeline, &job.class);
        if search.reach.get() < Reach::Offers {
            job.known.rule_out(*passes, search.reach.get() == Reach::NoRoom);
        }
        placement
    }

    /// The first moment after now at which the job fits.
    pub fn forecast(&mut self, job: &Candidate) -> Option<Forecast> {
        self.could_ever_start(job).then(|| search::forecast(&mut self.cluster.timeline, &job.class))?
    }

    /// Whether the nodes that are up could hold the job if they were idle.
    pub fn could_ever_start(&self, job: &Candidate) -> bool {
        let possible = |shape: &Shape| {
            if self.ledger().calendar.0.is_empty() {
                return self.ledger().could_hold(shape, false);
            }
            let mut offers = self.ledger().idle_offers(shape, false);
            offers.retain(|offer| !self.ledger().calendar.leaves_no_gap(shape, offer.node, self.now()));
            shape.spread.could_fit(&offers)
        };
        job.class.choices.iter().any(|parts| parts.iter().all(possible))
    }

    pub fn has_licenses(&self, job: &Candidate) -> bool {
        let mut choices = job.class.choices.iter();
        choices.any(|parts| parts.iter().all(|shape| self.ledger().has_licenses(&shape.licenses)))
    }

    /// Whether the limits of its user, account, QOS and partition leave room for the job.
    pub fn within_limits(&self, job: &Candidate) -> bool {
        let mut choices = job.class.choices.iter();
        choices.any(|parts| parts.iter().all(|shape| self.ledger().short_limit(shape).is_none()))
    }

    /// Whether the pass has planned so far ahead that it should now only start jobs.
    pub fn is_spent(&self) -> bool {
        self.cluster.timeline.effort > MAX_EFFORT
    }

    /// Starts the job, or the next task of an array.
    pub fn start(&mut self, job: &Candidate, placement: Placement) {
        for (window, claim) in self.claims(job, &placement, self.now()) {
            let key = (window.end, PROPOSED + self.proposed.len() as u64);
            self.cluster.take(key, claim);
            self.proposed.push(key);
        }
        self.dequeue(job);
        self.plan.starts.push(wit_start(job, placement));
    }

    /// Keeps the job's forecast for it: nothing that this pass fits later can get in its way.
    pub fn book(&mut self, job: &Candidate, Forecast { start, placement }: &Forecast) {
        for (window, claim) in self.claims(job, placement, *start) {
            self.cluster.timeline.book(window, &claim);
        }
        self.cluster.timeline.effort += BOOKING_EFFORT;
        self.dequeue(job);
    }

    /// Keeps later jobs from using up the limit that this job waits for. It books no nodes.
    pub fn book_limit(&mut self, job: &Candidate) {
        let short =
            job.shapes().find_map(|shape| Some((self.ledger().short_limit(shape)?, shape.time_limit)));
        if let Some((need, time_limit)) = short {
            self.cluster.timeline.add_claimant(need, time_limit);
        }
    }

    /// Preempts the fewest jobs that make room for this one, and books that room. False if none would.
    pub fn preempt(&mut self, job: &Candidate) -> bool {
        if self.cluster.prey.is_empty() || self.is_spent() {
            return false;
        }
        let mut choices = job.class.choices.iter().enumerate();
        let found =
            choices.find_map(|(choice, shapes)| Some((choice, fewest_victims(self.cluster, shapes)?)));
        let Some((choice, Eviction { parts, victims })) = found else { return false };
        let (placement, evicted) = (Placement { choice, parts }, self.evicted.len());
        let mut gone = self.now() + 1;
        for (id, victim) in victims.iter().filter_map(|id| Some((id, self.cluster.prey.get(id)?))) {
            if victim.prey.leaving && !self.evicted.contains(id) {
                gone = gone.max(victim.end);
            }
        }
        for id in &victims {
            if let Some(victim) = self.cluster.prey.get_mut(id).filter(|victim| !victim.prey.leaving) {
                victim.prey.leaving = true;
                self.evicted.push(*id);
            }
        }
        for (window, claim) in self.claims(job, &placement, gone) {
            self.cluster.timeline.book(Window { start: self.now(), ..window }, &claim);
        }
        self.cluster.timeline.effort += BOOKING_EFFORT;
        self.wait(job, wit::Reason::Resources, Some(gone));
        self.dequeue(job);
        if self.evicted.len() > evicted {
            self.plan.preemptions.push(wit::Preemption { start: wit_start(job, placement), victims });
        }
        true
    }

    /// Says why the job waits, and when it should start. Of an array, the first word counts.
    pub fn wait(&mut self, job: &Candidate, reason: wit::Reason, start: Option<u64>) {
        if self.plan.waits.last().is_none_or(|last| last.job != job.id) {
            self.plan.waits.push(wit::Wait { job: job.id, reason, start });
        }
    }

    /// Says that every job which can start has, which spares the pass that would follow these starts.
    pub fn conclude(&mut self) {
        self.plan.complete = self.plan.starts.len() < MAX_STARTS;
    }

    /// What each part of a placement would use, and when, if it began at `start`.
    fn claims(&self, job: &Candidate, placement: &Placement, start: u64) -> Vec<(Window, Claim)> {
        let claim = |(shape, shares): (&Shape, &Vec<Share>)| {
            let whole = Window { start, end: muster_fit::end(start, shape.time_limit) };
            (self.ledger().calendar.window(shape, start).unwrap_or(whole), self.ledger().claim(shape, shares))
        };
        job.class.choices[placement.choice].iter().zip(&placement.parts).map(claim).collect()
    }

    /// Lets the next task of the array, or the next job of the class, have its turn.
    fn dequeue(&mut self, job: &Candidate) {
        if let Some(queued) = self.cluster.queue.get(job.id) {
            self.dequeued.push(queued);
            match queued.count {
                0 | 1 => self.cluster.queue.remove(job.id),
                count => self.cluster.queue.insert(wit::Queued { count: count - 1, ..queued }),
            }
        }
        if let Bound::Excluded(head @ (_, (_, id))) = self.cursor
            && id == job.id
        {
            self.cursor = Bound::Included(head);
        }
    }

    pub(super) fn finish(self) -> wit::Plan {
        self.cluster.timeline.drop_bookings();
        self.proposed.into_iter().for_each(|key| self.cluster.release(key));
        let Cluster { queue, prey, .. } = self.cluster;
        self.dequeued.into_iter().rev().for_each(|queued| queue.insert(queued));
        for id in self.evicted {
            prey.entry(id).and_modify(|victim| victim.prey.leaving = false);
        }
        self.plan
    }
}

fn wit_start(job: &Candidate, Placement { choice, parts }: Placement) -> wit::Start {
    let parts = parts.into_iter().map(|shares| shares.into_iter().map(Into::into).collect());
    wit::Start { job: job.id, choice: choice as u32, parts: parts.collect() }
}
