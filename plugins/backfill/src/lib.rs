//! Books a start for the first jobs that wait, and lets any later job start that delays none of them.
//!
//! With one booking for each partition this is EASY backfill, and with one for every job it is
//! conservative.

use muster_sdk::scheduler::{Candidate, Pass, Reason, Scheduler};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "reservations is a number from 1 up, or \"all\"")]
enum Depth {
    Count(NonZeroU32),
    Word(All),
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum All {
    All,
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    reservations: Depth,
}

impl Default for Options {
    fn default() -> Self {
        Self { reservations: Depth::Count(NonZeroU32::MIN) }
    }
}

/// Each line has bookings of its own, so that a job which waits for a licence or a reservation
/// does not leave the rest of its partition without one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    Partition(u32),
    Reservation(u32),
    License(u32),
}

struct Backfill {
    depth: u32,
    /// The jobs that had a booking in the last pass.
    booked: BTreeSet<u32>,
}

fn lines<'a>(job: &'a Candidate, pass: &'a Pass, licensed: bool) -> impl Iterator<Item = Line> + 'a {
    job.shapes().filter_map(move |shape| {
        if licensed {
            return Some(shape.reservation.map_or(Line::Partition(shape.partition), Line::Reservation));
        }
        let short = shape.licenses.iter().find(|wanted| wanted.count > pass.ledger().left(wanted.resource));
        short.map(|license| Line::License(license.resource))
    })
}

impl Scheduler for Backfill {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.depth = match settings.parse::<Options>()?.reservations {
            Depth::Count(count) => count.get(),
            Depth::Word(All::All) => u32::MAX,
        };
        Ok(())
    }

    fn schedule(&mut self, pass: &mut Pass) {
        let (mut bookings, booked_before) = (BTreeMap::<Line, u32>::new(), std::mem::take(&mut self.booked));
        while let Some(job) = pass.next_job() {
            if let Some(placement) = pass.fit(&job, |_, _, _, _| {}) {
                pass.start(&job, placement);
                continue;
            }
            // A job keeps its booking while others borrow its limit, or it might never get both.
            let allowed = pass.within_limits(&job);
            if allowed && pass.preempt(&job) {
                continue;
            }
            let licensed = pass.has_licenses(&job);
            let count = |line| bookings.get(&line).copied().unwrap_or(0);
            let ahead = lines(&job, pass, licensed).map(count).min().unwrap_or(u32::MAX);
            let is_due = ahead < self.depth && (ahead == 0 || !pass.is_spent());
            if !(is_due && (allowed || booked_before.contains(&job.id))) {
                if !allowed {
                    pass.book_limit(&job);
                }
                continue;
            }
            let forecast = pass.forecast(&job);
            let reason = match (licensed, ahead) {
                (false, _) => Reason::Licenses,
                (true, 0) => Reason::Resources,
                (true, _) => Reason::Priority,
            };
            pass.wait(&job, reason, forecast.as_ref().map(|forecast| forecast.start));
            if let Some(forecast) = forecast {
                for line in lines(&job, pass, licensed).collect::<BTreeSet<_>>() {
                    let count = bookings.entry(line).or_default();
                    *count += 1;
                    if let Line::Partition(partition) = line
                        && (*count >= self.depth || pass.is_spent())
                    {
                        pass.pass_over(partition);
                    }
                }
                pass.book(&job, &forecast);
                self.booked.insert(job.id);
            }
        }
        pass.conclude();
    }
}

muster_sdk::export_scheduler!(
    Backfill { depth: 1, booked: BTreeSet::new() },
    Manifest::new().settings(&Options::default())
);
