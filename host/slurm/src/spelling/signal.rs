//! Signals, by name or number.

use super::{Cause, number};
use muster_model::WarningSignal;
use nix::sys::signal::Signal;

/// `USR1`, `SIGUSR1` or `10`.
pub fn parse(text: &str) -> Result<i32, Cause> {
    let name = format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG"));
    let named = name.parse::<Signal>().ok().map(|signal| signal as i32);
    let numbered = text.parse().ok().filter(|signal| (1..=64).contains(signal));
    named.or(numbered).ok_or_else(|| format!("{text:?} is not the name or number of a signal").into())
}

/// `[B:]SIGNAL[@SECONDS]`.
pub fn warning(text: &str) -> Result<WarningSignal, Cause> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    // R would let a job run into a reservation, which no job here may.
    if flags.contains(|c| !"BbRr".contains(c)) {
        return Err("only B: or R: can stand before the signal".into());
    }
    let (signal, lead) = rest.split_once('@').unwrap_or((rest, "60"));
    Ok(WarningSignal {
        signal: parse(signal)?,
        lead_seconds: number(lead)?,
        batch: flags.contains(['B', 'b']),
    })
}
