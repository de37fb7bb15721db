//! Spans of time, and the reservations that close nodes for them.

use crate::{NodeSet, Shape};

/// From `start` until just before `end`, in seconds since the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub start: u64,
    pub end: u64,
}

impl Window {
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Of this window and its repeats every `period` seconds, the first that ends after `time`.
    pub fn repeat_after(self, period: Option<u64>, time: u64) -> Option<Self> {
        let Some(late) = time.checked_sub(self.end) else { return Some(self) };
        let shift = period.filter(|&period| period > 0).map(|period| (late / period + 1) * period)?;
        Some(Self { start: self.start + shift, end: self.end + shift })
    }
}

/// Nodes that are set aside for the jobs that name `id`. Several entries may share an id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reserved {
    pub id: u32,
    pub nodes: NodeSet,
    pub first: Window,
    pub period: Option<u64>,
    /// It keeps out even the jobs of other reservations.
    pub maintenance: bool,
}

impl Reserved {
    pub fn window_after(&self, time: u64) -> Option<Window> {
        self.first.repeat_after(self.period, time)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calendar(pub Vec<Reserved>);

impl Calendar {
    /// When `shape` would run if it started at `start`. None while its reservation is not open.
    pub fn window(&self, shape: &Shape, start: u64) -> Option<Window> {
        let end = crate::end(start, shape.time_limit);
        let Some(id) = shape.reservation else { return Some(Window { start, end }) };
        let own = self.window_of(id, start).filter(|own| own.start <= start)?;
        Some(Window { start, end: end.min(own.end) })
    }

    /// The window of a reservation that is open at `time`, or else its next.
    pub fn window_of(&self, id: u32, time: u64) -> Option<Window> {
        let own = self.0.iter().filter(|reserved| reserved.id == id);
        own.filter_map(|reserved| reserved.window_after(time)).min_by_key(|window| window.start)
    }

    /// The reservations whose nodes `shape` may not use in `window`.
    pub fn in_the_way(&self, shape: &Shape, window: Window) -> impl Iterator<Item = &Reserved> + Clone {
        let own = shape.reservation.and_then(|id| self.0.iter().find(|reserved| reserved.id == id));
        self.0.iter().filter(move |other| {
            own.is_none_or(|own| other.maintenance && !own.maintenance)
                && other.window_after(window.start).is_some_and(|next| next.overlaps(window))
        })
    }

    /// Whether a reservation comes round on this node too often for `shape` to run in between.
    pub fn leaves_no_gap(&self, shape: &Shape, node: u32, now: u64) -> bool {
        let length = crate::end(0, shape.time_limit);
        let too_often = |Reserved { first, period, nodes, .. }: &Reserved| {
            period.is_some_and(|period| length + (first.end - first.start) > period)
                && now + length > first.start
                && nodes.contains(node)
        };
        shape.reservation.is_none() && self.0.iter().any(too_often)
    }

    /// The first moment after `time` at which a reservation opens or closes.
    pub fn next_change(&self, time: u64) -> Option<u64> {
        let windows = self.0.iter().filter_map(|reserved| reserved.window_after(time));
        windows.map(|window| if window.start > time { window.start } else { window.end }).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hourly() -> Calendar {
        let (nodes, first) = ([0].into_iter().collect(), Window { start: 1000, end: 1600 });
        Calendar(vec![Reserved { id: 7, nodes, first, period: Some(3600), maintenance: false }])
    }

    #[test]
    fn an_outsider_must_end_before_every_repeat() {
        let (calendar, shape) = (hourly(), Shape { time_limit: 1000, ..Shape::default() });
        let is_open =
            |start| calendar.in_the_way(&shape, calendar.window(&shape, start).unwrap()).count() == 0;
        assert_eq!([0, 1, 1599, 1600, 3600, 3601].map(is_open), [true, false, false, true, true, false]);
        assert!(calendar.leaves_no_gap(&Shape { time_limit: 3001, ..Shape::default() }, 0, 0));
        assert!(!calendar.leaves_no_gap(&Shape { time_limit: 3000, ..Shape::default() }, 0, 0));
    }

    #[test]
    fn a_job_of_the_reservation_runs_only_inside_it() {
        let shape = Shape { time_limit: 1000, reservation: Some(7), ..Shape::default() };
        assert_eq!(hourly().window(&shape, 1600), None);
        assert_eq!(hourly().window(&shape, 4700), Some(Window { start: 4700, end: 5200 }));
        assert_eq!([0, 1000, 1600].map(|time| hourly().next_change(time)), [1000, 1600, 4600].map(Some));
    }
}
