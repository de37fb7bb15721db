//! Notices when inputs come faster than commits, so that it pays to gather them.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// How long a crowded controller lets inputs gather. A lone caller never waits for it.
const LINGER: Duration = Duration::from_millis(1);
/// Callers wait for their answers, so waiting for many more would leave the machine idle.
const FULL_ENOUGH: usize = 3;
/// A group is committed once it has this many inputs, however many more are waiting.
const MAX_GROUP: usize = 256;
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
    /// Adds what is waiting to a group. In a crowd it also waits a little, until the group is worth its commit.
    pub fn gather<T>(&mut self, group: &mut Vec<T>, inbox: &Receiver<T>) {
        if self.last_group.is_none_or(|last| last.elapsed() > LULL) {
            self.score = 0;
        }
        let began = Instant::now();
        loop {
            group.extend(inbox.try_iter().take(MAX_GROUP - group.len()));
            if self.score < THRESHOLD || group.len() >= FULL_ENOUGH || began.elapsed() >= LINGER {
                return;
            }
            std::thread::sleep(LINGER / 4);
        }
    }

    /// Called once a group is committed. It was crowded if several inputs were waiting.
    pub fn record(&mut self, was_crowded: bool) {
        self.score =
            if was_crowded { (self.score + 2).min(2 * THRESHOLD) } else { self.score.saturating_sub(1) };
        self.last_group = Some(Instant::now());
    }
}
