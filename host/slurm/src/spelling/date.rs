//! Points in time, in the local zone. The zone is loaded only when one is read or shown.

use super::{Cause, number, strip_prefix_in_any_case};
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::{ToSpan, tz::TimeZone};
use muster_model::Timestamp;
use std::fmt::{self, Display};
use std::sync::LazyLock;
use std::time::SystemTime;

// `TimeZone::system` lists the whole zone database to learn the zone's name, which takes longer than a query.
static ZONE: LazyLock<TimeZone> = LazyLock::new(|| match std::env::var_os("TZ") {
    Some(_) => TimeZone::system(),
    None => {
        TimeZone::tzif("local", &std::fs::read("/etc/localtime").unwrap_or_default()).unwrap_or(TimeZone::UTC)
    }
});
static FORMAT: LazyLock<Option<String>> = LazyLock::new(|| {
    std::env::var("SLURM_TIME_FORMAT").ok().filter(|format| format == "relative" || format.contains('%'))
});

const SPELLINGS: &str = "a time is YYYY-MM-DD[THH:MM[:SS]], MM/DD[/YY][-HH:MM[:SS]], HH:MM[:SS] [AM|PM], \
    now[+COUNT[minutes|hours|days|weeks]], today, tomorrow, midnight, noon, fika or teatime";

/// Where a time with no day, or a day with no year, is looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tense {
    Past,
    Future,
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

fn instant(time: Timestamp) -> jiff::Timestamp {
    let seconds = i64::try_from(time.seconds()).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX)
}

/// `2026-03-01T12:00:00`, whatever `SLURM_TIME_FORMAT` says.
pub fn standard(time: Timestamp) -> DateTime {
    ZONE.to_datetime(instant(time))
}

/// As `SLURM_TIME_FORMAT` says.
pub fn show(time: Option<Timestamp>, absent: &'static str) -> impl Display {
    fmt::from_fn(move |f| match (time, FORMAT.as_deref()) {
        (None, _) => f.write_str(absent),
        (Some(time), None) => standard(time).fmt(f),
        (Some(time), Some("relative")) => f.write_str(&formatted(time, relative_format(time))),
        (Some(time), Some(format)) => f.write_str(&formatted(time, format)),
    })
}

/// `Sun Mar 01 12:00:00 2026`, as above a long listing.
pub fn banner(time: Timestamp) -> String {
    formatted(time, "%a %b %d %H:%M:%S %Y")
}

fn formatted(time: Timestamp, format: &str) -> String {
    strtime::format(format, &instant(time).to_zoned(ZONE.clone())).unwrap_or_else(|_| format.into())
}

fn relative_format(time: Timestamp) -> &'static str {
    let (day, today) = (standard(time).date(), standard(now()).date());
    match (day - today).get_days() {
        -1 => "Ystday %H:%M",
        0 => "%H:%M:%S",
        1 => "Tomorr %H:%M",
        2..7 => "%a %H:%M",
        _ if day.year() == today.year() => "%-d %b %H:%M",
        _ => "%-d %b %Y",
    }
}

pub fn parse(text: &str, tense: Tense) -> Result<Timestamp, Cause> {
    match strip_prefix_in_any_case(text.trim(), "now") {
        Some(offset) => offset_from(now(), offset),
        None => in_zone(text, tense, now(), &ZONE).ok_or_else(|| SPELLINGS.into()),
    }
}

fn offset_from(now: Timestamp, offset: &str) -> Result<Timestamp, Cause> {
    let offset = offset.trim_start();
    if offset.is_empty() {
        return Ok(now);
    }
    let amount = offset.strip_prefix(['+', '-']).ok_or(SPELLINGS)?.trim_start();
    let (count, unit) = amount.split_at(amount.find(|c: char| !c.is_ascii_digit()).unwrap_or(amount.len()));
    let unit = match unit.trim().to_ascii_lowercase().trim_end_matches('s') {
        "" | "second" => 1,
        "minute" => 60,
        "hour" => 3600,
        "day" => 86_400,
        "week" => 7 * 86_400,
        _ => return Err(SPELLINGS.into()),
    };
    let seconds = u64::from(number::<u32>(count)?) * unit;
    Ok(if offset.starts_with('+') { now.plus_seconds(seconds) } else { now.minus_seconds(seconds) })
}

fn in_zone(text: &str, tense: Tense, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let current = zone.to_datetime(instant(now));
    let text = text.trim().to_ascii_lowercase();
    let (day, rest) = take_day(&text, current.date())?;
    let time = match rest.trim_start_matches(['t', '-', ' ']) {
        "" => day.map(|_| Time::midnight())?,
        _ if rest.ends_with("teatime") => Time::constant(16, 0, 0, 0),
        clock => time_of_day(clock)?,
    };
    let (date, step) = day.unwrap_or((current.date(), 1.day()));
    let mut found = date.to_datetime(time);
    match tense {
        Tense::Future if found < current => found = found.checked_add(step).ok()?,
        Tense::Past if found > current && day.is_some() => found = found.checked_sub(step).ok()?,
        _ => {}
    }
    Some(Timestamp::from_seconds(zone.to_timestamp(found).ok()?.as_second().max(0) as u64))
}

