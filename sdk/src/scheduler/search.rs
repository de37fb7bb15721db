//! Where a job fits, and when it first will.

use super::pass::{Forecast, Placement};
use super::rooms::Rooms;
use super::timeline::Timeline;
use crate::bindings::host::{counts, placement};
use muster_fit::{CPUS, Class, Ledger, NodeSet, Shape, Share, Window};
use std::cell::Cell;

/// Moments are tried one by one this many times, and then in strides that double.
const EXACT_TRIES: u32 = 64;
const MAX_TRIES: u32 = 512;

pub type Narrow<'a> = &'a dyn Fn(&Ledger, &Shape, Window, &mut Vec<Share>);

/// How far the best attempt of a search came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    NoRoom,
    /// There is room, but not for as long as the job would take.
    NoTime,
    /// It was then up to the plugin's narrowing, the limits and the topology.
    Offers,
}

pub struct Search<'a> {
    pub start: u64,
    pub narrow: Narrow<'a>,
    /// Nodes to keep off if others will do.
    pub spare: Option<&'a NodeSet>,
    /// Only while the ledger has no more free than they say.
    pub rooms: Option<&'a Rooms>,
    pub reach: Cell<Reach>,
}

impl Search<'_> {
    pub fn at(start: u64) -> Self {
        Self { start, narrow: &|_, _, _, _| {}, spare: None, rooms: None, reach: Cell::new(Reach::NoRoom) }
    }

    pub fn fit(&self, timeline: &mut Timeline, class: &Class) -> Option<Placement> {
        let mut choices = class.choices.iter().enumerate();
        choices
            .find_map(|(choice, shapes)| Some(Placement { choice, parts: self.fit_parts(timeline, shapes)? }))
    }

    /// The parts with the least choice of nodes go first, so that no other takes what only they can use.
    pub fn fit_parts(&self, timeline: &mut Timeline, shapes: &[Shape]) -> Option<Vec<Vec<Share>>> {
        if let [shape] = shapes {
            return Some(vec![self.fit_shape(timeline, shape)?]);
        }
        let mut order: Vec<usize> = (0..shapes.len()).collect();
        order.sort_by_cached_key(|&at| {
            let shape = &shapes[at];
            (shape.spread.required.is_empty(), timeline.ledger.offers(shape).len(), !shape.exclusive)
        });
        let (mut parts, mut claims) = (vec![Vec::new(); shapes.len()], Vec::new());
        let fitted = order.into_iter().try_for_each(|at| {
            parts[at] = self.fit_shape(timeline, &shapes[at])?;
            let claim = timeline.ledger.claim(&shapes[at], &parts[at]);
            let end = muster_fit::end(self.start, shapes[at].time_limit);
            timeline.set_absent(&claim, end, false);
            claims.push((claim, end));
            Some(())
        });
        claims.iter().for_each(|(claim, end)| timeline.set_absent(claim, *end, true));
        fitted.map(|()| parts)
    }

    fn fit_shape(&self, timeline: &mut Timeline, shape: &Shape) -> Option<Vec<Share>> {
        let ledger = &timeline.ledger;
        if !ledger.open().intersects(&shape.eligible) || !has_counts(ledger, shape) {
            return None;
        }
        let mut offers = match self.rooms {
            Some(rooms) => ledger.offers_among(shape, rooms.candidates(ledger, shape).iter()),
            None => {
                timeline.effort += 1 + u64::from(shape.eligible.len());
                ledger.offers(shape)
            }
        };
        let suffice = |offers: &[Share], reach| {
            let units = offers.iter().map(|offer| u64::from(offer.units)).sum::<u64>();
            (units >= shape.spread.units.into()).then(|| self.reach.set(self.reach.get().max(reach)))
        };
        suffice(&offers, Reach::NoTime)?;
        let window = ledger.calendar.window(shape, self.start)?;
        timeline.narrow(shape, window, &mut offers);
        suffice(&offers, Reach::Offers)?;
        (self.narrow)(&timeline.ledger, shape, window, &mut offers);
        offers.retain(|offer| offer.units > 0);
        if !shape.spread.could_fit(&offers)
            || !shape.least_counts().all(|least| timeline.can_spare(least, window))
        {
            return None;
        }
        let ledger = &timeline.ledger;
        let thrifty = self.spare.and_then(|spare| place(ledger, shape, &sparing(shape, &offers, spare)?));
        let shares = thrifty.or_else(|| place(ledger, shape, &offers))?;
        let allowed = shape.charges.is_empty()
            || ledger.within_limits(shape, &shares)
                && ledger
                    .claim(shape, &shares)
                    .licenses
                    .into_iter()
                    .all(|count| timeline.can_spare(count, window));
        allowed.then_some(shares)
    }
}

