//! One pass over the queue. What it starts is a proposal, and is undone when it ends.

use super::cluster::Cluster;
use super::queue::Place;
use super::wit;
use crate::bindings::host::{counts, placement};
use muster_fit::{CPUS, Claim, Class, Holding, Ledger, NodeSet, Shape, Share};
use std::ops::Bound;
use std::rc::Rc;

/// A pass ends after this many starts, so that the first are not kept waiting. Another follows.
const MAX_STARTS: usize = 512;
const PROPOSED: u64 = 1 << 32;

/// A job that could start now.
pub struct Candidate {
    pub id: u32,
    pub class: Rc<Class>,
}

/// Where a job would run: the shares for each shape of one of its choices.
pub struct Placement {
    pub choice: usize,
    pub parts: Vec<Vec<Share>>,
}

/// From `start` until just before `end`, in seconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: u64,
    pub end: u64,
}

impl Window {
    fn of(shape: &Shape, start: u64) -> Self {
        Self { start, end: muster_fit::end(start, shape.time_limit) }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

/// The earliest start of a job, if running jobs use all their time.
pub struct Forecast {
    pub start: u64,
    pub placement: Placement,
    /// What would be free on its nodes just before it starts.
    pub free: Vec<Holding>,
}

pub struct Pass<'a> {
    cluster: &'a mut Cluster,
    now: u64,
    cursor: Bound<Place>,
    plan: wit::Plan,
    dequeued: Vec<wit::Queued>,
    proposed: Vec<(u64, u64)>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(cluster: &'a mut Cluster, now: u64) -> Self {
        let plan = wit::Plan { starts: Vec::new(), waits: Vec::new() };
        Self { cluster, now, cursor: Bound::Unbounded, plan, dequeued: Vec::new(), proposed: Vec::new() }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// What is free, counting this pass's starts.
    pub fn ledger(&self) -> &Ledger {
        &self.cluster.ledger
    }

    /// The next job by priority. A job that is not started rules out the rest of its class.
    pub fn next_job(&mut self) -> Option<Candidate> {
        if self.plan.starts.len() >= MAX_STARTS {
            return None;
        }
        let place = self.cluster.queue.head_from(self.cursor)?;
        self.cursor = Bound::Excluded(place);
        let job = self.cluster.queue.get(place.1)?;
        Some(Candidate { id: job.job, class: self.cluster.classes.get(&job.class)?.clone() })
    }

    /// Where the job could start now. `narrow` may lower or drop the offers for a shape that would
    /// run in a window.
    pub fn fit(
        &mut self,
        job: &Candidate,
        narrow: impl Fn(&Ledger, &Shape, Window, &mut Vec<Share>),
    ) -> Option<Placement> {
        fit(&mut self.cluster.ledger, &job.class, self.now, &narrow)
    }

    /// Like [`Self::fit`], for the first moment at which enough running jobs have ended.
    pub fn forecast(
        &mut self,
        job: &Candidate,
        narrow: impl Fn(&Ledger, &Shape, Window, &mut Vec<Share>),
    ) -> Option<Forecast> {
        if !self.could_ever_start(job) {
            return None;
        }
        let Cluster { ledger, running, .. } = &mut *self.cluster;
        let (mut ends, mut released) = (running.iter(), 0);
        let mut seen: Vec<(u64, &Claim)> = Vec::new();
        let mut best = None;
        // Doubles the number of ended jobs until the job fits, then bisects.
        let (mut low, mut high) = (0, running.len() + 1);
        while high - low > 1 {
            let count = if best.is_none() { (2 * low + 1).min(high - 1) } else { (low + high) / 2 };
            seen.extend(
                ends.by_ref().take(count.saturating_sub(seen.len())).map(|(key, claim)| (key.0, claim)),
            );
            seen[released.min(count)..count].iter().for_each(|(_, claim)| ledger.release(claim));
            seen[count..released.max(count)].iter().for_each(|(_, claim)| ledger.take(claim));
            released = count;
            let start = seen[count - 1].0.max(self.now + 1);
            match fit(ledger, &job.class, start, &narrow) {
                Some(placement) => {
                    let free =
                        |share: &Share| Holding { node: share.node, usage: ledger.free(share.node).to_vec() };
                    let free = placement.parts.iter().flatten().map(free).collect();
                    (best, high) = (Some(Forecast { start, placement, free }), count);
                }
                None => low = count,
            }
        }
        seen[..released].iter().for_each(|(_, claim)| ledger.take(claim));
        best
    }

    /// Whether the nodes that are up could hold the job if they were idle.
    pub fn could_ever_start(&self, job: &Candidate) -> bool {
        let possible = |shape: &Shape| shape.spread.could_fit(&self.ledger().idle_offers(shape, false));
        job.class.choices.iter().any(|parts| parts.iter().all(possible))
    }

    pub fn has_licenses(&self, job: &Candidate) -> bool {
        let mut choices = job.class.choices.iter();
        choices.any(|parts| parts.iter().all(|shape| self.ledger().has_licenses(&shape.licenses)))
    }

    /// What each part of a placement would use, and when, if it began at `start`.
    pub fn claims(&self, job: &Candidate, placement: &Placement, start: u64) -> Vec<(Window, Claim)> {
        let parts = job.class.choices[placement.choice].iter().zip(&placement.parts);
        parts.map(|(shape, shares)| (Window::of(shape, start), self.ledger().claim(shape, shares))).collect()
    }

    /// Starts the job, or the next task of an array.
    pub fn start(&mut self, job: &Candidate, placement: Placement) {
        for (window, claim) in self.claims(job, &placement, self.now) {
            let key = (window.end, PROPOSED + self.proposed.len() as u64);
            self.cluster.ledger.take(&claim);
            self.cluster.running.insert(key, claim);
            self.proposed.push(key);
        }
        if let Some(queued) = self.cluster.queue.get(job.id) {
            self.dequeued.push(queued);
            match queued.count {
                0 | 1 => self.cluster.queue.remove(job.id),
                count => self.cluster.queue.insert(wit::Queued { count: count - 1, ..queued }),
            }
        }
        if let Bound::Excluded(place) = self.cursor
            && place.1 == job.id
        {
            self.cursor = Bound::Included(place);
        }
        let parts = placement.parts.into_iter().map(|shares| shares.into_iter().map(Into::into).collect());
        self.plan.starts.push(wit::Start {
            job: job.id,
            choice: placement.choice as u32,
            parts: parts.collect(),
        });
    }

    /// Says why the job waits, and when it should start.
    pub fn wait(&mut self, job: &Candidate, reason: wit::Reason, start: Option<u64>) {
        self.plan.waits.push(wit::Wait { job: job.id, reason, start });
    }

    pub(super) fn finish(self) -> wit::Plan {
        for claim in self.proposed.iter().filter_map(|key| self.cluster.running.remove(key)) {
            self.cluster.ledger.release(&claim);
        }
        self.dequeued.into_iter().rev().for_each(|queued| self.cluster.queue.insert(queued));
        self.plan
    }
}

type Narrow<'a> = &'a dyn Fn(&Ledger, &Shape, Window, &mut Vec<Share>);

fn fit(ledger: &mut Ledger, class: &Class, start: u64, narrow: Narrow) -> Option<Placement> {
    let mut choices = class.choices.iter().enumerate();
    choices.find_map(|(choice, shapes)| {
        Some(Placement { choice, parts: fit_parts(ledger, shapes, start, narrow)? })
    })
}

/// The parts with the least choice of nodes go first, so that no other takes what only they can use.
fn fit_parts(ledger: &mut Ledger, shapes: &[Shape], start: u64, narrow: Narrow) -> Option<Vec<Vec<Share>>> {
    if let [shape] = shapes {
        return Some(vec![fit_shape(ledger, shape, start, narrow)?]);
    }
    let mut order: Vec<usize> = (0..shapes.len()).collect();
    order.sort_by_cached_key(|&at| {
        (shapes[at].spread.required.is_empty(), ledger.offers(&shapes[at]).len(), !shapes[at].exclusive)
    });
    let (mut parts, mut claims) = (vec![Vec::new(); shapes.len()], Vec::new());
    let fitted = order.into_iter().try_for_each(|at| {
        parts[at] = fit_shape(ledger, &shapes[at], start, narrow)?;
        let claim = ledger.claim(&shapes[at], &parts[at]);
        ledger.take(&claim);
        claims.push(claim);
        Some(())
    });
    claims.iter().for_each(|claim| ledger.release(claim));
    fitted.map(|()| parts)
}

fn fit_shape(ledger: &Ledger, shape: &Shape, start: u64, narrow: Narrow) -> Option<Vec<Share>> {
    if !ledger.open().intersects(&shape.eligible) || !ledger.has_licenses(&shape.licenses) {
        return None;
    }
    let mut offers = ledger.offers(shape);
    narrow(ledger, shape, Window::of(shape, start), &mut offers);
    offers.retain(|offer| offer.units > 0);
    if !shape.spread.could_fit(&offers) {
        return None;
    }
    let offers = counts::Offers {
        nodes: offers.iter().map(|offer| offer.node).collect::<NodeSet>().words().to_vec(),
        units: offers.iter().map(|offer| offer.units).collect(),
        idle_cpus: offers.iter().map(|offer| ledger.free(offer.node)[CPUS] as u32).collect(),
    };
    Some(placement::place(&(&shape.spread).into(), &offers)?.into_iter().map(Into::into).collect())
}
