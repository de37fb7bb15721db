//! The ways in which the test plugins misbehave.

use serde::Deserialize;
use std::hint::black_box;

/// The time limit, in seconds, that marks a job as one to fail on.
pub const MARK: u32 = 7 * 60;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fault {
    #[default]
    Trap,
    Loop,
    Memory,
    Stack,
    /// An answer that cannot be.
    Impossible,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faulty {
    fault: Fault,
    /// It also fails on any job, once it has met this many.
    after: Option<u32>,
    #[serde(skip)]
    met: std::cell::Cell<u32>,
}

impl Faulty {
    pub fn configure(&mut self, settings: &muster_sdk::Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    /// Fails if it is time to. True if that is for the caller to do, with an impossible answer.
    pub fn meet(&self, is_marked: bool) -> bool {
        let met = self.met.replace(self.met.get() + 1);
        if !is_marked && self.after.is_none_or(|after| met < after) {
            return false;
        }
        match self.fault {
            Fault::Trap => panic!("as asked"),
            Fault::Loop => loop {
                black_box(());
            },
            Fault::Memory => loop {
                std::mem::forget(black_box(vec![1u8; 1 << 20]));
            },
            Fault::Stack => descend(0) > 0,
            Fault::Impossible => true,
        }
    }
}

fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) + 1 }
}
