//! The queue, indexed so that a pass meets only the first job of each class.

use super::wit::Queued;
use muster_fit::IdMap;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

/// A job's place: highest priority first, then lowest id.
type Place = (Reverse<i64>, u32);
/// The place of a job that leads its class, after the class's precedence.
pub type Head = (Reverse<u32>, Place);
/// The position of a job's group, its key and its id. Within a group no rank changes this order.
type InLane = (u32, Reverse<i64>, u32);

#[derive(Default)]
pub struct Queue {
    jobs: IdMap<Queued>,
    /// By group, its position among the ranks.
    groups: FxHashMap<u32, u32>,
    ranks: Vec<i64>,
    /// A rank has changed since the heads were found. Ranks change many at a time, so that waits for a pass.
    is_stale: bool,
    /// By class.
    lines: FxHashMap<u32, Line>,
    /// Each with its class.
    heads: BTreeMap<Head, u32>,
    /// By class, where it is not 0.
    precedences: FxHashMap<u32, u32>,
}

/// The jobs of one class.
#[derive(Default)]
struct Line {
    /// The first of each group, in order of group. They lie side by side, since new ranks mean reading them all.
    firsts: Vec<InLane>,
    others: BTreeSet<InLane>,
    head: Option<Head>,
}

fn ranked(&(group, Reverse(key), job): &InLane, ranks: &[i64]) -> Place {
    (Reverse(key.saturating_add(ranks[group as usize])), job)
}

impl Line {
    fn lane(&self, group: u32) -> Result<usize, usize> {
        self.firsts.binary_search_by_key(&group, |first| first.0)
    }

    fn insert(&mut self, job: InLane) {
        match self.lane(job.0) {
            Ok(at) => {
                self.others.insert(job.max(self.firsts[at]));
                self.firsts[at] = job.min(self.firsts[at]);
            }
            Err(at) => self.firsts.insert(at, job),
        }
    }

    fn remove(&mut self, job: InLane) {
        let Some(at) = self.lane(job.0).ok().filter(|&at| self.firsts[at] == job) else {
            self.others.remove(&job);
            return;
        };
        match self.others.range(job..).next().copied().filter(|next| next.0 == job.0) {
            Some(next) => _ = (self.others.remove(&next), self.firsts[at] = next),
            None => _ = self.firsts.remove(at),
        }
    }

    fn best(&self, ranks: &[i64]) -> Option<Place> {
        self.firsts.iter().map(|first| ranked(first, ranks)).min()
    }

    fn set_head(&mut self, head: Option<Head>, class: u32, heads: &mut BTreeMap<Head, u32>) {
        if self.head != head {
            std::mem::replace(&mut self.head, head).map(|old| heads.remove(&old));
            heads.extend(head.map(|head| (head, class)));
        }
    }
}

impl Queue {
    pub fn insert(&mut self, job: Queued) {
        match self.jobs.insert(job.job, job) {
            Some(old) if (old.class, old.group, old.key) == (job.class, job.group, job.key) => return,
            Some(old) => self.leave_line(old),
            None => {}
        }
        let in_lane = self.in_lane(&job);
        let head = (self.precedence(job.class), ranked(&in_lane, &self.ranks));
        let line = self.lines.entry(job.class).or_default();
        line.insert(in_lane);
        if !self.is_stale && line.head.is_none_or(|old| head < old) {
            line.set_head(Some(head), job.class, &mut self.heads);
        }
    }

    pub fn remove(&mut self, job: u32) {
        if let Some(old) = self.jobs.remove(job) {
            self.leave_line(old);
        }
    }

    pub fn set_rank(&mut self, group: u32, rank: i64) {
        let group = self.position(group);
        self.is_stale |= std::mem::replace(&mut self.ranks[group as usize], rank) != rank;
    }

    pub fn set_precedence(&mut self, class: u32, precedence: u32) {
        let old = match precedence {
            0 => self.precedences.remove(&class),
            _ => self.precedences.insert(class, precedence),
        };
        self.is_stale |= old.unwrap_or(0) != precedence && self.lines.contains_key(&class);
    }

    /// Must come before [`Self::heads_from`].
    pub fn rerank(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let heads = self.lines.iter_mut().filter_map(|(&class, line)| {
            let precedence = Reverse(self.precedences.get(&class).copied().unwrap_or(0));
            line.head = line.best(&self.ranks).map(|best| (precedence, best));
            Some((line.head?, class))
        });
        self.heads = heads.collect();
    }

    pub fn get(&self, job: u32) -> Option<Queued> {
        self.jobs.get(job).copied()
    }

    /// The jobs from `start` on that lead their classes, each with its class.
    pub fn heads_from(&self, start: Bound<Head>) -> impl Iterator<Item = (Head, u32)> {
        self.heads.range((start, Bound::Unbounded)).map(|(&head, &class)| (head, class))
    }

    fn position(&mut self, group: u32) -> u32 {
        *self.groups.entry(group).or_insert_with(|| {
            self.ranks.push(0);
            self.ranks.len() as u32 - 1
        })
    }

    fn in_lane(&mut self, job: &Queued) -> InLane {
        (self.position(job.group), Reverse(job.key), job.job)
    }

    fn precedence(&self, class: u32) -> Reverse<u32> {
        Reverse(self.precedences.get(&class).copied().unwrap_or(0))
    }

    fn leave_line(&mut self, job: Queued) {
        let in_lane = self.in_lane(&job);
        let Some(line) = self.lines.get_mut(&job.class) else { return };
        line.remove(in_lane);
        if let Some((precedence, _)) = line.head.filter(|(_, (_, id))| *id == job.job && !self.is_stale) {
            line.set_head(line.best(&self.ranks).map(|best| (precedence, best)), job.class, &mut self.heads);
        }
        if line.firsts.is_empty() {
            self.lines.remove(&job.class);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heads(queue: &mut Queue) -> Vec<u32> {
        queue.rerank();
        queue.heads.keys().map(|(_, place)| place.1).collect()
    }

    #[test]
    fn each_class_is_led_by_its_job_of_highest_rank_plus_key() {
        let mut queue = Queue::default();
        for (job, class, group, key) in [(1, 0, 0, 10), (2, 0, 0, 20), (3, 0, 1, 15), (4, 1, 1, 18)] {
            queue.insert(Queued { job, class, group, key, count: 1 });
        }
        assert_eq!(heads(&mut queue), [2, 4]);
        queue.set_rank(1, 6);
        assert_eq!(heads(&mut queue), [4, 3]);
        queue.set_precedence(0, 1);
        assert_eq!(heads(&mut queue), [3, 4]);
        queue.remove(3);
        queue.remove(4);
        queue.insert(Queued { job: 2, class: 0, group: 0, key: 5, count: 1 });
        assert_eq!(heads(&mut queue), [1]);
    }
}
