//! The table, a row at a time.

use std::time::Duration;

pub enum Target {
    AtLeast(f64),
    Under(f64),
    None,
}

pub fn heading() {
    println!("{:72}{:>12} {:8}target", "work", "measured", "unit");
}

pub fn row(work: &str, value: f64, unit: &str, target: Target) {
    let verdict = |holds| if holds { "" } else { "  MISSED" };
    let target = match target {
        Target::AtLeast(least) => format!("{least} or more{}", verdict(value >= least)),
        Target::Under(most) => format!("under {most}{}", verdict(value < most)),
        Target::None => String::new(),
    };
    println!("{work:72}{value:12.*} {unit:8}{target}", if value < 100.0 { 2 } else { 0 });
}

/// In milliseconds, by nearest rank.
pub fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    let rank = (times.len() * percent).div_ceil(100).saturating_sub(1);
    times.get(rank).map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0)
}
