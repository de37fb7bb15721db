//! Each queued job's place, laid out so that a million can be compared in a millisecond or two.

use muster_model::JobId;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Precedence, key plus rank, and id. The least goes first.
pub type Place = (Reverse<u32>, Reverse<i64>, JobId);

#[derive(Clone, Copy)]
pub struct Seat {
    /// `i64::MIN` until the priority plugin has given one.
    pub key: i64,
    pub job: JobId,
    pub group: u32,
}

#[derive(Default)]
pub struct Places {
    /// In no order. A job's entry has its position.
    by_class: FxHashMap<u32, Vec<Seat>>,
    /// By group.
    ranks: Vec<i64>,
}

impl Places {
    /// Gives its position.
    pub fn add(&mut self, class: u32, seat: Seat) -> u32 {
        let seats = self.by_class.entry(class).or_default();
        seats.push(seat);
        seats.len() as u32 - 1
    }

    /// Gives the job that has moved to that position.
    pub fn remove(&mut self, class: u32, position: u32) -> Option<JobId> {
        let seats = self.by_class.get_mut(&class)?;
        seats.swap_remove(position as usize);
        let moved = seats.get(position as usize).map(|seat| seat.job);
        if seats.is_empty() {
            self.by_class.remove(&class);
        }
        moved
    }

    pub fn set_key(&mut self, class: u32, position: u32, key: i64) {
        self.by_class.entry(class).and_modify(|seats| seats[position as usize].key = key);
    }

    pub fn set_rank(&mut self, group: u32, rank: i64) {
        self.ranks.resize(self.ranks.len().max(group as usize + 1), 0);
        self.ranks[group as usize] = rank;
    }

    pub fn rank(&self, group: u32) -> i64 {
        self.ranks.get(group as usize).copied().unwrap_or(0)
    }

    pub fn place(&self, precedence: u32, seat: &Seat) -> Place {
        (Reverse(precedence), Reverse(seat.key.saturating_add(self.rank(seat.group))), seat.job)
    }

    /// How many jobs go before `last`, and the first `listed` of them, among the classes that have a `precedence`.
    pub fn before(
        &self,
        last: Place,
        listed: usize,
        precedence: impl Fn(u32) -> Option<u32>,
    ) -> (usize, Vec<JobId>) {
        let (mut count, mut first, mut worst_listed) = (0, BinaryHeap::new(), last);
        for (precedence, seats) in
            self.by_class.iter().filter_map(|(&class, seats)| Some((precedence(class)?, seats)))
        {
            // One number, so that counting needs no branch.
            let number = |(Reverse(precedence), Reverse(sum), job): Place| {
                u128::from(!precedence) << 96
                    | u128::from(sum as u64 ^ i64::MAX as u64) << 32
                    | u128::from(job.0)
            };
            for place in seats.iter().map(|seat| self.place(precedence, seat)) {
                count += usize::from(number(place) < number(last));
                if number(place) < number(worst_listed) && listed > 0 {
                    first.push(place);
                    if first.len() > listed {
                        worst_listed = first.pop().unwrap_or(last);
                    }
                }
            }
        }
        (count, first.into_sorted_vec().into_iter().map(|(_, _, job)| job).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precedence_goes_before_key_plus_rank_and_that_before_id() {
        let mut places = Places::default();
        places.set_rank(1, 10);
        for (job, class, group, key) in
            [(1, 0, 0, -5), (2, 0, 1, -5), (3, 0, 0, 5), (4, 1, 0, i64::MIN), (5, 2, 0, 99), (6, 0, 0, -9)]
        {
            places.add(class, Seat { key, job: JobId(job), group });
        }
        let last = (Reverse(0), Reverse(-9), JobId(6));
        let before =
            |places: &Places, listed| places.before(last, listed, |class| (class < 2).then_some(class));
        assert_eq!(before(&places, 9), (4, [4, 2, 3, 1].map(JobId).into()));
        assert_eq!(places.remove(0, 1), Some(JobId(6)));
        assert_eq!(before(&places, 2), (3, [4, 3].map(JobId).into()));
    }
}
