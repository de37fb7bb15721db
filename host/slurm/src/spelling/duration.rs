//! Lengths of time.

use muster_model::TimeLimit;
use std::fmt::{self, Display};

/// `[D-]HH:MM:SS`.
pub fn long(seconds: u64) -> impl Display {
    fmt::from_fn(move |f| {
        if seconds >= 86_400 {
            write!(f, "{}-", seconds / 86_400)?;
        }
        write!(f, "{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
    })
}

/// `M:SS`, with hours and days only when they are needed.
pub fn short(seconds: u64) -> impl Display {
    fmt::from_fn(move |f| match seconds {
        0 => f.write_str("0:00"),
        1..3600 => write!(f, "{}:{:02}", seconds / 60, seconds % 60),
        3600..86_400 => write!(f, "{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        _ => long(seconds).fmt(f),
    })
}

pub fn short_limit(limit: Option<TimeLimit>, unlimited: &'static str) -> impl Display {
    super::or(limit.and_then(TimeLimit::seconds).map(|seconds| short(seconds.into())), unlimited)
}

/// CPU time: `MM:SS.mmm` below an hour.
pub fn cpu(ms: u64) -> impl Display {
    fmt::from_fn(move |f| match ms {
        1..3_600_000 => write!(f, "{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000),
        _ => long(ms / 1000).fmt(f),
    })
}