/// The day that the text begins with, if any, and by how much it may move because no year is given.
fn take_day(text: &str, today: Date) -> Option<(Option<(Date, jiff::Span)>, &str)> {
    for (word, days) in [("today", 0), ("tomorrow", 1)] {
        if let Some(rest) = text.strip_prefix(word) {
            return Some((Some((today.checked_add(days.days()).ok()?, 0.days())), rest));
        }
    }
    let iso =
        text.as_bytes().get(4) == Some(&b'-') && !text.contains(['/', '.']) && text.split('-').count() > 2;
    let in_date = |c: char| c.is_ascii_digit() || if iso { c == '-' } else { c == '/' || c == '.' };
    let (date, rest) = text.split_at(text.find(|c| !in_date(c)).unwrap_or(text.len()));
    let parts: Vec<&str> = match date.len() {
        0..=2 => return Some((None, text)),
        4 | 6 if !date.contains(['/', '.', '-']) => {
            (0..date.len() / 2).map(|at| &date[2 * at..][..2]).collect()
        }
        _ => date.split(['/', '.', '-']).collect(),
    };
    let (year, month, day) = match parts[..] {
        [year, month, day] if iso => (Some(year.parse().ok()?), month, day),
        [month, day, year] if year.len() == 2 => (Some(2000 + year.parse::<i16>().ok()?), month, day),
        [month, day, year] => (Some(year.parse().ok()?), month, day),
        [month, day] => (None, month, day),
        _ => return None,
    };
    let date = Date::new(year.unwrap_or(today.year()), month.parse().ok()?, day.parse().ok()?).ok()?;
    Some((Some((date, i32::from(year.is_none()).years())), rest))
}

fn time_of_day(text: &str) -> Option<Time> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15)];
    if let Some((_, hour)) = named.into_iter().find(|&(word, _)| word == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half =
        [("am", 0), ("pm", 12)].into_iter().find_map(|(end, add)| Some((text.strip_suffix(end)?, add)));
    let clock = half.map_or(text, |(clock, _)| clock).trim();
    let parts = clock.split(':').map(|part| part.parse().ok()).collect::<Option<Vec<i8>>>()?;
    let hour = match half {
        Some((_, add)) if (1..=12).contains(&parts[0]) => parts[0] % 12 + add,
        None if parts.len() > 1 => parts[0],
        _ => return None,
    };
    let part = |at| parts.get(at).copied().unwrap_or(0);
    Time::new(hour, part(1), part(2), 0).ok().filter(|_| parts.len() <= 3)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// 2026-06-15T14:00:00.
    const NOW: Timestamp = Timestamp(1_781_532_000_000);

    fn read(text: &str, tense: Tense) -> Option<String> {
        Some(TimeZone::UTC.to_datetime(instant(in_zone(text, tense, NOW, &TimeZone::UTC)?)).to_string())
    }

    #[test]
    fn every_spelling_of_a_date_is_read() {
        for (text, meant) in [
            ("2026-07-01", "2026-07-01T00:00:00"),
            ("2010-01-20T12:34:56", "2010-01-20T12:34:56"),
            ("2026-07-01 08:05", "2026-07-01T08:05:00"),
            ("16:00", "2026-06-15T16:00:00"),
            ("9:30", "2026-06-16T09:30:00"),
            ("12:15 AM", "2026-06-16T00:15:00"),
            ("3pm", "2026-06-15T15:00:00"),
            ("01/02", "2027-01-02T00:00:00"),
            ("07/02/26-10:00", "2026-07-02T10:00:00"),
            ("070226", "2026-07-02T00:00:00"),
            ("tomorrow", "2026-06-16T00:00:00"),
            ("tomorrowT10:00", "2026-06-16T10:00:00"),
            ("teatime", "2026-06-15T16:00:00"),
            ("midnight", "2026-06-16T00:00:00"),
        ] {
            assert_eq!(read(text, Tense::Future).as_deref(), Some(meant), "{text}");
        }
        assert_eq!(read("midnight", Tense::Past).unwrap(), "2026-06-15T00:00:00");
        assert_eq!(read("12/24", Tense::Past).unwrap(), "2025-12-24T00:00:00");
        for text in ["", "soon", "7", "25:00", "2026-02-30", "13pm", "1:2:3:4"] {
            assert_eq!(read(text, Tense::Future), None, "{text}");
        }
    }

    #[test]
    fn offsets_count_seconds_unless_they_name_a_unit() {
        assert_eq!(offset_from(NOW, "+60"), Ok(NOW.plus_seconds(60)));
        assert_eq!(offset_from(NOW, "-2days"), Ok(NOW.minus_seconds(172_800)));
        assert!(offset_from(NOW, "+1fortnight").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_shown_time_reads_back(seconds in 0u64..5_000_000_000, noise in "[0-9é:/.tapm-]{0,12}") {
            let shown = TimeZone::UTC.to_datetime(instant(Timestamp::from_seconds(seconds))).to_string();
            prop_assert_eq!(read(&shown, Tense::Past), Some(shown));
            if let Some(shown) = read(&noise, Tense::Future) {
                prop_assert_eq!(read(&shown, Tense::Past), Some(shown));
            }
        }
    }
}
