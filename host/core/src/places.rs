//! The queue in order, kept so that the jobs ahead of one are counted without looking at each.

use crate::classes::Line;
use muster_model::JobId;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

/// Precedence, key plus rank, and id. The least goes first.
pub type Place = (Reverse<u32>, Reverse<i64>, JobId);
/// Key and id. Within a group, no rank changes this order.
type Seat = (Reverse<i64>, JobId);

const MAX_RUN: usize = 512;

/// The seats of one group in one line: in order, and in runs, so that a change moves few.
#[derive(Default)]
struct Lane(Vec<Vec<Seat>>);

impl Lane {
    fn run_of(&self, seat: Seat) -> usize {
        self.0.partition_point(|run| run[0] <= seat).saturating_sub(1)
    }

    fn insert(&mut self, seat: Seat) {
        let at = self.run_of(seat);
        let Some(run) = self.0.get_mut(at) else { return self.0.push(vec![seat]) };
        run.insert(run.partition_point(|other| *other < seat), seat);
        if run.len() == MAX_RUN {
            let later = run.split_off(MAX_RUN / 2);
            run.shrink_to_fit();
            self.0.insert(at + 1, later);
        }
    }

    fn remove(&mut self, seat: Seat) {
        let at = self.run_of(seat);
        let Some(run) = self.0.get_mut(at) else { return };
        let _ = run.binary_search(&seat).map(|found| run.remove(found));
        if run.is_empty() {
            self.0.remove(at);
        }
    }

    fn count_while(&self, holds: impl Fn(&Seat) -> bool) -> usize {
        let Some((last, whole)) = self.0[..self.0.partition_point(|run| holds(&run[0]))].split_last() else {
            return 0;
        };
        whole.iter().map(Vec::len).sum::<usize>() + last.partition_point(holds)
    }
}

/// Where a job that has a key sits.
pub struct Ticket<'a> {
    pub line: &'a Arc<Line>,
    pub group: u32,
    pub key: i64,
    pub job: JobId,
}

#[derive(Default)]
pub struct Places {
    /// By the address of a line, and by group.
    lines: FxHashMap<usize, (Arc<Line>, FxHashMap<u32, Lane>)>,
    /// By group.
    ranks: Vec<i64>,
}

impl Places {
    pub fn add(&mut self, Ticket { line, group, key, job }: Ticket) {
        let (_, lanes) = self
            .lines
            .entry(Arc::as_ptr(line).addr())
            .or_insert_with(|| (line.clone(), FxHashMap::default()));
        lanes.entry(group).or_default().insert((Reverse(key), job));
    }

    pub fn remove(&mut self, Ticket { line, group, key, job }: Ticket) {
        let Some((_, lanes)) = self.lines.get_mut(&Arc::as_ptr(line).addr()) else { return };
        let lane = lanes.entry(group).or_default();
        lane.remove((Reverse(key), job));
        if lane.0.is_empty() && lanes.remove(&group).is_some() && lanes.is_empty() {
            self.lines.remove(&Arc::as_ptr(line).addr());
        }
    }

    pub fn set_rank(&mut self, group: u32, rank: i64) {
        self.ranks.resize(self.ranks.len().max(group as usize + 1), 0);
        self.ranks[group as usize] = rank;
    }

    pub fn rank(&self, group: u32) -> i64 {
        self.ranks.get(group as usize).copied().unwrap_or(0)
    }

    pub fn place(&self, Ticket { line, group, key, job }: Ticket) -> Place {
        (Reverse(line.precedence), Reverse(key.saturating_add(self.rank(group))), job)
    }

    /// How many jobs of the `wanted` lines go before `last`, and the first `listed` of them.
    pub fn before(&self, last: Place, listed: usize, wanted: impl Fn(&Line) -> bool) -> (usize, Vec<JobId>) {
        let (mut count, mut first, mut cut) = (0, BinaryHeap::new(), last);
        for (line, lanes) in self.lines.values().filter(|(line, _)| wanted(line)) {
            for (&group, lane) in lanes {
                let place = |&(Reverse(key), job): &Seat| self.place(Ticket { line, group, key, job });
                count += lane.count_while(|seat| place(seat) < last);
                for place in lane.0.iter().flatten().take(listed).map(place) {
                    if place >= cut {
                        break;
                    }
                    first.push(place);
                    if first.len() > listed {
                        cut = first.pop().unwrap_or(last);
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
    fn it_agrees_with_sorting_the_whole_queue() {
        let lines = [0, 1, 2].map(|precedence| Arc::new(Line { precedence, ..Line::default() }));
        let ticket = |job: u32| Ticket {
            line: &lines[job as usize % 3],
            group: job % 2,
            key: i64::from(job * job % 997) - 500,
            job: JobId(job),
        };
        let mut places = Places::default();
        places.set_rank(1, 40);
        (0..9000).for_each(|job| places.add(ticket(job)));
        (0..9000).filter(|job| job % 5 == 0).for_each(|job| places.remove(ticket(job)));
        let kept = (0..9000).filter(|job| job % 5 > 0 && job % 3 < 2);
        let mut sorted: Vec<Place> = kept.map(|job| places.place(ticket(job))).collect();
        sorted.sort_unstable();
        for ahead in [0, 3, 700, 2400, sorted.len() - 1] {
            let first = sorted[..ahead.min(5)].iter().map(|place| place.2).collect();
            assert_eq!(places.before(sorted[ahead], 5, |line| line.precedence < 2), (ahead, first));
        }
        (0..9000).for_each(|job| places.remove(ticket(job)));
        assert!(places.lines.is_empty());
    }
}
