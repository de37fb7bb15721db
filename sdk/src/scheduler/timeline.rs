//! What is free now and later: running jobs, and the bookings of one pass.

use super::profile::Profile;
use muster_fit::{Amount, Claim, Ledger, Shape, Share, Window};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

/// A running job's end, and its id. Starts that a pass proposes count up from `1 << 32`.
pub type Key = (u64, u64);

#[derive(Default)]
pub struct Timeline {
    /// As of now, or of the time that was last rolled to.
    pub ledger: Ledger,
    pub running: BTreeMap<Key, Claim>,
    pub now: u64,
    /// How many nodes this pass has looked at.
    pub effort: u64,
    /// By node: its running jobs in order of end, each with the position of its holding.
    on_node: Vec<Vec<(Key, usize)>>,
    /// The ledger is without the running jobs that end by then.
    rolled_to: Option<u64>,
    /// Only for the nodes that have a booking.
    profiles: FxHashMap<u32, Profile>,
    booked_counts: Vec<(Window, Amount)>,
    booking_ends: BTreeSet<u64>,
    /// By counter: what the first job that waits for it needs, and for how long. It becomes a booking
    /// only when a later job wants the counter, which is rare.
    claimants: FxHashMap<u32, Option<(u64, u32)>>,
    scratch: Vec<u64>,
}

/// The running jobs that end after `time`, or all of them.
fn ending_after(running: &BTreeMap<Key, Claim>, time: Option<u64>) -> impl Iterator<Item = (u64, &Claim)> {
    let from = time.map_or(Unbounded, |time| Excluded((time, u64::MAX)));
    running.range((from, Unbounded)).map(|(key, claim)| (key.0, claim))
}

fn count_of(claim: &Claim, counter: u32) -> u64 {
    claim.licenses.iter().filter(|held| held.resource == counter).map(|held| held.count).sum()
}

impl Timeline {
    pub fn begin(&mut self, key: Key, claim: Claim) {
        self.ledger.take(&claim);
        self.shift(Window { start: 0, end: key.0 }, &claim, -1);
        for (position, holding) in claim.holdings.iter().enumerate() {
            self.on_node.resize_with(self.on_node.len().max(holding.node as usize + 1), Vec::new);
            let jobs = &mut self.on_node[holding.node as usize];
            jobs.insert(jobs.partition_point(|&(other, _)| other < key), (key, position));
        }
        self.running.insert(key, claim);
    }

    /// Only while there are no bookings.
    pub fn end(&mut self, key: Key) -> Claim {
        let claim = self.running.remove(&key).unwrap_or_default();
        self.ledger.release(&claim);
        for holding in &claim.holdings {
            self.on_node[holding.node as usize].retain(|&(other, _)| other != key);
        }
        claim
    }

    pub fn drop_bookings(&mut self) {
        self.profiles.clear();
        self.booked_counts.clear();
        self.booking_ends.clear();
        self.claimants.clear();
    }

    /// Makes the ledger as it will be at `time`, or with None as it is now.
    pub fn roll(&mut self, time: Option<u64>) {
        let (earlier, later) = (self.rolled_to.min(time), self.rolled_to.max(time));
        for (_, claim) in ending_after(&self.running, earlier).take_while(|&(end, _)| Some(end) <= later) {
            if time == later { self.ledger.release(claim) } else { self.ledger.take(claim) }
        }
        self.rolled_to = time;
    }

    /// The ends of running jobs after `time`, with any that are overdue counted as due next.
    pub fn ends_after(&self, time: Option<u64>) -> impl Iterator<Item = u64> {
        ending_after(&self.running, time).map(|(end, _)| end.max(self.now + 1))
    }

    /// The next end of a booking, or change of a reservation.
    pub fn next_opening(&self, time: u64) -> Option<u64> {
        let booking = self.booking_ends.range(time + 1..).next().copied();
        booking.into_iter().chain(self.ledger.calendar.next_change(time)).min()
    }

