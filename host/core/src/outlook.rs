//! A waiting job's reason, priority and expected start, as listings show them.

use crate::Core;
use crate::dependency::is_hopeless;
use crate::table::Entry;
use muster_fit::Shape;
use muster_model::*;
use rustc_hash::FxHashMap;

/// How long an estimate of a start is shown.
const ESTIMATE_SECONDS: u64 = 300;

pub struct Outlook {
    pub reason: Reason,
    pub priority: u32,
    pub start: Option<Timestamp>,
    pub problem: Option<String>,
}

impl Core {
    /// Its key plus its group's rank.
    fn standing_in_queue(&self, entry: &Entry) -> Option<i64> {
        let rank = entry.group.map_or(0, |group| self.queue.places.rank(group));
        Some(entry.key?.saturating_add(rank))
    }

    pub(crate) fn priority(&self, entry: &Entry) -> u32 {
        self.standing_in_queue(entry).map_or(1, |sum| self.queue.scale.show(sum))
    }

    /// `own` is the entry's job, which may be packed there.
    pub(crate) fn outlook(
        &self,
        entry: &Entry,
        own: &Job,
        class_reasons: &mut FxHashMap<u32, Option<Reason>>,
    ) -> Outlook {
        let leader = own.het.and_then(|het| self.table.jobs.get(&het.leader));
        let (leader, job) = leader.map_or((entry, own), |leader| (leader, &*leader.job));
        let wait = self.queue.waits.get(&job.id).filter(|_| leader.queued.is_some());
        let deferred = job.eligible.filter(|&at| at > self.now);
        let mut class_reason = || {
            leader
                .class
                .and_then(|class| *class_reasons.entry(class).or_insert_with(|| self.class_reason(class)))
        };
        let mut problem = None;
        let reason = match &job.dependencies {
            _ if own.hold.is_some() => own.reason,
            _ if job.hold.is_some() => job.reason,
            Some(all) if is_hopeless(all) => Reason::DependencyNeverSatisfied,
            Some(_) => Reason::Dependency,
            None if deferred.is_some() => Reason::BeginTime,
            None if leader.queued.is_none() && job.array.is_some() => Reason::ArrayThrottle,
            None => match class_reason() {
                Some(reason) => {
                    problem = leader.class.and_then(|class| self.classes.get(class).problem.as_ref());
                    reason
                }
                None => wait
                    .map_or(if leader.key.is_some() { Reason::Priority } else { Reason::None }, |wait| {
                        wait.reason
                    }),
            },
        };
        let (estimates, made) = &self.queue.estimates;
        let is_current = leader.queued.is_some() && self.now < made.plus_seconds(ESTIMATE_SECONDS);
        Outlook {
            reason,
            priority: if own.hold.is_some() { 0 } else { self.priority(leader) },
            start: deferred
                .or(wait.and_then(|wait| wait.start))
                .or_else(|| is_current.then(|| estimates.get(&job.id).copied())?),
            problem: problem.map(|problem| problem.detail.clone()),
        }
    }

    /// What keeps every job of a class waiting, whatever the scheduler does.
    fn class_reason(&self, class: u32) -> Option<Reason> {
        let (resolved, ledger) = (self.classes.get(class), &self.cluster.ledger);
        let (choices, calendar, now) = (&resolved.class.choices, &ledger.calendar, self.now.seconds());
        let no_choice = |suits: &dyn Fn(&Shape) -> bool| !choices.iter().any(|parts| parts.iter().all(suits));
        let fits_around = |shape: &Shape, only_maintenance: bool| {
            let mut offers = ledger.idle_offers(shape, false);
            let closed =
                calendar.window(shape, now).into_iter().flat_map(|window| calendar.in_the_way(shape, window));
            for reserved in closed.filter(|reserved| reserved.maintenance || !only_maintenance) {
                offers.retain(|offer| !reserved.nodes.contains(offer.node));
            }
            shape.spread.could_fit(&offers)
        };
        if let Some(problem) = &resolved.problem {
            Some(match problem.code {
                RefusalCode::Breach(breach) => Reason::Limit(breach),
                RefusalCode::InvalidAccount => Reason::InvalidAccount,
                RefusalCode::InvalidQos => Reason::InvalidQos,
                RefusalCode::InvalidReservation | RefusalCode::ReservationDenied => Reason::ReservationGone,
                _ => Reason::BadConstraints,
            })
        } else if choices.is_empty() {
            Some(Reason::PartitionDown)
        } else if no_choice(&|shape| ledger.could_hold(shape, false)) {
            Some(Reason::NodesUnavailable)
        } else if no_choice(&|shape| calendar.window(shape, now).is_some()) {
            Some(Reason::Reservation)
        } else if no_choice(&|shape| ledger.short_limit(shape).is_none()) {
            let short = choices[0].iter().find_map(|shape| ledger.short_limit(shape))?;
            Some(Reason::Limit(self.book.counters.get(&short.resource)?.rule.breach()))
        } else if !calendar.0.is_empty() && no_choice(&|shape| fits_around(shape, false)) {
            Some(if no_choice(&|shape| fits_around(shape, true)) {
                Reason::Maintenance
            } else {
                Reason::NodesReserved
            })
        } else {
            no_choice(&|shape| ledger.has_licenses(&shape.licenses)).then_some(Reason::Licenses)
        }
    }
}
