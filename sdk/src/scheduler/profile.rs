//! What is free of one node over time.

use muster_fit::Window;

/// A step function. A count is below 0 while a preempting job waits for its victims.
pub struct Profile {
    /// Rising, from 0.
    times: Vec<u64>,
    /// A row for each time, with a count for each resource.
    free: Vec<i64>,
    width: usize,
}

impl Profile {
    /// `ends` are in rising order of time, each with what it frees.
    pub fn new<'a>(free: &[u64], ends: impl Iterator<Item = (u64, &'a [u64])>) -> Self {
        let free: Vec<i64> = free.iter().map(|&count| count as i64).collect();
        let mut profile = Self { times: vec![0], width: free.len(), free };
        for (end, usage) in ends {
            let row = profile.step_at(end);
            profile.adjust(row, usage, 1);
        }
        profile
    }

    /// Adds `usage` to what is free in `window`, or with a `sign` of -1 takes it away.
    pub fn add(&mut self, window: Window, usage: &[u64], sign: i64) {
        (self.step_at(window.start)..self.step_at(window.end)).for_each(|row| self.adjust(row, usage, sign));
    }

    /// What stays free for the whole of `window`.
    pub fn least(&self, window: Window, least: &mut Vec<u64>) {
        least.clear();
        least.resize(self.width, u64::MAX);
        let first = self.times.partition_point(|&time| time <= window.start) - 1;
        let rows = self.times[first..].iter().take_while(|&&time| time < window.end).count();
        for row in self.free[first * self.width..].chunks(self.width).take(rows) {
            least.iter_mut().zip(row).for_each(|(least, &free)| *least = (*least).min(free.max(0) as u64));
        }
    }

    /// The row that begins at `time`, which is made if need be.
    fn step_at(&mut self, time: u64) -> usize {
        self.times.binary_search(&time).unwrap_or_else(|row| {
            self.times.insert(row, time);
            let at = row * self.width;
            self.free.extend_from_within(at - self.width..at);
            self.free[at..].rotate_right(self.width);
            row
        })
    }

    fn adjust(&mut self, row: usize, usage: &[u64], sign: i64) {
        let counts = self.free[row * self.width..][..self.width].iter_mut();
        counts.zip(usage).for_each(|(free, &count)| *free += sign * count as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_gets_the_least_that_is_free_within_it() {
        let mut profile = Profile::new(&[2, 10], [(100, &[4, 5][..]), (200, &[2, 5])].into_iter());
        profile.add(Window { start: 100, end: 150 }, &[5, 1], -1);
        let least = |start, end| {
            let mut least = Vec::new();
            profile.least(Window { start, end }, &mut least);
            least
        };
        assert_eq!(
            [least(0, 100), least(0, 101), least(150, 900), least(200, 900)],
            [[2, 10], [1, 10], [6, 15], [8, 20]]
        );
    }
}
