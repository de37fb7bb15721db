//! Points in time and time limits.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn seconds(self) -> u64 {
        self.0 / 1000
    }

    pub fn plus_seconds(self, seconds: u64) -> Self {
        Self(self.0.saturating_add(seconds.saturating_mul(1000)))
    }

    pub fn minus_seconds(self, seconds: u64) -> Self {
        Self(self.0.saturating_sub(seconds.saturating_mul(1000)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
    }
}

/// A time limit in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TimeLimit(pub u32);

impl TimeLimit {
    pub const UNLIMITED: Self = Self(u32::MAX);

    /// None if there is no limit.
    pub fn seconds(self) -> Option<u32> {
        (self != Self::UNLIMITED).then_some(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeLimitError {
    #[error("a time is M, M:S, H:M:S, D-H, D-H:M, D-H:M:S or UNLIMITED")]
    Spelling,
    #[error("a time is at most {} days; beyond that, say UNLIMITED", TimeLimit::LONGEST_DAYS)]
    TooLong,
}

impl TimeLimit {
    const LONGEST_DAYS: u64 = 36_500;

    /// Reads any spelling of a time exactly, where parsing a limit rounds it. 0 stays 0.
    pub fn parse_exact(text: &str) -> Result<Self, TimeLimitError> {
        if ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Ok(Self::UNLIMITED);
        }
        let number = |text: &str| match text.bytes().all(|b| b.is_ascii_digit()) && !text.is_empty() {
            true => text.parse::<u32>().map(u64::from).map_err(|_| TimeLimitError::TooLong),
            false => Err(TimeLimitError::Spelling),
        };
        let (days, clock) = match text.split_once('-') {
            Some((days, "")) => (Some(number(days)?), "0"),
            Some((days, clock)) => (Some(number(days)?), clock),
            None => (None, text),
        };
        let parts = clock.split(':').count();
        let units: &[u64] = match parts {
            4.. => return Err(TimeLimitError::Spelling),
            _ if days.is_some() || parts == 3 => &[3600, 60, 1],
            _ => &[60, 1],
        };
        let mut seconds = days.unwrap_or(0) * 86_400;
        for (part, unit) in clock.split(':').zip(units) {
            seconds += number(part)? * unit;
        }
        if seconds > Self::LONGEST_DAYS * 86_400 {
            return Err(TimeLimitError::TooLong);
        }
        Ok(Self(seconds as u32))
    }
}

/// As Slurm reads `--time`: rounded up to a minute, and 0 is no limit.
impl FromStr for TimeLimit {
    type Err = TimeLimitError;

    fn from_str(text: &str) -> Result<Self, TimeLimitError> {
        Ok(match Self::parse_exact(text)?.seconds() {
            None | Some(0) => Self::UNLIMITED,
            Some(seconds) => Self(seconds.next_multiple_of(60)),
        })
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(seconds) = self.seconds() else { return f.write_str("UNLIMITED") };
        if seconds >= 86_400 {
            write!(f, "{}-", seconds / 86_400)?;
        }
        write!(f, "{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn every_spelling_of_a_time_limit_is_read_and_rounded_up_to_a_minute() {
        for (text, shown) in [
            ("90", "01:30:00"),
            ("1:30", "00:02:00"),
            ("100:100:100", "4-05:42:00"),
            ("1-", "1-00:00:00"),
            ("1-2", "1-02:00:00"),
            ("1-2:3", "1-02:03:00"),
            ("1-2:3:4", "1-02:04:00"),
            ("0", "UNLIMITED"),
            ("Infinite", "UNLIMITED"),
        ] {
            assert_eq!(text.parse::<TimeLimit>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in ["", "1:", ":5", "1.5", "5m", "+5", "1-1-1", "1:2:3:4", "-2"] {
            assert_eq!(text.parse::<TimeLimit>(), Err(TimeLimitError::Spelling), "{text}");
        }
        assert_eq!("99999999999".parse::<TimeLimit>(), Err(TimeLimitError::TooLong));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_shown_limit_reads_back_as_the_next_whole_minute(seconds in 1u32..3_000_000_000) {
            let text = TimeLimit(seconds).to_string();
            prop_assert_eq!(TimeLimit::parse_exact(&text), Ok(TimeLimit(seconds)));
            prop_assert_eq!(text.parse(), Ok(TimeLimit(seconds.div_ceil(60) * 60)));
        }
    }
}