    pub fn book(&mut self, window: Window, claim: &Claim) {
        let Self { ledger, running, on_node, now, .. } = self;
        for holding in &claim.holdings {
            self.profiles.entry(holding.node).or_insert_with(|| {
                let jobs = on_node.get(holding.node as usize).into_iter().flatten();
                let ends = jobs.map(|(key, at)| (key.0.max(*now + 1), &running[key].holdings[*at].usage[..]));
                Profile::new(ledger.free(holding.node), ends)
            });
        }
        self.shift(window, claim, -1);
        self.booked_counts.extend(claim.licenses.iter().map(|&amount| (window, amount)));
        self.booking_ends.insert(window.end);
    }

    pub fn add_claimant(&mut self, need: Amount, time_limit: u32) {
        self.claimants.entry(need.resource).or_insert(Some((need.count, time_limit)));
    }

    /// Takes a running job's `claim` away as if it had ended, or puts it back.
    pub fn set_absent(&mut self, claim: &Claim, end: u64, absent: bool) {
        if absent {
            self.ledger.release(claim)
        } else {
            self.ledger.take(claim)
        }
        self.shift(Window { start: 0, end: end.max(self.now + 1) }, claim, if absent { 1 } else { -1 });
    }

    fn shift(&mut self, window: Window, claim: &Claim, sign: i64) {
        for holding in &claim.holdings {
            if let Some(profile) = self.profiles.get_mut(&holding.node) {
                profile.add(window, &holding.usage, sign);
            }
        }
    }

    /// Lowers the offers to what reservations and bookings leave for the whole of `window`.
    pub fn narrow(&mut self, shape: &Shape, window: Window, offers: &mut Vec<Share>) {
        for reserved in self.ledger.calendar.in_the_way(shape, window) {
            offers.retain(|offer| !reserved.nodes.contains(offer.node));
        }
        if self.profiles.is_empty() {
            return;
        }
        for offer in offers {
            if let Some(profile) = self.profiles.get(&offer.node) {
                profile.least(window, &mut self.scratch);
                offer.units = offer.units.min(shape.capacity(self.ledger.node(offer.node), &self.scratch));
            }
        }
    }

    /// Whether this much of a licence or limit is left for the whole of `window`.
    pub fn can_spare(&mut self, Amount { resource, count }: Amount, window: Window) -> bool {
        let left = self.ledger.left(resource);
        if count > left {
            return false;
        }
        self.book_for_claimant(resource);
        let bookings = self
            .booked_counts
            .iter()
            .filter(|(during, booked)| booked.resource == resource && during.overlaps(window));
        bookings.clone().all(|(during, _)| {
            let time = during.start.max(window.start);
            let covering = bookings.clone().filter(|(other, _)| (other.start..other.end).contains(&time));
            let needed = covering.fold(count, |sum, (_, booked)| sum.saturating_add(booked.count));
            self.when_left(resource, needed, time).is_some()
        })
    }

    fn book_for_claimant(&mut self, resource: u32) {
        let Some((count, time_limit)) = self.claimants.get_mut(&resource).and_then(Option::take) else {
            return;
        };
        let rolled_to = self.rolled_to;
        self.roll(None);
        if let Some(start) = self.when_left(resource, count, u64::MAX) {
            let window = Window { start, end: muster_fit::end(start, time_limit) };
            self.booked_counts.push((window, Amount { resource, count }));
            self.booking_ends.insert(window.end);
        }
        self.roll(rolled_to);
    }

    /// When running jobs will have left `needed` of a counter, if that is by `latest`.
    fn when_left(&self, counter: u32, needed: u64, latest: u64) -> Option<u64> {
        let mut left = self.ledger.left(counter);
        if needed <= left {
            return Some(self.now);
        }
        let ends =
            ending_after(&self.running, self.rolled_to).map(|(end, claim)| (end.max(self.now + 1), claim));
        ends.take_while(|&(end, _)| end <= latest).find_map(|(end, claim)| {
            left = left.saturating_add(count_of(claim, counter));
            (needed <= left).then_some(end)
        })
    }
}