fn has_counts(ledger: &Ledger, shape: &Shape) -> bool {
    ledger.has_licenses(&shape.licenses) && ledger.short_limit(shape).is_none()
}

/// The offers with as few nodes of `spare` as will hold the job. None if that is all of them.
fn sparing(shape: &Shape, offers: &[Share], spare: &NodeSet) -> Option<Vec<Share>> {
    if offers.len() == 1 {
        return None;
    }
    let (last, mut first): (Vec<Share>, Vec<Share>) =
        offers.iter().partition(|offer| spare.contains(offer.node));
    let counts: Vec<usize> = (first.len()..offers.len()).collect();
    first.extend(last);
    let enough = *counts.get(counts.partition_point(|&count| !shape.spread.could_fit(&first[..count])))?;
    first.truncate(enough);
    first.sort_unstable_by_key(|offer| offer.node);
    Some(first)
}

fn place(ledger: &Ledger, shape: &Shape, offers: &[Share]) -> Option<Vec<Share>> {
    let offers = counts::Offers {
        nodes: offers.iter().map(|offer| offer.node).collect::<NodeSet>().words().to_vec(),
        units: offers.iter().map(|offer| offer.units).collect(),
        idle_cpus: offers.iter().map(|offer| ledger.free(offer.node)[CPUS] as u32).collect(),
    };
    Some(placement::place(&(&shape.spread).into(), &offers)?.into_iter().map(Into::into).collect())
}

/// Whether counts alone allow a job, with bookings, reservations and switches left aside.
pub fn has_room(ledger: &Ledger, shapes: &[Shape]) -> bool {
    shapes.iter().all(|shape| has_counts(ledger, shape) && shape.spread.could_fit(&ledger.offers(shape)))
}

/// The earliest start after now, if running jobs use all their time.
pub fn forecast(timeline: &mut Timeline, class: &Class) -> Option<Forecast> {
    // A booking on nodes that are busy anyway leaves the free ones to other jobs.
    let spare = timeline.ledger.open().clone();
    let mut time = first_room(timeline, class);
    let mut found = None;
    for tries in 0..MAX_TRIES {
        let Some(start) = time else { break };
        timeline.roll(Some(start));
        let search = Search { spare: Some(&spare), ..Search::at(start) };
        found = search.fit(timeline, class).map(|placement| Forecast { start, placement });
        if found.is_some() {
            break;
        }
        let stride = 1 << tries.saturating_sub(EXACT_TRIES).min(20);
        let end = timeline.ends_after(Some(start)).take(stride).last();
        time = end.into_iter().chain(timeline.next_opening(start)).min();
    }
    timeline.roll(None);
    found
}

/// No start can come sooner than this. Room only grows as jobs end, so it doubles the number that
/// have ended until the job fits, and then bisects.
fn first_room(timeline: &mut Timeline, class: &Class) -> Option<u64> {
    let (mut times, mut exhausted) = (vec![timeline.now + 1], false);
    let fits = |timeline: &mut Timeline, time| {
        timeline.roll(Some(time));
        timeline.effort += timeline.ledger.open().len() as u64;
        class.choices.iter().any(|shapes| has_room(&timeline.ledger, shapes))
    };
    let mut low = 0;
    while !fits(timeline, times[times.len() - 1]) {
        if exhausted {
            return None;
        }
        low = times.len();
        times.extend(timeline.ends_after(times.last().copied()).take(low));
        exhausted = times.len() < 2 * low;
    }
    let unsure = &times[low..times.len() - 1];
    Some(times[low + unsure.partition_point(|&time| !fits(timeline, time))])
}
