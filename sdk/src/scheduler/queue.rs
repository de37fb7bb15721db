//! The queue, indexed so that a pass meets only the first job of each class.

use super::wit::Queued;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

/// A job's place: highest priority first, then lowest id.
type Place = (Reverse<i64>, u32);
/// The place of a job that leads its class, after the class's precedence.
pub type Head = (Reverse<u32>, Place);

#[derive(Default)]
pub struct Queue {
    jobs: FxHashMap<u32, Queued>,
    groups: FxHashMap<u32, Group>,
    /// For each class, the first job of each group.
    classes: FxHashMap<u32, BTreeSet<Place>>,
    /// The first job of each class.
    heads: BTreeSet<Head>,
    /// By class, where it is not 0.
    precedences: FxHashMap<u32, u32>,
}

#[derive(Default)]
struct Group {
    rank: i64,
    /// By class, and placed by key alone, so that a new rank moves only the first of each.
    lanes: FxHashMap<u32, BTreeSet<Place>>,
}

fn ranked(&(Reverse(key), job): &Place, rank: i64) -> Place {
    (Reverse(key.saturating_add(rank)), job)
}

impl Queue {
    pub fn insert(&mut self, job: Queued) {
        let same_place = |old: &Queued| (old.class, old.group, old.key) == (job.class, job.group, job.key);
        match self.jobs.insert(job.job, job) {
            Some(old) if same_place(&old) => return,
            Some(old) => self.edit_lane(old, |lane, place| lane.remove(&place)),
            None => {}
        }
        self.edit_lane(job, BTreeSet::insert);
    }

    pub fn remove(&mut self, job: u32) {
        if let Some(old) = self.jobs.remove(&job) {
            self.edit_lane(old, |lane, place| lane.remove(&place));
        }
    }

    pub fn set_rank(&mut self, group: u32, rank: i64) {
        let group = self.groups.entry(group).or_default();
        let old = std::mem::replace(&mut group.rank, rank);
        let firsts: Vec<_> =
            group.lanes.iter().filter_map(|(&class, lane)| Some((class, *lane.first()?))).collect();
        for (class, first) in firsts {
            self.replace_first(class, Some(ranked(&first, old)), Some(ranked(&first, rank)));
        }
    }

    pub fn set_precedence(&mut self, class: u32, precedence: u32) {
        let old = match precedence {
            0 => self.precedences.remove(&class),
            _ => self.precedences.insert(class, precedence),
        };
        if let Some(&first) = self.classes.get(&class).and_then(BTreeSet::first) {
            let head = |precedence| Some((Reverse(precedence), first));
            replace(&mut self.heads, head(old.unwrap_or(0)), head(precedence));
        }
    }

    pub fn get(&self, job: u32) -> Option<Queued> {
        self.jobs.get(&job).copied()
    }

    /// The first job from `start` on that leads its class.
    pub fn head_from(&self, start: Bound<Head>) -> Option<Head> {
        self.heads.range((start, Bound::Unbounded)).next().copied()
    }

    fn edit_lane(&mut self, job: Queued, edit: impl FnOnce(&mut BTreeSet<Place>, Place) -> bool) {
        let Group { rank, lanes } = self.groups.entry(job.group).or_default();
        let lane = lanes.entry(job.class).or_default();
        let before = lane.first().map(|first| ranked(first, *rank));
        edit(lane, (Reverse(job.key), job.job));
        let after = lane.first().map(|first| ranked(first, *rank));
        if lane.is_empty() {
            lanes.remove(&job.class);
        }
        self.replace_first(job.class, before, after);
    }

    fn replace_first(&mut self, class: u32, before: Option<Place>, after: Option<Place>) {
        if before == after {
            return;
        }
        let firsts = self.classes.entry(class).or_default();
        let precedence = Reverse(self.precedences.get(&class).copied().unwrap_or(0));
        let head = |firsts: &BTreeSet<Place>| firsts.first().map(|&first| (precedence, first));
        let old_head = head(firsts);
        replace(firsts, before, after);
        replace(&mut self.heads, old_head, head(firsts));
        if firsts.is_empty() {
            self.classes.remove(&class);
        }
    }
}

fn replace<T: Ord>(set: &mut BTreeSet<T>, old: Option<T>, new: Option<T>) {
    if old != new {
        if let Some(old) = old {
            set.remove(&old);
        }
        set.extend(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heads(queue: &Queue) -> Vec<u32> {
        queue.heads.iter().map(|(_, place)| place.1).collect()
    }

    #[test]
    fn each_class_is_led_by_its_job_of_highest_rank_plus_key() {
        let mut queue = Queue::default();
        for (job, class, group, key) in [(1, 0, 0, 10), (2, 0, 0, 20), (3, 0, 1, 15), (4, 1, 1, 18)] {
            queue.insert(Queued { job, class, group, key, count: 1 });
        }
        assert_eq!(heads(&queue), [2, 4]);
        queue.set_rank(1, 6);
        assert_eq!(heads(&queue), [4, 3]);
        queue.set_precedence(0, 1);
        assert_eq!(heads(&queue), [3, 4]);
        queue.remove(3);
        queue.remove(4);
        queue.insert(Queued { job: 2, class: 0, group: 0, key: 5, count: 1 });
        assert_eq!(heads(&queue), [1]);
    }
}
