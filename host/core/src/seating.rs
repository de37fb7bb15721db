//! Keeps each queued job in its place, and says which come first.

use crate::Core;
use crate::places::{Place, Ticket};
use crate::table::Entry;
use muster_model::JobId;
use muster_model::plan::Queued;
use std::cmp::Reverse;

/// A forecast replays the queue to new plugins. Of a queue that is longer than this, it takes only the front.
const MAX_FORECAST_JOBS: usize = 20_000;
const FRONT_JOBS: usize = 2000;
const LAST_PLACE: Place = (Reverse(0), Reverse(i64::MIN), JobId(u32::MAX));

fn ticket(entry: &Entry) -> Option<Ticket<'_>> {
    let Queued { job, group, .. } = entry.queued?;
    Some(Ticket { line: entry.line.as_ref()?, group, key: entry.key?, job })
}

impl Core {
    /// For any change to whether or how a job is queued, or to its key.
    pub(crate) fn reseat(&mut self, id: JobId, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.table.jobs.get_mut(&id) else { return };
        ticket(entry).into_iter().for_each(|old| self.queue.places.remove(old));
        change(entry);
        entry.line = entry.key.and(entry.queued).and_then(|queued| self.classes.line(queued.class)).cloned();
        ticket(entry).into_iter().for_each(|new| self.queue.places.add(new));
    }

    /// A class moves only when the cluster changes, and its jobs follow only once someone asks.
    fn follow_moved_classes(&mut self) {
        if std::mem::take(&mut self.classes.have_moved) {
            let has_moved = |entry: &Entry| {
                let lines =
                    entry.line.as_ref().zip(entry.queued.and_then(|queued| self.classes.line(queued.class)));
                lines.is_some_and(|(old, new)| !std::sync::Arc::ptr_eq(old, new))
            };
            let moved: Vec<_> =
                self.table.jobs.iter().filter(|(_, entry)| has_moved(entry)).map(|(id, _)| id).collect();
            moved.into_iter().for_each(|id| self.reseat(id, |_| ()));
        }
    }

    /// None unless it is queued. A job that has no key yet comes last.
    pub(crate) fn place(&mut self, id: JobId) -> Option<Place> {
        self.follow_moved_classes();
        let entry = &self.table[id];
        entry.queued.map(|_| ticket(entry).map_or(LAST_PLACE, |ticket| self.queue.places.place(ticket)))
    }

    /// The jobs that a forecast covers, unless that is the whole queue.
    pub fn front_of_queue(&mut self) -> Option<Vec<Queued>> {
        self.follow_moved_classes();
        let front = || self.queue.places.before(LAST_PLACE, FRONT_JOBS, |_| true).1;
        let front = (self.queue.len > MAX_FORECAST_JOBS).then(front)?;
        Some(front.into_iter().filter_map(|id| self.table[id].queued).collect())
    }

    /// Whether a forecast covers the job in this place, which has at least this many ahead of it.
    pub(crate) fn is_foreseeable(&self, place: Place, ahead: usize) -> bool {
        self.queue.len <= MAX_FORECAST_JOBS
            || ahead < FRONT_JOBS && self.queue.places.before(place, 0, |_| true).0 < FRONT_JOBS
    }
}
