//! The classes, and what a pass has learned of those that differ only in their time limits.

use muster_fit::{Class, Shape};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::rc::Rc;

/// A pass, and the shortest time limit for which it found no room. Room only shrinks during a pass.
type Refusal = Rc<Cell<(u64, u32)>>;

#[derive(Clone)]
pub struct Known {
    pub class: Rc<Class>,
    /// If that is its only one, and nodes are all that it can wait for.
    pub plain_partition: Option<u32>,
    time_limit: u32,
    refusal: Refusal,
}

impl Known {
    pub fn is_ruled_out(&self, pass: u64) -> bool {
        let (when, time_limit) = self.refusal.get();
        when == pass && self.time_limit >= time_limit
    }

    /// With its like of the same or a longer time limit, or of `any_length`.
    pub fn rule_out(&self, pass: u64, any_length: bool) {
        self.refusal.set((pass, if any_length { 0 } else { self.time_limit }));
    }
}

#[derive(Default)]
pub struct Classes {
    by_id: FxHashMap<u32, Known>,
    /// By choices without their time limit.
    refusals: FxHashMap<Vec<Vec<Shape>>, Refusal>,
}

impl Classes {
    pub fn get(&self, id: u32) -> Option<&Known> {
        self.by_id.get(&id)
    }

    pub fn insert(&mut self, id: u32, class: Class) {
        if self.refusals.len() > 2 * self.by_id.len() {
            self.refusals.retain(|_, refusal| Rc::strong_count(refusal) > 1);
        }
        let mut timeless = class.choices.clone();
        let time_limit = timeless.iter().flatten().map(|shape| shape.time_limit).min().unwrap_or(0);
        // The parts of a heterogeneous job keep what they have beyond the shortest.
        timeless.iter_mut().flatten().for_each(|shape| shape.time_limit -= time_limit);
        let refusal = self.refusals.entry(timeless).or_default().clone();
        let shapes = || class.choices.iter().flatten();
        let is_plain = |shape: &Shape| shape.least_counts().next().is_none() && shape.reservation.is_none();
        let plain_partition = shapes()
            .next()
            .map(|first| first.partition)
            .filter(|&partition| shapes().all(|shape| shape.partition == partition && is_plain(shape)));
        self.by_id.insert(id, Known { class: Rc::new(class), plain_partition, time_limit, refusal });
    }

    pub fn remove(&mut self, id: u32) {
        self.by_id.remove(&id);
    }
}
