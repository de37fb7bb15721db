//! Notices when inputs come faster than commits, so that it pays to gather them.

use std::time::{Duration, Instant};

/// How long a crowded controller lets inputs gather. A lone caller never waits for it.
const LINGER: Duration = Duration::from_millis(1);
/// A gap after which the crowd has gone.
const LULL: Duration = Duration::from_millis(10);
/// How many crowded groups, less the others, make a crowd. One `srun` alone makes a few.
const THRESHOLD: u8 = 8;

#[derive(Default)]
pub struct Crowd {
    score: u8,
    last_group: Option<Instant>,
}

impl Crowd {
    /// Called when the first input of a group has come.
    pub fn linger(&mut self) {
        if self.last_group.is_none_or(|last| last.elapsed() > LULL) {
            self.score = 0;
        }
        if self.score >= THRESHOLD {
            std::thread::sleep(LINGER);
        }
    }

    /// Called once a group is committed. It was crowded if several inputs were waiting.
    pub fn record(&mut self, was_crowded: bool) {
        self.score =
            if was_crowded { (self.score + 2).min(2 * THRESHOLD) } else { self.score.saturating_sub(1) };
        self.last_group = Some(Instant::now());
    }
}
